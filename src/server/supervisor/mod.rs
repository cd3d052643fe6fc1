//! Keeps a connection's faults to itself.
//!
//! Each connection has a supervisor, which has its memory account and runs its tasks. A panic in
//! one of those aborts the connection, and so does [holding memory](reclaim) that others need for
//! a peer that has stalled. The front end then closes it as it does one that was lost.
//!
//! Invariant: a panic that has interrupted a [`CriticalSection`] stops the broker.

mod activity;
mod blocked;
mod long_polls;
mod reclaim;

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use futures_util::future::{Either, select};

pub use self::activity::{Activity, Client, Identity, Traffic};
use self::blocked::BlockedPublishes;
pub use self::blocked::{BLOCKED_AFTER, Refusable};
use self::long_polls::OwnCharge;
use self::reclaim::Progress;
pub use self::reclaim::{Registry, reclaim};
use super::context::ShardContext;
use super::memory::{Account, Pool};
use crate::broker::subscription::Disconnect;
use crate::critical::CriticalSection;
use crate::model::time::Time;
use crate::runtime::net::Peer;
use crate::runtime::{Signal, panic_message};
use crate::shard::as_connection;

pub struct Supervisor {
    pub context: Rc<ShardContext>,
    pub account: Arc<Account>,
    pub peer: Peer,
    pub activity: Activity,
    id: u64,
    is_aborted: Cell<bool>,
    is_reclaimed: Cell<bool>,
    aborted: Signal,
    progress: Progress,
    blocked: BlockedPublishes,
    own: OwnCharge,
}

impl Supervisor {
    /// `own_bytes` is what the connection is charged for being open.
    pub fn new(
        context: &Rc<ShardContext>,
        peer: Peer,
        identity: Identity,
        own_bytes: usize,
    ) -> Rc<Self> {
        let account = Account::new(&context.pools);
        let mut charge = account.charge(Pool::Connections);
        charge.set(own_bytes);
        Rc::new_cyclic(|this| Self {
            context: context.clone(),
            account,
            peer,
            activity: Activity::new(identity),
            id: context.connections.add(this.clone()),
            is_aborted: Cell::new(false),
            is_reclaimed: Cell::new(false),
            aborted: Signal::default(),
            progress: Progress::default(),
            blocked: BlockedPublishes::default(),
            own: OwnCharge::new(charge),
        })
    }

    /// Runs a task of the connection. It may outlive the connection, and does not keep it open.
    pub fn spawn(self: &Rc<Self>, task: impl Future<Output = ()> + 'static) {
        let this = Rc::downgrade(self);
        let context = Rc::downgrade(&self.context);
        let task = AssertUnwindSafe(task).catch_unwind().map(move |outcome| {
            if let Err(panic) = outcome {
                contain(context.upgrade().as_deref(), panic);
                this.upgrade().inspect(|this| this.abort());
            }
        });
        let task = as_connection(self.id, Box::pin(task));
        self.context.host.spawn(Box::pin(task));
    }

    /// Runs the connection's main loop. Returns `None` if that panics or the connection is aborted.
    /// Nothing more may then be written, since the output may end in half a frame.
    pub async fn run<T>(&self, work: impl Future<Output = T> + Unpin) -> Option<T> {
        let work = AssertUnwindSafe(as_connection(self.id, work)).catch_unwind();
        match select(pin!(self.aborted.raised()), work).await {
            Either::Left(_) => None,
            Either::Right((Ok(output), _)) => Some(output),
            Either::Right((Err(panic), _)) => {
                contain(Some(&self.context), panic);
                None
            }
        }
    }

    /// Notes that the connection is about to be closed, so that others get its memory.
    pub fn note_reclaimed(&self) {
        self.is_reclaimed.set(true);
    }

    /// How a connection has ended that neither side closed cleanly.
    pub fn unclean_disconnect(&self) -> Disconnect {
        match self.is_reclaimed.get() {
            true => Disconnect::Reclaimed,
            false => Disconnect::Lost,
        }
    }

    /// Its traffic in all, and per second.
    pub fn traffic(&self, now: Time) -> (Traffic<u64>, Traffic<f64>) {
        let [published, delivered] = self.activity.messages();
        let totals = [
            published,
            delivered,
            self.peer.received_bytes(),
            self.peer.sent_bytes(),
        ];
        (totals, self.activity.rates(totals, now))
    }

    /// Closes it for an operator. A front end that has subscriptions ends them by itself, and may
    /// tell its client why.
    pub fn close(&self) {
        match self.activity.owner() {
            Some(owner) => owner.close(),
            None => {
                self.abort();
                self.peer.shut_down();
            }
        }
    }

    fn abort(&self) {
        self.is_aborted.set(true);
        self.aborted.raise();
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.context.connections.remove(self.id);
    }
}

/// Runs work that a front end does by itself, for no one connection. Returns `None` if it panics.
pub async fn contained<T>(context: &ShardContext, work: impl Future<Output = T>) -> Option<T> {
    let outcome = AssertUnwindSafe(work).catch_unwind().await;
    outcome.map_err(|panic| contain(Some(context), panic)).ok()
}

/// Logs and counts a panic in a front end, or passes it on if it may have damaged the engine.
pub fn contain(context: Option<&ShardContext>, panic: Box<dyn Any + Send>) {
    if CriticalSection::was_interrupted() {
        resume_unwind(panic);
    }
    tracing::error!(
        panic = panic_message(&*panic),
        "a front end has panicked; only one connection or task is affected. Please report this bug"
    );
    if let Some(context) = context {
        let counts = &context.connection_policy.counts;
        counts.panics.fetch_add(1, Relaxed);
    }
}
