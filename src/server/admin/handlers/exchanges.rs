//! An exchange's bindings, and publishing through it. Its settings are in `settings`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::publish::{PublishBody, PublishReply, PublishRequest, check_fits_budget};
use super::settings::Paging;
use crate::model::error::{Error, Result};
use crate::model::exchange::{Binding, BindingTarget, HeaderMatch, HeaderTest, Routed};
use crate::model::json_schema::given;
use crate::model::limits::{self, MAX_BINDING_HEADERS, MAX_NAME_BYTES};
use crate::model::message::Message;
use crate::server::admin::call::Call;
use crate::server::header_json;
use crate::server::routing;

/// For a binding, and for a message that is only routed.
const MAX_HEADERS_JSON_BYTES: usize = 64 << 10;

/// A binding to add or remove. Give exactly one of `queue`, `topic` and `exchange` as its target.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "NewBinding", extend("oneOf" = [given(&["queue"]), given(&["topic"]), given(&["exchange"])]))]
pub struct NewBinding {
    queue: Option<String>,
    topic: Option<String>,
    exchange: Option<String>,
    /// The routing key for a direct exchange, the pattern for a topic exchange, and the weight for a
    /// consistent-hash exchange.
    #[serde(default)]
    #[schemars(length(max = MAX_NAME_BYTES))]
    key: String,
    /// The headers to match. Only a headers exchange uses them.
    #[schemars(
        with = "Option<BTreeMap<String, HeaderTest>>",
        title = "BindingHeaders"
    )]
    #[schemars(extend("maxProperties" = MAX_BINDING_HEADERS))]
    headers: Option<Box<RawValue>>,
    #[serde(default, rename = "match")]
    header_match: HeaderMatch,
}

impl NewBinding {
    pub fn into_binding(self) -> Result<Binding> {
        let target = match (self.queue, self.topic, self.exchange) {
            (Some(name), None, None) | (None, Some(name), None) => BindingTarget::Topic(name),
            (None, None, Some(name)) => BindingTarget::Exchange(name),
            _ => {
                return Err(Error::invalid(
                    "a binding needs exactly one of queue, topic and exchange",
                ));
            }
        };
        let headers: BTreeMap<String, HeaderTest> =
            match self.headers.as_deref().map(bounded).transpose()? {
                Some(json) => serde_json::from_str(json.get())
                    .map_err(|it| Error::invalid(format!("headers: {it:.300}")))?,
                None => BTreeMap::new(),
            };
        let binding = Binding {
            target,
            key: self.key,
            headers,
            header_match: self.header_match,
        };
        binding.check().map(|()| binding)
    }
}

/// Limits the size before parsing, because parsed headers take many times more memory than their
/// text.
fn bounded(headers: &RawValue) -> Result<&RawValue> {
    limits::check_size(
        "the headers object",
        headers.get().len(),
        MAX_HEADERS_JSON_BYTES,
    )
    .map(|()| headers)
}

#[derive(Serialize, JsonSchema)]
pub struct Bound {
    /// False if the binding already existed.
    created: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Unbound {
    /// False if there was no such binding.
    deleted: bool,
}

pub async fn bind(call: &Call<'_>, binding: NewBinding) -> Result<Bound> {
    Ok(Bound {
        created: call.exchange()?.bind_async(binding.into_binding()?).await?,
    })
}

pub async fn unbind(call: &Call<'_>, binding: NewBinding) -> Result<Unbound> {
    Ok(Unbound {
        deleted: call
            .exchange()?
            .unbind_async(binding.into_binding()?)
            .await?,
    })
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "BindingList")]
pub struct Bindings {
    bindings: Vec<Binding>,
    next: Option<String>,
}

pub async fn bindings(call: &Call<'_>, paging: Paging) -> Result<Bindings> {
    let invalid =
        || Error::invalid("after is not a cursor; use the `next` value from the previous page");
    let (after, limit) = paging.bounds()?;
    let after: Option<Binding> = match after {
        "" => None,
        cursor => Some(Binding::from_cursor(cursor).ok_or_else(invalid)?),
    };
    let mut bindings = call.exchange()?.bindings(after.as_ref(), limit + 1)?;
    let next = (bindings.len() > limit).then(|| bindings[limit - 1].cursor());
    bindings.truncate(limit);
    Ok(Bindings { bindings, next })
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "RouteRequest")]
pub struct Probe {
    #[serde(default)]
    #[schemars(length(max = MAX_NAME_BYTES))]
    routing_key: String,
    #[schemars(with = "Option<header_json::Object>", title = "Headers")]
    headers: Option<Box<RawValue>>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "RouteResult")]
pub struct Reached {
    topics: Vec<String>,
}

pub async fn route(
    call: &Call<'_>,
    Probe {
        routing_key,
        headers,
    }: Probe,
) -> Result<Reached> {
    let headers = headers
        .map(|json| header_json::parse(bounded(&json)?))
        .transpose()?
        .unwrap_or_default();
    let message = headers
        .into_iter()
        .fold(Message::null(), |message, (name, value)| {
            message.header(name, value)
        });
    let topics = call.exchange()?.route_async(&routing_key, &message).await?;
    Ok(Reached {
        topics: topics.iter().map(|topic| topic.name().to_owned()).collect(),
    })
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "RoutedCopies")]
pub struct Copies {
    routed: Vec<Routed>,
}

pub async fn publish(
    call: &Call<'_>,
    PublishBody(new_message): PublishBody<true>,
) -> Result<PublishReply<Copies>> {
    let mut request = PublishRequest::read(call, new_message).await?;
    let exchange = call.exchange()?;
    let messages = request
        .take(call, |mut new_message, body| {
            let routing_key = new_message.routing_key.take().unwrap_or_default();
            Ok((routing_key, new_message.into_message(body)?))
        })
        .await?;
    check_fits_budget(call, messages.iter().map(|(_, message)| message))?;
    let results = routing::publish(
        call.supervisor,
        call.broker,
        exchange.name(),
        messages,
        request.wait,
    )
    .await?;
    request.outcome(copies(results))
}

/// Encodes the results of a routed batch as JSON, for the native protocol's `Route` frame.
pub fn routed_json(results: Vec<Result<Vec<Routed>>>) -> Vec<u8> {
    serde_json::to_vec(&PublishReply::batch(copies(results))).expect("results are plain data")
}

fn copies(results: Vec<Result<Vec<Routed>>>) -> Vec<Result<Copies>> {
    results
        .into_iter()
        .map(|result| result.map(|routed| Copies { routed }))
        .collect()
}
