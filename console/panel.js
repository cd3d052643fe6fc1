// A part of a page that reads from the server. It reads only while it can be seen, and one request at a time.

import { codeOf } from './api.js';
import { h, update } from './dom.js';
import { problem } from './parts.js';

/** @import { Child } from './dom.js' */

const POLL_MS = 1000;
/** A refusal is unlikely to change soon. */
const REFUSED_POLL_MS = 5000;
/** A slow reading, such as a sort of every queue, is followed by a pause this many times as long. */
const PAUSE_FACTOR = 3;

/**
 * Shows `children` once `read` has filled them in, and the reason in their place if it fails. While the server is out
 * of reach, what it said last stays up.
 * @param {{signal: AbortSignal, read: (signal: AbortSignal) => Promise<void>, isLive?: boolean}} source
 *   One that is not live is read until that succeeds, and then only by `refresh`.
 * @param {Child[]} children
 */
export function panel({ signal, read, isLive = true }, ...children) {
  const content = h('div', { class: 'stack', hidden: true }, ...children);
  const failure = h('div', { class: 'card', role: 'alert', hidden: true });
  let [turn, timer, isDue] = [new AbortController(), 0, true];

  function stop() {
    turn.abort();
    clearTimeout(timer);
  }

  async function refresh() {
    stop();
    isDue = true;
    if (signal.aborted || document.hidden) return;
    const mine = (turn = new AbortController()).signal;
    const startMs = performance.now();
    const error = await read(mine).catch((/** @type {unknown} */ error) => error);
    if (mine.aborted) return;
    const isRefused = Boolean(error) && codeOf(error) !== 'unreachable';
    content.hidden = isRefused || (Boolean(error) && content.hidden);
    failure.hidden = !content.hidden;
    update(failure, content.hidden && problem(error));
    isDue = isLive || Boolean(error);
    const pauseMs = error ? 0 : Math.min(PAUSE_FACTOR * (performance.now() - startMs), REFUSED_POLL_MS);
    if (isDue) timer = setTimeout(refresh, isRefused ? REFUSED_POLL_MS : Math.max(POLL_MS, pauseMs));
  }

  signal.addEventListener('abort', stop);
  document.addEventListener('visibilitychange', () => isDue && refresh(), { signal });
  // The caller may need what this returns before it can read.
  queueMicrotask(refresh);
  return { element: h('div', {}, failure, content), refresh };
}
