//! Finds the handler for a method and a path.

use hyper::{Method, StatusCode};

use super::bindings::Ends;
use super::connections::View;
use super::reply::{ApiError, ApiResult, Reply};
use super::request::ApiRequest;
use super::{
    bindings, connections, definitions, exchanges, messages, overview, policies, queues, vhosts,
};

pub async fn dispatch(request: &ApiRequest<'_>, method: &Method, path: &str) -> ApiResult<Reply> {
    let decoded = crate::server::web::path_segments(path)?;
    let segments = Vec::from_iter(decoded.iter().map(|it| &**it));
    let outcome = match (method.as_str(), &segments[..]) {
        (_, ["api", "users" | "permissions" | "topic-permissions", ..]) => {
            Some(Err(ApiError::bad_request(
                "users and their permissions are in Tolva's users file; see `tolva user --help`",
            )))
        }
        ("GET" | "HEAD", ["api", rest @ ..]) => get(request, rest).await,
        ("PUT", ["api", rest @ ..]) => put(request, rest).await,
        ("POST", ["api", rest @ ..]) => post(request, rest).await,
        ("DELETE", ["api", rest @ ..]) => delete(request, rest).await,
        _ => None,
    };
    outcome.unwrap_or_else(|| {
        let status = match *method {
            Method::GET | Method::HEAD => StatusCode::NOT_FOUND,
            _ => StatusCode::METHOD_NOT_ALLOWED,
        };
        let reason =
            format!("Tolva does not support {method} {path:.200} of RabbitMQ's management API");
        Err(ApiError::new(status, reason))
    })
}

async fn get(request: &ApiRequest<'_>, path: &[&str]) -> Option<ApiResult<Reply>> {
    // A list is of one virtual host if the path names one.
    let vhost = path.get(1).copied();
    Some(match *path {
        ["overview"] => overview::overview(request).await,
        ["version"] => Ok(overview::version()),
        ["cluster-name"] => Ok(overview::cluster_name()),
        ["whoami"] => Ok(overview::whoami(request)),
        ["feature-flags"] => Ok(overview::feature_flags()),
        ["nodes"] => overview::nodes(request).await,
        ["nodes", name] => overview::node(request, name).await,
        ["health", "checks", ref check @ ..] => overview::health(request, check).await?,
        ["healthchecks", "node"] | ["aliveness-test", _] => {
            overview::health(request, &["is-in-service"]).await?
        }

        ["vhosts"] => vhosts::list(request).await,
        ["vhosts", name] => vhosts::get(request, name).await,
        ["vhosts", name, "connections"] => {
            connections::list(request, View::Connections, Some(name)).await
        }
        ["vhosts", name, "channels"] => {
            connections::list(request, View::Channels, Some(name)).await
        }

        ["queues"] | ["queues", "detailed"] => queues::list(request, None).await,
        ["queues", _] => queues::list(request, vhost).await,
        ["queues", vhost, name] => queues::get(request, vhost, name).await,
        ["queues", vhost, name, "bindings"] => bindings::of_queue(request, vhost, name).await,

        ["exchanges"] | ["exchanges", _] => exchanges::list(request, vhost).await,
        ["exchanges", vhost, name] => exchanges::get(request, vhost, name),
        ["exchanges", vhost, name, "bindings", "source"] => {
            bindings::from_exchange(request, vhost, name).await
        }
        ["exchanges", vhost, name, "bindings", "destination"] => {
            bindings::to_exchange(request, vhost, name).await
        }

        ["bindings"] | ["bindings", _] => bindings::list(request, vhost).await,
        ["bindings", vhost, "e", source, kind, destination] => {
            bindings::between(request, Ends::new(vhost, source, kind, destination)?).await
        }
        ["bindings", vhost, "e", source, kind, destination, key] => {
            bindings::get(request, Ends::new(vhost, source, kind, destination)?, key).await
        }

        ["connections"] => connections::list(request, View::Connections, None).await,
        ["connections", name] => connections::get(request, View::Connections, name).await,
        ["connections", name, "channels"] => connections::channels_of(request, name).await,
        ["channels"] => connections::list(request, View::Channels, None).await,
        ["channels", name] => connections::get(request, View::Channels, name).await,
        ["consumers"] | ["consumers", _] => {
            connections::list(request, View::Consumers, vhost).await
        }

        ["policies"] | ["policies", _] => policies::list(request, vhost).await,
        ["policies", vhost, name] => policies::get(request, vhost, name),
        ["definitions"] | ["definitions", _] => definitions::export(request, vhost).await,
        // Tolva has none of these.
        ["operator-policies" | "parameters" | "global-parameters" | "vhost-limits"]
        | ["operator-policies" | "parameters" | "vhost-limits", _] => {
            Ok(Reply::Json(serde_json::json!([])))
        }
        _ => return None,
    })
}

async fn put(request: &ApiRequest<'_>, path: &[&str]) -> Option<ApiResult<Reply>> {
    Some(match *path {
        ["vhosts", name] => vhosts::put(request, name).await,
        ["queues", vhost, name] => queues::put(request, vhost, name).await,
        ["exchanges", vhost, name] => exchanges::put(request, vhost, name).await,
        ["policies", vhost, name] => policies::put(request, vhost, name).await,
        _ => return None,
    })
}

async fn post(request: &ApiRequest<'_>, path: &[&str]) -> Option<ApiResult<Reply>> {
    Some(match *path {
        ["queues", vhost, name, "get"] => messages::get(request, vhost, name).await,
        ["exchanges", vhost, name, "publish"] => messages::publish(request, vhost, name).await,
        ["bindings", vhost, "e", source, kind, destination] => {
            bindings::post(request, Ends::new(vhost, source, kind, destination)?).await
        }
        ["definitions"] | ["definitions", _] => {
            definitions::import(request, path.get(1).copied()).await
        }
        _ => return None,
    })
}

async fn delete(request: &ApiRequest<'_>, path: &[&str]) -> Option<ApiResult<Reply>> {
    Some(match *path {
        ["vhosts", name] => vhosts::delete(request, name).await,
        ["queues", vhost, name] => queues::delete(request, vhost, name).await,
        ["queues", vhost, name, "contents"] => queues::purge(request, vhost, name).await,
        ["exchanges", vhost, name] => exchanges::delete(request, vhost, name).await,
        ["bindings", vhost, "e", source, kind, destination, key] => {
            bindings::delete(request, Ends::new(vhost, source, kind, destination)?, key).await
        }
        ["connections", name] => connections::close(request, name).await,
        ["policies", vhost, name] => policies::delete(request, vhost, name).await,
        _ => return None,
    })
}
