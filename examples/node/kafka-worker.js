// Reads the records of kafka-producer.js with kafkajs, until you press Ctrl-C.
//
// It sees both records of each committed transfer, and no record of the aborted transfer.

import kafkajs from 'kafkajs';

const { Kafka, logLevel } = kafkajs;

const brokers = (process.env.KAFKA_BROKERS ?? '127.0.0.1:9092').split(',');
const consumer = new Kafka({ brokers, logLevel: logLevel.ERROR }).consumer({
  groupId: 'accounting',
  readUncommitted: false,
  maxWaitTimeInMs: 500,
});
await consumer.connect();
// Leave the group on Ctrl-C. Otherwise the next worker has to wait until this worker's session has timed out.
process.once('SIGINT', () => consumer.disconnect());

await consumer.subscribe({ topics: ['ledger'], fromBeginning: true });
await consumer.run({
  // kafkajs commits a record's offset only after this function has resolved.
  eachMessage: async ({ message }) => {
    console.log(message.value?.toString());
  },
});
