//! RabbitMQ's management HTTP API, for the tools that were written for it.
//!
//! It only translates. Declares, bindings and publishes go through the same code as AMQP's, and the
//! rest through the admin layer or a broker handle that is restricted to the caller.

mod bindings;
mod connections;
mod definitions;
mod exchanges;
mod listing;
mod messages;
mod overview;
mod policies;
mod queues;
mod rates;
mod reply;
mod request;
mod routes;
mod vhosts;

use std::rc::Rc;

use hyper::Request;
use hyper::body::Incoming;

pub use self::rates::Rates;
use self::reply::{ApiError, ApiResult, Reply, Response};
use self::request::ApiRequest;
use crate::model::limits::MAX_BATCH_BYTES;
use crate::runtime::net::Stream;
use crate::server::connection_policy::ConnectionPermit;
use crate::server::memory::Pool;
use crate::server::supervisor::Supervisor;
use crate::server::web::{self, Connection, Query};

/// What RabbitMQ calls a node. A cluster shows as one, since its primary has every queue.
const NODE: &str = "tolva@primary";

pub async fn serve(supervisor: Rc<Supervisor>, stream: Stream, permit: ConnectionPermit) {
    #[cfg(feature = "cluster")]
    let answer = async |connection: &Connection, request| {
        let refuse = |error| ApiError::from(error).into_response();
        connection.answer_or_forward(request, answer, refuse).await
    };
    web::serve(supervisor, stream, permit, answer).await;
}

async fn answer(connection: &Connection, request: Request<Incoming>) -> Response {
    let (head, mut incoming) = request.into_parts();
    let response = match run(connection, &head, &mut incoming).await {
        Ok(reply) => reply.into_response(&connection.supervisor.account),
        Err(error) => error.into_response(),
    };
    connection.finish(response, &incoming)
}

async fn run(
    connection: &Connection,
    head: &hyper::http::request::Parts,
    incoming: &mut Incoming,
) -> ApiResult<Reply> {
    let supervisor = &connection.supervisor;
    let broker = connection.log_in(&head.headers).await?;
    let (body, _charge) =
        web::read_body(supervisor, incoming, Pool::Requests, MAX_BATCH_BYTES).await?;
    let request = ApiRequest {
        supervisor,
        broker,
        query: Query::parse(head.uri.query().unwrap_or_default()),
        body,
    };
    Box::pin(routes::dispatch(&request, &head.method, head.uri.path())).await
}
