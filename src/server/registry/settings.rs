//! The routes under `/config` and `/mode`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde::de::value::{Error as ChoiceError, StrDeserializer};
use serde_json::json;
use serde_json::value::RawValue;

use super::reply::{Reply, json};
use super::request::{ApiRequest, is_given};
use crate::model::error::Error;
use crate::schema::registry::{GLOBAL, Level, Mode, Reason, RegistryResult, Settings};

#[derive(Deserialize)]
struct ConfigIn {
    /// The second name is that in a reply, which tools send back.
    #[serde(alias = "compatibilityLevel")]
    compatibility: Option<String>,
    normalize: Option<bool>,
}

#[derive(Deserialize)]
struct ModeIn {
    #[serde(default)]
    mode: String,
}

pub fn config(request: &ApiRequest, subject: &str) -> RegistryResult<Reply> {
    let own = request.registry.own_settings(subject)?;
    if own.compatibility.is_none() && own.normalize.is_none() && wants_own(request, subject) {
        let message = format!("subject {subject:?} has no config of its own");
        return Err(Reason::NoOwnConfig.error(message));
    }
    let (level, normalizes) = request.registry.config(subject)?;
    let mut shown = json!({"compatibilityLevel": level});
    if normalizes {
        shown["normalize"] = json!(true);
    }
    json(shown)
}

pub async fn put_config(request: &ApiRequest, subject: &str) -> RegistryResult<Reply> {
    let given: ConfigIn = request.json().await?;
    let fields: BTreeMap<String, Option<Box<RawValue>>> = request.json().await?;
    let known = ["compatibility", "compatibilityLevel", "normalize"];
    let mut others = fields.iter().filter(|(name, _)| !known.contains(&&***name));
    if let Some((name, _)) = others.find(|(_, value)| is_given(value)) {
        return Err(Error::invalid(format!(
            "Tolva does not support the config \"{name:.80}\"; it supports compatibility and \
             normalize"
        ))
        .into());
    }
    let level = given.compatibility.as_deref();
    let level = level.map(|it| choice::<Level>(it, Reason::InvalidLevel));
    let changed = Settings {
        compatibility: level.transpose()?,
        normalize: given.normalize,
        mode: None,
    };
    let edit = move |it: &mut Settings| {
        it.compatibility = changed.compatibility.or(it.compatibility);
        it.normalize = changed.normalize.or(it.normalize);
    };
    request.registry.configure(subject, edit).await?;
    json(changed)
}

/// Answers with what it has deleted.
pub async fn delete_config(request: &ApiRequest, subject: &str) -> RegistryResult<Reply> {
    let before = config(request, subject)?;
    let edit = |it: &mut Settings| {
        it.compatibility = None;
        it.normalize = None;
    };
    request.registry.configure(subject, edit).await?;
    Ok(before)
}

pub fn mode(request: &ApiRequest, subject: &str) -> RegistryResult<Reply> {
    if request.registry.own_settings(subject)?.mode.is_none() && wants_own(request, subject) {
        let message = format!("subject {subject:?} has no mode of its own");
        return Err(Reason::NoOwnMode.error(message));
    }
    json(json!({"mode": request.registry.mode(subject)?}))
}

pub async fn put_mode(request: &ApiRequest, subject: &str) -> RegistryResult<Reply> {
    let given: ModeIn = request.json().await?;
    let mode: Mode = choice(&given.mode, Reason::InvalidMode)?;
    let is_forced = request.is_set("force");
    (request.registry.set_mode(subject, Some(mode), is_forced)).await?;
    json(json!({"mode": mode}))
}

/// Answers with what it has deleted.
pub async fn delete_mode(request: &ApiRequest, subject: &str) -> RegistryResult<Reply> {
    let before = mode(request, subject)?;
    request.registry.set_mode(subject, None, false).await?;
    Ok(before)
}

fn wants_own(request: &ApiRequest, subject: &str) -> bool {
    subject != GLOBAL && !request.is_set("defaultToGlobal")
}

/// The error lists the choices.
fn choice<T: DeserializeOwned>(written: &str, reason: Reason) -> RegistryResult<T> {
    let name = format!("{written:.40}").to_ascii_uppercase();
    T::deserialize(StrDeserializer::<ChoiceError>::new(&name)).map_err(|it| reason.error(it))
}
