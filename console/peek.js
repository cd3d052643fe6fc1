// What a queue or group has yet to settle: finding a message, and acting on it.

import { codeOf, get, send } from './api.js';
import { browser, pagesOf } from './browse.js';
import { h } from './dom.js';
import { dialog, filterBar } from './form.js';
import { blank, button, explain, toast } from './parts.js';
import { may } from './rights.js';
import { askToStart } from './tasks.js';
import { transferButtons } from './transfer.js';

/** @import { Page, Source } from './browse.js' */
/** @import { Subject, View } from './detail.js' */
/** @import { Field } from './form.js' */
/** @import { Message } from './types.js' */

/** @type {Field[]} */
const FILTERS = [
  { name: 'id', label: 'Find by id', blank: 'Any' },
  { name: 'orderingKey', label: 'Find by key', blank: 'Any' },
  { name: 'header', label: 'Find by header', blank: 'name, or name: value' },
];

/** @type {Field} */
const DESTINATION = { name: 'to', label: 'To queue or topic' };

/** @type {(subject: Subject) => boolean} */
const mayMove = ({ kind, topic }) => kind === 'queue' && may('admin', topic);

/**
 * @param {Subject} subject
 * @param {boolean} isDead Dead letters need no destination, since each knows its source.
 * @param {string} [id] Left out for all of them.
 */
function move({ name, path, changed }, isDead, id) {
  const text = `${id ? 'The message is' : 'The messages are'} moved out of “${name}”. Messages in flight are not moved.`;
  const task = {
    verb: 'Move',
    text,
    path: [...path, 'move'],
    asked: [isDead ? { ...DESTINATION, blank: 'Back to the source' } : { ...DESTINATION, isRequired: true }],
    ids: id ? [id] : undefined,
    changed,
  };
  askToStart(id ? `Move message ${id}?` : 'Move messages?', task);
}

/**
 * @param {Subject} subject
 * @param {Message} message
 */
function actionsOn(subject, { id, state, deadLetter }) {
  if (!may('admin', subject.topic)) return [];
  const path = [...subject.path, 'messages', id];

  async function makeDue() {
    await send('POST', [...path, 'make-due']);
    toast(`Message ${id} is due now`);
    subject.changed();
  }

  async function act() {
    await send('DELETE', path);
    toast(`Cancelled message ${id}`);
    subject.changed();
  }

  function cancel() {
    const held = state === 'leased' ? ' A consumer has already received it, and may still process it.' : '';
    const text = h('p', {}, `“${subject.name}” will not deliver this message. This cannot be undone.${held}`);
    dialog(`Cancel message ${id}?`, { verb: 'Cancel message', dismiss: 'Keep it', act, isDestructive: true }, text);
  }

  return [
    state === 'delayed' && button('Make due now', makeDue, { icon: 'resume' }),
    state !== 'leased' &&
      mayMove(subject) &&
      button('Move…', () => move(subject, Boolean(deadLetter), id), { icon: 'move' }),
    button('Cancel message…', cancel, { icon: 'discard', look: 'danger' }),
  ];
}

/**
 * A search that misses must not take the place of the fields in which it can be put right.
 * @param {unknown} error
 * @returns {Page}
 */
function missed(error) {
  if (!['notFound', 'invalid', 'unaddressable'].includes(codeOf(error) ?? '')) throw error;
  return { messages: [], next: null, empty: blank('search', 'No such message', explain(error)) };
}

/** @type {View} */
export function peek(subject) {
  const path = [...subject.path, 'messages'];
  const filters = filterBar(FILTERS, {}, () => view.restart());

  let hasDeadLetters = false;

  /** @type {Source} */
  async function source(cursor, signal) {
    const { id, orderingKey, header: line } = /** @type {Record<string, string | undefined>} */ (filters.values());
    const [, header, headerValue] = /^\s*([^:]+?)\s*(?::\s*(.*?)\s*)?$/.exec(line ?? '') ?? [];
    if (id?.trim() && !orderingKey && !header) {
      return get([...path, id.trim()], {}, { signal }).then((message) => ({ messages: [message], next: null }), missed);
    }
    const filter = { id: id?.trim() || undefined, orderingKey, header, headerValue: headerValue || undefined };
    const page = await pagesOf(path, filter)(cursor, signal).catch(missed);
    hasDeadLetters ||= page.messages.some(({ deadLetter }) => deadLetter);
    const isMiss = (orderingKey || header) && cursor === undefined;
    return isMiss
      ? { empty: blank('search', 'No such message', 'No unsettled message matches the search.'), ...page }
      : page;
  }

  const view = browser({
    signal: subject.signal,
    source,
    filters: filters.element,
    tools: [
      h('p', { class: 'note' }, 'All unsettled messages. Viewing a message does not lease it.'),
      mayMove(subject) && button('Move all…', () => move(subject, hasDeadLetters), { icon: 'move' }),
      ...transferButtons(subject),
    ],
    actions: (message) => actionsOn(subject, message),
    empty: blank('done', 'No messages', 'Nothing is waiting, delayed or in flight.'),
  });
  return { ...view, show: ({ stats }) => view.follow(stats.lag) };
}
