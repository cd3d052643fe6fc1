// JSON handled as text. Parsing and printing would round large numbers, turn 1.0 into 1, and drop repeated keys.

/** @import { Headers } from './units.js' */

const MAX_INDENT = 20;
const TOKEN = /"(?:[^"\\]|\\.)*"(?:\s*:)?|\{\s*\}|\[\s*\]|[{}[\],]|[^\s"{}[\],]+/g;

/**
 * Indents valid JSON by moving its own tokens.
 * @template Shown
 * @param {string} text
 * @param {(token: string) => Shown} showValue
 */
export function layOut(text, showValue) {
  let depth = 0;
  const newline = (/** @type {number} */ step) => `\n${'  '.repeat(Math.min((depth += step), MAX_INDENT))}`;
  return (text.match(TOKEN) ?? []).map((token) => {
    if (token === '{' || token === '[') return token + newline(1);
    if (token === '}' || token === ']') return newline(-1) + token;
    if (token === ',') return token + newline(0);
    if (token.endsWith(':')) return `${token} `;
    return showValue(token);
  });
}

/**
 * The text of each object in a page such as `{"messages": [{…}, {…}], "next": null}`.
 * @param {string} page
 */
export function itemsOf(page) {
  const items = [];
  let depth = 0;
  let start = 0;
  let isInString = false;
  for (let at = 0; at < page.length; at++) {
    const character = page[at];
    if (character === '\\') at++;
    else if (character === '"') isInString = !isInString;
    else if (isInString) continue;
    else if (character === '{' && ++depth === 2) start = at;
    else if (character === '}' && depth-- === 2) items.push(page.slice(start, at + 1));
  }
  return items;
}

/**
 * A request whose `headers` keep their order and their repeated names.
 * @param {{headers?: unknown} & Record<string, unknown>} request
 */
export function withHeaders({ headers, ...rest }) {
  const member = (/** @type {string[]} */ [name, json]) => `${JSON.stringify(name)}:${json}`;
  const members = Object.entries(rest).map(([name, value]) => [name, JSON.stringify(value)]);
  if (headers) members.push(['headers', `{${/** @type {Headers} */ (headers).map(member)}}`]);
  return `{${members.map(member)}}`;
}
