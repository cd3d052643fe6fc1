//! The SQS front end: Amazon's API over HTTP, in its JSON protocol and in the older query protocol.
//!
//! A query request is converted to JSON, and its reply to XML, so each action is written once.
//! Queue attributes that the engine has no setting for are stored in the queue's labels.

mod attributes;
mod batch;
mod call;
mod content;
mod error;
mod input;
mod state;

mod move_tasks;
mod policy;
mod protection;
mod query;
mod queues;
mod receive;
mod send;
mod settle;
mod signature;
mod xml;

use std::borrow::Cow;
use std::rc::Rc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue, ORIGIN};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
#[cfg(any(test, feature = "internals"))]
pub use query::to_json as read_query;

#[cfg(feature = "cluster")]
use {super::FrontEnd, super::cluster::Forwarded, http_body_util::Either};

use self::call::SqsCall;
use self::error::{ErrorCode, SqsError, SqsResult};
use self::input::ActionOutput;
pub use self::protection::Protection;
use self::signature::Signature;
pub use self::state::{Attempts, RequestIds, SharedState};
use super::connection_policy::ConnectionPermit;
use super::memory::{Charge, Pool};
use super::offload;
use super::supervisor::Supervisor;
use super::users::digest_of;
use super::web::{self, Connection};
use crate::runtime::net::Stream;

/// Enough for a megabyte of messages with every character escaped.
const MAX_REQUEST_BYTES: usize = 8 << 20;
static TARGET: HeaderName = HeaderName::from_static("x-amz-target");
const REQUEST_ID: HeaderName = HeaderName::from_static("x-amzn-requestid");
const LEGACY_CODE: HeaderName = HeaderName::from_static("x-amzn-query-error");

/// Defines the actions, each with the function that takes its input and gives its output.
macro_rules! actions {
    ($($name:ident => $handler:path,)+) => {
        #[cfg(test)]
        pub const ACTIONS: &[&str] = &[$(stringify!($name)),+];

        async fn dispatch(action: &str, call: &SqsCall<'_>, json: &Bytes) -> SqsResult<Vec<u8>> {
            match action {
                $(stringify!($name) => {
                    let input = match offload::is_large(json.len()) {
                        true => Box::pin(input::parse_large(json)).await?,
                        false => input::parse(json)?,
                    };
                    Box::pin($handler(call, input)).await.map(ActionOutput::into_json)
                })+
                _ => Err(SqsError::new(ErrorCode::InvalidAction, format!("The action {action:.80} is not valid for this endpoint."))),
            }
        }
    };
}

actions! {
    SendMessage => send::one,
    SendMessageBatch => send::batch,
    ReceiveMessage => receive::receive,
    DeleteMessage => settle::delete,
    DeleteMessageBatch => settle::delete_batch,
    ChangeMessageVisibility => settle::change_visibility,
    ChangeMessageVisibilityBatch => settle::change_visibility_batch,
    CreateQueue => queues::create,
    DeleteQueue => queues::delete,
    PurgeQueue => queues::purge,
    GetQueueUrl => queues::url,
    ListQueues => queues::list,
    ListDeadLetterSourceQueues => queues::list_sources,
    GetQueueAttributes => queues::get_attributes,
    SetQueueAttributes => queues::set_attributes,
    TagQueue => queues::tag,
    UntagQueue => queues::untag,
    ListQueueTags => queues::list_tags,
    AddPermission => policy::add,
    RemovePermission => policy::remove,
    StartMessageMoveTask => move_tasks::start,
    CancelMessageMoveTask => move_tasks::cancel,
    ListMessageMoveTasks => move_tasks::list,
}

pub async fn serve(supervisor: Rc<Supervisor>, stream: Stream, permit: ConnectionPermit) {
    #[cfg(feature = "cluster")]
    if supervisor.context.cluster.is_some() {
        return Box::pin(web::serve(supervisor, stream, permit, answer_or_forward)).await;
    }
    web::serve(supervisor, stream, permit, answer).await;
}

/// A browser sends `Origin` with every POST. A POST without it comes from an SDK, which may use any
/// host name.
fn check_origin(
    context: &super::context::ShardContext,
    method: &Method,
    headers: &hyper::HeaderMap,
) -> crate::Result<()> {
    match method == Method::POST && !headers.contains_key(ORIGIN) {
        true => Ok(()),
        false => web::check_origin(&context.connection_policy, headers),
    }
}

#[cfg(feature = "cluster")]
async fn answer_or_forward(
    connection: &Connection,
    request: Request<Incoming>,
) -> Response<Either<Full<Bytes>, Incoming>> {
    let context = &connection.supervisor.context;
    if !context.is_standby() {
        return answer(connection, request).await.map(Either::Left);
    }
    let is_json = request.headers().contains_key(&TARGET);
    let forwarding = async {
        check_origin(context, request.method(), request.headers())?;
        connection.forward(FrontEnd::Sqs, request).await
    };
    let error: SqsError = match forwarding.await {
        Ok(Forwarded::Local(request)) => {
            return answer(connection, request).await.map(Either::Left);
        }
        Ok(Forwarded::Answered(response)) => return response.map(Either::Right),
        Err(error) => error.into(),
    };
    let request_id = context.sqs_request_ids.next();
    let body = match is_json {
        true => error.to_json(),
        false => xml::error(&error, &request_id),
    };
    let response = response(body.into(), Some(error), is_json, &request_id);
    Connection::close_after(response).map(Either::Left)
}

async fn answer(connection: &Connection, request: Request<Incoming>) -> Response<Full<Bytes>> {
    let (head, mut incoming) = request.into_parts();
    let is_json = head.headers.contains_key(&TARGET);
    let request_id = connection.supervisor.context.sqs_request_ids.next();
    let outcome = run(connection, &head, &mut incoming).await;
    let (body, error) = match (outcome, is_json) {
        (Ok((_, json)), true) => (json, None),
        (Ok((action, json)), false) => {
            let action = action.into_owned();
            let request_id = request_id.clone();
            let bytes = json.len();
            let to_xml = move || xml::reply(&action, &json, &request_id);
            (
                connection
                    .supervisor
                    .account
                    .encode_reply(bytes, to_xml)
                    .await,
                None,
            )
        }
        (Err(error), true) => (error.to_json(), Some(error)),
        (Err(error), false) => (xml::error(&error, &request_id), Some(error)),
    };
    let body = Charge::reply(&connection.supervisor.account, body);
    connection.finish(response(body, error, is_json, &request_id), &incoming)
}

/// Returns the action's name, and its output as JSON.
async fn run<'a>(
    connection: &Connection,
    head: &'a Parts,
    incoming: &mut Incoming,
) -> SqsResult<(Cow<'a, str>, Vec<u8>)> {
    let context = &connection.supervisor.context;
    connection.permit.check()?;
    check_origin(context, &head.method, &head.headers)?;
    let signature = Signature::of(head);
    let signer = signature::signer(&connection.supervisor, &signature).await?;
    // The signature covers the body, so until that has come, anyone may be sending it.
    let pool = match signer.0.is_none() || connection.is_verified.get() {
        true => Pool::Requests,
        false => Pool::Unverified,
    };
    let (body, charge) =
        web::read_body(&connection.supervisor, incoming, pool, MAX_REQUEST_BYTES).await?;
    if let (Some(user), Ok(signature)) = (&signer.0, &signature) {
        let digest = offload::read(&body, |body| digest_of(body)).await;
        let now = context.broker.shared().clock.wall_time();
        if let Err(error) = signature.verify(user, head, digest.as_ref(), now) {
            drop((body, charge));
            Box::pin(connection.supervisor.refuse_login(Some(&user.rights.user))).await;
            return Err(error);
        }
        connection.is_verified.set(true);
    }
    connection.watchdog.note_caller(&signer);
    let (action, json) = match head
        .headers
        .get(&TARGET)
        .map(|target| target.to_str().unwrap_or_default())
    {
        Some(target) => (
            Cow::from(target.strip_prefix("AmazonSQS.").unwrap_or(target)),
            body,
        ),
        None => {
            let query = head.uri.query().unwrap_or_default().to_owned();
            let to_json = move |body: &Bytes| query::to_json(query.as_bytes(), body);
            let (action, json) = offload::read(&body, to_json).await?;
            (action.into(), json.into())
        }
    };
    let region = signature
        .as_ref()
        .ok()
        .and_then(Signature::region)
        .unwrap_or("us-east-1");
    let call = SqsCall {
        connection,
        broker: signer.handle(&context.broker),
        caller: signer,
        head,
        region,
    };
    connection.supervisor.activity.note_login(&call.broker);
    let output = dispatch(&action, &call, &json).await;
    Ok((
        action,
        output.map_err(|error| error.in_protocol(head.headers.contains_key(&TARGET)))?,
    ))
}

fn response(
    body: Bytes,
    error: Option<SqsError>,
    is_json: bool,
    request_id: &str,
) -> Response<Full<Bytes>> {
    let mut reply = Response::new(Full::new(body));
    *reply.status_mut() = error.as_ref().map_or(StatusCode::OK, SqsError::status);
    let headers = reply.headers_mut();
    headers.insert(
        CONTENT_TYPE,
        HeaderValue::from_static(if is_json {
            "application/x-amz-json-1.0"
        } else {
            "text/xml"
        }),
    );
    let legacy_code = error
        .filter(|_| is_json)
        .map(|error| format!("{};{}", error.legacy_code(), error.error_type()));
    for (name, value) in [
        (REQUEST_ID, Some(request_id)),
        (LEGACY_CODE, legacy_code.as_deref()),
    ] {
        value.and_then(|value| headers.insert(name, HeaderValue::from_str(value).ok()?));
    }
    reply
}
