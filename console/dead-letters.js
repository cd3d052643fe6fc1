// Dead letters: why each failed, and replaying or discarding the chosen ones or all of them.

import { send } from './api.js';
import { browser, pagesOf } from './browse.js';
import { h, update } from './dom.js';
import { dialog, fields } from './form.js';
import { counted } from './format.js';
import { blank, button, toast } from './parts.js';
import { describe, preview } from './preview.js';
import { NUMBER } from './units.js';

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

/** @param {Subject} subject */
function replayAll(subject) {
  const limits = fields([
    { name: 'maxMessages', label: 'At most', unit: NUMBER, blank: 'All of them' },
    { name: 'ratePerSec', label: 'Messages a second', unit: NUMBER, blank: 'No limit' },
  ]);
  const text = `They return to “${subject.name}” with fresh attempts. Keep this tab open until it is done.`;
  const act = () => replay(subject, limits.changes());
  dialog('Replay all dead letters?', { verb: 'Replay', act }, h('p', {}, text), limits.element);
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
    toast(`“${name}” has no such dead letters any more`, 'warning');
    changed();
    return;
  }
  const title = `Discard ${ids ? 'the selected' : 'all'} dead letters?`;
  dialog(title, { verb: 'Discard', act, isDestructive: true }, ...describe(lost, 'dead letter'));
}

/** @type {View} */
export function deadLetters(subject) {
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
    button('Replay all…', () => replayAll(subject), { icon: 'replay' }),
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
    update(status, boxes.length > 0 && (length ? `${length} selected` : 'Select some, or open one to see it all'));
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

  const view = browser({
    signal: subject.signal,
    source: pagesOf([...subject.path, 'dead-letters']),
    tools: [h('div', { class: 'row choice' }, all, status), forChosen, forAll],
    empty: blank(
      'done',
      'No dead letters',
      'A message comes here when it runs out of attempts, or is nacked for good.',
    ),
    marks,
  });
  return { ...view, show: ({ stats }) => view.follow(stats.deadLetters) };
}
