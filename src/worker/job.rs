//! A handler's input and its error type.

use std::any::Any;
use std::fmt::Display;
use std::ops::Deref;
use std::time::Duration;

use crate::model::limits::MAX_DELAY_MS;
use crate::model::receipt::{Nack, Verdict};
use crate::model::stored::StoredMessage;

/// A message that a handler is given. It dereferences to the [`StoredMessage`].
#[derive(Clone, Debug)]
pub struct Job {
    pub(super) message: StoredMessage,
    pub(super) attempt: u32,
}

impl Job {
    /// Which attempt this is, counted from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }
}

impl Deref for Job {
    type Target = StoredMessage;

    fn deref(&self) -> &StoredMessage {
        &self.message
    }
}

/// Why a handler failed. `?` turns any error into a transient one.
#[derive(Clone, Debug)]
pub struct Failure(pub(super) Verdict);

impl Failure {
    /// Another attempt may succeed, so the message is retried after the group's backoff. It counts
    /// toward the breaker.
    pub fn transient(reason: impl Display) -> Self {
        Self::nack(Nack::retry(), reason)
    }

    /// A transient failure that is retried after `delay`, in place of the backoff.
    pub fn retry_after(delay: Duration, reason: impl Display) -> Self {
        Self::nack(
            Nack::retry().delay(delay.min(Duration::from_millis(MAX_DELAY_MS))),
            reason,
        )
    }

    /// The message itself is the problem, so it is dead-lettered at once. It does not count toward
    /// the breaker.
    pub fn permanent(reason: impl Display) -> Self {
        Self::nack(Nack::permanent(), reason)
    }

    /// The handler could not begin, so the message goes back without using an attempt.
    #[cfg(feature = "cli")]
    pub(crate) fn untried() -> Self {
        Self(Verdict::Release)
    }

    pub(super) fn of_panic(panic: Box<dyn Any + Send>) -> Self {
        let text = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or_else(|| panic.downcast_ref::<&str>().copied());
        Self::transient(format_args!(
            "the handler panicked: {}",
            text.unwrap_or("no message")
        ))
    }

    fn nack(nack: Nack, reason: impl Display) -> Self {
        Self(Verdict::Nack(Box::new(nack.reason(reason.to_string()))))
    }
}

impl<E: Into<Box<dyn std::error::Error>>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::transient(error.into())
    }
}
