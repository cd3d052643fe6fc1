// The versions of a queue's or topic's schema.

import { get, send } from './api.js';
import { laidOut } from './body.js';
import { h, update } from './dom.js';
import { dialog, fields } from './form.js';
import { icon } from './icons.js';
import { panel } from './panel.js';
import { badge, blank, button, toast } from './parts.js';
import { may } from './rights.js';

/** @import { Subject, View } from './detail.js' */
/** @import { Field } from './form.js' */
/** @import { Schema } from './types.js' */

/** @type {Record<string, string>} */
const FORMATS = { jsonSchema: 'JSON Schema', avro: 'Avro', protobuf: 'Protobuf' };

/** @type {Field[]} */
const FIELDS = [
  { name: 'format', label: 'Format', choices: Object.keys(FORMATS), labels: FORMATS, isRequired: true },
  {
    name: 'compatibility',
    label: 'Compatibility',
    choices: ['backward', 'forward', 'full', 'none'],
    usual: 'backward',
  },
  { name: 'message', label: 'Message type', blank: 'The first in the file', shownIf: ['format', 'protobuf'] },
  { name: 'schema', label: 'Schema', lines: 10, isRequired: true },
];

/** @param {Subject} subject */
function add({ name, path, changed }) {
  const input = fields(FIELDS);
  async function act() {
    toast(`Added version ${(await send('POST', [...path, 'schemas'], input.values())).version}`);
    changed();
  }
  dialog(`Add a schema to “${name}”`, { verb: 'Add', act, fields: FIELDS }, input.element);
}

/**
 * @param {Subject} subject
 * @param {number} version
 */
function remove({ path, changed }, version) {
  async function act() {
    await send('DELETE', [...path, 'schemas', String(version)]);
    toast(`Deleted version ${version}`);
    changed();
  }
  const text = h('p', {}, 'Messages that were stored with this version are kept. The version number is never reused.');
  dialog(`Delete version ${version}?`, { verb: 'Delete', act, isDestructive: true }, text);
}

/** @type {View} */
export function schemas(subject) {
  const mayEdit = may('admin', subject.topic);
  const list = h('ul', { class: 'messages' });
  const nothing = h('div');

  /** @type {(schema: Schema, index: number) => HTMLElement} */
  function line({ version, format, schema, message, compatibility, references = [] }, index) {
    const gist = h('span', { class: 'gist' }, h('strong', {}, `Version ${version}`), message && h('code', {}, message));
    const summary = h(
      'summary',
      {},
      icon('expand'),
      gist,
      badge(FORMATS[format] ?? format),
      h('span', { class: 'minor' }, badge(compatibility)),
    );
    const deleter =
      mayEdit &&
      h(
        'div',
        { class: 'row actions' },
        button('Delete…', () => remove(subject, version), { icon: 'discard', look: 'danger' }),
      );
    const source = (/** @type {string} */ text) => h('pre', { tabindex: 0 }, ...laidOut(text));
    const files = references.flatMap((file) => [h('code', {}, file.name), source(file.schema)]);
    const content = h('div', { class: 'particulars' }, source(schema), ...files, deleter);
    return h('li', {}, h('details', { open: index === 0 }, summary, content));
  }

  /** @param {AbortSignal} signal */
  async function read(signal) {
    /** @type {{schemas: Schema[]}} */
    const reply = await get([...subject.path, 'schemas'], {}, { signal });
    list.replaceChildren(...reply.schemas.toReversed().map(line));
    update(nothing, !reply.schemas.length && blank('file', 'No schema', 'Message bodies are not validated.'));
  }

  const note = h('p', { class: 'note' }, 'If there is a schema, each message body is validated when it is published.');
  const toolbar = h(
    'div',
    { class: 'toolbar' },
    note,
    mayEdit && button('Add a version', () => add(subject), { icon: 'add' }),
  );
  const { element, refresh } = panel(
    { signal: subject.signal, read, isLive: false },
    h('section', { class: 'card' }, toolbar, list, nothing),
  );
  return { elements: [element], reload: refresh };
}
