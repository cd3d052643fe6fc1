import assert from 'node:assert/strict';
import { scenario } from './rig.js';

scenario('a queue is created, published to, paused, purged and deleted', async (rig) => {
  const { page, broker, open, press, fill, confirm, follow, see, role, expectFailed } = rig;
  await open();
  await press('Create a queue');
  await fill('Name', 'jobs');
  await page.getByRole('dialog').getByText('Settings').click();
  await fill('Lease', '1.5m');
  await confirm('Create');
  assert.equal((await broker.get('queues/jobs')).leaseMs, 90_000);

  await follow('Messages');
  await see('No messages');
  await press('Publish');
  await fill('Body', 'hello');
  await fill('Headers', 'link: urn:a');
  await fill('Ordering key', 'user-7');
  await confirm('Publish');
  await see('hello');
  const [{ body, headers, orderingKey }] = (await broker.get('queues/jobs/messages')).messages;
  assert.deepEqual([body, headers, orderingKey], ['hello', { link: 'urn:a' }, 'user-7']);

  for (const [verb, undo, paused] of [
    ['Pause', 'Resume', true],
    ['Resume', 'Pause', false],
  ]) {
    await press(verb);
    await role('button', undo).waitFor();
    assert.equal((await broker.get('queues/jobs')).paused, paused);
  }

  await follow('Settings');
  await press('Purge…');
  await see('This removes 1 message.');
  await confirm('Purge');
  assert.deepEqual(await broker.bodies('queues/jobs/messages'), []);
  // A reading may fall between the deletion and its reply.
  expectFailed('404');
  await press('Delete…');
  await confirm('Delete');
  await see('No queues yet');
});

scenario('saving sends only what was edited, and asks before what may drop messages', async (rig) => {
  const { broker, open, fill, press, confirm, see, expectFailed } = rig;
  await broker.put('queues/jobs', { backoff: { factor: 3 } });
  await open('queues/jobs/settings');
  await fill('Partitions', '0');
  expectFailed('400');
  await press('Save changes');
  await see('Partitions is 0');

  await fill('Partitions', '1');
  await fill('Max attempts', '');
  await fill('First wait', '250ms');
  await fill('Max age', '2h');
  await broker.put('queues/jobs', { leaseMs: 7000 });
  await press('Save changes');
  await see('expire immediately');
  await confirm('Save');
  const { maxAttempts, maxAgeMs, leaseMs, backoff } = await broker.get('queues/jobs');
  assert.deepEqual(
    [maxAttempts, maxAgeMs, leaseMs, backoff.initialMs, backoff.factor],
    [null, 7_200_000, 7000, 250, 3],
  );
});

scenario('a topic gains a group, and is not created twice', async (rig) => {
  const { broker, open, press, fill, choose, confirm, follow, see, role } = rig;
  await broker.put('topics/orders', { partitions: 2 });
  await broker.post('topics/orders/messages', { body: 'in the second', partition: 1 });
  await open('topics');
  await press('New topic');
  await fill('Name', 'orders');
  await press('Create');
  await see('“orders” already exists');
  await confirm('Cancel');

  await follow('orders');
  await press('Create a group');
  await fill('Name', 'billing');
  await confirm('Create');
  await role('heading', 'billing').waitFor();
  assert.deepEqual(await broker.names('topics/orders/groups'), ['billing']);

  await open('topics/orders/messages');
  await choose('Partition', '1');
  await see('in the second');
});

scenario('prepared transactions are committed and rolled back', async ({ page, broker, open, role, confirm, see }) => {
  await broker.put('queues/jobs');
  const decisions = { kept: 'Commit', dropped: 'Roll back' };
  for (const body of Object.keys(decisions)) {
    await broker.put(`transactions/${body}`, { publishes: [{ queue: 'jobs', messages: [{ body }] }] });
  }
  await open('transactions');
  for (const [id, verb] of Object.entries(decisions)) {
    await role('button', `${verb}…`, page.getByRole('row', { name: id })).click();
    await confirm(verb);
  }
  await see('No prepared transactions');
  assert.deepEqual(await broker.bodies('queues/jobs/messages'), ['kept']);
});
