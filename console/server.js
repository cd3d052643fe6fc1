// The server as a whole, and the load on each of its cores.

import { get } from './api.js';
import { chart } from './chart.js';
import { h, update } from './dom.js';
import { count, percent, size, span } from './format.js';
import { record } from './history.js';
import { panel } from './panel.js';
import { badge, facts, heading, tile } from './parts.js';

/** @import { Series } from './chart.js' */
/** @import { Server, Shard } from './types.js' */

/** @type {Series} */
const BUSY = {
  label: 'Busy',
  colour: 'blue',
  value: ({ perSec }) => perSec.busyUs && Math.min(1, perSec.busyUs / 1e6),
};

/** @param {Shard} shard */
function shardCard({ shard, core }) {
  const load = chart(`Core ${core} · shard ${shard}`, { format: percent, top: () => 1 }, [BUSY]);
  const figures = load.element.appendChild(h('div', { class: 'figures' }));
  return {
    element: load.element,
    /** @param {Shard} now */
    show(now) {
      const { partitions, memoryBytes = 0, stalls = 0 } = now;
      load.show(record(['shards', String(shard)], now));
      update(
        figures,
        facts([
          ['Partitions', count(partitions)],
          ['Memory', size(memoryBytes)],
          ['Stalls', count(stalls)],
        ]),
      );
    },
  };
}

/** @param {Server} server */
function tilesOf({ version, uptimeMs, memory: { usedBytes, budgetBytes }, diskFull, shards }) {
  const meter = h('meter', { value: usedBytes / budgetBytes, high: 0.9, optimum: 0, 'aria-label': 'Memory in use' });
  return [
    tile('Uptime', span(uptimeMs), `Version ${version}`),
    tile('Memory', `${size(usedBytes)} of ${size(budgetBytes)}`, meter),
    tile('Partitions', count(shards.reduce((sum, shard) => sum + shard.partitions, 0)), 'Across all cores'),
    tile(
      'Disk',
      diskFull ? 'Full' : 'Not full',
      diskFull ? badge('Refusing publishes', 'bad') : badge('Accepting publishes', 'good'),
    ),
  ];
}

/** @param {AbortSignal} signal */
export function serverPage(signal) {
  const [tiles, grid] = [h('div', { class: 'card tiles' }), h('div', { class: 'grid' })];
  /** @type {ReturnType<typeof shardCard>[]} */
  let cards = [];

  /** @param {AbortSignal} signal */
  async function read(signal) {
    /** @type {Server} */
    const server = await get(['server'], {}, { signal });
    if (cards.length !== server.shards.length) {
      cards = server.shards.map(shardCard);
      grid.replaceChildren(...cards.map(({ element }) => element));
    }
    server.shards.forEach((shard, index) => cards[index].show(shard));
    update(tiles, ...tilesOf(server));
  }

  const below = 'Each core runs one shard, and each shard manages its own partitions.';
  return [heading('Server', { below }), panel({ signal, read }, tiles, grid).element];
}
