// Turns each purchase of http-producer.js into exactly one invoice, until you press Ctrl-C.
//
// One transaction acks the purchase and publishes the invoice, so either both take effect or neither does.

/** @typedef {{body: string, receipt: string}} Message */

const url = process.env.TOLVA_HTTP_URL ?? 'http://127.0.0.1:7680';

/**
 * @param {string} path
 * @param {object} fields
 */
function post(path, fields) {
  return fetch(url + path, { method: 'POST', body: JSON.stringify(fields) });
}

/** @param {Message} message */
async function invoice({ body: purchase, receipt }) {
  const reply = await post('/v1/transactions', {
    acks: [{ queue: 'purchases', receipts: [receipt] }],
    publishes: [{ queue: 'invoices', messages: [{ body: `invoice for ${purchase}` }] }],
  });
  const { error } = /** @type {{error?: {code: string, message: string}}} */ (await reply.json());
  if (error === undefined) {
    console.log(`invoiced ${purchase}`);
  } else if (reply.status === 409 || reply.status === 429) {
    // 409: the lease has ended, and another worker has received the purchase.
    // 429: the invoices queue is full. The purchase is delivered again when its lease ends.
    console.error(`not invoiced ${purchase}: ${error.code}`);
  } else {
    throw new Error(error.message);
  }
}

while (true) {
  const reply = await post('/v1/queues/purchases/lease', { waitMs: 20_000 });
  if (!reply.ok) throw new Error(await reply.text());
  const { messages } = /** @type {{messages: Message[]}} */ (await reply.json());
  for (const message of messages) {
    await invoice(message);
  }
}
