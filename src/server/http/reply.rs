//! Replies, and the status that each error gets.

use bytes::Bytes;
use futures_util::stream::LocalBoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use http_body_util::{Either, Full, StreamBody};
use hyper::body::Frame;
use hyper::header::{
    ALLOW, CACHE_CONTROL, CONTENT_TYPE, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE,
};
use hyper::{HeaderMap, Response, StatusCode};
use schemars::JsonSchema;
use serde::Serialize;

use super::routes::Miss;
use crate::model::error::{Error, ErrorKind, Result};
use crate::server::context::ShardContext;
use crate::server::memory::Charge;

/// Whole, or streamed.
pub type Reply =
    Response<Either<Full<Bytes>, StreamBody<LocalBoxStream<'static, Result<Frame<Bytes>>>>>>;

/// An error as JSON, be it a whole reply or one result in a batch.
#[derive(Serialize, JsonSchema)]
pub struct Failure {
    error: Problem,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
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

pub fn ok(context: &ShardContext, value: &impl Serialize) -> Result<Reply> {
    Ok(respond(
        StatusCode::OK,
        Charge::reply(context, encode(value)?),
    ))
}

/// A failure among the `chunks` breaks the connection, which is all that can be done once the
/// status has gone.
pub fn streamed(
    content_type: &'static str,
    chunks: impl Stream<Item = Result<Bytes>> + 'static,
) -> Reply {
    let mut reply = Response::new(Either::Right(StreamBody::new(
        chunks.map_ok(Frame::data).boxed_local(),
    )));
    reply
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
        .headers_mut()
        .insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    reply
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
        ErrorKind::Closed | ErrorKind::Failed | ErrorKind::Unreachable => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        ErrorKind::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
        ErrorKind::Locked
        | ErrorKind::Unsupported
        | ErrorKind::Damaged
        | ErrorKind::Io
        | ErrorKind::Unknown => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// Whether the same request may succeed in a moment.
pub fn is_passing(status: StatusCode) -> bool {
    matches!(
        status,
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE
    )
}

pub fn error(error: &Error) -> Reply {
    let mut reply = fail(status(error.kind()), &error.into());
    if is_passing(reply.status()) {
        reply
            .headers_mut()
            .insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    reply
}

/// Asks for credentials if they are what is missing.
pub fn refusal(cause: &Error, request: &HeaderMap) -> Reply {
    let mut reply = error(cause);
    if cause.kind() == ErrorKind::Unauthenticated {
        // A browser answers a Basic challenge with a prompt of its own, which a page that has a
        // form does not want.
        let has_form = request.contains_key("x-requested-with");
        let challenge = if has_form {
            r#"Bearer realm="tolva""#
        } else {
            r#"Basic realm="tolva", charset="UTF-8""#
        };
        reply
            .headers_mut()
            .insert(WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
    }
    reply
}

pub fn miss(miss: &Miss) -> Reply {
    match miss {
        Miss::Path(cause) => error(cause),
        Miss::Method { allowed } => {
            let message = format!("this route does not take that method; use {allowed}");
            let failure = Failure {
                error: Problem {
                    code: "methodNotAllowed",
                    message,
                },
            };
            let mut reply = fail(StatusCode::METHOD_NOT_ALLOWED, &failure);
            reply
                .headers_mut()
                .extend(HeaderValue::from_str(allowed).map(|allowed| (ALLOW, allowed)));
            reply
        }
    }
}

fn fail(status: StatusCode, failure: &Failure) -> Reply {
    respond(status, encode(failure).unwrap_or_default().into())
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

pub fn respond(status: StatusCode, json: Bytes) -> Reply {
    let mut reply = Response::new(Either::Left(Full::new(json)));
    *reply.status_mut() = status;
    reply
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply
}
