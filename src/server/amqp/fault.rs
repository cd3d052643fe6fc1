//! What closes a channel or a connection, under RabbitMQ's reply codes.

use crate::model::codec::Malformed;
use crate::model::error::{Error, ErrorKind};

pub type Outcome<T> = Result<T, Fault>;

macro_rules! codes {
    ($($code:ident = $number:literal $name:literal,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Code {
            $($code = $number,)+
        }

        impl Code {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$code => $name,)+
                }
            }
        }
    };
}

codes! {
    NoRoute = 312 "NO_ROUTE",
    ConnectionForced = 320 "CONNECTION_FORCED",
    AccessRefused = 403 "ACCESS_REFUSED",
    NotFound = 404 "NOT_FOUND",
    ResourceLocked = 405 "RESOURCE_LOCKED",
    PreconditionFailed = 406 "PRECONDITION_FAILED",
    FrameError = 501 "FRAME_ERROR",
    CommandInvalid = 503 "COMMAND_INVALID",
    ChannelError = 504 "CHANNEL_ERROR",
    UnexpectedFrame = 505 "UNEXPECTED_FRAME",
    ResourceError = 506 "RESOURCE_ERROR",
    NotAllowed = 530 "NOT_ALLOWED",
    NotImplemented = 540 "NOT_IMPLEMENTED",
    InternalError = 541 "INTERNAL_ERROR",
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub code: Code,
    pub cause: String,
    /// The class and method that it answers, or 0.
    pub method: u32,
}

impl Code {
    pub fn because(self, cause: impl Into<String>) -> Fault {
        Fault {
            code: self,
            cause: cause.into(),
            method: 0,
        }
    }
}

/// The most common fault: what was asked is wrong, or does not fit what exists.
pub fn refused<T>(cause: impl Into<String>) -> Outcome<T> {
    Err(Code::PreconditionFailed.because(cause))
}

impl Fault {
    pub fn answering(self, method: u32) -> Self {
        Self { method, ..self }
    }

    pub fn ends_connection(&self) -> bool {
        !(400..500).contains(&(self.code as u16))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Unauthenticated | ErrorKind::Forbidden => Code::AccessRefused,
            ErrorKind::NotFound => Code::NotFound,
            ErrorKind::Invalid | ErrorKind::TooLarge | ErrorKind::Conflict => {
                Code::PreconditionFailed
            }
            ErrorKind::Full | ErrorKind::RateLimited | ErrorKind::DiskFull => Code::ResourceError,
            ErrorKind::Closed | ErrorKind::NotPrimary | ErrorKind::OutcomeUnknown => {
                Code::ConnectionForced
            }
            _ => Code::InternalError,
        };
        code.because(error.to_string())
    }
}

impl From<Malformed> for Fault {
    fn from(what: Malformed) -> Self {
        Code::FrameError.because(format!("a frame cannot be read: {what}"))
    }
}

/// Turns "not found" into `None`, for a method that may name something missing.
pub fn unless_missing<T>(outcome: Result<T, impl Into<Fault>>) -> Outcome<Option<T>> {
    match outcome.map_err(Into::into) {
        Err(Fault {
            code: Code::NotFound,
            ..
        }) => Ok(None),
        outcome => outcome.map(Some),
    }
}
