// Exporting and importing messages as JSON lines. This tab does the work, so closing the dialog stops it.

import { getText, send } from './api.js';
import { h, update } from './dom.js';
import { download, linesOf } from './files.js';
import { dialog, fields } from './form.js';
import { count, counted } from './format.js';
import { itemsOf } from './json-text.js';
import { button, explain, toast } from './parts.js';
import { may } from './rights.js';
import { progress, RATE } from './tasks.js';

/** @import { Subject } from './detail.js' */
/** @typedef {{number: number, json: string}} Line */

const BATCH_MESSAGES = 500;
const BATCH_CHARS = 1 << 20;

/** @param {Subject} subject */
function exportAll({ kind, name, path }) {
  const status = h('p', { role: 'status' });

  /** @param {AbortSignal} signal */
  async function act(signal) {
    const parts = [];
    let done = 0;
    let after;
    try {
      do {
        const page = await getText([...path, 'export'], { after, maxMessages: BATCH_MESSAGES }, signal);
        const lines = itemsOf(page);
        // A browser can keep a blob on disk.
        parts.push(new Blob(lines.map((line) => `${line}\n`)));
        done += lines.length;
        update(status, `Read ${counted(done, 'message')}`);
        after = JSON.parse(page).next;
      } while (after !== null);
    } catch (error) {
      if (signal.aborted) return toast('Stopped the export. Nothing was saved.');
      throw error;
    }
    download(parts, `${name}.jsonl`);
    toast(`Exported ${counted(done, 'message')}`);
  }

  const text = `This saves every ${kind === 'topic' ? 'retained' : 'unsettled'} message as a line of JSON. No messages are removed.`;
  dialog(`Export “${name}”`, { verb: 'Export', act, canStop: true }, h('p', {}, text), status);
}

/**
 * @param {File} file
 * @param {number} most
 */
async function* batchesOf(file, most) {
  /** @type {Line[]} */
  let batch = [];
  let chars = 0;
  let number = 0;
  for await (const json of linesOf(file)) {
    number++;
    if (!json) continue;
    if (batch.length >= most || (batch.length && chars + json.length > BATCH_CHARS)) {
      yield batch;
      batch = [];
      chars = 0;
    }
    batch.push({ number, json });
    chars += json.length;
  }
  if (batch.length) yield batch;
}

/** @param {string} json */
function isObject(json) {
  try {
    return JSON.parse(json).constructor === Object;
  } catch {
    return false;
  }
}

/**
 * Reads the whole file before any of it is sent, so that one which is cut short or of another kind imports nothing.
 * @param {File} file
 */
async function countMessages(file) {
  let total = 0;
  for await (const batch of batchesOf(file, BATCH_MESSAGES)) {
    const wrong = batch.find(({ json }) => !isObject(json));
    if (wrong) throw new Error(`line ${wrong.number} is not a JSON object, so nothing was imported`);
    total += batch.length;
  }
  return total;
}

/**
 * @param {number} ms
 * @param {AbortSignal} signal Ends it early.
 */
function pause(ms, signal) {
  const end = AbortSignal.any([signal, AbortSignal.timeout(Math.ceil(ms))]);
  return new Promise((resolve) => (end.aborted ? resolve(undefined) : end.addEventListener('abort', resolve)));
}

/**
 * @param {unknown} error
 * @param {Line[]} batch What is left of it.
 * @param {number} done
 */
function failure(error, batch, done) {
  const [, index = 0, cause] = /^(?:messages\[(\d+)\][.:]? ?)?(.*)$/is.exec(explain(error)) ?? [];
  const imported = done
    ? `Imported the ${counted(done, 'message')} before line ${batch[0].number}`
    : 'Nothing was imported';
  return new Error(`line ${batch[Number(index)].number}: ${cause} ${imported}`);
}

/** @param {Subject} subject */
function importFile({ name, path, changed }) {
  const picker = h('input', { type: 'file', required: true });
  const limit = fields([RATE]);
  const status = h('div');

  /** @param {AbortSignal} signal */
  async function act(signal) {
    const [file] = picker.files ?? [];
    const perSec = Number(limit.values().ratePerSec ?? Infinity);
    if (perSec <= 0) throw new Error(`${RATE.label} must be above 0`);
    const total = await countMessages(file);
    const startMs = performance.now();
    let done = 0;
    for await (const batch of batchesOf(file, Math.min(BATCH_MESSAGES, Math.ceil(perSec / 4)))) {
      await pause(Math.max(0, startMs + (done * 1000) / perSec - performance.now()), signal);
      while (batch.length && !signal.aborted) {
        const request = `{"messages":[${batch.map(({ json }) => json)}]}`;
        const { imported } = await send('POST', [...path, 'import'], request).catch((error) => {
          throw failure(error, batch, done);
        });
        batch.splice(0, imported);
        done += imported;
        update(status, progress({ done, total }));
      }
      if (signal.aborted) break;
    }
    toast(
      done < total
        ? `Stopped the import after ${count(done)} of ${counted(total, 'message')}`
        : `Imported ${counted(done, 'message')}`,
    );
  }

  const text = h(
    'p',
    {},
    'The file must have one message per line, in the export format. Keep this tab open until the import finishes.',
  );
  const action = {
    verb: 'Import',
    act: (/** @type {AbortSignal} */ signal) => act(signal).finally(changed),
    canStop: true,
  };
  dialog(`Import into “${name}”`, action, text, h('label', { class: 'field' }, 'File', picker), limit.element, status);
}

/** @param {Subject} subject */
export function transferButtons(subject) {
  const mayImport = subject.kind !== 'group' && may('admin', subject.topic) && may('publish', subject.topic);
  return [
    button('Export…', () => exportAll(subject), { icon: 'download' }),
    mayImport && button('Import…', () => importFile(subject), { icon: 'upload' }),
  ];
}
