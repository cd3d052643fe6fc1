//! Creates, changes, shows and lists queues, topics, groups and exchanges.
//!
//! A PUT changes only the settings that it names. The catalog's writer applies the change to the
//! current settings, so two concurrent PUTs cannot undo each other.

use std::borrow::Cow;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::broker::{Exchange, Group, Queue, Topic};
use crate::model::config::{
    AMQP_QUEUE_TYPE_LABEL, DEFAULT_GROUP, GroupConfig, QueueConfig, TopicConfig,
};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::exchange::ExchangeConfig;
use crate::model::limits;
use crate::model::stats::{GroupStats, TopicStats};
use crate::server::admin::call::Call;
use crate::server::admin::input::{self, NoInput};
use crate::server::{labels, spelling};
use crate::shard::join_in_steps;

const MAX_SETTINGS_BYTES: usize = 64 << 10;
const DEFAULT_PAGE_NAMES: usize = 100;

/// The body of a PUT: any of the fields of `Config`.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Settings<Config>(Box<RawValue>, #[serde(skip)] PhantomData<Config>);

impl<Config: Default + Serialize> Settings<Config> {
    pub fn parse(&self) -> Result<Patch> {
        let json = self.0.get();
        limits::check_size("the settings object", json.len(), MAX_SETTINGS_BYTES)?;
        let named: Map<_, _> = input::from_json(json.as_bytes())?;
        let known = fields_of(&Config::default());
        if let Some(typed) = named.keys().find(|name| !known.contains_key(*name)) {
            let known = Vec::from_iter(known.keys().map(String::as_str));
            return Err(Error::invalid(spelling::unknown("field", typed, &known)));
        }
        Ok(Patch(named))
    }
}

impl<Config: JsonSchema> JsonSchema for Settings<Config> {
    fn schema_name() -> Cow<'static, str> {
        Config::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = Config::json_schema(generator);
        let description =
            "A setting that is left out stays as it is, or takes its default on creation.";
        schema.insert("description".to_owned(), description.into());
        schema.insert("additionalProperties".to_owned(), false.into());
        schema
    }
}

/// The settings that a PUT names.
pub struct Patch(Map<String, Value>);

impl Patch {
    /// Applies the part of the patch that `config` has fields for.
    pub fn apply<T: Serialize + DeserializeOwned>(&self, config: &T) -> Result<T> {
        let patched = |(name, current): (String, Value)| {
            let value = self.0.get(&name).cloned().unwrap_or(current);
            (name, value)
        };
        input::deserialize_with_path(
            fields_of(config)
                .into_iter()
                .map(patched)
                .collect::<Value>(),
        )
    }

    /// Applies the patch to the default group of `topic`.
    ///
    /// RabbitMQ also sends expired and dropped messages to a dead-letter exchange. So when an AMQP
    /// queue gains such an exchange, it does the same unless the patch says otherwise.
    fn apply_to_queue(&self, current: &GroupConfig, topic: &TopicConfig) -> Result<GroupConfig> {
        let mut config = self.apply(current)?;
        let is_new_exchange =
            current.dead_letter_exchange.is_none() && config.dead_letter_exchange.is_some();
        if is_new_exchange && topic.labels.contains_key(AMQP_QUEUE_TYPE_LABEL) {
            config.dead_letter_expired |= !self.0.contains_key("deadLetterExpired");
            config.dead_letter_dropped |=
                !self.0.contains_key("deadLetterDropped") && !topic.counts_leased;
        }
        Ok(config)
    }

    fn apply_to_topic(&self, current: &TopicConfig) -> Result<TopicConfig> {
        let mut config = self.apply(current)?;
        labels::keep_reserved(&current.labels, &mut config.labels);
        Ok(config)
    }

    fn apply_to_exchange(&self, current: &ExchangeConfig) -> Result<ExchangeConfig> {
        let mut config = self.apply(current)?;
        labels::keep_reserved(&current.labels, &mut config.labels);
        Ok(config)
    }

    /// The default settings for a new topic. A stream has different defaults.
    fn new_topic(&self) -> TopicConfig {
        let is_stream = self
            .0
            .get("retention")
            .is_some_and(|retention| retention == "limits");
        if is_stream {
            TopicConfig::stream()
        } else {
            TopicConfig::default()
        }
    }
}

fn fields_of(config: &impl Serialize) -> Map<String, Value> {
    match serde_json::to_value(config) {
        Ok(Value::Object(fields)) => fields,
        _ => Map::new(),
    }
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{Config}AndStats")]
pub struct Described<Config, Stats> {
    name: String,
    #[serde(flatten)]
    config: Config,
    stats: Stats,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<&'static str>,
}

#[derive(Serialize, JsonSchema)]
pub struct QueueStats {
    #[serde(flatten)]
    group: GroupStats,
    #[serde(flatten)]
    topic: TopicStats,
    /// How many groups the topic has, the queue's own included. The stats of the others are under
    /// `/v1/topics`.
    groups: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct ExchangeStats {
    bindings: usize,
}

type QueueOut = Described<QueueConfig, QueueStats>;
type TopicOut = Described<TopicConfig, TopicStats>;
type GroupOut = Described<GroupConfig, GroupStats>;
type ExchangeOut = Described<ExchangeConfig, ExchangeStats>;

impl<Config, Stats> Described<Config, Stats> {
    fn new(name: &str, config: Config, stats: Stats) -> Self {
        Self {
            name: name.to_owned(),
            config,
            stats,
            warnings: Vec::new(),
        }
    }

    fn warn_if_grown(mut self, partitions_before: Option<u32>, topic: &Topic) -> Self {
        if partitions_before.is_some_and(|before| before < topic.config().partitions) {
            self.warnings.push(
                "adding partitions moves keys: a key's new messages may overtake its old ones",
            );
        }
        self
    }
}

async fn describe_queue(queue: &Queue) -> Result<QueueOut> {
    let mut group = queue.stats_async().await?;
    let topic = std::mem::take(&mut group.topic);
    Ok(Described::new(
        queue.name(),
        queue.config(),
        QueueStats {
            group,
            topic,
            groups: queue.topic().groups().len(),
        },
    ))
}

async fn describe_topic(topic: &Topic) -> Result<TopicOut> {
    Ok(Described::new(
        topic.name(),
        topic.config(),
        topic.stats_async().await?,
    ))
}

async fn describe_group(group: &Group) -> Result<GroupOut> {
    Ok(Described::new(
        group.name(),
        group.config(),
        group.stats_async().await?,
    ))
}

async fn describe_exchange(exchange: &Exchange) -> Result<ExchangeOut> {
    Ok(Described::new(
        exchange.name(),
        exchange.config()?,
        ExchangeStats {
            bindings: exchange.binding_count()?,
        },
    ))
}

fn partitions(call: &Call<'_>) -> Option<u32> {
    call.topic().ok().map(|topic| topic.config().partitions)
}

pub async fn put_queue(call: &Call<'_>, settings: Settings<QueueConfig>) -> Result<QueueOut> {
    let patch = settings.parse()?;
    let before = partitions(call);
    let edit = move |current: Option<QueueConfig>| {
        let QueueConfig { topic, group } = current.unwrap_or_default();
        let topic = patch.apply_to_topic(&topic)?;
        let group = patch.apply_to_queue(&group, &topic)?;
        Ok(QueueConfig { topic, group })
    };
    let queue = call
        .broker
        .declare_queue(&call.names.topic, None, edit)
        .await?;
    Ok(describe_queue(&queue)
        .await?
        .warn_if_grown(before, queue.topic()))
}

pub async fn put_topic(call: &Call<'_>, settings: Settings<TopicConfig>) -> Result<TopicOut> {
    let patch = settings.parse()?;
    let before = partitions(call);
    let edit = move |current: Option<TopicConfig>| {
        patch.apply_to_topic(&current.unwrap_or_else(|| patch.new_topic()))
    };
    let topic = call
        .broker
        .declare_topic(&call.names.topic, None, edit)
        .await?;
    Ok(describe_topic(&topic).await?.warn_if_grown(before, &topic))
}

pub async fn put_group(call: &Call<'_>, settings: Settings<GroupConfig>) -> Result<GroupOut> {
    let patch = settings.parse()?;
    let queue_config = (call.names.group == DEFAULT_GROUP).then_some(call.topic()?.config());
    let edit = move |current: Option<GroupConfig>| match &queue_config {
        Some(topic) => patch.apply_to_queue(&current.unwrap_or_default(), topic),
        None => patch.apply(&current.unwrap_or_default()),
    };
    describe_group(
        &call
            .topic()?
            .declare_group(&call.names.group, None, edit)
            .await?,
    )
    .await
}

pub async fn put_exchange(
    call: &Call<'_>,
    settings: Settings<ExchangeConfig>,
) -> Result<ExchangeOut> {
    let patch = settings.parse()?;
    let edit = move |current: Option<ExchangeConfig>| {
        patch.apply_to_exchange(&current.unwrap_or_default())
    };
    describe_exchange(&Exchange::declare(call.broker, &call.names.exchange, edit).await?).await
}

pub async fn get_queue(call: &Call<'_>, _: NoInput) -> Result<QueueOut> {
    describe_queue(&call.queue()?).await
}

pub async fn get_topic(call: &Call<'_>, _: NoInput) -> Result<TopicOut> {
    describe_topic(&call.topic()?).await
}

pub async fn get_group(call: &Call<'_>, _: NoInput) -> Result<GroupOut> {
    describe_group(&call.group()?).await
}

pub async fn get_exchange(call: &Call<'_>, _: NoInput) -> Result<ExchangeOut> {
    describe_exchange(&call.exchange()?).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Paging {
    /// The `next` value of the previous page.
    after: String,
    #[schemars(range(min = 1, max = limits::MAX_PAGE_ITEMS))]
    limit: usize,
}

impl Default for Paging {
    fn default() -> Self {
        Self {
            after: String::new(),
            limit: DEFAULT_PAGE_NAMES,
        }
    }
}

macro_rules! pages {
    ($($name:ident { $field:ident: $item:ty })+) => {$(
        #[derive(Serialize, JsonSchema)]
        pub struct $name {
            $field: Vec<$item>,
            next: Option<String>,
        }
    )+};
}

pages! {
    Queues { queues: QueueOut }
    Topics { topics: TopicOut }
    Groups { groups: GroupOut }
    Exchanges { exchanges: ExchangeOut }
}

impl Paging {
    pub fn bounds(&self) -> Result<(&str, usize)> {
        limits::check_range("limit", self.limit as u64, 1, limits::MAX_PAGE_ITEMS as u64)
            .map(|()| (&*self.after, self.limit))
    }

    /// Describes a page of what `fetch` finds. It asks for one more than fits, to learn whether
    /// another page follows.
    async fn page<Handle, Out>(
        &self,
        fetch: impl AsyncFnOnce(&str, usize) -> Vec<Handle>,
        name: fn(&Handle) -> &str,
        describe: impl AsyncFn(&Handle) -> Result<Out>,
    ) -> Result<(Vec<Out>, Option<String>)> {
        let (after, limit) = self.bounds()?;
        let found = fetch(after, limit + 1).await;
        let next = (found.len() > limit).then(|| name(&found[limit - 1]).to_owned());
        let page = found.iter().take(limit);
        let mut described = join_in_steps(page.map(|handle| describe(handle))).await;
        // Leave out anything that was deleted after the fetch.
        described.retain(|it| {
            !it.as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::NotFound)
        });
        Ok((described.into_iter().collect::<Result<_>>()?, next))
    }
}

pub async fn list_queues(call: &Call<'_>, paging: Paging) -> Result<Queues> {
    let (queues, next) = paging
        .page(
            async |after, most| call.broker.list_queues(after, most).await,
            Queue::name,
            describe_queue,
        )
        .await?;
    Ok(Queues { queues, next })
}

pub async fn list_topics(call: &Call<'_>, paging: Paging) -> Result<Topics> {
    let (topics, next) = paging
        .page(
            async |after, most| call.broker.list(after, most, Some).await,
            Topic::name,
            describe_topic,
        )
        .await?;
    Ok(Topics { topics, next })
}

pub async fn list_groups(call: &Call<'_>, paging: Paging) -> Result<Groups> {
    let groups = call.topic()?.groups().into_iter();
    let fetch = async |after: &str, most| {
        groups
            .filter(|group| group.name() > after)
            .take(most)
            .collect()
    };
    let (groups, next) = paging.page(fetch, Group::name, describe_group).await?;
    Ok(Groups { groups, next })
}

pub async fn list_exchanges(call: &Call<'_>, paging: Paging) -> Result<Exchanges> {
    let fetch = async |after: &str, most| call.broker.exchanges(after, most);
    let (exchanges, next) = paging
        .page(fetch, Exchange::name, describe_exchange)
        .await?;
    Ok(Exchanges { exchanges, next })
}
