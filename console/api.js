// Calling /v1. A path is a list of segments, so that no name can be taken for part of a route.

import { NAMESPACE } from './resource.js';
import { currentSession } from './session.js';

/** @import { Session } from './session.js' */
/** @typedef {Record<string, unknown>} Query */

const READ_TIMEOUT_MS = 10_000;

/** Tells what each call has found: `reached`, `lost` or `unauthenticated`. */
export const connection = new EventTarget();

export class ApiError extends Error {
  /**
   * @param {string} code The server's, or `unreachable` or `unaddressable`.
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** @param {unknown} error */
export function codeOf(error) {
  return error instanceof ApiError ? error.code : undefined;
}

/**
 * A browser resolves `.` and `..` however they are encoded, so deleting a group named `..` would delete its topic.
 * @param {string[]} path
 * @param {Query} query
 */
function address(path, query = {}) {
  const dots = path.find((segment) => segment === '.' || segment === '..');
  if (dots) throw new ApiError('unaddressable', `a browser cannot put "${dots}" in a URL; use the tolva command`);
  const given = Object.entries({ namespace: NAMESPACE, ...query })
    .filter(([name, value]) => value !== undefined && (name !== 'namespace' || value))
    .map(([name, value]) => [name, String(value)]);
  return `v1/${path.map(encodeURIComponent).join('/')}${given.length ? `?${new URLSearchParams(given)}` : ''}`;
}

/**
 * Keeps the digits of an integer that a double would round, such as an id in a header.
 * @param {string} _
 * @param {unknown} value
 * @param {{source?: string}} [context]
 */
function exactly(_, value, context) {
  return Number.isInteger(value) && !Number.isSafeInteger(value) ? (context?.source ?? value) : value;
}

/** @param {string} text */
function parse(text) {
  return JSON.parse(text, exactly);
}

/**
 * @param {string} url
 * @param {RequestInit} request
 * @param {Session | null} session
 * @param {(text: string) => any} decode Reads the reply, unless it is an error.
 * @returns {Promise<any>}
 */
async function call(url, request, session, decode = parse) {
  // The first header keeps the browser from putting up a prompt of its own.
  const headers = { 'X-Requested-With': 'tolva-console', ...(session && { Authorization: session.authorization }) };
  let response, reply;
  try {
    response = await fetch(url, { ...request, headers, cache: 'no-store' });
    reply = (response.ok ? decode : parse)(await response.text());
  } catch (error) {
    if (request.signal?.reason?.name === 'AbortError') throw error;
    connection.dispatchEvent(new Event('lost'));
    const doubt = request.method ? '; check whether the action took effect before you try again' : '';
    throw new ApiError('unreachable', `the server is not responding${doubt}`);
  }
  connection.dispatchEvent(new Event(response.status === 401 ? 'unauthenticated' : 'reached'));
  if (!response.ok) throw new ApiError(reply.error?.code, reply.error?.message ?? response.statusText);
  return reply;
}

/**
 * @param {string[]} path
 * @param {Query} query
 * @param {{signal?: AbortSignal, session?: Session | null}} options
 */
export async function get(path, query = {}, { signal, session = currentSession() } = {}) {
  const timeout = AbortSignal.timeout(READ_TIMEOUT_MS);
  return call(address(path, query), { signal: signal ? AbortSignal.any([signal, timeout]) : timeout }, session);
}

/**
 * The reply as the server wrote it, for saving. Parsing and printing would turn `1.0` into `1`. It may take long.
 * @param {string[]} path
 * @param {Query} query
 * @param {AbortSignal} signal
 * @returns {Promise<string>}
 */
export async function getText(path, query, signal) {
  return call(address(path, query), { signal }, currentSession(), String);
}

/**
 * It has no timeout, since giving up would not undo it.
 * @param {'PUT' | 'POST' | 'PATCH' | 'DELETE'} method
 * @param {string[]} path
 * @param {object | string} fields A string is JSON already.
 */
export async function send(method, path, fields = {}) {
  const body = typeof fields === 'string' ? fields : JSON.stringify(fields);
  return call(address(path), { method, body }, currentSession());
}

/**
 * The `after` from which a list starts at the first name with this prefix.
 * @param {string} prefix
 */
export function justBefore(prefix) {
  const characters = [...prefix];
  const last = characters.pop()?.codePointAt(0);
  // Surrogates are not characters, so the one before U+E000 is U+D7FF.
  return last ? characters.join('') + String.fromCodePoint(last === 0xe000 ? 0xd7ff : last - 1, 0x10ffff) : '';
}
