import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { Broker } from './broker.js';
import { scenario } from './rig.js';

scenario('a lone broker becomes a cluster, whose page shows a failover', async (rig) => {
  const { page, broker, open, see, expectFailed } = rig;
  expectFailed('ERR_CONNECTION', 'ERR_EMPTY_RESPONSE');
  await open('cluster');
  await see('This is a standalone broker');

  await broker.stop();
  rmSync(join(broker.directory, 'tolva-data'), { recursive: true });
  const nodes = [new Broker(), new Broker(), broker];
  const peers = nodes.map((_, index) => `127.2.${process.pid % 256}.${index + 1}:7690`);
  nodes[0].run('cluster', 'init', '--cluster-key', 'key', '--stripes', '1');
  try {
    for (const [index, node] of nodes.entries()) {
      node.join(peers[index], peers, join(nodes[0].directory, 'key'));
      await node.start();
    }
    await see('Can lose 1 more');
    const row = page.getByRole('row').filter({ hasText: peers[0] });
    await row.getByText('Primary').waitFor();
    await nodes[0].stop();
    await row.getByText('Unreachable').waitFor();
    await see('Failover at');
    await see('Cannot lose another node');
  } finally {
    await Promise.all(nodes.map((node) => node.stop()));
  }
});
