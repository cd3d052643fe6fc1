//! Tasks: replays and moves that run in the background, and that go on after a restart.
//!
//! A task takes the selected messages that lie below fixed offsets, and each leaves its queue exactly
//! once. So running it again is harmless, and its progress need not be stored while it runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ids::{GroupId, MessageId};

pub const MAX_RUNNING_TASKS: usize = 100;
/// How many tasks that have ended are remembered.
const KEPT_TASKS: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum TaskKind {
    /// Returns one group's dead letters to it.
    Replay {
        topic: String,
        group: String,
    },
    /// Returns each dead letter to the group that gave it up.
    Return,
    Move {
        to: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub enum TaskState {
    Running,
    Finished,
    Stopped,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskRecord {
    /// Rises with each task.
    pub id: u64,
    pub namespace: Arc<str>,
    /// Who has started it. Their rights were checked then.
    pub user: Option<String>,
    pub kind: TaskKind,
    /// The queue that it takes from. One that is made again under this name has another id.
    pub queue: String,
    pub queue_id: GroupId,
    pub ids: Option<Vec<MessageId>>,
    /// For each partition, the offset at which it stops.
    pub ends: Vec<u64>,
    pub rate_per_sec: Option<f64>,
    pub total: u64,
    pub started_at_ms: u64,
    /// `None` while it runs.
    pub end: Option<TaskEnd>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskEnd {
    pub state: TaskState,
    pub done: u64,
    pub error: Option<String>,
    pub at_ms: u64,
}

/// The tasks that run, and the last that have ended. A clone is a snapshot.
#[derive(Clone, Debug, Default)]
pub struct Tasks(Arc<BTreeMap<u64, Arc<TaskRecord>>>);

impl Tasks {
    pub fn apply(&mut self, record: Arc<TaskRecord>) {
        let tasks = Arc::make_mut(&mut self.0);
        tasks.insert(record.id, record);
        let ended = || (tasks.values()).filter_map(|it| Some((it.end.as_ref()?.at_ms, it.id)));
        if let Some((_, oldest)) = ended().min().filter(|_| ended().count() > KEPT_TASKS) {
            tasks.remove(&oldest);
        }
    }

    pub fn get(&self, id: u64) -> Option<&Arc<TaskRecord>> {
        self.0.get(&id)
    }

    /// Oldest first.
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Arc<TaskRecord>> {
        self.0.values()
    }

    pub fn running(&self) -> impl Iterator<Item = &Arc<TaskRecord>> {
        self.all().filter(|task| task.end.is_none())
    }
}
