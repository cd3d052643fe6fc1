//! The HTTP front end: JSON over HTTP/1.1, on hyper.
//!
//! Every request goes through [`answer`], which finds its route in the [`admin`] layer,
//! authenticates the caller, reads the body, and runs the route.

mod response;

use std::rc::Rc;

use hyper::body::Incoming;
use hyper::{HeaderMap, Request};

#[cfg(feature = "cluster")]
use http_body_util::Either;

use self::response::Response;
use super::admin::{self, Call, Route};
use super::connection_policy::{Caller, ConnectionPermit};
use super::memory::Pool;
use super::supervisor::Supervisor;
use super::web::{self, Connection};
use crate::model::error::Result;
use crate::model::limits::MAX_BATCH_BYTES;
use crate::runtime::net::Stream;

pub async fn serve(supervisor: Rc<Supervisor>, stream: Stream, permit: ConnectionPermit) {
    #[cfg(feature = "cluster")]
    if supervisor.context.cluster.is_some() {
        return Box::pin(web::serve(supervisor, stream, permit, answer_or_forward)).await;
    }
    web::serve(supervisor, stream, permit, answer).await;
}

#[cfg(feature = "cluster")]
async fn answer_or_forward(
    connection: &Connection,
    request: Request<Incoming>,
) -> hyper::Response<Either<response::Body, Incoming>> {
    let is_local = || {
        let route = admin::find(request.method(), request.uri().path());
        route.is_ok_and(|(route, _)| route.is_local())
    };
    if connection.supervisor.context.is_standby() && is_local() {
        return answer(connection, request).await.map(Either::Left);
    }
    let refuse = |error| response::error(&error);
    connection.answer_or_forward(request, answer, refuse).await
}

async fn answer(connection: &Connection, request: Request<Incoming>) -> Response {
    let Connection {
        supervisor,
        watchdog,
        permit,
        ..
    } = connection;
    let context = &supervisor.context;
    let (head, mut incoming) = request.into_parts();
    if let Err(error) = permit.check() {
        return connection.finish(response::error(&error), &incoming);
    }
    let (route, names) = match admin::find(&head.method, head.uri.path()) {
        Ok(found) => found,
        Err(no_route) => return connection.finish(response::no_route(&no_route), &incoming),
    };
    let broker = match authenticate(supervisor, route, &head.headers).await {
        Ok(caller) => {
            watchdog.note_caller(&caller);
            caller.handle(&context.broker)
        }
        Err(error) => {
            return connection.finish(response::refusal(&error, &head.headers), &incoming);
        }
    };
    let read = web::read_body(supervisor, &mut incoming, Pool::Requests, MAX_BATCH_BYTES);
    let (body, _charge) = match read.await {
        Ok(read) => read,
        Err(error) => return connection.finish(response::error(&error), &incoming),
    };
    let call = Call {
        context,
        broker: &broker,
        supervisor,
        route,
        names,
        query: head.uri.query().unwrap_or(""),
        body,
        shown_bytes: Default::default(),
    };
    match call.run().await {
        Ok(reply) => response::success(reply),
        Err(error) => connection.finish(response::error(&error), &incoming),
    }
}

async fn authenticate(
    supervisor: &Supervisor,
    route: &Route,
    headers: &HeaderMap,
) -> Result<Caller> {
    if route.is_public() {
        return Ok(Caller(None));
    }
    web::check_origin(&supervisor.context.connection_policy, headers)?;
    web::identify(supervisor, headers).await
}
