//! SQS's errors. Each has a type in the JSON protocol, and an older code that applications still
//! compare.

use hyper::StatusCode;
use serde_json::json;

use crate::model::error::{Error, ErrorKind};

pub type SqsResult<T> = Result<T, SqsError>;

#[derive(Clone, Debug, PartialEq)]
pub struct SqsError {
    pub code: ErrorCode,
    pub message: String,
}

macro_rules! codes {
    ($($code:ident = $status:literal, $legacy:literal;)+) => {
        /// The variants have the names that the JSON protocol uses.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ErrorCode { $($code),+ }

        impl ErrorCode {
            fn name(self) -> &'static str {
                match self { $(Self::$code => stringify!($code)),+ }
            }

            fn status(self) -> u16 {
                match self { $(Self::$code => $status),+ }
            }

            fn legacy_name(self) -> &'static str {
                match self { $(Self::$code => $legacy),+ }
            }
        }
    };
}

codes! {
    AccessDeniedException = 403, "AccessDenied";
    BatchEntryIdsNotDistinct = 400, "AWS.SimpleQueueService.BatchEntryIdsNotDistinct";
    BatchRequestTooLong = 400, "AWS.SimpleQueueService.BatchRequestTooLong";
    EmptyBatchRequest = 400, "AWS.SimpleQueueService.EmptyBatchRequest";
    IncompleteSignatureException = 400, "IncompleteSignature";
    InternalFailure = 500, "InternalFailure";
    InvalidAction = 400, "InvalidAction";
    InvalidAttributeName = 400, "InvalidAttributeName";
    InvalidAttributeValue = 400, "InvalidAttributeValue";
    InvalidBatchEntryId = 400, "AWS.SimpleQueueService.InvalidBatchEntryId";
    InvalidClientTokenId = 403, "InvalidClientTokenId";
    InvalidMessageContents = 400, "InvalidMessageContents";
    InvalidParameterValueException = 400, "InvalidParameterValue";
    MalformedQueryString = 404, "MalformedQueryString";
    MissingAction = 400, "MissingAction";
    MissingAuthenticationTokenException = 403, "MissingAuthenticationToken";
    MissingRequiredParameterException = 400, "MissingParameter";
    OverLimit = 403, "OverLimit";
    PurgeQueueInProgress = 403, "AWS.SimpleQueueService.PurgeQueueInProgress";
    QueueDeletedRecently = 400, "AWS.SimpleQueueService.QueueDeletedRecently";
    QueueDoesNotExist = 400, "AWS.SimpleQueueService.NonExistentQueue";
    QueueNameExists = 400, "QueueAlreadyExists";
    ReceiptHandleIsInvalid = 404, "ReceiptHandleIsInvalid";
    RequestThrottled = 403, "RequestThrottled";
    RequestTimeoutException = 408, "RequestTimeout";
    ResourceNotFoundException = 404, "ResourceNotFoundException";
    SerializationException = 400, "SerializationException";
    ServiceUnavailable = 503, "ServiceUnavailable";
    SignatureDoesNotMatch = 403, "SignatureDoesNotMatch";
    TooManyEntriesInBatchRequest = 400, "AWS.SimpleQueueService.TooManyEntriesInBatchRequest";
}

impl SqsError {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
        }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::InvalidParameterValueException, message)
    }

    /// The error for an invalid parameter value.
    pub fn bad_value(name: &str, value: impl std::fmt::Display, reason: &str) -> Self {
        Self::invalid(format!(
            "Value {:.200} for parameter {name} is invalid. Reason: {reason}.",
            value.to_string()
        ))
    }

    pub fn missing(name: &str) -> Self {
        Self::new(
            ErrorCode::MissingRequiredParameterException,
            format!("The request must contain the parameter {name}."),
        )
    }

    pub fn no_queue() -> Self {
        Self::new(
            ErrorCode::QueueDoesNotExist,
            "The specified queue does not exist.",
        )
    }

    /// The query protocol has no types, so it reports a value of the wrong type as invalid.
    pub fn in_protocol(self, is_json: bool) -> Self {
        if self.code == ErrorCode::SerializationException && !is_json {
            Self::invalid(self.message)
        } else {
            self
        }
    }

    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.code.status()).expect("the table holds valid status codes")
    }

    pub fn legacy_code(&self) -> &'static str {
        self.code.legacy_name()
    }

    pub fn is_sender_error(&self) -> bool {
        self.status().is_client_error()
    }

    pub fn error_type(&self) -> &'static str {
        if self.is_sender_error() {
            "Sender"
        } else {
            "Receiver"
        }
    }

    pub fn to_json(&self) -> Vec<u8> {
        json!({"__type": format!("com.amazonaws.sqs#{}", self.code.name()), "message": self.message})
            .to_string()
            .into()
    }
}

impl From<Error> for SqsError {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::NotFound => return Self::no_queue(),
            ErrorKind::Invalid
            | ErrorKind::TooLarge
            | ErrorKind::Conflict
            | ErrorKind::Stale
            | ErrorKind::Unroutable => ErrorCode::InvalidParameterValueException,
            ErrorKind::Forbidden | ErrorKind::Unauthenticated => ErrorCode::AccessDeniedException,
            // SDKs try these again, with a backoff.
            ErrorKind::Full | ErrorKind::RateLimited => ErrorCode::RequestThrottled,
            ErrorKind::Timeout => ErrorCode::RequestTimeoutException,
            ErrorKind::DiskFull
            | ErrorKind::Closed
            | ErrorKind::Failed
            | ErrorKind::NotPrimary
            | ErrorKind::OutcomeUnknown
            | ErrorKind::Unreachable => ErrorCode::ServiceUnavailable,
            ErrorKind::Locked
            | ErrorKind::Unsupported
            | ErrorKind::Damaged
            | ErrorKind::Io
            | ErrorKind::Unknown => ErrorCode::InternalFailure,
        };
        Self::new(code, error.to_string())
    }
}
