//! A queue with both a publish rate and a delivery rate, used by clients on several shards.
//!
//! Each rate is compared with a token bucket that the clients keep. The broker never lets more
//! through than that bucket holds, and it refuses nothing while a third of the bucket is left.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;

use super::numbered::message;
use super::{Round, Scenario, queue_config};
use crate::sim::client::Client;
use crate::sim::executor::Sim;
use crate::{Delivery, ErrorKind, LeaseOptions, QueueConfig, Result};

const QUEUE: &str = "rate-limited";
const PUBLISHES_PER_SEC: f64 = 60.0;
const DELIVERIES_PER_SEC: f64 = 40.0;
/// A client sees a message go through a little after the broker has taken its token. So the
/// clients' bucket is larger than the broker's one second's worth.
const BUCKET_SECS: f64 = 1.05;

pub struct Rates {
    config: QueueConfig,
    buckets: RefCell<Option<Rc<Buckets>>>,
}

/// The broker's buckets are full at the start of each run.
struct Buckets {
    run: usize,
    publishes: TokenBucket,
    deliveries: TokenBucket,
}

struct TokenBucket {
    per_sec: f64,
    tokens: Cell<f64>,
    updated_at: Cell<Duration>,
}

impl TokenBucket {
    fn new(per_sec: f64) -> Self {
        Self {
            per_sec,
            tokens: Cell::new(per_sec * BUCKET_SECS),
            updated_at: Cell::default(),
        }
    }

    fn tokens_at(&self, now: Duration) -> f64 {
        let refill = (now - self.updated_at.get()).as_secs_f64() * self.per_sec;
        (self.tokens.get() + refill).min(self.per_sec * BUCKET_SECS)
    }

    fn check_admission(&self, now: Duration, what: &str) {
        self.tokens.set(self.tokens_at(now) - 1.0);
        self.updated_at.set(now);
        assert!(self.tokens.get() >= 0.0, "{what} exceeds the rate");
    }

    fn check_refusal(&self, now: Duration, what: &str) {
        let tokens = self.tokens_at(now);
        assert!(
            tokens < self.per_sec / 3.0,
            "{what} was refused with {tokens} tokens left"
        );
    }
}

impl Rates {
    pub fn new(sim: &Sim) -> Self {
        Self {
            config: queue_config(sim.pick(&[1, 3]))
                .publish_rate_per_sec(PUBLISHES_PER_SEC)
                .rate_per_sec(DELIVERIES_PER_SEC),
            buckets: RefCell::default(),
        }
    }

    fn buckets(&self, run: usize) -> Rc<Buckets> {
        let mut buckets = self.buckets.borrow_mut();
        buckets.take_if(|buckets| buckets.run != run);
        let new = || Buckets {
            run,
            publishes: TokenBucket::new(PUBLISHES_PER_SEC),
            deliveries: TokenBucket::new(DELIVERIES_PER_SEC),
        };
        buckets.get_or_insert_with(|| new().into()).clone()
    }
}

impl Scenario for Rates {
    fn round<'a>(&'a self, client: &'a Client) -> Round<'a> {
        Box::pin(async move {
            let config = self.config.clone();
            let queue = client.broker.queue_async(QUEUE, config).await?;
            let buckets = self.buckets(client.run_number());
            let clients = (0..3).map(|_| {
                let buckets = buckets.clone();
                client.delegate(async move |client| publish_and_lease(client, &buckets).await)
            });
            join_all(clients)
                .await
                .into_iter()
                .collect::<Result<()>>()?;

            // The calls that wait must get through, though the buckets may be empty.
            let message = message(client.sim.next_id());
            let confirm = queue.producer().send_async(message).await?;
            let now = client.sim.now();
            buckets.publishes.check_admission(now, "a publish");
            confirm.await?;
            let consumer = queue.consumer()?;
            let options = LeaseOptions::new(1);
            let asked_at = client.sim.now();
            let mut deliveries = consumer.try_lease_async(options).await?;
            if deliveries.is_empty() {
                buckets.deliveries.check_refusal(asked_at, "a delivery");
                client.sim.record("a delivery held back by the rate");
                deliveries = consumer.lease_async(options).await?;
            }
            ack(client, &buckets, deliveries).await
        })
    }
}

/// Takes as much of both rates as it can get without waiting.
async fn publish_and_lease(client: &Client, buckets: &Buckets) -> Result<()> {
    let sim = &client.sim;
    let queue = client.broker.open_queue(QUEUE)?;
    let producer = queue.producer();
    let mut confirms = Vec::new();
    for _ in 0..sim.pick(&[3, 15, 40]) {
        match producer.try_send_async(message(sim.next_id())).await {
            Ok(confirm) => confirms.push(confirm),
            Err(error) if error.kind() == ErrorKind::RateLimited => {
                buckets.publishes.check_refusal(sim.now(), "a publish");
                sim.record("a publish refused by the rate");
                break;
            }
            // The memory budget has no room.
            Err(error) if error.kind() == ErrorKind::Full => break,
            Err(error) => return Err(error),
        }
        buckets.publishes.check_admission(sim.now(), "a publish");
        client.record_if_remote(queue.topic(), 0, "a publish on a borrowed rate");
    }
    for confirm in confirms {
        confirm.await?;
    }
    let options = LeaseOptions::new(sim.pick(&[3, 30]));
    let deliveries = queue.consumer()?.try_lease_async(options).await?;
    ack(client, buckets, deliveries).await
}

async fn ack(client: &Client, buckets: &Buckets, deliveries: Vec<Delivery>) -> Result<()> {
    let now = client.sim.now();
    let mut acks = Vec::new();
    for delivery in deliveries {
        buckets.deliveries.check_admission(now, "a delivery");
        acks.push(async { delivery.ack()?.await });
    }
    join_all(acks).await.into_iter().collect()
}
