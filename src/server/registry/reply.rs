//! What a request is answered with, in the registry's content type and with its error codes.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::StatusCode;
use hyper::header::{self, HeaderValue};
use serde::Serialize;
use serde_json::json;

use crate::model::error::ErrorKind;
use crate::schema::registry::{Reason, RegistryError, RegistryResult};
use crate::server::admin;
use crate::server::memory::{Account, Charge};

pub type Response = hyper::Response<Full<Bytes>>;

/// The body of a 200.
pub struct Reply(pub Vec<u8>);

pub fn json(value: impl Serialize) -> RegistryResult<Reply> {
    let encoded = serde_json::to_vec(&value).expect("a reply is plain data");
    Ok(Reply(encoded))
}

impl Reply {
    pub fn into_response(self, account: &Arc<Account>) -> Response {
        response(StatusCode::OK, Charge::reply(account, self.0))
    }
}

pub fn refusal(RegistryError { reason, message }: RegistryError) -> Response {
    let code = error_code(reason);
    // A code is a status, which may be followed by two more digits.
    let status = if code < 1000 { code } else { code / 100 };
    let status = StatusCode::from_u16(status).expect("each code starts with a status");
    let body = json!({"error_code": code, "message": message});
    response(status, body.to_string().into())
}

fn error_code(reason: Reason) -> u16 {
    match reason {
        Reason::NoSubject => 40401,
        Reason::NoVersion => 40402,
        Reason::NoSchema => 40403,
        Reason::SubjectHidden => 40404,
        Reason::SubjectNotHidden => 40405,
        Reason::VersionHidden => 40406,
        Reason::VersionNotHidden => 40407,
        Reason::NoOwnConfig => 40408,
        Reason::NoOwnMode => 40409,
        Reason::Incompatible => 409,
        Reason::InvalidSchema => 42201,
        Reason::InvalidVersion => 42202,
        Reason::InvalidLevel => 42203,
        Reason::InvalidMode => 42204,
        Reason::NotPermitted => 42205,
        Reason::Referenced => 42206,
        Reason::InvalidSubject => 42208,
        Reason::General(ErrorKind::Forbidden) => 40301,
        Reason::General(kind) => admin::status(kind).as_u16(),
    }
}

fn response(status: StatusCode, body: Bytes) -> Response {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    let content_type = HeaderValue::from_static("application/vnd.schemaregistry.v1+json");
    (response.headers_mut()).insert(header::CONTENT_TYPE, content_type);
    crate::server::web::challenge_if_unauthorized(&mut response);
    response
}
