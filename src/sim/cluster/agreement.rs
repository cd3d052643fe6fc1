//! Checks that every node has the same partitions, with the same messages.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use super::machine::Running;
use super::{Cluster, TIMING};
use crate::Result;
use crate::model::ids::{Offset, PartitionId};
use crate::runtime::Host;
use crate::shard::Shard;
use crate::shard::replication::{list_stripe, read_pieces};

/// The primary may still be making records, as when a lease runs out.
const TRIES: usize = 100;

#[derive(Debug, PartialEq)]
struct Digest {
    records: u64,
    messages: u64,
    hash: u64,
}

type Digests = BTreeMap<PartitionId, Digest>;

pub async fn check(cluster: &Cluster, stripes: u32) -> Result<()> {
    let mut difference = String::new();
    for _ in 0..TRIES {
        let mut all = Vec::new();
        for running in cluster.running() {
            all.push(digests_of(&running, stripes).await?);
        }
        assert_eq!(all.len(), cluster.machines.len(), "a node has stopped");
        let mut ids = all.iter().flat_map(Digests::keys);
        let Some(id) = ids.find(|id| all.iter().any(|it| it.get(id) != all[0].get(id))) else {
            return Ok(());
        };
        difference = format!(
            "{id:?}: {:?}",
            Vec::from_iter(all.iter().map(|it| it.get(id)))
        );
        cluster.sim.sleep(TIMING.tick()).await;
    }
    panic!("the nodes disagree about {difference}");
}

async fn digests_of(running: &Running, stripes: u32) -> Result<Digests> {
    let shared = running.broker.shared();
    let mut digests = Digests::new();
    for index in 0..shared.shard_count() {
        let of_shard = shared.run(index, async move |shard| {
            let mut digests = Digests::new();
            for stripe in 0..stripes {
                for offered in Vec::from_iter(list_stripe(&shard, stripe).flatten()) {
                    digests.insert(offered.partition, digest(&shard, offered.partition).await?);
                }
            }
            Ok(digests)
        });
        digests.extend(of_shard.await?);
    }
    Ok(digests)
}

/// It reads what a snapshot would send, so a `memory` topic has no messages here.
async fn digest(shard: &Rc<Shard>, id: PartitionId) -> Result<Digest> {
    let mut hasher = DefaultHasher::new();
    let mut records = 0;
    let mut messages = 0;
    let mut from = Some(Offset::ZERO);
    while let Some(start) = from.take() {
        for piece in read_pieces(shard, id, start).await? {
            for block in &piece.blocks {
                for offset in (block.range().start.0..block.range().end.0).map(Offset) {
                    (offset.0, block.packed(offset).as_bytes()).hash(&mut hasher);
                    messages += 1;
                }
            }
            records = piece.index;
            from = piece.state.is_none().then_some(piece.until);
        }
    }
    Ok(Digest {
        records,
        messages,
        hash: hasher.finish(),
    })
}
