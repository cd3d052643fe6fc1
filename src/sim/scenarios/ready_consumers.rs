//! A `dropOldest` queue with next to no room, whose capacity counts only waiting messages.
//!
//! It drops nothing that a ready consumer would take, however the messages and the consumer's
//! requests interleave. Once no consumer is ready, or after the grace period, it drops the excess.

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};

use super::numbered::{message, new_numbers, publish_all};
use super::subscribers::subscription_options;
use super::{Round, Scenario, queue_config};
use crate::broker::subscription::{CreditLimit, LeaseKind, Rules, Sharing, Subscription};
use crate::runtime::Host;
use crate::shard::GRACE_PERIOD_MS;
use crate::sim::client::Client;
use crate::sim::executor::Sim;
use crate::{LeaseOptions, Overflow, Queue, QueueConfig, Result};

const QUEUE: &str = "ready-consumers";
const BURST_MESSAGES: u64 = 12;
const GRACE_PERIOD: Duration = Duration::from_millis(GRACE_PERIOD_MS);

pub struct ReadyConsumers {
    config: QueueConfig,
    limit: u64,
}

impl ReadyConsumers {
    pub fn new(sim: &Sim) -> Self {
        let limit = sim.pick(&[0, 0, 2]);
        Self {
            config: queue_config(sim.pick(&[1, 3]))
                .max_messages(limit)
                .counts_leased(false)
                .overflow(Overflow::DropOldest),
            limit,
        }
    }

    /// The subscriber asks for one message at a time, so most of the burst arrives while it has no
    /// request at the partition. Some of it may arrive before the subscriber has seen its credit.
    async fn push_a_burst(&self, client: &Client, queue: &Queue) -> Result<()> {
        let subscription = subscribe(queue, 0).await?;
        subscription.set_limit(CreditLimit::Total(BURST_MESSAGES));
        let received = Cell::new(0);
        let push = async || {
            loop {
                subscription.await_credit(async || {}).await;
                let deliveries = subscription.lease(1, usize::MAX).await?;
                subscription.push(deliveries, |_| received.update(|count| count + 1));
            }
        };
        let pushing = async {
            if client.sim.one_in(2) {
                client.sim.sleep(GRACE_PERIOD / 10).await;
            }
            subscription.while_active(push).await
        };
        let checking = async {
            let has_all = || received.get() == BURST_MESSAGES;
            expect_delivery(client, queue, BURST_MESSAGES, has_all).await?;
            // Its credit is spent, so these get no grace period.
            publish(client, self.limit + 1).await?;
            let started_at = client.sim.now();
            self.wait_for_drops(client, queue).await?;
            if has_all() && client.sim.now() - started_at < GRACE_PERIOD / 2 {
                client
                    .sim
                    .record("a drop behind a subscriber with no credit");
            }
            Ok(())
        };
        match select(pin!(pushing), pin!(checking)).await {
            Either::Left((error, _)) => Err(error),
            Either::Right((outcome, _)) => outcome,
        }
    }

    /// A subscriber that has credit and never asks cannot switch the capacity off.
    async fn publish_to_stuck_subscriber(&self, client: &Client, queue: &Queue) -> Result<()> {
        let _subscription = subscribe(queue, BURST_MESSAGES).await?;
        publish(client, BURST_MESSAGES).await?;
        client.sim.sleep(2 * GRACE_PERIOD).await;
        self.wait_for_drops(client, queue).await?;
        client.sim.record("a drop after the grace period");
        Ok(())
    }

    async fn wait_for_drops(&self, client: &Client, queue: &Queue) -> Result<()> {
        let is_within_limit = async || Ok(queue.stats_async().await?.visible <= self.limit);
        let failure = "a dropOldest queue stays over its limit";
        client.eventually(failure, is_within_limit).await
    }
}

impl Scenario for ReadyConsumers {
    fn round<'a>(&'a self, client: &'a Client) -> Round<'a> {
        Box::pin(async move {
            let config = self.config.clone();
            let queue = client.broker.queue_async(QUEUE, config).await?;
            queue.purge_async().await?;
            let choice = client.sim.rng().u32(0..8);
            match choice {
                0 => self.publish_to_stuck_subscriber(client, &queue).await,
                1..4 => self.push_a_burst(client, &queue).await,
                _ => serve_waiting_call(client, &queue).await,
            }
        })
    }
}

async fn subscribe(queue: &Queue, credit: u64) -> Result<Subscription> {
    let rules = Rules {
        priority: 0,
        sharing: Sharing::Shared,
    };
    let options = subscription_options(rules, CreditLimit::Total(credit), LeaseKind::AutoAck);
    let subscription = Subscription::to_group(queue, options)?;
    subscription.admitted().await?;
    Ok(subscription)
}

/// One message goes to a call that waits for an offer, or for the answer to a request.
async fn serve_waiting_call(client: &Client, queue: &Queue) -> Result<()> {
    let consumer = queue.consumer()?;
    let has_arrived = Cell::new(false);
    let receiving = async {
        let delivery = match client.sim.one_in(2) {
            true => consumer.recv_async().await?,
            false => consumer.lease_async(LeaseOptions::new(1)).await?.remove(0),
        };
        has_arrived.set(true);
        delivery.ack()?.await?;
        std::future::pending().await
    };
    let checking = expect_delivery(client, queue, 1, || has_arrived.get());
    select(pin!(receiving), pin!(checking))
        .await
        .factor_first()
        .0
}

/// Publishes `count` messages, and waits until `has_all`. None may be dropped, unless a fault has
/// held the consumer up for the whole grace period.
async fn expect_delivery(
    client: &Client,
    queue: &Queue,
    count: u64,
    has_all: impl Fn() -> bool,
) -> Result<()> {
    let dropped_before = queue.stats_async().await?.dropped;
    let started_at = client.sim.now();
    publish(client, count).await?;
    let has_ended = async || Ok(has_all() || queue.stats_async().await?.dropped > dropped_before);
    let failure = "a ready consumer gets no message";
    client.eventually(failure, has_ended).await?;
    if has_all() {
        client.sim.record("a message kept for a ready consumer");
    } else {
        assert!(
            client.sim.now() - started_at >= GRACE_PERIOD,
            "a message was dropped although a consumer was ready for it"
        );
    }
    Ok(())
}

async fn publish(client: &Client, count: u64) -> Result<()> {
    let messages = Vec::from_iter(new_numbers(client, count).into_iter().map(message));
    publish_all(client, QUEUE, &messages).await.map(drop)
}
