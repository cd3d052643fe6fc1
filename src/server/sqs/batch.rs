//! Code that the three batch actions share. Each entry of a batch succeeds or fails separately.

use serde::{Deserialize, Serialize};

use super::error::{ErrorCode, SqsError, SqsResult};
use super::input::{BorrowedStr, is_identifier};

const MAX_ENTRIES: usize = 10;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct BatchRequest<'a, T> {
    #[serde(borrow)]
    pub queue_url: Option<BorrowedStr<'a>>,
    entries: Option<Vec<T>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct BatchResults<'a, T> {
    successful: Vec<SuccessEntry<'a, T>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    failed: Vec<FailureEntry<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct SuccessEntry<'a, T> {
    id: BorrowedStr<'a>,
    #[serde(flatten)]
    output: T,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct FailureEntry<'a> {
    id: BorrowedStr<'a>,
    sender_fault: bool,
    code: &'static str,
    message: String,
}

impl<'a, T> BatchRequest<'a, T> {
    /// Validates the batch, and returns the ids that `take_id` extracts together with the entries.
    pub fn split(
        self,
        action: &str,
        take_id: impl Fn(&mut T) -> Option<BorrowedStr<'a>>,
    ) -> SqsResult<(Vec<BorrowedStr<'a>>, Vec<T>)> {
        let mut entries = self.entries.unwrap_or_default();
        let mut ids = Vec::with_capacity(MAX_ENTRIES);
        if entries.is_empty() {
            return Err(SqsError::new(
                ErrorCode::EmptyBatchRequest,
                format!("There should be at least one {action}RequestEntry in the request."),
            ));
        }
        if entries.len() > MAX_ENTRIES {
            let cause = format!(
                "Maximum number of entries per request are {MAX_ENTRIES}. You have sent {}.",
                entries.len()
            );
            return Err(SqsError::new(
                ErrorCode::TooManyEntriesInBatchRequest,
                cause,
            ));
        }
        for entry in &mut entries {
            let rule = "A batch entry id can only contain alphanumeric characters, hyphens and underscores. It can be at most 80 letters long.";
            let id = take_id(entry)
                .filter(|id| is_identifier(id))
                .ok_or_else(|| SqsError::new(ErrorCode::InvalidBatchEntryId, rule))?;
            if ids.contains(&id) {
                return Err(SqsError::new(
                    ErrorCode::BatchEntryIdsNotDistinct,
                    format!("Id {} repeated.", &*id),
                ));
            }
            ids.push(id);
        }
        Ok((ids, entries))
    }
}

impl<'a, T> BatchResults<'a, T> {
    /// If every entry failed, and the queue or the server was a cause, the whole call fails. SDKs
    /// retry only failed calls, not failed entries.
    pub fn of(ids: Vec<BorrowedStr<'a>>, outcomes: Vec<SqsResult<T>>) -> SqsResult<Self> {
        let is_general = |error: &&SqsError| {
            !error.is_sender_error()
                || matches!(
                    error.code,
                    ErrorCode::RequestThrottled
                        | ErrorCode::QueueDoesNotExist
                        | ErrorCode::AccessDeniedException
                )
        };
        let errors = || outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
        if let Some(error) = errors()
            .find(is_general)
            .filter(|_| errors().count() == outcomes.len())
        {
            return Err(error.clone());
        }
        let mut results = Self {
            successful: Vec::with_capacity(ids.len()),
            failed: Vec::new(),
        };
        for (id, outcome) in ids.into_iter().zip(outcomes) {
            match outcome {
                Ok(output) => results.successful.push(SuccessEntry { id, output }),
                Err(error) => {
                    let sender_fault = !is_general(&&error);
                    let code = error.legacy_code();
                    results.failed.push(FailureEntry {
                        id,
                        sender_fault,
                        code,
                        message: error.message,
                    });
                }
            }
        }
        Ok(results)
    }
}
