import assert from 'node:assert/strict';
import { scenario } from './rig.js';

scenario('a dead letter is found and replayed', async ({ page, broker, open, follow, see, role, press }) => {
  await broker.put('queues/jobs');
  await broker.deadLetter('queues/jobs', { body: 'stays' }, 'no such user');
  const id = await broker.deadLetter('queues/jobs', { body: 'again', headers: { trace: 'abc123' } }, 'timed out');

  await open();
  await follow('2 dead letters of jobs');
  await page.getByText('timed out').click();
  await see('abc123');
  await role('checkbox', `Select ${id}`).check();
  await press('Replay');
  await see('Replayed 1 dead letter');
  await role('checkbox', `Select ${id}`).waitFor({ state: 'detached' });

  const [leased] = (await broker.post('queues/jobs/lease', { waitMs: 10_000 })).messages;
  assert.deepEqual([leased.id, leased.body, leased.attempt], [id, 'again', 1]);
  assert.deepEqual(await broker.bodies('queues/jobs/dead-letters'), ['stays']);
});

scenario('a group’s dead letters are discarded, and replayed in part', async (rig) => {
  const { broker, open, role, press, fill, confirm, see } = rig;
  const [group, ids] = ['topics/orders/groups/billing', []];
  await broker.put('topics/orders');
  await broker.put(group);
  for (const body of ['a', 'b', 'c']) ids.push(await broker.deadLetter(group, { body }, 'declined'));

  await open(`${group}/dead-letters`);
  await role('checkbox', `Select ${ids[1]}`).check();
  await press('Discard…');
  await confirm('Discard');
  assert.deepEqual(await broker.bodies(`${group}/dead-letters`), ['a', 'c']);

  await press('Replay all…');
  await fill('Max messages', '1');
  await confirm('Replay');
  await see('Replayed 1 dead letter');
  await press('Discard all…');
  await confirm('Discard');
  await see('No dead letters');
  assert.deepEqual(await broker.bodies(`${group}/messages`), ['a']);
});

scenario('the keyboard alone replays a dead letter, and a stray Enter discards none', async (rig) => {
  const { page, broker, open, role, see } = rig;
  await broker.put('queues/jobs');
  const id = await broker.deadLetter('queues/jobs', { body: 'x' }, 'timed out');
  const isFocused = (target) => target.evaluate((element) => element === document.activeElement);
  async function tabTo(target, key, tab = 'Tab') {
    await target.waitFor();
    for (let left = 40; !(await isFocused(target)); left--) {
      assert.ok(left, `${target} cannot be reached`);
      await page.keyboard.press(tab);
    }
    await page.keyboard.press(key);
  }

  await open();
  await role('link', 'jobs.dlq').waitFor();
  await page.keyboard.press('/');
  assert.ok(await isFocused(page.getByRole('searchbox')));
  await tabTo(role('link', 'jobs'), 'Enter');
  await tabTo(role('link', 'Dead letters 1'), 'Enter');
  await tabTo(role('button', 'Discard all…'), 'Enter');
  await see('Discard all dead letters?');
  await page.keyboard.press('Enter');
  await page.getByRole('dialog').waitFor({ state: 'detached' });
  await tabTo(role('checkbox', `Select ${id}`), 'Space');
  await tabTo(role('button', 'Replay'), 'Enter', 'Shift+Tab');
  await see('Replayed 1 dead letter');
});

scenario('a queue that shares its dead-letter queue counts only its own letters', async (rig) => {
  const { broker, open, role, see } = rig;
  for (const queue of ['jobs', 'mail']) await broker.put(`queues/${queue}`, { deadLetter: 'shared' });
  await broker.deadLetter('queues/mail', { body: 'x' }, 'bounced');
  await open();
  await role('link', '1 dead letter of mail').waitFor();
  assert.equal(await role('link', '1 dead letter of jobs').count(), 0);
  await open('queues/jobs/dead-letters');
  await see('No dead letters');
  await role('link', 'Dead letters').waitFor();
});
