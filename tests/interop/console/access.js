import assert from 'node:assert/strict';
import { scenario } from './rig.js';

/** Restarts the broker with a user of these rights, and signs in at `path`. Returns a second user's secret. */
async function signInWith({ broker, open, signIn, expectFailed }, path, ...rights) {
  await broker.stop();
  const secret = broker.addUser('ann', ...rights);
  const worker = broker.addUser('worker', '--consume', '*');
  await broker.start();
  expectFailed('401');
  await open(path);
  await signIn('ann', secret);
  return worker;
}

scenario('a user signs in, is offered only what is allowed, and signs out', async (rig) => {
  const { page, broker, open, fill, press, see, listed, role, expectFailed } = rig;
  await broker.put('queues/jobs');
  await broker.put('queues/payroll');
  await broker.stop();
  const secret = broker.addUser('zoë', '--publish', 'jobs');
  await broker.start();
  expectFailed('401', '403');

  await open('queues/jobs');
  await fill('Name', 'zoë');
  await fill('Secret', 'wrong');
  await press('Sign in');
  await see('The name or secret is incorrect');
  await fill('Secret', secret);
  await press('Sign in');
  await role('region', 'Depth').waitFor();

  await listed('main button', ['Publish']);
  await listed('.tabs a', ['Overview', 'Offsets', 'Schemas', 'Settings']);
  assert.equal(await role('link', 'Connections').count(), 0);
  await open('queues/jobs/dead-letters');
  await see('You do not have the required right');

  await open();
  await page.reload();
  await role('link', 'jobs').waitFor();
  assert.deepEqual(await page.locator('tbody a').allTextContents(), ['jobs']);
  await press('Sign out zoë');
  await see('Sign in to Tolva');
  assert.equal(await page.evaluate(() => sessionStorage.length + localStorage.length), 0);
});

scenario('a monitor sees stats and connections, and no message and no action', async (rig) => {
  const { page, broker, open, see, listed, row, role, field } = rig;
  await broker.put('queues/jobs');
  await broker.deadLetter('queues/jobs', { body: 'secret' }, 'failed');
  await broker.put('exchanges/x');
  await broker.post('exchanges/x/bindings', { queue: 'jobs' });
  await broker.put('policies/p', { pattern: 'z*', settings: { maxMessages: 5 } });
  await signInWith(rig, 'queues', '--monitor', '*');
  await row('jobs').locator('.badge', { hasText: '1' }).waitFor();
  assert.equal(await role('link', '1 dead letter of jobs').count(), 0);

  const pages = {
    queues: 'jobs.dlq',
    'queues/jobs': 'Totals since creation',
    'queues/jobs/offsets': 'Committed',
    'queues/jobs/schemas': 'No schema',
    'topics/jobs': 'default',
    connections: 'In flight',
    'exchanges/x': 'Destination',
    policies: 'Max messages',
    tasks: 'No tasks',
    'queues/jobs/settings': 'Backoff',
  };
  for (const [path, text] of Object.entries(pages)) {
    await open(path);
    await see(text);
    assert.deepEqual(await page.locator('main button:visible').allTextContents(), [], path);
  }
  assert.ok(await field('Lease').isDisabled());
  await listed('.tabs a', ['Overview', 'Consumers', 'Offsets', 'Schemas', 'Settings']);
});

scenario('actions follow the patterns of each right', async (rig) => {
  const { page, broker, open, role, row, confirm, see } = rig;
  for (const queue of ['eu.mail.out', 'eu.mail']) await broker.put(`queues/${queue}`);
  const secret = await signInWith(rig, 'queues/eu.mail/messages', '--consume', 'eu.*', '--admin', '*.mail.*');
  await see('No messages');
  assert.deepEqual(await page.locator('main button:visible').allTextContents(), ['Export…', 'Refresh']);

  broker.startWorker('eu.mail.out', secret);
  await open('queues/eu.mail.out/consumers');
  await role('button', 'Pause').waitFor();
  await role('button', 'Close…', row('worker')).click();
  await confirm('Close');
  await see('Closed connection');
});

scenario('a user who is shut out of the default namespace lands in their own', async (rig) => {
  await rig.broker.put('queues/jobs?namespace=shop');
  await signInWith(rig, 'queues', '--admin', '*', '--namespace', 'shop');
  await rig.role('link', 'Namespace shop').waitFor();
  await rig.role('link', 'jobs').waitFor();
});
