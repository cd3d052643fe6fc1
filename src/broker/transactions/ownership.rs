//! Whose transaction an id names.
//!
//! An id belongs to the user who gave it, so two users can use the same one. A call reaches another user's transaction
//! only if it was prepared, to look at it or decide it, and only if the caller has no transaction with that id.

use std::sync::Arc;

use crate::broker::Broker;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::rights::Right;
use crate::partition::{Case, CaseKey, Party, Stage, TransactionKey};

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

/// The owner of the transactions that `caller` starts.
pub fn owner_name(caller: &Broker) -> &str {
    caller.user().unwrap_or_default()
}

/// Picks among the `cases` that share the id of `own`, which is the key that the caller's own transaction would have.
pub fn resolve<'a>(
    caller: &Broker,
    own: &CaseKey,
    scope: &Scope,
    cases: impl Iterator<Item = &'a Arc<Case>>,
) -> Result<CaseKey> {
    let visible = Vec::from_iter(cases.filter(|case| case.key == *own || may_see(caller, case)));
    let owned_by = |owner: Option<&str>| {
        visible.iter().find(|case| case.key.owner.as_deref() == owner).map(|case| case.key.clone())
    };
    // Format 1 did not store owners, so such a transaction may be the caller's.
    let callers = || owned_by(own.owner.as_deref()).or_else(|| owned_by(None));
    match scope {
        Scope::Exact => Ok(own.clone()),
        Scope::Own => Ok(callers().unwrap_or_else(|| own.clone())),
        Scope::OwnedBy(user) if user == owner_name(caller) => Ok(callers().unwrap_or_else(|| own.clone())),
        Scope::OwnedBy(user) => owned_by(Some(user)).ok_or_else(|| {
            let message = format!("{user:?} has no transaction {:?} in doubt that this user may decide", own.id);
            Error::new(ErrorKind::NotFound, message)
        }),
        Scope::Decidable => callers().map_or_else(|| only_other(own, &visible), Ok),
    }
}

/// One that the caller has already decided counts too, or a repeat of that call would decide the next user's.
fn only_other(own: &CaseKey, others: &[&Arc<Case>]) -> Result<CaseKey> {
    match others {
        [] => Ok(own.clone()),
        [only] => Ok(only.key.clone()),
        _ => {
            let owners = Vec::from_iter(others.iter().filter_map(|case| case.key.owner.as_deref()));
            let message =
                format!("the users {owners:?} each have a transaction {:?}; say which user's you mean", own.id);
            Err(Error::new(ErrorKind::Conflict, message))
        }
    }
}

pub fn is_prepared(case: &Case) -> bool {
    matches!(case.stage, Stage::Prepared { .. })
}

/// Whether `caller` may look at a transaction, and decide it if it is in doubt.
pub fn may_see(caller: &Broker, case: &Case) -> bool {
    let name = owner_name(caller);
    match case.key.owner.as_deref() {
        None => has_its_rights(caller, case),
        Some(owner) if owner == name => has_its_rights(caller, case),
        // Whoever could have decided it must learn the outcome, since the owner may have got there first.
        Some(_) if !is_prepared(case) => {
            case.decided_by.as_deref().is_some_and(|decider| decider == name || is_admin_of(caller, case))
        }
        // It was prepared while the server had no users, or by the program that embeds the broker.
        Some("") if !case.parties.is_empty() && has_its_rights(caller, case) => true,
        Some(_) => is_admin_of(caller, case),
    }
}

/// An owner who has since lost a right that the transaction takes can no longer decide it.
pub fn require_sight(caller: &Broker, case: &Case) -> Result<()> {
    if may_see(caller, case) || (caller.user().is_none() && !is_prepared(case)) {
        return Ok(());
    }
    let TransactionKey { id, .. } = &*case.key;
    Err(Error::new(ErrorKind::Forbidden, format!("transaction {id:?} touches a topic that this user has no right to")))
}

fn has_its_rights(caller: &Broker, case: &Case) -> bool {
    let is_allowed = |(at, party): (u32, &Party)| {
        let has = |right| caller.require(right, &party.topic).is_ok();
        (!party.has_acks || has(Right::Consume)) && (has(Right::Publish) || !case.holders.contains(&at))
    };
    (0..).zip(&case.parties).all(is_allowed) || is_admin_of(caller, case)
}

fn is_admin_of(caller: &Broker, case: &Case) -> bool {
    if case.parties.is_empty() {
        return caller.has_everywhere(Right::Admin);
    }
    case.parties.iter().all(|party| caller.require(Right::Admin, &party.topic).is_ok())
}
