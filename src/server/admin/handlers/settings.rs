//! Creates, changes and shows queues, topics, groups and exchanges.
//!
//! A request changes only the settings that it names. The catalog's writer applies the change to the
//! current settings, so two concurrent requests cannot undo each other.
//!
//! | Method | If it is missing | If it exists |
//! |---|---|---|
//! | `PUT` | creates it | changes it |
//! | `POST` | creates it | leaves it as it is |
//! | `PATCH` | fails | changes it, and `backoff` and `labels` field by field |

use std::borrow::Cow;
use std::marker::PhantomData;

use hyper::Method;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::broker::{Exchange, Group, Queue, Topic};
use crate::model::config::{DEFAULT_GROUP, GroupConfig, QueueConfig, TopicConfig};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::exchange::ExchangeConfig;
use crate::model::limits;
use crate::model::stats::{GroupStats, TopicStats};
use crate::server::admin::call::Call;
use crate::server::admin::input::{self, NoInput};
use crate::server::admin::patch::Patch;
use crate::shard::join_in_steps;

const MAX_SETTINGS_BYTES: usize = 64 << 10;
pub const DEFAULT_PAGE_NAMES: usize = 100;

/// The body of a PUT: any of the fields of `Config`.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Settings<Config>(Box<RawValue>, #[serde(skip)] PhantomData<Config>);

impl<Config: Default + Serialize> Settings<Config> {
    pub fn parse(&self) -> Result<Patch> {
        let json = self.0.get();
        limits::check_size("the settings object", json.len(), MAX_SETTINGS_BYTES)?;
        Patch::of::<Config>(input::from_json(json.as_bytes())?)
    }
}

impl<Config: JsonSchema> JsonSchema for Settings<Config> {
    fn schema_name() -> Cow<'static, str> {
        Config::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = Config::json_schema(generator);
        let description =
            "An omitted setting keeps its current value. On creation, it takes its default.";
        schema.insert("description".to_owned(), description.into());
        schema.insert("additionalProperties".to_owned(), false.into());
        schema
    }
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{Config}AndStats")]
pub struct Described<Config, Stats> {
    name: String,
    /// The namespace. It is omitted for the default namespace.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(default)]
    namespace: String,
    /// The policy that overrides some of the settings, if there is one. The reply shows the
    /// effective settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    policy: Option<String>,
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
    /// The number of groups in the topic, including the queue's own group. The stats of the other
    /// groups are under `/v1/topics`.
    groups: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct ExchangeStats {
    bindings: usize,
}

pub type QueueOut = Described<QueueConfig, QueueStats>;
pub type TopicOut = Described<TopicConfig, TopicStats>;
type GroupOut = Described<GroupConfig, GroupStats>;
type ExchangeOut = Described<ExchangeConfig, ExchangeStats>;

impl<Config, Stats> Described<Config, Stats> {
    fn new(name: &str, config: Config, stats: Stats) -> Self {
        Self {
            name: name.to_owned(),
            namespace: String::new(),
            policy: None,
            config,
            stats,
            warnings: Vec::new(),
        }
    }

    fn of_topic(topic: &Topic, config: Config, stats: Stats) -> Self {
        Self {
            namespace: topic.broker().access().namespace().to_string(),
            policy: topic.policy().map(|(name, _)| name.to_string()),
            ..Self::new(topic.name(), config, stats)
        }
    }

    fn warn_if_overridden(mut self, patch: &Patch, topic: &Topic) -> Self {
        if let Some((_, policy)) = topic.policy()
            && patch
                .names()
                .any(|it| policy.spec().settings.contains_key(it))
        {
            self.warnings.push(
                "a policy overrides some of these settings; those settings take effect only when the policy no longer applies",
            );
        }
        self
    }

    fn warn_if_grown(mut self, partitions_before: Option<u32>, topic: &Topic) -> Self {
        if partitions_before.is_some_and(|before| before < topic.config().partitions) {
            self.warnings.push(
                "adding partitions moves keys to other partitions, so a key's new messages may be delivered before its older messages",
            );
        }
        self
    }
}

pub async fn describe_queue(queue: &Queue) -> Result<QueueOut> {
    let mut group = queue.stats_async().await?;
    let topic = std::mem::take(&mut group.topic);
    Ok(Described::of_topic(
        queue.topic(),
        queue.config(),
        QueueStats {
            group,
            topic,
            groups: queue.topic().groups().len(),
        },
    ))
}

pub async fn describe_topic(topic: &Topic) -> Result<TopicOut> {
    Ok(Described::of_topic(
        topic,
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

/// The edit that the call's method makes of `change`.
fn edit_for<T, F: FnOnce(&Patch, Option<T>) -> Result<T>>(
    call: &Call<'_>,
    patch: &Patch,
    change: F,
) -> impl FnOnce(Option<T>) -> Result<T> + use<T, F> {
    let method = call.route.method.clone();
    let names = &call.names;
    let what = match call.route.path.rsplit('/').next() {
        Some("{queue}") => format!("queue {:?}", names.topic),
        Some("{group}") => format!("group {:?}", names.group),
        Some("{exchange}") => format!("exchange {:?}", names.exchange),
        _ => format!("topic {:?}", names.topic),
    };
    let patch = patch.clone();
    move |current| match (method, current) {
        (Method::POST, Some(_)) => Err(Error::new(
            ErrorKind::Conflict,
            format!("{what} exists already"),
        )),
        (Method::PATCH, None) => Err(Error::new(
            ErrorKind::NotFound,
            format!("there is no {what}; create it first"),
        )),
        (Method::PATCH, current) => change(&patch.merging(), current),
        (_, current) => change(&patch, current),
    }
}

pub async fn put_queue(call: &Call<'_>, settings: Settings<QueueConfig>) -> Result<QueueOut> {
    let patch = settings.parse()?;
    let before = partitions(call);
    let edit = edit_for(call, &patch, Patch::edit_queue);
    let queue = call
        .broker
        .declare_queue(&call.names.topic, None, edit)
        .await?;
    let described = describe_queue(&queue)
        .await?
        .warn_if_grown(before, queue.topic());
    Ok(described.warn_if_overridden(&patch, queue.topic()))
}

pub async fn put_topic(call: &Call<'_>, settings: Settings<TopicConfig>) -> Result<TopicOut> {
    let patch = settings.parse()?;
    let before = partitions(call);
    let edit = edit_for(call, &patch, Patch::edit_topic);
    let topic = call
        .broker
        .declare_topic(&call.names.topic, None, edit)
        .await?;
    let described = describe_topic(&topic).await?.warn_if_grown(before, &topic);
    Ok(described.warn_if_overridden(&patch, &topic))
}

pub async fn put_group(call: &Call<'_>, settings: Settings<GroupConfig>) -> Result<GroupOut> {
    let patch = settings.parse()?;
    let topic = call.topic()?;
    let queue_config = (call.names.group == DEFAULT_GROUP).then(|| topic.config());
    let edit = edit_for(
        call,
        &patch,
        move |patch, current: Option<GroupConfig>| match &queue_config {
            Some(topic) => patch.apply_to_default_group(&current.unwrap_or_default(), topic),
            None => patch.apply(&current.unwrap_or_default()),
        },
    );
    describe_group(&topic.declare_group(&call.names.group, None, edit).await?).await
}

pub async fn put_exchange(
    call: &Call<'_>,
    settings: Settings<ExchangeConfig>,
) -> Result<ExchangeOut> {
    let edit = edit_for(call, &settings.parse()?, Patch::edit_exchange);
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
    GroupList { groups: GroupOut }
    ExchangeList { exchanges: ExchangeOut }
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
        Ok((
            describe_all(found.iter().take(limit), describe).await?,
            next,
        ))
    }
}

/// It leaves out whatever has been deleted since it was found.
pub async fn describe_all<'a, Handle: 'a, Out>(
    found: impl Iterator<Item = &'a Handle>,
    describe: impl AsyncFn(&Handle) -> Result<Out>,
) -> Result<Vec<Out>> {
    let mut described = join_in_steps(found.map(|handle| describe(handle))).await;
    described.retain(|it| {
        !it.as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::NotFound)
    });
    described.into_iter().collect()
}

pub async fn list_groups(call: &Call<'_>, paging: Paging) -> Result<GroupList> {
    let groups = call.topic()?.groups().into_iter();
    let fetch = async |after: &str, most| {
        groups
            .filter(|group| group.name() > after)
            .take(most)
            .collect()
    };
    let (groups, next) = paging.page(fetch, Group::name, describe_group).await?;
    Ok(GroupList { groups, next })
}

pub async fn list_exchanges(call: &Call<'_>, paging: Paging) -> Result<ExchangeList> {
    let fetch = async |after: &str, most| call.broker.exchanges(after, most);
    let (exchanges, next) = paging
        .page(fetch, Exchange::name, describe_exchange)
        .await?;
    Ok(ExchangeList { exchanges, next })
}
