// Shows the page that the address names. Leaving a page aborts its signal, which ends all of its reading.

import { connection } from './api.js';
import { clusterPage } from './cluster.js';
import { connectionsPage } from './connections.js';
import { definitionsPage } from './definitions.js';
import { detailPage } from './detail.js';
import { exchangePage } from './exchange.js';
import { exchangesPage } from './exchanges.js';
import { queuesPage, topicsPage } from './lists.js';
import { enter, namespacesPage } from './namespaces.js';
import { panel } from './panel.js';
import { blank, heading, toasts } from './parts.js';
import { policiesPage } from './policies.js';
import { place, resourceIn } from './resource.js';
import { forgetRights, knowsRights } from './rights.js';
import { serverPage } from './server.js';
import { keepSession } from './session.js';
import { shell } from './shell.js';
import { signInPage } from './sign-in.js';
import { tasksPage } from './tasks.js';
import { transactionsPage } from './transactions.js';

const SECTIONS = new Map(
  Object.entries({
    queues: queuesPage,
    topics: topicsPage,
    exchanges: exchangesPage,
    connections: connectionsPage,
    tasks: tasksPage,
    transactions: transactionsPage,
    policies: policiesPage,
    definitions: definitionsPage,
    namespaces: namespacesPage,
    server: serverPage,
    cluster: clusterPage,
  }),
);

const frame = shell();
let visit = new AbortController();

/**
 * @param {string[]} path
 * @param {AbortSignal} signal
 */
function pageAt(path, signal) {
  if (path.length === 1) return SECTIONS.get(path[0])?.(signal);
  if (path.length === 2 && path[0] === 'exchanges') return exchangePage(path[1], signal);
  const nameAt = path[0] === 'topics' && path[2] === 'groups' ? 3 : 1;
  const [name, tab = '', ...rest] = path.slice(nameAt);
  if (!['queues', 'topics'].includes(path[0]) || !name || rest.length) return undefined;
  return detailPage(resourceIn(path.slice(0, nameAt), name), tab, signal);
}

function leave() {
  visit.abort();
  document.querySelectorAll('dialog').forEach((dialog) => dialog.close());
}

/**
 * Stands in for a page until it is known which actions to offer there.
 * @param {AbortSignal} signal
 */
function entrance(signal) {
  const read = () => enter(signal).then(showPage);
  return [panel({ signal, read, isLive: false }).element];
}

function showPage() {
  leave();
  visit = new AbortController();
  const { path } = place();
  const page = knowsRights() || path[0] === 'namespaces' ? pageAt(path, visit.signal) : entrance(visit.signal);
  frame.main.replaceChildren(
    ...(page ?? [heading('Not found', {}), blank('search', 'No such page', 'Check the address.')]),
  );
  frame.mark(path);
  if (!frame.element.isConnected) document.body.replaceChildren(frame.element, toasts);
  // On a narrow screen, the sections scroll sideways.
  frame.element.querySelector('.side [aria-current]')?.scrollIntoView({ block: 'nearest', inline: 'center' });
  const title = frame.main.querySelector('h1')?.textContent;
  document.title = title ? `${title} · Tolva` : 'Tolva';
}

/** Moves the focus as loading a page would, except that someone going through the tabs stays among them. */
function navigate() {
  const target = document.activeElement?.closest('.tabs') ? '.tabs [aria-current]' : 'h1';
  showPage();
  scrollTo(0, 0);
  /** @type {HTMLElement | null} */ (frame.main.querySelector(target))?.focus();
}

function askWhoItIs() {
  if (!frame.element.isConnected) return;
  leave();
  keepSession(null);
  forgetRights();
  document.body.replaceChildren(signInPage(navigate));
  document.title = 'Sign in · Tolva';
  document.querySelector('input')?.focus();
}

/** @param {KeyboardEvent} event */
function focusSearch(event) {
  const search = frame.main.querySelector('input[type=search]');
  const isTyping = document.activeElement?.matches('input, textarea, select');
  if (event.key !== '/' || event.ctrlKey || event.metaKey || isTyping || !(search instanceof HTMLElement)) return;
  event.preventDefault();
  search.focus();
}

connection.addEventListener('unauthenticated', askWhoItIs);
addEventListener('hashchange', navigate);
addEventListener('keydown', focusSearch);
showPage();
