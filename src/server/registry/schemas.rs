//! The routes under `/schemas`, and the form in which every route shows a schema.

use std::sync::Arc;

use serde_json::{Value, json};

use super::reply::{Reply, json};
use super::request::{ApiRequest, SCHEMA_TYPES};
use crate::model::error::ErrorKind;
use crate::schema::registry::{Definition, Reason, RegistryResult, SchemaId, Version};
use crate::shard::yield_if_due;

const MAX_LIST_BYTES: usize = 16 << 20;

pub async fn list(request: &ApiRequest) -> RegistryResult<Reply> {
    let registry = &request.registry;
    let scope = request.scope();
    let (offset, limit) = request.offset_and_limit()?;
    let mut positions = 0..offset.saturating_add(limit);
    let mut list = vec![b'['];
    for subject in registry.subjects(request.subject_prefix(), scope).await {
        let mut versions = registry.versions(subject, scope)?;
        if request.is_set("latestOnly") {
            versions = Vec::from_iter(versions.pop());
        }
        for (version, position) in versions.into_iter().zip(&mut positions) {
            if position > offset {
                list.push(b',');
            }
            if position >= offset {
                list.extend(json(show_version(request, subject, version).await?)?.0);
            }
            if list.len() > MAX_LIST_BYTES {
                return Err(Reason::General(ErrorKind::TooLarge).error(format!(
                    "the list is longer than the limit of {MAX_LIST_BYTES} bytes; request it in \
                     parts, with offset and limit"
                )));
            }
            yield_if_due().await;
        }
        yield_if_due().await;
    }
    list.push(b']');
    Ok(Reply(list))
}

pub async fn get(request: &ApiRequest, id: SchemaId) -> RegistryResult<Reply> {
    let mut shown = show(request, request.registry.definition(id).await?).await?;
    if request.is_set("fetchMaxId") {
        shown["maxId"] = json!(request.registry.last_id());
    }
    json(shown)
}

pub async fn text(request: &ApiRequest, id: SchemaId) -> RegistryResult<Reply> {
    let definition = request.registry.definition(id).await?;
    Ok(Reply(formatted(request, definition).await?.into()))
}

pub async fn subjects(request: &ApiRequest, id: SchemaId) -> RegistryResult<Reply> {
    let mut uses = request.registry.uses(id, request.scope()).await?;
    uses.dedup_by_key(|(subject, _)| *subject);
    json(request.page(uses.into_iter().map(|(subject, _)| subject))?)
}

pub async fn versions(request: &ApiRequest, id: SchemaId) -> RegistryResult<Reply> {
    let uses = request.registry.uses(id, request.scope()).await?;
    let show = |(subject, it): (_, Version)| json!({"subject": subject, "version": it.number});
    json(request.page(uses.into_iter().map(show))?)
}

pub async fn show_version(
    request: &ApiRequest,
    subject: &str,
    version: Version,
) -> RegistryResult<Value> {
    let mut shown = show(request, request.registry.definition_of(version)).await?;
    shown["subject"] = json!(subject);
    shown["version"] = json!(version.number);
    shown["id"] = json!(version.id);
    if version.is_hidden {
        shown["deleted"] = json!(true);
    }
    Ok(shown)
}

/// Clients from before there were other formats refuse a `schemaType`, so Avro has none.
async fn show(request: &ApiRequest, definition: &Arc<Definition>) -> RegistryResult<Value> {
    let mut shown = json!({"schema": formatted(request, definition).await?});
    if let Some((name, _)) = (SCHEMA_TYPES[1..].iter()).find(|(_, it)| *it == definition.format) {
        shown["schemaType"] = json!(name);
    }
    if !definition.references.is_empty() {
        shown["references"] = json!(definition.references);
    }
    Ok(shown)
}

pub async fn formatted(
    request: &ApiRequest,
    definition: &Arc<Definition>,
) -> RegistryResult<String> {
    match request.query.get("format") {
        Some("serialized") => request.registry.serialized(definition).await,
        Some("resolved") if !definition.references.is_empty() => Err(Reason::NotPermitted.error(
            "Tolva does not support format=resolved; fetch the schema's references one by one",
        )),
        _ => Ok(definition.text.clone()),
    }
}
