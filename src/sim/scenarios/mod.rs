//! Scenarios that each check one feature, on topics of their own.
//!
//! A seed chooses a few, and repeats their rounds beside the other workloads, through every fault.
//! A round ends early if a call fails or the broker crashes. Before each call, a scenario therefore
//! forgets whatever that call could change, and it expects the change only once it is confirmed.
//!
//! Invariant: a scenario has one round at a time, and a round waits for all the clients it starts.

mod at_most_once;
mod capacity;
mod compaction;
mod drop_oldest;
mod exchanges;
mod expected;
mod expiry;
mod numbered;
mod producers;
mod pub_sub;
mod purge;
mod rates;
#[cfg(feature = "server")]
mod ready_consumers;
mod seek;
#[cfg(feature = "server")]
mod subscribers;

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;

use super::client::Client;
use super::executor::Sim;
use super::plan::LEASE;
use crate::{Backoff, GroupConfig, QueueConfig, Result};

const SCENARIOS_PER_SEED: usize = 3;
/// The first of them checks what the last crash has left.
const ROUNDS_WITHOUT_FAULTS: usize = 3;

pub type Round<'a> = LocalBoxFuture<'a, Result<()>>;

pub trait Scenario {
    fn round<'a>(&'a self, client: &'a Client) -> Round<'a>;
}

pub fn choose(sim: &Sim) -> Vec<Rc<dyn Scenario>> {
    let mut scenarios: Vec<Rc<dyn Scenario>> = vec![
        Rc::new(at_most_once::AtMostOnce::new(sim)),
        Rc::new(capacity::Capacity::new(sim)),
        Rc::new(compaction::Compaction::new(sim)),
        Rc::new(producers::Producers::new(sim)),
        Rc::new(drop_oldest::DropOldest::new(sim)),
        Rc::new(exchanges::Exchanges::default()),
        Rc::new(expiry::Expiry::new(sim)),
        Rc::new(pub_sub::PubSub::new(sim)),
        Rc::new(purge::Purge::new(sim)),
        Rc::new(rates::Rates::new(sim)),
        #[cfg(feature = "server")]
        Rc::new(ready_consumers::ReadyConsumers::new(sim)),
        Rc::new(seek::Seek::new(sim)),
        #[cfg(feature = "server")]
        Rc::new(subscribers::Subscribers::new(sim)),
    ];
    sim.rng().shuffle(&mut scenarios);
    scenarios.truncate(SCENARIOS_PER_SEED);
    scenarios
}

/// Repeats every scenario's rounds until the run ends.
pub fn start(client: &Client) {
    for scenario in client.scenarios.clone() {
        client.spawn_loop(async move |client| {
            client.sim.sleep_up_to(60_000).await;
            run_round(client, scenario.clone()).await
        });
    }
}

/// With no faults every round must finish, so this also finds one that hangs.
pub async fn verify(client: &Client) -> Result<()> {
    for scenario in &client.scenarios {
        for _ in 0..ROUNDS_WITHOUT_FAULTS {
            run_round(client, scenario.clone()).await?;
        }
    }
    Ok(())
}

async fn run_round(client: &Client, scenario: Rc<dyn Scenario>) -> Result<()> {
    let round = async move |client: &Client| scenario.round(client).await;
    client.delegate(round).await
}

/// A group that retries at once, and never gives up on a message.
fn group_config() -> GroupConfig {
    GroupConfig::default()
        .lease(LEASE)
        .backoff(Backoff::none())
        .max_attempts(None)
}

/// A queue with such a group. Its durability is `fsync`.
fn queue_config(partitions: u32) -> QueueConfig {
    let mut config = QueueConfig::default().partitions(partitions);
    config.group = group_config();
    config
}
