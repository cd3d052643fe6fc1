//! What a request is answered with, in RabbitMQ's statuses and its form of an error.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::StatusCode;
use hyper::header::{self, HeaderValue};
use serde_json::{Value, json};

use crate::model::error::{Error, ErrorKind};
use crate::server::admin;
use crate::server::amqp::fault::{Code, Fault};
use crate::server::memory::{Account, Charge};

pub type Response = hyper::Response<Full<Bytes>>;
pub type ApiResult<T> = Result<T, ApiError>;

pub enum Reply {
    Json(Value),
    /// JSON that has been encoded already.
    Encoded(Vec<u8>),
    Created,
    /// A binding has been made, and this is its URL, relative to the request's.
    CreatedAt(String),
    Done,
    /// A health check has failed for this reason.
    Unhealthy(String),
}

pub struct ApiError {
    status: StatusCode,
    code: &'static str,
    reason: String,
}

impl Reply {
    /// For a `PUT`.
    pub fn put(has_existed: bool) -> Self {
        match has_existed {
            true => Self::Done,
            false => Self::Created,
        }
    }

    pub fn into_response(self, account: &Arc<Account>) -> Response {
        match self {
            Self::Json(value) => Self::Encoded(value.to_string().into()).into_response(account),
            Self::Encoded(json) => response(StatusCode::OK, Charge::reply(account, json)),
            Self::Created => response(StatusCode::CREATED, Bytes::new()),
            Self::CreatedAt(url) => {
                let mut response = Self::Created.into_response(account);
                let url = HeaderValue::from_str(&url).expect("it is percent-encoded");
                response.headers_mut().insert(header::LOCATION, url);
                response
            }
            Self::Done => response(StatusCode::NO_CONTENT, Bytes::new()),
            Self::Unhealthy(reason) => {
                let body = json!({"status": "failed", "reason": reason}).to_string();
                response(StatusCode::SERVICE_UNAVAILABLE, body.into())
            }
        }
    }
}

fn response(status: StatusCode, body: Bytes) -> Response {
    let has_body = !body.is_empty();
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    if has_body {
        headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        );
    }
    crate::server::web::challenge_if_unauthorized(&mut response);
    response
}

impl ApiError {
    pub fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        let code = match status {
            StatusCode::BAD_REQUEST => "bad_request",
            StatusCode::UNAUTHORIZED => "not_authorised",
            StatusCode::NOT_FOUND => "Object Not Found",
            _ => status.canonical_reason().unwrap_or_default(),
        };
        let reason = reason.into();
        Self {
            status,
            code,
            reason,
        }
    }

    pub fn bad_request(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    pub fn not_found(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, reason)
    }

    pub fn into_response(self) -> Response {
        let body = json!({"error": self.code, "reason": self.reason});
        response(self.status, body.to_string().into())
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Forbidden => StatusCode::UNAUTHORIZED,
            ErrorKind::Conflict => StatusCode::BAD_REQUEST,
            kind => admin::status(kind),
        };
        Self::new(status, error.to_string())
    }
}

impl From<Fault> for ApiError {
    fn from(fault: Fault) -> Self {
        let status = match fault.code {
            Code::AccessRefused => StatusCode::UNAUTHORIZED,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::ConnectionForced | Code::ResourceError => StatusCode::SERVICE_UNAVAILABLE,
            Code::InternalError => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, fault.cause)
    }
}
