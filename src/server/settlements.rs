//! Bounds the settlements of one connection that are not durable yet.
//!
//! A settlement is never refused, since it is what frees memory. While the disk stalls, a
//! connection that has too many under way is not read instead.

use std::cell::RefCell;
use std::rc::Rc;

use super::memory::{Charge, Pool};
use super::supervisor::Supervisor;
use crate::runtime::Signal;

/// About what a call takes in its task and in the engine, and what each of its leases adds.
const CALL_BYTES: usize = 1 << 10;
const LEASE_BYTES: usize = 64;
/// About 130,000 leases, which is more than a client settles during one sync.
const MAX_BYTES: usize = 8 << 20;

pub struct PendingSettlements {
    supervisor: Rc<Supervisor>,
    shared: Rc<Pending>,
}

struct Pending {
    charge: RefCell<Charge>,
    finished: Signal,
}

/// One call's part of the charge.
struct Share {
    pending: Rc<Pending>,
    bytes: usize,
}

impl PendingSettlements {
    pub fn new(supervisor: &Rc<Supervisor>) -> Self {
        Self {
            supervisor: supervisor.clone(),
            shared: Rc::new(Pending {
                charge: supervisor.account.charge(Pool::State).into(),
                finished: Signal::default(),
            }),
        }
    }

    /// Runs `settling` to its end, whatever becomes of the connection, since the engine holds the
    /// settlements until then.
    pub fn spawn(&self, leases: usize, settling: impl Future<Output = ()> + 'static) {
        let share = Share {
            pending: self.shared.clone(),
            bytes: CALL_BYTES + leases * LEASE_BYTES,
        };
        let held = self.bytes();
        self.shared.charge.borrow_mut().set(held + share.bytes);
        self.supervisor.spawn(async move {
            settling.await;
            drop(share);
        });
    }

    pub fn are_too_many(&self) -> bool {
        let bytes = self.bytes();
        bytes >= MAX_BYTES || (bytes > 0 && !self.supervisor.account.admits(Pool::State, 0))
    }

    pub async fn await_room(&self) {
        while self.are_too_many() {
            self.shared.finished.raised().await;
        }
    }

    fn bytes(&self) -> usize {
        self.shared.charge.borrow().bytes()
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut charge = self.pending.charge.borrow_mut();
        let left = charge.bytes() - self.bytes;
        charge.set(left);
        self.pending.finished.raise();
    }
}
