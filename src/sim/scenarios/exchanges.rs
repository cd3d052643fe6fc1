//! A topic exchange whose bindings change, with an alternate exchange for what they do not match.
//!
//! A message reaches exactly the queues that are bound to it, each once. Confirmed changes of the
//! bindings survive a crash.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use super::expected::Expected;
use super::numbered::message;
use super::{Round, Scenario, queue_config};
use crate::sim::client::Client;
use crate::{Binding, Exchange, ExchangeConfig, ExchangeKind, Result};

const EXCHANGE: &str = "orders";
const ALTERNATE: &str = "orders-alternate";
const QUEUES: [&str; 3] = ["routed-0", "routed-1", "routed-2"];
/// The index of the queue that the alternate exchange leads to.
const FALLBACK_QUEUE: usize = 2;
const ROUTING_KEYS: [&str; 4] = ["eu.paid", "eu.new", "us.paid", "us.paid.late"];

/// A binding that may be added, and the routing keys that it must match.
struct Rule {
    queue: usize,
    pattern: &'static str,
    matches: &'static [&'static str],
}

/// The first two lead to the same queue, and both match `eu.paid`.
const RULES: [Rule; 3] = [
    Rule {
        queue: 0,
        pattern: "*.paid",
        matches: &["eu.paid", "us.paid"],
    },
    Rule {
        queue: 0,
        pattern: "eu.*",
        matches: &["eu.paid", "eu.new"],
    },
    Rule {
        queue: 1,
        pattern: "#.paid.#",
        matches: &["eu.paid", "us.paid", "us.paid.late"],
    },
];

#[derive(Default)]
pub struct Exchanges {
    /// By the rule's index. A rule is left out while a change to it is unconfirmed.
    is_bound: RefCell<BTreeMap<usize, bool>>,
    by_queue: [Expected; QUEUES.len()],
}

impl Rule {
    fn binding(&self) -> Binding {
        Binding::topic(QUEUES[self.queue]).key(self.pattern)
    }
}

impl Exchanges {
    /// Checks the exchange's bindings, and returns their rules.
    fn bound_rules(&self, exchange: &Exchange) -> Result<Vec<&'static Rule>> {
        let bindings = exchange.bindings(None, usize::MAX)?;
        let is_bound = |rule: &Rule| bindings.contains(&rule.binding());
        for (index, was_bound) in self.is_bound.borrow().iter() {
            assert_eq!(
                is_bound(&RULES[*index]),
                *was_bound,
                "a confirmed change to binding {index} was undone"
            );
        }
        Ok(RULES.iter().filter(|rule| is_bound(rule)).collect())
    }

    async fn change_a_binding(&self, client: &Client, exchange: &Exchange) -> Result<()> {
        let index = client.sim.rng().usize(..RULES.len());
        let binds = !client.sim.one_in(3);
        self.is_bound.borrow_mut().remove(&index);
        if binds {
            exchange.bind_async(RULES[index].binding()).await?;
        } else {
            exchange.unbind_async(RULES[index].binding()).await?;
        }
        self.is_bound.borrow_mut().insert(index, binds);
        Ok(())
    }

    async fn publish(&self, client: &Client, rules: &[&Rule]) -> Result<()> {
        let key = client.sim.pick(&ROUTING_KEYS);
        let matching = rules.iter().filter(|rule| rule.matches.contains(&key));
        let mut targets = BTreeSet::from_iter(matching.map(|rule| rule.queue));
        if targets.is_empty() {
            targets.insert(FALLBACK_QUEUE);
        }
        let number = client.sim.next_id();
        let publishing = client.delegate(async move |client| {
            let exchange = client.broker.open_exchange(EXCHANGE)?;
            exchange.publish_async(key, message(number)).await
        });
        let copies = publishing.await?;
        assert_eq!(
            Vec::from_iter(copies.iter().map(|copy| copy.topic.as_str())),
            Vec::from_iter(targets.iter().map(|index| QUEUES[*index])),
            "{key} was routed wrongly"
        );
        for (index, expected) in self.by_queue.iter().enumerate() {
            expected.set([number], targets.contains(&index));
        }
        if targets.len() > 1 {
            client.sim.record("a message routed to several queues");
        } else if targets.contains(&FALLBACK_QUEUE) {
            client.sim.record("a message routed to an alternate");
        }
        Ok(())
    }
}

impl Scenario for Exchanges {
    fn round<'a>(&'a self, client: &'a Client) -> Round<'a> {
        Box::pin(async move {
            let exchange = declare(client).await?;
            self.bound_rules(&exchange)?;
            self.change_a_binding(client, &exchange).await?;
            let rules = self.bound_rules(&exchange)?;
            for _ in 0..2 {
                self.publish(client, &rules).await?;
            }
            for (name, expected) in QUEUES.iter().zip(&self.by_queue) {
                let queue = client.broker.open_queue(name)?;
                expected.check(&queue).await?;
                if client.sim.one_in(3) {
                    expected.lease_and_ack(&queue, 10).await?;
                }
            }
            Ok(())
        })
    }
}

async fn declare(client: &Client) -> Result<Exchange> {
    let broker = &client.broker;
    for name in QUEUES {
        broker.queue_async(name, queue_config(1)).await?;
    }
    let fanout = ExchangeConfig::new(ExchangeKind::Fanout);
    let alternate = broker.exchange_async(ALTERNATE, fanout).await?;
    let fallback = Binding::topic(QUEUES[FALLBACK_QUEUE]);
    alternate.bind_async(fallback).await?;
    let config = ExchangeConfig::new(ExchangeKind::Topic).alternate(ALTERNATE);
    broker.exchange_async(EXCHANGE, config).await
}
