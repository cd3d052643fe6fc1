// Live tables. However long a list is, the page reads one part of it, and the server does the searching and sorting.

import { get, justBefore } from './api.js';
import { h, update } from './dom.js';
import { filterBar } from './form.js';
import { count } from './format.js';
import { icon } from './icons.js';
import { pager } from './pager.js';
import { panel } from './panel.js';
import { blank } from './parts.js';
import { keepQuery, place } from './resource.js';
import { table } from './table.js';

/** @import { Query } from './api.js' */
/** @import { Child } from './dom.js' */
/** @import { Field } from './form.js' */
/** @import { Column } from './table.js' */

const PAGE_ROWS = 50;

/**
 * @param {string} label
 * @param {string} value
 * @param {() => void} changed
 */
function searchBox(label, value, changed) {
  const input = h('input', {
    type: 'search',
    'aria-label': label,
    placeholder: label,
    spellcheck: 'false',
    value,
    input: changed,
  });
  return {
    input,
    element: h('label', { class: 'search' }, icon('search'), input, h('kbd', { 'aria-hidden': 'true' }, '/')),
  };
}

/**
 * The filters' values in an address, which anyone may have edited.
 * @param {Field[]} filters
 * @param {URLSearchParams} query
 */
function numbersAndChoices(filters, query) {
  const fits = (/** @type {Field} */ { name, choices }) =>
    choices?.includes(query.get(name) ?? '') ?? /^\d{1,15}$/.test(query.get(name) ?? '');
  return Object.fromEntries(filters.filter(fits).map(({ name }) => [name, query.get(name)]));
}

/**
 * A list that comes in pages. Its search, filters and page are in the address, so they are still there on coming back.
 * @template Item
 * @template Row
 * @param {object} list
 * @param {string[]} list.path
 * @param {AbortSignal} list.signal
 * @param {(row: Row) => string} list.keyOf
 * @param {(item: Item) => string} [list.prefixOf] Its name, if the server cannot search it but has it in that order.
 * @param {Field[]} [list.filters] Parameters of the route. A list that has them is searched by the server.
 * @param {Query} [list.fixed] Parameters that the user does not choose.
 * @param {(items: Item[], query: Query, signal: AbortSignal) => Row[] | Promise<Row[]>} list.rowsOf
 * @param {Column<Row>[]} list.columns
 * @param {HTMLElement} list.empty Shown when there are none at all.
 * @param {HTMLElement} [list.summary] Shown above, unless there are none at all.
 * @param {Child} [list.action] Shown beside the search box.
 */
export function listing({ path, signal, keyOf, prefixOf, filters, fixed, rowsOf, columns, empty, summary, action }) {
  const noun = path[path.length - 1];
  const kept = place().query;
  const rows = table(noun, columns, keyOf);
  const pages = pager(turned, kept.getAll('after'));
  const search = searchBox(`Search ${noun}${prefixOf ? ' by prefix' : ''}`, kept.get('search') ?? '', pages.restart);
  const bar = filters?.length ? filterBar(filters, numbersAndChoices(filters, kept), pages.restart) : undefined;
  const total = h('span', { class: 'note' });
  const title = prefixOf || filters ? search.element : h('h2', { class: 'capital' }, noun);
  const toolbar = h('div', { class: 'toolbar' }, title, total, action);
  const nothing = h('div');

  /** @returns {Query} */
  const choices = () => ({ ...(search.input.value && { search: search.input.value }), ...bar?.values() });

  function keep() {
    const chosen = Object.entries(choices()).map(([name, value]) => [name, String(value)]);
    keepQuery(new URLSearchParams([...chosen, ...pages.trail().map((cursor) => ['after', cursor])]));
  }

  function turned() {
    keep();
    live.refresh();
  }

  /** @param {AbortSignal} signal */
  async function read(signal) {
    const text = search.input.value;
    const prefix = prefixOf ? text : '';
    const after = pages.cursor() ?? justBefore(prefix);
    const query = { ...fixed, ...(!prefixOf && choices()), after, limit: PAGE_ROWS };
    const page = await get(path, query, { signal });
    const items = /** @type {Item[]} */ (page[noun]).filter((item) => prefixOf?.(item).startsWith(prefix) ?? true);
    const shown = await rowsOf(items, query, signal);
    const isNarrowed = Object.keys(choices()).some((name) => name !== 'sort');
    const isEmpty = !shown.length && !isNarrowed && !after && page.next === null;
    rows.show(shown);
    pages.show(page.next?.startsWith(prefix) ? page.next : null);
    toolbar.hidden = isEmpty;
    if (bar) bar.element.hidden = isEmpty;
    if (summary) summary.hidden = isEmpty;
    update(total, page.total !== undefined && !fixed && `${count(page.total)} in total`);
    const miss = prefixOf ? `No name starts with “${text}”.` : 'Nothing matches the search and the filters.';
    const reason = isNarrowed ? miss : 'This page is empty.';
    update(nothing, !shown.length && (isEmpty ? empty : blank('search', `No ${noun} found`, reason)));
  }

  keep();
  const body = h('section', { class: 'card' }, toolbar, bar?.element, rows.element, nothing, pages.element);
  const live = panel({ signal, read }, summary, body);
  return live;
}

/**
 * A list that comes whole.
 * @template Row
 * @param {object} list
 * @param {string} list.label
 * @param {AbortSignal} list.signal
 * @param {(signal: AbortSignal) => Promise<Row[]>} list.read
 * @param {(row: Row) => string} list.keyOf
 * @param {Column<Row>[]} list.columns
 * @param {HTMLElement} [list.empty]
 * @param {Child[]} [list.tools]
 */
export function shortList({ label, signal, read, keyOf, columns, empty, tools }) {
  const rows = table(label, columns, keyOf);
  const nothing = h('div');

  /** @param {AbortSignal} signal */
  async function show(signal) {
    const all = await read(signal);
    rows.show(all);
    update(nothing, !all.length && empty);
  }

  const toolbar = tools && h('div', { class: 'toolbar' }, ...tools);
  return panel({ signal, read: show }, h('section', { class: 'card' }, toolbar, rows.element, nothing));
}
