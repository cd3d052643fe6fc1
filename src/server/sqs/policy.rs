//! `AddPermission` and `RemovePermission`. They edit the queue's policy, which is stored and not
//! enforced.

use serde::Deserialize;
use serde_json::{Value, json};

use super::attributes::{self, AttributeChange};
use super::call::SqsCall;
use super::error::{ErrorCode, SqsError, SqsResult};
use super::input::{Empty, is_identifier, required};
use super::queues;
use crate::broker::Queue;
use crate::model::config::QueueConfig;
use crate::model::error::{Error, Result};

const MAX_ACTIONS: usize = 7;
/// The actions that a queue's owner can grant to others.
const SHARED_ACTIONS: [&str; 9] = [
    "*",
    "ChangeMessageVisibility",
    "DeleteMessage",
    "GetQueueAttributes",
    "GetQueueUrl",
    "ListDeadLetterSourceQueues",
    "PurgeQueue",
    "ReceiveMessage",
    "SendMessage",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct PermissionRequest {
    queue_url: Option<String>,
    label: Option<String>,
    #[serde(rename = "AWSAccountIds")]
    accounts: Option<Vec<String>>,
    actions: Option<Vec<String>>,
}

pub async fn add(call: &SqsCall<'_>, input: PermissionRequest) -> SqsResult<Empty> {
    let queue = call.queue(&input.queue_url)?;
    let label = required("Label", &input.label)?.to_owned();
    let actions = input
        .actions
        .filter(|it| !it.is_empty())
        .ok_or_else(|| SqsError::missing("Actions"))?;
    let accounts = input
        .accounts
        .filter(|it| !it.is_empty())
        .ok_or_else(|| SqsError::bad_value("PrincipalId", "[]", "Unable to verify"))?;
    if !is_identifier(&label) {
        return Err(SqsError::bad_value(
            "Label",
            label,
            "Can only include alphanumeric characters, hyphens, or underscores. 1 to 80 in length",
        ));
    }
    if actions.len() > MAX_ACTIONS {
        return Err(SqsError::new(
            ErrorCode::OverLimit,
            format!(
                "{} Actions were found, maximum allowed is {MAX_ACTIONS}.",
                actions.len()
            ),
        ));
    }
    if let Some(action) = actions
        .iter()
        .find(|action| !SHARED_ACTIONS.contains(&action.as_str()))
    {
        return Err(SqsError::bad_value(
            "ActionName",
            format!("SQS:{action}"),
            "Only the queue owner is allowed to invoke this action",
        ));
    }
    let principals = one_or_many(
        accounts
            .iter()
            .map(|account| format!("arn:aws:iam::{account}:root")),
    );
    let actions = one_or_many(actions.iter().map(|action| format!("SQS:{action}")));
    let arn = call.arn_of(queue.name());
    let statement = json!({"Sid": label, "Effect": "Allow", "Principal": {"AWS": principals}, "Action": actions, "Resource": arn});
    let add = move |statements: &mut Vec<Value>| {
        if statements.iter().any(|it| it["Sid"] == label) {
            return Err(refused(&label, "Already exists"));
        }
        statements.push(statement);
        Ok(())
    };
    edit_statements(call, &queue, add).await
}

pub async fn remove(call: &SqsCall<'_>, input: PermissionRequest) -> SqsResult<Empty> {
    let queue = call.queue(&input.queue_url)?;
    let label = required("Label", &input.label)?.to_owned();
    let remove = move |statements: &mut Vec<Value>| {
        let at = statements.iter().position(|it| it["Sid"] == label);
        at.map(|at| drop(statements.remove(at)))
            .ok_or_else(|| refused(&label, "can't find label on existing policy"))
    };
    edit_statements(call, &queue, remove).await
}

fn refused(label: &str, reason: &str) -> Error {
    Error::invalid(SqsError::bad_value("Label", label, reason).message)
}

fn one_or_many(values: impl Iterator<Item = String>) -> Value {
    let mut values = Vec::from_iter(values);
    if values.len() == 1 {
        values.remove(0).into()
    } else {
        values.into()
    }
}

/// A policy is any JSON object.
pub fn parse(text: &str) -> Option<Value> {
    serde_json::from_str(text).ok().filter(Value::is_object)
}

/// A policy may have a list of statements, or a single one.
pub fn take_statements(policy: &mut Value) -> Vec<Value> {
    match policy["Statement"].take() {
        Value::Array(statements) => statements,
        Value::Null => Vec::new(),
        one => vec![one],
    }
}

/// A policy with no statement is the empty text, which removes the attribute.
pub fn to_text(mut policy: Value, statements: Vec<Value>) -> String {
    if statements.is_empty() {
        return String::new();
    }
    policy["Statement"] = statements.into();
    policy.to_string()
}

async fn edit_statements(
    call: &SqsCall<'_>,
    queue: &Queue,
    change: impl FnOnce(&mut Vec<Value>) -> Result<()> + Send + 'static,
) -> SqsResult<Empty> {
    let blank = json!({"Version": "2008-10-17", "Id": format!("{}/SQSDefaultPolicy", call.arn_of(queue.name()))});
    let now = call.wall_time();
    let edit = move |config: &mut QueueConfig| {
        let mut policy = attributes::label(&config.topic, "Policy")
            .and_then(parse)
            .unwrap_or(blank);
        let mut statements = take_statements(&mut policy);
        change(&mut statements)?;
        let text = to_text(policy, statements);
        [
            AttributeChange::Label("Policy".to_owned(), text),
            queues::touch(now),
        ]
        .iter()
        .for_each(|change| change.apply(config));
        Ok(())
    };
    queues::edit(call, queue, edit).await?;
    Ok(Empty {})
}
