//! The thread that renews leases, even while the handlers or their executor are busy. Its tick is
//! also the handler loops' timer.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use event_listener::{Event, EventListener};
use flume::RecvTimeoutError;
use futures_util::future::BoxFuture;

use super::no_thread;
use super::source::JobSource;
use crate::blocking::{LockGuard, lock};
use crate::model::error::Result;
use crate::model::receipt::{Nack, Receipt, Verdict};
use crate::model::time::to_ms;

const TICK: Duration = Duration::from_millis(100);
/// A shorter lease could run out between ticks on a busy machine.
pub const MIN_LEASE: Duration = Duration::from_secs(1);

/// Dropping it ends the thread.
pub struct LeaseRenewer {
    shared: Arc<RenewerState>,
    _alive: flume::Sender<Infallible>,
}

struct RenewerState {
    source: Arc<dyn JobSource>,
    /// Each lease's length, and when it last began.
    leases: Mutex<HashMap<Receipt, (Duration, Instant)>>,
    ticked: Event,
}

/// A lease that is being renewed. Dropping it unsettled is a nack.
pub struct RenewedLease<'a> {
    shared: &'a RenewerState,
    receipt: Receipt,
}

impl LeaseRenewer {
    pub fn start(source: Arc<dyn JobSource>) -> Result<Self> {
        let shared = Arc::new(RenewerState {
            source,
            leases: Mutex::default(),
            ticked: Event::new(),
        });
        let (alive, ended) = flume::bounded(0);
        let for_thread = shared.clone();
        let run = move || {
            while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                for_thread.renew();
                for_thread.ticked.notify(usize::MAX);
            }
        };
        thread::Builder::new()
            .name("tolva-renew".into())
            .spawn(run)
            .map_err(no_thread)?;
        Ok(Self {
            shared,
            _alive: alive,
        })
    }

    pub fn track(&self, receipt: Receipt, time: Duration) -> RenewedLease<'_> {
        self.shared.leases().insert(receipt, (time, Instant::now()));
        RenewedLease {
            shared: &self.shared,
            receipt,
        }
    }

    pub fn tick(&self) -> EventListener {
        self.shared.ticked.listen()
    }
}

impl RenewerState {
    fn leases(&self) -> LockGuard<'_, HashMap<Receipt, (Duration, Instant)>> {
        lock(&self.leases)
    }

    /// Holds the lock throughout, because an extension that is sent after a nack would lease the
    /// message again.
    fn renew(&self) {
        for (receipt, (time, began)) in self.leases().iter_mut() {
            if began.elapsed() >= *time / 3 {
                *began = Instant::now();
                // If this one fails there is time for another.
                drop(self.source.settle(
                    *receipt,
                    Verdict::Extend {
                        lease_ms: to_ms(*time),
                    },
                ));
            }
        }
    }
}

impl RenewedLease<'_> {
    pub fn settle(self, verdict: Verdict) -> BoxFuture<'static, Result<()>> {
        self.shared.leases().remove(&self.receipt);
        self.shared.source.settle(self.receipt, verdict)
    }
}

impl Drop for RenewedLease<'_> {
    fn drop(&mut self) {
        if self.shared.leases().remove(&self.receipt).is_some() {
            drop(
                self.shared
                    .source
                    .settle(self.receipt, Verdict::Nack(Box::new(Nack::dropped()))),
            );
        }
    }
}
