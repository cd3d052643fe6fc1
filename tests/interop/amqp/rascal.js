// rascal creates its virtual host through the management API, and then its topology over AMQP.

import rascal from 'rascal';

const [url, managementUrl] = process.argv.slice(2);
const config = {
  vhosts: {
    shop: {
      assert: true,
      connection: { url, management: { url: managementUrl } },
      exchanges: ['orders'],
      queues: ['paid'],
      bindings: ['orders[*.paid] -> paid'],
      publications: { paid: { exchange: 'orders', routingKey: 'eu.paid' } },
      subscriptions: { paid: { queue: 'paid' } },
    },
  },
};

const broker = await rascal.BrokerAsPromised.create(rascal.withDefaultConfig(config));
const subscription = await broker.subscribe('paid');
const received = new Promise((resolve, reject) => {
  subscription.on('error', reject);
  subscription.on('message', (_, content, ack) => {
    ack();
    resolve(content);
  });
});
await broker.publish('paid', { order: 7 });
console.log(JSON.stringify(await received));
await broker.nuke();
