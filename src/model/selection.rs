//! A choice among dead letters.

use std::collections::HashSet;

use super::ids::MessageId;

/// Which dead letters to replay or discard. The default is all that are there when the call starts.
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

    /// Only the dead letters with these ids. An id that is not there is skipped.
    pub fn ids(ids: impl IntoIterator<Item = MessageId>) -> Self {
        Self {
            ids: Some(ids.into_iter().collect()),
            ..Self::default()
        }
    }

    /// No more than this many, oldest first.
    pub fn max_messages(mut self, count: u64) -> Self {
        self.max_messages = Some(count);
        self
    }

    /// Takes them from this queue. That is needed only if a dead-letter exchange has led them to
    /// several, or the group's dead-letter queue has been changed.
    pub fn in_queue(mut self, name: impl Into<String>) -> Self {
        self.queue = Some(name.into());
        self
    }

    /// No faster than this. The call lasts until the last has gone.
    pub fn rate_per_sec(mut self, rate: f64) -> Self {
        self.rate_per_sec = Some(rate);
        self
    }
}
