// What the user may do. It only decides which actions are offered: the server checks each of them.

import { get } from './api.js';
import { NAMESPACE } from './resource.js';

/** @typedef {'publish' | 'consume' | 'admin' | 'monitor'} Right */

/** @type {Map<string, Record<Right, string[]>>} The patterns of each right, by namespace. */
const known = new Map();

/**
 * Reads the rights in those of the namespaces that are new.
 * @param {string[]} namespaces
 * @param {AbortSignal} signal
 */
export function learnRights(namespaces, signal) {
  const missing = [...new Set(namespaces)].filter((namespace) => !known.has(namespace));
  return Promise.all(
    missing.map(async (namespace) => known.set(namespace, await get(['me'], { namespace }, { signal }))),
  );
}

export const knowsRights = () => known.has(NAMESPACE);
export const forgetRights = () => known.clear();

/**
 * `*` stands for any run of characters. Taking each part at its earliest place needs no backtracking.
 * A regular expression, which comes between slashes, is left for the server to check.
 * @param {string} pattern
 * @param {string} name
 */
function matches(pattern, name) {
  if (pattern.startsWith('/') && pattern.endsWith('/')) return true;
  const [first, ...parts] = pattern.split('*');
  const last = parts.pop();
  if (last === undefined) return pattern === name;
  let at = first.length;
  for (const part of parts) {
    const found = name.indexOf(part, at);
    if (found < 0) return false;
    at = found + part.length;
  }
  return name.startsWith(first) && name.slice(at).endsWith(last);
}

/** @type {(right: Right, namespace?: string) => string[]} */
const patternsOf = (right, namespace = NAMESPACE) => known.get(namespace)?.[right] ?? [];

/** @type {(right: Right, name: string, namespace?: string) => boolean} */
export const may = (right, name, namespace) => patternsOf(right, namespace).some((pattern) => matches(pattern, name));

/** @type {(exchange: string) => boolean} */
export const mayBindFrom = (exchange) => may('consume', exchange) || may('admin', exchange);

/** @type {(right: Right) => boolean} Whether it holds for any name. */
export const maySome = (right) => patternsOf(right).length > 0;

/** @type {(right: Right, namespace?: string) => boolean} Whether it holds for every name. */
export const mayAll = (right, namespace) => patternsOf(right, namespace).includes('*');

export const hasAnyRight = () => maySome('publish') || maySome('consume') || maySome('admin') || maySome('monitor');

/** Connections and policies belong to the whole namespace. */
export const mayWatchAll = () => mayAll('monitor') || mayAll('admin');
