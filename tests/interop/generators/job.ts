// Runs one job through a queue with the generated TypeScript types.

import assert from 'node:assert/strict';
import createClient from 'openapi-fetch';
import type { components, paths } from './tolva.js';

type Schemas = components['schemas'];

const client = createClient<paths>({
  baseUrl: process.env.URL,
  headers: { Authorization: `Bearer ${process.env.SECRET}` },
});
const queue = 'typescript-jobs';
const params = { path: { queue } };

async function readQueue(): Promise<Schemas['QueueConfigAndStats']> {
  const { data, error } = await client.GET('/v1/queues/{queue}', { params });
  assert(data, error?.error.message);
  return data;
}

await client.POST('/v1/queues/{queue}', { params, body: { maxAttempts: 3, backoff: { stepsMs: [1000] } } });
assert.equal((await readQueue()).maxAttempts, 3);

const listed = await client.GET('/v1/queues', { params: { query: { search: queue, sort: 'depth' } } });
assert.deepEqual(
  listed.data?.queues.map(({ name }) => name),
  [queue],
);

const published = await client.POST('/v1/queues/{queue}/messages', { params, body: { body: 'resize photo 12' } });
assert(published.data && 'id' in published.data);
assert.equal((await readQueue()).stats.lag, 1);

const leased = await client.POST('/v1/queues/{queue}/lease', { params, body: { waitMs: 5000 } });
const job: Schemas['Message'] | undefined = leased.data?.messages[0];
assert(job?.receipt);
assert.deepEqual([job.id, job.body], [published.data.id, 'resize photo 12']);

const acked = await client.POST('/v1/queues/{queue}/ack', { params, body: { receipts: [job.receipt] } });
assert.deepEqual(acked.data?.results, [{ status: 'ok' }]);
const { stats } = await readQueue();
assert.deepEqual([stats.lag, stats.acked], [0, 1]);

// @ts-expect-error The types must reject what the server rejects.
const refused = await client.POST('/v1/queues/{queue}/lease', { params, body: { waitMs: 'soon' } });
assert.equal(refused.response.status, 400);

await client.DELETE('/v1/queues/{queue}', { params });
const missing = await client.GET('/v1/queues/{queue}', { params });
const failure: Schemas['ErrorReply'] | undefined = missing.error;
assert.deepEqual([missing.response.status, failure?.error.code], [404, 'notFound']);

console.log('TypeScript: the job was published, leased and acked.');
