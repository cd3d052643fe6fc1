// What surrounds every page: the navigation, the state of the connection, the theme, and who is signed in.

import { connection } from './api.js';
import { h, update } from './dom.js';
import { time } from './format.js';
import { icon } from './icons.js';
import { button } from './parts.js';
import { href, hrefBack, NAMESPACE, namespaceLabel } from './resource.js';
import { maySome, mayWatchAll } from './rights.js';
import { currentSession, keepSession } from './session.js';

/** @import { Icon } from './icons.js' */

const THEME_KEY = 'tolva.theme';

/** @type {[slug: string, label: string, icon: Icon, isOffered?: () => boolean][]} */
const SECTIONS = [
  ['queues', 'Queues', 'queue'],
  ['topics', 'Topics', 'topic'],
  ['exchanges', 'Exchanges', 'exchange'],
  ['connections', 'Connections', 'connection', mayWatchAll],
  ['tasks', 'Tasks', 'task'],
  ['transactions', 'Transactions', 'transaction', () => maySome('publish') || maySome('consume') || maySome('admin')],
  ['policies', 'Policies', 'policy', mayWatchAll],
  ['definitions', 'Definitions', 'file'],
  ['server', 'Server', 'server'],
  ['cluster', 'Cluster', 'cluster'],
];

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME_KEY) ?? '';
}

/** Switching back to the system's theme follows the system again. */
function switchTheme() {
  const other = matchMedia('(prefers-color-scheme: dark)').matches ? 'light' : 'dark';
  if (localStorage.getItem(THEME_KEY) === other) localStorage.removeItem(THEME_KEY);
  else localStorage.setItem(THEME_KEY, other);
  applyTheme();
}

/** Loading afresh forgets all that was read with this user's rights. */
function signOut() {
  keepSession(null);
  location.reload();
}

function outageBanner() {
  const banner = h('div', { class: 'outage', role: 'alert' });
  connection.addEventListener('reached', () => update(banner));
  connection.addEventListener('lost', () => {
    const text = `Retrying. The data on this page is from before ${time(Date.now())}.`;
    if (!banner.firstChild) update(banner, icon('warning'), h('strong', {}, 'The server is unreachable.'), text);
  });
  return banner;
}

export function shell() {
  applyTheme();
  const main = h('main', { class: 'stack', tabindex: -1 });
  const links = SECTIONS.map(([slug, label, name]) => h('a', { href: href([slug]) }, icon(name), label));
  const user = h('span');
  const logo = h('img', { src: 'console/logo.svg', alt: '', width: 26, height: 26 });
  const side = h(
    'header',
    { class: 'side' },
    h('button', { class: 'skip', click: () => main.focus() }, 'Skip to the content'),
    h('div', { class: 'brand' }, logo, 'Tolva'),
    h(
      'a',
      { class: 'namespace', href: href(['namespaces']) },
      icon('namespace'),
      h('span', { class: 'note' }, 'Namespace '),
      h('strong', {}, namespaceLabel(NAMESPACE)),
    ),
    h('nav', { 'aria-label': 'Sections' }, ...links),
    h(
      'footer',
      {},
      button('Switch theme', switchTheme, { icon: 'theme', look: 'quiet' }),
      user,
      h('p', { class: 'host note' }, location.host),
    ),
  );

  /** @param {string[]} path */
  function mark([section, ...within]) {
    const name = currentSession()?.name;
    SECTIONS.forEach(([slug, , , isOffered], index) => {
      const link = links[index];
      link.ariaCurrent = slug === section ? 'page' : null;
      link.hidden = isOffered?.() === false;
      // On the list itself, its link starts the search afresh.
      link.href = slug === section && !within.length ? href([slug]) : hrefBack([slug]);
    });
    update(user, name && button(`Sign out ${name}`, signOut, { icon: 'leave', look: 'quiet' }));
  }

  return { element: h('div', { class: 'shell' }, side, h('div', { class: 'page' }, outageBanner(), main)), main, mark };
}
