// The page of one queue, topic or group: its heading, its actions, and the tab that is open.

import { get, send } from './api.js';
import { consumers } from './consumers.js';
import { deadLetters } from './dead-letters.js';
import { h, update } from './dom.js';
import { short } from './format.js';
import { record } from './history.js';
import { warnings } from './lists.js';
import { log } from './log.js';
import { offsets } from './offsets.js';
import { overview } from './overview.js';
import { panel } from './panel.js';
import { badge, breadcrumb, button, heading, toast } from './parts.js';
import { peek } from './peek.js';
import { publish } from './publish.js';
import { href } from './resource.js';
import { may } from './rights.js';
import { schemas } from './schemas.js';
import { settings } from './settings.js';

/** @import { Child } from './dom.js' */
/** @import { Sample } from './history.js' */
/** @import { Resource } from './resource.js' */
/** @import { Described, Measure } from './types.js' */
/**
 * @typedef {Resource & {topic: string, signal: AbortSignal, changed: () => void}} Subject
 *   `topic` is the name that rights go by. `changed` is for after an action, and has the page read again at once.
 * @typedef {(subject: Subject, first: Described) => {
 *   elements: Child[], show?: (described: Described, samples: Sample[]) => void, reload?: () => void,
 * }} View
 * @typedef {{slug: string, label: string, view: View, count?: Measure, isDenied?: boolean}} Tab
 */

/**
 * @param {Resource} resource
 * @returns {Tab[]}
 */
function tabsOf({ kind, path: [, topic] }) {
  const isDenied = !may('consume', topic);
  const mayWatch = may('monitor', topic) || may('admin', topic);
  /** @type {(Tab | false)[]} */
  const tabs = [
    { slug: '', label: 'Overview', view: overview },
    kind === 'topic' && { slug: 'messages', label: 'Messages', view: log, count: 'messages', isDenied },
    kind !== 'topic' && { slug: 'messages', label: 'Messages', view: peek, count: 'lag', isDenied },
    kind !== 'topic' && {
      slug: 'dead-letters',
      label: 'Dead letters',
      view: deadLetters,
      count: 'deadLetters',
      isDenied,
    },
    { slug: 'consumers', label: 'Consumers', view: consumers, count: 'consumers', isDenied: !mayWatch },
    { slug: 'offsets', label: 'Offsets', view: offsets },
    kind !== 'group' && { slug: 'schemas', label: 'Schemas', view: schemas },
    { slug: 'settings', label: 'Settings', view: settings },
  ];
  return tabs.filter((tab) => tab !== false);
}

/**
 * @param {Resource} resource
 * @param {Tab} open
 * @param {Tab[]} tabs
 */
function tabBar({ path }, open, tabs) {
  const counts = tabs.map(() => h('span'));
  const links = tabs.map((tab, index) => {
    const to = href(tab.slug ? [...path, tab.slug] : path);
    return h('a', { href: to, 'aria-current': tab === open && 'page' }, tab.label, counts[index]);
  });
  /** @param {Described} described */
  const show = ({ stats }) =>
    tabs.forEach(({ count }, index) => {
      const value = (count && stats[count]) ?? 0;
      update(counts[index], value > 0 && badge(short(value), count === 'deadLetters' ? 'bad' : undefined));
    });
  return { element: h('nav', { class: 'tabs', 'aria-label': 'Views' }, ...links), show };
}

/** @param {Subject} subject */
function actionBar(subject) {
  const { kind, name, topic, path, changed } = subject;
  /** @type {(verb: 'pause' | 'resume', label: string) => HTMLElement} */
  const toggle = (verb, label) =>
    button(
      label,
      async () => {
        await send('POST', [...path, verb]);
        toast(`${label}d “${name}”`);
        changed();
      },
      { icon: verb },
    );
  const [pause, resume, slot] = [toggle('pause', 'Pause'), toggle('resume', 'Resume'), h('span')];
  const sender =
    kind !== 'group' &&
    may('publish', topic) &&
    button('Publish', () => publish(subject), { icon: 'publish', look: 'primary' });
  const element = h('div', { class: 'row', hidden: true }, kind !== 'topic' && may('admin', topic) && slot, sender);

  /** @param {Described} described */
  function show({ paused }) {
    const [wanted, hadFocus] = [paused ? resume : pause, slot.contains(document.activeElement)];
    update(slot, wanted);
    if (hadFocus) wanted.focus();
    element.hidden = false;
  }
  return { element, show };
}

/**
 * @param {Resource} resource
 * @param {string} slug
 * @param {AbortSignal} signal
 */
export function detailPage(resource, slug, signal) {
  const { kind, name, path } = resource;
  const tabs = tabsOf(resource);
  const open = tabs.find((tab) => tab.slug === slug);
  if (!open) return undefined;

  /** @type {ReturnType<View> | undefined} */
  let view;
  const changed = () => {
    live.refresh();
    view?.reload?.();
  };
  const subject = { ...resource, topic: path[1], signal, changed };
  const [bar, actions] = [
    tabBar(
      resource,
      open,
      tabs.filter((tab) => !tab.isDenied),
    ),
    actionBar(subject),
  ];
  const [state, content] = [h('span', { class: 'row' }), h('div', { class: 'stack' })];

  const live = panel(
    {
      signal,
      async read(signal) {
        /** @type {Described} */
        const described = await get(path, {}, { signal });
        if (!view) update(content, ...(view = open.view(subject, described)).elements);
        view.show?.(described, record(path, described.stats));
        update(state, ...warnings(described));
        bar.show(described);
        actions.show(described);
      },
    },
    content,
  );

  /** @type {[string[], string]} */
  const list = [[path[0]], kind === 'queue' ? 'Queues' : 'Topics'];
  const above = kind === 'group' ? breadcrumb(list, [path.slice(0, 2), path[1]]) : breadcrumb(list);
  return [heading(name, { above, beside: state, actions: actions.element }), bar.element, live.element];
}
