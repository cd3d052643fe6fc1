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
    /// Something is over one of the [`limits`](crate::limits). Nothing changed.
    TooLarge,
    /// The topic, group, partition or exchange does not exist, or no longer does.
    NotFound,
    /// The request does not fit what already exists.
    Conflict,
    /// The topic is at its capacity, or has its share of the memory budget. The message was not
    /// stored.
    Full,
    /// The topic's publish rate is used up for now. The message was not stored.
    RateLimited,
    /// The message was leased again since this receipt was issued. Nothing changed.
    Stale,
    /// The time ran out before a confirm came. The operation may still take effect.
    Timeout,
    /// The data directory's file system is full, or the topic has its share of what is left.
    /// Consuming goes on, and publishing resumes once there is room.
    DiskFull,
    /// The broker was closed.
    Closed,
    /// The broker stopped after a fault, such as a failed sync, and confirms nothing more.
    Failed,
    /// Another broker has the data directory open.
    Locked,
    /// This machine or this version cannot do it: io_uring is forbidden, or the data is of a newer
    /// format.
    Unsupported,
    /// Stored data is damaged or missing.
    Damaged,
    /// The operating system refused an operation.
    Io,
    /// The server cannot be reached. An operation that was under way may have taken effect.
    Unreachable,
    /// The server has users, and was given no credentials or wrong ones.
    Unauthenticated,
    /// The user has no right to do that. Nothing changed.
    Forbidden,
    /// No binding of the exchange leads the message to a topic. It was not stored.
    Unroutable,
    /// This node of a cluster cannot serve now, and has reached no primary. Nothing changed.
    NotPrimary,
    /// The cluster's primary changed during the operation, which may or may not have taken effect.
    OutcomeUnknown,
    /// A later server gave a code that this version does not know. The message says what is wrong.
    Unknown,
}

macro_rules! codes {
    ($($kind:ident = $code:literal,)+) => {
        impl ErrorKind {
            #[cfg(feature = "server")]
            pub(crate) const ALL: &[Self] = &[$(Self::$kind),+];

            /// The stable name under which this kind travels over a network.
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
