//! Model checks of the protocols that are built on [`super::sync`].
//!
//! Each test runs the real code on a few threads under shuttle, once for every schedule with up to
//! four preemptions. A lost wake-up leaves a thread blocked, which shuttle reports as a deadlock.
//! The simulator cannot find these faults, since it never interrupts a poll.

mod admission;
mod capacity;
mod checker;
mod credit_counter;
mod promise;
mod stopping;

use std::sync::Arc;
use std::time::Duration;

pub use self::checker::{check, spawn};
use super::{Budget, Shared, TopicAdmission, Tuning};
use crate::model::ids::TopicId;
use crate::runtime::SystemClock;

const MEMORY_BYTES: usize = 4096;

/// What a broker with two shards shares. The shards do not run.
pub fn shared_state() -> Arc<Shared> {
    let tuning = Tuning {
        is_spin_adaptive: false,
        core: 0,
        spin: Duration::ZERO,
        batch_bytes: 1024,
        ring_bytes: 0,
        journal_bytes: None,
    };
    let budget = Budget::new(MEMORY_BYTES, 0, 2);
    Shared::new(vec![tuning; 2], Arc::new(SystemClock::default()), budget)
}

pub fn topic(shared: &Arc<Shared>) -> Arc<TopicAdmission> {
    TopicAdmission::new(shared.clone(), TopicId(0), "".into(), "topic".into())
}
