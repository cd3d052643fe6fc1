// The lists of queues, of topics, and of a topic's groups.

import { get } from './api.js';
import { sparkline } from './chart.js';
import { charts, SERIES } from './charts.js';
import { h } from './dom.js';
import { count, counted, rate, size, span } from './format.js';
import { record, recordTotal } from './history.js';
import { listing } from './listing.js';
import { badge, blank, button, figure, heading, link } from './parts.js';
import { href, NAMESPACE, namespaceLabel } from './resource.js';
import { learnRights, may, maySome } from './rights.js';
import { create } from './settings.js';
import { COUNT, SPAN } from './units.js';

/** @import { Series } from './chart.js' */
/** @import { Field } from './form.js' */
/** @import { Format } from './format.js' */
/** @import { Sample } from './history.js' */
/** @import { Described, Measure } from './types.js' */
/** @typedef {Described & {namespace: string, path: string[], samples: Sample[]}} Row */
/** @typedef {import('./table.js').Column<Row>} Column */

/** @type {(labels: Record<string, string>) => Field} */
const sortBy = (labels) => ({ name: 'sort', label: 'Sort by', blank: 'Name', choices: Object.keys(labels), labels });

/** @type {Field} */
const SCOPE = {
  name: 'allNamespaces',
  label: 'Namespaces',
  blank: 'Current',
  choices: ['true'],
  labels: { true: 'All' },
};

/** @type {Field} */
const MIN_DEPTH = { name: 'minDepth', label: 'Min depth', unit: COUNT, blank: 'Any' };

/** @type {Field[]} */
const QUEUE_FILTERS = [
  sortBy({ depth: 'Depth', age: 'Oldest message', deadLetters: 'Dead letters' }),
  SCOPE,
  MIN_DEPTH,
  { name: 'minAgeMs', label: 'Min age', unit: SPAN, blank: 'Any' },
  { name: 'minDeadLetters', label: 'Min dead letters', unit: COUNT, blank: 'Any' },
];

/** @type {(title: string, measure: Measure, look?: string, format?: Format) => Column} */
const level = (title, measure, look = '', format = count) => ({
  title,
  look: `number ${look}`,
  cell: ({ stats }) => figure(stats[measure], format),
});

/** @type {(series: Series) => Column} */
const flow = ({ label, value }) => ({
  title: label,
  look: 'number minor',
  cell: ({ samples }) => figure(value(samples[samples.length - 1]), rate),
});

/** @type {(title: string, series: Series) => Column} */
const trend = (title, series) => ({ title, look: 'trend minor', cell: ({ samples }) => sparkline(samples, series) });

/** @param {Described} described */
export function warnings({ name, namespace, paused, stats }) {
  const { blockedProducers, diskLimited, fencedPartitions, groups = 1 } = stats;
  return [
    paused && badge('Paused', 'warn'),
    Boolean(blockedProducers) && badge('Full', 'bad'),
    Boolean(diskLimited) && badge('Out of disk', 'bad'),
    Boolean(fencedPartitions) && badge('Fenced off', 'bad'),
    // A queue's figures are those of one group, so the others must not go unnoticed.
    groups > 1 &&
      h(
        'a',
        { class: 'badge', 'data-colour': 'blue', href: href(['topics', name], namespace) },
        `Topic with ${groups} groups`,
      ),
  ];
}

/** @type {Column} */
const NAME = {
  title: 'Name',
  cell(row) {
    const where = row.namespace !== NAMESPACE && badge(`in ${namespaceLabel(row.namespace)}`);
    return h('div', { class: 'row' }, link(row.path, row.name, row.namespace), where, ...warnings(row));
  },
};

/** @type {Column[]} */
const BACKLOG = [
  flow(SERIES.acked),
  trend('Trend', SERIES.depth),
  // A narrow screen has room for one count, so that one must leave no message out.
  level('Depth', 'lag'),
  level('Visible', 'visible', 'minor'),
  level('In flight', 'inFlight', 'minor'),
  level('Delayed', 'delayed', 'minor'),
  level('Consumers', 'consumers', 'minor'),
  level('Oldest', 'oldestVisibleAgeMs', '', span),
  {
    title: 'Dead',
    look: 'number',
    cell({ path, name, namespace, stats: { deadLetters = 0 } }) {
      if (!deadLetters) return figure(0, count);
      if (!may('consume', path[1], namespace)) return badge(count(deadLetters), 'bad');
      const [to, label] = [
        href([...path, 'dead-letters'], namespace),
        `${counted(deadLetters, 'dead letter')} of ${name}`,
      ];
      return h('a', { class: 'badge', 'data-tone': 'bad', href: to, 'aria-label': label }, count(deadLetters));
    },
  },
];

/** @type {Column} */
const KIND = {
  title: 'Kind',
  cell: ({ path, retention }) => {
    if (path[0] === 'queues') return badge('Queue');
    const [kind, colour] = retention === 'acked' ? ['Topic', 'blue'] : ['Stream', 'violet'];
    return h('span', { class: 'badge', 'data-colour': colour }, kind);
  },
};

/**
 * @param {string[]} list
 * @param {Described} item
 * @returns {Row}
 */
function rowIn(list, item) {
  // The server leaves out the default namespace, and that of a group.
  const namespace = item.namespace ?? (list.length > 1 ? NAMESPACE : '');
  const path = [...list, item.name];
  return {
    ...item,
    namespace,
    path,
    samples: record(namespace === NAMESPACE ? path : [namespace, ...path], item.stats),
  };
}

/** @type {(item: Described) => string} */
const keyOf = ({ namespace, name }) => JSON.stringify([namespace, name]);

/** @type {(items: Described[], signal: AbortSignal) => Promise<unknown>} */
const learnRightsTo = (items, signal) =>
  learnRights(
    items.map(({ namespace }) => namespace ?? ''),
    signal,
  );

/** @type {(label: string, list: string[]) => HTMLElement | false} */
const adder = (label, list) =>
  (list.length > 1 ? may('admin', list[1]) : maySome('admin')) &&
  button(label, () => create(list), { icon: 'add', look: 'primary' });

/** @param {string[]} lines */
function commands(...lines) {
  return h('pre', { class: 'commands' }, ...lines.map((line) => h('code', {}, `${line}\n`)));
}

/** @param {AbortSignal} signal */
export function queuesPage(signal) {
  const [path, totals] = [['queues'], charts('queue')];
  const { element } = listing({
    path,
    signal,
    keyOf,
    filters: QUEUE_FILTERS,
    summary: h('div', { class: 'minor' }, totals.element),
    columns: [NAME, flow(SERIES.published), ...BACKLOG],
    async rowsOf(/** @type {Described[]} */ items, query, signal) {
      await learnRightsTo(items, signal);
      const rows = items.map((item) => rowIn(path, item));
      totals.show(
        recordTotal(
          ['totals', JSON.stringify(query)],
          rows.map(({ samples }) => samples),
        ),
      );
      return rows;
    },
    empty: blank(
      'queue',
      'No queues yet',
      'A queue holds each message until a consumer acks it. Create a queue here or in a terminal.',
      adder('Create a queue', path),
      commands('tolva queue create jobs', 'tolva send jobs hello', 'tolva work jobs -- cat'),
    ),
  });
  const below = 'Live figures for the queues on this page.';
  return [heading('Queues', { below, actions: adder('New queue', path) }), element];
}

/** @param {AbortSignal} signal */
export function topicsPage(signal) {
  const path = ['topics'];
  /** @type {Column} */
  const partitions = { title: 'Partitions', look: 'number minor', cell: (row) => figure(row.partitions, count) };
  const { element } = listing({
    path,
    signal,
    keyOf,
    filters: [sortBy({ depth: 'Messages' }), SCOPE, { ...MIN_DEPTH, label: 'Min messages' }],
    columns: [
      NAME,
      KIND,
      partitions,
      trend('Rate', SERIES.published),
      flow(SERIES.published),
      level('Messages', 'messages'),
      level('Size', 'bytes', 'minor', size),
    ],
    // A queue is a topic too, so by name the same page of queues has every one that is in this page. In another order
    // it may miss some, which then show as the topics that they also are.
    async rowsOf(/** @type {Described[]} */ items, query, signal) {
      /** @type {{queues: Described[]}} */
      const { queues } = await get(['queues'], query, { signal });
      return items.map((item) => {
        const queue = queues.find((it) => keyOf(it) === keyOf(item));
        return queue?.stats.groups === 1 ? rowIn(['queues'], queue) : rowIn(path, item);
      });
    },
    empty: blank(
      'topic',
      'No topics yet',
      'A topic stores each message once, and delivers it to each of its groups.',
      adder('Create a topic', path),
      commands('tolva topic create orders', 'tolva group create orders billing', 'tolva send orders hello'),
    ),
  });
  const below = 'Each group of a topic receives every message. A queue is a topic with one group.';
  return [heading('Topics', { below, actions: adder('New topic', path) }), element];
}

/**
 * @param {string[]} topic
 * @param {AbortSignal} signal
 */
export function groupList(topic, signal) {
  const path = [...topic, 'groups'];
  return listing({
    path,
    signal,
    keyOf,
    prefixOf: ({ name }) => name,
    columns: [{ ...NAME, title: 'Group' }, ...BACKLOG],
    rowsOf: (/** @type {Described[]} */ items) => items.map((item) => rowIn(path, item)),
    action: may('admin', topic[1]) && button('New group', () => create(path), { icon: 'add' }),
    empty: blank(
      'topic',
      'No groups yet',
      'A group receives every message of the topic, and divides the messages between its consumers.',
      adder('Create a group', path),
    ),
  }).element;
}
