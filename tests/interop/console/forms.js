import assert from 'node:assert/strict';
import { scenario } from './rig.js';

/** Saves the settings, and waits for the fresh form. */
async function save({ page, role }) {
  const button = await role('button', 'Save changes').elementHandle();
  await button.click();
  await page.waitForFunction((it) => !it.isConnected, button);
}

scenario('saving one backoff field keeps another operator’s change to the others', async (rig) => {
  const { broker, open, fill } = rig;
  await broker.put('queues/jobs');
  await open('queues/jobs/settings');
  await fill('First wait', '1m 30s');
  await fill('In flight per tenant', '1,000');
  await fill('Rate per tenant', '2.5');
  await broker.put('queues/jobs', { backoff: { factor: 5 } });
  await save(rig);
  const { backoff, tenantMaxInFlight, tenantRatePerSec } = await broker.get('queues/jobs');
  assert.deepEqual([backoff.initialMs, backoff.factor, tenantMaxInFlight, tenantRatePerSec], [90_000, 5, 1000, 2.5]);
});

scenario('no edit to the waits is said to be saved and then thrown away', async (rig) => {
  const { broker, open, fill, choose, field, press, see, expectFailed } = rig;
  const backoff = async () => (await broker.get('queues/jobs')).backoff;
  await broker.put('queues/jobs', { backoff: { stepsMs: [1000] } });
  await open('queues/jobs/settings');
  await see('Fixed waits');
  assert.ok(await field('First wait').isHidden());
  await choose('Waits', 'growing');
  await fill('First wait', '5s');
  await save(rig);
  assert.equal((await backoff()).initialMs, 5000);

  await broker.put('queues/jobs', { backoff: { stepsMs: [7000] } });
  await fill('First wait', '6s');
  expectFailed('400');
  await press('Save changes');
  await see('either Fixed waits or the exponential fields (First wait');

  await choose('Waits', 'fixed');
  await fill('Fixed waits', '1s, 1m 30s');
  await save(rig);
  assert.deepEqual(await backoff(), { stepsMs: [1000, 90_000] });
});

scenario('neither Create nor Save undoes what another operator has just done', async (rig) => {
  const { page, broker, open, fill, press, confirm, see, expectFailed } = rig;
  const other = {
    POST: () => broker.put('queues/jobs', { leaseMs: 7000 }),
    async PATCH() {
      await broker.call('DELETE', 'queues/jobs');
      // The page hides the form once it has noticed, so the refusal must be shown elsewhere.
      await see('Not found');
    },
  };
  await page.route('**/v1/queues/jobs', async (route) => {
    await other[route.request().method()]?.();
    await route.continue();
  });
  await open();
  await press('New queue');
  await fill('Name', 'jobs');
  await page.getByRole('dialog').getByText('Settings').click();
  await fill('Lease', '1s');
  expectFailed('404', '409');
  await press('Create');
  await see('exists already');
  assert.equal((await broker.get('queues/jobs')).leaseMs, 7000);
  await confirm('Cancel');

  await open('queues/jobs/settings');
  await fill('Lease', '2s');
  await press('Save changes');
  await see('create it first');
  assert.deepEqual(await broker.names('queues'), []);
});

scenario('publishing keeps a repeated header, and its errors use the form’s words', async (rig) => {
  const { broker, open, fill, press, confirm, see, expectFailed } = rig;
  await broker.put('queues/jobs', { maxMessages: 1 });
  await open('queues/jobs/settings');
  expectFailed('400', '429');
  await fill('Lease', '1d');
  await press('Save changes');
  await see('Lease is 1d; one lease lasts from 1 ms to 12 hours.');

  await press('Publish');
  await fill('Headers', 'via: a\n2: two\nvia: b');
  await fill('Priority', '300');
  await fill('Delay', '400d');
  const submit = () => rig.role('button', 'Publish', rig.page.getByRole('dialog')).click();
  await submit();
  await see('Priority is 300; it must be a whole number from 0 to 255.');
  await fill('Priority', '');
  await submit();
  await see('Delay is 400d; the limit is 365 days.');
  await fill('Delay', '1m 30s');
  await confirm('Publish');
  const [{ headers, publishedAtMs, deliverAtMs }] = (await broker.get('queues/jobs/export')).messages;
  assert.deepEqual(headers.map(String), ['via,a', '2,two', 'via,b']);
  assert.equal(Math.round((deliverAtMs - publishedAtMs) / 10_000), 9);

  await press('Publish');
  await submit();
  await see('or raise Max messages');
});

scenario('a new name cannot begin or end with a space', async (rig) => {
  const { broker, open, fill, press, confirm, field } = rig;
  await broker.put('queues/jobs');
  async function isRefused(label) {
    for (const name of [' a', 'a ', 'a\u00a0']) {
      await fill(label, name);
      assert.match(await field(label).evaluate((it) => it.validationMessage), /begin or end with a space/);
    }
  }
  const creators = {
    queues: 'New queue',
    topics: 'New topic',
    'topics/jobs': 'New group',
    exchanges: 'New exchange',
    policies: 'New policy',
    namespaces: 'Open another…',
  };
  for (const [path, creator] of Object.entries(creators)) {
    await open(path);
    await press(creator);
    await isRefused('Name');
    await confirm('Cancel');
  }
  await open('queues/jobs/settings');
  await isRefused('Dead-letter queue');
});
