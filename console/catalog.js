// The settings that the console offers, in sections. A queue has those of a topic and those of a group.

import { h } from './dom.js';
import { fields } from './form.js';
import { NAME, NUMBER, SIZE, SPAN, SPAN_LIST, YES_OR_NO } from './units.js';

/** @import { Field } from './form.js' */
/** @import { Kind } from './resource.js' */
/** @typedef {{title: string, fields: Field[]}} Section */

const blank = 'No limit';
const OVER_CAPACITY = 'With dropOldest, the oldest messages are dropped when the capacity is exceeded.';

/** @type {Section[]} */
const TOPIC = [
  {
    title: 'Storage',
    fields: [
      {
        name: 'durability',
        label: 'Durability',
        choices: ['fsync', 'write', 'memory'],
        usual: 'fsync',
        hint: 'How safely a message is stored before it is confirmed.',
      },
      {
        name: 'partitions',
        label: 'Partitions',
        unit: NUMBER,
        usual: '1',
        hint: 'Can be increased but not decreased.',
        caution:
          'Partitions cannot be removed later. After you add partitions, new messages may be delivered before older messages with the same key.',
      },
      {
        name: 'retention',
        label: 'Retention',
        choices: ['acked', 'limits', 'compacted'],
        usual: 'acked',
        hint: 'Choose limits for a stream, or compacted to keep the latest message of each key.',
        caution:
          'With acked, messages are removed once every group has settled them. With compacted, the older messages of each key are removed.',
      },
      { name: 'dedupeWindowMs', label: 'Dedupe window', unit: SPAN, usual: '5m' },
      { name: 'tier', label: 'Tier', unit: NAME, usual: 'default', hint: 'A label for latency metrics.' },
    ],
  },
  {
    title: 'Capacity',
    fields: [
      { name: 'maxMessages', label: 'Max messages', unit: NUMBER, blank, caution: OVER_CAPACITY },
      { name: 'maxBytes', label: 'Max size', unit: SIZE, blank, caution: OVER_CAPACITY },
      {
        name: 'maxAgeMs',
        label: 'Max age',
        unit: SPAN,
        blank,
        usual: 'No limit; 7d for a stream',
        caution: 'Messages older than the max age expire immediately.',
      },
      {
        name: 'overflow',
        label: 'When full',
        choices: ['block', 'reject', 'dropOldest'],
        usual: 'depends on retention',
        caution: OVER_CAPACITY,
      },
      { name: 'publishRatePerSec', label: 'Publishes per second', unit: NUMBER, blank },
    ],
  },
];

/** @type {[string, string]} */
const GROWING = ['waits', 'growing'];

/** @type {Section[]} */
const GROUP = [
  {
    title: 'Delivery',
    fields: [
      {
        name: 'leaseMs',
        label: 'Lease',
        unit: SPAN,
        usual: '30s',
        hint: 'How long a consumer has to settle a message.',
      },
      { name: 'order', label: 'Order', choices: ['key', 'total', 'none'], usual: 'key' },
      {
        name: 'delivery',
        label: 'Guarantee',
        choices: ['atLeastOnce', 'atMostOnce'],
        usual: 'atLeastOnce',
        caution: 'With atMostOnce, a message is lost if its consumer fails.',
      },
      { name: 'maxInFlight', label: 'Max in flight', unit: NUMBER, blank },
      { name: 'ratePerSec', label: 'Deliveries per second', unit: NUMBER, blank },
    ],
  },
  {
    title: 'Tenant limits',
    fields: [
      { name: 'tenantMaxInFlight', label: 'In flight per tenant', unit: NUMBER, blank },
      { name: 'tenantRatePerSec', label: 'Rate per tenant', unit: NUMBER, blank, hint: 'Deliveries per second.' },
    ],
  },
  {
    title: 'Failures',
    fields: [
      { name: 'maxAttempts', label: 'Max attempts', unit: NUMBER, usual: '5', blank },
      { name: 'maxRetryAgeMs', label: 'Retry for at most', unit: SPAN, blank },
      {
        name: 'deadLetter',
        label: 'Dead-letter queue',
        unit: NAME,
        usual: 'This name plus .dlq',
        blank: 'None (drop dead letters)',
        caution:
          'Existing dead letters stay in the old queue. Without a dead-letter queue, failed messages are dropped.',
      },
      {
        name: 'deadLetterExpired',
        label: 'Dead-letter on expiry',
        unit: YES_OR_NO,
        choices: ['no', 'yes'],
        usual: 'no',
      },
    ],
  },
  {
    title: 'Backoff',
    fields: [
      { name: 'waits', label: 'Waits', choices: ['growing', 'fixed'], usual: 'growing' },
      { name: 'initialMs', label: 'First wait', unit: SPAN, usual: '1s', shownIf: GROWING },
      { name: 'factor', label: 'Factor', unit: NUMBER, usual: '2', shownIf: GROWING },
      { name: 'maxMs', label: 'Longest wait', unit: SPAN, usual: '10m', shownIf: GROWING },
      { name: 'jitter', label: 'Jitter', unit: NUMBER, usual: '0.2', shownIf: GROWING },
      {
        name: 'stepsMs',
        label: 'Fixed waits',
        unit: SPAN_LIST,
        isRequired: true,
        hint: 'For example: 1s, 30s, 5m. The last wait repeats.',
        shownIf: ['waits', 'fixed'],
      },
    ],
  },
];

/** @type {Field} It applies only when a group is made. */
export const START = { name: 'start', label: 'Start from', choices: ['earliest', 'latest'], usual: 'earliest' };

/** @type {Record<Kind, Section[]>} */
export const SECTIONS = {
  topic: TOPIC,
  group: GROUP,
  queue: [...GROUP, ...TOPIC.map((it) => ({ ...it, fields: it.fields.filter(({ name }) => name !== 'retention') }))],
};

/**
 * The form has the parts of `backoff` as fields of their own, and `waits` for its kind.
 * @param {Record<string, any>} settings
 */
function toValues(settings) {
  const { backoff } = settings;
  return { ...settings, ...backoff, waits: backoff && (backoff.stepsMs ? 'fixed' : 'growing') };
}

/**
 * The body of a PATCH. It names only the parts of `backoff` that were edited, and those that a change of kind removes.
 * @param {Record<string, unknown>} changes
 * @returns {Record<string, any>}
 */
export function toPatch({ waits, initialMs, factor, maxMs, jitter, stepsMs, ...patch }) {
  if (waits === null) return { ...patch, backoff: null };
  const backoff = { initialMs, factor, maxMs, jitter, stepsMs };
  if (waits === 'fixed') Object.assign(backoff, { initialMs: null, factor: null, maxMs: null, jitter: null });
  if (waits === 'growing') backoff.stepsMs = null;
  const named = Object.entries(backoff).filter(([, value]) => value !== undefined);
  return named.length ? { ...patch, backoff: Object.fromEntries(named) } : patch;
}

/**
 * @param {Section[]} list
 * @param {Record<string, unknown>} [settings] Left out for something new.
 */
export function sections(list, settings) {
  const values = settings && toValues(settings);
  const all = list.map((section) => ({ title: section.title, ...fields(section.fields, values) }));
  return {
    fields: list.flatMap((section) => section.fields),
    elements: all.map(({ title, element }) => h('fieldset', {}, h('legend', {}, title), element)),
    /** @returns {Record<string, unknown>} */
    changes: () => Object.assign({}, ...all.map(({ changes }) => changes())),
  };
}
