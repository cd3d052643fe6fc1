// Puts the server's errors in a form's own words. The API says `leaseMs is 86400000`, and the form `Lease is 1d`.

import { ApiError } from './api.js';
import { SIZE, SPAN, SPAN_LIST } from './units.js';

/** @import { Field } from './form.js' */

/** What is in quotes is a user's own text, so it is matched only to be passed over. */
const NAME_OR_QUOTE = /"(?:[^"\\]|\\.)*"|(?:(?:settings|backoff|to)\.)*\b([a-z][A-Za-z]*)\b(?:\[\d+\])?/g;
const BARE_NUMBER = /(?<=\b(?:is|from|to|least) )\d+(?=$|[;,]| to )/g;

/**
 * @param {unknown} error
 * @param {Field[]} fields
 */
export function reword(error, fields) {
  if (!(error instanceof ApiError)) return error;
  /** @type {Field | undefined} */
  let subject;
  let text = error.message.replace(NAME_OR_QUOTE, (match, name, at) => {
    const field = fields.find((it) => it.name === name);
    // Further on, a name such as `order` is just a word.
    if (!field || (at > 0 && !/[A-Z.]/.test(match))) return match;
    if (at === 0) subject = field;
    return field.label;
  });
  const unit = subject?.unit === SPAN_LIST ? SPAN : subject?.unit;
  if (unit === SPAN || unit === SIZE) text = text.replace(BARE_NUMBER, (digits) => unit.show(Number(digits)));
  text = text
    .replace(/ \(\d+ ms\)/, '')
    .replace(/: invalid (?:value|type): [a-z ]+`(.*?)`, expected/, ' is $1; it must be');
  return new ApiError(error.code, text);
}
