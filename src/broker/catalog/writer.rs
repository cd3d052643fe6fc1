//! The catalog's one writer. A change is checked, made durable, put into effect on the shards, and
//! then answered.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{Either, LocalBoxFuture, join_all, select};

use super::exchanges::{self, ExchangeRequest};
use super::plan::{ChangePlanner, Plan};
use super::{CatalogRequest, ClockWatcher, Installer, Paused, TopicChange, policies};
use crate::broker::directory::{Directory, TopicCell};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::policy::PolicyRecord;
use crate::model::task::{MAX_RUNNING_TASKS, TaskRecord};
use crate::router::ExchangeRecord;
#[cfg(all(feature = "schemas", feature = "server"))]
use crate::schema::registry::RegistryChange;
use crate::shard::{PartitionHandle, Shard, Shared, disk_space, operation, yield_if_due};
use crate::storage::{CatalogFile, CatalogRecord, FileName, Generation};

/// The most changes that share one sync.
const BATCH_CHANGES: usize = 256;

type TopicReply = flume::Sender<Result<Arc<TopicCell>>>;

/// A cluster's replicated catalog, as its primary sees it.
pub trait CatalogLog {
    /// Returns once a majority has the records. It fails only when the epoch has ended.
    fn commit<'a>(&'a self, records: &'a [CatalogRecord]) -> LocalBoxFuture<'a, Result<()>>;

    /// Keeps this node's file of the catalog as it is while `work` runs, which gets its length.
    fn hold_file<'a>(&'a self, work: FileWork<'a>) -> LocalBoxFuture<'a, ()>;
}

pub type FileWork<'a> = Box<dyn FnOnce(u64) -> LocalBoxFuture<'a, ()> + 'a>;

/// Where changes are made durable.
pub enum CatalogStore {
    /// There is no data directory.
    None,
    File(CatalogFile),
    Replicated(Rc<dyn CatalogLog>),
}

/// What a start hands to the writer.
pub struct WriterState {
    pub store: CatalogStore,
    pub generation: Generation,
    pub clock: ClockWatcher,
}

pub struct CatalogWriter {
    shard: Rc<Shard>,
    shared: Arc<Shared>,
    installer: Installer,
    state: WriterState,
}

impl CatalogWriter {
    pub fn new(shard: &Rc<Shard>, installer: Installer, state: WriterState) -> Self {
        Self {
            shard: shard.clone(),
            shared: shard.shared().clone(),
            installer,
            state,
        }
    }

    /// Runs until its shard stops. If the catalog cannot be written, it stops the broker.
    pub async fn run(mut self) {
        let mut postponed = None;
        loop {
            if let Err(error) = self.step(&mut postponed).await {
                return self.shared.fail(&error);
            }
        }
    }

    /// Does one piece of work: a check of the clock, a pause, or a batch of changes.
    async fn step(&mut self, postponed: &mut Option<CatalogRequest>) -> Result<()> {
        let until_check = self.state.clock.next_check() - self.shared.now();
        if until_check.is_zero() {
            return self.check_clock().await;
        }
        let first = match postponed.take() {
            Some(request) => request,
            None => {
                let check_is_due = self.shard.host().sleep(until_check);
                match select(self.installer.requests.recv_async(), check_is_due).await {
                    Either::Left((request, _)) => request.expect("the writer holds a sender"),
                    Either::Right(_) => return Ok(()),
                }
            }
        };
        match first {
            CatalogRequest::Pause(reply) => self.pause(reply).await,
            CatalogRequest::Policies(changes, reply) => {
                reply.send(self.change_policies(changes).await?).ok();
            }
            CatalogRequest::Task(task, reply) => drop(reply.send(self.put_task(*task).await?)),
            #[cfg(all(feature = "schemas", feature = "server"))]
            CatalogRequest::Registry(change, reply) => {
                reply.send(self.change_registry(change).await?).ok();
            }
            first => self.change_batch(first, postponed).await?,
        }
        self.rewrite_if_bloated().await?;
        self.shard.host().yield_now().await;
        Ok(())
    }

    async fn change_batch(
        &mut self,
        first: CatalogRequest,
        postponed: &mut Option<CatalogRequest>,
    ) -> Result<()> {
        // Changes to different topics do not depend on each other, so they can be planned against
        // one snapshot.
        let mut topic_changes = Vec::new();
        let mut exchange_changes = Vec::new();
        let mut keys = BTreeSet::new();
        let waiting = std::iter::once(first).chain(self.installer.requests.try_iter());
        for request in waiting.take(BATCH_CHANGES) {
            match request {
                CatalogRequest::Topic(change, reply) if keys.insert(change.key.clone()) => {
                    topic_changes.push((change, reply));
                }
                CatalogRequest::Exchange(request) => exchange_changes.push(request),
                request => {
                    *postponed = Some(request);
                    break;
                }
            }
        }
        self.change_topics(topic_changes).await?;
        self.change_exchanges(exchange_changes).await
    }

    /// The inner error is the caller's, here and in the next.
    async fn change_policies(&mut self, changes: Vec<PolicyRecord>) -> Result<Result<()>> {
        let mut directory = self.installer.catalog.snapshot().successor();
        let planned = match policies::plan(&directory, &changes, |_| true).await {
            Ok(planned) => planned,
            Err(error) => return Ok(Err(error)),
        };
        let records = Vec::from_iter(changes.into_iter().map(CatalogRecord::Policy));
        if let Err(disk_full) = self.store(&records).await? {
            return Ok(Err(disk_full));
        }
        let changed = self.installer.set_policies(&mut directory, planned).await;
        self.installer.publish(directory);
        for cells in changed.chunks(BATCH_CHANGES) {
            let handles = cells.iter().flat_map(|cell| cell.load().handles.to_vec());
            join_all(handles.map(|it| it.call(operation::Barrier {}))).await;
        }
        Ok(Ok(()))
    }

    #[cfg(all(feature = "schemas", feature = "server"))]
    async fn change_registry(&mut self, change: RegistryChange) -> Result<Result<()>> {
        let directory = self.installer.catalog.snapshot().successor();
        let current = directory.registry.load_full();
        let planned = change.applied_to(&current).and_then(|next| {
            let growth = next.memory_bytes().saturating_sub(current.memory_bytes());
            let fits = (self.installer.memory).check(directory.memory_bytes(), growth);
            fits.map(|()| next)
        });
        let next = match planned {
            Ok(next) => next,
            Err(error) => return Ok(Err(error)),
        };
        let records = Vec::from_iter(change.records.into_iter().map(CatalogRecord::Registry));
        Ok(self.store(&records).await?.map(|()| {
            directory.registry.store(next);
            self.installer.publish(directory);
        }))
    }

    async fn put_task(&mut self, mut task: TaskRecord) -> Result<Result<Arc<TaskRecord>>> {
        let mut directory = self.installer.catalog.snapshot().successor();
        let tasks = &mut directory.tasks;
        if task.end.is_none() {
            if tasks.running().count() >= MAX_RUNNING_TASKS {
                let message = format!(
                    "{MAX_RUNNING_TASKS} tasks are running, which is the limit; stop a task, or \
                     wait for one to finish"
                );
                return Ok(Err(Error::new(ErrorKind::Full, message)));
            }
            let last_id = tasks.all().next_back().map_or(0, |last| last.id);
            task.id = task.started_at_ms.max(last_id + 1);
        } else if let Some(ended) = tasks.get(task.id).filter(|it| it.end.is_some()) {
            return Ok(Ok(ended.clone()));
        }
        let task = Arc::new(task);
        tasks.apply(task.clone());
        let stored = self.store(&[CatalogRecord::Task(task.clone())]).await?;
        Ok(stored.map(|()| {
            self.installer.publish(directory);
            task
        }))
    }

    async fn pause(&self, reply: flume::Sender<Paused>) {
        let generation = self.state.generation;
        let wait = async move |file_bytes| {
            let (resume, resumed) = flume::bounded(0);
            let paused = Paused {
                generation,
                file_bytes,
                _resume: resume,
            };
            reply.send(paused).ok();
            drop(reply);
            resumed.recv_async().await.ok();
        };
        match &self.state.store {
            CatalogStore::None => wait(0).await,
            CatalogStore::File(file) => wait(file.length()).await,
            CatalogStore::Replicated(log) => log.hold_file(Box::new(|it| Box::pin(wait(it)))).await,
        }
    }

    async fn change_topics(&mut self, changes: Vec<(TopicChange, TopicReply)>) -> Result<()> {
        let mut directory = self.installer.catalog.snapshot().successor();
        let mut planner = ChangePlanner {
            directory: &directory,
            generation: &mut self.state.generation,
            has_disk: self.shard.dir().is_some(),
            now: self.shared.clock.wall_time(),
        };
        let mut plans = Vec::new();
        let mut records = Vec::new();
        let mut bytes = directory.memory_bytes();
        for (change, reply) in changes {
            let planned = planner.plan(change).await.and_then(|plan| {
                let growth = plan.growth_bytes();
                self.installer.memory.check(bytes, growth)?;
                bytes += growth;
                Ok(plan)
            });
            yield_if_due().await;
            match planned {
                Ok(plan) => {
                    records.extend(plan.records.iter().cloned());
                    plans.push((plan, reply));
                }
                Err(error) => drop(reply.send(Err(error))),
            }
        }
        if let Err(disk_full) = self.store(&records).await? {
            for (_, reply) in plans {
                reply.send(Err(disk_full.clone())).ok();
            }
            return Ok(());
        }

        let mut changed = Vec::new();
        let mut replies = Vec::new();
        for (plan, reply) in plans {
            replies.push((self.apply(plan, &mut directory, &mut changed), reply));
        }
        self.installer.publish(directory);
        // A partition replies after it has taken on the change. So a pause of a group, for example,
        // holds by the time that its caller hears of it.
        join_all(changed.iter().map(|it| it.call(operation::Barrier {}))).await;
        for (cell, reply) in replies {
            reply.send(Ok(cell)).ok();
        }
        self.installer.note_deletions(&records).await;
        Ok(())
    }

    /// Puts a plan into `directory`, and sends it to the shards. It adds the partitions that are
    /// affected to `changed`.
    fn apply(
        &mut self,
        plan: Plan,
        directory: &mut Directory,
        changed: &mut Vec<Arc<PartitionHandle>>,
    ) -> Arc<TopicCell> {
        let cell = match (plan.current, plan.topic) {
            (Some(cell), _) if plan.records.is_empty() => return cell,
            (_, Some((topic, groups))) => self.installer.put_topic(directory, topic, groups),
            (cell, None) => {
                let cell = cell.expect("only a topic that exists is deleted");
                self.installer.remove_topic(directory, &cell.load());
                cell
            }
        };
        changed.extend(cell.load().handles.iter().cloned());
        cell
    }

    /// Each change is planned on top of those before it, in a copy that nobody sees until all of
    /// them are durable. The shards know nothing of exchanges.
    async fn change_exchanges(&mut self, requests: Vec<ExchangeRequest>) -> Result<()> {
        let mut directory = self.installer.catalog.snapshot().successor();
        let mut records = Vec::new();
        let mut replies = Vec::new();
        for request in requests {
            let planned = exchanges::plan(&directory, &request.key, request.declaration);
            let planned = planned.and_then(|change| {
                let (namespace, name) = &request.key;
                let growth = (change.as_ref())
                    .map_or(0, |it| directory.router.growth_bytes(namespace, name, it));
                self.installer
                    .memory
                    .check(directory.memory_bytes(), growth)?;
                Ok(change)
            });
            yield_if_due().await;
            let has_changed = planned.as_ref().map(Option::is_some).map_err(Error::clone);
            replies.push((request.reply, has_changed));
            if let Ok(Some(change)) = planned {
                let (namespace, name) = request.key;
                let record = ExchangeRecord {
                    namespace,
                    name,
                    change,
                };
                directory.router.apply(record.clone());
                records.push(CatalogRecord::Exchange(record));
            }
        }
        let stored = self.store(&records).await?;
        if stored.is_ok() && !records.is_empty() {
            self.installer.publish(directory);
        }
        for (reply, has_changed) in replies {
            reply.send(stored.clone().and(has_changed)).ok();
        }
        Ok(())
    }

    async fn check_clock(&mut self) -> Result<()> {
        let check = self.state.clock.check(&self.shared);
        if check.must_record {
            let is_stored = self.store(&[self.state.clock.record()]).await?.is_ok();
            self.state.clock.note_recorded(is_stored);
            self.rewrite_if_bloated().await?;
        }
        if check.has_aging_changed {
            // It fails only if the broker is stopping.
            self.state.clock.update_shards(&self.shared).await.ok();
        }
        Ok(())
    }

    /// Appends `records` and syncs. The inner error is a full disk, which the broker survives.
    async fn store(&mut self, records: &[CatalogRecord]) -> Result<Result<()>> {
        let file = match &mut self.state.store {
            _ if records.is_empty() => return Ok(Ok(())),
            CatalogStore::None => return Ok(Ok(())),
            CatalogStore::Replicated(log) => return log.commit(records).await.map(Ok),
            CatalogStore::File(file) => file,
        };
        loop {
            match file.append(records).await {
                Err(error) if error.kind() == ErrorKind::DiskFull => {
                    if !disk_space::release_reserve(&self.shard, &error).await? {
                        return Ok(Err(error));
                    }
                }
                outcome => return outcome.map(Ok),
            }
        }
    }

    /// Rewrites the file once most of its records are obsolete.
    async fn rewrite_if_bloated(&mut self) -> Result<()> {
        let is_bloated = matches!(&self.state.store, CatalogStore::File(file) if file.is_bloated());
        let Some(dir) = self.shard.dir().filter(|_| is_bloated) else {
            return Ok(());
        };
        let directory = self.installer.catalog.snapshot_owned();
        let records = directory.records().chain([self.state.clock.record()]);
        let written = CatalogFile::write_new(dir, records, self.state.generation).await;
        let was_written = written.is_ok();
        let committed = match written {
            Ok(file) => file.commit(dir).await,
            Err(error) => Err(error),
        };
        let error = match committed {
            Ok(file) => {
                self.state.store = CatalogStore::File(file);
                return Ok(());
            }
            Err(error) => error,
        };
        if !disk_space::is_lack_of_room(&error) {
            // After a commit has failed, the old file may no longer be the catalog.
            if was_written || error.kind() == ErrorKind::Failed {
                return Err(error);
            }
            tracing::warn!(%error, "cannot rewrite the catalog to make it smaller");
        }
        // The old file is still good, and the next change tries again.
        dir.remove_or_warn(FileName::NewCatalog).await;
        Ok(())
    }
}
