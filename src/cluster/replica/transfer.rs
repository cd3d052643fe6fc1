//! A stripe's snapshot, which sends only what the receiver lacks.
//!
//! 1. The leader notes how far it has applied the log, and offers a [`Manifest`] of its partitions.
//! 2. The receiver names those in which it is behind, and where its messages end.
//! 3. The leader sends each of those in pieces, and the receiver replaces it.
//! 4. Raft's snapshot carries the manifest. The receiver checks that it is behind in nothing, writes
//!    a checkpoint, and goes on with the log after the entry of step 1.
//!
//! A partition may by then be ahead of that entry. It skips the records that it already shows.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use futures_util::lock::Mutex;

use crate::cluster::node::Node;
use crate::cluster::peer::Links;
use crate::cluster::proposal::RaftGroupId;
use crate::cluster::raft::{GroupLogs, Snapshot};
use crate::model::cluster::NodeId;
use crate::model::codec::{Codec, Reader, codec_struct};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::{Offset, PartitionId};
use crate::shard::replication::{self, Offered, Piece};
use crate::shard::{Shard, yield_if_due};

/// Pieces are gathered until they come to this much, so that small partitions share a call.
const CALL_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Manifest {
    /// The partitions are those that exist as of some entry of the catalog up to this one.
    catalog_index: u64,
    partitions: Vec<Offered>,
}

/// For each partition, the offset from which the receiver lacks messages.
pub type Wanted = BTreeMap<PartitionId, Offset>;

codec_struct!(Manifest {
    catalog_index,
    partitions
});

/// Sends the snapshots of one shard's stripes.
pub struct Sender {
    node: Arc<Node>,
    shard: Rc<Shard>,
    links: Rc<Links>,
    /// A node gets one stripe at a time, which bounds the memory on both sides.
    turns: RefCell<BTreeMap<NodeId, Rc<Mutex<()>>>>,
    /// About how much of a stripe a node still lacks, once it has answered an offer.
    missing_bytes: RefCell<BTreeMap<(NodeId, u32), u64>>,
}

impl Sender {
    pub fn new(node: &Arc<Node>, shard: &Rc<Shard>, links: &Rc<Links>) -> Self {
        Self {
            node: node.clone(),
            shard: shard.clone(),
            links: links.clone(),
            turns: RefCell::default(),
            missing_bytes: RefCell::default(),
        }
    }

    pub fn missing_bytes(&self, node: NodeId, stripe: u32) -> u64 {
        let missing_bytes = self.missing_bytes.borrow();
        missing_bytes.get(&(node, stripe)).copied().unwrap_or(0)
    }

    pub async fn send(&self, stripe: u32, to: NodeId) -> Result<Snapshot> {
        self.node.check_reachable(to)?;
        // This one only measures the node's lag, while the stripe waits for its turn.
        self.offer(stripe, to).await?;
        let turn = self.turns.borrow_mut().entry(to).or_default().clone();
        let _turn = turn.lock().await;

        let applied = GroupLogs::of(&self.shard).applied(RaftGroupId::Stripe(stripe));
        let (mut manifest, wanted) = self.offer(stripe, to).await?;
        let mut pieces = Vec::new();
        let mut deleted = BTreeSet::new();
        for (partition, from) in wanted {
            if !self
                .send_partition(stripe, to, partition, from, &mut pieces)
                .await?
            {
                deleted.insert(partition);
            }
        }
        self.flush(stripe, to, &mut pieces).await?;
        self.missing_bytes.borrow_mut().remove(&(to, stripe));

        (manifest.partitions).retain(|it| !deleted.contains(&it.partition));
        manifest.catalog_index = self.node.catalog.committed();
        let mut content = Vec::new();
        manifest.put(&mut content);
        let content = content.into();
        Ok(Snapshot { applied, content })
    }

    async fn offer(&self, stripe: u32, to: NodeId) -> Result<(Manifest, Wanted)> {
        let mut partitions = Vec::new();
        for offered in replication::list_stripe(&self.shard, stripe) {
            partitions.extend(offered);
            yield_if_due().await;
        }
        let manifest = Manifest {
            catalog_index: self.node.catalog.committed(),
            partitions,
        };
        let wanted = self.links.offer(to, stripe, manifest.clone()).await?;
        let missing = (manifest.partitions.iter())
            .filter_map(|it| Some(it.bytes_from(*wanted.get(&it.partition)?)));
        (self.missing_bytes.borrow_mut()).insert((to, stripe), missing.sum());
        Ok((manifest, wanted))
    }

    /// Returns false if the partition has been deleted. It may leave the last pieces in `pieces`.
    async fn send_partition(
        &self,
        stripe: u32,
        to: NodeId,
        partition: PartitionId,
        mut from: Offset,
        pieces: &mut Vec<Piece>,
    ) -> Result<bool> {
        loop {
            let read = replication::read_pieces(&self.shard, partition, from).await?;
            let Some(last) = read.last() else {
                return Ok(false);
            };
            from = last.until;
            let is_whole = last.state.is_some();
            for piece in read {
                pieces.push(piece);
                if pieces.iter().map(Piece::bytes).sum::<usize>() >= CALL_BYTES {
                    self.flush(stripe, to, pieces).await?;
                }
            }
            yield_if_due().await;
            if is_whole {
                return Ok(true);
            }
        }
    }

    /// A primary then pauses for as long as this took, and so leaves half of its time to clients.
    /// It does not for what has been published since the offer, or it might never reach the end.
    async fn flush(&self, stripe: u32, to: NodeId, pieces: &mut Vec<Piece>) -> Result<()> {
        let replication = replication::of(&self.shard);
        replication.wait_for_commit(&self.node.shared).await?;
        let started = self.node.uptime();
        let bytes: usize = pieces.iter().map(Piece::bytes).sum();
        (self.links.send_pieces(to, stripe, std::mem::take(pieces))).await?;
        if let Some(missing) = self.missing_bytes.borrow_mut().get_mut(&(to, stripe)) {
            *missing = missing.saturating_sub(bytes as u64);
        }
        if self.node.is_serving() && self.missing_bytes(to, stripe) > 0 {
            self.shard.host().sleep(self.node.uptime() - started).await;
        }
        Ok(())
    }
}

pub async fn answer_offer(node: &Node, shard: &Shard, manifest: &Manifest) -> Result<Wanted> {
    (node.catalog.wait_until_installed(manifest.catalog_index)).await;
    let mut wanted = Wanted::new();
    for offered in &manifest.partitions {
        let from = replication::first_missing(shard, *offered);
        wanted.extend(from.map(|from| (offered.partition, from)));
        yield_if_due().await;
    }
    // Its partitions have records of its own, which say nothing of the sender's.
    match replication::of(shard).primary_boot() {
        None => Ok(wanted),
        Some(_) => Err(Error::new(
            ErrorKind::Conflict,
            "the receiving node is a primary",
        )),
    }
}

/// Step 4, on the receiver. It may have restarted since step 3, and lost what it was sent.
pub async fn finish(node: &Node, shard: &Rc<Shard>, stripe: u32, content: &[u8]) -> Result<()> {
    let manifest = Reader(content).get();
    let manifest = manifest
        .map_err(|what| Error::invalid(format!("a snapshot manifest is invalid: {what}")))?;
    if !answer_offer(node, shard, &manifest).await?.is_empty() {
        let message = "the receiving node is missing a partition of the snapshot";
        return Err(Error::new(ErrorKind::Conflict, message));
    }
    replication::discard_incoming(shard, |it| it.stripe(node.stripes) == stripe);
    let outcome = replication::checkpoint_now(shard).await;
    outcome.inspect_err(|error| node.shared.fail(error))
}
