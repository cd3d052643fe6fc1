// Pages of messages. They are read on request and not polled, so that they hold still while someone reads them.

import { get } from './api.js';
import { h, update } from './dom.js';
import { messageLine } from './message.js';
import { pager } from './pager.js';
import { panel } from './panel.js';
import { blank, button } from './parts.js';

/** @import { Child } from './dom.js' */
/** @import { Message } from './types.js' */
/**
 * @typedef {{messages: Message[], next: string | null, empty?: HTMLElement}} Page
 *   Its `empty` replaces the usual one.
 * @typedef {(cursor: string | undefined, signal: AbortSignal) => Promise<Page>} Source
 */

export const PAGE_MESSAGES = 25;
/** The server searches a bounded part of a backlog in each call. After this many, the user decides whether to go on. */
const MAX_CALLS_PER_PAGE = 20;

/**
 * @param {string[]} path
 * @param {Record<string, unknown>} [filter]
 * @returns {Source}
 */
export function pagesOf(path, filter) {
  return async (after, signal) => {
    for (let calls = 1; ; calls++) {
      const page = await get(path, { ...filter, after, maxMessages: PAGE_MESSAGES }, { signal });
      if (page.messages.length || page.next === null) return page;
      if (calls === MAX_CALLS_PER_PAGE) {
        return {
          ...page,
          empty: blank(
            'search',
            'No matches yet',
            'Only part of the backlog has been searched. Click Next to continue.',
          ),
        };
      }
      after = page.next;
    }
  };
}

/**
 * @param {object} parts
 * @param {AbortSignal} parts.signal
 * @param {Source} parts.source
 * @param {Child[]} parts.tools
 * @param {HTMLElement} parts.empty
 * @param {Child} [parts.filters]
 * @param {(message: Message) => Child[]} [parts.actions] What can be done to a message that is open.
 * @param {boolean} [parts.showsOffsets]
 * @param {(messages: Message[]) => Child[]} [parts.marks] What goes before each message of a page.
 */
export function browser({ signal, source, tools, filters, empty, marks, actions, showsOffsets }) {
  const [list, nothing] = [h('ul', { class: 'messages' }), h('div')];
  const pages = pager(() => refresh());
  /** @type {number | undefined} */
  let lastCount;

  /** @param {AbortSignal} signal */
  async function read(signal) {
    const page = await source(pages.cursor(), signal);
    const { messages, next } = page;
    const before = marks?.(messages);
    list.replaceChildren(
      ...messages.map((message, index) =>
        h('li', {}, before?.[index], messageLine(message, { actions, showsOffsets })),
      ),
    );
    const end =
      pages.cursor() === undefined
        ? empty
        : blank('done', 'No more messages', 'The other messages are on earlier pages.');
    update(nothing, !messages.length && (page.empty ?? end));
    pages.show(next);
  }

  const toolbar = h(
    'div',
    { class: 'toolbar' },
    ...tools,
    button('Refresh', () => refresh(), { icon: 'refresh' }),
  );
  const body = h('section', { class: 'card' }, toolbar, filters, list, nothing, pages.element);
  const { element, refresh } = panel({ signal, read, isLive: false }, body);

  /**
   * An empty list has nothing to hold still, so it follows the count.
   * @param {number} count
   */
  function follow(count = 0) {
    if (lastCount !== undefined && count !== lastCount && !list.childElementCount) refresh();
    lastCount = count;
  }

  return { elements: [element], reload: refresh, restart: pages.restart, follow };
}
