// Processes the jobs of sqs-producer.js with the AWS SDK, until you press Ctrl-C.
//
// Tolva serves the tenants in turn, so the small tenant does not wait behind the backlog of the large tenant.

import { SQS } from '@aws-sdk/client-sqs';

// A server without users accepts any credentials.
const sqs = new SQS({
  endpoint: process.env.SQS_ENDPOINT ?? 'http://127.0.0.1:9324',
  region: 'us-east-1',
  credentials: { accessKeyId: process.env.TOLVA_USER ?? 'any', secretAccessKey: process.env.TOLVA_SECRET ?? 'any' },
});
const { QueueUrl } = await sqs.getQueueUrl({ QueueName: 'reports' });

while (true) {
  const { Messages = [] } = await sqs.receiveMessage({ QueueUrl, MaxNumberOfMessages: 10, WaitTimeSeconds: 20 });
  for (const { Body, ReceiptHandle } of Messages) {
    console.log(Body);
    // Deleting is the ack. If the worker fails before this call, the message is delivered again.
    await sqs.deleteMessage({ QueueUrl, ReceiptHandle });
  }
}
