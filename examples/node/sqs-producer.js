// Sends jobs for two tenants with the AWS SDK: first 20 for a large tenant, and then 2 for a small tenant.
//
// Create the queue first: tolva queue create reports

import { SQS } from '@aws-sdk/client-sqs';

// A server without users accepts any credentials.
const sqs = new SQS({
  endpoint: process.env.SQS_ENDPOINT ?? 'http://127.0.0.1:9324',
  region: 'us-east-1',
  credentials: { accessKeyId: process.env.TOLVA_USER ?? 'any', secretAccessKey: process.env.TOLVA_SECRET ?? 'any' },
});
const { QueueUrl } = await sqs.getQueueUrl({ QueueName: 'reports' });

for (const [tenant, count] of Object.entries({ large: 20, small: 2 })) {
  for (let number = 1; number <= count; number++) {
    // On a standard queue, the message group is the tenant. The call resolves when the message is on disk.
    await sqs.sendMessage({ QueueUrl, MessageBody: `${tenant} report ${number}`, MessageGroupId: tenant });
  }
  console.log(`confirmed ${count} reports for ${tenant}`);
}
