//! A partition's two roles in two-phase commit: participant and coordinator.
//!
//! A participant has a `PreparedWrite` for each transaction that publishes to it or acks its
//! messages. That goes through three records:
//!
//! 1. `PrepareWrite` holds the messages, which have no offsets yet, and pins the leases to be
//!    acked. A pinned lease cannot expire or be settled, so the commit cannot fail.
//! 2. `CommitWrite` appends the messages and acks the leases. It can leave behind where the
//!    messages went, for a coordinator that asks again after a crash.
//! 3. `DropWrite` removes what is left. Before a commit, this is an abort, which unpins the leases.
//!
//! The coordinator has a `TransactionRecord`, which says whether to commit. The broker drives both.
//!
//! A transactional producer's messages need their offsets at once, so they are appended and not
//! prepared. `open` has the participant's side of that, and `producer` the coordinator's.

pub(super) mod acks;
pub(super) mod open;
pub(super) mod prepared_writes;
pub(super) mod producer;
pub(super) mod records;
