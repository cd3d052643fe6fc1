//! Checks many changes to the catalog together, and makes none of them.
//!
//! Each goes through the checks of the catalog's writer, against one snapshot. So what passes here
//! can fail later only if the disk is full, or someone else changes the same things meanwhile.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::broker::catalog::{self, ChangePlanner, Declaration, TopicChange};
use crate::broker::directory::{Directory, Key};
use crate::broker::publish::schemas::successor;
use crate::broker::{Broker, Topic};
use crate::model::config::{DEFAULT_GROUP, GroupConfig, Retention, TopicConfig};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::exchange::{Binding, BindingTarget, ExchangeConfig};
use crate::model::policy::PolicyRecord;
use crate::model::rights::Right;
use crate::model::schema::{Schema, SchemaVersion};
use crate::router::{ExchangeChange, ExchangeRecord, Router};
use crate::schema::Schemas;
use crate::storage::{Generation, GroupRecord, TopicRecord};

pub struct DryRun {
    directory: Arc<Directory>,
    has_disk: bool,
    generation: Generation,
    topics: BTreeMap<Key, (TopicRecord, Vec<GroupRecord>)>,
    router: Router,
    growth_bytes: usize,
}

/// A topic's settings with no policy applied, and those of its ordinary groups.
#[derive(PartialEq)]
pub struct OwnSettings {
    pub topic: Arc<TopicConfig>,
    pub groups: BTreeMap<Arc<str>, Arc<GroupConfig>>,
}

impl OwnSettings {
    fn of(topic: &TopicRecord, groups: &[GroupRecord]) -> Self {
        let ordinary = groups.iter().filter(|group| !group.is_position());
        Self {
            topic: topic.config.clone(),
            groups: ordinary
                .map(|it| (it.name.clone(), it.config.clone()))
                .collect(),
        }
    }

    pub fn is_queue(&self) -> bool {
        self.topic.retention == Retention::Acked && self.groups.contains_key(DEFAULT_GROUP)
    }
}

impl Topic {
    pub(crate) fn own_settings(&self) -> OwnSettings {
        let (topic, groups) = self.state().own_records();
        OwnSettings::of(&topic, &groups)
    }
}

/// Each method takes a handle in the namespace that its change is for.
impl DryRun {
    pub async fn new(broker: &Broker) -> Result<Self> {
        let has_disk = broker.shared().run(0, async |it| Ok(it.dir().is_some()));
        let has_disk = has_disk.await?;
        let directory = broker.catalog().snapshot_owned();
        Ok(Self {
            router: directory.router.clone(),
            directory,
            has_disk,
            generation: Generation::default(),
            topics: BTreeMap::new(),
            growth_bytes: 0,
        })
    }

    /// Returns the topic's settings afterwards.
    pub async fn declare(
        &mut self,
        broker: &Broker,
        name: &str,
        declaration: Declaration,
    ) -> Result<OwnSettings> {
        let access = broker.access();
        access.require(Right::Admin, name)?;
        let key: Key = (access.namespace().clone(), name.into());
        let mut planner = ChangePlanner {
            directory: &self.directory,
            generation: &mut self.generation,
            has_disk: self.has_disk,
            now: broker.shared().clock.wall_time(),
        };
        let change = TopicChange {
            key: key.clone(),
            existing: None,
            declaration,
            access: access.clone(),
        };
        let plan = planner.plan(change).await?;
        self.growth_bytes += plan.growth_bytes();
        let (topic, groups) = plan.topic.expect("a dry run deletes nothing");
        let settings = OwnSettings::of(&topic, &groups);
        self.topics.insert(key, (topic, groups));
        Ok(settings)
    }

    /// For a topic that has been declared here. Returns the version to add, unless it has that one.
    pub async fn add_schema(
        &mut self,
        broker: &Broker,
        name: &str,
        number: Option<u32>,
        schema: Schema,
    ) -> Result<Option<SchemaVersion>> {
        let key = (broker.access().namespace().clone(), name.into());
        let (topic, _) = self.topics.get_mut(&key).expect("it has been declared");
        if has_schema(&topic.schemas, number, &schema)? {
            return Ok(None);
        }
        let before = topic.schemas.memory_bytes();
        let version = successor(topic.schemas.clone(), name.to_owned(), number, schema).await?;
        topic.schemas.insert(version.clone());
        self.growth_bytes += topic.schemas.memory_bytes().saturating_sub(before);
        Ok(Some(version.source.clone()))
    }

    /// Checks that no topic which is declared here stands in the way of a dead-letter queue.
    pub fn check_dead_letter_queues(&self, broker: &Broker, name: &str) -> Result<()> {
        let namespace = broker.access().namespace();
        let declared = |name: &str| self.topics.get(&(namespace.clone(), name.into()));
        for group in declared(name).iter().flat_map(|(_, groups)| groups) {
            if let Some(target) = group.config.dead_letter_queue_of(name, &group.name)
                && declared(&target)
                    .is_some_and(|(it, groups)| !OwnSettings::of(it, groups).is_queue())
            {
                let message =
                    format!("{target:?} is a topic, not a queue, so it cannot hold dead letters");
                return Err(Error::new(ErrorKind::Conflict, message));
            }
        }
        Ok(())
    }

    pub fn exchange(&self, broker: &Broker, name: &str) -> Option<ExchangeConfig> {
        let exchange = self.router.get(broker.access().namespace(), name)?;
        Some(exchange.config.clone())
    }

    pub fn declare_exchange(
        &mut self,
        broker: &Broker,
        name: &str,
        config: ExchangeConfig,
    ) -> Result<()> {
        let access = broker.access();
        access.require(Right::Admin, name)?;
        let old = self.exchange(broker, name);
        access.check_alternate(name, old.as_ref(), &config)?;
        catalog::check_exchange(name, old.as_ref(), &config)?;
        self.change_exchange(broker, name, ExchangeChange::Configure(config));
        Ok(())
    }

    /// Returns whether the binding is new.
    pub fn bind(&mut self, broker: &Broker, name: &str, binding: &Binding) -> Result<bool> {
        let access = broker.access();
        let namespace = access.namespace();
        let missing = |what: &str, name: &str| {
            let cause = crate::broker::missing(what, name);
            Err(Error::new(
                ErrorKind::NotFound,
                format!("{cause}; add it to the definitions"),
            ))
        };
        access.require_to_bind(name, binding)?;
        let Some(exchange) = self.router.get(namespace, name) else {
            return missing("exchange", name);
        };
        catalog::check_binding(name, exchange.config.kind, binding)?;
        let target = binding.target.name();
        let is_topic = || {
            self.directory.get(namespace, target).is_some()
                || (self.topics).contains_key(&(namespace.clone(), target.into()))
        };
        match &binding.target {
            BindingTarget::Topic(_) if !is_topic() => return missing("topic or queue", target),
            BindingTarget::Exchange(_) if self.router.get(namespace, target).is_none() => {
                return missing("exchange", target);
            }
            _ => {}
        }
        let is_new = !exchange.bindings.contains(binding);
        if is_new {
            self.change_exchange(broker, name, ExchangeChange::Bind(binding.clone().into()));
        }
        Ok(is_new)
    }

    fn change_exchange(&mut self, broker: &Broker, name: &str, change: ExchangeChange) {
        let namespace = broker.access().namespace().clone();
        self.growth_bytes += self.router.growth_bytes(&namespace, name, &change);
        self.router.apply(ExchangeRecord {
            namespace,
            name: name.into(),
            change,
        });
    }

    /// To be called after the topics have been declared.
    pub async fn change_policies(&self, changes: &[PolicyRecord]) -> Result<()> {
        let is_undeclared = |it: &TopicRecord| {
            !(self.topics).contains_key(&(it.namespace.clone(), it.name.clone()))
        };
        let policies = catalog::plan_policies(&self.directory, changes, is_undeclared).await?;
        for (topic, groups) in self.topics.values() {
            catalog::check_in_effect(&policies, topic, groups)?;
            crate::shard::yield_if_due().await;
        }
        Ok(())
    }

    /// Checks that the catalog has the memory for all of it.
    pub fn check_memory(&self, broker: &Broker) -> Result<()> {
        catalog::check_memory(
            broker.shared(),
            self.directory.memory_bytes(),
            self.growth_bytes,
        )
    }
}

/// A version that has been deleted counts as there, since its number cannot be used again.
fn has_schema(schemas: &Schemas, number: Option<u32>, schema: &Schema) -> Result<bool> {
    let Some(number) = number.filter(|it| *it <= schemas.last_number()) else {
        let is_kept = schemas.kept().iter().any(|it| it.is_equivalent_to(schema));
        return Ok(number.is_none() && is_kept);
    };
    match schemas.find("", number) {
        Ok(kept) if !kept.is_equivalent_to(schema) => {
            let message = format!(
                "version {number} already exists with a different schema; use a new version number"
            );
            Err(Error::new(ErrorKind::Conflict, message))
        }
        _ => Ok(true),
    }
}
