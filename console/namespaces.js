// The list of namespaces, and entering one.

import { get } from './api.js';
import { h } from './dom.js';
import { dialog, fields } from './form.js';
import { shortList } from './listing.js';
import { badge, blank, button, heading, link } from './parts.js';
import { href, NAMESPACE, namespaceLabel } from './resource.js';
import { hasAnyRight, learnRights } from './rights.js';
import { NEW_NAME } from './settings.js';

/** @type {(signal: AbortSignal) => Promise<string[]>} */
const list = async (signal) => (await get(['namespaces'], { namespace: undefined }, { signal })).namespaces;

/**
 * Reads the user's rights here. One who has none in the default namespace is sent to the first other that is open.
 * @param {AbortSignal} signal
 */
export async function enter(signal) {
  await learnRights([NAMESPACE], signal);
  if (NAMESPACE || hasAnyRight()) return;
  const other = (await list(signal)).find(Boolean);
  if (other) location.replace(`?${new URLSearchParams({ namespace: other })}${location.hash}`);
}

function openAnother() {
  const input = fields([{ ...NEW_NAME, hint: 'A namespace exists once something is created in it.' }]);
  const act = async () => location.assign(href(['queues'], String(input.values().name)));
  dialog('Open a namespace', { verb: 'Open', act }, input.element);
}

/** @param {string} name */
function nameCell(name) {
  const marks = [!name && badge('Default'), name === NAMESPACE && badge('You are here', 'good')];
  return h('div', { class: 'row' }, link(['queues'], namespaceLabel(name), name), ...marks);
}

/** @param {AbortSignal} signal */
export function namespacesPage(signal) {
  const { element } = shortList({
    label: 'Namespaces',
    signal,
    read: list,
    keyOf: String,
    columns: [{ title: 'Name', cell: nameCell }],
    empty: blank('namespace', 'No namespaces', 'All the namespaces that you can access are empty.'),
  });
  const showAll = () => location.assign(`${href(['queues'])}?allNamespaces=true`);
  const actions = h(
    'div',
    { class: 'row wrap' },
    button('Queues of all namespaces', showAll),
    button('Open another…', openAnother),
  );
  return [
    heading('Namespaces', {
      below: 'Each namespace has its own queues, topics and exchanges. AMQP calls namespaces virtual hosts.',
      actions,
    }),
    element,
  ];
}
