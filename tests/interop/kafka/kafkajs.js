// kafkajs, as clients.py describes: `node kafkajs.js produce|consume OPTIONS`. `commit` and `manage` make admin calls.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { json } from 'node:stream/consumers';
import kafkajs from 'kafkajs';

const { CompressionTypes, ConfigResourceTypes, Kafka, logLevel } = kafkajs;
const RECORDS_PER_SEND = 500;

const options = JSON.parse(process.argv[3]);
const { topic, group: groupId } = options;
const kafka = new Kafka({
  brokers: [options.address],
  ssl: options.ca_file && { ca: readFileSync(options.ca_file) },
  sasl: options.user && {
    mechanism: options.mechanism.toLowerCase(),
    username: options.user,
    password: options.secret,
  },
  // It would log among the records.
  logLevel: logLevel.WARN,
  logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
});

async function produce() {
  const messages = (await json(process.stdin)).map(({ key, value, timestamp, headers: pairs }) => {
    const headers = {};
    for (const [name, text] of pairs) (headers[name] ??= []).push(text);
    return { key, value, headers, timestamp: timestamp ?? undefined };
  });
  const producer = kafka.producer({ idempotent: options.idempotent });
  await producer.connect();
  const compression = options.codec && CompressionTypes[options.codec.toUpperCase()];
  while (messages.length) {
    await producer.send({ topic, compression, acks: options.acks, messages: messages.splice(0, RECORDS_PER_SEND) });
  }
  await producer.disconnect();
}

async function consume() {
  const consumer = kafka.consumer({
    groupId,
    sessionTimeout: options.session_ms,
    heartbeatInterval: options.heartbeat_ms,
    // It sends heartbeats only between fetches.
    maxWaitTimeInMs: options.heartbeat_ms,
  });
  process.on('SIGTERM', () => consumer.disconnect());
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: options.start === 'earliest' });
  await consumer.run({
    async eachMessage({ message }) {
      const [key, value] = [message.key, message.value].map((bytes) => bytes?.toString() ?? null);
      const headers = Object.entries(message.headers).flatMap(([name, all]) =>
        [all].flat().map((it) => [name, `${it}`]),
      );
      console.log(JSON.stringify({ key, value, headers, timestamp: Number(message.timestamp) }));
    },
  });
}

async function commit() {
  const admin = kafka.admin();
  await admin.connect();
  const offset = String(options.offset);
  await admin.setOffsets({ groupId, topic, partitions: [{ partition: 0, offset }] });
  const [{ partitions }] = await admin.fetchOffsets({ groupId, topics: [topic] });
  assert.equal(partitions[0].offset, offset);
  await admin.disconnect();
}

async function manage() {
  const admin = kafka.admin();
  await admin.connect();
  assert(await admin.createTopics({ topics: [{ topic }] }));
  await admin.createPartitions({ topicPartitions: [{ topic, count: 2 }] });
  assert.equal((await admin.fetchTopicMetadata({ topics: [topic] })).topics[0].partitions.length, 2);

  const resource = { type: ConfigResourceTypes.TOPIC, name: topic };
  await admin.alterConfigs({ resources: [{ ...resource, configEntries: [{ name: 'retention.ms', value: '60000' }] }] });
  const described = await admin.describeConfigs({ resources: [{ ...resource, configNames: ['retention.ms'] }] });
  assert.deepEqual(
    described.resources[0].configEntries.map((entry) => entry.configValue),
    ['60000'],
  );

  const producer = kafka.producer();
  await producer.connect();
  await producer.send({ topic, messages: [...'abc'].map((value) => ({ value, partition: 0 })) });
  await producer.disconnect();
  await admin.deleteTopicRecords({ topic, partitions: [{ partition: 0, offset: '2' }] });
  const { low, high } = (await admin.fetchTopicOffsets(topic)).find(({ partition }) => partition === 0);
  assert.deepEqual([low, high], ['2', '3']);

  await admin.setOffsets({ groupId, topic, partitions: [{ partition: 0, offset: '3' }] });
  const [{ partitions }] = await admin.fetchOffsets({ groupId, topics: [topic] });
  assert.equal(partitions.find(({ partition }) => partition === 0).offset, '3');
  assert.deepEqual(
    (await admin.listGroups()).groups.map((group) => group.groupId),
    [groupId],
  );
  assert.equal((await admin.describeGroups([groupId])).groups[0].state, 'Empty');
  await admin.deleteGroups([groupId]);
  await admin.deleteTopics({ topics: [topic] });
  assert.deepEqual(await admin.listTopics(), []);
  await admin.disconnect();
}

await { produce, consume, commit, manage }[process.argv[2]]();
