// The charts that a queue, a topic and a group each have.

import { chart } from './chart.js';
import { h } from './dom.js';
import { count, rate, short, size, span } from './format.js';

/** @import { Scale, Series } from './chart.js' */
/** @import { Sample } from './history.js' */
/** @import { Kind } from './resource.js' */

/** @param {number} peak */
function round(peak) {
  const power = 10 ** Math.floor(Math.log10(Math.max(peak, 1)));
  return power * ([2, 4, 6, 8].find((step) => step * power >= peak) ?? 10);
}

/**
 * @param {number[]} units Largest first.
 * @returns {Scale['top']}
 */
function roundIn(units) {
  return (peak) => {
    const unit = units.find((unit) => peak >= unit) ?? units[units.length - 1];
    return round(peak / unit) * unit;
  };
}

/** @type {Record<string, Scale>} */
const SCALES = {
  rate: { format: rate, tick: short, top: round },
  count: { format: count, tick: short, top: round },
  span: { format: span, top: roundIn([86_400_000, 3_600_000, 60_000, 1000]) },
  size: { format: size, top: roundIn([2 ** 30, 2 ** 20, 2 ** 10]) },
};

/** @satisfies {Record<string, Series>} */
export const SERIES = {
  published: { label: 'Published', colour: 'blue', value: ({ perSec }) => perSec.published },
  acked: { label: 'Acked', colour: 'green', value: ({ perSec }) => perSec.acked },
  retried: { label: 'Retried', colour: 'red', value: ({ perSec }) => perSec.retries },
  evicted: { label: 'Evicted', colour: 'red', value: ({ perSec }) => perSec.evicted },
  depth: { label: 'Depth', colour: 'violet', value: ({ now }) => now.lag },
  visible: { label: 'Visible', colour: 'violet', value: ({ now }) => now.visible },
  inFlight: { label: 'In flight', colour: 'green', value: ({ now }) => now.inFlight },
  delayed: { label: 'Delayed', colour: 'amber', value: ({ now }) => now.delayed },
  oldest: { label: 'Oldest visible', colour: 'amber', value: ({ now }) => now.oldestVisibleAgeMs },
  messages: { label: 'Messages', colour: 'violet', value: ({ now }) => now.messages },
  stored: { label: 'Stored', colour: 'amber', value: ({ now }) => now.bytes },
  inMemory: { label: 'In memory', colour: 'green', value: ({ now }) => now.memoryBytes },
};

/** @param {Kind} kind */
export function charts(kind) {
  const { published, acked, retried, evicted, visible, inFlight, delayed, oldest, messages, stored, inMemory } = SERIES;
  const all =
    kind === 'topic'
      ? [
          chart('Rate', SCALES.rate, [published, evicted]),
          chart('Depth', SCALES.count, [messages]),
          chart('Size', SCALES.size, [stored, inMemory]),
        ]
      : [
          chart('Rate', SCALES.rate, kind === 'queue' ? [published, acked, retried] : [acked, retried]),
          chart('Depth', SCALES.count, [visible, inFlight, delayed]),
          chart('Age', SCALES.span, [oldest]),
        ];
  return {
    element: h('div', { class: 'grid' }, ...all.map(({ element }) => element)),
    show: (/** @type {Sample[]} */ samples) => all.forEach(({ show }) => show(samples)),
  };
}
