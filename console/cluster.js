// The nodes of a cluster: their roles, how far each lags, and the failovers that this page has seen.

import { get } from './api.js';
import { h, update } from './dom.js';
import { count, size, time } from './format.js';
import { panel } from './panel.js';
import { badge, blank, heading, tile } from './parts.js';
import { table } from './table.js';

/** @import { Cluster, ClusterNode } from './types.js' */

/** A standby that lacks more than this is shown as catching up. */
const CAUGHT_UP_BYTES = 4 << 20;
const MAX_CLOCK_OFFSET_MS = 1000;

const ROLES = /** @type {const} */ ({
  primary: ['Primary', 'good'],
  standby: ['Standby', undefined],
  learner: ['Learner', 'warn'],
  unreachable: ['Unreachable', 'bad'],
});

/** @param {ClusterNode} node */
function remarks({ role, lagBytes, clockOffsetMs = 0, usersDiffer }) {
  const isCatchingUp = role === 'learner' || (role === 'standby' && lagBytes > CAUGHT_UP_BYTES);
  return h(
    'div',
    { class: 'row' },
    isCatchingUp && badge('Catching up', 'warn'),
    usersDiffer && badge('Different users file', 'warn'),
    Math.abs(clockOffsetMs) > MAX_CLOCK_OFFSET_MS && badge(`Clock is off by ${count(clockOffsetMs)} ms`, 'warn'),
  );
}

/** @type {import('./table.js').Column<ClusterNode>[]} */
const COLUMNS = [
  { title: 'Peer address', cell: ({ peer }) => h('strong', { class: 'name' }, peer) },
  { title: 'Role', cell: ({ role }) => badge(ROLES[role][0], ROLES[role][1]) },
  { title: 'Id', look: 'minor', cell: ({ id }) => id },
  { title: 'Version', look: 'minor', cell: ({ version }) => version ?? '–' },
  { title: 'Warnings', cell: remarks },
  { title: 'Lag', look: 'number', cell: ({ lagBytes }) => size(lagBytes) },
];

/**
 * @param {Cluster} cluster
 * @param {number | undefined} electedAtMs When this page saw the epoch change.
 */
function tilesOf({ role, nodes, epoch }, electedAtMs) {
  const primary = nodes.find((node) => node.role === 'primary');
  const voters = nodes.filter((node) => node.role !== 'learner');
  const reachable = voters.filter((node) => node.role !== 'unreachable').length;
  const spare = reachable - Math.floor(voters.length / 2) - 1;
  const safety =
    spare < 0
      ? badge('No majority', 'bad')
      : badge(spare ? `Can lose ${spare} more` : 'Cannot lose another node', spare ? 'good' : 'warn');
  return [
    tile('Primary', primary?.peer ?? 'None', `This page is served by a ${role}`),
    tile('Reachable voters', `${reachable} of ${voters.length}`, safety),
    tile('Epoch', count(epoch ?? 0), electedAtMs ? `Failover at ${time(electedAtMs)}` : 'Increases with each election'),
  ];
}

/** @param {AbortSignal} signal */
export function clusterPage(signal) {
  const tiles = h('div', { class: 'card tiles' });
  const nodes = table('Nodes', COLUMNS, ({ id }) => id);
  const listed = h('div', { class: 'card' }, nodes.element);
  const lone = blank(
    'server',
    'This is a standalone broker',
    'A cluster of three nodes can survive the loss of one machine.',
  );
  /** @type {number | undefined} */
  let epoch;
  /** @type {number | undefined} */
  let electedAtMs;

  /** @param {AbortSignal} signal */
  async function read(signal) {
    /** @type {Cluster} */
    const cluster = await get(['cluster'], {}, { signal });
    if (epoch !== undefined && cluster.epoch !== epoch) electedAtMs = Date.now();
    epoch = cluster.epoch;
    lone.hidden = cluster.nodes.length > 0;
    tiles.hidden = listed.hidden = !lone.hidden;
    nodes.show(cluster.nodes);
    update(tiles, ...tilesOf(cluster, electedAtMs));
  }

  const below = 'Every node stores all the data. The primary serves the clients.';
  return [heading('Cluster', { below }), panel({ signal, read }, tiles, listed, lone).element];
}
