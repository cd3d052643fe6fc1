//! The catalog's one writer. A change is checked, made durable, put into effect on the shards, and
//! then answered.

mod clock;
mod exchanges;
mod plan;
mod schemas;

use std::collections::BTreeSet;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{Either, join_all, select};

pub use self::clock::ClockWatcher;
use self::exchanges::Rewiring;
pub use self::exchanges::Wiring;
use self::plan::Plan;
pub use self::schemas::SchemaChange;
use super::access::Access;
use super::directory::{Directory, Key, TopicCell, TopicState};
use super::{Broker, Core, Topic};
use crate::model::config::{GroupConfig, QueueConfig, TopicConfig};
use crate::model::error::{ErrorKind, Result};
use crate::model::ids::{GroupId, TopicId};
use crate::model::rights::Right;
use crate::partition::Boot;
use crate::shard::operation;
use crate::shard::{Command, Shard, disk_space};
use crate::storage::{CatalogFile, CatalogRecord, ConfigInterner, Generation};

/// The most changes that share one sync.
const BATCH: usize = 256;
/// A sweep looks at every partition, so it waits for this many topics and groups to be deleted.
const DELETIONS_PER_SWEEP: usize = 1024;

/// Makes new settings of the current ones, or of none.
pub type Edit<T> = Box<dyn FnOnce(Option<T>) -> Result<T> + Send>;

pub enum Declaration {
    Topic(Edit<TopicConfig>),
    Queue(Edit<QueueConfig>),
    Group {
        name: Arc<str>,
        existing: Option<GroupId>,
        edit: Edit<GroupConfig>,
    },
    Schemas(SchemaChange),
    /// A group that is only a stored position. An ordinary group of that name becomes one.
    #[cfg(feature = "server")]
    Position(Arc<str>),
    /// Deletes such a group, unless a partition has a position for it.
    #[cfg(feature = "server")]
    NoUnusedPosition(GroupId),
    NoGroup(GroupId),
    NoTopic,
}

pub enum Request {
    Change(Change),
    Rewire(Rewiring),
    Pause(flume::Sender<Paused>),
}

/// The catalog does not change until this is dropped.
pub struct Paused {
    pub generation: Generation,
    pub file_bytes: u64,
    _resume: flume::Sender<()>,
}

pub struct Change {
    key: Key,
    /// The topic that the caller has a handle to. One made since under the same name is not meant.
    existing: Option<TopicId>,
    declaration: Declaration,
    access: Access,
    reply: flume::Sender<Result<Arc<TopicCell>>>,
}

impl Broker {
    pub(super) async fn declare(
        &self,
        name: &str,
        existing: Option<&Topic>,
        declaration: Declaration,
    ) -> Result<Topic> {
        self.require(Right::Admin, name)?;
        let access = self.access.clone();
        let (key, existing) = (
            (self.namespace.clone(), name.into()),
            existing.map(Topic::id),
        );
        let cell = self
            .ask_writer(|reply| {
                Request::Change(Change {
                    key,
                    existing,
                    declaration,
                    access,
                    reply,
                })
            })
            .await?;
        Ok(Topic::new(self.clone(), &cell))
    }

    async fn ask_writer<T>(
        &self,
        request: impl FnOnce(flume::Sender<Result<T>>) -> Request,
    ) -> Result<T> {
        let (reply, answer) = flume::bounded(1);
        self.core.changes.send(request(reply)).ok();
        match select(answer.recv_async(), pin!(self.core.shared.stopping())).await {
            Either::Left((Ok(outcome), _)) => outcome,
            _ => Err(self.core.shared.stop_reason()),
        }
    }

    /// Waits for the changes under way to take effect, and holds back the rest.
    pub(super) async fn pause_catalog(&self) -> Result<Paused> {
        let (reply, answer) = flume::bounded(1);
        self.core.changes.send(Request::Pause(reply)).ok();
        answer
            .recv_async()
            .await
            .map_err(|_| self.core.shared.stop_reason())
    }
}

pub struct Writer {
    pub shard: Rc<Shard>,
    pub core: Arc<Core>,
    pub file: Option<CatalogFile>,
    pub generation: Generation,
    pub boot: Boot,
    pub interner: ConfigInterner,
    pub clock: ClockWatcher,
    /// Since the last sweep.
    pub deletions: usize,
}

impl Writer {
    pub async fn run(mut self, inbox: flume::Receiver<Request>) {
        let mut held_over = None;
        loop {
            let until_check = self.clock.next_check() - self.core.shared.now();
            if until_check.is_zero() {
                match self.check_clock().await {
                    Ok(()) => continue,
                    Err(error) => return self.core.shared.fail(&error),
                }
            }
            let first = match held_over.take() {
                Some(request) => request,
                None => {
                    match select(inbox.recv_async(), self.shard.host().sleep(until_check)).await {
                        Either::Left((Ok(request), _)) => request,
                        Either::Left((Err(_), _)) => return,
                        Either::Right(_) => continue,
                    }
                }
            };
            if let Request::Pause(reply) = first {
                self.pause(reply).await;
                continue;
            }
            // Changes to different topics do not depend on each other, so they can be planned
            // against one snapshot.
            let (mut batch, mut rewirings, mut keys) = (Vec::new(), Vec::new(), BTreeSet::new());
            for request in [first].into_iter().chain(inbox.try_iter()).take(BATCH) {
                match request {
                    Request::Change(change) if keys.insert(change.key.clone()) => {
                        batch.push(change)
                    }
                    Request::Rewire(rewiring) => rewirings.push(rewiring),
                    request => {
                        held_over = Some(request);
                        break;
                    }
                }
            }
            let applying = async {
                self.apply(batch).await?;
                self.rewire(rewirings).await
            };
            if let Err(error) = applying.await {
                return self.core.shared.fail(&error);
            }
            self.shard.host().yield_now().await;
        }
    }

    async fn pause(&self, reply: flume::Sender<Paused>) {
        let ((_resume, resumed), file_bytes) = (
            flume::bounded(0),
            self.file.as_ref().map_or(0, CatalogFile::length),
        );
        reply
            .send(Paused {
                generation: self.generation,
                file_bytes,
                _resume,
            })
            .ok();
        drop(reply);
        resumed.recv_async().await.ok();
    }

    /// An error is one that the broker cannot go on after.
    async fn apply(&mut self, batch: Vec<Change>) -> Result<()> {
        let mut directory = self.core.directory.load().successor();
        let mut plans = Vec::new();
        for Change {
            key,
            existing,
            declaration,
            access,
            reply,
        } in batch
        {
            let current = directory.get(&key.0, &key.1).cloned();
            match self
                .plan(key, current, existing, (declaration, &access))
                .await
            {
                Ok(plan) => plans.push((plan, reply)),
                Err(error) => drop(reply.send(Err(error))),
            }
        }
        let records: Vec<_> = plans
            .iter()
            .flat_map(|(plan, _)| plan.records.iter().cloned())
            .collect();
        match self.store(&records).await {
            Err(error) if error.kind() == ErrorKind::DiskFull => {
                plans
                    .into_iter()
                    .for_each(|(_, reply)| drop(reply.send(Err(error.clone()))));
                return Ok(());
            }
            outcome => outcome?,
        }
        let mut in_effect = Vec::new();
        let answers: Vec<_> = plans
            .into_iter()
            .map(|(plan, reply)| (self.enact(plan, &mut directory, &mut in_effect), reply))
            .collect();
        self.core.directory.store(Arc::new(directory));
        // A call that follows a change is answered after it, so a pause, for one, holds by the time
        // that it returns.
        join_all(
            in_effect
                .iter()
                .map(|handle| handle.call(operation::Barrier {})),
        )
        .await;
        answers
            .into_iter()
            .for_each(|(cell, reply)| drop(reply.send(Ok(cell))));
        self.note_deletions(&records).await;
        self.compact().await
    }

    /// Has the shards forget the groups that have gone, once enough have. No group is made
    /// meanwhile.
    async fn note_deletions(&mut self, records: &[CatalogRecord]) {
        let is_deletion = |it: &&_| {
            matches!(
                it,
                CatalogRecord::DeleteTopic { .. } | CatalogRecord::DeleteGroup { .. }
            )
        };
        self.deletions += records.iter().filter(is_deletion).count();
        if self.deletions >= DELETIONS_PER_SWEEP {
            self.deletions = 0;
            let living = Arc::new(BTreeSet::from_iter(self.core.directory.load().group_ids()));
            let sweep = |index| {
                let living = living.clone();
                self.core.shared.run(index, async move |shard| {
                    shard.forget_sources(|group| living.contains(&group));
                    Ok(())
                })
            };
            join_all((0..self.core.shared.shard_count()).map(sweep)).await;
        }
    }

    async fn store(&mut self, records: &[CatalogRecord]) -> Result<()> {
        let Some(file) = self.file.as_mut().filter(|_| !records.is_empty()) else {
            return Ok(());
        };
        match file.append(records).await {
            Err(error)
                if error.kind() == ErrorKind::DiskFull
                    && disk_space::release_reserve(&self.shard, &error).await? =>
            {
                file.append(records).await
            }
            outcome => outcome,
        }
    }

    async fn compact(&mut self) -> Result<()> {
        let Some(dir) = self
            .shard
            .dir()
            .filter(|_| self.file.as_ref().is_some_and(CatalogFile::is_bloated))
        else {
            return Ok(());
        };
        let directory = self.core.directory.load_full();
        match CatalogFile::rewrite(
            dir,
            directory.records().chain([self.clock.record()]),
            self.generation,
        )
        .await
        {
            Ok(file) => self.file = Some(file),
            // The old file is still good, and the next change tries again.
            Err(error) if disk_space::is_lack_of_room(&error) => {
                dir.remove(crate::storage::FileName::NewCatalog).await?;
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn enact(
        &mut self,
        plan: Plan,
        directory: &mut Directory,
        in_effect: &mut Vec<Arc<crate::shard::PartitionHandle>>,
    ) -> Arc<TopicCell> {
        let (shared, boot) = (&self.core.shared, self.boot);
        let current = plan.current.as_ref().map(|cell| cell.load_full());
        match (plan.current, plan.topic) {
            (Some(cell), _) if plan.records.is_empty() => cell,
            (_, Some((mut topic, mut groups))) => {
                self.interner.share_topic(&mut topic);
                groups
                    .iter_mut()
                    .for_each(|group| self.interner.share_group(group));
                let state = TopicState::new(shared, current.as_deref(), topic, groups);
                for spec in state.specs() {
                    shared.send(
                        spec.handle.shard(),
                        Command::Run(Box::new(move |shard| shard.install(spec, boot))),
                    );
                }
                in_effect.extend(state.handles.iter().cloned());
                let admission = state.admission().clone();
                let cell = directory.put(state);
                // Blocked producers try again, and now see the new capacity.
                admission.wake();
                cell
            }
            (cell, None) => {
                let cell = cell.expect("only a topic that exists is deleted");
                let state = cell.load();
                for handle in state.handles.iter() {
                    let id = handle.id();
                    shared.send(
                        handle.shard(),
                        Command::Run(Box::new(move |shard| shard.remove(id))),
                    );
                }
                in_effect.extend(state.handles.iter().cloned());
                directory.remove(&(state.record.namespace.clone(), state.record.name.clone()));
                cell
            }
        }
    }
}
