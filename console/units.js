// What people type into a field, to and from the API's values. A `read` throws what to type instead.

import { SIZES, SPANS } from './format.js';

/** @typedef {{show: (value: any) => string, read: (text: string) => unknown}} Unit */
/** @typedef {[name: string, json: string][]} Headers A name may be repeated. */

/** @type {Unit} */
export const TEXT = { show: String, read: String };

/** @type {Unit} A new name. A space at its edge cannot be seen, so nobody could type it again. */
export const NAME = {
  show: String,
  read(text) {
    if (text !== text.trim()) throw new Error('A name cannot begin or end with a space.');
    return text;
  },
};

/** @type {Unit} */
export const YES_OR_NO = { show: (isSo) => (isSo ? 'yes' : 'no'), read: (text) => text === 'yes' };

/** @type {Unit} */
export const NUMBER = {
  show: String,
  read(text) {
    // Commas are taken only where the console itself prints them, so that 1,5 is not read as 15.
    if (!/^-?(\d*\.?\d+|[1-9]\d{0,2}(,\d{3})+)$/.test(text.trim())) throw new Error('Enter a number.');
    return Number(text.replaceAll(',', ''));
  },
};

/** @type {Unit} */
export const COUNT = {
  show: String,
  read(text) {
    const value = Number(NUMBER.read(text));
    if (!Number.isSafeInteger(value) || value < 0) throw new Error('Enter a whole number, 0 or more.');
    return value;
  },
};

/**
 * @param {[string, number][]} scale Largest first.
 * @param {string} example
 * @returns {Unit}
 */
function scaled(scale, example) {
  return {
    show(value) {
      const [unit, each] = scale.find(([, each]) => value >= each && value % each === 0) ?? scale[scale.length - 1];
      return `${value / each}${unit}`;
    },
    read(text) {
      if (/^\s*0+\s*$/.test(text)) return 0;
      let total = 0;
      const rest = text.replace(/(\d*\.?\d+)\s*([a-z]+)/gi, (_, amount, typed) => {
        total += Number(amount) * (scale.find(([unit]) => unit.toLowerCase() === typed.toLowerCase())?.[1] ?? NaN);
        return '';
      });
      if (rest.trim() || !text.trim() || Number.isNaN(total)) {
        throw new Error(`Enter a number and a unit, such as ${example}.`);
      }
      if (total > Number.MAX_SAFE_INTEGER) throw new Error('The value is too large.');
      return Math.round(total);
    },
  };
}

export const SPAN = scaled(SPANS, '500ms, 1m 30s, 2h or 7d');
export const SIZE = scaled(SIZES, '512KiB, 64MiB or 2GiB');

/** @type {Unit} */
export const SPAN_LIST = {
  show: (spans) => spans.map(SPAN.show).join(', '),
  read: (text) => text.split(',').map(SPAN.read),
};

/** @type {Unit} What an input of the type `datetime-local` holds, in this browser's time zone. */
export const TIME = {
  show: (unixMs) => new Date(unixMs - new Date(unixMs).getTimezoneOffset() * 60_000).toISOString().slice(0, 19),
  read: (text) => Math.max(0, new Date(text).getTime()),
};

/**
 * Reads lines of `name: value` as {@link Headers}.
 * @param {(value: string) => string} toJson
 * @returns {Unit}
 */
function headerLines(toJson) {
  /** @param {string} line */
  function header(line) {
    const colon = line.indexOf(':');
    if (colon < 1) throw new Error('Write each header on its own line, as name: value.');
    return [line.slice(0, colon).trim(), toJson(line.slice(colon + 1).trim())];
  }
  const lines = (/** @type {string} */ text) => text.split('\n').map((line) => line.trim());
  return { show: String, read: (text) => lines(text).filter(Boolean).map(header) };
}

/** Every value is text. */
export const HEADERS = headerLines((value) => JSON.stringify(value));

/** Routing tells `1` from `"1"`, so here a whole number, `true`, `false` and `null` are not text unless quoted. */
export const TYPED_HEADERS = headerLines((value) =>
  /^(0|-?[1-9]\d*|true|false|null)$/.test(value) ? value : JSON.stringify(value.replace(/^"(.*)"$/, '$1')),
);
