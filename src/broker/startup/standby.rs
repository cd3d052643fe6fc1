//! The broker of a cluster's node: it starts as a standby, follows the catalog, and may take over.
//!
//! Taking over is the second half of a [start](super::boot), on partitions that are already in
//! memory.

use std::rc::Rc;

use futures_util::future::try_join_all;

use super::boot::{self, Recovered};
use crate::broker::Broker;
use crate::broker::catalog::{
    self, CatalogLog, CatalogStore, ClockWatcher, Installer, WriterState,
};
use crate::model::clock::ClockState;
use crate::model::error::Result;
use crate::model::ids::Epoch;
use crate::model::time::Time;
use crate::shard::{Shard, replication};
use crate::storage::{Catalog, CatalogFile, CatalogRecord, Generation};

/// A node that has read its data directory, and has not changed it.
pub struct RecoveredNode(Recovered);

/// A broker that does not serve. It lives on the first shard.
pub struct Standby {
    broker: Broker,
    installer: Installer,
}

impl RecoveredNode {
    /// Every shard must have replication enabled.
    pub async fn read(shard: &Shard, seed: u64) -> Result<Self> {
        boot::recover(shard, seed, None).await.map(Self)
    }

    pub fn catalog(&mut self) -> &mut Catalog {
        &mut self.0.catalog
    }

    /// Commits the new generation.
    pub async fn open(self, shard: &Rc<Shard>) -> Result<(Standby, Catalog, CatalogFile)> {
        let Recovered {
            catalog,
            directory,
            boot,
            ..
        } = self.0;
        let shared = shard.shared();
        let dir = shard.dir().expect("a node has a data directory");
        let file = boot::commit_generation(
            shard,
            dir,
            &directory,
            catalog.records(),
            catalog.generation,
        );
        let file = file.await?;
        let starting = shared.run_on_all(async |shard| {
            shard.start_maintenance();
            Ok(())
        });
        starting.await?;
        let installer = Installer::new(shared, directory, boot);
        let broker = Broker::new(shared.clone(), installer.handle());
        Ok((Standby { broker, installer }, catalog, file))
    }
}

impl Standby {
    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    /// Has a record share its settings with others that have the same.
    pub fn intern(&mut self, record: &mut CatalogRecord) {
        self.installer.intern(record);
    }

    /// Applies records that have committed to `catalog`, and puts them into effect.
    pub async fn follow(&mut self, catalog: &mut Catalog, records: &[CatalogRecord]) {
        catalog::follow(&mut self.installer, catalog, records).await;
    }

    /// Puts the catalog `new` into effect in place of `old`.
    pub async fn follow_all(&mut self, old: &Catalog, new: &Catalog) {
        catalog::follow_all(&mut self.installer, old, new).await;
    }

    /// Makes the broker serve. Every Raft group must have committed the beginning of `epoch`.
    pub async fn take_over(mut self, shard: &Rc<Shard>, takeover: Takeover) -> Result<()> {
        let shared = shard.shared();
        self.installer.boot.epoch = takeover.epoch;
        let boot = self.installer.boot;
        let indexes = 0..shared.shard_count();
        let become_primary = |index| {
            shared.run(index, async move |shard| {
                Ok(replication::become_primary(&shard, boot))
            })
        };
        let logged = try_join_all(indexes.clone().map(become_primary)).await?;
        let clock = ClockWatcher::start(shared, takeover.clock, logged, takeover.time).await?;
        takeover.log.commit(&[clock.record()]).await?;
        let state = WriterState {
            store: CatalogStore::Replicated(takeover.log),
            generation: takeover.generation,
            clock,
        };
        boot::serve(shard, &self.broker, self.installer, state).await?;
        for index in indexes {
            drop(shared.run(index, async |shard| {
                replication::take_over_the_rest(shard).await;
                Ok(())
            }));
        }
        Ok(())
    }
}

pub struct Takeover {
    pub epoch: Epoch,
    /// These are the catalog's.
    pub generation: Generation,
    pub clock: ClockState,
    pub log: Rc<dyn CatalogLog>,
    /// What the last primary's time would be now, if that is known.
    pub time: Option<Time>,
}
