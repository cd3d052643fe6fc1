//! The history of a message that has been dead-lettered through exchanges, possibly in a cycle.

use super::codec::{codec_enum, codec_struct};
use super::time::WallTime;

/// The most entries in a history. Beyond that, the least recent is dropped.
const MAX_DEATHS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub enum DeathCause {
    /// A consumer nacked the message permanently.
    Rejected,
    /// The message used all of its attempts.
    OutOfAttempts,
    /// The message expired.
    Expired,
    /// The message was dropped because its queue was full.
    Overflow,
}

/// All the times that a message left one queue for one cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Death {
    pub queue: String,
    pub cause: DeathCause,
    pub count: u64,
    pub latest_exchange: String,
    /// This field and the following ones describe the first time.
    pub at: WallTime,
    pub exchange: String,
    pub routing_key: String,
}

/// The latest comes first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Deaths(pub Vec<Death>);

impl Deaths {
    pub fn add(&mut self, death: Death) {
        let earlier = self
            .0
            .extract_if(.., |it| it.queue == death.queue && it.cause == death.cause)
            .next();
        let latest_exchange = death.latest_exchange.clone();
        let again = |earlier: Death| Death {
            count: earlier.count.saturating_add(1),
            latest_exchange,
            ..earlier
        };
        self.0.insert(0, earlier.map_or(death, again));
        self.0.truncate(MAX_DEATHS);
    }

    /// Whether moving to `queue` would complete a cycle that has no rejection by a consumer in it.
    /// Such a cycle would never end.
    pub fn would_loop(&self, queue: &str) -> bool {
        self.0
            .iter()
            .take_while(|it| it.cause != DeathCause::Rejected)
            .any(|it| it.queue == queue)
    }
}

codec_enum!(DeathCause { 0 => Rejected, 1 => OutOfAttempts, 2 => Expired, 3 => Overflow });
codec_struct!(Death {
    queue,
    cause,
    count,
    latest_exchange,
    at,
    exchange,
    routing_key
});
codec_struct!(Deaths { 0 });
