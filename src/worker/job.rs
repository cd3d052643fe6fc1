//! A handler's input and its error type.

use std::any::Any;
use std::fmt::Display;
use std::ops::Deref;
use std::time::Duration;

use crate::model::limits::MAX_DELAY_MS;
use crate::model::receipt::{Nack, Verdict};
use crate::model::stored::StoredMessage;

/// The message that is passed to a handler. It dereferences to the [`StoredMessage`].
#[derive(Clone, Debug)]
pub struct Job {
    pub(super) message: StoredMessage,
    pub(super) attempt: u32,
}

impl Job {
    /// The number of this delivery attempt. The first attempt is 1.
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

/// The reason why a handler failed. The `?` operator converts any error into a transient failure.
#[derive(Clone, Debug)]
pub struct Failure(pub(super) Verdict);

impl Failure {
    /// Creates a failure for which another attempt may succeed. The message is retried after the
    /// group's backoff. The failure counts toward the worker's circuit breaker.
    pub fn transient(reason: impl Display) -> Self {
        Self::nack(Nack::retry(), reason)
    }

    /// Creates a transient failure for which the message is retried after `delay`, instead of after
    /// the group's backoff.
    pub fn retry_after(delay: Duration, reason: impl Display) -> Self {
        Self::nack(
            Nack::retry().delay(delay.min(Duration::from_millis(MAX_DELAY_MS))),
            reason,
        )
    }

    /// Creates a failure that is caused by the message itself. The message is dead-lettered
    /// immediately. The failure does not count toward the worker's circuit breaker.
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
