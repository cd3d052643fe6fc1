//! A choice among dead letters.

use std::collections::HashSet;

use super::ids::MessageId;

/// Selects the dead letters to replay or discard. The default is every dead letter that exists when
/// the call starts.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Selection {
    pub(crate) ids: Option<HashSet<MessageId>>,
    pub(crate) max_messages: Option<u64>,
    pub(crate) rate_per_sec: Option<f64>,
    pub(crate) queue: Option<String>,
}

impl Selection {
    /// Every dead letter.
    pub fn all() -> Self {
        Self::default()
    }

    /// Selects only the dead letters with these ids. Unknown ids are ignored.
    pub fn ids(ids: impl IntoIterator<Item = MessageId>) -> Self {
        Self {
            ids: Some(ids.into_iter().collect()),
            ..Self::default()
        }
    }

    /// Selects at most this many dead letters, oldest first.
    pub fn max_messages(mut self, count: u64) -> Self {
        self.max_messages = Some(count);
        self
    }

    /// Takes the dead letters from this queue. This is needed only if a dead-letter exchange has
    /// routed them to several queues, or if the group's dead-letter queue has been changed.
    pub fn in_queue(mut self, name: impl Into<String>) -> Self {
        self.queue = Some(name.into());
        self
    }

    /// Limits the number of dead letters processed per second. The call returns after the last one
    /// is processed.
    pub fn rate_per_sec(mut self, rate: f64) -> Self {
        self.rate_per_sec = Some(rate);
        self
    }
}
