// A message's body, as text, as JSON laid out, or as a hex dump.

import { h } from './dom.js';
import { download } from './files.js';
import { size } from './format.js';
import { layOut } from './json-text.js';
import { button } from './parts.js';

/** @import { Message } from './types.js' */

/** A body may be 16 MiB, which would stall the page. The rest is in the download. */
const SHOWN_CHARS = 32_768;
const SHOWN_BYTES = 1024;
const PREVIEW_CHARS = 200;

/** @param {Message} message */
function bytesOf({ body, bodyBase64 }) {
  if (bodyBase64 === undefined) return new TextEncoder().encode(body ?? '');
  const binary = atob(bodyBase64);
  return new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
}

/** @param {Message} message */
export function preview({ body, bodyBase64, bodyRef }) {
  if (body) return h('code', {}, body.slice(0, PREVIEW_CHARS));
  const binary = bodyBase64 && `${size(Math.floor((bodyBase64.replace(/=?=$/, '').length * 3) / 4))} of binary data`;
  return h('span', { class: 'note' }, binary ?? (bodyRef === undefined ? 'Empty' : `Stored at ${bodyRef}`));
}

/**
 * JSON is laid out and coloured. Any other text stays as it is.
 * @param {string} text
 */
export function laidOut(text) {
  try {
    JSON.parse(text);
  } catch {
    return [text];
  }
  return layOut(text, (value) => h('span', { 'data-colour': value.startsWith('"') ? 'green' : 'blue' }, value));
}

/** @param {Uint8Array} bytes */
function hexDump(bytes) {
  const digits = Array.from(bytes, (byte) => byte.toString(16).padStart(2, '0'));
  return digits.map((pair, index) => pair + (index % 16 === 15 ? '\n' : ' ')).join('');
}

/** @param {Message} message */
export function bodyOf(message) {
  if (message.bodyRef !== undefined) return h('div', {}, h('h3', {}, 'Body reference'), h('pre', {}, message.bodyRef));
  const [bytes, text] = [bytesOf(message), message.body ?? ''];
  const isBinary = message.bodyBase64 !== undefined;
  const isCut = isBinary ? bytes.length > SHOWN_BYTES : text.length > SHOWN_CHARS;
  const content = isBinary ? [hexDump(bytes.subarray(0, SHOWN_BYTES))] : laidOut(text.slice(0, SHOWN_CHARS));
  const title = h('h3', {}, `Body · ${size(bytes.length)}${isCut ? ' (only the start is shown)' : ''}`);
  const save = button('Download', () => download([bytes], `${message.id}.bin`), { icon: 'download', look: 'quiet' });
  return h('div', {}, h('div', { class: 'row spread' }, title, save), h('pre', { tabindex: 0 }, ...content));
}
