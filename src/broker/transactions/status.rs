//! What a caller is told about a transaction.

use std::collections::BTreeSet;

use super::coordinator;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::limits::TRANSACTION_WINDOW_MS;
use crate::model::stored::Published;
use crate::model::transaction::{TransactionState, TransactionStatus};
use crate::partition::{Stage, TransactionRecord};

pub fn state_after(commits: bool) -> TransactionState {
    if commits {
        TransactionState::Committed
    } else {
        TransactionState::RolledBack
    }
}

pub fn status_of(record: &TransactionRecord) -> TransactionStatus {
    let (state, results) = match &record.stage {
        Stage::Prepared { .. } => (TransactionState::Prepared, &[][..]),
        Stage::Producer { .. } => unreachable!("producers are stored in a topic of their own"),
        Stage::Decided { commits } => (state_after(*commits), &[][..]),
        Stage::Closed { commits, results } => (state_after(*commits), &results[..]),
    };
    let mut publishes_to = BTreeSet::new();
    let mut acks_on = BTreeSet::new();
    for (at, participant) in (0..).zip(&record.participants) {
        if record.participant_of_message.contains(&at) {
            publishes_to.insert(participant.topic.clone());
        }
        if participant.has_acks {
            acks_on.insert(participant.topic.clone());
        }
    }
    let results = results.iter().map(|result| {
        result.map(|(id, duplicate)| Published::new(id.partition, id.offset, duplicate))
    });
    TransactionStatus {
        id: coordinator::id_in(&record.key).map(str::to_owned),
        state,
        user: record.key.owner.clone().filter(|owner| !owner.is_empty()),
        since_ms: record.since.wall().as_ms(),
        publishes_to: publishes_to.into_iter().collect(),
        message_count: record.participant_of_message.len() as u64,
        acks_on: acks_on.into_iter().collect(),
        results: results.collect(),
        duplicate: false,
    }
}

/// The reply to a call whose id already has a record. The call is a harmless repeat if the record
/// is in one of the `expected` states, and otherwise a conflict.
pub fn repeated(
    record: &TransactionRecord,
    expected: &[TransactionState],
) -> Result<TransactionStatus> {
    let status = TransactionStatus {
        duplicate: true,
        ..status_of(record)
    };
    let what = match status.state {
        state if expected.contains(&state) => return Ok(status),
        TransactionState::Prepared => {
            "is already prepared; commit it, roll it back, or use another id"
        }
        TransactionState::Committed => "has been committed, which cannot be undone",
        TransactionState::RolledBack => {
            "has been rolled back; start a new transaction with another id"
        }
    };
    Err(Error::new(
        ErrorKind::Conflict,
        format!("transaction {:?} {what}", record.key.id),
    ))
}

pub fn unknown(id: &str) -> Error {
    let minutes = TRANSACTION_WINDOW_MS / 60_000;
    let message = format!(
        "there is no transaction {id:?}: it was never prepared, or it ended more than {minutes} \
         minutes ago"
    );
    Error::new(ErrorKind::NotFound, message)
}
