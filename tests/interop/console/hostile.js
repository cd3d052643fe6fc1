import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { scenario } from './rig.js';

const MARKUP = '"><img src=x onerror=alert(1)><b>';

scenario('names, headers, bodies and reasons show as text', async ({ page, broker, open, follow, role }) => {
  const queue = `queues/${encodeURIComponent(MARKUP)}`;
  await broker.put(queue);
  const message = { body: `${MARKUP}\u202e\x1b`, headers: { [MARKUP]: MARKUP }, orderingKey: MARKUP };
  await broker.deadLetter(queue, message, MARKUP);

  await open();
  await follow('1 dead letter of');
  await page.locator('summary').click();
  assert.equal(await page.locator('pre').textContent(), `${MARKUP}\\u{202e}\\u{1b}`);
  await role('heading', MARKUP).waitFor();
  // The reason, the key, and the header's name and value.
  assert.equal(await page.locator('.facts').getByText(MARKUP, { exact: true }).count(), 4);
  assert.equal(await page.locator('main img, main b').count(), 0);
});

scenario('a name that looks like part of an address stays a name', async ({ broker, open, role, press, see }) => {
  for (const name of ['a/b', '%', '#', '?x=1', '%2e%2e', 'a\\..', '__proto__', '注文 ✓']) {
    const queue = `queues/${encodeURIComponent(name)}`;
    await broker.put(queue);
    await open();
    await role('link', name).click();
    await press('Pause');
    await see(`Paused “${name}”`);
    assert.equal((await broker.get(queue)).paused, true);
  }
});

scenario('a group named .. is never taken for its topic', async ({ page, broker, open, role, see }) => {
  await broker.put('topics/orders');
  broker.run('group', 'create', 'orders', '..', '--url', broker.url);
  await open('topics/orders');
  await role('link', '..').click();
  await see('Use the command line for this name');
  await role('link', 'Settings').click();
  await page.locator('[aria-current]', { hasText: 'Settings' }).waitFor();
  await see('Use the command line for this name');
  assert.equal(await role('button', 'Delete…').count(), 0);
});

scenario('a body is shown exactly, and downloaded whole', async ({ page, broker, open, see, role }) => {
  const bytes = Buffer.alloc(5000, 0xfe);
  await broker.put('queues/jobs');
  const messages = [{ body: '{"id":9007199254740993,"a":[],"s":"{,\\"}"}' }, { bodyBase64: bytes.toString('base64') }];
  await broker.post('queues/jobs/messages', { messages });
  await open('queues/jobs/messages');
  await page.locator('summary').first().click();
  assert.equal(await page.locator('pre').textContent(), '{\n  "id": 9007199254740993,\n  "a": [],\n  "s": "{,\\"}"\n}');

  await page.getByText('4.9 KiB of binary').click();
  await see('only the start is shown');
  const [download] = await Promise.all([page.waitForEvent('download'), role('button', 'Download').last().click()]);
  assert.deepEqual(await readFile(await download.path()), bytes);
});

scenario('the policy forbids framing, sniffing and inline script', async ({ broker }) => {
  for (const path of ['/', '/console/main.js', '/console/logo.svg']) {
    const { headers } = await fetch(broker.url + path);
    assert.equal(headers.get('x-content-type-options'), 'nosniff');
    const policy = headers.get('content-security-policy').split('; ');
    const wanted = ["default-src 'none'", "script-src 'self'", "frame-ancestors 'none'", "trusted-types 'none'"];
    assert.deepEqual(
      policy.filter((rule) => wanted.includes(rule)),
      wanted,
    );
  }
  assert.equal((await fetch(`${broker.url}/console/..%2FCargo.toml`)).status, 404);
});
