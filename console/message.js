// One message: a line that opens to show all of it.

import { bodyOf, preview } from './body.js';
import { h } from './dom.js';
import { ago, count, counted, span, time } from './format.js';
import { icon } from './icons.js';
import { badge, facts } from './parts.js';
import { href } from './resource.js';
import { mayWatchAll } from './rights.js';

/** @import { Child } from './dom.js' */
/** @import { Message } from './types.js' */

const STATES = {
  ready: { label: 'Ready', colour: 'violet', meaning: 'Ready for delivery' },
  leased: { label: 'Leased', colour: 'green', meaning: 'Leased to a consumer' },
  delayed: { label: 'Delayed', colour: 'amber', meaning: 'Waiting for a delay or backoff to end' },
  blocked: { label: 'Blocked', colour: 'blue', meaning: 'Blocked behind an earlier message with the same key' },
};

/**
 * Where it stands in its group.
 * @param {Message} message
 * @returns {[string, Child][]}
 */
function standing({ state, attempts, connection, dueAtMs, leaseEndsAtMs, lastFailure }) {
  const when = (/** @type {number} */ atMs) => `${time(atMs)}, in ${span(Math.max(0, atMs - Date.now()))}`;
  const holder = (/** @type {string} */ search) =>
    h('a', { class: 'link', href: `${href(['connections'])}?${new URLSearchParams({ search })}` }, search);
  return [
    ['State', state && STATES[state].meaning],
    ['Held by', connection && (mayWatchAll() ? holder(connection) : connection)],
    ['Lease ends', leaseEndsAtMs ? when(leaseEndsAtMs) : null],
    ['Due', dueAtMs ? when(dueAtMs) : null],
    ['Attempts', attempts ? count(attempts) : null],
    ['Last failure', lastFailure && `${lastFailure.reason || 'No reason was given'} (${ago(lastFailure.atMs)})`],
  ];
}

/**
 * @param {Message} message
 * @param {Child[]} actions
 */
function particulars(message, actions) {
  const { deadLetter: failure } = message;
  const headers = Object.entries(message.headers);
  const properties = facts([
    ...standing(message),
    ['Reason', failure?.reason],
    ['Id', message.id],
    ['Published', time(message.publishedAtMs)],
    ['First attempt', failure?.firstAttemptAtMs ? time(failure.firstAttemptAtMs) : null],
    ['Dead-lettered', failure && time(failure.deadLetteredAtMs)],
    ['Position', !failure && `partition ${message.partition}, offset ${message.offset}`],
    ['Ordering key', message.orderingKey],
    ['Key, in base64', message.orderingKeyBase64],
    ['Dedupe key', message.dedupeKey],
    ['Tenant', message.tenant],
    ['Priority', message.priority > 0 && String(message.priority)],
    ['Exchange', message.exchange],
    ['Routing key', message.routingKey],
  ]);
  const values = facts(
    headers.map(([name, value]) => [name, typeof value === 'string' ? value : JSON.stringify(value)]),
  );
  const left = h(
    'div',
    {},
    h('h3', {}, 'Properties'),
    properties,
    ...(headers.length ? [h('h3', {}, 'Headers'), values] : []),
  );
  return h(
    'div',
    { class: 'particulars' },
    left,
    bodyOf(message),
    actions.some(Boolean) && h('div', { class: 'row actions' }, ...actions),
  );
}

/**
 * @param {Message} message
 * @param {{actions?: (message: Message) => Child[], showsOffsets?: boolean}} options
 */
export function messageLine(message, { actions, showsOffsets }) {
  const { deadLetter: failure, orderingKey, state } = message;
  const atMs = failure?.deadLetteredAtMs ?? message.publishedAtMs;
  const summary = h(
    'summary',
    {},
    icon('expand'),
    showsOffsets && h('span', { class: 'note', title: 'Offset' }, String(message.offset)),
    h('span', { class: 'gist' }, failure && h('strong', {}, failure.reason || 'No reason was given'), preview(message)),
    h(
      'span',
      { class: 'minor' },
      failure ? badge(counted(failure.attempts, 'attempt')) : orderingKey && badge(orderingKey),
    ),
    state && h('span', { class: 'badge', 'data-colour': STATES[state].colour }, STATES[state].label),
    h('time', { class: 'note', title: time(atMs) }, ago(atMs)),
  );
  const element = h('details', {}, summary);
  // Most are never opened, and a body can be large.
  element.addEventListener('toggle', () => element.append(particulars(message, actions?.(message) ?? [])), {
    once: true,
  });
  return element;
}
