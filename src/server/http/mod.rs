//! The HTTP front end: JSON over HTTP/1.1, on hyper.
//!
//! Every request takes one path, through [`answer`]: find its route in the table, read its body, run its handler.

mod backup;
mod body;
mod call;
mod connection;
mod consume;
mod headers;
mod health;
mod input;
mod inspect;
mod manage;
mod message;
mod publish;
mod reply;
mod routes;
mod settings;

pub use connection::serve;
use hyper::Request;
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, HeaderValue};

use self::call::Call;
use self::reply::Reply;
use super::site::Site;
use crate::runtime::net::Peer;

async fn answer(site: &Site, peer: &Peer, request: Request<Incoming>) -> Reply {
    let (head, mut incoming) = request.into_parts();
    let (route, names) = match routes::find(&head.method, head.uri.path()) {
        Ok(found) => found,
        Err(miss) => return before_body(reply::miss(&miss), &incoming),
    };
    let (body, _charge) = match body::read(site, &mut incoming).await {
        Ok(read) => read,
        Err(error) => return before_body(reply::error(&error), &incoming),
    };
    let call = Call { site, peer, route, names, query: head.uri.query().unwrap_or(""), body };
    (route.handler)(&call).await.unwrap_or_else(|error| reply::error(&error))
}

/// A connection with an unread body cannot be used again, and the client must be told before it tries.
fn before_body(mut reply: Reply, body: &Incoming) -> Reply {
    if !body.is_end_stream() {
        reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    reply
}
