//! Making, showing and deleting policies.

use std::rc::Rc;

use schemars::JsonSchema;
use serde::Serialize;

use super::manage::Deleted;
use crate::broker::Broker;
use crate::model::config::{GroupConfig, QueueConfig, TopicConfig};
use crate::model::error::{Error, Result};
use crate::model::limits;
use crate::model::policy::{Policy, PolicySpec};
use crate::server::admin::call::Call;
use crate::server::admin::input::NoInput;
use crate::server::admin::patch::{Patch, fields_of};
use crate::server::context::ShardContext;
use crate::server::{amqp, spelling};

const MAX_POLICY_BYTES: usize = 8 << 10;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Policy")]
pub struct NamedPolicy {
    name: String,
    #[serde(flatten)]
    spec: PolicySpec,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "PolicyList")]
pub struct Policies {
    policies: Vec<NamedPolicy>,
}

impl NamedPolicy {
    fn new(name: &str, policy: &Policy) -> Self {
        Self {
            name: name.to_owned(),
            spec: policy.spec().clone(),
        }
    }
}

/// Its errors name the setting at fault, as those of a queue's own settings do.
pub fn parse(mut spec: PolicySpec) -> Result<Policy> {
    let bytes = serde_json::to_string(&spec.settings).map_or(0, |it| it.len());
    limits::check_size("the settings object", bytes, MAX_POLICY_BYTES)?;
    if spec.rabbitmq.is_some() {
        return Policy::try_from(spec);
    }
    let known = spec.known_settings();
    if let Some(typed) = spec
        .settings
        .keys()
        .find(|it| !known.contains(&it.as_str()))
    {
        return Err(Error::invalid(spelling::unknown(
            "setting for a policy",
            typed,
            &known,
        )));
    }
    let patch = Patch::of::<QueueConfig>(spec.settings.clone())?;
    let mut parsed = fields_of(&patch.apply(&TopicConfig::default())?);
    parsed.extend(fields_of(&patch.apply(&GroupConfig::default())?));
    parsed.retain(|name, _| spec.settings.contains_key(name));
    spec.settings = parsed;
    let policy = Policy::try_from(spec)?;
    policy.check().map(|()| policy)
}

pub async fn list(call: &Call<'_>, _: NoInput) -> Result<Policies> {
    let policies = call.broker.policies()?;
    let policies = policies.iter().map(|(name, it)| NamedPolicy::new(name, it));
    Ok(Policies {
        policies: policies.collect(),
    })
}

pub async fn get(call: &Call<'_>, _: NoInput) -> Result<NamedPolicy> {
    let name = &call.names.item;
    Ok(NamedPolicy::new(name, &*call.broker.policy(name)?))
}

pub async fn put(call: &Call<'_>, spec: PolicySpec) -> Result<NamedPolicy> {
    let policy = parse(spec)?;
    let named = NamedPolicy::new(&call.names.item, &policy);
    change(call.context, call.broker, &named.name, Some(policy)).await?;
    Ok(named)
}

pub async fn delete(call: &Call<'_>, _: NoInput) -> Result<Deleted> {
    change(call.context, call.broker, &call.names.item, None).await?;
    Ok(Deleted { deleted: true })
}

/// Makes a policy or replaces it, or with `None` deletes it. Returns whether there was one.
pub async fn change(
    context: &Rc<ShardContext>,
    broker: &Broker,
    name: &str,
    policy: Option<Policy>,
) -> Result<bool> {
    let change = broker.policy_change(name, policy)?;
    let old = broker.policy(name);
    if change.policy.is_none() {
        old.clone()?;
    }
    broker.change_policies(vec![change]).await?;
    amqp::watch_expiring_queues(context);
    Ok(old.is_ok())
}
