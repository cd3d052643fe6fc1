// Creating a queue, topic or group, changing its settings, and purging or deleting it.

import { get, justBefore, send } from './api.js';
import { SECTIONS, START, toPatch } from './catalog.js';
import { h } from './dom.js';
import { dialog, fields, form } from './form.js';
import { counted } from './format.js';
import { button, card, toast } from './parts.js';
import { describe, preview } from './preview.js';
import { href, kindIn } from './resource.js';

/** @import { Subject, View } from './detail.js' */
/** @import { Kind } from './resource.js' */
/** @import { Described } from './types.js' */

/**
 * @param {Kind} kind
 * @param {Record<string, unknown>} [values]
 */
function sections(kind, values) {
  const all = SECTIONS[kind].map(({ title, fields: list }) => ({ title, ...fields(list, values) }));
  return {
    elements: all.map(({ title, element }) => h('fieldset', {}, h('legend', {}, title), element)),
    /** @returns {Record<string, unknown>} */
    changes: () => Object.assign({}, ...all.map(({ changes }) => changes())),
  };
}

/** @param {string[]} list The path of the list that it is to be in. */
export function create(list) {
  const kind = kindIn(list);
  const first = fields([{ name: 'name', label: 'Name', isRequired: true }, ...(kind === 'group' ? [START] : [])]);
  const rest = sections(kind);

  async function act() {
    const { name, ...changes } = { ...first.changes(), ...rest.changes() };
    const path = [...list, String(name)];
    // A PUT would quietly change one that exists. Queues and topics share their names.
    const peers = kind === 'group' ? list : ['topics'];
    const page = await get(peers, { after: justBefore(String(name)), limit: 1 });
    if (page[peers[peers.length - 1]][0]?.name === name) throw new Error(`“${name}” exists already`);
    const patch = toPatch(changes);
    async function put() {
      await send('PUT', path, patch);
      toast(`Created ${kind} “${name}”`);
      location.hash = href(path);
    }
    const lost = kind === 'group' ? await preview(path, 'settings', patch) : undefined;
    if (!lost?.messages) return put();
    const reason = h('p', {}, 'No other group keeps the messages that come before its start.');
    const action = { verb: 'Create and remove', act: put, isDestructive: true };
    dialog(`Create group “${name}”?`, action, ...describe(lost), reason);
  }

  const more = h('details', { class: 'more' }, h('summary', {}, 'Settings'), ...rest.elements);
  // The browser cannot point at a mistake that is folded away.
  more.addEventListener('invalid', () => (more.open = true), { capture: true });
  dialog(`New ${kind}`, { verb: 'Create', act }, first.element, more);
}

/**
 * @param {Subject} subject
 * @param {Described} described
 * @returns {HTMLFormElement}
 */
function editor(subject, described) {
  const { elements, changes } = sections(subject.kind, { ...described, ...described.backoff });

  async function save() {
    // A PUT would bring back one that has just been deleted.
    await get(subject.path);
    /** @type {Described} */
    const saved = await send('PUT', subject.path, toPatch(changes(), described.backoff));
    const next = editor(subject, saved);
    element.replaceWith(next);
    next.querySelector('button')?.focus();
    toast('Saved the settings');
    subject.changed();
  }

  async function act() {
    const changed = changes();
    const edited = SECTIONS[subject.kind].flatMap((section) => section.fields).filter(({ name }) => name in changed);
    const cautions = [...new Set(edited.flatMap(({ caution }) => caution ?? []))].map((text) => h('p', {}, text));
    if (!edited.length) return toast('Nothing has changed');
    const lost = await preview(subject.path, 'settings', toPatch(changed, described.backoff));
    const text = [...(lost.messages > 0 ? describe(lost) : []), ...cautions];
    if (!text.length) return save();
    dialog('Save these changes?', { verb: 'Save', act: save, isDestructive: true }, ...text);
  }

  const element = form({ verb: 'Save changes', act }, ...elements);
  return element;
}

/** @param {Subject} subject */
async function purge({ kind, name, path, changed }) {
  async function act() {
    toast(`Purged ${counted((await send('POST', [...path, 'purge'])).purged, 'message')}`);
    changed();
  }
  const text = describe(await preview(path, 'purge'));
  dialog(`Purge ${kind} “${name}”?`, { verb: 'Purge', act, isDestructive: true }, ...text);
}

/** @param {Subject} subject */
async function remove({ kind, name, path }) {
  async function act() {
    await send('DELETE', path);
    toast(`Deleted ${kind} “${name}”`);
    location.hash = href(path.slice(0, kind === 'group' ? 2 : 1));
  }
  const text = describe(await preview(path, 'delete'));
  dialog(`Delete ${kind} “${name}”?`, { verb: 'Delete', act, isDestructive: true }, ...text);
}

/** @type {View} */
export function settings(subject, described) {
  /** @type {(text: string, verb: string, act: typeof purge) => HTMLElement} */
  const line = (text, verb, act) => {
    return h(
      'div',
      { class: 'row spread' },
      h('p', {}, text),
      button(verb, () => act(subject), { look: 'danger' }),
    );
  };
  const ending = card(
    'Purge or delete',
    line(`Drop every message, and keep the ${subject.kind}.`, 'Purge…', purge),
    line(`Drop the ${subject.kind} with its messages. A dead-letter queue stays.`, 'Delete…', remove),
  );
  return { elements: [h('section', { class: 'card padded settings' }, editor(subject, described)), ending] };
}
