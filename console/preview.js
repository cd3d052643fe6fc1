// The question before a destructive action. The server counts what would be removed, so the page guesses nothing.

import { send } from './api.js';
import { h } from './dom.js';
import { counted } from './format.js';

/** @import { Preview } from './types.js' */

/**
 * @param {string[]} path The queue, topic, group or exchange.
 * @param {'delete' | 'purge' | 'discard' | 'seek' | 'settings'} action
 * @param {object} [fields] Those of the action's own request.
 * @returns {Promise<Preview>}
 */
export function preview(path, action, fields) {
  return send('POST', [...path, 'preview', action], fields);
}

/**
 * @param {Preview} lost
 * @param {string} noun What its messages are called.
 */
export function describe(lost, noun = 'message') {
  /** @type {[number, string][]} */
  const others = [
    [lost.preparedMessages, 'prepared message'],
    [lost.groups, 'group'],
    [lost.schemas, 'schema version'],
    [lost.bindings, 'binding'],
    [lost.exchanges, 'auto-delete exchange'],
  ];
  const items = [counted(lost.messages, noun), ...others.filter(([count]) => count > 0).map((it) => counted(...it))];
  const orphans = lost.orphanedDeadLetters;
  const compactable = lost.compactableMessages;
  const lines = [
    (lost.messages > 0 || compactable === 0) &&
      `This removes ${lost.isEstimate ? 'about ' : ''}${items.join(', ')}. It cannot be undone.`,
    ...lost.unsettled.map(({ group, messages }) => `Group “${group}” loses ${counted(messages, 'unsettled message')}.`),
    compactable > 0 &&
      `Compaction will go through ${counted(compactable, 'message')}, and keep only the latest one for each key.`,
    orphans > 0 &&
      `${counted(orphans, 'dead letter')} will stay in the dead-letter queue, but can no longer be replayed.`,
  ];
  return lines.map((line) => line && h('p', {}, line));
}
