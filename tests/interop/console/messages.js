import assert from 'node:assert/strict';
import { batch } from './broker.js';
import { scenario } from './rig.js';

const BODIES = '.gist code';

scenario('messages show their states, and are made due and cancelled', async (rig) => {
  const { page, broker, open, press, confirm, see, listed } = rig;
  await broker.put('queues/jobs', { backoff: { stepsMs: [3_600_000] } });
  await broker.post('queues/jobs/messages', { body: 'retrying' });
  await broker.fail('queues/jobs', 1, { reason: 'timed out' });
  const messages = [{ body: 'held', orderingKey: 'k' }, { body: 'behind', orderingKey: 'k' }, { body: 'free' }];
  await broker.post('queues/jobs/messages', { messages });
  await broker.holdOne('queues/jobs');
  const states = 'summary > .badge';

  await open('queues/jobs/messages');
  await listed(states, ['Delayed', 'Leased', 'Blocked', 'Ready']);
  await page.getByText('retrying').click();
  await see('timed out');
  await press('Make due now');
  await listed(states, ['Ready', 'Leased', 'Blocked', 'Ready']);
  await page.getByText('behind').click();
  await press('Cancel message…');
  await confirm('Cancel message');
  await listed(BODIES, ['retrying', 'held', 'free']);
});

scenario('a message deep in a backlog is found by id, key or header', async (rig) => {
  const { broker, open, fill, see, listed, expectFailed } = rig;
  await broker.put('queues/jobs', { durability: 'memory' });
  for (let left = 12; left; left--) await broker.post('queues/jobs/messages', batch(1000));
  const send = (message) => broker.post('queues/jobs/messages', message);
  const { id } = await send({ body: 'by id', headers: { trace: 'other' } });
  await send({ body: 'by key', orderingKey: 'user-7' });
  await send({ body: 'by header', headers: { trace: 'urn:a' } });
  expectFailed('400');

  await open('queues/jobs/messages');
  for (const [label, text, bodies] of [
    ['Find by id', id, ['by id']],
    ['Find by key', 'user-7', ['by key']],
    ['Find by header', 'trace: urn:a', ['by header']],
    ['Find by header', 'trace', ['by id', 'by header']],
  ]) {
    await fill(label, text);
    await listed(BODIES, bodies);
    await fill(label, '');
  }
  await fill('Find by id', 'nonsense');
  await see('No such message');
  await fill('Find by id', id);
  await listed(BODIES, ['by id']);
});

scenario('a stream is read from an offset or a time, and its group seeks', async (rig) => {
  const { broker, open, fill, choose, press, confirm, see, listed } = rig;
  const group = 'topics/log/groups/audit';
  await broker.put('topics/log', { retention: 'limits' });
  await broker.put(group);
  await broker.post('topics/log/messages', { messages: [...'abcd'].map((body) => ({ body })) });

  await open('topics/log/messages');
  await choose('Start from', 'An offset');
  await fill('Offset', '2');
  await listed(BODIES, ['c', 'd']);
  await choose('Start from', 'A time');
  await fill('Local time', '2999-01-01T00:00');
  await see('The last offset is 3');
  await fill('Local time', '2001-01-01T00:00');
  await listed(BODIES, [...'abcd']);

  await open(`${group}/offsets`);
  await listed('td', ['0', '0', '4', '4']);
  await press('Seek…');
  await choose('Seek to', 'An offset');
  await fill('Offset', '3');
  await press('Review');
  await see('skips 3 unsettled messages');
  await confirm('Seek');
  await listed('td', ['0', '3', '4', '1']);
  await press('Seek…');
  await press('Review');
  await confirm('Seek');
  await listed('td', ['0', '0', '4', '4']);
});

scenario('an export is imported exactly, as Windows saves it', async (rig) => {
  const { broker, open, press, upload, download, confirm, see, role } = rig;
  for (const queue of ['from', 'to']) await broker.put(`queues/${queue}`);
  const headers = '{"id":9007199254740993,"ratio":1.0,"via":"a","via":"b"}';
  const body = `{"body":"}\\\\\\"{ é","orderingKey":"k","headers":${headers}}`;
  assert.ok((await fetch(`${broker.url}/v1/queues/from/messages`, { method: 'POST', body })).ok);
  await broker.post('queues/from/messages', batch(700));
  async function exported(queue) {
    await open(`queues/${queue}/messages`);
    await role('heading', queue).waitFor();
    await press('Export…');
    return download('Export');
  }

  const file = await exported('from');
  assert.match(file, /\["id",9007199254740993\],\["ratio",1.0\],\["via","a"\],\["via","b"\]/);
  await open('queues/to/messages');
  await role('heading', 'to').waitFor();
  await press('Import…');
  await upload(`\ufeff${file.replaceAll('\n', '\r\n\r\n')}`);
  await confirm('Import');
  await see('Imported 701 messages');
  assert.equal(await exported('to'), file);
});

scenario('an import names the line that is wrong, and Cancel stops one', async (rig) => {
  const { broker, open, press, fill, upload, confirm, see, expectFailed } = rig;
  await broker.put('queues/jobs');
  await open('queues/jobs/messages');
  await press('Import…');
  await upload('{"body":"a"}\n\n{"body":"cut sh');
  await press('Import');
  await see('Line 3 is not a JSON object, so nothing was imported');
  expectFailed('400');
  await upload('{"body":"a"}\n\n{"bodi":"b"}');
  await press('Import');
  await see(/Line 3: .*bodi.* Nothing was imported/);

  await upload('{"body":"a"}\n'.repeat(50));
  await fill('Messages per second', '0.01');
  await press('Import');
  await see('1 of 50');
  await confirm('Cancel');
  await see('Stopped the import after 1 of 50 messages');
  assert.deepEqual(await broker.bodies('queues/jobs/messages'), ['a']);
});
