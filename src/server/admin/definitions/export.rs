//! Writes the definitions that a caller may see. Each entry has its own settings, with no policy
//! applied.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::broker::{Broker, Exchange, Topic};
use crate::model::config::{DEFAULT_GROUP, GroupConfig, Retention, TopicConfig};
use crate::model::error::Result;
use crate::model::exchange::{Binding, BindingTarget, ExchangeConfig};
use crate::model::limits::MAX_PAGE_ITEMS;
use crate::server::admin::patch::fields_of;
use crate::server::amqp::is_transient;
use crate::shard::yield_if_due;

/// An operator's pause is no part of a definition, and `start` matters only to a new group.
const UNEXPORTED: [&str; 2] = ["paused", "start"];

/// The entries are kept as text, which takes a fraction of the memory.
#[derive(Default, Serialize, JsonSchema)]
#[schemars(rename = "Definitions", description = "A definitions file.")]
pub struct Exported {
    queues: Vec<Box<RawValue>>,
    topics: Vec<Box<RawValue>>,
    exchanges: Vec<Box<RawValue>>,
    bindings: Vec<Box<RawValue>>,
    policies: Vec<Box<RawValue>>,
}

impl Exported {
    pub fn bytes(&self) -> usize {
        let lists = [&self.queues, &self.topics, &self.exchanges, &self.bindings];
        lists.into_iter().flatten().map(|it| it.get().len()).sum()
    }
}

pub(super) fn lasting_exchanges(broker: &Broker) -> Vec<Exchange> {
    let mut exchanges = broker.exchanges("", usize::MAX);
    exchanges.retain(|it| it.config().is_ok_and(|it| !is_transient(&it.labels)));
    exchanges
}

/// Those whose target lasts, and is one that the caller may see.
pub(super) async fn lasting_bindings(broker: &Broker, exchange: &Exchange) -> Result<Vec<Binding>> {
    let is_lasting = |binding: &Binding| match &binding.target {
        BindingTarget::Topic(name) => {
            (broker.open_topic(name)).is_ok_and(|it| !is_transient(&it.shared_config().labels))
        }
        BindingTarget::Exchange(name) => {
            let config = broker.open_exchange(name).and_then(|it| it.config());
            config.is_ok_and(|it| !is_transient(&it.labels))
        }
    };
    let mut bindings = Vec::new();
    let mut page = exchange.bindings(None, MAX_PAGE_ITEMS)?;
    while let Some(last) = page.last().cloned() {
        bindings.extend(page.into_iter().filter(is_lasting));
        yield_if_due().await;
        page = exchange.bindings(Some(&last), MAX_PAGE_ITEMS)?;
    }
    Ok(bindings)
}

/// With `all_namespaces`, each entry names its namespace.
pub async fn export(
    caller: &Broker,
    all_namespaces: bool,
    omits_defaults: bool,
) -> Result<Exported> {
    let namespaces = match all_namespaces {
        true => caller.namespaces().await,
        false => vec![caller.access().namespace().clone()],
    };
    let mut file = Exported::default();
    for namespace in namespaces {
        let writer = Writer {
            namespace: all_namespaces.then_some(&namespace),
            omits_defaults,
        };
        writer
            .add_all(&caller.within(&namespace), &mut file)
            .await?;
    }
    Ok(file)
}

struct Writer<'a> {
    namespace: Option<&'a str>,
    omits_defaults: bool,
}

#[derive(Serialize)]
struct Named<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<&'a str>,
    #[serde(flatten)]
    name: BTreeMap<&'a str, &'a str>,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

impl Writer<'_> {
    async fn add_all(&self, broker: &Broker, file: &mut Exported) -> Result<()> {
        for topic in broker.list("", usize::MAX, Some).await {
            self.add_topic(&topic, file);
            yield_if_due().await;
        }
        for exchange in lasting_exchanges(broker) {
            let mut fields = self.settings(&exchange.config()?, &ExchangeConfig::default());
            fields.insert("type".to_owned(), json!(exchange.config()?.kind));
            file.exchanges
                .push(self.entry("name", exchange.name(), fields));
            for binding in lasting_bindings(broker, &exchange).await? {
                file.bindings
                    .push(self.entry("source", exchange.name(), fields_of(&binding)));
                yield_if_due().await;
            }
        }
        for (name, policy) in broker.policies().unwrap_or_default() {
            file.policies
                .push(self.entry("name", &name, fields_of(policy.spec())));
        }
        Ok(())
    }

    fn add_topic(&self, topic: &Topic, file: &mut Exported) {
        let own = topic.own_settings();
        if is_transient(&own.topic.labels) {
            return;
        }
        let retention = own.topic.retention;
        let mut fields = self.settings(&*own.topic, &TopicConfig::with_defaults_of(retention));
        if retention != Retention::Acked {
            fields.insert("retention".to_owned(), json!(retention));
        }
        let schemas = topic.schemas();
        fields.extend((!schemas.is_empty()).then(|| ("schemas".to_owned(), json!(schemas))));
        let of_group = |config: &GroupConfig| self.settings(config, &GroupConfig::default());
        if own.is_queue() && own.groups.len() == 1 {
            fields.extend(of_group(&own.groups[DEFAULT_GROUP]));
            return file.queues.push(self.entry("name", topic.name(), fields));
        }
        let groups = own.groups.iter().map(|(name, config)| {
            let mut fields = of_group(config);
            fields.insert("name".to_owned(), json!(name));
            Value::from(fields)
        });
        fields.insert("groups".to_owned(), groups.collect());
        file.topics.push(self.entry("name", topic.name(), fields));
    }

    fn settings<T: Serialize>(&self, config: &T, default: &T) -> Map<String, Value> {
        let defaults = if self.omits_defaults {
            fields_of(default)
        } else {
            Map::new()
        };
        let mut fields = fields_of(config);
        fields.retain(|name, value| {
            !UNEXPORTED.contains(&name.as_str()) && defaults.get(name) != Some(value)
        });
        fields
    }

    fn entry(&self, name_field: &str, name: &str, fields: Map<String, Value>) -> Box<RawValue> {
        let named = Named {
            namespace: self.namespace,
            name: [(name_field, name)].into(),
            fields,
        };
        serde_json::value::to_raw_value(&named).expect("it is plain data")
    }
}
