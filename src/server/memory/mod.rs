//! Charges what connections hold to the memory budget.
//!
//! Every connection has an [`Account`], and each buffer of its own is a [`Charge`] to that account
//! in one of the [pools](Pool). A pool shares its memory as the budget does among topics: most is
//! open to all, and the rest is a reserve for accounts that hold little. So the connection that
//! holds much is the one that waits. While one waits, it has the
//! [supervisors](super::supervisor::reclaim) take back memory that is held for a stalled peer or
//! for a full topic.
//!
//! Invariants:
//! - Memory is asked for before it is allocated. A reply is admitted by the size of its messages,
//!   and charged at its true size as soon as it has been encoded. If encoding it takes more than
//!   one step, it is charged the size of its messages meanwhile.
//! - A charge is made, changed and dropped on its account's shard.

mod account;
mod charge;
mod input;
mod pools;

pub use self::account::{Account, ReclaimPriority};
pub use self::charge::{Charge, MemoryWait};
pub use self::input::{next_capacity, read_more};
pub use self::pools::{Pool, PoolShare, Pools, ShardPools};

/// An account may always hold this much in a pool. A buffer up to this size needs no charge, since
/// the connection's own covers it.
pub const TINY_BYTES: usize = 4 << 10;
/// Accounts that hold up to this much have a part of each pool to themselves. A full batch of acks
/// fits, and acks are what frees memory.
pub const SMALL_BYTES: usize = 64 << 10;
