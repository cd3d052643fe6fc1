// Exporting the topology as a file, and applying one after a dry run.

import { getText, send } from './api.js';
import { h, update } from './dom.js';
import { download, linesOf } from './files.js';
import { dialog, form } from './form.js';
import { count, counted } from './format.js';
import { layOut } from './json-text.js';
import { badge, blank, button, card, explain, heading, toast } from './parts.js';
import { NAMESPACE, namespaceLabel } from './resource.js';
import { maySome } from './rights.js';
import { table } from './table.js';

/** @import { Change } from './types.js' */

const SHOWN_CHANGES = 500;
const ACTIONS = /** @type {const} */ ({
  create: ['Create', 'good'],
  change: ['Change', 'warn'],
  delete: ['Delete', 'bad'],
});

/** @param {string} label */
function checkbox(label) {
  const input = h('input', { type: 'checkbox' });
  return { input, element: h('label', { class: 'row' }, input, label) };
}

/** @param {AbortSignal} signal */
function exporter(signal) {
  const all = checkbox('All namespaces');
  const defaults = checkbox('Include settings that have their default value');

  async function act() {
    const query = { allNamespaces: all.input.checked, omitDefaults: !defaults.input.checked };
    download([layOut(await getText(['definitions'], query, signal), String).join(''), '\n'], 'definitions.json');
  }

  return card('Export', form({ verb: 'Download', act }, h('div', { class: 'options' }, all.element, defaults.element)));
}

/** @param {Change} change */
function subjectOf({ action, kind, namespace, name, part }) {
  const where = namespace !== NAMESPACE && badge(`in ${namespaceLabel(namespace)}`);
  const title = h('strong', { class: 'name' }, part ? `${name} · ${part}` : name);
  return h(
    'div',
    { class: 'row' },
    badge(ACTIONS[action][0], ACTIONS[action][1]),
    h('span', { class: 'note' }, kind),
    title,
    where,
  );
}

/** @param {Change} change */
function details({ settings = {}, messages }) {
  const lines = Object.entries(settings).map(([name, { from, to }]) =>
    h('p', {}, h('code', { class: 'name' }, `${name}: ${JSON.stringify(from)} → ${JSON.stringify(to)}`)),
  );
  return h('div', {}, ...lines, messages ? badge(`Removes ${counted(messages, 'message')}`, 'bad') : null);
}

/**
 * @param {{changes: Change[], total: number}} plan
 * @param {() => Promise<void>} act
 */
function planCard({ changes, total }, act) {
  if (!total)
    return h('div', { class: 'card' }, blank('done', 'Nothing to change', 'The broker already matches the file.'));
  const deletions = changes.filter(({ action }) => action === 'delete');
  // Deletions come first, so that a long plan cannot hide them.
  const shown = [...deletions, ...changes.filter(({ action }) => action !== 'delete')].slice(0, SHOWN_CHANGES);
  const rows = table(
    'Changes',
    [
      { title: 'Change', cell: subjectOf },
      { title: 'Details', cell: details },
    ],
    (change) => JSON.stringify(change),
  );
  rows.show(shown);

  function ask() {
    const messages = deletions.reduce((sum, change) => sum + (change.messages ?? 0), 0);
    const loss = `${total > changes.length ? 'at least ' : ''}${counted(deletions.length, 'deletion')}, with ${counted(messages, 'message')}`;
    const text = deletions.length
      ? `The changes include ${loss}. This cannot be undone.`
      : 'The changes take effect immediately.';
    dialog(`Apply ${counted(total, 'change')}?`, { verb: 'Apply', act, isDestructive: true }, h('p', {}, text));
  }

  const title = h('h2', {}, counted(total, 'change') + (total > shown.length ? ` (${count(shown.length)} shown)` : ''));
  return h(
    'section',
    { class: 'card' },
    h('div', { class: 'toolbar' }, title, button('Apply…', ask, { look: 'primary' })),
    rows.element,
  );
}

function applier() {
  const text = h('textarea', {
    rows: 10,
    required: true,
    spellcheck: 'false',
    placeholder: '{"queues": [{"name": "jobs"}]}',
  });
  const picker = h('input', { type: 'file', change: () => load().catch((error) => toast(explain(error), 'warning')) });
  const prune = checkbox('Delete everything that is not in the file');
  const plan = h('div');
  const request = () => ({ definitions: text.value, delete: prune.input.checked });

  async function load() {
    const lines = [];
    for (const file of picker.files ?? []) for await (const line of linesOf(file)) lines.push(line);
    text.value = lines.join('\n');
    update(plan);
  }

  async function dryRun() {
    const planned = request();
    update(plan);
    const reply = await send('POST', ['definitions'], { ...planned, dryRun: true });
    async function apply() {
      toast(`Applied ${counted((await send('POST', ['definitions'], planned)).total, 'change')}`);
      update(plan);
    }
    // A plan stands only beside the text that it was made from.
    if (JSON.stringify(planned) !== JSON.stringify(request())) return;
    update(plan, planCard(reply, apply));
    plan.scrollIntoView({ block: 'nearest' });
  }

  const inputs = [
    h('label', { class: 'field' }, 'File', picker),
    h('label', { class: 'field' }, 'Or paste the text', text),
    prune.element,
  ];
  const editor = form({ verb: 'Show the changes', act: dryRun }, ...inputs);
  editor.addEventListener('input', () => update(plan));
  return [card('Apply', editor), plan];
}

/** @param {AbortSignal} signal */
export function definitionsPage(signal) {
  const below =
    'Export or apply queues, topics, groups, exchanges, bindings, schemas and policies as one file. Messages are not included.';
  return [heading('Definitions', { below }), exporter(signal), ...(maySome('admin') ? applier() : [])];
}
