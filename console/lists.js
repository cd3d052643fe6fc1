// The lists of queues, of topics, and of a topic's groups.

import { get } from './api.js';
import { sparkline } from './chart.js';
import { charts, SERIES } from './charts.js';
import { h } from './dom.js';
import { count, counted, rate, size, span } from './format.js';
import { record, recordTotal } from './history.js';
import { listing } from './listing.js';
import { badge, blank, button, heading, link } from './parts.js';
import { href } from './resource.js';
import { create } from './settings.js';

/** @import { Series } from './chart.js' */
/** @import { Format } from './format.js' */
/** @import { Sample } from './history.js' */
/** @import { Described, Measure } from './types.js' */
/** @typedef {Described & {path: string[], samples: Sample[]}} Row */
/** @typedef {import('./table.js').Column<Row>} Column */

/**
 * @param {number | undefined} value
 * @param {Format} format
 */
function figure(value, format) {
  return h('span', { class: !value && 'nil' }, value === undefined ? '–' : format(value));
}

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
export function warnings({ name, paused, stats }) {
  const { blockedProducers, diskLimited, fencedPartitions, groups = 1 } = stats;
  return [
    paused && badge('Paused', 'warn'),
    Boolean(blockedProducers) && badge('Full', 'bad'),
    Boolean(diskLimited) && badge('Out of disk', 'bad'),
    Boolean(fencedPartitions) && badge('Fenced off', 'bad'),
    // A queue's figures are those of one group, so the others must not go unnoticed.
    groups > 1 &&
      h('a', { class: 'badge', 'data-colour': 'blue', href: href(['topics', name]) }, `Topic with ${groups} groups`),
  ];
}

/** @type {Column} */
const NAME = { title: 'Name', cell: (row) => h('div', { class: 'row' }, link(row.path, row.name), ...warnings(row)) };

/** @type {Column[]} */
const BACKLOG = [
  flow(SERIES.acked),
  trend('Depth', SERIES.visible),
  level('Visible', 'visible'),
  level('In flight', 'inFlight', 'minor'),
  level('Delayed', 'delayed', 'minor'),
  level('Oldest', 'oldestVisibleAgeMs', '', span),
  {
    title: 'Dead',
    look: 'number',
    cell({ path, name, stats: { deadLetters = 0 } }) {
      if (!deadLetters) return figure(0, count);
      const [to, label] = [href([...path, 'dead-letters']), `${counted(deadLetters, 'dead letter')} of ${name}`];
      return h('a', { class: 'badge', 'data-tone': 'bad', href: to, 'aria-label': label }, count(deadLetters));
    },
  },
];

/** @type {Column} */
const KIND = {
  title: 'Kind',
  cell: ({ path, retention }) => {
    if (path[0] === 'queues') return badge('Queue');
    const [kind, colour] = retention === 'limits' ? ['Stream', 'violet'] : ['Topic', 'blue'];
    return h('span', { class: 'badge', 'data-colour': colour }, kind);
  },
};

/** @type {(list: string[], item: Described) => Row} */
const rowIn = (list, item) => ({
  ...item,
  path: [...list, item.name],
  samples: record([...list, item.name], item.stats),
});

/** @type {(item: Described) => string} */
const nameOf = ({ name }) => name;

/** @type {(label: string, list: string[]) => HTMLElement} */
const adder = (label, list) => button(label, () => create(list), { icon: 'add', look: 'primary' });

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
    nameOf,
    summary: h('div', { class: 'minor' }, totals.element),
    columns: [NAME, flow(SERIES.published), ...BACKLOG],
    rowsOf(/** @type {Described[]} */ items, { after }) {
      const rows = items.map((item) => rowIn(path, item));
      totals.show(
        recordTotal(
          ['totals', after],
          rows.map(({ samples }) => samples),
        ),
      );
      return rows;
    },
    empty: blank(
      'queue',
      'No queues yet',
      'A queue holds each message until a consumer acks it. Make one here, or in a terminal.',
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
    nameOf,
    columns: [
      NAME,
      KIND,
      partitions,
      trend('Rate', SERIES.published),
      flow(SERIES.published),
      level('Messages', 'messages'),
      level('Size', 'bytes', 'minor', size),
    ],
    // A queue is a topic too, so the same page of queues has every one that is in this page.
    async rowsOf(/** @type {Described[]} */ items, bounds, signal) {
      /** @type {{queues: Described[]}} */
      const { queues } = await get(['queues'], bounds, { signal });
      return items.map((item) => {
        const queue = queues.find(({ name }) => name === item.name);
        return queue?.stats.groups === 1 ? rowIn(['queues'], queue) : rowIn(path, item);
      });
    },
    empty: blank(
      'topic',
      'No topics yet',
      'A topic stores each message once, and gives it to every one of its groups.',
      adder('Create a topic', path),
      commands('tolva topic create orders', 'tolva group create orders billing', 'tolva send orders hello'),
    ),
  });
  const below = 'Each group of a topic gets every message. A queue is a topic with one group.';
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
    nameOf,
    columns: [{ ...NAME, title: 'Group' }, ...BACKLOG],
    rowsOf: (/** @type {Described[]} */ items) => items.map((item) => rowIn(path, item)),
    action: button('New group', () => create(path), { icon: 'add' }),
    empty: blank('topic', 'No groups yet', 'Consumers in a group share its messages.', adder('Create a group', path)),
  }).element;
}
