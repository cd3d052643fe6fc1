//! An operator's tasks: starting, watching and stopping them. [`runner`] carries them out.
//!
//! The catalog has each task, so it goes on after a restart or a failover. Its caller's rights are
//! checked when it starts, and it then runs on the broker's authority.

mod runner;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use self::runner::{RunningTasks, is_moving_from, note_returned, resume};
use super::dead_letter::filter::{GroupFilter, source_of};
use super::dead_letter::operations::checked_limit;
use super::dead_letter::redrive::RedriveAction;
use super::dead_letter::scan::Scan;
use super::{Broker, Group, Queue, Topic};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::GroupId;
use crate::model::limits::MAX_BATCH_MESSAGES;
use crate::model::rights::Right;
use crate::model::selection::Selection;
use crate::model::task::{TaskKind, TaskRecord};

pub struct TaskStatus {
    pub record: Arc<TaskRecord>,
    /// How many messages it has taken so far.
    pub done: u64,
}

/// The messages that a task is to take.
#[derive(Default)]
struct Survey {
    count: u64,
    /// By partition, the offset after the last of them.
    ends: Vec<u64>,
}

impl Group {
    /// Starts to return this group's dead letters to it.
    pub(crate) async fn start_replay(&self, selection: &Selection) -> Result<TaskStatus> {
        self.topic().require(Right::Admin)?;
        self.await_arrivals().await?;
        let queue = self
            .holding_queue(selection.queue.as_deref(), Right::Admin)
            .await?;
        let none = || Error::new(ErrorKind::Conflict, "there are no dead letters to replay");
        let action = RedriveAction::Replay(GroupFilter {
            group: self,
            ids: selection.ids.as_ref(),
        });
        let kind = TaskKind::Replay {
            topic: self.topic().name().to_owned(),
            group: self.name().to_owned(),
        };
        start(
            self.topic().broker(),
            &queue.ok_or_else(none)?,
            kind,
            action,
            selection,
        )
        .await
    }
}

impl Queue {
    /// Starts to move its messages. With no destination, each dead letter goes back to its source.
    pub(crate) async fn start_move(
        &self,
        to: Option<&Topic>,
        selection: &Selection,
    ) -> Result<TaskStatus> {
        self.topic().require(Right::Admin)?;
        let ids = selection.ids.as_ref();
        let (kind, action) = match to {
            Some(to) if to.id() == self.topic().id() => {
                return Err(Error::invalid(
                    "a queue cannot be moved to itself; choose another destination",
                ));
            }
            Some(to) => {
                let name = to.name().to_owned();
                (
                    TaskKind::Move { to: name },
                    RedriveAction::Transfer(to, ids),
                )
            }
            None => (TaskKind::Return, RedriveAction::ReturnToSources(ids)),
        };
        start(self.topic().broker(), self, kind, action, selection).await
    }
}

async fn start(
    broker: &Broker,
    queue: &Queue,
    kind: TaskKind,
    action: RedriveAction<'_>,
    selection: &Selection,
) -> Result<TaskStatus> {
    action.check_rights(queue)?;
    let survey = survey(queue, &action, None, checked_limit(selection)?).await?;
    let record = TaskRecord {
        id: 0,
        namespace: broker.access().namespace().clone(),
        user: broker.access().user().map(str::to_owned),
        kind,
        queue: queue.name().to_owned(),
        queue_id: queue.id(),
        ids: selection
            .ids
            .as_ref()
            .map(|ids| ids.iter().copied().collect()),
        ends: survey.ends,
        rate_per_sec: selection.rate_per_sec,
        total: survey.count,
        started_at_ms: broker.shared().clock.wall_time().as_ms(),
        end: None,
    };
    let record = runner::store_and_run(broker, record).await?;
    Ok(TaskStatus { record, done: 0 })
}

/// Finds up to `most` of the messages that `action` takes below `ends`. It checks the caller's right
/// on each source that they would return to.
async fn survey(
    queue: &Queue,
    action: &RedriveAction<'_>,
    ends: Option<&[u64]>,
    most: u64,
) -> Result<Survey> {
    if let (RedriveAction::Transfer(_, None), None, u64::MAX) = (action, ends, most) {
        let offsets = queue.offsets_async().await?;
        return Ok(Survey {
            count: offsets.iter().map(|it| it.lag).sum(),
            ends: offsets.iter().map(|it| it.end).collect(),
        });
    }
    let broker = queue.topic().broker();
    let mut survey = Survey::default();
    let mut checked_sources = BTreeSet::<GroupId>::new();
    let mut scan = Scan::start(queue, ends).await?;
    while let size @ 1.. = (most - survey.count).min(MAX_BATCH_MESSAGES as u64)
        && let Some(batch) = scan
            .next_batch(size as usize, |it| action.selects(it))
            .await?
    {
        survey.count += batch.letters.len() as u64;
        survey.ends.resize(batch.partition as usize + 1, 0);
        for letter in &batch.letters {
            survey.ends[batch.partition as usize] = letter.offset() + 1;
            if let RedriveAction::ReturnToSources(_) = action
                && let Some(source) = source_of(&broker.unrestricted(), letter)
                && checked_sources.insert(source.id())
            {
                broker
                    .access()
                    .require(Right::Publish, source.topic().name())?;
            }
        }
    }
    Ok(survey)
}

/// The name that decides who may see a task, and who may stop it.
fn subject_of(record: &TaskRecord) -> &str {
    match &record.kind {
        TaskKind::Replay { topic, .. } => topic,
        TaskKind::Return | TaskKind::Move { .. } => &record.queue,
    }
}

impl Broker {
    /// The namespace's tasks that the caller may see, newest first.
    pub(crate) fn tasks(&self) -> Vec<TaskStatus> {
        let access = self.access();
        let directory = self.catalog().snapshot();
        let is_shown = |it: &&Arc<TaskRecord>| {
            it.namespace == *access.namespace() && access.require_to_watch(subject_of(it)).is_ok()
        };
        let shown = directory.tasks.all().rev().filter(is_shown);
        shown
            .map(|it| self.running_tasks().status_of(it.clone()))
            .collect()
    }

    pub(crate) fn task(&self, id: &str) -> Result<TaskStatus> {
        let found = (self.tasks().into_iter()).find(|it| it.record.id.to_string() == id);
        found.ok_or_else(|| {
            Error::new(
                ErrorKind::NotFound,
                format!("there is no task \"{id:.80}\""),
            )
        })
    }

    /// Returns once the task takes no more messages, also after a restart.
    pub(crate) async fn stop_task(&self, id: &str) -> Result<TaskStatus> {
        let record = self.task(id)?.record;
        self.access().require(Right::Admin, subject_of(&record))?;
        let record = runner::stop(self, &record).await?;
        Ok(self.running_tasks().status_of(record))
    }
}
