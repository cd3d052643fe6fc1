//! Keeps long polls from using up the memory for connections.
//!
//! An HTTP connection does nothing else while it waits, so its own charge moves to a separate pool
//! for that time. A poll that does not fit there is refused, and its connection is closed.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use super::Supervisor;
use crate::model::error::{Error, ErrorKind, Result};
use crate::server::memory::{Charge, Pool};

/// What a connection is charged for being open.
pub(super) struct OwnCharge {
    charge: RefCell<Charge>,
    is_http: Cell<bool>,
    was_refused: Cell<bool>,
}

/// Moves the charge back when the poll ends or is cancelled.
struct LongPoll<'a> {
    own: &'a OwnCharge,
    charge: Charge,
}

impl OwnCharge {
    pub(super) fn new(charge: Charge) -> Self {
        Self {
            charge: charge.into(),
            is_http: Cell::new(false),
            was_refused: Cell::new(false),
        }
    }
}

impl Supervisor {
    pub fn note_http(&self) {
        self.own.is_http.set(true);
    }

    /// Whether the connection must close after its reply, to free its memory.
    pub fn was_long_poll_refused(&self) -> bool {
        self.own.was_refused.get()
    }

    /// Runs `poll`, which waits for as long as it is told. If there is no memory for that, it may
    /// not wait, and fails if it finds nothing.
    pub async fn long_poll<T>(
        &self,
        wait: Duration,
        poll: impl AsyncFnOnce(Duration) -> Result<T>,
        is_empty: impl Fn(&T) -> bool,
    ) -> Result<T> {
        let bytes = self.own.charge.borrow().bytes();
        let needs_room = bytes > 0 && !wait.is_zero() && self.own.is_http.get();
        let is_refused = needs_room && !self.context.pools.fits(Pool::LongPolls, bytes);
        let _long_poll = (needs_room && !is_refused).then(|| {
            let mut charge = self.account.charge(Pool::LongPolls);
            self.own.charge.borrow_mut().set(0);
            charge.set(bytes);
            LongPoll {
                own: &self.own,
                charge,
            }
        });
        let found = poll(if is_refused { Duration::ZERO } else { wait }).await?;
        if !is_refused || !is_empty(&found) {
            return Ok(found);
        }
        self.own.was_refused.set(true);
        Err(Error::new(
            ErrorKind::Full,
            "the server has no memory for another long poll; use fewer at once, or raise --memory",
        ))
    }
}

impl Drop for LongPoll<'_> {
    fn drop(&mut self) {
        self.own.charge.borrow_mut().set(self.charge.bytes());
    }
}
