//! The HTTP API of Confluent's Schema Registry, for the serializers and tools that use it.
//!
//! It only translates. The rules and the rights are those of a [`RegistryHandle`].
//!
//! [`RegistryHandle`]: crate::broker::registry::RegistryHandle

mod reply;
mod request;
mod routes;
mod schemas;
mod settings;
mod subjects;

use std::rc::Rc;

use hyper::Request;
use hyper::body::Incoming;

use self::reply::{Reply, Response};
use self::request::ApiRequest;
use crate::model::limits::MAX_SCHEMA_BYTES;
use crate::runtime::net::Stream;
use crate::schema::registry::RegistryResult;
use crate::server::connection_policy::ConnectionPermit;
use crate::server::memory::Pool;
use crate::server::supervisor::Supervisor;
use crate::server::web::{self, Connection, Query};

/// Room for the largest schema with its escapes, and for its references.
const MAX_REQUEST_BYTES: usize = 4 * MAX_SCHEMA_BYTES;

pub async fn serve(supervisor: Rc<Supervisor>, stream: Stream, permit: ConnectionPermit) {
    #[cfg(feature = "cluster")]
    let answer = async |connection: &Connection, request| {
        let refuse = |error: crate::Error| reply::refusal(error.into());
        connection.answer_or_forward(request, answer, refuse).await
    };
    web::serve(supervisor, stream, permit, answer).await;
}

async fn answer(connection: &Connection, request: Request<Incoming>) -> Response {
    let (head, mut incoming) = request.into_parts();
    let response = match run(connection, &head, &mut incoming).await {
        Ok(reply) => reply.into_response(&connection.supervisor.account),
        Err(error) => reply::refusal(error),
    };
    connection.finish(response, &incoming)
}

async fn run(
    connection: &Connection,
    head: &hyper::http::request::Parts,
    incoming: &mut Incoming,
) -> RegistryResult<Reply> {
    let broker = connection.log_in(&head.headers).await?;
    let supervisor = &connection.supervisor;
    let (body, _charge) =
        web::read_body(supervisor, incoming, Pool::Requests, MAX_REQUEST_BYTES).await?;
    let request = ApiRequest {
        registry: broker.registry()?,
        query: Query::parse(head.uri.query().unwrap_or_default()),
        body,
    };
    Box::pin(routes::dispatch(&request, &head.method, head.uri.path())).await
}
