// Small pieces that every page is made of.

import { codeOf } from './api.js';
import { h } from './dom.js';
import { icon } from './icons.js';
import { href, hrefBack } from './resource.js';

/** @import { Child } from './dom.js' */
/** @import { Icon } from './icons.js' */

const TOAST_MS = 6000;

/**
 * @param {string} label
 * @param {() => unknown} act Should it fail, a toast says why.
 * @param {{icon?: Icon, look?: 'primary' | 'danger' | 'quiet'}} options
 */
export function button(label, act, { icon: name, look } = {}) {
  const click = () =>
    Promise.resolve()
      .then(act)
      .catch((error) => toast(explain(error), 'warning'));
  return h('button', { type: 'button', class: look, click }, name && icon(name), h('span', {}, label));
}

/**
 * @param {string} text
 * @param {'warn' | 'bad' | 'good'} [tone]
 */
export function badge(text, tone) {
  return h('span', { class: 'badge', 'data-tone': tone }, text);
}

/**
 * @param {string[]} path
 * @param {string} name
 * @param {string} [namespace]
 */
export function link(path, name, namespace) {
  return h('a', { class: 'name', href: href(path, namespace) }, name);
}

/** @param {[path: string[], name: string][]} steps Each leads back to its list as that was left. */
export function breadcrumb(...steps) {
  const links = steps.map(([path, name]) => h('a', { class: 'name', href: hrefBack(path) }, name));
  return h('nav', { class: 'trail', 'aria-label': 'Breadcrumb' }, ...links);
}

/**
 * A number in a table, which is faint if it is zero or unknown.
 * @param {number | undefined} value
 * @param {(value: number) => string} format
 */
export function figure(value, format) {
  return h('span', { class: !value && 'nil' }, value === undefined ? '–' : format(value));
}

/** @param {string | null | undefined} text */
export function textOrDash(text) {
  return h('span', { class: text ? 'name' : 'nil' }, text || '–');
}

/**
 * @param {string} title
 * @param {{above?: Child, beside?: Child, below?: Child, actions?: Child}} parts
 */
export function heading(title, { above, beside, below, actions }) {
  const line = h('div', { class: 'row' }, h('h1', { class: 'name', tabindex: -1 }, title), beside);
  return h('header', { class: 'heading' }, h('div', {}, above, line, below && h('p', {}, below)), actions);
}

/**
 * @param {string} title
 * @param {Child[]} children
 */
export function card(title, ...children) {
  return h('section', { class: 'card padded', 'aria-label': title }, h('h2', {}, title), ...children);
}

/**
 * @param {string} label
 * @param {string} value
 * @param {Child} [note]
 */
export function tile(label, value, note) {
  return h('dl', { class: 'tile' }, h('dt', {}, label), h('dd', {}, value), note && h('dd', { class: 'note' }, note));
}

/** @param {[string, Child][]} entries Those with no value are left out. */
export function facts(entries) {
  const given = entries.filter(([, value]) => value || value === '');
  const fact = (/** @type {[string, Child]} */ [name, value]) => h('div', {}, h('dt', {}, name), h('dd', {}, value));
  return h('dl', { class: 'facts' }, ...given.map(fact));
}

/**
 * What stands where there is nothing to show.
 * @param {Icon} name
 * @param {string} title
 * @param {string} text
 * @param {Child[]} help
 */
export function blank(name, title, text, ...help) {
  return h('div', { class: 'blank' }, icon(name), h('h2', {}, title), h('p', {}, text), ...help);
}

/** @param {unknown} error */
export function explain(error) {
  const message = error instanceof Error ? error.message : String(error);
  // The advice to send a PUT is for programs.
  const cause = message.replace(/; create it with PUT \S+$/, '');
  const sentence = codeOf(error) === 'forbidden' ? `not allowed: ${cause}` : cause;
  return sentence.replace(/^[a-z]+\b/, (word) => word[0].toUpperCase() + word.slice(1)).replace(/\.?$/, '.');
}

/** @param {unknown} error */
export function problem(error) {
  /** @type {Record<string, [Icon, string]>} */
  const known = {
    forbidden: ['lock', 'You do not have the required right'],
    notFound: ['search', 'Not found'],
    unreachable: ['warning', 'Waiting for the server'],
    unaddressable: ['warning', 'Use the command line for this name'],
  };
  const [name, title] = known[codeOf(error) ?? ''] ?? ['warning', 'This cannot be shown'];
  return blank(name, title, explain(error));
}

export const toasts = h('div', { class: 'toasts', role: 'status' });

/**
 * @param {string} text
 * @param {'done' | 'warning'} kind
 */
export function toast(text, kind = 'done') {
  const element = toasts.appendChild(h('p', { class: kind }, icon(kind), h('span', {}, text)));
  setTimeout(() => element.remove(), kind === 'done' ? TOAST_MS : 2 * TOAST_MS);
}
