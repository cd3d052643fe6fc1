// Processes the events of amqp-producer.js with amqplib, until you press Ctrl-C.
//
// It handles up to 10 events at once, and you can start several workers. The events of each order are still processed
// in order.

import { setTimeout as sleep } from 'node:timers/promises';
import amqp from 'amqplib';

/** @param {Buffer} body */
async function handle(body) {
  /** @type {{order: string, step: string}} */
  const event = JSON.parse(body.toString());
  if (event.step === 'created') {
    await sleep(300); // A slow step. Without an ordering key, "paid" would overtake it.
  }
  console.log(`${event.order} ${event.step}`);
}

const connection = await amqp.connect(process.env.AMQP_URL ?? 'amqp://127.0.0.1:5672');
const channel = await connection.createChannel();
await channel.prefetch(10);
await channel.consume('order-events', async (message) => {
  if (message === null) throw new Error('the server has cancelled the consumer');
  try {
    await handle(message.content);
  } catch (error) {
    console.error(`failed: ${error}`);
    // Tolva retries after the queue's backoff, and dead-letters the message after its last attempt.
    channel.nack(message);
    return;
  }
  channel.ack(message);
});
