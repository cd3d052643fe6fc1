// Creating a queue, topic or group, changing its settings, and purging or deleting it.

import { get, justBefore, send } from './api.js';
import { SECTIONS, sections, START, toPatch } from './catalog.js';
import { h } from './dom.js';
import { dialog, fields, form } from './form.js';
import { counted } from './format.js';
import { button, card, toast } from './parts.js';
import { describe, preview } from './preview.js';
import { href, hrefBack, kindIn } from './resource.js';
import { may } from './rights.js';
import { NAME } from './units.js';

/** @import { Subject, View } from './detail.js' */
/** @import { Described } from './types.js' */

/** @type {import('./form.js').Field} */
export const NEW_NAME = { name: 'name', label: 'Name', unit: NAME, isRequired: true };

/**
 * A POST leaves one that exists as it is, and answers as if it had created it. So this looks first.
 * @param {string[]} list
 * @param {string} name
 */
export async function refuseIfTaken(list, name) {
  const page = await get(list, { after: justBefore(name), limit: 1 });
  if (page[list[list.length - 1]][0]?.name === name) throw new Error(`“${name}” already exists`);
}

/** @param {string[]} list The path of the list that it is to be in. */
export function create(list) {
  const kind = kindIn(list);
  const first = fields([NEW_NAME, ...(kind === 'group' ? [START] : [])]);
  const rest = sections(SECTIONS[kind]);

  async function act() {
    const { name, ...changes } = { ...first.changes(), ...rest.changes() };
    const path = [...list, String(name)];
    // Queues and topics share their names.
    await refuseIfTaken(kind === 'group' ? list : ['topics'], String(name));
    const patch = toPatch(changes);
    async function post() {
      await send('POST', path, patch);
      toast(`Created ${kind} “${name}”`);
      location.hash = href(path);
    }
    const lost = kind === 'group' ? await preview(path, 'settings', patch) : undefined;
    if (!lost?.messages) return post();
    const reason = h(
      'p',
      {},
      'Messages before this group’s start position will be removed, because no other group needs them.',
    );
    const action = { verb: 'Create and remove', act: post, isDestructive: true };
    dialog(`Create group “${name}”?`, action, ...describe(lost), reason);
  }

  const more = h('details', { class: 'more' }, h('summary', {}, 'Settings'), ...rest.elements);
  // The browser cannot point at a mistake that is folded away.
  more.addEventListener('invalid', () => (more.open = true), { capture: true });
  dialog(`New ${kind}`, { verb: 'Create', act, fields: rest.fields }, first.element, more);
}

/**
 * @param {Subject} subject
 * @param {Described} described
 * @returns {HTMLFormElement}
 */
function editor(subject, described) {
  const { elements, changes, fields: all } = sections(SECTIONS[subject.kind], described);
  if (!may('admin', subject.topic)) {
    elements.forEach((section) => (section.disabled = true));
    return h('form', { class: 'stack' }, ...elements);
  }

  async function save() {
    /** @type {Described} */
    const saved = await send('PATCH', subject.path, toPatch(changes()));
    const next = editor(subject, saved);
    element.replaceWith(next);
    next.querySelector('button')?.focus();
    if (saved.warnings?.length) toast(`Saved, but ${saved.warnings.join('; and ')}`, 'warning');
    else toast('Saved the settings');
    subject.changed();
  }

  async function act() {
    const changed = changes();
    const edited = all.filter(({ name }) => name in changed);
    const cautions = [...new Set(edited.flatMap(({ caution }) => caution ?? []))].map((text) => h('p', {}, text));
    if (!edited.length) return toast('Nothing has changed');
    const lost = await preview(subject.path, 'settings', toPatch(changed));
    const text = [...(lost.messages > 0 || lost.compactableMessages > 0 ? describe(lost) : []), ...cautions];
    if (!text.length) return save();
    dialog('Save these changes?', { verb: 'Save', act: save, fields: all, isDestructive: true }, ...text);
  }

  const element = form({ verb: 'Save changes', act, fields: all }, ...elements);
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

/** @param {{kind: string, name: string, path: string[]}} subject */
export async function remove({ kind, name, path }) {
  async function act() {
    await send('DELETE', path);
    toast(`Deleted ${kind} “${name}”`);
    location.hash = hrefBack(path.slice(0, kind === 'group' ? 2 : 1));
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
    line(`Drop all messages, but keep the ${subject.kind}.`, 'Purge…', purge),
    line(`Delete the ${subject.kind} and its messages. Its dead-letter queue is kept.`, 'Delete…', remove),
  );
  const policy =
    described.policy &&
    h(
      'p',
      { class: 'notice' },
      `The policy “${described.policy}” overrides some of these settings. The form shows the values in effect.`,
    );
  const main = h('section', { class: 'card padded settings' }, policy, editor(subject, described));
  return { elements: [main, may('admin', subject.topic) && ending] };
}
