//! Ends a connection that is idle, that is slow to send a request's head, or whose user has been
//! revoked.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::time::Instant;

use futures_util::future::{Either, select};

use crate::runtime::Signal;
use crate::server::connection_policy::Caller;
use crate::server::context::ShardContext;

/// Requests only record the connection's phase. The watchdog checks it periodically, so that no
/// request has to set a timer.
pub struct Watchdog {
    phase: Cell<Phase>,
    caller: RefCell<Caller>,
    caller_changed: Signal,
}

#[derive(Clone, Copy)]
enum Phase {
    Idle { since: Instant },
    Head { since: Instant },
    Handling,
}

impl Watchdog {
    /// A new connection gets the handshake timeout for its first request, not the idle timeout.
    pub fn new() -> Self {
        Self {
            phase: Phase::Head {
                since: Instant::now(),
            }
            .into(),
            caller: Caller(None).into(),
            caller_changed: Signal::default(),
        }
    }

    pub fn note_read(&self) {
        if let Phase::Idle { .. } = self.phase.get() {
            self.phase.set(Phase::Head {
                since: Instant::now(),
            });
        }
    }

    pub fn is_handling(&self) -> bool {
        matches!(self.phase.get(), Phase::Handling)
    }

    /// Restarts the idle timeout, because a long reply is still being sent.
    pub fn note_written(&self) {
        if !self.is_handling() {
            self.phase.set(Phase::Idle {
                since: Instant::now(),
            });
        }
    }

    pub async fn handling<T>(&self, handler: impl Future<Output = T>) -> T {
        self.phase.set(Phase::Handling);
        let reply = handler.await;
        self.phase.set(Phase::Idle {
            since: Instant::now(),
        });
        reply
    }

    pub fn note_caller(&self, caller: &Caller) {
        if !self.caller.borrow().is(caller) {
            self.caller.replace(caller.clone());
            self.caller_changed.raise();
        }
    }

    /// Returns when the connection must end.
    pub async fn run(&self, context: &ShardContext) {
        select(
            pin!(self.until_overdue(context)),
            pin!(self.until_revoked()),
        )
        .await;
    }

    async fn until_overdue(&self, context: &ShardContext) {
        let head = context.connection_policy.handshake_timeout;
        let idle = context.connection_policy.idle_timeout;
        loop {
            let left = match self.phase.get() {
                Phase::Idle { since } => idle.checked_sub(since.elapsed()),
                Phase::Head { since } => head.checked_sub(since.elapsed()),
                Phase::Handling => Some(idle),
            };
            let Some(left) = left else { return };
            context.host.sleep(left.min(head)).await;
        }
    }

    async fn until_revoked(&self) {
        loop {
            let revoked = self.caller.borrow().clone().revoked();
            if let Either::Right(_) = select(self.caller_changed.raised(), pin!(revoked)).await {
                return;
            }
        }
    }
}
