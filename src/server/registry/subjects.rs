//! The routes under `/subjects` and `/compatibility`.

use serde_json::json;

use super::reply::{Reply, json};
use super::request::ApiRequest;
use super::schemas::{formatted, show_version};
use crate::schema::registry::{RegistryResult, Selector};

pub async fn list(request: &ApiRequest) -> RegistryResult<Reply> {
    let subjects = (request.registry).subjects(request.subject_prefix(), request.list_scope());
    json(request.page(subjects.await)?)
}

pub fn versions(request: &ApiRequest, subject: &str) -> RegistryResult<Reply> {
    let versions = request.registry.versions(subject, request.list_scope())?;
    json(request.page(versions.iter().map(|it| it.number))?)
}

pub async fn version(
    request: &ApiRequest,
    subject: &str,
    which: Selector,
) -> RegistryResult<Reply> {
    let version = request.registry.version(subject, which, request.scope());
    json(show_version(request, subject, version.await?).await?)
}

pub async fn text(request: &ApiRequest, subject: &str, which: Selector) -> RegistryResult<Reply> {
    let version = request.registry.version(subject, which, request.scope());
    let definition = request.registry.definition_of(version.await?);
    Ok(Reply(formatted(request, definition).await?.into()))
}

pub async fn register(request: &ApiRequest, subject: &str) -> RegistryResult<Reply> {
    let (submission, placement) = request.submission().await?;
    let version = (request.registry.register(subject, submission, placement)).await?;
    json(json!({"id": version.id, "version": version.number}))
}

pub async fn look_up(request: &ApiRequest, subject: &str) -> RegistryResult<Reply> {
    let (submission, _) = request.submission().await?;
    let version = (request.registry).look_up(subject, submission, request.scope());
    json(show_version(request, subject, version.await?).await?)
}

pub async fn test_compatibility(
    request: &ApiRequest,
    subject: &str,
    which: Option<Selector>,
) -> RegistryResult<Reply> {
    let (submission, _) = request.submission().await?;
    let reasons = (request
        .registry
        .incompatibilities(subject, submission, which))
    .await?;
    let mut verdict = json!({"is_compatible": reasons.is_empty()});
    if request.is_set("verbose") {
        verdict["messages"] = json!(reasons);
    }
    json(verdict)
}
