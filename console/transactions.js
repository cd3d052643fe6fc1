// Prepared transactions, and deciding one whose producer never will.

import { send } from './api.js';
import { h } from './dom.js';
import { dialog } from './form.js';
import { ago, counted, time } from './format.js';
import { listing } from './listing.js';
import { blank, button, heading, textOrDash, toast } from './parts.js';

/** @import { Transaction } from './types.js' */

const DECISIONS = {
  commit: { verb: 'Commit', done: 'Committed', messages: 'delivers', acks: 'applies' },
  rollback: { verb: 'Roll back', done: 'Rolled back', messages: 'drops', acks: 'undoes' },
};

/** @param {AbortSignal} signal */
export function transactionsPage(signal) {
  /**
   * @param {Transaction} transaction
   * @param {keyof typeof DECISIONS} decision
   */
  function decider({ transactionId: id, user, messageCount }, decision) {
    const { verb, done, messages, acks } = DECISIONS[decision];
    async function act() {
      await send('POST', ['transactions', id, decision], { user });
      toast(`${done} “${id}”`);
      list.refresh();
    }
    const effect = `This ${messages} its ${counted(messageCount, 'message')}, and ${acks} its acks.`;
    const text = `${effect} This cannot be undone, so check the producer’s database first.`;
    return button(`${verb}…`, () => dialog(`${verb} “${id}”?`, { verb, act, isDestructive: true }, h('p', {}, text)));
  }

  /** @type {import('./table.js').Column<Transaction>[]} */
  const columns = [
    { title: 'Id', cell: ({ transactionId }) => h('strong', { class: 'name' }, transactionId) },
    { title: 'User', cell: ({ user }) => textOrDash(user) },
    { title: 'Publishes to', look: 'minor', cell: ({ publishesTo }) => textOrDash(publishesTo.join(', ')) },
    { title: 'Acks on', look: 'minor', cell: ({ acksOn }) => textOrDash(acksOn.join(', ')) },
    { title: 'Prepared', look: 'number', cell: ({ sinceMs }) => h('time', { title: time(sinceMs) }, ago(sinceMs)) },
    {
      title: 'Decide',
      look: 'number',
      cell: (row) => h('div', { class: 'row decide' }, decider(row, 'commit'), decider(row, 'rollback')),
    },
  ];
  const list = listing({
    path: ['transactions'],
    signal,
    columns,
    prefixOf: (/** @type {Transaction} */ { transactionId }) => transactionId,
    // Several users can have the same id.
    keyOf: ({ transactionId, user }) => JSON.stringify([transactionId, user]),
    rowsOf: (items) => items,
    empty: blank(
      'done',
      'No prepared transactions',
      'A prepared transaction appears here until it is committed or rolled back.',
    ),
  });
  const below =
    'Prepared transactions that are waiting for their producers. Tolva never commits or rolls back a prepared transaction by itself.';
  return [heading('Transactions', { below }), list.element];
}
