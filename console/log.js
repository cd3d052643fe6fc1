// Reading one partition of a topic, from either end, an offset or a time.

import { get } from './api.js';
import { browser, PAGE_MESSAGES } from './browse.js';
import { h } from './dom.js';
import { filterBar } from './form.js';
import { partitionField, positionFields } from './offsets.js';
import { blank } from './parts.js';
import { transferButtons } from './transfer.js';

/** @import { Source } from './browse.js' */
/** @import { View } from './detail.js' */

/** @type {View} */
export function log(subject, { partitions = 1 }) {
  const { path, signal } = subject;
  const choices = [partitionField(partitions), ...positionFields('Start from')];
  const filters = filterBar(choices, { partition: 0, position: 'latest' }, () => view.restart());

  /** @type {Source} */
  async function source(cursor, signal) {
    const { partition, position, offset, timeMs } = filters.values();
    const { start, end } = (await get([...path, 'offsets'], {}, { signal })).partitions[Number(partition)];
    const first = position === 'latest' ? end - PAGE_MESSAGES : Number(offset ?? start);
    const from =
      cursor === undefined && timeMs !== undefined
        ? { timeMs }
        : { offset: cursor ?? Math.min(Math.max(start, first), end) };
    const query = { partition, ...from, maxMessages: PAGE_MESSAGES };
    const { messages, nextOffset } = await get([...path, 'messages'], query, { signal });
    const past =
      start < end ? blank('search', 'No messages after that position', `The last offset is ${end - 1}.`) : undefined;
    return { messages, next: nextOffset < end ? String(nextOffset) : null, empty: past };
  }

  const view = browser({
    signal,
    source,
    filters: filters.element,
    tools: [
      h('p', { class: 'note' }, 'The messages that the topic retains. Viewing them does not affect any group.'),
      ...transferButtons(subject),
    ],
    empty: blank('done', 'No messages', 'This partition is empty.'),
    showsOffsets: true,
  });
  return { ...view, show: ({ stats }) => view.follow(stats.published) };
}
