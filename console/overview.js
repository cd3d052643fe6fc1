// The first tab of a queue, topic or group: how it is doing.

import { charts } from './charts.js';
import { h, update } from './dom.js';
import { count, size, span } from './format.js';
import { groupList } from './lists.js';
import { card, facts, link } from './parts.js';

/** @import { View } from './detail.js' */
/** @import { Child } from './dom.js' */
/** @import { Format } from './format.js' */
/** @import { Described, Measure } from './types.js' */

/** @type {[string, Measure][]} */
const COUNTERS = [
  ['Published', 'published'],
  ['Acked', 'acked'],
  ['Retried', 'retries'],
  ['Dead-lettered', 'deadLettered'],
  ['Expired', 'expired'],
  ['Dropped', 'dropped'],
  ['Evicted', 'evicted'],
  ['Purged', 'purged'],
];

/** @type {(value: unknown, format: Format, none?: string) => Child} A setting that it does not have is left out. */
const amount = (value, format, none = 'No limit') =>
  value !== undefined && (value === null ? none : format(Number(value)));

/**
 * @param {Described} described
 * @returns {[string, Child][]}
 */
function essentials(described) {
  const { durability, retention, order, deadLetter } = /** @type {Record<string, string | undefined>} */ (described);
  const exchange = /** @type {{name: string} | null | undefined} */ (described.deadLetterExchange);
  return [
    ['Policy', described.policy],
    ['Durability', durability],
    ['Partitions', amount(described.partitions, count)],
    ['Retention', !order && retention],
    ['Max messages', amount(described.maxMessages, count)],
    ['Max size', !order && amount(described.maxBytes, size)],
    ['Max age', amount(described.maxAgeMs, span)],
    ['Order', order],
    ['Lease', amount(described.leaseMs, span)],
    ['Max attempts', amount(described.maxAttempts, count)],
    exchange
      ? ['Dead-letter exchange', exchange.name || 'By routing key']
      : ['Dead-letter queue', order && (deadLetter ? link(['queues', deadLetter], deadLetter) : 'None')],
  ];
}

/** @type {View} */
export function overview({ kind, path, signal }) {
  const [graphs, cards] = [charts(kind), h('div', { class: 'grid figures' })];
  return {
    elements: [graphs.element, kind === 'topic' && groupList(path, signal), cards],
    show(described, samples) {
      const {
        stats,
        stats: { hottestKeys },
      } = described;
      const keys = hottestKeys?.length
        ? facts(hottestKeys.slice(0, COUNTERS.length).map(({ key, messages }) => [key, count(messages)]))
        : h('p', { class: 'note' }, 'No recent message has had an ordering key.');
      graphs.show(samples);
      update(
        cards,
        card('Totals since creation', facts(COUNTERS.map(([label, name]) => [label, amount(stats[name], count)]))),
        card('Configuration', facts(essentials(described))),
        hottestKeys && card('Busiest keys', keys),
      );
    },
  };
}
