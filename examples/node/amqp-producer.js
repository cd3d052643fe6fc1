// Publishes order events with amqplib, with an ordering key and a dedupe key.
//
// Create the queue first: tolva queue create order-events

import amqp from 'amqplib';

const connection = await amqp.connect(process.env.AMQP_URL ?? 'amqp://127.0.0.1:5672');
const channel = await connection.createConfirmChannel();
// A mandatory message for a missing queue is returned before it is confirmed.
channel.on('return', (message) => {
  throw new Error(`there is no queue named ${message.fields.routingKey}`);
});

/**
 * Resolves when the message is on disk, and rejects if the message is refused.
 * @param {string} order
 * @param {string} step
 */
async function publish(order, step) {
  channel.sendToQueue('order-events', Buffer.from(JSON.stringify({ order, step })), {
    headers: { 'x-ordering-key': order, 'x-dedupe-key': `${order}/${step}` },
    mandatory: true,
  });
  await channel.waitForConfirms();
  console.log(`confirmed ${order} ${step}`);
}

for (const order of ['order-1', 'order-2', 'order-3']) {
  for (const step of ['created', 'paid', 'shipped']) {
    await publish(order, step);
  }
}

// A producer that has lost a confirm sends the message again. Tolva confirms it, but does not store it twice.
await publish('order-1', 'paid');
await connection.close();
