//! The counts of queues, and how fast they change.
//!
//! Nothing is sampled in the background. A rate is measured since the request before, and over at
//! least a second. For a queue that nobody has asked about lately, the request looks twice.

use std::collections::{BTreeSet, HashMap};
use std::ops::AddAssign;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use super::reply::ApiResult;
use super::request::ApiRequest;
use crate::blocking::lock;
use crate::broker::{StatsScope, Topic, TopicReading, collect_stats};
use crate::model::ids::TopicId;
use crate::model::time::Time;
use crate::server::memory::Pool;
use crate::shard::yield_if_due;

const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// An older sample says little about now.
const MAX_INTERVAL: Duration = Duration::from_secs(120);
/// How long a request waits between its two looks.
const FIRST_INTERVAL: Duration = Duration::from_millis(250);
/// What a request holds for each queue while it reads them.
const QUEUE_BYTES: usize = 400;

/// The names of the counts. The first three go up and down, and the rest only up.
const NAMES: [&str; 7] = [
    "messages",
    "messages_ready",
    "messages_unacknowledged",
    "publish",
    "deliver_get",
    "ack",
    "redeliver",
];
const GAUGES: usize = 3;

/// The latest sample of each queue that has been asked about.
#[derive(Default)]
pub struct Rates(Mutex<Samples>);

#[derive(Default)]
struct Samples {
    by_queue: HashMap<TopicId, (Time, Counts)>,
    pruned_at: Time,
}

/// Of one queue, or summed over several.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    values: [u64; NAMES.len()],
    rates: [f64; NAMES.len()],
    pub consumers: u64,
    pub bytes: u64,
    pub memory_bytes: u64,
}

impl Counts {
    /// A message that is delayed, or on its way to a dead-letter queue, is not ready.
    fn of(reading: &TopicReading) -> Self {
        let topic = &reading.stats;
        let mut values = [topic.messages, topic.messages, 0, topic.published, 0, 0, 0];
        let is_queue_group =
            |name: &str| reading.is_queue && name == crate::model::config::DEFAULT_GROUP;
        if let Some(group) = reading.groups.iter().find(|it| is_queue_group(&it.name)) {
            let stats = &group.stats;
            let delivered = stats.acked + stats.retries + stats.dead_lettered + stats.in_flight;
            values = [
                stats.visible + stats.in_flight,
                stats.visible,
                stats.in_flight,
                topic.published,
                delivered,
                stats.acked,
                stats.retries,
            ];
        }
        Self {
            values,
            rates: Default::default(),
            consumers: reading.groups.iter().map(|it| it.stats.consumers).sum(),
            bytes: topic.bytes,
            memory_bytes: topic.memory_bytes,
        }
    }

    fn measure_since(&mut self, before: &Self, interval: Duration) {
        for (at, rate) in self.rates.iter_mut().enumerate() {
            let change = self.values[at] as f64 - before.values[at] as f64;
            // A delivery that is given back unseen no longer counts.
            let change = if at < GAUGES { change } else { change.max(0.0) };
            *rate = change / interval.as_secs_f64();
        }
    }

    fn fields(&self, range: std::ops::Range<usize>) -> Value {
        let pairs = range.flat_map(|at| {
            let rate = json!({"rate": (self.rates[at] * 10.0).round() / 10.0});
            let name = NAMES[at];
            [
                (name.to_owned(), json!(self.values[at])),
                (format!("{name}_details"), rate),
            ]
        });
        pairs.collect()
    }

    /// `messages`, and how many of those are ready and unacknowledged.
    pub fn depths(&self) -> Value {
        self.fields(0..GAUGES)
    }

    pub fn message_stats(&self) -> Value {
        self.fields(GAUGES..NAMES.len())
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        for at in 0..NAMES.len() {
            self.values[at] += more.values[at];
            self.rates[at] += more.rates[at];
        }
        self.consumers += more.consumers;
        self.bytes += more.bytes;
        self.memory_bytes += more.memory_bytes;
    }
}

impl Rates {
    /// Fills in the rates of `counts`, and returns false if there is nothing to measure them from.
    fn measure(&self, queue: TopicId, counts: &mut Counts, now: Time, least: Duration) -> bool {
        let mut samples = lock(&self.0);
        if now - samples.pruned_at > MAX_INTERVAL {
            samples
                .by_queue
                .retain(|_, (at, _)| now - *at <= MAX_INTERVAL);
            samples.by_queue.shrink_to_fit();
            samples.pruned_at = now;
        }
        let last = samples.by_queue.get(&queue).copied();
        let last = last.filter(|(at, _)| now - *at <= MAX_INTERVAL);
        match last {
            Some((at, before)) if now - at < least => {
                counts.rates = before.rates;
                return true;
            }
            Some((at, before)) => counts.measure_since(&before, now - at),
            None => {}
        }
        samples.by_queue.insert(queue, (now, *counts));
        last.is_some()
    }
}

/// The counts of each of `queues`, in order. One that has just been deleted has all zero.
pub async fn read(request: &ApiRequest<'_>, queues: &[Topic]) -> ApiResult<Vec<Counts>> {
    let context = request.context();
    let mut charge = request.supervisor.account.charge(Pool::Work);
    charge.grow(context, queues.len() * QUEUE_BYTES).await?;
    let mut all = vec![Counts::default(); queues.len()];
    let unmeasured = look(request, queues, 0..queues.len(), &mut all, MIN_INTERVAL).await?;
    if !unmeasured.is_empty() {
        context.host.sleep(FIRST_INTERVAL).await;
        look(request, queues, unmeasured, &mut all, FIRST_INTERVAL / 2).await?;
    }
    Ok(all)
}

/// Reads the queues at `places` into `all`. Returns those that have no rates yet.
async fn look(
    request: &ApiRequest<'_>,
    queues: &[Topic],
    places: impl IntoIterator<Item = usize>,
    all: &mut [Counts],
    least: Duration,
) -> ApiResult<BTreeSet<usize>> {
    let context = request.context();
    let mut wanted = HashMap::<Arc<str>, HashMap<&str, usize>>::new();
    for at in places {
        let namespace = queues[at].broker().access().namespace().clone();
        wanted
            .entry(namespace)
            .or_default()
            .insert(queues[at].name(), at);
        yield_if_due().await;
    }
    let place_of = |namespace: &str, name: &str| wanted.get(namespace)?.get(name).copied();
    let scope = StatsScope {
        has_topic: &|namespace, name| place_of(namespace, name).is_some(),
        needs_ages: false,
    };
    let mut unmeasured = BTreeSet::new();
    let on_topic = |reading: TopicReading| {
        let at = place_of(&reading.namespace, &reading.name).expect("it was asked for");
        all[at] = Counts::of(&reading);
        let now = context.broker.shared().now();
        if !context
            .amqp
            .rates
            .measure(queues[at].id(), &mut all[at], now, least)
        {
            unmeasured.insert(at);
        }
    };
    collect_stats(&request.broker, &*context.host, scope, on_topic).await?;
    Ok(unmeasured)
}
