//! What the three batch actions share. A batch succeeds as a whole, and each of its entries by
//! itself.

use serde::{Deserialize, Serialize};

use super::fault::{Code, Fault, Outcome};
use super::input::{Text, is_identifier};

const MAX_ENTRIES: usize = 10;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Batch<'a, T> {
    #[serde(borrow)]
    pub queue_url: Option<Text<'a>>,
    entries: Option<Vec<T>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Results<'a, T> {
    successful: Vec<Success<'a, T>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    failed: Vec<Failure<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Success<'a, T> {
    id: Text<'a>,
    #[serde(flatten)]
    output: T,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Failure<'a> {
    id: Text<'a>,
    sender_fault: bool,
    code: &'static str,
    message: String,
}

impl<'a, T> Batch<'a, T> {
    /// The entries' ids, which `take_id` takes out of them, and the entries.
    pub fn split(
        self,
        action: &str,
        take_id: impl Fn(&mut T) -> Option<Text<'a>>,
    ) -> Outcome<(Vec<Text<'a>>, Vec<T>)> {
        let mut entries = self.entries.unwrap_or_default();
        let mut ids = Vec::with_capacity(MAX_ENTRIES);
        if entries.is_empty() {
            return Err(Fault::new(
                Code::EmptyBatchRequest,
                format!("There should be at least one {action}RequestEntry in the request."),
            ));
        }
        if entries.len() > MAX_ENTRIES {
            let cause = format!(
                "Maximum number of entries per request are {MAX_ENTRIES}. You have sent {}.",
                entries.len()
            );
            return Err(Fault::new(Code::TooManyEntriesInBatchRequest, cause));
        }
        for entry in &mut entries {
            let rule = "A batch entry id can only contain alphanumeric characters, hyphens and underscores. It can be at most 80 letters long.";
            let id = take_id(entry)
                .filter(|id| is_identifier(id))
                .ok_or_else(|| Fault::new(Code::InvalidBatchEntryId, rule))?;
            if ids.contains(&id) {
                return Err(Fault::new(
                    Code::BatchEntryIdsNotDistinct,
                    format!("Id {} repeated.", &*id),
                ));
            }
            ids.push(id);
        }
        Ok((ids, entries))
    }
}

impl<'a, T> Results<'a, T> {
    /// What befalls the queue or the server fails the whole call if no entry got through, since
    /// SDKs retry only that.
    pub fn of(ids: Vec<Text<'a>>, outcomes: Vec<Outcome<T>>) -> Outcome<Self> {
        let is_general = |fault: &&Fault| {
            !fault.is_senders()
                || matches!(
                    fault.code,
                    Code::RequestThrottled | Code::QueueDoesNotExist | Code::AccessDeniedException
                )
        };
        let faults = || outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
        if let Some(fault) = faults()
            .find(is_general)
            .filter(|_| faults().count() == outcomes.len())
        {
            return Err(fault.clone());
        }
        let mut results = Self {
            successful: Vec::with_capacity(ids.len()),
            failed: Vec::new(),
        };
        for (id, outcome) in ids.into_iter().zip(outcomes) {
            match outcome {
                Ok(output) => results.successful.push(Success { id, output }),
                Err(fault) => {
                    let sender_fault = !is_general(&&fault);
                    let code = fault.legacy_code();
                    results.failed.push(Failure {
                        id,
                        sender_fault,
                        code,
                        message: fault.message,
                    });
                }
            }
        }
        Ok(results)
    }
}
