// The list of exchanges, and creating one.

import { send } from './api.js';
import { dialog, fields } from './form.js';
import { count } from './format.js';
import { listing } from './listing.js';
import { badge, blank, button, figure, heading, link, textOrDash, toast } from './parts.js';
import { href } from './resource.js';
import { maySome } from './rights.js';
import { NEW_NAME, refuseIfTaken } from './settings.js';
import { NAME, YES_OR_NO } from './units.js';

/** @import { Field } from './form.js' */
/** @import { Exchange } from './types.js' */

/** @type {Field[]} Those that can change later. */
export const EXCHANGE_SETTINGS = [
  {
    name: 'alternate',
    label: 'Alternate exchange',
    unit: NAME,
    blank: 'None',
    hint: 'Receives messages that match no binding.',
  },
  {
    name: 'autoDelete',
    label: 'Auto-delete',
    unit: YES_OR_NO,
    choices: ['no', 'yes'],
    usual: 'no',
    hint: 'Delete the exchange when its last binding is removed.',
  },
];

function create() {
  const choices = ['direct', 'fanout', 'topic', 'headers', 'consistentHash'];
  const type = { name: 'type', label: 'Type', choices, isRequired: true };
  const asked = [NEW_NAME, type, ...EXCHANGE_SETTINGS];
  const input = fields(asked);

  async function act() {
    const { name, ...settings } = input.values();
    const path = ['exchanges', String(name)];
    await refuseIfTaken(['exchanges'], String(name));
    await send('POST', path, settings);
    toast(`Created exchange “${name}”`);
    location.hash = href(path);
  }

  dialog('New exchange', { verb: 'Create', act, fields: asked }, input.element);
}

/** @param {AbortSignal} signal */
export function exchangesPage(signal) {
  const nameOf = (/** @type {Exchange} */ { name }) => name;
  const { element } = listing({
    path: ['exchanges'],
    signal,
    keyOf: nameOf,
    prefixOf: nameOf,
    rowsOf: (items) => items,
    columns: [
      { title: 'Name', cell: ({ name }) => link(['exchanges', name], name) },
      { title: 'Type', cell: ({ type }) => badge(type) },
      { title: 'Alternate', look: 'minor', cell: ({ alternate }) => textOrDash(alternate) },
      { title: 'Bindings', look: 'number', cell: ({ stats }) => figure(stats.bindings, count) },
    ],
    empty: blank(
      'exchange',
      'No exchanges yet',
      'An exchange routes messages, so producers do not need to know which queues receive them.',
    ),
  });
  const actions = maySome('admin') && button('New exchange', create, { icon: 'add', look: 'primary' });
  return [
    heading('Exchanges', { below: 'An exchange copies each message to the queues whose bindings match it.', actions }),
    element,
  ];
}
