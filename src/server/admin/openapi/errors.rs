//! The errors that a route can give.

use std::collections::BTreeSet;

use hyper::{Method, StatusCode};
use serde_json::{Value, json};

use super::operations::Operation;
use super::schemas::Schemas;
use super::{JSON, names_in};
use crate::model::error::ErrorKind::{self, *};
use crate::server::admin::reply::{self, Failure};
use crate::server::admin::routes::Route;

/// The operation's own error statuses, plus those that every route of its kind has.
pub fn statuses(route: &Route, operation: &Operation) -> BTreeSet<StatusCode> {
    let rules: [(bool, &[ErrorKind]); 5] = [
        (true, operation.errors),
        (
            !route.is_public(),
            &[Invalid, Unauthenticated, Forbidden, Io, Closed],
        ),
        (route.method != Method::GET, &[Timeout, TooLarge, Full]),
        (names_in(route.path).next().is_some(), &[NotFound]),
        // The name may be that of a topic which is not a queue.
        (
            names_in(route.path).any(|name| name == "queue"),
            &[Conflict],
        ),
    ];
    let kinds = rules
        .into_iter()
        .filter(|(applies, _)| *applies)
        .flat_map(|(_, kinds)| kinds);
    kinds.copied().map(reply::status).collect()
}

pub fn name(status: StatusCode) -> String {
    status
        .canonical_reason()
        .unwrap_or(status.as_str())
        .replace(' ', "")
}

pub fn describe(status: StatusCode, schemas: &mut Schemas) -> Value {
    let codes = ErrorKind::ALL
        .iter()
        .filter(|kind| reply::status(**kind) == status)
        .map(|kind| kind.code());
    let mut schema = schemas.output(|generator| generator.subschema_for::<Failure>());
    schema["properties"]["error"]["properties"]["code"]["enum"] = codes.collect();
    let mut response = json!({"description": cause(status), "content": {JSON: {"schema": schema}}});
    if reply::is_retryable(status) {
        let seconds = json!({"description": "The number of seconds to wait before retrying.", "required": true, "schema": {"type": "integer"}});
        response["headers"]["Retry-After"] = seconds;
    }
    response
}

fn cause(status: StatusCode) -> &'static str {
    match status {
        StatusCode::BAD_REQUEST => {
            "The JSON is malformed, a field is unknown or invalid, or a message does not match the topic's schema."
        }
        StatusCode::UNAUTHORIZED => "The credentials are missing or wrong.",
        StatusCode::FORBIDDEN => {
            "The user lacks the required right, or the request came from a web page on another origin."
        }
        StatusCode::NOT_FOUND => "A resource that the request names does not exist.",
        StatusCode::REQUEST_TIMEOUT => "The request body arrived too slowly.",
        StatusCode::CONFLICT => "The request conflicts with the current state of a resource.",
        StatusCode::PAYLOAD_TOO_LARGE => "A size or count exceeds its limit.",
        StatusCode::UNPROCESSABLE_ENTITY => "The exchange does not route the message to any topic.",
        StatusCode::TOO_MANY_REQUESTS => {
            "The topic or the memory budget is full, or a rate limit has been reached."
        }
        StatusCode::SERVICE_UNAVAILABLE => {
            "The broker is shutting down or has stopped after a fault, or its cluster has no primary."
        }
        StatusCode::INSUFFICIENT_STORAGE => "The disk is full.",
        _ => "Stored data cannot be read.",
    }
}
