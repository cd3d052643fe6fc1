import { once } from 'node:events';
import { scenario } from './rig.js';

scenario('a message leads to the connection that holds it, which is closed', async (rig) => {
  const { page, broker, open, role, row, press, confirm, see } = rig;
  await broker.put('queues/jobs');
  await broker.post('queues/jobs/messages', { body: 'stuck' });
  const socket = await broker.holdOne('queues/jobs');
  const closed = once(socket, 'close');
  const [{ connection }] = (await broker.get('queues/jobs/messages')).messages;

  await open('queues/jobs/messages');
  await page.getByText('stuck').click();
  await role('link', connection).click();
  await see('1 in total');
  await role('link', 'jobs', row(`127.0.0.1:${socket.localPort}`)).waitFor();
  await press('Close…');
  await confirm('Close');
  await closed;
  await see('No connections found');
});

scenario('a group lists its own consumers, and its topic lists them all', async (rig) => {
  const { broker, open, role, row, listed, see } = rig;
  await broker.put('topics/orders');
  for (const group of ['audit', 'billing', 'idle']) await broker.put(`topics/orders/groups/${group}`);
  await broker.post('topics/orders/messages', { body: 'x' });
  await broker.holdOne('topics/orders/groups/audit');
  await broker.holdOne('topics/orders/groups/billing');

  await open('topics/orders/consumers');
  await listed('tbody a', ['orders / audit', 'orders / billing']);
  await open('topics/orders/groups/billing/consumers');
  await listed('tbody a', ['orders / billing']);
  await role('cell', '1', row('billing')).waitFor();
  await role('link', 'Consumers 1').waitFor();
  await open('topics/orders/groups/idle/consumers');
  await see('No consumers');
});
