// Publishes purchases over HTTP, with dedupe keys and a delay. It needs no packages.
//
// Create the queues first: tolva queue create purchases && tolva queue create invoices

const url = process.env.TOLVA_HTTP_URL ?? 'http://127.0.0.1:7680';

/**
 * @param {string} purchase
 * @param {number} [delayMs]
 */
async function publish(purchase, delayMs = 0) {
  // The reply is the confirm: it arrives when the message is on disk.
  const reply = await fetch(`${url}/v1/queues/purchases/messages`, {
    method: 'POST',
    body: JSON.stringify({ body: purchase, dedupeKey: purchase, delayMs }),
  });
  if (!reply.ok) throw new Error(await reply.text());
  const { duplicate } = /** @type {{duplicate: boolean}} */ (await reply.json());
  console.log(duplicate ? 'duplicate' : 'stored', purchase);
}

await publish('purchase-1', 2000);
await publish('purchase-2');
await publish('purchase-2');
