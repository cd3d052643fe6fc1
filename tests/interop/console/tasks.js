import assert from 'node:assert/strict';
import { batch } from './broker.js';
import { scenario } from './rig.js';

const statesOf = async (broker) => (await broker.get('tasks')).tasks.map(({ state }) => state);

scenario('a running replay is stopped from its dialog', async ({ broker, open, press, fill, confirm, see }) => {
  await broker.put('queues/jobs');
  await broker.post('queues/jobs/messages', batch(200));
  for (let left = 200; left;) left -= (await broker.fail('queues/jobs', left, { permanent: true })).length;
  await broker.reaches('queues/jobs', 'deadLetters', 200);

  await open('queues/jobs/dead-letters');
  await press('Replay all…');
  await fill('Messages per second', '1');
  await press('Replay');
  await see(/^[1-9]\d* of 200/);
  await confirm('Stop');
  await see('and then stopped');
  assert.deepEqual(await statesOf(broker), ['stopped']);
});

scenario('a move goes on in the background, and is stopped under Tasks', async (rig) => {
  const { page, broker, open, press, fill, confirm, follow, see, row } = rig;
  for (const queue of ['jobs', 'later']) await broker.put(`queues/${queue}`);
  await broker.post('queues/jobs/messages', { body: 'this one' });
  await broker.post('queues/jobs/messages', batch(200));

  await open('queues/jobs/messages');
  await page.getByText('this one').click();
  await press('Move…');
  await fill('To queue or topic', 'later');
  await press('Move');
  await see('Moved 1 message');
  assert.deepEqual(await broker.bodies('queues/later/messages'), ['this one']);

  await press('Move all…');
  await fill('To queue or topic', 'later');
  await fill('Messages per second', '1');
  await press('Move');
  await confirm('Run in the background');
  await see('The move continues in the background');
  await follow('Tasks');
  await row('Running').getByText('of 200').waitFor();
  await press('Stop');
  await row('Stopped').waitFor();
  assert.deepEqual(await statesOf(broker), ['stopped', 'finished']);
});

scenario('letters that went through a dead-letter exchange are replayed', async (rig) => {
  const { broker, open, press, see } = rig;
  await broker.put('queues/parked');
  await broker.put('exchanges/failed', { type: 'fanout' });
  await broker.post('exchanges/failed/bindings', { queue: 'parked' });
  await broker.put('queues/jobs', { deadLetter: null, deadLetterExchange: { name: 'failed' } });
  await broker.deadLetter('queues/jobs', { body: 'again' }, 'timed out');
  await open('queues/jobs/dead-letters');
  await press('Replay all…');
  await press('Replay');
  await see('Replayed 1 dead letter');
  assert.deepEqual(await broker.bodies('queues/jobs/messages'), ['again']);
});

scenario('a dead-letter queue is moved back to its sources', async ({ broker, open, press, see }) => {
  for (const queue of ['jobs', 'mail']) {
    await broker.put(`queues/${queue}`, { deadLetter: 'shared' });
    await broker.deadLetter(`queues/${queue}`, { body: queue }, 'failed');
  }
  await open('queues/shared/messages');
  await press('Move all…');
  await press('Move');
  await see('Moved 2 messages');
  assert.deepEqual(await broker.bodies('queues/mail/messages'), ['mail']);
});

scenario('a dialog cannot be cancelled while its request is under way', async (rig) => {
  const { page, broker, open, press, see, role } = rig;
  await broker.put('queues/jobs');
  const sent = new Promise((resolve) => page.route('**/jobs/purge', resolve));
  await open('queues/jobs/settings');
  await press('Purge…');
  await press('Purge');
  const request = await sent;
  await page.keyboard.press('Escape');
  assert.ok(await role('button', 'Cancel').isDisabled());
  await request.continue();
  await see('Purged 0 messages');
});
