//! The HTTP front end: JSON over HTTP/1.1, on hyper.
//!
//! Every request takes one path, through [`answer`]: find its route in the table, see whose it is,
//! read its body, run its handler.

mod backup;
mod call;
mod console;
mod consume;
mod exchanges;
mod health;
mod input;
mod inspect;
mod listeners;
mod manage;
mod message;
mod metrics;
mod openapi;
mod preview;
mod publish;
mod reply;
mod routes;
mod schemas;
mod settings;
mod transactions;
mod whole_numbers;

use std::rc::Rc;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::{HeaderMap, Request};

use self::call::Call;
pub use self::exchanges::routed_json;
#[cfg(feature = "cli")]
pub use self::message::MessageOut;
use self::reply::Reply;
#[cfg(test)]
pub use self::routes::ROUTES;
use self::routes::{Miss, Route};
use super::connection_policy::{Caller, ConnectionPermit};
use super::context::ShardContext;
use super::web::{self, Connection};
use crate::broker::Broker;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::limits::MAX_BATCH_BYTES;
use crate::runtime::net::{Peer, Stream};

pub async fn serve(context: Rc<ShardContext>, stream: Stream, permit: ConnectionPermit) {
    web::serve(context, stream, permit, answer).await;
}

async fn answer(connection: &Connection, request: Request<Incoming>) -> Reply {
    let Connection {
        context,
        peer,
        watch,
        permit,
    } = connection;
    let (head, mut incoming) = request.into_parts();
    if let Err(error) = permit.check() {
        return connection.finish(reply::error(&error), &incoming);
    }
    let (route, names) = match routes::find(&head.method, head.uri.path()) {
        Ok(found) => found,
        Err(miss) => return connection.finish(reply::miss(&miss), &incoming),
    };
    let broker = match admit(context, route, &head.headers) {
        Ok(caller) => {
            watch.note_caller(&caller);
            caller.handle(&context.broker)
        }
        Err(error) => return connection.finish(reply::refusal(&error, &head.headers), &incoming),
    };
    let (body, _charge) = match web::read_body(context, &mut incoming, MAX_BATCH_BYTES).await {
        Ok(read) => read,
        Err(error) => return connection.finish(reply::error(&error), &incoming),
    };
    let call = Call {
        context,
        broker: &broker,
        peer,
        route,
        names,
        query: head.uri.query().unwrap_or(""),
        body,
    };
    (route.handler)(&call)
        .await
        .unwrap_or_else(|error| reply::error(&error))
}

fn admit(context: &ShardContext, route: &Route, headers: &HeaderMap) -> Result<Caller> {
    if route.is_public() {
        return Ok(Caller(None));
    }
    web::check_origin(&context.connection_policy, headers)
        .and_then(|()| web::identify(&context.connection_policy, headers))
}

/// Runs a route for another front end, and returns its JSON.
pub async fn answer_embedded(
    (context, broker, peer): (&ShardContext, &Broker, &Peer),
    method: &str,
    target: &str,
    body: Bytes,
) -> Result<Bytes> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let method = method
        .parse()
        .map_err(|_| Error::invalid("the method must be one of GET, PUT, POST and DELETE"))?;
    let (route, names) = routes::find(&method, path).map_err(|miss| match miss {
        Miss::Path(error) => error,
        Miss::Method { allowed } => Error::invalid(format!(
            "this route does not take that method; use {allowed}"
        )),
    })?;
    let reply = (route.handler)(&Call {
        context,
        broker,
        peer,
        route,
        names,
        query,
        body,
    })
    .await?
    .into_body();
    if reply
        .size_hint()
        .exact()
        .is_none_or(|bytes| bytes > MAX_BATCH_BYTES as u64)
    {
        return Err(Error::new(
            ErrorKind::TooLarge,
            "the reply is a stream, or is over 32 MiB; ask for it over HTTP",
        ));
    }
    Ok(reply
        .collect()
        .await
        .map(|whole| whole.to_bytes())
        .unwrap_or_default())
}
