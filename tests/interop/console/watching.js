import assert from 'node:assert/strict';
import { batch } from './broker.js';
import { scenario } from './rig.js';

scenario('figures are live and keep the focus, and a page that was left is not read', async (rig) => {
  const { page, broker, open, role, follow } = rig;
  await broker.put('queues/jobs');
  await open();
  await role('link', 'jobs').focus();
  await broker.post('queues/jobs/messages', batch(37));
  await role('region', 'Depth').getByText('37', { exact: true }).waitFor();
  assert.equal(await page.locator(':focus').textContent(), 'jobs');

  await follow('Server');
  const core = page.getByRole('region', { name: 'shard 0' });
  await core.waitFor();
  const paths = new Set();
  page.on('request', (request) => paths.add(new URL(request.url()).pathname));
  await core
    .getByRole('definition')
    .getByText(/^\d+%$/)
    .waitFor();
  await page.waitForRequest('**/v1/server');
  const read = [...paths].filter((path) => path.startsWith('/v1/'));
  assert.deepEqual(read, ['/v1/server']);
});

scenario('an outage is shown, and ends by itself', async ({ page, broker, open, role, see, expectFailed }) => {
  await broker.put('queues/jobs');
  await open();
  await role('link', 'jobs').waitFor();
  expectFailed('net::ERR_');
  await broker.stop();
  await see('The server is unreachable');
  assert.ok(await role('link', 'jobs').isVisible());
  await broker.start();
  await page.getByText('The server is unreachable').waitFor({ state: 'detached' });
});

scenario('every page fits a narrow screen, and the theme is remembered', async ({ page, broker, open, see, press }) => {
  const queue = `queues/${'long'.repeat(50)}`;
  await broker.put(queue);
  await broker.deadLetter(queue, { body: 'x'.repeat(500) }, 'timed out');
  await broker.put('exchanges/x');
  await broker.post('exchanges/x/bindings', { queue: 'long'.repeat(50), key: 'key'.repeat(50) });
  await broker.put('policies/p', { pattern: 'long'.repeat(50), settings: { maxMessages: 5 } });
  await page.setViewportSize({ width: 360, height: 700 });
  const pages = [
    ['queues', '.dlq'],
    [queue, 'Busiest keys'],
    [`${queue}/dead-letters`, 'timed out'],
    [`${queue}/settings`, 'Backoff'],
    [`${queue}/messages`, 'Find by key'],
    [`${queue}/consumers`, 'consum'],
    [`${queue}/offsets`, 'Committed'],
    [`${queue}/schemas`, 'No schema'],
    ['topics', '.dlq'],
    ['exchanges', 'direct'],
    ['exchanges/x', 'keykey'],
    ['connections', 'In flight'],
    ['tasks', 'No tasks'],
    ['policies', 'Max messages'],
    ['definitions', 'Show the changes'],
    ['namespaces', 'You are here'],
    ['transactions', 'No prepared transactions'],
    ['server', 'Stalls'],
  ];
  for (const [path, text] of pages) {
    await open(path);
    await see(text);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, path);
  }

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await press('Switch theme');
  await page.reload();
  assert.notEqual(await background(), light);
});

scenario('a queue whose messages all wait for a retry shows them on a phone', async (rig) => {
  const { page, broker, open, row, follow, role } = rig;
  await broker.put('queues/jobs', { backoff: { stepsMs: [3_600_000] } });
  await broker.post('queues/jobs/messages', batch(500));
  for (let left = 500; left;) left -= (await broker.fail('queues/jobs', left)).length;
  await page.setViewportSize({ width: 360, height: 700 });
  await open();
  await row('jobs').getByText('500').filter({ visible: true }).waitFor();
  await follow('jobs');
  await role('link', 'Messages 500').waitFor();
});
