//! The thread that renews leases, even while the handlers or their executor are busy. Its tick is
//! also the handler loops' timer.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use event_listener::{Event, EventListener};
use flume::RecvTimeoutError;

use super::no_thread;
use super::source::{JobSource, Settlement};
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
    leases: Mutex<HashMap<Receipt, Renewal>>,
    ticked: Event,
}

struct Renewal {
    lease_time: Duration,
    due: Instant,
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

    /// For a lease of length `time` that has just begun.
    pub fn track(&self, receipt: Receipt, time: Duration) -> RenewedLease<'_> {
        self.track_from(receipt, time, Instant::now() + time / 3)
    }

    /// For a message that was fetched ahead, so that less of its lease may be left. It is renewed
    /// for `time` if it is still running after a tick.
    pub fn track_fetched(&self, receipt: Receipt, time: Duration) -> RenewedLease<'_> {
        self.track_from(receipt, time, Instant::now() + TICK)
    }

    fn track_from(&self, receipt: Receipt, lease_time: Duration, due: Instant) -> RenewedLease<'_> {
        let renewal = Renewal { lease_time, due };
        self.shared.leases().insert(receipt, renewal);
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
    fn leases(&self) -> LockGuard<'_, HashMap<Receipt, Renewal>> {
        lock(&self.leases)
    }

    /// Holds the lock throughout, because an extension that is sent after a nack would lease the
    /// message again.
    fn renew(&self) {
        let now = Instant::now();
        for (receipt, renewal) in self.leases().iter_mut() {
            if now >= renewal.due {
                renewal.due = now + renewal.lease_time / 3;
                // If this one fails there is time for another.
                drop(self.source.settle(
                    *receipt,
                    Verdict::Extend {
                        lease_ms: to_ms(renewal.lease_time),
                    },
                ));
            }
        }
    }
}

impl RenewedLease<'_> {
    pub fn settle(self, verdict: Verdict) -> Settlement {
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
