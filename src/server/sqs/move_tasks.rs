//! Message move tasks. Each runs the engine's [`Redrive`] in the background, and this module keeps
//! the list of tasks that SQS shows.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use base64::prelude::*;
use futures_util::future::{Either, select};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use super::call::{SqsCall, is_fifo, name_in_arn};
use super::error::{ErrorCode, SqsError, SqsResult};
use super::input::{required, within};
use super::queues;
use crate::blocking::lock;
use crate::broker::{Broker, Queue, Redrive, RedriveAction, RedriveEnd, RedriveProgress};
use crate::model::error::ErrorKind;
use crate::model::ids::GroupId;
use crate::model::page::Cursor;
use crate::model::rights::Right;
use crate::server::context::ShardContext;
use crate::server::supervisor::contained;

const KEPT_PER_QUEUE: usize = 10;
const PANICKED: &str =
    "The task failed because of an internal error; see the server's log, and start the task again.";

/// The latest tasks of each dead-letter queue, newest first.
#[derive(Default)]
pub struct MoveTasks(BTreeMap<String, (GroupId, VecDeque<SharedTask>)>);

type SharedTask = Arc<Mutex<MoveTask>>;

#[derive(Clone, Serialize)]
#[serde(rename_all = "PascalCase")]
struct MoveTask {
    /// Present only while the task is running.
    #[serde(skip_serializing_if = "Option::is_none")]
    task_handle: Option<String>,
    status: TaskStatus,
    source_arn: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    destination_arn: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_number_of_messages_per_second: Option<u64>,
    #[serde(
        rename = "ApproximateNumberOfMessagesMoved",
        serialize_with = "serialize_count"
    )]
    progress: Arc<RedriveProgress>,
    #[serde(rename = "ApproximateNumberOfMessagesToMove")]
    to_move: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure_reason: Option<String>,
    started_timestamp: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
enum TaskStatus {
    Running,
    Completed,
    Cancelling,
    Cancelled,
    Failed,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct MoveTaskRequest {
    source_arn: Option<String>,
    destination_arn: Option<String>,
    max_number_of_messages_per_second: Option<i64>,
    task_handle: Option<String>,
    max_results: Option<i64>,
}

fn serialize_count<S: Serializer>(progress: &RedriveProgress, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_u64(progress.count())
}

impl MoveTasks {
    /// The tasks of `queue`. A queue that was deleted and created again starts with none.
    fn of(&self, queue: &Queue) -> impl Iterator<Item = &SharedTask> {
        self.0
            .get(queue.name())
            .filter(|(id, _)| *id == queue.id())
            .into_iter()
            .flat_map(|(_, tasks)| tasks)
    }

    fn add(&mut self, broker: &Broker, queue: &Queue, task: SharedTask) -> SqsResult<()> {
        if self.of(queue).any(|task| {
            matches!(
                lock(task).status,
                TaskStatus::Running | TaskStatus::Cancelling
            )
        }) {
            return Err(SqsError::invalid(
                "There is already a task running. Only one active task is allowed for a source queue arn at a given time.",
            ));
        }
        self.0
            .retain(|name, (id, _)| broker.open_queue(name).is_ok_and(|queue| queue.id() == *id));
        let (_, tasks) = self
            .0
            .entry(queue.name().to_owned())
            .or_insert((queue.id(), VecDeque::new()));
        tasks.truncate(KEPT_PER_QUEUE - 1);
        tasks.push_front(task);
        Ok(())
    }
}

fn open(call: &SqsCall<'_>, parameter: &str, arn: &str) -> SqsResult<Queue> {
    let malformed = || {
        let form = "arn:<partition>:<service>:<region>:<account-id>:<resource-id>";
        SqsError::invalid(format!(
            "You must use this format to specify the {parameter}: {form}"
        ))
    };
    let name = name_in_arn(arn).ok_or_else(malformed)?;
    let missing = || {
        SqsError::new(
            ErrorCode::ResourceNotFoundException,
            format!("The resource that you specified for the {parameter} parameter doesn't exist."),
        )
    };
    call.open(name).map_err(|error| {
        if error.code == ErrorCode::QueueDoesNotExist {
            missing()
        } else {
            error
        }
    })
}

pub async fn start(call: &SqsCall<'_>, input: MoveTaskRequest) -> SqsResult<Value> {
    let source_arn = required("SourceArn", &input.source_arn)?;
    let source = open(call, "SourceArn", source_arn)?;
    let destination_arn = input.destination_arn.filter(|arn| !arn.is_empty());
    let destination = destination_arn
        .as_deref()
        .map(|arn| open(call, "DestinationArn", arn))
        .transpose()?;
    let rate = within(
        "MaxNumberOfMessagesPerSecond",
        input.max_number_of_messages_per_second,
        1..=500,
    )?;
    action(destination.as_ref()).check_rights(&source)?;
    if destination.as_ref().is_some_and(|it| {
        is_fifo(it.name()) != is_fifo(source.name()) || it.name() == source.name()
    }) {
        return Err(SqsError::invalid(
            "The destination queue must be another queue of the same type as the source.",
        ));
    }
    let holds_dead_letters = source
        .peek_async(Cursor::default(), 1)
        .await?
        .messages
        .iter()
        .any(|it| it.dead_letter().is_some());
    if !holds_dead_letters
        && queues::search(call, "", "", 1, |queue| {
            queues::is_source_of(queue, source.name())
        })
        .await
        .is_empty()
    {
        return Err(SqsError::invalid(
            "Source queue must be configured as a Dead Letter Queue.",
        ));
    }
    let handle = BASE64_STANDARD.encode(
        json!({"taskId": call.context().sqs_request_ids.next(), "sourceArn": source_arn})
            .to_string(),
    );
    let task = Arc::new(Mutex::new(MoveTask {
        task_handle: Some(handle.clone()),
        status: TaskStatus::Running,
        source_arn: source_arn.to_owned(),
        destination_arn,
        max_number_of_messages_per_second: rate,
        progress: Arc::default(),
        to_move: source.stats_async().await?.visible,
        failure_reason: None,
        started_timestamp: call.wall_time().as_ms(),
    }));
    let context = call.context();
    lock(&context.sqs.tasks).add(&context.broker, &source, task.clone())?;
    let revoked = call.caller.clone().revoked();
    let running = run(context.clone(), source, destination, task, revoked);
    context.host.spawn(Box::pin(running));
    Ok(json!({"TaskHandle": handle}))
}

pub async fn cancel(call: &SqsCall<'_>, input: MoveTaskRequest) -> SqsResult<Value> {
    let handle = required("TaskHandle", &input.task_handle)?;
    let fields: Value = BASE64_STANDARD
        .decode(handle)
        .ok()
        .and_then(|json| serde_json::from_slice(&json).ok())
        .unwrap_or_default();
    let arn = fields["sourceArn"]
        .as_str()
        .ok_or_else(|| SqsError::invalid("Value for parameter TaskHandle is invalid."))?;
    let source = open(call, "SourceArn", arn)?;
    source.topic().require(Right::Consume)?;
    let tasks = lock(&call.context().sqs.tasks);
    let task = tasks
        .of(&source)
        .map(|task| lock(task))
        .find(|task| task.task_handle.as_deref() == Some(handle));
    let mut task = task.ok_or_else(|| {
        SqsError::new(ErrorCode::ResourceNotFoundException, "Task does not exist.")
    })?;
    task.progress.cancel();
    task.status = TaskStatus::Cancelling;
    task.task_handle = None;
    Ok(json!({"ApproximateNumberOfMessagesMoved": task.progress.count()}))
}

pub async fn list(call: &SqsCall<'_>, input: MoveTaskRequest) -> SqsResult<Value> {
    let source = open(call, "SourceArn", required("SourceArn", &input.source_arn)?)?;
    let most =
        within("MaxResults", input.max_results, 1..=KEPT_PER_QUEUE as u64)?.unwrap_or(1) as usize;
    let tasks = lock(&call.context().sqs.tasks);
    let newest = tasks.of(&source).take(most).map(|task| lock(task).clone());
    Ok(json!({"Results": Vec::from_iter(newest)}))
}

fn action(destination: Option<&Queue>) -> RedriveAction<'_> {
    destination.map_or(RedriveAction::ReturnToSources(None), RedriveAction::Forward)
}

/// Runs the redrive until it ends or panics, the server stops or the caller's user is changed,
/// and then records the result in `task`.
async fn run(
    context: Rc<ShardContext>,
    source: Queue,
    destination: Option<Queue>,
    task: SharedTask,
    revoked: impl Future,
) {
    let MoveTask {
        progress,
        to_move,
        max_number_of_messages_per_second: rate,
        ..
    } = lock(&task).clone();
    let redrive = Redrive {
        queue: &source,
        action: action(destination.as_ref()),
        max_messages: to_move,
        rate_per_sec: rate.map(|rate| rate as f64),
        progress: &progress,
        ends: None,
    };
    let moving = async {
        #[cfg(all(test, feature = "cli", feature = "schemas"))]
        crate::server::tests::faults::panic_if_asked(source.name().replace('-', " ").as_bytes());
        redrive.run().await
    };
    let running = pin!(context.until_stopped(contained(&context, moving)));
    let failure_reason = match select(running, pin!(revoked)).await {
        Either::Left((Some(Some(Ok(end))), _)) => failure_reason(end).map(str::to_owned),
        Either::Left((Some(Some(Err(error))), _)) if error.kind() == ErrorKind::NotFound => {
            Some("AWS.SimpleQueueService.NonExistentQueue".to_owned())
        }
        Either::Left((Some(Some(Err(error))), _)) => Some(error.to_string()),
        Either::Left((Some(None), _)) => Some(PANICKED.to_owned()),
        _ => Some("The server has stopped, or the task's user has been changed.".to_owned()),
    };
    let mut task = lock(&task);
    task.status = match failure_reason {
        Some(_) => TaskStatus::Failed,
        None if task.status == TaskStatus::Cancelling => TaskStatus::Cancelled,
        None => TaskStatus::Completed,
    };
    task.failure_reason = failure_reason;
    task.task_handle = None;
}

fn failure_reason(end: RedriveEnd) -> Option<&'static str> {
    match end {
        RedriveEnd::Finished => None,
        RedriveEnd::UnknownSource => Some("CouldNotDetermineMessageSource"),
        RedriveEnd::HeldBack => Some(
            "Some messages are blocked, for example by an in-flight message of the same message \
             group.",
        ),
    }
}
