// Replays and moves. They run on the server, so they go on without this page until they end or are stopped.

import { get, send } from './api.js';
import { h, update } from './dom.js';
import { dialog, fields, modal } from './form.js';
import { ago, count, counted, rate, time } from './format.js';
import { shortList } from './listing.js';
import { panel } from './panel.js';
import { badge, blank, button, figure, heading, link, textOrDash, toast } from './parts.js';
import { may } from './rights.js';
import { NUMBER } from './units.js';

/** @import { Field } from './form.js' */
/** @import { Task } from './types.js' */

const STATES = /** @type {const} */ ({
  running: ['Running', 'warn'],
  finished: ['Finished', 'good'],
  stopped: ['Stopped', undefined],
  failed: ['Failed', 'bad'],
});

const TYPES = {
  replay: { label: 'Replay', doing: 'Replaying', done: 'Replayed', noun: 'dead letter' },
  move: { label: 'Move', doing: 'Moving', done: 'Moved', noun: 'message' },
};

/** @type {Field} */
export const RATE = { name: 'ratePerSec', label: 'Messages per second', unit: NUMBER, blank: 'No limit' };

/** @type {Field[]} */
const LIMITS = [{ name: 'maxMessages', label: 'Max messages', unit: NUMBER, blank: 'All of them' }, RATE];

/** @param {{done: number, total: number}} work */
export function progress({ done, total }) {
  const bar = h('progress', { value: done, max: Math.max(total, done, 1), 'aria-label': 'Progress' });
  return h('div', { class: 'progress' }, bar, h('span', { class: 'note' }, `${count(done)} of ${count(total)}`));
}

/** @param {Task} task One that has ended. */
function report({ type, state, done, error }) {
  const result = `${TYPES[type].done} ${counted(done, TYPES[type].noun)}`;
  if (state === 'failed') toast(`${result}, and then failed: ${error}`, 'warning');
  else toast(state === 'stopped' ? `${result}, and then stopped` : result);
}

/**
 * Shows a task until it ends. No button here is called Cancel, since that could mean either of the two.
 * @param {Task} task
 * @param {() => void} changed
 */
function watch(task, changed) {
  const path = ['tasks', task.id];
  const closed = new AbortController();
  const bar = h('div', {}, progress(task));

  /** @param {Task} now */
  function show(now) {
    if (task.state !== 'running') return;
    task = now;
    update(bar, progress(task));
    if (task.state === 'running') return;
    report(task);
    element.close();
  }

  const live = panel({ signal: closed.signal, read: (signal) => get(path, {}, { signal }).then(show) }, bar);
  const footer = h(
    'footer',
    {},
    button('Run in the background', () => element.close()),
    button('Stop', () => send('DELETE', path).then(show), { look: 'danger' }),
  );
  const title = `${TYPES[task.type].doing} ${TYPES[task.type].noun}s`;
  const element = modal(title, (heading) => h('form', { class: 'stack' }, heading, live.element, footer));
  element.addEventListener('close', () => {
    closed.abort();
    if (task.state === 'running')
      toast(`The ${task.type} continues in the background. You can watch or stop it on the Tasks page.`);
    changed();
  });
}

/**
 * Asks for a task's limits, starts it, and watches it.
 * @param {string} title
 * @param {object} task
 * @param {string} task.verb
 * @param {string} task.text
 * @param {string[]} task.path The route that starts it.
 * @param {Field[]} [task.asked] What it needs besides the limits.
 * @param {string[]} [task.ids] The only messages to take. It then has no limits.
 * @param {() => void} task.changed
 */
export function askToStart(title, { verb, text, path, asked = [], ids, changed }) {
  const all = ids ? asked : [...asked, ...LIMITS];
  const input = fields(all);

  async function act() {
    /** @type {Task} */
    const task = await send('POST', path, { ...input.values(), ids });
    if (task.state === 'running') return watch(task, changed);
    report(task);
    changed();
  }

  dialog(title, { verb, act, fields: all }, h('p', {}, text), input.element);
}

/** @param {Task} task */
function summary({ type, state, from, to, error }) {
  const target = to === null ? 'their sources' : link(['topics', to], to);
  const route = h('span', {}, `${TYPES[type].label} from `, link(['queues', from], from), ' to ', target);
  return h(
    'div',
    { class: 'row' },
    route,
    badge(STATES[state][0], STATES[state][1]),
    error && h('p', { class: 'note name' }, error),
  );
}

/** @param {AbortSignal} signal */
export function tasksPage(signal) {
  /** @param {Task} task */
  function stopper({ id, type, state, from, to }) {
    async function stop() {
      report(await send('DELETE', ['tasks', id]));
      list.refresh();
    }
    return (
      state === 'running' &&
      may('admin', type === 'replay' && to ? to : from) &&
      button('Stop', stop, { look: 'danger' })
    );
  }

  const list = shortList({
    label: 'Tasks',
    signal,
    /** @returns {Promise<Task[]>} */
    read: async (signal) => (await get(['tasks'], {}, { signal })).tasks,
    keyOf: ({ id }) => id,
    columns: [
      { title: 'Task', cell: summary },
      { title: 'Progress', cell: progress },
      { title: 'User', look: 'minor', cell: ({ user }) => textOrDash(user) },
      { title: 'Limit', look: 'number minor', cell: ({ ratePerSec }) => figure(ratePerSec ?? undefined, rate) },
      {
        title: 'Started',
        look: 'number minor',
        cell: ({ startedAtMs }) => h('time', { title: time(startedAtMs) }, ago(startedAtMs)),
      },
      { title: '', look: 'number', cell: stopper },
    ],
    empty: blank('task', 'No tasks', 'A task starts when you replay all dead letters or move messages.'),
  });
  return [
    heading('Tasks', { below: 'Replays and moves run on the server, and continue after a restart.' }),
    list.element,
  ];
}
