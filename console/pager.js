// Previous and next, over an API that only says what comes next.

import { h, update } from './dom.js';
import { button } from './parts.js';

/**
 * @param {() => unknown} turned Called when another page is wanted.
 * @param {string[]} trail Where each page after the first starts, up to this one.
 */
export function pager(turned, trail = []) {
  /** @type {string | null} */
  let next = null;

  /** @param {string[]} to */
  function turn(to) {
    [trail, next] = [to, null];
    turned();
  }

  const back = button('Previous', () => turn(trail.slice(0, -1)));
  const forward = button('Next', () => next !== null && turn([...trail, next]));
  const number = h('span', { class: 'note' });
  const element = h('nav', { class: 'pager', 'aria-label': 'Pages', hidden: true }, number, back, forward);

  return {
    element,
    /** Undefined on the first page. */
    cursor: () => trail.at(-1),
    trail: () => trail,
    restart: () => turn([]),
    /** @param {string | null} following */
    show(following) {
      next = following;
      // Unlike `disabled`, this lets a button keep the focus.
      [back.ariaDisabled, forward.ariaDisabled] = [String(!trail.length), String(next === null)];
      element.hidden = !trail.length && next === null;
      update(number, `Page ${trail.length + 1}`);
    },
  };
}
