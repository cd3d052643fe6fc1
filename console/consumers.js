// The connections that receive from a queue, topic or group.

import { get, send } from './api.js';
import { clientCell, closer, connectionList } from './connections.js';
import { shortList } from './listing.js';
import { blank, textOrDash } from './parts.js';
import { may, mayWatchAll } from './rights.js';

/** @import { View } from './detail.js' */
/** @import { Consumer } from './types.js' */

/** @type {View} */
export function consumers({ kind, name, topic, signal }) {
  const group = { queue: 'default', group: name, topic: undefined }[kind];
  const empty = blank('connection', 'No consumers', `No client is consuming from this ${kind}.`);
  if (mayWatchAll()) return { elements: [connectionList(signal, empty, { topic, group }).element] };

  // A right on this name alone shows who its consumers are, and not what else they do.
  const path = ['topics', topic];
  const list = shortList({
    label: 'Consumers',
    signal,
    async read(signal) {
      /** @type {{consumers: Consumer[]}} */
      const reply = await get([...path, 'consumers'], {}, { signal });
      return reply.consumers.filter((it) => it.group === (group ?? it.group));
    },
    keyOf: (it) => JSON.stringify([it.connection, it.group]),
    columns: [
      { title: 'Client', cell: (it) => clientCell({ ...it, id: it.connection }) },
      { title: 'User', cell: ({ user }) => textOrDash(user) },
      { title: 'Group', look: 'minor', cell: (it) => textOrDash(it.group) },
      {
        title: '',
        look: 'number',
        cell: ({ connection }) =>
          may('admin', topic) && closer(connection, () => send('POST', [...path, 'disconnect'], { connection })),
      },
    ],
    empty,
  });
  return { elements: [list.element] };
}
