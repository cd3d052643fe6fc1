//! Runs the catalog's tasks on the first shard, and records how each ends.
//!
//! Invariant: a task that the catalog has as running has one runner, unless the broker is stopping.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{TaskStatus, survey};
use crate::blocking::lock;
use crate::broker::dead_letter::filter::GroupFilter;
use crate::broker::dead_letter::redrive::{Redrive, RedriveAction, RedriveEnd, RedriveProgress};
use crate::broker::{Broker, Group};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::task::{TaskEnd, TaskKind, TaskRecord, TaskState};

/// How soon the end of a task is stored again, after the disk was full.
const STORE_RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct RunningTasks(Mutex<BTreeMap<u64, Arc<Runner>>>);

#[derive(Default)]
struct Runner {
    progress: RedriveProgress,
    /// What earlier runs have taken.
    done_before: AtomicU64,
    /// It is locked while the task may take messages.
    working: futures_util::lock::Mutex<()>,
}

impl Runner {
    fn done(&self) -> u64 {
        self.done_before.load(Relaxed) + self.progress.count()
    }
}

impl RunningTasks {
    fn get(&self, id: u64) -> Option<Arc<Runner>> {
        lock(&self.0).get(&id).cloned()
    }

    pub(super) fn status_of(&self, record: Arc<TaskRecord>) -> TaskStatus {
        let done = match &record.end {
            Some(end) => end.done,
            // A runner leaves only after it has stored the end, which this record has just missed.
            None => self.get(record.id).map_or(record.total, |it| it.done()),
        };
        TaskStatus { record, done }
    }
}

/// The runner of each running move out of `queue`. It is `None` until the task has been resumed.
fn movers_from(queue: &Group) -> Vec<Option<Arc<Runner>>> {
    let broker = queue.topic().broker();
    let directory = broker.catalog().snapshot();
    let moves = (directory.tasks.running())
        .filter(|it| it.queue_id == queue.id() && matches!(it.kind, TaskKind::Move { .. }));
    moves.map(|it| broker.running_tasks().get(it.id)).collect()
}

/// Whether a task still wants messages moved out of `queue`.
pub fn is_moving_from(queue: &Group) -> bool {
    let is_stopped = |runner: Arc<Runner>| runner.progress.is_cancelled();
    movers_from(queue)
        .into_iter()
        .any(|it| !it.is_some_and(is_stopped))
}

/// Takes messages that have gone back to `queue` off the count of the task that took them.
pub fn note_returned(queue: &Group, count: u64) {
    if let [Some(runner)] = &movers_from(queue)[..] {
        runner.progress.take_back(count);
    }
}

/// Goes on with the tasks that were running when the broker stopped.
pub fn resume(broker: &Broker) {
    for record in broker.catalog().snapshot().tasks.running() {
        spawn(broker, record.clone(), true);
    }
}

/// It goes on if the call is cancelled, so that no stored task is left without a runner.
pub(super) async fn store_and_run(broker: &Broker, record: TaskRecord) -> Result<Arc<TaskRecord>> {
    let own = broker.for_shard_tasks();
    let storing = broker.shared().run(0, async move |_| {
        let record = own.catalog().put_task(record).await?;
        audit("start task", &record, record.user.as_deref(), record.total);
        spawn(&own, record.clone(), false);
        Ok(record)
    });
    storing.await
}

pub(super) async fn stop(broker: &Broker, record: &Arc<TaskRecord>) -> Result<Arc<TaskRecord>> {
    let Some(runner) = broker.running_tasks().get(record.id) else {
        let directory = broker.catalog().snapshot();
        return Ok(directory.tasks.get(record.id).unwrap_or(record).clone());
    };
    runner.progress.cancel();
    let _idle = runner.working.lock().await;
    audit("stop task", record, broker.access().user(), runner.done());
    store_end(broker, record, &runner, TaskState::Stopped, None).await
}

fn spawn(broker: &Broker, record: Arc<TaskRecord>, is_resumed: bool) {
    let runner = Arc::new(Runner::default());
    lock(&broker.running_tasks().0).insert(record.id, runner.clone());
    let own = broker
        .for_shard_tasks()
        .unrestricted()
        .within(&record.namespace);
    drop(broker.shared().run(0, async move |_| {
        let working = runner.working.lock().await;
        let outcome = work(&own, &record, &runner, is_resumed).await;
        let (state, error) = match outcome {
            _ if own.shared().is_stopping() => return Ok(()),
            _ if runner.progress.is_cancelled() => (TaskState::Stopped, None),
            Ok(()) => (TaskState::Finished, None),
            Err(error) => (TaskState::Failed, Some(error.to_string())),
        };
        let mut working = Some(working);
        while store_end(&own, &record, &runner, state, error.clone())
            .await
            .is_err()
        {
            working.take();
            own.shared().sleep(STORE_RETRY).await?;
        }
        audit("end task", &record, record.user.as_deref(), runner.done());
        lock(&own.running_tasks().0).remove(&record.id);
        Ok(())
    }));
}

async fn work(
    broker: &Broker,
    record: &TaskRecord,
    runner: &Runner,
    is_resumed: bool,
) -> Result<()> {
    let queue = broker.open_queue(&record.queue).ok();
    let deleted = || {
        Error::new(
            ErrorKind::NotFound,
            format!("{:?} has been deleted", record.queue),
        )
    };
    let queue = queue
        .filter(|it| it.id() == record.queue_id)
        .ok_or_else(deleted)?;
    let ids = record
        .ids
        .as_ref()
        .map(|ids| HashSet::from_iter(ids.iter().copied()));
    let ids = ids.as_ref();
    let source;
    let destination;
    let action = match &record.kind {
        TaskKind::Replay { topic, group } => {
            source = broker.open_topic(topic)?.open_group(group)?;
            RedriveAction::Replay(GroupFilter {
                group: &source,
                ids,
            })
        }
        TaskKind::Return => RedriveAction::ReturnToSources(ids),
        TaskKind::Move { to } => {
            destination = broker.open_topic(to)?;
            RedriveAction::Transfer(&destination, ids)
        }
    };
    let ends = Some(&record.ends[..]);
    let redrive = Redrive {
        queue: &queue,
        action,
        max_messages: u64::MAX,
        rate_per_sec: record.rate_per_sec,
        progress: &runner.progress,
        ends,
    };
    if is_resumed {
        let count_done = async || {
            let left = survey(&queue, &redrive.action, ends, u64::MAX).await?.count;
            (runner.done_before).store(record.total.saturating_sub(left), Relaxed);
            Result::Ok(())
        };
        // The last batch of an earlier run may still be on its way, and may yet come back.
        count_done().await?;
        redrive.await_task_moves().await?;
        if runner.progress.is_cancelled() {
            return count_done().await;
        }
    }
    let cause = match redrive.run().await? {
        RedriveEnd::Finished => return Ok(()),
        RedriveEnd::UnknownSource => "they are not dead letters, or their source has been deleted",
        RedriveEnd::HeldBack => "an earlier message with the same ordering key is in flight",
    };
    Err(Error::new(
        ErrorKind::Conflict,
        format!("some messages were not moved, because {cause}"),
    ))
}

async fn store_end(
    broker: &Broker,
    record: &TaskRecord,
    runner: &Runner,
    state: TaskState,
    error: Option<String>,
) -> Result<Arc<TaskRecord>> {
    let end = TaskEnd {
        state,
        done: runner.done(),
        error,
        at_ms: broker.shared().clock.wall_time().as_ms(),
    };
    let ended = TaskRecord {
        ids: None,
        ends: Vec::new(),
        end: Some(end),
        ..record.clone()
    };
    broker.catalog().put_task(ended).await
}

fn audit(action: &str, record: &TaskRecord, user: Option<&str>, messages: u64) {
    let namespace = Some(&*record.namespace).filter(|it| !it.is_empty());
    tracing::info!(target: "tolva::audit", action, user, namespace, topic = record.queue, task = record.id, messages);
}
