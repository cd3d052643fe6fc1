//! The route table, and the lookup of a request's route.

use std::borrow::Cow;

use futures_util::future::LocalBoxFuture;
use hyper::Method;
use percent_encoding::percent_decode_str;

use super::call::{Call, PathNames};
use super::handlers::{
    backup, caller, cluster, connections, console, consume, consumers, definitions, exchanges,
    export, health, inspect, listeners, manage, metrics, policies, preview, publish, schemas,
    search, settings, tasks, transactions,
};
use super::openapi::{self, Shape};
use super::reply::Reply;
use crate::model::error::{Error, ErrorKind, Result};
use crate::server::spelling;

pub struct Route {
    pub method: Method,
    /// A segment in braces stands for a name.
    pub path: &'static str,
    pub(super) handler: for<'a> fn(&'a Call<'a>) -> LocalBoxFuture<'a, Result<Reply>>,
    /// This field and the next are for the OpenAPI document. A raw handler has no shape.
    pub(super) handler_name: &'static str,
    pub(super) shape: fn() -> Option<Shape>,
}

/// A handler takes the call and its typed input, and returns a typed output that is sent as JSON.
/// One that is marked `raw` takes the call alone, and makes its own [`Reply`].
macro_rules! routes {
    ($($method:ident $path:literal => $handler:path $(, $raw:ident)?;)+) => {
        &[$(Route {
            method: Method::$method,
            path: $path,
            handler: routes!(@$($raw)? $handler),
            handler_name: stringify!($handler),
            shape: || routes!(#$($raw)? $handler),
        }),+]
    };
    (#raw $handler:path) => {
        None
    };
    (#$handler:path) => {
        Some(Shape::of($handler))
    };
    (@raw $handler:path) => {
        |call| Box::pin($handler(call))
    };
    (@$handler:path) => {
        |call| Box::pin(async {
            let output = $handler(call, call.input().await?).await?;
            Reply::json(call, output).await
        })
    };
}

/// Searched in order, so the busiest routes come first.
pub static ROUTES: &[Route] = routes! {
    POST   "/v1/queues/{queue}/messages" => publish::publish;
    POST   "/v1/queues/{queue}/lease" => consume::lease;
    POST   "/v1/queues/{queue}/ack" => consume::ack;
    POST   "/v1/topics/{topic}/messages" => publish::publish;
    POST   "/v1/topics/{topic}/groups/{group}/lease" => consume::lease;
    POST   "/v1/topics/{topic}/groups/{group}/ack" => consume::ack;
    POST   "/v1/exchanges/{exchange}/messages" => exchanges::publish;

    GET    "/v1/queues" => search::list_queues;
    PUT    "/v1/queues/{queue}" => settings::put_queue;
    POST   "/v1/queues/{queue}" => settings::put_queue;
    PATCH  "/v1/queues/{queue}" => settings::put_queue;
    GET    "/v1/queues/{queue}" => settings::get_queue;
    DELETE "/v1/queues/{queue}" => manage::delete_topic;
    GET    "/v1/queues/{queue}/messages" => inspect::peek;
    GET    "/v1/queues/{queue}/messages/{message}" => inspect::message;
    DELETE "/v1/queues/{queue}/messages/{message}" => manage::cancel;
    POST   "/v1/queues/{queue}/messages/{message}/make-due" => manage::make_due;
    GET    "/v1/queues/{queue}/export" => export::of_group;
    POST   "/v1/queues/{queue}/import" => export::import;
    POST   "/v1/queues/{queue}/move" => tasks::start_move;
    POST   "/v1/queues/{queue}/nack" => consume::nack;
    POST   "/v1/queues/{queue}/release" => consume::release;
    POST   "/v1/queues/{queue}/extend" => consume::extend;
    POST   "/v1/queues/{queue}/purge" => manage::purge_group;
    POST   "/v1/queues/{queue}/pause" => manage::pause;
    POST   "/v1/queues/{queue}/resume" => manage::resume;
    POST   "/v1/queues/{queue}/seek" => manage::seek;
    GET    "/v1/queues/{queue}/consumers" => consumers::list;
    POST   "/v1/queues/{queue}/disconnect" => consumers::disconnect;
    GET    "/v1/queues/{queue}/offsets" => inspect::group_offsets;
    GET    "/v1/queues/{queue}/dead-letters" => inspect::dead_letters;
    DELETE "/v1/queues/{queue}/dead-letters" => manage::discard;
    POST   "/v1/queues/{queue}/dead-letters/replay" => manage::replay;
    POST   "/v1/queues/{queue}/dead-letters/start-replay" => tasks::start_replay;

    GET    "/v1/topics" => search::list_topics;
    PUT    "/v1/topics/{topic}" => settings::put_topic;
    POST   "/v1/topics/{topic}" => settings::put_topic;
    PATCH  "/v1/topics/{topic}" => settings::put_topic;
    GET    "/v1/topics/{topic}" => settings::get_topic;
    DELETE "/v1/topics/{topic}" => manage::delete_topic;
    GET    "/v1/topics/{topic}/messages" => inspect::read;
    GET    "/v1/topics/{topic}/export" => export::of_topic;
    POST   "/v1/topics/{topic}/import" => export::import;
    POST   "/v1/topics/{topic}/purge" => manage::purge_topic;
    GET    "/v1/topics/{topic}/consumers" => consumers::list;
    POST   "/v1/topics/{topic}/disconnect" => consumers::disconnect;
    GET    "/v1/topics/{topic}/offsets" => inspect::topic_offsets;

    GET    "/v1/topics/{topic}/groups" => settings::list_groups;
    PUT    "/v1/topics/{topic}/groups/{group}" => settings::put_group;
    POST   "/v1/topics/{topic}/groups/{group}" => settings::put_group;
    PATCH  "/v1/topics/{topic}/groups/{group}" => settings::put_group;
    GET    "/v1/topics/{topic}/groups/{group}" => settings::get_group;
    DELETE "/v1/topics/{topic}/groups/{group}" => manage::delete_group;
    GET    "/v1/topics/{topic}/groups/{group}/messages" => inspect::peek;
    GET    "/v1/topics/{topic}/groups/{group}/messages/{message}" => inspect::message;
    DELETE "/v1/topics/{topic}/groups/{group}/messages/{message}" => manage::cancel;
    POST   "/v1/topics/{topic}/groups/{group}/messages/{message}/make-due" => manage::make_due;
    GET    "/v1/topics/{topic}/groups/{group}/export" => export::of_group;
    POST   "/v1/topics/{topic}/groups/{group}/nack" => consume::nack;
    POST   "/v1/topics/{topic}/groups/{group}/release" => consume::release;
    POST   "/v1/topics/{topic}/groups/{group}/extend" => consume::extend;
    POST   "/v1/topics/{topic}/groups/{group}/purge" => manage::purge_group;
    POST   "/v1/topics/{topic}/groups/{group}/pause" => manage::pause;
    POST   "/v1/topics/{topic}/groups/{group}/resume" => manage::resume;
    POST   "/v1/topics/{topic}/groups/{group}/seek" => manage::seek;
    GET    "/v1/topics/{topic}/groups/{group}/offsets" => inspect::group_offsets;
    GET    "/v1/topics/{topic}/groups/{group}/dead-letters" => inspect::dead_letters;
    DELETE "/v1/topics/{topic}/groups/{group}/dead-letters" => manage::discard;
    POST   "/v1/topics/{topic}/groups/{group}/dead-letters/replay" => manage::replay;
    POST   "/v1/topics/{topic}/groups/{group}/dead-letters/start-replay" => tasks::start_replay;

    POST   "/v1/transactions" => transactions::run;
    GET    "/v1/transactions" => transactions::list;
    PUT    "/v1/transactions/{transaction}" => transactions::prepare;
    GET    "/v1/transactions/{transaction}" => transactions::get;
    POST   "/v1/transactions/{transaction}/commit" => transactions::commit;
    POST   "/v1/transactions/{transaction}/rollback" => transactions::rollback;

    GET    "/v1/exchanges" => settings::list_exchanges;
    PUT    "/v1/exchanges/{exchange}" => settings::put_exchange;
    POST   "/v1/exchanges/{exchange}" => settings::put_exchange;
    PATCH  "/v1/exchanges/{exchange}" => settings::put_exchange;
    GET    "/v1/exchanges/{exchange}" => settings::get_exchange;
    DELETE "/v1/exchanges/{exchange}" => manage::delete_exchange;
    GET    "/v1/exchanges/{exchange}/bindings" => exchanges::bindings;
    POST   "/v1/exchanges/{exchange}/bindings" => exchanges::bind;
    DELETE "/v1/exchanges/{exchange}/bindings" => exchanges::unbind;
    POST   "/v1/exchanges/{exchange}/route" => exchanges::route;

    POST   "/v1/queues/{queue}/schemas" => schemas::add;
    GET    "/v1/queues/{queue}/schemas" => schemas::list;
    DELETE "/v1/queues/{queue}/schemas" => schemas::delete_all;
    GET    "/v1/queues/{queue}/schemas/{version}" => schemas::get;
    DELETE "/v1/queues/{queue}/schemas/{version}" => schemas::delete;
    POST   "/v1/topics/{topic}/schemas" => schemas::add;
    GET    "/v1/topics/{topic}/schemas" => schemas::list;
    DELETE "/v1/topics/{topic}/schemas" => schemas::delete_all;
    GET    "/v1/topics/{topic}/schemas/{version}" => schemas::get;
    DELETE "/v1/topics/{topic}/schemas/{version}" => schemas::delete;

    POST   "/v1/queues/{queue}/preview/delete" => preview::delete_topic;
    POST   "/v1/queues/{queue}/preview/purge" => preview::purge_group;
    POST   "/v1/queues/{queue}/preview/seek" => preview::seek;
    POST   "/v1/queues/{queue}/preview/discard" => preview::discard;
    POST   "/v1/queues/{queue}/preview/settings" => preview::put_queue;
    POST   "/v1/topics/{topic}/preview/delete" => preview::delete_topic;
    POST   "/v1/topics/{topic}/preview/purge" => preview::purge_topic;
    POST   "/v1/topics/{topic}/preview/settings" => preview::put_topic;
    POST   "/v1/topics/{topic}/groups/{group}/preview/delete" => preview::delete_group;
    POST   "/v1/topics/{topic}/groups/{group}/preview/purge" => preview::purge_group;
    POST   "/v1/topics/{topic}/groups/{group}/preview/seek" => preview::seek;
    POST   "/v1/topics/{topic}/groups/{group}/preview/discard" => preview::discard;
    POST   "/v1/topics/{topic}/groups/{group}/preview/settings" => preview::put_group;
    POST   "/v1/exchanges/{exchange}/preview/delete" => preview::delete_exchange;

    GET    "/v1/connections" => connections::list;
    DELETE "/v1/connections/{connection}" => connections::close;
    GET    "/v1/tasks" => tasks::list;
    GET    "/v1/tasks/{task}" => tasks::get;
    DELETE "/v1/tasks/{task}" => tasks::stop;
    GET    "/v1/policies" => policies::list;
    PUT    "/v1/policies/{policy}" => policies::put;
    GET    "/v1/policies/{policy}" => policies::get;
    DELETE "/v1/policies/{policy}" => policies::delete;
    GET    "/v1/definitions" => definitions::export;
    POST   "/v1/definitions" => definitions::apply;
    GET    "/v1/namespaces" => caller::namespaces;
    GET    "/v1/me" => caller::rights;

    GET    "/v1/backup" => backup::download, raw;
    GET    "/v1/listeners" => listeners::list;
    GET    "/v1/cluster" => cluster::report;
    POST   "/v1/cluster/handover" => cluster::hand_over;
    POST   "/v1/cluster/remove" => cluster::remove;
    GET    "/v1/server" => health::stats;
    GET    "/metrics" => metrics::scrape, raw;
    GET    "/openapi.json" => openapi::serve, raw;
    GET    "/healthz" => health::alive;
    GET    "/readyz" => health::ready;
    GET    "/" => console::page, raw;
    GET    "/console/{file}" => console::file, raw;
};

/// Why a request has no route.
pub enum NoRoute {
    Path(Error),
    Method { allowed: String },
}

impl NoRoute {
    pub fn to_error(&self) -> Error {
        match self {
            Self::Path(error) => error.clone(),
            Self::Method { allowed } => Error::invalid(format!(
                "this route does not take that method; use {allowed}"
            )),
        }
    }
}

/// Returns the route, and the names that `path` has in place of its segments in braces.
pub fn find<'a>(
    method: &Method,
    path: &'a str,
) -> Result<(&'static Route, PathNames<'a>), NoRoute> {
    // A HEAD is a GET whose body the HTTP front end leaves out.
    let method = if method == Method::HEAD {
        &Method::GET
    } else {
        method
    };
    let path = path
        .strip_suffix('/')
        .filter(|rest| !rest.is_empty())
        .unwrap_or(path);
    if let Some(route) = ROUTES
        .iter()
        .find(|route| route.method == method && route.matches(path))
    {
        return Ok((route, route.names(path).map_err(NoRoute::Path)?));
    }
    let methods = Vec::from_iter(
        ROUTES
            .iter()
            .filter(|route| route.matches(path))
            .map(|route| route.method.as_str()),
    );
    Err(if methods.is_empty() {
        NoRoute::Path(no_route(method, path))
    } else {
        NoRoute::Method {
            allowed: methods.join(", "),
        }
    })
}

impl Route {
    /// Whether the route needs no credentials. These routes reveal nothing about the broker's data.
    pub fn is_public(&self) -> bool {
        matches!(
            self.path,
            "/healthz" | "/readyz" | "/openapi.json" | "/" | "/console/{file}"
        )
    }

    /// Whether it is about the node that is asked, so that a standby does not forward it.
    #[cfg(feature = "cluster")]
    pub fn is_local(&self) -> bool {
        let about_node = ["/metrics", "/v1/cluster", "/v1/listeners", "/v1/server"];
        self.is_public() || about_node.contains(&self.path)
    }

    fn matches(&self, path: &str) -> bool {
        let mut given = path.split('/');
        let fits = |wanted: &str| {
            given
                .next()
                .is_some_and(|given| given == wanted || wanted.starts_with('{'))
        };
        self.path.split('/').all(fits) && given.next().is_none()
    }

    fn names<'a>(&self, path: &'a str) -> Result<PathNames<'a>> {
        let mut names = PathNames::default();
        for (wanted, given) in self.path.split('/').zip(path.split('/')) {
            match wanted {
                "{queue}" => {
                    names.topic = decode(given)?;
                    names.is_queue = true;
                }
                "{topic}" => names.topic = decode(given)?,
                "{group}" => names.group = decode(given)?,
                "{exchange}" => names.exchange = decode(given)?,
                "{transaction}" => names.transaction = decode(given)?,
                "{message}" | "{connection}" | "{task}" | "{policy}" => names.item = decode(given)?,
                "{version}" => names.version = decode(given)?,
                "{file}" => names.file = decode(given)?,
                _ => {}
            }
        }
        Ok(names)
    }

    /// `path` with the one word that keeps it from being this route's put right, if that word looks
    /// like a slip of the hand.
    fn correction_of(&self, path: &str) -> Option<String> {
        let mut segments = Vec::from_iter(path.split('/'));
        let wanted = Vec::from_iter(self.path.split('/'));
        if segments.len() != wanted.len() {
            return None;
        }
        let is_wrong = |at: &usize| !wanted[*at].starts_with('{') && wanted[*at] != segments[*at];
        match Vec::from_iter((0..wanted.len()).filter(is_wrong))[..] {
            [] => {}
            [at] => segments[at] = spelling::nearest(segments[at], [wanted[at]])?,
            _ => return None,
        }
        Some(segments.join("/"))
    }
}

fn decode(segment: &str) -> Result<Cow<'_, str>> {
    let not_text = |_| {
        Error::invalid(format!(
            "the name \"{segment:.80}\" is not percent-encoded UTF-8"
        ))
    };
    percent_decode_str(segment).decode_utf8().map_err(not_text)
}

/// It suggests only a route that takes the same method, and that does what the request seems to ask.
fn no_route(method: &Method, path: &str) -> Error {
    let path = &path[..path.floor_char_boundary(200)];
    let versioned = if path.starts_with("/v1") {
        path.to_owned()
    } else {
        format!("/v1{path}")
    };
    let routes = || ROUTES.iter().filter(|route| route.method == method);
    // A group's route may have been called on its topic.
    let segments = Vec::from_iter(versioned.splitn(5, '/'));
    let of_group = match segments[..] {
        [_, _, "topics", topic, rest] => {
            Some(format!("/v1/topics/{topic}/groups/{{group}}/{rest}"))
        }
        _ => None,
    };
    let of_group = of_group.filter(|path| routes().any(|route| route.matches(path)));
    let corrections = routes().filter_map(|route| {
        route
            .correction_of(&versioned)
            .or_else(|| route.correction_of(path))
    });
    let corrections = Vec::from_iter(corrections);
    let nearest = || spelling::nearest(&versioned, corrections.iter().map(String::as_str));
    let advice = match of_group.as_deref().or_else(nearest) {
        Some(guess) => format!("did you mean \"{guess}\"?"),
        None => "/openapi.json lists the routes".to_owned(),
    };
    Error::new(
        ErrorKind::NotFound,
        format!("there is no route \"{path}\"; {advice}"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_near_route_with_the_same_method_is_suggested() {
        let advice = |method, path| no_route(&method, path).to_string();
        assert!(advice(Method::POST, "/v1/queues/q/leas").contains("/v1/queues/q/lease"));
        assert!(advice(Method::GET, "/v1/queue/q").contains("\"/v1/queues/q\""));
        let of_topic = advice(Method::DELETE, "/v1/topics/t/messages/1-0-0");
        assert!(of_topic.contains("/v1/topics/t/groups/{group}/messages/1-0-0"));
        for path in [
            "/v1/queues/q/jobs/7",
            "/v1/exchanges/x/messages/7",
            "/v1/users/a",
        ] {
            assert!(
                !advice(Method::DELETE, path).contains("did you mean"),
                "{path}"
            );
        }
    }

    #[test]
    fn no_route_is_hidden_by_another() {
        for route in ROUTES {
            assert!(
                find(&route.method, route.path).is_ok_and(|(found, _)| std::ptr::eq(found, route))
            );
        }
    }
}
