// Who is connected, what each connection consumes and holds, and closing one.

import { send } from './api.js';
import { h } from './dom.js';
import { dialog } from './form.js';
import { count, rate, size, span } from './format.js';
import { listing } from './listing.js';
import { badge, blank, button, figure, heading, link, textOrDash, toast } from './parts.js';
import { NAMESPACE, namespaceLabel } from './resource.js';
import { learnRights, mayAll } from './rights.js';

/** @import { Connection } from './types.js' */
/** @typedef {import('./table.js').Column<Connection>} Column */

const ORDERS = { publishRate: 'Publish rate', deliveryRate: 'Delivery rate', memory: 'Memory' };

/** @param {Pick<Connection, 'id' | 'protocol' | 'address'> & Partial<Connection>} connection */
export function clientCell({ id, protocol, address, clientName, tls, namespace = NAMESPACE }) {
  const title = h('strong', { class: 'name' }, address ?? 'Unix socket');
  const marks = [
    badge(protocol),
    tls && badge('TLS', 'good'),
    namespace !== NAMESPACE && badge(`in ${namespaceLabel(namespace)}`),
  ];
  return h(
    'div',
    {},
    h('div', { class: 'row' }, title, ...marks),
    h('p', { class: 'note name client', title: clientName ?? undefined }, clientName ? `${id} · ${clientName}` : id),
  );
}

/**
 * @param {string} id
 * @param {() => Promise<unknown>} close
 */
export function closer(id, close) {
  const act = () => close().then(() => toast(`Closed connection ${id}`));
  const text =
    'Its in-flight messages will be redelivered, at the latest when their leases expire. The client may reconnect.';
  return button('Close…', () =>
    dialog(`Close connection ${id}?`, { verb: 'Close', act, isDestructive: true }, h('p', {}, text)),
  );
}

/** @param {Connection} connection */
function sources({ consumes, namespace }) {
  const links = consumes.map(({ topic, group }) => {
    if (group === 'default') return link(['queues', topic], topic, namespace);
    if (group === null) return link(['topics', topic], topic, namespace);
    return link(['topics', topic, 'groups', group], `${topic} / ${group}`, namespace);
  });
  return links.length ? h('div', { class: 'row' }, ...links) : textOrDash(null);
}

/** @type {Column[]} */
const COLUMNS = [
  { title: 'Client', cell: clientCell },
  { title: 'User', look: 'minor', cell: ({ user }) => textOrDash(user) },
  { title: 'Consumes', look: 'minor', cell: sources },
  { title: 'In flight', look: 'number', cell: ({ held }) => figure(held, count) },
  { title: 'Published', look: 'number minor', cell: ({ publishedPerSec }) => figure(publishedPerSec, rate) },
  { title: 'Delivered', look: 'number minor', cell: ({ deliveredPerSec }) => figure(deliveredPerSec, rate) },
  { title: 'Memory', look: 'number minor', cell: ({ memoryBytes }) => figure(memoryBytes, size) },
  { title: 'Age', look: 'number minor', cell: ({ ageMs }) => span(ageMs) },
  {
    title: '',
    look: 'number',
    cell: ({ id, namespace }) => mayAll('admin', namespace) && closer(id, () => send('DELETE', ['connections', id])),
  },
];

/**
 * @param {AbortSignal} signal
 * @param {HTMLElement} empty
 * @param {{topic: string, group?: string}} [source] Leaves only those that receive from it, and what they hold of it.
 */
export function connectionList(signal, empty, source) {
  /** @param {Connection} connection */
  function narrowed(connection) {
    if (!source) return connection;
    const consumes = connection.consumes.filter(
      (it) => it.topic === source.topic && it.group === (source.group ?? it.group),
    );
    return consumes.length ? { ...connection, consumes, held: consumes.reduce((sum, it) => sum + it.held, 0) } : [];
  }

  return listing({
    path: ['connections'],
    signal,
    keyOf: ({ id }) => id,
    filters: source
      ? []
      : [{ name: 'sort', label: 'Sort by', blank: 'Age', choices: Object.keys(ORDERS), labels: ORDERS }],
    fixed: source && { topic: source.topic },
    columns: COLUMNS,
    async rowsOf(/** @type {Connection[]} */ items, _, signal) {
      await learnRights(
        items.map(({ namespace }) => namespace),
        signal,
      );
      return items.flatMap(narrowed);
    },
    empty,
  });
}

/** @param {AbortSignal} signal */
export function connectionsPage(signal) {
  const empty = blank('connection', 'No connections', 'No client is connected.');
  const below =
    'Clients of all protocols, in all namespaces that you can monitor. Search by id, address, user or client name.';
  return [heading('Connections', { below }), connectionList(signal, empty).element];
}
