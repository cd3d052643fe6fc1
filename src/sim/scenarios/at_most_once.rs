//! An `atMostOnce` queue.
//!
//! No message is delivered twice, whatever its consumer does and whenever the broker crashes. Only
//! a stop may lose one: a receive that is cancelled may not.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{Either, join, select};

use super::numbered::{number_of, publish_some};
use super::{Round, Scenario, queue_config};
use crate::sim::client::{Client, PROGRESS_TIMEOUT};
use crate::sim::executor::Sim;
use crate::sim::workloads::consumers::receive;
use crate::{Delivery, DeliveryMode, Durability, QueueConfig, Result};

const QUEUE: &str = "at-most-once";

pub struct AtMostOnce {
    config: QueueConfig,
    delivered: Rc<RefCell<BTreeSet<u64>>>,
}

impl AtMostOnce {
    pub fn new(sim: &Sim) -> Self {
        Self {
            config: queue_config(sim.pick(&[1, 3]))
                .durability(sim.pick(&[Durability::Fsync, Durability::Write]))
                .delivery(DeliveryMode::AtMostOnce),
            delivered: Rc::default(),
        }
    }
}

impl Scenario for AtMostOnce {
    fn round<'a>(&'a self, client: &'a Client) -> Round<'a> {
        Box::pin(async move {
            let config = self.config.clone();
            client.broker.queue_async(QUEUE, config).await?;
            let numbers = publish_some(client, QUEUE, 8).await?;
            let start_consumer = || {
                let numbers = numbers.clone();
                let delivered = self.delivered.clone();
                client.delegate(async move |client| consume(client, &numbers, &delivered).await)
            };
            let (one, other) = join(start_consumer(), start_consumer()).await;
            one.and(other)
        })
    }
}

/// Receives until all of `numbers` have been delivered, to this consumer or another.
async fn consume(
    client: &Client,
    numbers: &[u64],
    delivered: &RefCell<BTreeSet<u64>>,
) -> Result<()> {
    let queue = client.broker.open_queue(QUEUE)?;
    let deadline = client.sim.now() + PROGRESS_TIMEOUT;
    while let Some(number) = numbers.iter().find(|it| !delivered.borrow().contains(it)) {
        assert!(
            client.sim.now() < deadline || client.may_be_stalled(),
            "message {number} was lost without a crash"
        );
        let receiving = pin!(receive(client, &queue));
        let Either::Left((deliveries, _)) = select(receiving, client.sim.sleep_up_to(20_000)).await
        else {
            continue;
        };
        for delivery in deliveries? {
            let number = number_of(&delivery);
            assert!(
                delivered.borrow_mut().insert(number),
                "message {number} was delivered twice by an atMostOnce queue"
            );
            assert!(delivery.is_settled(), "message {number} is not settled");
            client.sim.record("an at-most-once delivery");
            try_to_return(client, delivery);
        }
    }
    Ok(())
}

/// None of these may bring the message back.
fn try_to_return(client: &Client, delivery: Delivery) {
    match client.sim.pick(&[0, 1, 2]) {
        0 => drop(delivery.nack()),
        1 => drop(delivery.release()),
        _ => drop(delivery),
    }
}
