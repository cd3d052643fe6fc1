//! Move tasks, which empty a dead-letter queue in the background: back to where each message
//! failed, or into one queue.
//!
//! Each step moves its messages exactly once, as a replay or as a transaction. So a task that a
//! restart ends has lost nothing, and can be started again.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::*;
use futures_util::future::{Either, select};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::call::{Call, is_fifo, name_in_arn};
use super::fault::{Code, Fault, Outcome};
use super::input::{required, within};
use super::move_back::{MoveBack, held_back};
use super::queues;
use crate::blocking::lock;
use crate::broker::{Broker, Queue};
use crate::model::error::{Error, Result};
use crate::model::ids::GroupId;
use crate::model::page::Cursor;
use crate::model::receipt::LeaseOptions;
use crate::model::rights::Right;
use crate::model::transaction::Transaction;
use crate::server::context::ShardContext;

const KEPT_PER_QUEUE: usize = 10;
const STEP_MESSAGES: u64 = 200;

/// The latest tasks of each dead-letter queue, newest first.
#[derive(Default)]
pub struct Tasks(BTreeMap<String, (GroupId, VecDeque<SharedTask>)>);

type SharedTask = Arc<Mutex<Task>>;

#[derive(Clone, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Task {
    /// Only a task that runs has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    task_handle: Option<String>,
    status: Status,
    source_arn: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    destination_arn: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_number_of_messages_per_second: Option<u64>,
    #[serde(rename = "ApproximateNumberOfMessagesMoved")]
    moved: u64,
    #[serde(rename = "ApproximateNumberOfMessagesToMove")]
    to_move: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure_reason: Option<String>,
    started_timestamp: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
enum Status {
    Running,
    Completed,
    Cancelling,
    Cancelled,
    Failed,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Input {
    source_arn: Option<String>,
    destination_arn: Option<String>,
    max_number_of_messages_per_second: Option<i64>,
    task_handle: Option<String>,
    max_results: Option<i64>,
}

struct Mover {
    context: Rc<ShardContext>,
    broker: Broker,
    source: Queue,
    destination: Option<Queue>,
    task: SharedTask,
}

impl Tasks {
    /// A queue that was made again under its name has none.
    fn of(&self, queue: &Queue) -> impl Iterator<Item = &SharedTask> {
        self.0
            .get(queue.name())
            .filter(|(id, _)| *id == queue.id())
            .into_iter()
            .flat_map(|(_, tasks)| tasks)
    }

    fn add(&mut self, broker: &Broker, queue: &Queue, task: SharedTask) -> Outcome<()> {
        if self
            .of(queue)
            .any(|task| matches!(lock(task).status, Status::Running | Status::Cancelling))
        {
            return Err(Fault::invalid(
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

fn open(call: &Call<'_>, parameter: &str, arn: &str) -> Outcome<Queue> {
    let name = name_in_arn(arn).ok_or_else(|| Fault::invalid(format!("You must use this format to specify the {parameter}: arn:<partition>:<service>:<region>:<account-id>:<resource-id>")))?;
    let missing = || {
        Fault::new(
            Code::ResourceNotFoundException,
            format!("The resource that you specified for the {parameter} parameter doesn't exist."),
        )
    };
    call.open(name).map_err(|fault| {
        if fault.code == Code::QueueDoesNotExist {
            missing()
        } else {
            fault
        }
    })
}

pub async fn start(call: &Call<'_>, input: Input) -> Outcome<Value> {
    let source_arn = required("SourceArn", &input.source_arn)?;
    let (source, destination_arn) = (
        open(call, "SourceArn", source_arn)?,
        input.destination_arn.filter(|arn| !arn.is_empty()),
    );
    let destination = destination_arn
        .as_deref()
        .map(|arn| open(call, "DestinationArn", arn))
        .transpose()?;
    let rate = within(
        "MaxNumberOfMessagesPerSecond",
        input.max_number_of_messages_per_second,
        1..=500,
    )?;
    source.topic().require(Right::Consume)?;
    destination
        .iter()
        .try_for_each(|queue| queue.topic().require(Right::Publish))?;
    if destination.as_ref().is_some_and(|it| {
        is_fifo(it.name()) != is_fifo(source.name()) || it.name() == source.name()
    }) {
        return Err(Fault::invalid(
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
        && queues::search(call, ("", ""), 1, |queue| {
            queues::is_source_of(queue, source.name())
        })
        .await
        .is_empty()
    {
        return Err(Fault::invalid(
            "Source queue must be configured as a Dead Letter Queue.",
        ));
    }
    let handle = BASE64_STANDARD.encode(
        json!({"taskId": call.context().sqs_request_ids.next(), "sourceArn": source_arn})
            .to_string(),
    );
    let task = Arc::new(Mutex::new(Task {
        task_handle: Some(handle.clone()),
        status: Status::Running,
        source_arn: source_arn.to_owned(),
        destination_arn,
        max_number_of_messages_per_second: rate,
        moved: 0,
        to_move: source.stats_async().await?.visible,
        failure_reason: None,
        started_timestamp: call.wall_time().as_ms(),
    }));
    let (context, revoked) = (
        call.connection.context.clone(),
        call.caller.clone().revoked(),
    );
    lock(&context.sqs.tasks).add(&context.broker, &source, task.clone())?;
    call.context().host.spawn(Box::pin(
        Mover {
            context,
            broker: call.broker.clone(),
            source,
            destination,
            task,
        }
        .run(revoked),
    ));
    Ok(json!({"TaskHandle": handle}))
}

pub async fn cancel(call: &Call<'_>, input: Input) -> Outcome<Value> {
    let handle = required("TaskHandle", &input.task_handle)?;
    let fields: Value = BASE64_STANDARD
        .decode(handle)
        .ok()
        .and_then(|json| serde_json::from_slice(&json).ok())
        .unwrap_or_default();
    let arn = fields["sourceArn"]
        .as_str()
        .ok_or_else(|| Fault::invalid("Value for parameter TaskHandle is invalid."))?;
    let source = open(call, "SourceArn", arn)?;
    source.topic().require(Right::Consume)?;
    let tasks = lock(&call.context().sqs.tasks);
    let task = tasks
        .of(&source)
        .map(|task| lock(task))
        .find(|task| task.task_handle.as_deref() == Some(handle));
    let mut task =
        task.ok_or_else(|| Fault::new(Code::ResourceNotFoundException, "Task does not exist."))?;
    (task.status, task.task_handle) = (Status::Cancelling, None);
    Ok(json!({"ApproximateNumberOfMessagesMoved": task.moved}))
}

pub async fn list(call: &Call<'_>, input: Input) -> Outcome<Value> {
    let source = open(call, "SourceArn", required("SourceArn", &input.source_arn)?)?;
    let most =
        within("MaxResults", input.max_results, 1..=KEPT_PER_QUEUE as u64)?.unwrap_or(1) as usize;
    Ok(
        json!({"Results": Vec::from_iter(lock(&call.context().sqs.tasks).of(&source).take(most).map(|task| lock(task).clone()))}),
    )
}

impl Mover {
    async fn run(self, revoked: impl Future) {
        let outcome = match select(
            pin!(self.context.until_stopped(self.move_all())),
            pin!(revoked),
        )
        .await
        {
            Either::Left((Some(outcome), _)) => outcome,
            _ => Err(Error::invalid(
                "The server has stopped, or the task's user has been changed.",
            )),
        };
        let mut task = lock(&self.task);
        (task.status, task.failure_reason) = match outcome {
            Ok(()) if task.status == Status::Cancelling => (Status::Cancelled, None),
            Ok(()) => (Status::Completed, None),
            Err(error) => (Status::Failed, Some(error.to_string())),
        };
        task.task_handle = None;
    }

    /// It moves no more than were there at its start, so what fails again does not go round for
    /// ever.
    async fn move_all(&self) -> Result<()> {
        let started = self.broker.shared().now();
        let mut from = Some(Cursor::default());
        let mut move_back = MoveBack::new(&self.broker, &self.source);
        loop {
            let Task {
                status,
                moved,
                to_move,
                max_number_of_messages_per_second: rate,
                ..
            } = lock(&self.task).clone();
            let Some(cursor) = from.filter(|_| status == Status::Running && moved < to_move) else {
                return move_back.outcome(status == Status::Running && moved < to_move);
            };
            let due = started
                + rate.map_or(Duration::ZERO, |rate| {
                    Duration::from_secs_f64(moved as f64 / rate as f64)
                });
            if due > self.broker.shared().now() {
                self.context
                    .host
                    .sleep(due - self.broker.shared().now())
                    .await;
                continue;
            }
            let most = rate
                .map_or(STEP_MESSAGES, |rate| rate.div_ceil(10))
                .min(to_move - moved) as usize;
            let (count, next) = match &self.destination {
                Some(destination) => self
                    .forward(destination, most)
                    .await
                    .map(|count| (count, from.filter(|_| count > 0)))?,
                None => move_back.step(cursor, most).await?,
            };
            lock(&self.task).moved += count;
            from = next;
        }
    }

    async fn forward(&self, destination: &Queue, most: usize) -> Result<u64> {
        let consumer = self.source.consumer()?;
        let deliveries = consumer
            .try_lease_async(
                LeaseOptions::new(most)
                    .per_key(most)
                    .lease(Duration::from_secs(60)),
            )
            .await?;
        if deliveries.is_empty() && self.source.stats_async().await?.visible > 0 {
            return Err(held_back());
        }
        let mut transaction = Transaction::new();
        for delivery in &deliveries {
            transaction = transaction
                .ack(self.source.name(), delivery.receipt())
                .publish(destination.name(), delivery.to_message());
        }
        let receipts = Vec::from_iter(
            deliveries
                .into_iter()
                .map(|delivery| delivery.into_receipt()),
        );
        if let Err(error) = self.broker.transact_async(transaction).await {
            receipts
                .into_iter()
                .for_each(|receipt| drop(consumer.release(receipt)));
            return Err(error);
        }
        Ok(receipts.len() as u64)
    }
}
