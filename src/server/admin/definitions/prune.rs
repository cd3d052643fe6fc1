//! Finds what a definitions file does not have, so that it can be deleted.
//!
//! It spares what a file is not expected to list: whatever the things that stay lead to, Kafka's
//! committed offsets, schema versions, and the queues and exchanges that last only as long as an AMQP
//! client or the server does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::export::{lasting_bindings, lasting_exchanges};
use super::file::{Entry, TopicDefinition};
use super::plan::{Change, Plan};
use super::steps::Deletion;
use crate::broker::{Broker, Exchange, OwnSettings, Topic};
use crate::model::config::{DEFAULT_GROUP, GroupConfig, TopicConfig};
use crate::model::error::Result;
use crate::model::exchange::{Binding, BindingTarget};
use crate::model::policy::Policy;
use crate::model::rights::Right;
use crate::server::admin::patch::Patch;
use crate::server::amqp::is_transient;
use crate::shard::yield_if_due;

/// What stays, in each namespace that the file covers.
pub struct Kept(BTreeMap<Arc<str>, KeptNames>);

struct KeptNames {
    broker: Broker,
    /// Each has the groups that stay, if the file defines it and does not only refer to it.
    topics: BTreeMap<String, Option<BTreeSet<String>>>,
    exchanges: BTreeSet<String>,
    bindings: BTreeSet<(String, Binding)>,
    policies: BTreeSet<String>,
    /// What those lead to, and has yet to be looked at.
    referred: Vec<BindingTarget>,
}

impl Kept {
    pub fn new(caller: &Broker) -> Self {
        let mut kept = Self(BTreeMap::new());
        kept.of(caller);
        kept
    }

    fn of(&mut self, broker: &Broker) -> &mut KeptNames {
        let names = self.0.entry(broker.access().namespace().clone());
        names.or_insert_with(|| KeptNames {
            broker: broker.clone(),
            topics: BTreeMap::new(),
            exchanges: BTreeSet::new(),
            bindings: BTreeSet::new(),
            policies: BTreeSet::new(),
            referred: Vec::new(),
        })
    }

    pub fn add_topic(
        &mut self,
        broker: &Broker,
        entry: &Entry<TopicDefinition>,
        settings: &OwnSettings,
    ) {
        let names = self.of(broker);
        let mut groups = BTreeSet::from_iter(entry.value.groups.iter().map(|it| it.name.clone()));
        groups.extend(entry.value.is_queue.then(|| DEFAULT_GROUP.to_owned()));
        for (group, config) in settings
            .groups
            .iter()
            .filter(|(it, _)| groups.contains(&***it))
        {
            names.keep_dead_letters(&entry.name, group, config);
        }
        names.topics.insert(entry.name.clone(), Some(groups));
    }

    pub fn add_exchange(&mut self, broker: &Broker, entry: &Entry<Patch>) -> Result<()> {
        let current = broker.open_exchange(&entry.name).and_then(|it| it.config());
        let alternate = entry.value.edit_exchange(current.ok())?.alternate;
        let names = self.of(broker);
        names.exchanges.insert(entry.name.clone());
        names
            .referred
            .extend(alternate.map(BindingTarget::Exchange));
        Ok(())
    }

    /// Call it after the file's exchanges have been added.
    pub fn add_binding(&mut self, broker: &Broker, exchange: &str, binding: &Binding) {
        let names = self.of(broker);
        names.keep_exchange(exchange);
        names.keep_binding(exchange, binding.clone());
    }

    pub fn add_policy(&mut self, broker: &Broker, name: &str, policy: &Policy) {
        let names = self.of(broker);
        let mut config = GroupConfig::default();
        policy.apply(&mut TopicConfig::default(), Some(&mut config));
        let alternate = policy.alternate_exchange().map(str::to_owned);
        names
            .referred
            .extend(alternate.map(BindingTarget::Exchange));
        names.keep_dead_letter_targets(&config);
        names.policies.insert(name.to_owned());
    }

    pub async fn delete_the_rest(self, plan: &mut Plan) -> Result<()> {
        for mut names in self.0.into_values() {
            names.follow_references().await?;
            names.delete_exchanges(plan).await?;
            for topic in names.broker.list("", usize::MAX, Some).await {
                names.delete_topic_or_groups(&topic, plan).await?;
                yield_if_due().await;
            }
            let broker = &names.broker;
            for (name, _) in broker.policies().unwrap_or_default() {
                if !names.policies.contains(&*name) {
                    plan.steps
                        .add_policy(broker, broker.policy_change(&name, None)?);
                    plan.changes
                        .push(Change::new("delete", "policy", broker, &name));
                }
            }
        }
        Ok(())
    }
}

impl KeptNames {
    /// The default dead-letter queue stays in any case, since a policy may choose it.
    fn keep_dead_letters(&mut self, topic: &str, group: &str, config: &GroupConfig) {
        let default = GroupConfig::default().dead_letter_queue_of(topic, group);
        self.referred.extend(default.map(BindingTarget::Topic));
        self.keep_dead_letter_targets(config);
    }

    fn keep_dead_letter_targets(&mut self, config: &GroupConfig) {
        let target = match config.dead_letter_exchange.clone() {
            Some(exchange) if exchange.name.is_empty() => {
                exchange.routing_key.map(BindingTarget::Topic)
            }
            Some(exchange) => Some(BindingTarget::Exchange(exchange.name)),
            None => (config.dead_letter_queue()).map(|it| BindingTarget::Topic(it.to_owned())),
        };
        self.referred.extend(target);
    }

    /// Returns the exchange if it exists, and was not kept before.
    fn keep_exchange(&mut self, name: &str) -> Option<Exchange> {
        let is_new = self.exchanges.insert(name.to_owned());
        let exchange = self.broker.open_exchange(name).ok().filter(|_| is_new)?;
        let alternate = exchange.config().ok()?.alternate;
        self.referred.extend(alternate.map(BindingTarget::Exchange));
        Some(exchange)
    }

    fn keep_binding(&mut self, exchange: &str, binding: Binding) {
        self.referred.push(binding.target.clone());
        self.bindings.insert((exchange.to_owned(), binding));
    }

    /// What the file only refers to stays as it is, with all that it leads to.
    async fn follow_references(&mut self) -> Result<()> {
        while let Some(target) = self.referred.pop() {
            match target {
                BindingTarget::Topic(name) if !self.topics.contains_key(&name) => {
                    for group in self.broker.open_topic(&name).iter().flat_map(Topic::groups) {
                        self.keep_dead_letters(&name, group.name(), &group.config());
                    }
                    self.topics.insert(name, None);
                }
                BindingTarget::Topic(_) => {}
                BindingTarget::Exchange(name) => {
                    if let Some(exchange) = self.keep_exchange(&name) {
                        for binding in lasting_bindings(&self.broker, &exchange).await? {
                            self.keep_binding(&name, binding);
                        }
                    }
                }
            }
            yield_if_due().await;
        }
        Ok(())
    }

    async fn delete_topic_or_groups(&self, topic: &Topic, plan: &mut Plan) -> Result<()> {
        let name = topic.name();
        match self.topics.get(name) {
            None if !is_transient(&topic.shared_config().labels) => {
                topic.require(Right::Admin)?;
                let kind = if topic.own_settings().is_queue() {
                    "queue"
                } else {
                    "topic"
                };
                let mut change = Change::new("delete", kind, &self.broker, name);
                change.messages = Some(topic.stats_async().await?.messages);
                plan.changes.push(change);
                plan.steps.deletions.push(Deletion::Topic(topic.clone()));
            }
            Some(Some(kept)) => {
                let mut groups = topic.groups();
                groups.retain(|it| !it.is_position() && !kept.contains(it.name()));
                for group in groups {
                    let mut change = Change::new("delete", "group", &self.broker, name);
                    change.part = Some(format!("{:?}", group.name()));
                    change.messages = Some(group.stats_async().await?.lag);
                    plan.changes.push(change);
                    plan.steps.deletions.push(Deletion::Group(group));
                }
            }
            None | Some(None) => {}
        }
        Ok(())
    }

    async fn delete_exchanges(&self, plan: &mut Plan) -> Result<()> {
        let broker = &self.broker;
        for exchange in lasting_exchanges(broker) {
            let name = exchange.name().to_owned();
            if !self.exchanges.contains(&name) {
                broker.access().require(Right::Admin, &name)?;
                plan.changes
                    .push(Change::new("delete", "exchange", broker, &name));
                plan.steps.deletions.push(Deletion::Exchange(exchange));
                continue;
            }
            for binding in lasting_bindings(broker, &exchange).await? {
                if !self.bindings.contains(&(name.clone(), binding.clone())) {
                    broker.access().require_to_unbind(&name, &binding)?;
                    plan.changes
                        .push(Change::of_binding("delete", broker, &name, &binding));
                    (plan.steps.deletions).push(Deletion::Binding(exchange.clone(), binding));
                }
                yield_if_due().await;
            }
        }
        Ok(())
    }
}
