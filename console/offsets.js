// Each partition's offsets, how far a group lags there, and seeking.

import { get, send } from './api.js';
import { h } from './dom.js';
import { dialog, fields } from './form.js';
import { count, counted } from './format.js';
import { shortList } from './listing.js';
import { button, figure, toast } from './parts.js';
import { preview } from './preview.js';
import { may } from './rights.js';
import { COUNT, TIME } from './units.js';

/** @import { Subject, View } from './detail.js' */
/** @import { Field } from './form.js' */
/** @typedef {Record<string, number>} Offsets */

/**
 * @param {number} partitions
 * @returns {Field}
 */
export function partitionField(partitions) {
  const choices = Array.from({ length: partitions }, (_, index) => String(index));
  return { name: 'partition', label: 'Partition', unit: COUNT, choices };
}

/**
 * @param {string} label
 * @returns {Field[]}
 */
export function positionFields(label) {
  const labels = { earliest: 'The oldest', latest: 'The latest', offset: 'An offset', time: 'A time' };
  return [
    { name: 'position', label, choices: Object.keys(labels), labels, isRequired: true },
    { name: 'offset', label: 'Offset', unit: COUNT, isRequired: true, shownIf: ['position', 'offset'] },
    {
      name: 'timeMs',
      label: 'Local time',
      unit: TIME,
      type: 'datetime-local',
      isRequired: true,
      shownIf: ['position', 'time'],
    },
  ];
}

/**
 * @param {Subject} subject
 * @param {number} partitions
 */
function seek({ name, path, changed }, partitions) {
  const asked = [{ ...partitionField(partitions), blank: 'All' }, ...positionFields('Seek to')];
  const input = fields(asked);

  async function review() {
    const { partition, position, ...exact } = input.values();
    const request = { partition, to: Object.keys(exact).length ? exact : position };
    const lost = await preview(path, 'seek', request);

    async function act() {
      await send('POST', [...path, 'seek'], request);
      toast(`Moved the offsets of “${name}”`);
      changed();
    }

    const effect = h(
      'p',
      {},
      'Messages before the new position count as settled. Messages after it are delivered, even if they were delivered before.',
    );
    const skipped = `${lost.isEstimate ? 'about ' : ''}${counted(lost.messages, 'unsettled message')}`;
    const loss =
      lost.messages > 0 &&
      h('p', {}, `This skips ${skipped}. Unless the topic is a stream, skipped messages may be removed.`);
    dialog(`Seek “${name}”?`, { verb: 'Seek', act, isDestructive: true }, effect, loss);
  }

  dialog(`Seek “${name}”`, { verb: 'Review', act: review, fields: asked }, input.element);
}

/** @type {(title: string, name: string) => import('./table.js').Column<Offsets>} */
const column = (title, name) => ({ title, look: 'number', cell: (row) => figure(row[name], count) });

/** @type {View} */
export function offsets(subject) {
  const isTopic = subject.kind === 'topic';
  let partitions = 1;
  const note = isTopic
    ? 'Each partition retains the messages between its start offset and its end offset.'
    : 'Every message below the committed offset is settled.';
  const list = shortList({
    label: 'Offsets',
    signal: subject.signal,
    /** @returns {Promise<Offsets[]>} */
    async read(signal) {
      const reply = await get([...subject.path, 'offsets'], {}, { signal });
      partitions = reply.partitions.length;
      return reply.partitions;
    },
    keyOf: ({ partition }) => String(partition),
    columns: [
      { title: 'Partition', cell: ({ partition }) => String(partition) },
      ...(isTopic
        ? [column('Start', 'start'), column('End', 'end')]
        : [column('Committed', 'committed'), column('End', 'end'), column('Lag', 'lag')]),
    ],
    tools: [
      h('p', { class: 'note' }, note),
      !isTopic && may('admin', subject.topic) && button('Seek…', () => seek(subject, partitions), { icon: 'replay' }),
    ],
  });
  return { elements: [list.element], reload: list.refresh };
}
