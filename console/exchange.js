// The page of one exchange: its bindings, and a test of where a message would go.

import { get, send } from './api.js';
import { h, update } from './dom.js';
import { EXCHANGE_SETTINGS } from './exchanges.js';
import { dialog, fields, form } from './form.js';
import { counted } from './format.js';
import { withHeaders } from './json-text.js';
import { listing } from './listing.js';
import { panel } from './panel.js';
import { badge, blank, breadcrumb, button, card, heading, link, textOrDash, toast } from './parts.js';
import { may, mayBindFrom } from './rights.js';
import { remove } from './settings.js';
import { TYPED_HEADERS } from './units.js';

/** @import { Field } from './form.js' */
/** @import { Binding, Exchange } from './types.js' */

/** @type {Field} */
const HEADERS = {
  name: 'headers',
  label: 'Headers',
  lines: 2,
  unit: TYPED_HEADERS,
  usual: 'name: value',
  hint: 'Values such as 1 and true are numbers and booleans. Quote them to make them text.',
};

/** @type {Field[]} */
const TARGET = [
  {
    name: 'kind',
    label: 'Destination',
    choices: ['topic', 'exchange'],
    labels: { topic: 'A queue or topic', exchange: 'An exchange' },
    isRequired: true,
  },
  { name: 'target', label: 'Name', isRequired: true },
];

/** @type {Record<string, Field[]>} What a binding tests, by the type of its exchange. */
const TESTS = {
  direct: [{ name: 'key', label: 'Key', blank: 'Empty' }],
  fanout: [],
  consistentHash: [
    {
      name: 'key',
      label: 'Weight',
      isRequired: true,
      hint: 'The destination’s relative share of the keys, such as 1.',
    },
  ],
  topic: [{ name: 'key', label: 'Pattern', blank: 'Empty', hint: '* matches one word. # matches zero or more words.' }],
  headers: [
    { name: 'match', label: 'Match', choices: ['all', 'any'], usual: 'all' },
    { ...HEADERS, hint: `${HEADERS.hint} null matches any value.` },
  ],
};

/**
 * @param {Exchange} exchange
 * @param {AbortSignal} signal
 */
function bindings({ name, type }, signal) {
  const path = ['exchanges', name, 'bindings'];

  function bind() {
    const asked = [...TARGET, ...TESTS[type]];
    const input = fields(asked);
    async function act() {
      const { kind, target, ...test } = input.values();
      const { created } = await send('POST', path, withHeaders({ [String(kind)]: target, ...test }));
      toast(created ? `Bound “${target}”` : 'That binding already exists');
      list.refresh();
    }
    dialog(`Bind to “${name}”`, { verb: 'Bind', act, fields: asked }, input.element);
  }

  /** @param {Binding} binding */
  function unbinder(binding) {
    const target = binding.topic ?? binding.exchange ?? '';
    async function act() {
      if ((await send('DELETE', path, binding)).deleted) toast(`Unbound “${target}”`);
      else toast('The exchange has no such binding', 'warning');
      list.refresh();
    }
    async function ask() {
      const { autoDelete, stats } = await get(['exchanges', name]);
      const last =
        autoDelete && stats.bindings === 1 ? ` This is the last binding, so “${name}” will be deleted too.` : '';
      const text = h('p', {}, `“${target}” will stop receiving the messages that match this binding.${last}`);
      dialog('Remove this binding?', { verb: 'Unbind', act, isDestructive: true }, text);
    }
    const mayBind = mayBindFrom(name) && (may('publish', target) || may('admin', target));
    return (may('admin', name) || mayBind) && button('Unbind…', ask);
  }

  /** @param {Binding} binding */
  function test({ key, headers = {}, match }) {
    if (type === 'fanout') return 'Every message';
    if (type === 'consistentHash') return `A share of the keys, with weight ${key}`;
    return type === 'headers'
      ? h('code', { class: 'name' }, `${match} of ${JSON.stringify(headers)}`)
      : textOrDash(key);
  }

  /** @param {Binding} binding */
  const target = ({ topic = '', exchange }) =>
    exchange === undefined
      ? link(['topics', topic], topic)
      : h('div', { class: 'row' }, link(['exchanges', exchange], exchange), badge('Exchange'));

  const adder = () => mayBindFrom(name) && button('Add a binding', bind, { icon: 'add' });
  const list = listing({
    path,
    signal,
    keyOf: (/** @type {Binding} */ binding) => JSON.stringify(binding),
    rowsOf: (/** @type {Binding[]} */ items) => items,
    columns: [
      { title: 'Destination', cell: target },
      { title: 'Matches', cell: test },
      { title: '', look: 'number', cell: unbinder },
    ],
    action: adder(),
    empty: blank(
      'exchange',
      'No bindings yet',
      'A binding routes matching messages from this exchange to a queue.',
      adder(),
    ),
  });
  return list.element;
}

/** @param {string[]} path */
function routeTest(path) {
  const asked = [{ name: 'routingKey', label: 'Routing key', blank: 'Empty' }, HEADERS];
  const input = fields(asked);
  const result = h('div', { class: 'row wrap', role: 'status' });
  input.element.addEventListener('input', () => update(result));

  async function act() {
    /** @type {{topics: string[]}} */
    const { topics } = await send('POST', [...path, 'route'], withHeaders(input.values()));
    const verdict = topics.length
      ? badge(`Reaches ${counted(topics.length, 'destination')}`, 'good')
      : badge('Unroutable', 'bad');
    update(result, verdict, ...topics.map((topic) => link(['topics', topic], topic)));
  }

  const note = h('p', { class: 'note' }, 'Shows where a message would go. Nothing is published.');
  return card('Route test', note, form({ verb: 'Test', act, fields: asked }, input.element, result));
}

/**
 * @param {string} name
 * @param {AbortSignal} signal
 */
export function exchangePage(name, signal) {
  const path = ['exchanges', name];
  const marks = h('span', { class: 'row wrap' });
  const content = h('div', { class: 'stack' });

  /** @param {AbortSignal} reading */
  async function read(reading) {
    /** @type {Exchange} */
    const exchange = await get(path, {}, { signal: reading });
    const { type, alternate, autoDelete } = exchange;
    update(marks, badge(type), autoDelete && badge('Auto-delete'), alternate && badge(`Alternate: ${alternate}`));
    if (!content.firstChild) update(content, bindings(exchange, signal), may('publish', name) && routeTest(path));
  }

  async function edit() {
    const input = fields(EXCHANGE_SETTINGS, await get(path));
    async function act() {
      await send('PATCH', path, input.changes());
      toast('Saved the settings');
      live.refresh();
    }
    dialog(`Settings of “${name}”`, { verb: 'Save', act, fields: EXCHANGE_SETTINGS }, input.element);
  }

  const live = panel({ signal, read }, content);
  const deleter = button('Delete…', () => remove({ kind: 'exchange', name, path }), { look: 'danger' });
  const actions = may('admin', name) && h('div', { class: 'row' }, button('Settings…', edit), deleter);
  return [heading(name, { above: breadcrumb([['exchanges'], 'Exchanges']), beside: marks, actions }), live.element];
}
