// Policies: settings that apply to every queue or topic whose name fits a pattern.

import { get, send } from './api.js';
import { SECTIONS, sections, toPatch } from './catalog.js';
import { h } from './dom.js';
import { dialog, fields } from './form.js';
import { shortList } from './listing.js';
import { badge, blank, button, heading, toast } from './parts.js';
import { mayAll } from './rights.js';
import { NEW_NAME } from './settings.js';
import { NAME, NUMBER, TEXT } from './units.js';

/** @import { Field } from './form.js' */
/** @import { Policy } from './types.js' */

const NOT_FOR_POLICIES = ['durability', 'partitions', 'order', 'delivery'];

const SETTINGS = SECTIONS.queue.map(({ title, fields: list }) => ({
  title,
  fields: list
    .filter(({ name }) => !NOT_FOR_POLICIES.includes(name))
    .map((field) => (field.shownIf ? field : { ...field, usual: undefined, blank: 'Not set' })),
}));

/** @type {Field[]} */
const SCOPE = [
  { name: 'pattern', label: 'Pattern', unit: NAME, isRequired: true, hint: '* matches any sequence of characters.' },
  { name: 'appliesTo', label: 'Applies to', choices: ['queues', 'topics'], usual: 'queues' },
  {
    name: 'priority',
    label: 'Priority',
    unit: NUMBER,
    usual: '0',
    hint: 'If several policies match, only the one with the highest priority applies.',
  },
];

/** @type {(signal?: AbortSignal) => Promise<Policy[]>} */
const readAll = async (signal) => (await get(['policies'], {}, { signal })).policies;

/**
 * Lays edits over settings. An edit to `null` removes one.
 * @param {Record<string, any>} settings
 * @param {Record<string, any>} edits
 */
function merged(settings, edits) {
  const result = { ...settings };
  for (const [name, value] of Object.entries(edits)) {
    if (value === null) delete result[name];
    else result[name] = name === 'backoff' ? merged(settings.backoff ?? {}, value) : value;
  }
  return result;
}

/**
 * @param {() => void} changed
 * @param {Policy} [policy] Left out for a new one.
 */
function edit(changed, policy) {
  const scope = fields(policy ? SCOPE : [NEW_NAME, ...SCOPE], policy);
  const rest = sections(SETTINGS, policy?.settings ?? {});

  async function act() {
    const { name = policy?.name, ...edits } = scope.changes();
    // A PUT replaces the whole policy, so the edits go on top of it as it is now.
    const current = (await readAll()).find((it) => it.name === name);
    if (current && !policy) throw new Error(`“${name}” already exists`);
    if (!current && policy) throw new Error(`“${name}” was deleted while you were editing it`);
    const settings = merged(current?.settings ?? {}, toPatch(rest.changes()));
    await send('PUT', ['policies', String(name)], { ...current, name: undefined, ...edits, settings });
    toast(`Saved policy “${name}”`);
    changed();
  }

  const text = h(
    'p',
    {},
    'The policy takes effect immediately. A lower max age or capacity may drop messages from every matching queue.',
  );
  const action = { verb: 'Save', act, fields: [...SCOPE, ...rest.fields] };
  dialog(policy ? `Policy “${policy.name}”` : 'New policy', action, text, scope.element, ...rest.elements);
}

/**
 * @param {() => void} changed
 * @param {string} name
 */
function remove(changed, name) {
  async function act() {
    await send('DELETE', ['policies', name]);
    toast(`Deleted policy “${name}”`);
    changed();
  }
  const text = h('p', {}, 'Matching queues and topics return to their own settings, or use the next matching policy.');
  dialog(`Delete policy “${name}”?`, { verb: 'Delete', act, isDestructive: true }, text);
}

/** @param {Policy} policy */
function summary({ settings: { backoff, ...settings } }) {
  const lines = Object.entries({ ...settings, ...backoff }).map(([name, value]) => {
    const field = SETTINGS.flatMap((section) => section.fields).find((it) => it.name === name);
    const text = value === null ? 'none' : field ? (field.unit ?? TEXT).show(value) : JSON.stringify(value);
    return h('p', { class: 'name' }, h('span', { class: 'note' }, `${field?.label ?? name} `), text);
  });
  return h('div', {}, ...lines);
}

/** @param {AbortSignal} signal */
export function policiesPage(signal) {
  const changed = () => list.refresh();
  const mayEdit = mayAll('admin');

  /** @param {Policy} policy */
  const actionsOn = ({ name, rabbitmq }) =>
    h(
      'div',
      { class: 'row decide' },
      !rabbitmq && button('Edit…', async () => edit(changed, await get(['policies', name]))),
      button('Delete…', () => remove(changed, name), { look: 'danger' }),
    );

  /** @type {ReturnType<typeof shortList>} */
  const list = shortList({
    label: 'Policies',
    signal,
    read: readAll,
    keyOf: ({ name }) => name,
    columns: [
      {
        title: 'Policy',
        cell: ({ name, pattern }) =>
          h('div', {}, h('strong', { class: 'name' }, name), h('p', {}, h('code', { class: 'name' }, pattern))),
      },
      {
        title: 'Applies to',
        look: 'minor',
        cell: ({ appliesTo, rabbitmq }) => badge(rabbitmq ? `RabbitMQ: ${rabbitmq}` : appliesTo),
      },
      { title: 'Settings', cell: summary },
      { title: 'Priority', look: 'number minor', cell: ({ priority }) => String(priority) },
      { title: '', look: 'number', cell: (policy) => mayEdit && actionsOn(policy) },
    ],
    empty: blank('policy', 'No policies yet', 'A policy also applies to matching queues that are created later.'),
  });
  const actions = mayEdit && button('New policy', () => edit(changed), { icon: 'add', look: 'primary' });
  return [
    heading('Policies', {
      below: 'A policy overrides the settings of every queue or topic whose name matches its pattern.',
      actions,
    }),
    list.element,
  ];
}
