//! The subscriptions that front ends hold for their connections, competing from several shards.
//!
//! A single active subscriber receives alone, and gets no more than its credit. When it leaves,
//! another takes over. Its leases never run out, so they must be returned when it is dropped and
//! when the broker crashes.

use std::cell::Cell;
use std::num::NonZeroU64;
use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{Either, join_all, select};

use super::expected::Expected;
use super::numbered::{message, new_numbers, number_of, publish_all};
use super::{Round, Scenario, queue_config};
use crate::broker::subscription::{
    CreditLimit, LeaseKind, Owner, Rules, Sharing, Subscription, SubscriptionOptions,
};
use crate::model::ids::ConnectionId;
use crate::model::receipt::Verdict;
use crate::sim::client::Client;
use crate::sim::executor::Sim;
use crate::{Queue, QueueConfig, Receipt, Result};

const QUEUE: &str = "subscribed";
/// Each acks one message, and a round publishes as many.
const SUBSCRIBERS: u64 = 3;
const CREDIT: usize = 2;

pub struct Subscribers {
    config: QueueConfig,
    expected: Rc<Expected>,
}

struct Pushed {
    number: u64,
    receipt: Receipt,
}

impl Subscribers {
    pub fn new(sim: &Sim) -> Self {
        Self {
            config: queue_config(sim.pick(&[1, 3])),
            expected: Rc::default(),
        }
    }
}

impl Scenario for Subscribers {
    fn round<'a>(&'a self, client: &'a Client) -> Round<'a> {
        Box::pin(async move {
            let config = self.config.clone();
            let queue = client.broker.queue_async(QUEUE, config).await?;
            let numbers = new_numbers(client, SUBSCRIBERS);
            let messages = Vec::from_iter(numbers.iter().copied().map(message));
            publish_all(client, QUEUE, &messages).await?;
            self.expected.set(numbers, true);

            let is_anyone_active = Rc::new(Cell::new(false));
            let subscribers = (0..SUBSCRIBERS).map(|_| {
                let expected = self.expected.clone();
                let is_anyone_active = is_anyone_active.clone();
                client.delegate(async move |client| {
                    take_a_turn(client, &expected, &is_anyone_active).await
                })
            });
            let outcomes = join_all(subscribers).await;
            outcomes.into_iter().collect::<Result<()>>()?;
            let is_all_returned = async || Ok(queue.stats_async().await?.in_flight == 0);
            let failure = "a lease outlives its subscription";
            client.eventually(failure, is_all_returned).await?;
            self.expected.check(&queue).await.map(drop)
        })
    }
}

pub fn subscription_options(
    rules: Rules,
    limit: CreditLimit,
    lease_kind: LeaseKind,
) -> SubscriptionOptions {
    let connection = ConnectionId(NonZeroU64::MIN);
    SubscriptionOptions {
        owner: Owner::new(connection, "simulator", None, None),
        rules: Some(rules),
        limit,
        shared_limit: None,
        lease_kind,
        counts_every_return: false,
    }
}

fn subscribe(sim: &Sim, queue: &Queue) -> Result<Subscription> {
    let rules = Rules {
        priority: sim.pick(&[0, 0, 1]),
        sharing: Sharing::SingleActive,
    };
    let options = subscription_options(rules, CreditLimit::Unsettled(CREDIT), LeaseKind::Endless);
    Subscription::to_group(queue, options)
}

/// Waits to be the active subscriber, receives for a moment, acks one message, and leaves.
async fn take_a_turn(
    client: &Client,
    expected: &Expected,
    is_anyone_active: &Cell<bool>,
) -> Result<()> {
    let queue = client.broker.open_queue(QUEUE)?;
    let subscription = subscribe(&client.sim, &queue)?;
    subscription.admitted().await?;
    let (sender, pushed) = flume::unbounded();
    let pushing = subscription.while_active(async || {
        loop {
            let credit = subscription.await_credit(async || {}).await;
            let deliveries = subscription.lease(credit, usize::MAX).await?;
            subscription.push(deliveries, |delivery| {
                let number = number_of(delivery);
                let receipt = delivery.receipt();
                sender.send(Pushed { number, receipt }).unwrap();
            });
        }
    });
    let receiving = async {
        let first = pushed.recv_async().await.unwrap();
        assert!(
            !is_anyone_active.replace(true) || client.broker.shared().is_stopping(),
            "two single active subscribers receive at once"
        );
        client.sim.sleep_up_to(5000).await;
        assert!(
            pushed.len() < CREDIT,
            "a subscriber got more than its credit"
        );
        is_anyone_active.set(false);
        first
    };
    let first = match select(pin!(pushing), pin!(receiving)).await {
        Either::Left((error, _)) => return Err(error),
        Either::Right((first, _)) => first,
    };
    expected.forget(first.number);
    let stale = subscription
        .settle(&[first.receipt], &Verdict::Ack)?
        .await?;
    assert!(stale.is_empty(), "an endless lease has ended");
    expected.set([first.number], false);
    client.sim.record("a turn as the single active subscriber");
    client.record_if_remote(queue.topic(), 0, "a cross-shard subscription");
    Ok(())
}
