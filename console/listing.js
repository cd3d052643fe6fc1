// A live list of named things. However many there are, it reads one page, and the server's order does the searching.

import { get, justBefore } from './api.js';
import { h, update } from './dom.js';
import { icon } from './icons.js';
import { pager } from './pager.js';
import { panel } from './panel.js';
import { blank } from './parts.js';
import { href, place } from './resource.js';
import { table } from './table.js';

/** @import { Child } from './dom.js' */
/** @import { Column } from './table.js' */
/** @typedef {{after: string, limit: number}} Bounds */

const PAGE_ROWS = 50;

/**
 * @template Item
 * @template {Item} Row
 * @param {object} list
 * @param {string[]} list.path
 * @param {AbortSignal} list.signal
 * @param {(item: Item) => string} list.nameOf
 * @param {(item: Item) => string} [list.keyOf] Tells rows apart, if their names do not.
 * @param {(items: Item[], bounds: Bounds, signal: AbortSignal) => Row[] | Promise<Row[]>} list.rowsOf
 * @param {Column<Row>[]} list.columns
 * @param {HTMLElement} list.empty Shown when there are none at all.
 * @param {HTMLElement} [list.summary] Shown above, unless there are none at all.
 * @param {Child} [list.action] Shown beside the search box.
 */
export function listing({ path, signal, nameOf, keyOf = nameOf, rowsOf, columns, empty, summary, action }) {
  const noun = path[path.length - 1];
  const rows = table(noun, columns, keyOf);
  const pages = pager(() => live.refresh());
  const label = `Search ${noun} by prefix`;
  const search = h('input', { type: 'search', 'aria-label': label, placeholder: label, spellcheck: 'false', input });
  search.value = place().query.get('prefix') ?? '';
  const box = h('label', { class: 'search' }, icon('search'), search, h('kbd', { 'aria-hidden': 'true' }, '/'));
  const [toolbar, nothing] = [h('div', { class: 'toolbar' }, box, action), h('div')];

  /** The prefix goes in the address, so that it is still there on coming back. */
  function input() {
    const query = search.value && `?${new URLSearchParams({ prefix: search.value })}`;
    history.replaceState(null, '', href(place().path) + query);
    pages.restart();
  }

  /** @param {AbortSignal} signal */
  async function read(signal) {
    const prefix = search.value;
    const bounds = { after: pages.cursor() ?? justBefore(prefix), limit: PAGE_ROWS };
    const page = await get(path, bounds, { signal });
    const items = /** @type {Item[]} */ (page[noun]).filter((item) => nameOf(item).startsWith(prefix));
    const isEmpty = !items.length && !bounds.after && page.next === null;
    rows.show(await rowsOf(items, bounds, signal));
    pages.show(page.next?.startsWith(prefix) ? page.next : null);
    toolbar.hidden = isEmpty;
    if (summary) summary.hidden = isEmpty;
    const reason = prefix ? `None here starts with “${prefix}”.` : 'There are none on this page.';
    update(nothing, !items.length && (isEmpty ? empty : blank('search', `No ${noun} found`, reason)));
  }

  const body = h('section', { class: 'card' }, toolbar, rows.element, nothing, pages.element);
  const live = panel({ signal, read }, summary, body);
  return live;
}
