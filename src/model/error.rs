//! The one error type: a kind for programs, and a message for people that names the cause and the
//! fix.

use std::sync::Arc;

/// The result of a call into Tolva.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or setting is wrong. Nothing changed.
    Invalid,
    /// A size or count exceeds one of the [`limits`](crate::limits). Nothing changed.
    TooLarge,
    /// The topic, group, partition or exchange does not exist or has been deleted.
    NotFound,
    /// The request conflicts with the current state of a resource.
    Conflict,
    /// The topic is at its capacity, or has used its share of the memory budget. The message was
    /// not stored.
    Full,
    /// The topic's publish rate limit has been reached. The message was not stored.
    RateLimited,
    /// The message was leased again since this receipt was issued. Nothing changed.
    Stale,
    /// No confirm arrived before the timeout. The operation may still take effect.
    Timeout,
    /// The data directory's file system is full, or the topic has used its share of the remaining
    /// space. Consuming continues, and publishing resumes when space is available.
    DiskFull,
    /// The broker was closed.
    Closed,
    /// The broker stopped after a fault, such as a failed sync, and confirms nothing more.
    Failed,
    /// Another broker has the data directory open.
    Locked,
    /// This machine or this version of Tolva does not support the operation. For example, io_uring
    /// is forbidden, or the data has a newer format.
    Unsupported,
    /// Stored data is damaged or missing.
    Damaged,
    /// The operating system refused an operation.
    Io,
    /// The server cannot be reached. An operation that was under way may have taken effect.
    Unreachable,
    /// The server requires credentials, and they were missing or wrong.
    Unauthenticated,
    /// The user lacks the required right. Nothing changed.
    Forbidden,
    /// No binding of the exchange routes the message to a topic. The message was not stored.
    Unroutable,
    /// This cluster node cannot serve the request now, and could not reach a primary. Nothing
    /// changed.
    NotPrimary,
    /// The cluster's primary changed during the operation, which may or may not have taken effect.
    OutcomeUnknown,
    /// A newer server returned an error code that this version does not know. The error's message
    /// describes the problem.
    Unknown,
}

macro_rules! codes {
    ($($kind:ident = $code:literal,)+) => {
        impl ErrorKind {
            #[cfg(feature = "server")]
            pub(crate) const ALL: &[Self] = &[$(Self::$kind),+];

            /// The stable code that identifies this kind of error in the network protocols.
            pub fn code(self) -> &'static str {
                match self {
                    $(Self::$kind => $code,)+
                    Self::Unknown => "unknown",
                }
            }

            #[cfg(any(feature = "client", feature = "server"))]
            pub(crate) fn from_code(code: &str) -> Self {
                match code {
                    $($code => Self::$kind,)+
                    _ => Self::Unknown,
                }
            }
        }
    };
}

codes! {
    Invalid = "invalid",
    TooLarge = "tooLarge",
    NotFound = "notFound",
    Conflict = "conflict",
    Full = "full",
    RateLimited = "rateLimited",
    Stale = "stale",
    Timeout = "timeout",
    DiskFull = "diskFull",
    Closed = "closed",
    Failed = "failed",
    Locked = "locked",
    Unsupported = "unsupported",
    Damaged = "damaged",
    Io = "io",
    Unreachable = "unreachable",
    Unauthenticated = "unauthenticated",
    Forbidden = "forbidden",
    Unroutable = "unroutable",
    NotPrimary = "notPrimary",
    OutcomeUnknown = "outcomeUnknown",
}

impl Error {
    /// An error of `kind` that displays as `message`.
    pub fn new(kind: ErrorKind, message: impl Into<Arc<str>>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn invalid(message: impl Into<Arc<str>>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }
}
