//! Kafka's error codes. Most responses carry only the code, with no message.

use super::wire::fields::ResponseWriter;
use crate::model::codec::Malformed;
use crate::model::error::{Error, ErrorKind};

/// One request can cause thousands of error messages that each quote it, so they are truncated.
const MAX_MESSAGE_BYTES: usize = 256;

pub type KafkaResult<T> = Result<T, KafkaError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorCode {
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
    RecordListTooLarge = 18,
    NotEnoughReplicas = 19,
    NotEnoughReplicasAfterAppend = 20,
    InvalidRequiredAcks = 21,
    IllegalGeneration = 22,
    InconsistentGroupProtocol = 23,
    InvalidGroupId = 24,
    UnknownMemberId = 25,
    InvalidSessionTimeout = 26,
    RebalanceInProgress = 27,
    TopicAuthorizationFailed = 29,
    GroupAuthorizationFailed = 30,
    InvalidTimestamp = 32,
    UnsupportedSaslMechanism = 33,
    IllegalSaslState = 34,
    UnsupportedVersion = 35,
    TopicAlreadyExists = 36,
    InvalidPartitions = 37,
    InvalidReplicationFactor = 38,
    InvalidReplicaAssignment = 39,
    InvalidConfig = 40,
    InvalidRequest = 42,
    UnsupportedForMessageFormat = 43,
    OutOfOrderSequenceNumber = 45,
    InvalidProducerEpoch = 47,
    InvalidTxnState = 48,
    InvalidProducerIdMapping = 49,
    InvalidTransactionTimeout = 50,
    TransactionalIdAuthorizationFailed = 53,
    OperationNotAttempted = 55,
    StorageError = 56,
    SaslAuthenticationFailed = 58,
    NonEmptyGroup = 68,
    GroupIdNotFound = 69,
    FetchSessionIdNotFound = 70,
    UnsupportedCompressionType = 76,
    GroupMaxSizeReached = 81,
    FencedInstanceId = 82,
    GroupSubscribedToTopic = 86,
    InvalidRecord = 87,
    UnstableOffsetCommit = 88,
    ProducerFenced = 90,
    UnknownTopicId = 100,
    FencedMemberEpoch = 110,
    UnreleasedInstanceId = 111,
    UnsupportedAssignor = 112,
    StaleMemberEpoch = 113,
    MismatchedEndpointType = 114,
    InvalidRegularExpression = 128,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KafkaError {
    pub code: ErrorCode,
    pub message: Option<String>,
}

impl ErrorCode {
    pub fn with_message(self, message: impl Into<String>) -> KafkaError {
        let message = message.into();
        KafkaError {
            code: self,
            message: Some(message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned()),
        }
    }
}

/// For an error of a coordinator's request. Clients try those again only after a coordinator's code.
pub fn as_coordinator(error: impl Into<KafkaError>) -> KafkaError {
    let error = error.into();
    match error.code {
        ErrorCode::NotLeader | ErrorCode::StorageError | ErrorCode::RequestTimedOut => {
            ErrorCode::CoordinatorNotAvailable.into()
        }
        _ => error,
    }
}

impl From<ErrorCode> for KafkaError {
    fn from(code: ErrorCode) -> Self {
        Self {
            code,
            message: None,
        }
    }
}

/// A full topic or a stopped broker maps to a code that clients retry.
impl From<Error> for KafkaError {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Forbidden => ErrorCode::TopicAuthorizationFailed,
            ErrorKind::NotFound => ErrorCode::UnknownTopicOrPartition,
            ErrorKind::Invalid => ErrorCode::InvalidRecord,
            ErrorKind::TooLarge => ErrorCode::MessageTooLarge,
            ErrorKind::Conflict => ErrorCode::OutOfOrderSequenceNumber,
            ErrorKind::Stale => ErrorCode::InvalidProducerEpoch,
            ErrorKind::Full | ErrorKind::RateLimited => ErrorCode::RequestTimedOut,
            ErrorKind::DiskFull | ErrorKind::Damaged | ErrorKind::Io => ErrorCode::StorageError,
            ErrorKind::Closed
            | ErrorKind::Failed
            | ErrorKind::NotPrimary
            | ErrorKind::OutcomeUnknown => ErrorCode::NotLeader,
            _ => ErrorCode::UnknownServerError,
        };
        code.with_message(error.to_string())
    }
}

impl From<Malformed> for KafkaError {
    fn from(what: Malformed) -> Self {
        ErrorCode::CorruptMessage.with_message(what.0)
    }
}

/// Converts an error, with `code` for invalid input. The default conversion assumes that the input
/// was a record.
pub fn invalid_as(code: ErrorCode) -> impl Fn(Error) -> KafkaError {
    move |error| match error.kind() {
        ErrorKind::Invalid | ErrorKind::TooLarge | ErrorKind::Conflict => {
            code.with_message(error.to_string())
        }
        _ => error.into(),
    }
}

impl ResponseWriter {
    pub fn code<T>(&mut self, outcome: &KafkaResult<T>) -> &mut Self {
        self.i16(
            outcome
                .as_ref()
                .map_or_else(|error| error.code as i16, |_| 0),
        )
    }

    pub fn message<T>(&mut self, outcome: &KafkaResult<T>) -> &mut Self {
        self.nullable_text(
            outcome
                .as_ref()
                .err()
                .and_then(|error| error.message.as_deref()),
        )
    }
}
