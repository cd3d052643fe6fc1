//! Checks definitions against the catalog, and works out what applying them would change.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::file::{Definitions, Entry, TopicDefinition, check_unique};
use super::prune;
use super::steps::Steps;
use crate::broker::{Broker, Declaration, DryRun, Edit, OwnSettings};
use crate::model::config::{DEFAULT_GROUP, GroupConfig};
use crate::model::error::Result;
use crate::model::exchange::Binding;
use crate::server::admin::handlers::policies;
use crate::server::admin::patch::{Patch, fields_of};
use crate::shard::yield_if_due;

#[derive(Default)]
pub struct Plan {
    pub changes: Vec<Change>,
    /// What a RabbitMQ export has that is not carried over, and why.
    pub skipped: Vec<String>,
    pub steps: Steps,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "DefinitionChange")]
pub struct Change {
    /// `create`, `change` or `delete`.
    action: &'static str,
    /// `queue`, `topic`, `group`, `schema`, `exchange`, `binding` or `policy`.
    kind: &'static str,
    namespace: String,
    name: String,
    /// The group, schema version or binding that changes within the named resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) part: Option<String>,
    /// The settings that change.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(default, title = "SettingChanges")]
    settings: BTreeMap<String, SettingChange>,
    /// The number of messages that a deletion removes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) messages: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
struct SettingChange {
    from: Value,
    to: Value,
}

impl Change {
    pub(super) fn new(
        action: &'static str,
        kind: &'static str,
        broker: &Broker,
        name: &str,
    ) -> Self {
        Self {
            action,
            kind,
            namespace: broker.access().namespace().to_string(),
            name: name.to_owned(),
            part: None,
            settings: BTreeMap::new(),
            messages: None,
        }
    }

    pub(super) fn of_binding(
        action: &'static str,
        broker: &Broker,
        name: &str,
        binding: &Binding,
    ) -> Self {
        let target = binding.target.name();
        Self {
            part: Some(format!("to {target:?} with key {:?}", binding.key)),
            ..Self::new(action, "binding", broker, name)
        }
    }

    /// `None` if nothing changes.
    fn between<T: PartialEq + Serialize>(
        kind: &'static str,
        broker: &Broker,
        name: &str,
        old: Option<&T>,
        new: &T,
    ) -> Option<Self> {
        let Some(old) = old else {
            return Some(Self::new("create", kind, broker, name));
        };
        if old == new {
            return None;
        }
        let mut change = Self::new("change", kind, broker, name);
        let mut new = fields_of(new);
        for (setting, from) in fields_of(old) {
            if let Some(to) = new.remove(&setting).filter(|to| *to != from) {
                change.settings.insert(setting, SettingChange { from, to });
            }
        }
        Some(change)
    }
}

impl<T> Entry<T> {
    /// The caller's handle in the entry's namespace.
    pub(super) fn handle(&self, caller: &Broker) -> Result<Broker> {
        match &self.namespace {
            Some(it) => caller
                .namespace(it)
                .map_err(|error| self.place.blame(error)),
            None => Ok(caller.clone()),
        }
    }
}

impl TopicDefinition {
    fn declaration(&self) -> Declaration {
        let settings = self.settings.clone();
        if self.is_queue {
            return Declaration::Queue(Box::new(move |current| settings.edit_queue(current)));
        }
        let edit_group = |group: &Entry<Patch>| -> (Arc<str>, Edit<GroupConfig>) {
            let settings = group.value.clone();
            let edit = move |current: Option<_>| settings.apply(&current.unwrap_or_default());
            (group.name.as_str().into(), Box::new(edit))
        };
        let groups = self.groups.iter().map(edit_group).collect();
        Declaration::WithGroups(Box::new(move |it| settings.edit_topic(it)), groups)
    }
}

impl Plan {
    /// With `deletes`, it also removes what the file does not have from the namespaces that it covers.
    pub async fn new(caller: &Broker, file: &Definitions, deletes: bool) -> Result<Self> {
        let own_namespace = caller.access().namespace();
        check_unique(&file.topics, own_namespace)?;
        check_unique(&file.exchanges, own_namespace)?;
        check_unique(&file.policies, own_namespace)?;
        let mut plan = Self {
            skipped: file.skipped.clone(),
            ..Self::default()
        };
        let mut dry_run = DryRun::new(caller).await?;
        let mut kept = prune::Kept::new(caller);
        for entry in &file.topics {
            let broker = entry.handle(caller)?;
            let settings = plan.add_topic(&mut dry_run, &broker, entry).await?;
            kept.add_topic(&broker, entry, &settings);
            yield_if_due().await;
        }
        for entry in &file.topics {
            let checked = dry_run.check_dead_letter_queues(&entry.handle(caller)?, &entry.name);
            checked.map_err(|error| entry.place.blame(error))?;
            yield_if_due().await;
        }
        for entry in &file.exchanges {
            let broker = entry.handle(caller)?;
            let added = plan.add_exchange(&mut dry_run, &broker, entry);
            added.map_err(|error| entry.place.blame(error))?;
            kept.add_exchange(&broker, entry)?;
            yield_if_due().await;
        }
        for entry in &file.bindings {
            let broker = entry.handle(caller)?;
            let is_new = dry_run.bind(&broker, &entry.name, &entry.value);
            kept.add_binding(&broker, &entry.name, &entry.value);
            if is_new.map_err(|error| entry.place.blame(error))? {
                plan.changes.push(Change::of_binding(
                    "create",
                    &broker,
                    &entry.name,
                    &entry.value,
                ));
                plan.steps
                    .bindings
                    .push((broker, entry.name.clone(), entry.value.clone()));
            }
            yield_if_due().await;
        }
        for entry in &file.policies {
            let broker = entry.handle(caller)?;
            let old = broker.policy(&entry.name).ok();
            if entry.value.rabbitmq.is_some()
                && let Some(own) = old.as_deref().filter(|it| it.spec().rabbitmq.is_none())
            {
                kept.add_policy(&broker, &entry.name, own);
                plan.skipped.push(format!(
                    "{}: a Tolva policy with that name already exists and is left unchanged",
                    entry.place.label()
                ));
                continue;
            }
            let blame = |error| entry.place.blame(error);
            // A pattern is compiled only for a caller who may change policies at all.
            broker.policy_change(&entry.name, None).map_err(blame)?;
            let policy = policies::parse(entry.value.clone()).map_err(blame)?;
            let change = broker.policy_change(&entry.name, Some(policy.clone()));
            let change = change.map_err(blame)?;
            kept.add_policy(&broker, &entry.name, &policy);
            yield_if_due().await;
            if let Some(shown) =
                Change::between("policy", &broker, &entry.name, old.as_deref(), &policy)
            {
                plan.changes.push(shown);
                plan.steps.add_policy(&broker, change);
            }
        }
        if deletes {
            kept.delete_the_rest(&mut plan).await?;
        }
        dry_run
            .change_policies(plan.steps.policies())
            .await
            .map_err(|error| {
                let is_named =
                    |it: &&Entry<_>| error.to_string().contains(&format!("policy {:?}", it.name));
                match file.policies.iter().find(is_named) {
                    Some(entry) => entry.place.blame(error),
                    None => error,
                }
            })?;
        dry_run.check_memory(caller).map(|()| plan)
    }

    async fn add_topic(
        &mut self,
        dry_run: &mut DryRun,
        broker: &Broker,
        entry: &Entry<TopicDefinition>,
    ) -> Result<OwnSettings> {
        let Entry { name, value, .. } = entry;
        // So that a group's mistake has the group's line.
        for group in &value.groups {
            let config = group.value.apply(&GroupConfig::default());
            let checked = config.and_then(|it| it.checked(name, &group.name));
            checked
                .map(drop)
                .map_err(|error| group.place.blame(error))?;
        }
        let new = dry_run.declare(broker, name, value.declaration()).await;
        let new = new.map_err(|error| entry.place.blame(error))?;
        let old = broker.open_topic(name).ok().map(|it| it.own_settings());
        if let Some(old) = &old {
            self.report_if_kept(entry, &value.settings, &*old.topic);
        }
        if old.as_ref() != Some(&new) {
            self.add_topic_changes(broker, entry, old.as_ref(), &new);
            (self.steps.topics).push((broker.clone(), name.clone(), value.declaration()));
        }
        for (place, number, schema) in &value.schemas {
            let added = dry_run
                .add_schema(broker, name, *number, schema.clone())
                .await;
            if let Some(version) = added.map_err(|error| place.blame(error))? {
                self.changes.push(Change {
                    part: Some(format!("version {}", version.version)),
                    ..Change::new("create", "schema", broker, name)
                });
                self.steps
                    .schemas
                    .push((broker.clone(), name.clone(), version));
            }
        }
        Ok(new)
    }

    fn report_if_kept<T>(&mut self, entry: &Entry<T>, patch: &Patch, current: &impl Serialize) {
        if patch.spares_other_settings(current) {
            let label = entry.place.label();
            (self.skipped).push(format!(
                "{label}: it already exists with other settings and is left unchanged"
            ));
        }
    }

    fn add_topic_changes(
        &mut self,
        broker: &Broker,
        entry: &Entry<TopicDefinition>,
        old: Option<&OwnSettings>,
        new: &OwnSettings,
    ) {
        let name = &entry.name;
        let is_queue = entry.value.is_queue;
        let kind = if is_queue { "queue" } else { "topic" };
        let mut own = Change::between(kind, broker, name, old.map(|it| &it.topic), &new.topic);
        let mut of_groups = Vec::new();
        for (group, config) in &new.groups {
            let before = old.and_then(|it| it.groups.get(group));
            match Change::between("group", broker, name, before, config) {
                Some(change) if is_queue && **group == *DEFAULT_GROUP => {
                    let own = own.get_or_insert_with(|| Change::new("change", kind, broker, name));
                    own.settings.extend(change.settings);
                }
                Some(change) => of_groups.push(Change {
                    part: Some(format!("{group:?}")),
                    ..change
                }),
                None => {}
            }
        }
        self.changes.extend(own.into_iter().chain(of_groups));
    }

    fn add_exchange(
        &mut self,
        dry_run: &mut DryRun,
        broker: &Broker,
        entry: &Entry<Patch>,
    ) -> Result<()> {
        let name = &entry.name;
        let old = dry_run.exchange(broker, name);
        if let Some(old) = &old {
            self.report_if_kept(entry, &entry.value, old);
        }
        let new = entry.value.edit_exchange(old.clone())?;
        dry_run.declare_exchange(broker, name, new.clone())?;
        if let Some(change) = Change::between("exchange", broker, name, old.as_ref(), &new) {
            self.changes.push(change);
            (self.steps.exchanges).push((broker.clone(), name.clone(), entry.value.clone()));
        }
        Ok(())
    }
}
