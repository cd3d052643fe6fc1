// Publishing a test message.

import { send } from './api.js';
import { SECTIONS } from './catalog.js';
import { dialog, fields } from './form.js';
import { withHeaders } from './json-text.js';
import { toast } from './parts.js';
import { HEADERS, NUMBER, SPAN } from './units.js';

/** @import { Subject } from './detail.js' */

/** @type {import('./form.js').Field[]} */
const FIELDS = [
  { name: 'body', label: 'Body', lines: 6, usual: 'Text or JSON, sent exactly as typed' },
  { name: 'headers', label: 'Headers', lines: 2, unit: HEADERS, usual: 'name: value' },
  { name: 'orderingKey', label: 'Ordering key', blank: 'None' },
  { name: 'dedupeKey', label: 'Dedupe key', blank: 'None' },
  { name: 'tenant', label: 'Tenant', blank: 'None' },
  { name: 'delayMs', label: 'Delay', unit: SPAN, blank: 'None' },
  { name: 'priority', label: 'Priority', unit: NUMBER, blank: '0 to 255' },
];

/** @param {Subject} subject */
export function publish({ name, path, changed }) {
  const message = fields(FIELDS);

  async function act() {
    const request = withHeaders({ body: '', waitMs: 0, ...message.values() });
    const { id, duplicate } = await send('POST', [...path, 'messages'], request);
    if (duplicate) toast(`Not stored: it is a duplicate of message ${id}`, 'warning');
    else toast(`Published message ${id}`);
    changed();
  }

  // A refusal may name a setting, such as the capacity.
  const named = [...FIELDS, ...SECTIONS.queue.flatMap((section) => section.fields)];
  dialog(`Publish to “${name}”`, { verb: 'Publish', act, fields: named }, message.element);
}
