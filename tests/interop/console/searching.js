import assert from 'node:assert/strict';
import { batch } from './broker.js';
import { scenario } from './rig.js';

const NAMES = 'tbody a.name';

scenario('a long list is searched anywhere in a name, and keeps its page on coming back', async (rig) => {
  const { page, broker, open, press, fill, role, see, listed } = rig;
  const found = Array.from({ length: 60 }, (_, index) => `eu.Mail.${index + 10}`);
  await Promise.all(['a', 'z', ...found].map((name) => broker.put(`queues/${name}`, { durability: 'memory' })));
  await open();
  await listed(NAMES, ['a', ...found.slice(0, 49)]);
  await fill('Search queues', 'mail');
  await listed(NAMES, found.slice(0, 50));
  await press('Next');

  const via = (bar) => () => role('link', 'Queues', role('navigation', bar)).click();
  for (const goBack of [() => page.goBack(), via('Breadcrumb'), via('Sections')]) {
    await role('link', found[55]).click();
    await role('heading', found[55]).waitFor();
    await goBack();
    await listed(NAMES, found.slice(50));
    assert.equal(await page.getByRole('searchbox').inputValue(), 'mail');
  }
  await page.reload();
  await see('Page 2');
  await press('Previous');
  await listed(NAMES, found.slice(0, 50));
  await fill('Search queues', 'nowhere');
  await see('No queues found');
});

scenario('groups are searched by prefix', async ({ broker, open, fill, see, listed }) => {
  await broker.put('topics/t');
  for (const group of ['p', 'q', 'q1', 'r']) await broker.put(`topics/t/groups/${group}`);
  await open('topics/t');
  await fill('Search groups by prefix', 'q');
  await listed(NAMES, ['q', 'q1']);
  await fill('Search groups by prefix', 'qq');
  await see('No name starts with “qq”');
});

scenario('queues are sorted and filtered by depth, age and dead letters', async (rig) => {
  const { page, broker, open, fill, choose, see, listed, field } = rig;
  for (const name of ['a', 'deep', 'failing', 'old']) await broker.put(`queues/${name}`, { deadLetter: 'z' });
  await broker.post('queues/old/messages', batch(2));
  await open();
  await listed(NAMES, ['a', 'deep', 'failing', 'old']);
  await broker.post('queues/deep/messages', batch(9));
  await broker.deadLetter('queues/failing', { body: 'x' }, 'failed');

  await choose('Sort by', 'Depth');
  await listed(NAMES, ['deep', 'old', 'z', 'a', 'failing']);
  await choose('Sort by', 'Dead letters');
  await listed(NAMES, ['failing', 'a', 'deep', 'old', 'z']);
  await choose('Sort by', 'Oldest message');
  await fill('Min depth', '2');
  await listed(NAMES, ['old', 'deep']);
  await fill('Min age', 'soon');
  await see('Min age: Enter a number and a unit');
  await fill('Min age', '1h 30m');
  await see('No queues found');
  await page.reload();
  assert.equal(await field('Min age').inputValue(), '90m');
  await fill('Min age', '');
  await fill('Min depth', '');
  await fill('Min dead letters', '1');
  await listed(NAMES, ['failing']);
  await open('queues?minDepth=many&sort=size');
  await listed(NAMES, ['a', 'deep', 'failing', 'old', 'z']);

  await open('topics?minDepth=2');
  await listed(NAMES, ['deep', 'old']);
});

scenario('namespaces are listed and seen all at once, and an action stays in its own', async (rig) => {
  const { page, broker, open, role, row, press, fill, follow, see, listed } = rig;
  const inShop = `queues/jobs?namespace=${encodeURIComponent('shop/eu &')}`;
  await broker.put('queues/jobs');
  await broker.put(inShop);
  await open();
  await follow('Namespace /');
  await listed(NAMES, ['/', 'shop/eu &']);
  await press('Queues of all namespaces');
  await listed(NAMES, ['jobs', 'jobs']);
  await role('link', 'jobs', row('in shop/eu &')).click();
  await role('link', 'Namespace shop/eu &').waitFor();
  await press('Pause');
  await see('Paused “jobs”');
  assert.deepEqual([(await broker.get('queues/jobs')).paused, (await broker.get(inShop)).paused], [false, true]);
  await page.goBack();
  await listed(NAMES, ['jobs', 'jobs']);

  await follow('Namespace /');
  await press('Open another…');
  await fill('Name', 'new');
  await press('Open');
  await role('link', 'Namespace new').waitFor();
  await see('No queues yet');
});
