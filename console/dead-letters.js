// Dead letters: why each failed, and replaying or discarding the chosen ones or all of them.

import { send } from './api.js';
import { browser, pagesOf } from './browse.js';
import { h, update } from './dom.js';
import { dialog } from './form.js';
import { counted } from './format.js';
import { blank, button, toast } from './parts.js';
import { describe, preview } from './preview.js';
import { may } from './rights.js';
import { askToStart } from './tasks.js';

/** @import { Subject, View } from './detail.js' */
/** @import { Message } from './types.js' */

/**
 * @param {Subject} subject
 * @param {object} choice
 */
async function replay({ path, changed }, choice) {
  const { replayed } = await send('POST', [...path, 'dead-letters', 'replay'], choice);
  toast(`Replayed ${counted(replayed, 'dead letter')}`);
  changed();
}

/**
 * @param {Subject} subject
 * @param {boolean} hasExchange A dead-letter exchange may have led them to several queues.
 */
function replayAll({ name, path, changed }, hasExchange) {
  const asked = hasExchange
    ? [{ name: 'from', label: 'From queue', blank: 'Automatic, if only one has dead letters' }]
    : [];
  const text = `The dead letters return to “${name}”, and their attempt counts are reset.`;
  askToStart('Replay all dead letters?', {
    verb: 'Replay',
    text,
    asked,
    path: [...path, 'dead-letters', 'start-replay'],
    changed,
  });
}

/**
 * @param {Subject} subject
 * @param {string[]} [ids] Left out for all of them.
 */
async function discard({ name, path, changed }, ids) {
  const lost = await preview(path, 'discard', { ids });
  async function act() {
    // The limit spares the dead letters that arrive while the question is open.
    const { discarded } = await send('DELETE', [...path, 'dead-letters'], { ids, maxMessages: lost.messages });
    toast(`Discarded ${counted(discarded, 'dead letter')}`);
    changed();
  }
  if (!lost.messages) {
    toast(`“${name}” no longer has these dead letters`, 'warning');
    changed();
    return;
  }
  const title = `Discard ${ids ? 'the selected' : 'all'} dead letters?`;
  dialog(title, { verb: 'Discard', act, isDestructive: true }, ...describe(lost, 'dead letter'));
}

/** @type {View} */
export function deadLetters(subject, { deadLetterExchange }) {
  /** @type {HTMLInputElement[]} */
  let boxes = [];
  const chosen = () => boxes.filter((box) => box.checked).map((box) => box.value);
  const all = h('input', { type: 'checkbox', 'aria-label': 'Select this page', change: selectAll });
  const status = h('span', { class: 'note' });
  const forChosen = h(
    'div',
    { class: 'row' },
    button('Replay', () => replay(subject, { ids: chosen() }), { icon: 'replay', look: 'primary' }),
    button('Discard…', () => discard(subject, chosen()), { icon: 'discard', look: 'danger' }),
  );
  const forAll = h(
    'div',
    { class: 'row' },
    button('Replay all…', () => replayAll(subject, Boolean(deadLetterExchange)), { icon: 'replay' }),
    button('Discard all…', () => discard(subject), { icon: 'discard', look: 'danger' }),
  );

  function selectAll() {
    boxes.forEach((box) => (box.checked = all.checked));
    showChoice();
  }

  function showChoice() {
    const { length } = chosen();
    const hadFocus = forChosen.contains(document.activeElement);
    all.checked = length > 0 && length === boxes.length;
    all.indeterminate = length > 0 && !all.checked;
    [all.hidden, forChosen.hidden, forAll.hidden] = [!boxes.length, !length, length > 0 || !boxes.length];
    update(
      status,
      boxes.length > 0 && (length ? `${length} selected` : 'Select dead letters, or open one to see its details'),
    );
    if (hadFocus && forChosen.hidden) all.focus();
  }

  /** @param {Message[]} messages */
  function marks(messages) {
    boxes = messages.map(({ id }) =>
      h('input', { type: 'checkbox', value: id, 'aria-label': `Select ${id}`, change: showChoice }),
    );
    showChoice();
    return boxes;
  }

  const mayAct = may('admin', subject.topic);
  const view = browser({
    signal: subject.signal,
    source: pagesOf([...subject.path, 'dead-letters']),
    tools: mayAct
      ? [h('div', { class: 'row choice' }, all, status), forChosen, forAll]
      : [h('p', { class: 'note' }, 'Open a dead letter to see its details.')],
    empty: blank(
      'done',
      'No dead letters',
      'A message appears here when it runs out of attempts or is nacked permanently.',
    ),
    marks: mayAct ? marks : undefined,
  });
  return { ...view, show: ({ stats }) => view.follow(stats.deadLetters) };
}
