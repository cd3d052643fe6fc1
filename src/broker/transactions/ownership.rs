//! Whose transaction an id names.
//!
//! An id belongs to the user who gave it, so two users can use the same one. A call reaches another
//! user's transaction only if it was prepared, to look at it or decide it, and only if the caller
//! has no transaction with that id.

use std::sync::Arc;

use crate::broker::Broker;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::rights::Right;
use crate::partition::{Participant, Stage, TransactionKey, TransactionKeyRef, TransactionRecord};

/// Which transactions a call may mean by an id.
#[derive(Clone)]
pub enum Scope {
    /// The call may start a transaction, so it means only the caller's own.
    Own,
    /// The caller's own, or else the one other that the caller may decide.
    Decidable,
    /// That of this user.
    OwnedBy(String),
    /// The key is exact. This is for the broker's own tasks.
    Exact,
}

impl Scope {
    /// For a call about an existing transaction, which may name its owner.
    pub fn of_owner(owner: Option<String>) -> Self {
        owner.map_or(Self::Decidable, Self::OwnedBy)
    }
}

/// The owner of the transactions that `caller` starts.
pub fn owner_name(caller: &Broker) -> &str {
    caller.access().user().unwrap_or_default()
}

/// Picks among the `records` that share the id of `own`, which is the key that the caller's own
/// transaction would have.
pub fn resolve<'a>(
    caller: &Broker,
    own: &TransactionKeyRef,
    scope: &Scope,
    records: impl Iterator<Item = &'a Arc<TransactionRecord>>,
) -> Result<TransactionKeyRef> {
    let visible =
        Vec::from_iter(records.filter(|record| record.key == *own || may_see(caller, record)));
    let owned_by = |owner: Option<&str>| {
        visible
            .iter()
            .find(|record| record.key.owner.as_deref() == owner)
            .map(|record| record.key.clone())
    };
    // Format 1 did not store owners, so such a transaction may be the caller's.
    let callers = || owned_by(own.owner.as_deref()).or_else(|| owned_by(None));
    match scope {
        Scope::Exact => Ok(own.clone()),
        Scope::Own => Ok(callers().unwrap_or_else(|| own.clone())),
        Scope::OwnedBy(user) if user == owner_name(caller) => {
            Ok(callers().unwrap_or_else(|| own.clone()))
        }
        Scope::OwnedBy(user) => owned_by(Some(user)).ok_or_else(|| {
            let message = format!(
                "user {user:?} has no in-doubt transaction {:?} that you may commit or roll back",
                own.id
            );
            Error::new(ErrorKind::NotFound, message)
        }),
        Scope::Decidable => callers().map_or_else(|| only_other(own, &visible), Ok),
    }
}

/// One that the caller has already decided counts too, or a repeat of that call would decide the
/// next user's.
fn only_other(
    own: &TransactionKeyRef,
    others: &[&Arc<TransactionRecord>],
) -> Result<TransactionKeyRef> {
    match others {
        [] => Ok(own.clone()),
        [only] => Ok(only.key.clone()),
        _ => {
            let owners = Vec::from_iter(
                others
                    .iter()
                    .filter_map(|record| record.key.owner.as_deref()),
            );
            let message = format!(
                "the users {owners:?} each have a transaction {:?}; specify which user owns the \
                 transaction",
                own.id
            );
            Err(Error::new(ErrorKind::Conflict, message))
        }
    }
}

pub fn is_prepared(record: &TransactionRecord) -> bool {
    matches!(record.stage, Stage::Prepared { .. })
}

/// Whether `caller` may look at a transaction, and decide it if it is in doubt.
pub fn may_see(caller: &Broker, record: &TransactionRecord) -> bool {
    let name = owner_name(caller);
    match record.key.owner.as_deref() {
        None => has_its_rights(caller, record),
        Some(owner) if owner == name => has_its_rights(caller, record),
        // Whoever could have decided it must learn the outcome, since the owner may have got there
        // first.
        Some(_) if !is_prepared(record) => record
            .decided_by
            .as_deref()
            .is_some_and(|decider| decider == name || is_admin_of(caller, record)),
        // It was prepared while the server had no users, or by the program that embeds the broker.
        Some("") if !record.participants.is_empty() && has_its_rights(caller, record) => true,
        Some(_) => is_admin_of(caller, record),
    }
}

/// An owner who has since lost a right that the transaction takes can no longer decide it.
pub fn require_access(caller: &Broker, record: &TransactionRecord) -> Result<()> {
    if may_see(caller, record) || (caller.access().user().is_none() && !is_prepared(record)) {
        return Ok(());
    }
    let TransactionKey { id, .. } = &*record.key;
    Err(Error::new(
        ErrorKind::Forbidden,
        format!("transaction {id:?} involves a topic on which this user lacks the required right"),
    ))
}

fn has_its_rights(caller: &Broker, record: &TransactionRecord) -> bool {
    let is_allowed = |(at, participant): (u32, &Participant)| {
        let has = |right| caller.access().require(right, &participant.topic).is_ok();
        (!participant.has_acks || has(Right::Consume))
            && (has(Right::Publish) || !record.participant_of_message.contains(&at))
    };
    (0..).zip(&record.participants).all(is_allowed) || is_admin_of(caller, record)
}

fn is_admin_of(caller: &Broker, record: &TransactionRecord) -> bool {
    if record.participants.is_empty() {
        return caller.access().has_everywhere(Right::Admin);
    }
    record.participants.iter().all(|participant| {
        caller
            .access()
            .require(Right::Admin, &participant.topic)
            .is_ok()
    })
}
