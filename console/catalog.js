// The settings that the console offers, in sections. A queue has those of a topic and those of a group.

import { h } from './dom.js';
import { fields } from './form.js';
import { NAME, NUMBER, SIZE, SPAN, SPAN_LIST, YES_OR_NO } from './units.js';

/** @import { Field } from './form.js' */
/** @import { Kind } from './resource.js' */
/** @typedef {{title: string, fields: Field[]}} Section */

const blank = 'No limit';
const OVER_CAPACITY = 'Under dropOldest, messages beyond the capacity are dropped.';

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
        hint: 'When a publish is confirmed.',
      },
      {
        name: 'partitions',
        label: 'Partitions',
        unit: NUMBER,
        usual: '1',
        hint: 'It can only grow.',
        caution: 'Partitions cannot be taken away again, and a key’s new messages may overtake its old ones.',
      },
      {
        name: 'retention',
        label: 'Retention',
        choices: ['acked', 'limits', 'compacted'],
        usual: 'acked',
        hint: 'Choose limits for a stream, or compacted to keep the latest of each key.',
        caution:
          'Under acked, messages that every group has settled are removed. Under compacted, a key’s older messages are.',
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
        caution: 'Messages older than the max age expire at once.',
      },
      {
        name: 'overflow',
        label: 'When full',
        choices: ['block', 'reject', 'dropOldest'],
        usual: 'by retention',
        caution: OVER_CAPACITY,
      },
      { name: 'publishRatePerSec', label: 'Publishes a second', unit: NUMBER, blank },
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
      { name: 'leaseMs', label: 'Lease', unit: SPAN, usual: '30s', hint: 'The time allowed for an ack.' },
      { name: 'order', label: 'Order', choices: ['key', 'total', 'none'], usual: 'key' },
      {
        name: 'delivery',
        label: 'Guarantee',
        choices: ['atLeastOnce', 'atMostOnce'],
        usual: 'atLeastOnce',
        caution: 'Under atMostOnce, a message is lost if its consumer fails.',
      },
      { name: 'maxInFlight', label: 'Max in flight', unit: NUMBER, blank },
      { name: 'ratePerSec', label: 'Deliveries a second', unit: NUMBER, blank },
    ],
  },
  {
    title: 'Each tenant',
    fields: [
      { name: 'tenantMaxInFlight', label: 'In flight per tenant', unit: NUMBER, blank },
      { name: 'tenantRatePerSec', label: 'Rate per tenant', unit: NUMBER, blank, hint: 'Deliveries a second.' },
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
        usual: 'Its name, with .dlq',
        blank: 'None: drop and count',
        caution: 'Dead letters so far stay in the old queue. With none, messages that fail are dropped.',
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
        hint: 'Such as 1s, 30s, 5m. The last one repeats.',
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
