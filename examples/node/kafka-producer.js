// Writes three transfers with kafkajs, each as a transaction of two records, and aborts the second transfer.
//
// Create the topic first: tolva topic create ledger --retention limits

import kafkajs from 'kafkajs';

const { Kafka, Partitioners, logLevel } = kafkajs;
const LIMIT = 100;

const brokers = (process.env.KAFKA_BROKERS ?? '127.0.0.1:9092').split(',');
const producer = new Kafka({ brokers, logLevel: logLevel.ERROR }).producer({
  transactionalId: 'transfers',
  idempotent: true,
  maxInFlightRequests: 1,
  // Chooses the same partition for a key as Tolva's other protocols do.
  createPartitioner: Partitioners.DefaultPartitioner,
});
await producer.connect();

for (const amount of [10, 500, 20]) {
  const transaction = await producer.transaction();
  await transaction.send({
    topic: 'ledger',
    messages: [
      { key: 'alice', value: `alice -${amount}` },
      { key: 'bob', value: `bob +${amount}` },
    ],
  });
  if (amount > LIMIT) {
    await transaction.abort();
    console.log(`aborted the transfer of ${amount}`);
  } else {
    await transaction.commit();
    console.log(`committed the transfer of ${amount}`);
  }
}
await producer.disconnect();
