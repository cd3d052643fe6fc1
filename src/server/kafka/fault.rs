//! Kafka's error codes. Most responses have room for the code alone.

use super::wire::fields::Out;
use crate::model::codec::Malformed;
use crate::model::error::{Error, ErrorKind};

/// A request may earn thousands of causes, each of which may quote it.
const MAX_CAUSE_BYTES: usize = 256;

pub type Outcome<T> = Result<T, Fault>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    UnknownServerError = -1,
    OffsetOutOfRange = 1,
    CorruptMessage = 2,
    UnknownTopicOrPartition = 3,
    NotLeader = 6,
    RequestTimedOut = 7,
    MessageTooLarge = 10,
    OffsetMetadataTooLarge = 12,
    CoordinatorNotAvailable = 15,
    InvalidTopic = 17,
    InvalidRequiredAcks = 21,
    IllegalGeneration = 22,
    InconsistentGroupProtocol = 23,
    InvalidGroupId = 24,
    UnknownMemberId = 25,
    InvalidSessionTimeout = 26,
    RebalanceInProgress = 27,
    TopicAuthorizationFailed = 29,
    GroupAuthorizationFailed = 30,
    UnsupportedSaslMechanism = 33,
    IllegalSaslState = 34,
    UnsupportedVersion = 35,
    TopicAlreadyExists = 36,
    InvalidPartitions = 37,
    InvalidReplicationFactor = 38,
    InvalidConfig = 40,
    InvalidRequest = 42,
    UnsupportedForMessageFormat = 43,
    OutOfOrderSequenceNumber = 45,
    InvalidProducerEpoch = 47,
    TransactionalIdAuthorizationFailed = 53,
    StorageError = 56,
    SaslAuthenticationFailed = 58,
    NonEmptyGroup = 68,
    GroupIdNotFound = 69,
    FetchSessionIdNotFound = 70,
    UnsupportedCompressionType = 76,
    GroupMaxSizeReached = 81,
    FencedInstanceId = 82,
    InvalidRecord = 87,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub code: Code,
    pub cause: Option<String>,
}

impl Code {
    pub fn because(self, cause: impl Into<String>) -> Fault {
        let cause = cause.into();
        Fault {
            code: self,
            cause: Some(cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)].to_owned()),
        }
    }
}

/// Under the one code that every client gives up on at once. With any other, some try again for
/// ever.
pub fn no_transactions() -> Fault {
    Code::TransactionalIdAuthorizationFailed
        .because("Tolva does not support Kafka's transactions; unset transactional.id")
}

impl From<Code> for Fault {
    fn from(code: Code) -> Self {
        Self { code, cause: None }
    }
}

/// A client tries again after the codes that are given for want of room, or of a broker.
impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Forbidden => Code::TopicAuthorizationFailed,
            ErrorKind::NotFound => Code::UnknownTopicOrPartition,
            ErrorKind::Invalid => Code::InvalidRecord,
            ErrorKind::TooLarge => Code::MessageTooLarge,
            ErrorKind::Conflict => Code::OutOfOrderSequenceNumber,
            ErrorKind::Stale => Code::InvalidProducerEpoch,
            ErrorKind::Full | ErrorKind::RateLimited => Code::RequestTimedOut,
            ErrorKind::DiskFull | ErrorKind::Damaged | ErrorKind::Io => Code::StorageError,
            ErrorKind::Closed | ErrorKind::Failed => Code::NotLeader,
            _ => Code::UnknownServerError,
        };
        code.because(error.to_string())
    }
}

impl From<Malformed> for Fault {
    fn from(what: Malformed) -> Self {
        Code::CorruptMessage.because(what.0)
    }
}

/// For an operation on which a wrong argument means something other than a wrong record.
pub fn wrong_as(code: Code) -> impl Fn(Error) -> Fault {
    move |error| match error.kind() {
        ErrorKind::Invalid | ErrorKind::TooLarge | ErrorKind::Conflict => {
            code.because(error.to_string())
        }
        _ => error.into(),
    }
}

impl Out {
    pub fn code<T>(&mut self, outcome: &Outcome<T>) -> &mut Self {
        self.i16(
            outcome
                .as_ref()
                .map_or_else(|fault| fault.code as i16, |_| 0),
        )
    }

    pub fn cause<T>(&mut self, outcome: &Outcome<T>) -> &mut Self {
        self.nullable_text(
            outcome
                .as_ref()
                .err()
                .and_then(|fault| fault.cause.as_deref()),
        )
    }
}
