import assert from 'node:assert/strict';
import { batch } from './broker.js';
import { scenario } from './rig.js';

/** The group `default` has settled everything, and the group `audit` has 200 messages left. */
async function withTwoGroups(broker) {
  await broker.put('queues/orders');
  await broker.put('topics/orders/groups/audit');
  await broker.post('topics/orders/messages', batch(200));
  await broker.post('queues/orders/purge');
}

scenario('a queue with a second group shows it, and Delete counts its messages', async (rig) => {
  const { page, broker, open, press, confirm, follow, see, role } = rig;
  await withTwoGroups(broker);
  await open('topics');
  await page.getByRole('row', { name: 'orders' }).getByText('Topic', { exact: true }).waitFor();
  await open('queues');
  await follow('Topic with 2 groups');
  await role('link', 'audit').waitFor();

  for (const list of ['queues', 'topics']) {
    await open(`${list}/orders/settings`);
    await page.locator('.trail').getByText(list).waitFor();
    await press('Delete…');
    await see('This removes 200 messages, 2 groups.');
    await see('Group “audit” loses 200 unsettled messages.');
    await confirm('Cancel');
  }
  await press('Purge…');
  await see('This removes 200 messages.');
  await confirm('Cancel');

  await open('queues/orders/settings');
  await page.locator('.trail').getByText('Queues').waitFor();
  await press('Purge…');
  await see('This removes 0 messages.');
  await confirm('Purge');
  assert.equal((await broker.get('topics/orders/groups/audit')).stats.lag, 200);
});

scenario('Delete counts schemas, bindings, prepared messages and dead letters', async (rig) => {
  const { broker, open, press, see } = rig;
  await broker.put('queues/jobs');
  await broker.deadLetter('queues/jobs', { body: 'x' }, 'failed');
  await broker.put('transactions/t', { publishes: [{ queue: 'jobs', ...batch(3) }] });
  await broker.post('queues/jobs/schemas', { format: 'jsonSchema', schema: {} });
  await broker.put('exchanges/x');
  await broker.post('exchanges/x/bindings', { queue: 'jobs' });
  await open('queues/jobs/settings');
  await press('Delete…');
  await see('This removes 0 messages, 3 prepared messages, 1 schema version, 1 binding.');
  await see('1 dead letter will stay in the dead-letter queue');

  await open('transactions');
  await press('Roll back…');
  await see('This drops its 3 messages');
});

scenario('Discard all counts the queue’s own dead letters, and spares one that comes later', async (rig) => {
  const { broker, open, press, confirm, see } = rig;
  for (const queue of ['jobs', 'mail']) await broker.put(`queues/${queue}`, { deadLetter: 'shared' });
  for (const queue of ['jobs', 'mail', 'jobs']) await broker.deadLetter(`queues/${queue}`, { body: 'old' }, 'failed');
  await open('queues/jobs/dead-letters');
  await press('Discard all…');
  await see('This removes 2 dead letters.');
  await broker.deadLetter('queues/jobs', { body: 'new' }, 'failed');
  await confirm('Discard');
  assert.deepEqual(await broker.bodies('queues/shared/messages'), ['old', 'new']);
});

scenario('a lower capacity and a first group that starts late say what they remove', async (rig) => {
  const { page, broker, open, press, fill, confirm, see, role } = rig;
  await broker.put('topics/log', { overflow: 'dropOldest' });
  await broker.post('topics/log/messages', batch(50));
  await open('topics/log/settings');
  await fill('Max messages', '20');
  await press('Save changes');
  await see('This removes about 30 messages.');
  await confirm('Cancel');

  await open('topics/log');
  await press('Create a group');
  await fill('Name', 'late');
  await page.getByLabel('Start from').selectOption('latest');
  await press('Create');
  await see('This removes 50 messages.');
  assert.deepEqual(await broker.names('topics/log/groups'), []);
  await confirm('Create and remove');
  await role('heading', 'late').waitFor();
  assert.equal((await broker.get('topics/log')).stats.messages, 0);
});

scenario('rolling back drops the transaction in the row, though other users have the same id', async (rig) => {
  const { page, broker, open, signIn, confirm, see, role, expectFailed } = rig;
  await broker.put('queues/jobs');
  await broker.stop();
  const secrets = {
    shop: broker.addUser('shop', '--publish', '*'),
    ops: broker.addUser('ops', '--publish', '*', '--admin', '*'),
  };
  await broker.start();
  for (const [user, count] of Object.entries({ shop: 2, ops: 5 })) {
    broker.headers = { authorization: `Bearer ${secrets[user]}` };
    await broker.put('transactions/t', { publishes: [{ queue: 'jobs', ...batch(count) }] });
  }
  expectFailed('401');
  await open('transactions');
  await signIn('ops', secrets.ops);
  await role('button', 'Roll back…', page.getByRole('row', { name: 'shop' })).click();
  await see('This drops its 2 messages');
  await confirm('Roll back');
  const left = (await broker.get('transactions')).transactions.map(({ user }) => user);
  assert.deepEqual(left, ['ops']);
});
