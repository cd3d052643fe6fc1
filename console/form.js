// Fields, and the forms and dialogs that hold them.

import { h, update } from './dom.js';
import { button, explain, toast } from './parts.js';
import { reword } from './reword.js';
import { TEXT } from './units.js';

/** @import { Child } from './dom.js' */
/** @import { Unit } from './units.js' */
/**
 * @typedef {object} Field
 * @property {string} name
 * @property {string} label
 * @property {Unit} [unit]
 * @property {string[]} [choices]
 * @property {Record<string, string>} [labels] What to call its choices, where their values would not do.
 * @property {number} [lines]
 * @property {string} [type] That of its input element.
 * @property {[string, string]} [shownIf] Another field's name, and the choice there that this one belongs to.
 * @property {string} [hint]
 * @property {string} [usual] What it is if it is never set.
 * @property {string} [blank] What leaving it empty means. Without this, a value cannot be taken away.
 * @property {boolean} [isRequired]
 * @property {string} [caution] What a change to it may cost.
 */

const TYPING_PAUSE_MS = 200;

let lastId = 0;

/**
 * @param {Field} field
 * @param {Record<string, unknown>} [values]
 */
function control(field, values) {
  const { name, label, unit = TEXT, choices, labels, lines, type, hint, usual, blank } = field;
  const [id, initial] = [`field-${++lastId}`, (values?.[name] ?? null) === null ? '' : unit.show(values?.[name])];
  const placeholder = values ? (blank ?? usual) : (usual ?? blank);
  const required = field.isRequired || (Boolean(initial) && !blank);
  const common = { id, required, 'aria-describedby': hint && `${id}-hint`, input: check };
  const options = choices?.map((choice) => h('option', { value: choice }, labels?.[choice] ?? choice));
  const unset = (blank || (!initial && !required)) && h('option', { value: '' }, blank ?? `Default (${usual})`);
  const input = options
    ? h('select', common, unset, ...options)
    : h(lines ? 'textarea' : 'input', {
        ...common,
        placeholder,
        rows: lines,
        type,
        step: type && 1,
        spellcheck: 'false',
        autocomplete: 'off',
      });
  if (initial || !options) input.value = initial;
  const read = () => (input.value === '' ? null : unit.read(input.value));

  function check() {
    try {
      read();
      input.setCustomValidity('');
    } catch (error) {
      input.setCustomValidity(explain(error));
    }
  }

  const help = hint && h('p', { id: `${id}-hint`, class: 'note' }, hint);
  const element = h('div', { class: lines ? 'field wide' : 'field' }, h('label', { for: id }, label), input, help);
  return { field, element, input, read, isEdited: () => input.value !== initial };
}

/**
 * `changes` has only what was edited, so that saving cannot undo what someone else has set meanwhile.
 * @param {Field[]} list
 * @param {Record<string, unknown>} [values] Left out for something new.
 */
export function fields(list, values) {
  const controls = list.map((field) => control(field, values));

  /** A field that does not apply is out of sight, so that nothing can be typed and then ignored. */
  function showThoseThatApply() {
    for (const { field, element, input } of controls) {
      const chooser = controls.find((it) => it.field.name === field.shownIf?.[0]);
      if (!chooser) continue;
      element.hidden = input.disabled = (chooser.input.value || chooser.field.usual) !== field.shownIf?.[1];
    }
  }

  /** @type {(isWanted: (control: typeof controls[0]) => unknown) => Record<string, unknown>} */
  const collect = (isWanted) =>
    Object.fromEntries(
      controls.filter((it) => !it.input.disabled && isWanted(it)).map((it) => [it.field.name, it.read()]),
    );

  showThoseThatApply();
  return {
    element: h('div', { class: 'fields', input: showThoseThatApply }, ...controls.map(({ element }) => element)),
    changes: () => collect(({ isEdited }) => isEdited()),
    values: () => collect(({ input }) => input.value),
  };
}

/**
 * Fields that take effect as they are typed, once all of them are valid.
 * @param {Field[]} list
 * @param {Record<string, unknown>} initial
 * @param {() => unknown} changed
 */
export function filterBar(list, initial, changed) {
  const inputs = fields(list, initial);
  const failure = h('p', { class: 'failure', role: 'alert' });
  let values = inputs.values();
  let timer = 0;

  function apply() {
    if (!element.isConnected) return;
    const wrong = /** @type {HTMLInputElement | null} */ (element.querySelector(':is(input, select):invalid'));
    update(failure, wrong?.validity.customError && `${wrong.labels?.[0].textContent}: ${wrong.validationMessage}`);
    if (wrong) return;
    values = inputs.values();
    changed();
  }

  function input() {
    clearTimeout(timer);
    timer = setTimeout(apply, TYPING_PAUSE_MS);
  }

  const element = h('div', { class: 'filters', input }, inputs.element, failure);
  return { element, values: () => values };
}

/**
 * @typedef {object} Action
 * @property {string} verb
 * @property {() => Promise<unknown>} act Should it fail, the form says why and keeps what was typed.
 * @property {Field[]} [fields] Those that the server's errors may name.
 * @property {boolean} [isDestructive]
 */

/**
 * @param {Action & {cancel?: Child}} action
 * @param {Child[]} children
 */
export function form({ verb, act, fields: named = [], isDestructive, cancel }, ...children) {
  const failure = h('p', { class: 'failure', role: 'alert' });
  const go = h('button', { class: isDestructive ? 'primary danger' : 'primary' }, verb);

  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    if (go.ariaDisabled) return;
    go.ariaDisabled = 'true';
    update(failure);
    try {
      await act();
    } catch (error) {
      const text = explain(reword(error, named));
      update(failure, text);
      // Meanwhile, its dialog may have been closed, or its panel may have hidden it to show another error.
      if (failure.isConnected && !failure.closest('[hidden]')) failure.scrollIntoView({ block: 'nearest' });
      else toast(text, 'warning');
    }
    go.ariaDisabled = null;
  }

  return h('form', { class: 'stack', submit }, ...children, failure, h('footer', {}, cancel, go));
}

/**
 * Opens a dialog, which is removed when it closes.
 * @param {string} title
 * @param {(heading: HTMLElement) => HTMLElement} content
 */
export function modal(title, content) {
  const id = `dialog-${++lastId}`;
  const element = h('dialog', { 'aria-labelledby': id }, content(h('h2', { id, class: 'name' }, title)));
  element.addEventListener('close', () => element.remove());
  document.body.appendChild(element).showModal();
  return element;
}

/**
 * It closes once its action has succeeded. One that destroys opens on Cancel, so that a stray Enter does no harm.
 *
 * Cancel never hides an action that goes on. It stops one that `canStop`, through its signal. Any other cannot be taken
 * back once it is sent, so Cancel is off until it ends.
 * @param {string} title
 * @param {Omit<Action, 'act'> & {act: (signal: AbortSignal) => Promise<unknown>, canStop?: boolean, dismiss?: string}} action
 * @param {Child[]} children
 */
export function dialog(title, action, ...children) {
  const cancel = button(action.dismiss ?? 'Cancel', () => cancel.ariaDisabled || element.close());
  cancel.autofocus = Boolean(action.isDestructive);
  const closed = new AbortController();

  async function act() {
    if (!action.canStop) cancel.ariaDisabled = 'true';
    await action.act(closed.signal).finally(() => (cancel.ariaDisabled = null));
    element.close();
  }

  /** @type {HTMLDialogElement} */
  const element = modal(title, (heading) => form({ ...action, act, cancel }, heading, ...children));
  element.addEventListener('cancel', (event) => cancel.ariaDisabled && event.preventDefault());
  element.addEventListener('close', () => closed.abort());
}
