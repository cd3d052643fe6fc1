//! Finds the handler for a method and a path.

use hyper::Method;
use serde_json::json;

use super::reply::{Reply, json};
use super::request::{ApiRequest, SCHEMA_TYPES, schema_id, selector, subject};
use super::{schemas, settings, subjects};
use crate::model::error::ErrorKind;
use crate::schema::registry::{GLOBAL, Reason, RegistryResult};
use crate::server::web;

pub async fn dispatch(request: &ApiRequest, method: &Method, path: &str) -> RegistryResult<Reply> {
    let decoded = web::path_segments(path)?;
    let segments = Vec::from_iter(decoded.iter().map(|it| &**it));
    // The settings are global unless the path names a subject.
    let owner = || segments.get(1).map_or(Ok(GLOBAL), |it| subject(it));
    match (method.as_str(), &segments[..]) {
        ("GET" | "HEAD" | "POST", [""]) => json(json!({})),
        ("GET", ["contexts"]) => json(["."]),

        ("GET", ["schemas"]) => schemas::list(request).await,
        ("GET", ["schemas", "types"]) => json(SCHEMA_TYPES.map(|(name, _)| name)),
        ("GET", ["schemas", "ids", id]) => schemas::get(request, schema_id(id)?).await,
        ("GET", ["schemas", "ids", id, "schema"]) => schemas::text(request, schema_id(id)?).await,
        ("GET", ["schemas", "ids", id, "subjects"]) => {
            schemas::subjects(request, schema_id(id)?).await
        }
        ("GET", ["schemas", "ids", id, "versions"]) => {
            schemas::versions(request, schema_id(id)?).await
        }

        ("GET", ["subjects"]) => subjects::list(request).await,
        ("POST", ["subjects", _]) => subjects::look_up(request, owner()?).await,
        ("DELETE", ["subjects", _]) => json(
            (request
                .registry
                .delete_subject(owner()?, request.deletion()))
            .await?,
        ),
        ("GET", ["subjects", _, "versions"]) => subjects::versions(request, owner()?),
        ("POST", ["subjects", _, "versions"]) => subjects::register(request, owner()?).await,
        ("GET", ["subjects", _, "versions", which]) => {
            subjects::version(request, owner()?, selector(which)?).await
        }
        ("DELETE", ["subjects", _, "versions", which]) => {
            let which = selector(which)?;
            json(
                (request
                    .registry
                    .delete_version(owner()?, which, request.deletion()))
                .await?,
            )
        }
        ("GET", ["subjects", _, "versions", which, "schema"]) => {
            subjects::text(request, owner()?, selector(which)?).await
        }
        ("GET", ["subjects", _, "versions", which, "referencedby"]) => {
            let ids = request.registry.referrers(owner()?, selector(which)?);
            json(request.page(ids.await?)?)
        }
        ("POST", ["compatibility", "subjects", name, "versions", which @ ..])
            if which.len() < 2 =>
        {
            let which = which.first().map(|it| selector(it)).transpose()?;
            subjects::test_compatibility(request, subject(name)?, which).await
        }

        ("GET", ["config"] | ["config", _]) => settings::config(request, owner()?),
        ("PUT", ["config"] | ["config", _]) => settings::put_config(request, owner()?).await,
        ("DELETE", ["config"] | ["config", _]) => settings::delete_config(request, owner()?).await,
        ("GET", ["mode"] | ["mode", _]) => settings::mode(request, owner()?),
        ("PUT", ["mode"] | ["mode", _]) => settings::put_mode(request, owner()?).await,
        ("DELETE", ["mode"] | ["mode", _]) => settings::delete_mode(request, owner()?).await,

        // Serializers ask for a topic's associations, and use its name once they get this 404.
        _ => Err(Reason::General(ErrorKind::NotFound).error(format!(
            "Tolva does not support {method} {path:.200} of the Schema Registry API"
        ))),
    }
}
