//! Starts a new cluster with a directory that is empty, a lone broker's, a restored backup, or that
//! of a cluster's last surviving node.
//!
//! The directory is first opened and closed as a lone broker's. That checks it, migrates an earlier
//! format, and replaces any Raft logs by their effect.

use std::path::Path;
use std::sync::Arc;

use super::key::ClusterKey;
use super::raft::{Applied, DetachedLogs};
use super::start::found;
use crate::blocking::block_on;
use crate::broker::{BrokerBuilder, start_detached};
use crate::model::cluster::MemberStage;
use crate::model::codec::Reader;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::limits;
use crate::model::random_u64;
use crate::runtime::{DirAccess, PlainDisk};
use crate::shard::Detach;
use crate::storage::{Catalog, FileName, MAX_STRIPES, NodeFile};

/// Returns whether it has written a new key to `key_file`.
pub fn init(broker: BrokerBuilder, data_dir: &Path, key_file: &Path, stripes: u32) -> Result<bool> {
    let most = MAX_STRIPES.into();
    limits::check_range("the number of stripes", stripes.into(), 1, most)?;
    let has = |name: FileName| data_dir.join(name.to_string()).exists();
    if has(FileName::Node) {
        let message = format!(
            "{} already belongs to a cluster; run `tolva cluster init` only once, on one node",
            data_dir.display()
        );
        return Err(Error::new(ErrorKind::Conflict, message));
    }
    if key_file.exists() {
        ClusterKey::read(key_file)?;
    }
    let broker = broker.data_dir(data_dir);
    let read = || PlainDisk::run(data_dir, DirAccess::Read, Catalog::read);
    match has(FileName::Catalog).then(read).transpose()? {
        Some(catalog) if catalog.generation.is_restored => detach(&broker, &catalog)?,
        _ => broker.clone().open()?.close()?,
    }
    let is_key_new = ClusterKey::create_if_missing(key_file)?;
    mark_as_founder(&broker, stripes, ClusterKey::read(key_file)?.fingerprint())?;
    Ok(is_key_new)
}

/// A stopped node whose cluster has lost its majority for good.
pub struct Survivor {
    broker: BrokerBuilder,
    file: NodeFile,
    catalog: Catalog,
}

impl Survivor {
    /// It changes nothing.
    pub fn read(broker: BrokerBuilder, data_dir: &Path) -> Result<Self> {
        let refuse = |what: &str| {
            let message = format!("{} {what}", data_dir.display());
            Err(Error::new(ErrorKind::Conflict, message))
        };
        if !data_dir.join(FileName::Node.to_string()).exists() {
            return refuse("does not belong to a cluster node");
        }
        let (file, catalog) = PlainDisk::run(data_dir, DirAccess::Read, async |dir| {
            Ok((NodeFile::read(dir).await?, Catalog::read(dir).await?))
        })?;
        let own = catalog.members.get(file.node);
        if catalog.applied.is_some() && own.is_none_or(|it| it.stage == MemberStage::Learner) {
            return refuse("contains only part of the data, because its node had not caught up");
        }
        Ok(Self {
            broker: broker.data_dir(data_dir),
            file,
            catalog,
        })
    }

    /// The addresses of the nodes that are given up.
    pub fn others(&self) -> Vec<&str> {
        let members = self.catalog.members.current.iter();
        let others = members.filter(|it| it.id != self.file.node);
        others.map(|it| it.peer.as_str()).collect()
    }

    /// Makes it the first node of a new cluster, with the same key. It can be run again after a
    /// crash.
    pub fn recover(self) -> Result<()> {
        if self.catalog.applied.is_some() {
            detach(&self.broker, &self.catalog)?;
        }
        mark_as_founder(&self.broker, self.file.stripes, self.file.key_fingerprint)
    }
}

fn detach(broker: &BrokerBuilder, catalog: &Catalog) -> Result<()> {
    let Some(applied) = &catalog.applied else {
        return broker.clone().open()?.close();
    };
    let applied: Applied = Reader(applied).get().map_err(|what| {
        let message = format!("the catalog's position in its Raft log cannot be read: {what}");
        Error::new(ErrorKind::Damaged, message)
    })?;
    let catalog_index = applied.index();
    let detach = Detach {
        last_epoch: applied.epoch(),
        logs: Arc::new(move || Box::new(DetachedLogs::new(catalog_index))),
    };
    let (shared, threads) = broker.start_shards()?;
    let seed = random_u64();
    let broker = block_on(start_detached(&shared, seed, detach))?;
    broker.with_threads(threads).close()
}

fn mark_as_founder(broker: &BrokerBuilder, stripes: u32, key_fingerprint: u64) -> Result<()> {
    let (shared, _threads) = broker.start_shards()?;
    block_on(shared.run(0, async move |shard| {
        let dir = shard.dir().expect("it was given one");
        found(dir, stripes, key_fingerprint).await
    }))
}
