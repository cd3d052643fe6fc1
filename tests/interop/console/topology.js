import assert from 'node:assert/strict';
import { scenario } from './rig.js';

scenario('an exchange is created, bound, tested, unbound and deleted', async (rig) => {
  const { page, broker, open, press, fill, choose, confirm, see, listed, expectFailed } = rig;
  await broker.put('queues/shipping');
  await open('exchanges');
  await press('New exchange');
  await fill('Name', 'events');
  await choose('Type', 'topic');
  await confirm('Create');
  await press('Add a binding');
  await fill('Name', 'shipping');
  await fill('Pattern', 'order.*.paid');
  await confirm('Bind');
  await page.getByRole('cell', { name: 'order.*.paid' }).waitFor();

  await fill('Routing key', 'order.eu.paid');
  await press('Test');
  await listed('[role=status] a', ['shipping']);
  await fill('Routing key', 'order.eu.lost');
  await press('Test');
  await see('Unroutable');
  assert.deepEqual(await broker.bodies('queues/shipping/messages'), []);

  await press('Settings…');
  await fill('Alternate exchange', 'unrouted');
  await confirm('Save');
  await see('Alternate: unrouted');
  await press('Unbind…');
  await confirm('Unbind');
  await see('No bindings yet');
  expectFailed('404');
  await press('Delete…');
  await confirm('Delete');
  await see('No exchanges yet');
});

scenario('a headers exchange tells a number from text', async (rig) => {
  const { page, broker, open, press, fill, confirm, see } = rig;
  await broker.put('queues/reports');
  await broker.put('exchanges/x', { type: 'headers' });
  await open('exchanges/x');
  await press('Add a binding');
  await fill('Name', 'reports');
  await page.getByRole('dialog').getByLabel('Headers').fill('level: 1\nformat: null');
  await confirm('Bind');
  await fill('Headers', 'level: "1"\nformat: pdf');
  await press('Test');
  await see('Unroutable');
  await fill('Headers', 'level: 1\nformat: pdf');
  await press('Test');
  await see('Reaches 1 destination');
});

scenario('a schema is added, refuses a body, and is deleted', async (rig) => {
  const { broker, open, press, fill, confirm, see } = rig;
  await broker.put('queues/jobs');
  await open('queues/jobs/schemas');
  await press('Add a version');
  await fill('Schema', '{"type":"object"}');
  await confirm('Add');
  await see('"type": "object"');
  await assert.rejects(broker.post('queues/jobs/messages', { body: '[]' }));
  await press('Delete…');
  await confirm('Delete');
  await see('No schema');
});

scenario('a policy is made, edited and deleted, and a queue says that it is overridden', async (rig) => {
  const { broker, open, press, fill, confirm, see } = rig;
  await broker.put('queues/mail.out');
  await open('policies');
  await press('New policy');
  await fill('Name', 'mail');
  await fill('Pattern', 'mail.*');
  await fill('Lease', '2m');
  await fill('Max attempts', '9');
  await confirm('Save');

  await press('Edit…');
  await fill('Max attempts', '');
  await broker.put('policies/mail', { pattern: 'mail.*', settings: { leaseMs: 7000, maxAttempts: 9, maxBytes: null } });
  await confirm('Save');
  assert.deepEqual((await broker.get('policies/mail')).settings, { leaseMs: 7000, maxBytes: null });

  await open('queues/mail.out/settings');
  await see('The policy “mail” overrides');
  await fill('Lease', '1s');
  await press('Save changes');
  await see('Saved, but a policy overrides');
  await open('policies');
  await press('Delete…');
  await confirm('Delete');
  await see('No policies yet');
});

scenario('definitions are exported, and applied only after a dry run', async (rig) => {
  const { broker, open, press, upload, download, confirm, see, row, role, expectFailed } = rig;
  await broker.put('queues/jobs', { leaseMs: 7000 });
  await open('definitions');
  const file = await download('Download');
  await broker.put('queues/jobs', { leaseMs: 1000 });
  await broker.put('queues/extra');
  await broker.post('queues/extra/messages', { body: 'x' });
  async function dryRun(text) {
    await upload(text);
    await rig.page.waitForFunction(
      (end) => document.querySelector('textarea').value.trim().endsWith(end),
      text.trim().at(-1),
    );
    await press('Show the changes');
  }

  expectFailed('400');
  await dryRun('{\r\n"queues": [\r\n{"name": }]');
  await see('line 3');
  await role('checkbox', 'Delete everything that is not in the file').check();
  await dryRun(`\ufeff${file.replaceAll('\n', '\r\n')}`);
  await row('jobs').getByText('leaseMs: 1000 → 7000').waitFor();
  await row('extra').getByText('Removes 1 message').waitFor();
  assert.deepEqual(await broker.names('queues'), ['extra', 'jobs']);
  await press('Apply…');
  await confirm('Apply');
  assert.deepEqual(await broker.names('queues'), ['jobs']);
  await press('Show the changes');
  await see('Nothing to change');
});
