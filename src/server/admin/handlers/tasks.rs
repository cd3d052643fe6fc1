//! Starting, watching and stopping replays and moves that run in the background.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::manage::SelectionRequest;
use crate::broker::tasks::TaskStatus;
use crate::model::error::Result;
use crate::model::ids::MessageId;
use crate::model::task::{TaskKind, TaskState};
use crate::server::admin::call::Call;
use crate::server::admin::input::{Batch, NoInput};

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Task")]
pub struct TaskOut {
    id: String,
    /// `replay` or `move`.
    #[serde(rename = "type")]
    kind: &'static str,
    state: TaskState,
    /// The queue that the task takes messages from.
    from: String,
    /// The destination, or `null` if each dead letter returns to its own source.
    to: Option<String>,
    /// For a replay, the group that receives the messages.
    group: Option<String>,
    /// The number of messages that the task has taken so far. The task skips messages that are
    /// leased, or that something else takes first.
    done: u64,
    /// The number of messages that were selected when the task started.
    total: u64,
    rate_per_sec: Option<f64>,
    user: Option<String>,
    started_at_ms: u64,
    ended_at_ms: Option<u64>,
    /// The reason why the task failed.
    error: Option<String>,
}

impl From<TaskStatus> for TaskOut {
    fn from(TaskStatus { record, done }: TaskStatus) -> Self {
        let (kind, to, group) = match record.kind.clone() {
            TaskKind::Replay { topic, group } => ("replay", Some(topic), Some(group)),
            TaskKind::Return => ("move", None, None),
            TaskKind::Move { to } => ("move", Some(to), None),
        };
        let end = record.end.as_ref();
        Self {
            id: record.id.to_string(),
            kind,
            state: end.map_or(TaskState::Running, |it| it.state),
            from: record.queue.clone(),
            to,
            group,
            done,
            total: record.total,
            rate_per_sec: record.rate_per_sec,
            user: record.user.clone(),
            started_at_ms: record.started_at_ms,
            ended_at_ms: end.map(|it| it.at_ms),
            error: end.and_then(|it| it.error.clone()),
        }
    }
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "TaskList")]
pub struct Tasks {
    tasks: Vec<TaskOut>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MoveRequest {
    /// The destination queue or topic. If it is omitted, each dead letter returns to the group that
    /// dead-lettered it.
    to: Option<String>,
    /// Moves only the messages with these ids.
    ids: Option<Batch<MessageId>>,
    /// The maximum number of messages to move, oldest first.
    #[schemars(range(min = 1))]
    max_messages: Option<u64>,
    #[schemars(extend("exclusiveMinimum" = 0))]
    rate_per_sec: Option<f64>,
}

pub async fn start_move(call: &Call<'_>, request: MoveRequest) -> Result<TaskOut> {
    let queue = call.queue()?;
    let to = request
        .to
        .map(|it| call.broker.open_topic(&it))
        .transpose()?;
    let selection = SelectionRequest {
        ids: request.ids,
        max_messages: request.max_messages,
        rate_per_sec: request.rate_per_sec,
        from: None,
    };
    let selection = selection.into_selection()?;
    Ok(queue.start_move(to.as_ref(), &selection).await?.into())
}

pub async fn start_replay(call: &Call<'_>, request: SelectionRequest) -> Result<TaskOut> {
    let group = call.group()?;
    Ok(group.start_replay(&request.into_selection()?).await?.into())
}

pub async fn list(call: &Call<'_>, _: NoInput) -> Result<Tasks> {
    let tasks = call.broker.tasks().into_iter().map(Into::into).collect();
    Ok(Tasks { tasks })
}

pub async fn get(call: &Call<'_>, _: NoInput) -> Result<TaskOut> {
    call.broker.task(&call.names.item).map(Into::into)
}

pub async fn stop(call: &Call<'_>, _: NoInput) -> Result<TaskOut> {
    call.broker
        .stop_task(&call.names.item)
        .await
        .map(Into::into)
}
