//! Applies the catalog's entries. It runs on the first shard.
//!
//! Each entry is appended to the catalog's file together with its place in the log, so the file is
//! the group's whole state. A standby then puts the change into effect. On the primary, the
//! catalog's writer does that.
//!
//! Invariant: a change is durable on this node before any shard shows it.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use futures_util::lock::Mutex;

use super::refuse_foreign_entry;
use crate::broker::{FileWork, Standby};
use crate::cluster::node::Node;
use crate::cluster::proposal::{Proposal, RaftGroupId};
use crate::cluster::raft::{Applied, GroupLogs, Replica, Snapshot};
use crate::model::clock::ClockState;
use crate::model::cluster::NodeId;
use crate::model::codec::Reader;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::Epoch;
use crate::shard::{Shard, disk_space, yield_if_due};
use crate::storage::{Catalog, CatalogFile, CatalogRecord, Dir, Generation};

pub struct CatalogReplica {
    node: Arc<Node>,
    shard: Rc<Shard>,
    state: Mutex<State>,
}

struct State {
    catalog: Catalog,
    file: CatalogFile,
    /// `None` on the primary.
    standby: Option<Standby>,
}

/// What a node needs of the catalog to take over.
pub struct Handover {
    pub standby: Standby,
    pub generation: Generation,
    pub clock: ClockState,
}

impl CatalogReplica {
    pub fn new(
        node: &Arc<Node>,
        shard: &Rc<Shard>,
        standby: Standby,
        catalog: Catalog,
        file: CatalogFile,
    ) -> Rc<Self> {
        let index = GroupLogs::of(shard).applied(RaftGroupId::Catalog).index();
        node.catalog.note_committed(index);
        node.catalog.note_installed(index);
        let state = State {
            catalog,
            file,
            standby: Some(standby),
        };
        Rc::new(Self {
            node: node.clone(),
            shard: shard.clone(),
            state: state.into(),
        })
    }

    /// Stops following the log, unless an epoch after `epoch` has begun.
    pub async fn become_primary(&self, epoch: Epoch) -> Option<Handover> {
        let mut state = self.state.lock().await;
        if state.applied().epoch() != epoch {
            return None;
        }
        self.node.view().epoch = Some(epoch);
        Some(Handover {
            standby: state.standby.take()?,
            generation: state.catalog.generation,
            clock: state.catalog.clock.clone(),
        })
    }

    pub async fn hold_file(&self, work: FileWork<'_>) {
        let state = self.state.lock().await;
        work(state.file.length()).await;
    }

    fn dir(&self) -> &Dir {
        self.shard.dir().expect("a node has a data directory")
    }

    async fn apply_entry(&self, proposal: Option<&Proposal>, applied: &Applied) -> Result<()> {
        let mut guard = self.state.lock().await;
        let own_epoch = self.node.view().epoch;
        if own_epoch.is_some_and(|epoch| epoch != applied.epoch()) {
            drop(guard);
            return refuse_foreign_entry(&self.node).await;
        }
        let state = &mut *guard;
        let lines = proposal.map_or(&[][..], |it| &it.records);
        let mut records = decode(lines, state.standby.as_mut()).await?;
        records.push(CatalogRecord::Applied(applied.to_bytes()));
        let append = async || state.file.append(&records).await;
        disk_space::retry_when_full(&self.shard, append).await?;

        self.node.catalog.note_committed(applied.index());
        match &mut state.standby {
            Some(standby) => standby.follow(&mut state.catalog, &records).await,
            None => records.into_iter().for_each(|it| state.catalog.apply(it)),
        }
        self.note_installed(state, applied).await;
        if state.file.is_bloated() {
            state.file = self.rewrite(&state.catalog).await?;
        }
        Ok(())
    }

    async fn rewrite(&self, catalog: &Catalog) -> Result<CatalogFile> {
        let rewrite =
            async || CatalogFile::rewrite(self.dir(), catalog.records(), catalog.generation).await;
        disk_space::retry_when_full(&self.shard, rewrite).await
    }

    /// A shard takes its commands in order, so it has the changes once it has answered this.
    async fn note_installed(&self, state: &State, applied: &Applied) {
        let shared = &self.node.shared;
        if state.standby.is_some() {
            shared.run_on_all(async |_| Ok(())).await.ok();
        }
        self.node.catalog.note_installed(applied.index());
        let members = &state.catalog.members;
        if self.node.view().members != *members {
            self.node.update(|view| view.members = members.clone());
        }
    }

    async fn export_all(&self) -> Snapshot {
        let state = self.state.lock().await;
        let mut content = Vec::new();
        let generation = CatalogRecord::Generation(state.catalog.generation);
        for record in state.catalog.records().chain([generation]) {
            record.encode(&mut content);
            yield_if_due().await;
        }
        Snapshot {
            applied: state.applied(),
            content: content.into(),
        }
    }

    async fn install_all(&self, snapshot: &Snapshot) -> Result<()> {
        let mut guard = self.state.lock().await;
        let state = &mut *guard;
        let Some(standby) = &mut state.standby else {
            drop(guard);
            return refuse_foreign_entry(&self.node).await;
        };
        let mut new = Catalog::default();
        for record in decode(&snapshot.content, Some(standby)).await? {
            new.apply(record);
            yield_if_due().await;
        }
        // That keeps the sender's next ids, and this node's own generation.
        new.apply(CatalogRecord::Generation(state.catalog.generation));
        state.file = self.rewrite(&new).await?;
        self.node.catalog.note_committed(snapshot.applied.index());
        standby.follow_all(&state.catalog, &new).await;
        state.catalog = new;
        self.note_installed(state, &snapshot.applied).await;
        Ok(())
    }
}

impl State {
    fn applied(&self) -> Applied {
        let bytes = self.catalog.applied.as_deref().unwrap_or_default();
        Reader(bytes).get().expect("the start has checked it")
    }
}

async fn decode(lines: &[u8], mut standby: Option<&mut Standby>) -> Result<Vec<CatalogRecord>> {
    let mut records = Vec::new();
    for record in CatalogRecord::decode_all(lines) {
        let mut record = record.map_err(|what| {
            let message = format!("the primary's catalog cannot be read: {what}");
            Error::new(ErrorKind::Unsupported, message)
        })?;
        (standby.iter_mut()).for_each(|standby| standby.intern(&mut record));
        records.push(record);
        yield_if_due().await;
    }
    Ok(records)
}

impl Replica for CatalogReplica {
    fn apply<'a>(
        &'a self,
        proposal: Option<&'a Proposal>,
        applied: &'a Applied,
    ) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(self.apply_entry(proposal, applied))
    }

    fn export(&self, to: NodeId) -> LocalBoxFuture<'_, Result<Snapshot>> {
        Box::pin(async move {
            self.node.check_reachable(to)?;
            Ok(self.export_all().await)
        })
    }

    fn prepare_install<'a>(&'a self, _: &'a Snapshot) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    fn install<'a>(&'a self, snapshot: &'a Snapshot) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(self.install_all(snapshot))
    }
}
