//! The cluster's timeouts, which all follow from one setting.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};

use crate::runtime::Host;

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// A leader's lease. A follower campaigns when it has heard nothing for this long, and for a
    /// random time more of between three quarters of it and all of it.
    pub election: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            election: Duration::from_millis(400),
        }
    }
}

impl Timing {
    /// How often a leader sends heartbeats, and a node does its other periodic work.
    pub fn tick(self) -> Duration {
        self.election / 2
    }

    /// How long a node waits before it tries again what has just failed.
    pub fn retry(self) -> Duration {
        self.election / 8
    }

    /// A peer that owes an answer and sends nothing for this long counts as unreachable.
    pub fn silence(self) -> Duration {
        self.election * 2
    }

    /// A primary that no majority has answered for this long ends its epoch.
    pub fn lost_majority(self) -> Duration {
        self.election * 2
    }

    /// How long the catalog's leader tries to take over before it lets another node try.
    pub fn takeover(self) -> Duration {
        self.election * 3
    }

    /// A sync that takes this long counts as hung.
    pub fn hung_disk(self) -> Duration {
        self.election * 5
    }

    /// How long a client's request waits for there to be a primary.
    pub fn failover(self) -> Duration {
        self.election * 8
    }

    /// A primary ends its epoch if it commits nothing for this long while a voter waits for a
    /// snapshot.
    pub fn blocked_commit(self) -> Duration {
        self.election * 10
    }

    /// The same for any other cause. It allows for a standby's checkpoint, and for a slow link.
    pub fn stalled_commit(self) -> Duration {
        self.election * 100
    }
}

/// Runs `work` to its end, or drops it after `span`.
pub async fn within<T>(
    host: &dyn Host,
    span: Duration,
    work: impl Future<Output = T>,
) -> Option<T> {
    let timer = async { host.sleep(span).await };
    match select(pin!(work), pin!(timer)).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}
