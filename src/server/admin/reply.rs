//! What a route answers: a reply, or an error with its status.

use bytes::Bytes;
use futures_util::stream::LocalBoxStream;
use hyper::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;

use super::call::Call;
use super::routes::NoRoute;
use crate::model::error::{Error, ErrorKind, Result};
use crate::server::memory::Charge;

/// The answer to a call that succeeded.
pub enum Reply {
    Json(Bytes),
    /// A file of the web console.
    File {
        media_type: &'static str,
        text: &'static str,
    },
    /// A reply that is sent as it is made, and so can fail after its first byte.
    Stream {
        media_type: &'static str,
        chunks: LocalBoxStream<'static, Result<Bytes>>,
    },
}

impl Reply {
    /// The reply is charged to the memory budget until its bytes are dropped.
    pub(super) async fn json(
        call: &Call<'_>,
        value: impl Serialize + Send + 'static,
    ) -> Result<Self> {
        let account = &call.supervisor.account;
        let bytes = call.shown_bytes.get();
        let json = account.encode_reply(bytes, move || encode(&value)).await?;
        Ok(Self::Json(Charge::reply(account, json)))
    }
}

/// An error as JSON. It is either a whole reply or one result in a batch.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ErrorReply")]
pub struct Failure {
    error: Problem,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ErrorDetail")]
struct Problem {
    code: &'static str,
    /// Names the cause and the fix.
    message: String,
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        Self {
            error: Problem {
                code: error.kind().code(),
                message: error.to_string(),
            },
        }
    }
}

impl From<&NoRoute> for Failure {
    fn from(no_route: &NoRoute) -> Self {
        let mut failure = Self::from(&no_route.to_error());
        if let NoRoute::Method { .. } = no_route {
            failure.error.code = "methodNotAllowed";
        }
        failure
    }
}

impl Failure {
    pub fn to_json(&self) -> Bytes {
        encode(self).expect("a failure is plain data").into()
    }
}

pub fn status(kind: ErrorKind) -> StatusCode {
    match kind {
        ErrorKind::Invalid => StatusCode::BAD_REQUEST,
        ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
        ErrorKind::Forbidden => StatusCode::FORBIDDEN,
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::Timeout => StatusCode::REQUEST_TIMEOUT,
        ErrorKind::Conflict | ErrorKind::Stale => StatusCode::CONFLICT,
        ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ErrorKind::Unroutable => StatusCode::UNPROCESSABLE_ENTITY,
        ErrorKind::Full | ErrorKind::RateLimited => StatusCode::TOO_MANY_REQUESTS,
        ErrorKind::Closed
        | ErrorKind::Failed
        | ErrorKind::Unreachable
        | ErrorKind::NotPrimary
        | ErrorKind::OutcomeUnknown => StatusCode::SERVICE_UNAVAILABLE,
        ErrorKind::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
        ErrorKind::Locked
        | ErrorKind::Unsupported
        | ErrorKind::Damaged
        | ErrorKind::Io
        | ErrorKind::Unknown => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// Whether the same request may succeed in a moment.
pub fn is_retryable(status: StatusCode) -> bool {
    matches!(
        status,
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE
    )
}

/// The final newline is for terminals.
fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let unwritable = |error| {
        Error::new(
            ErrorKind::Io,
            format!("cannot write the reply as JSON: {error}"),
        )
    };
    let mut json = serde_json::to_vec(value).map_err(unwritable)?;
    json.push(b'\n');
    Ok(json)
}
