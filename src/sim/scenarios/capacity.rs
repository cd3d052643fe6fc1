//! A queue with `maxMessages` or `maxBytes`, to which clients on several shards publish at once.
//!
//! The limit is exact in both directions. The queue never holds more, and it refuses a publish only
//! if it could be full. A producer that waits is woken when there is room.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::{join, join_all};

use super::numbered::{MESSAGE_BYTES, message};
use super::{Round, Scenario, queue_config};
use crate::sim::client::Client;
use crate::sim::executor::Sim;
use crate::{
    Confirm, Error, ErrorKind, LeaseOptions, Published, Queue, QueueConfig, Result, Transaction,
};

const QUEUE: &str = "limited";
const PRODUCERS: u64 = 3;
/// A transaction takes room for its message, and gives that back only after the partition has
/// counted the message too.
const TRANSACTION_CLAIM: u64 = 2;

pub struct Capacity {
    config: QueueConfig,
    limit: u64,
    /// The run in which a transaction has failed with its outcome unknown. It may still hold room,
    /// so that run has no more rounds.
    run_in_doubt: Rc<Cell<Option<usize>>>,
    /// An ack makes room before it is durable. A crash can undo it and keep a message that took
    /// that room in another partition, so each of these may leave the queue one over its limit.
    unconfirmed_acks: Cell<u64>,
}

/// What one round's clients know about how many messages the queue holds.
struct Occupancy {
    limit: u64,
    /// The queue holds at least `confirmed - acks_sent`.
    confirmed: Cell<u64>,
    acks_sent: Cell<u64>,
    /// No more room than `claimed - released` is in use.
    claimed: Cell<u64>,
    released: Cell<u64>,
}

/// Room that a publish has asked for.
struct Claim<'a> {
    occupancy: &'a Occupancy,
    size: u64,
    released_before: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    Send,
    TrySend,
    Transaction,
}

impl Capacity {
    pub fn new(sim: &Sim) -> Self {
        let limit = sim.pick(&[3, 20, 80]);
        let config = queue_config(sim.pick(&[1, 2, 4]));
        Self {
            config: match sim.one_in(3) {
                true => config.max_bytes(limit * MESSAGE_BYTES),
                false => config.max_messages(limit),
            },
            limit,
            run_in_doubt: Rc::default(),
            unconfirmed_acks: Cell::new(0),
        }
    }

    async fn start_producer(
        &self,
        client: &Client,
        occupancy: &Rc<Occupancy>,
        method: Method,
        count: u64,
    ) -> Result<()> {
        let occupancy = occupancy.clone();
        let run_in_doubt = self.run_in_doubt.clone();
        let producing = client.delegate(async move |client| match method {
            Method::Send | Method::TrySend => send(client, &occupancy, method, count).await,
            Method::Transaction => transact(client, &occupancy)
                .await
                .inspect_err(|_| run_in_doubt.set(Some(client.run_number()))),
        });
        producing.await
    }

    async fn consume(&self, queue: &Queue, occupancy: &Occupancy, count: u64) -> Result<()> {
        let consumer = queue.consumer()?;
        while occupancy.acks_sent.get() < count {
            let options = LeaseOptions::new((count - occupancy.acks_sent.get()) as usize);
            let deliveries = consumer.lease_async(options).await?;
            let leased = deliveries.len() as u64;
            occupancy.acks_sent.update(|count| count + leased);
            self.unconfirmed_acks.update(|count| count + leased);
            let acks = deliveries.into_iter().map(async |it| it.ack()?.await);
            join_all(acks).await.into_iter().collect::<Result<()>>()?;
            self.unconfirmed_acks.update(|count| count - leased);
            occupancy.release(leased);
        }
        Ok(())
    }
}

impl Scenario for Capacity {
    fn round<'a>(&'a self, client: &'a Client) -> Round<'a> {
        Box::pin(async move {
            if self.run_in_doubt.get() == Some(client.run_number()) {
                return Ok(());
            }
            let sim = &client.sim;
            let config = self.config.clone();
            let queue = client.broker.queue_async(QUEUE, config).await?;
            let held = queue.topic().stats_async().await?.messages;
            let limit = self.limit;
            assert!(
                held <= limit + self.unconfirmed_acks.get(),
                "a queue for {limit} messages holds {held} between rounds"
            );
            let occupancy = Rc::new(Occupancy::new(limit, held));
            let count = limit / 2 + 1;
            let mut methods = [Method::Send; PRODUCERS as usize];
            // If producers wait, the consumer must make room for all that they send.
            let mut to_ack = held + PRODUCERS * count - sim.rng().u64(..=limit);
            if !sim.one_in(3) {
                let choices = [Method::TrySend, Method::TrySend, Method::Transaction];
                methods.fill_with(|| sim.pick(&choices));
                to_ack = sim.pick(&[0, held / 2, held]);
            }
            let producers = methods.map(|it| self.start_producer(client, &occupancy, it, count));
            let consumer = self.consume(&queue, &occupancy, to_ack);
            let (produced, consumed) = join(join_all(producers), consumer).await;
            produced
                .into_iter()
                .chain([consumed])
                .collect::<Result<()>>()?;

            let held = queue.topic().stats_async().await?.messages;
            assert_eq!(held, occupancy.at_least(), "the queue's count is wrong");
            if held == limit {
                sim.record("a queue filled exactly to its limit");
            }
            Ok(())
        })
    }
}

impl Occupancy {
    fn new(limit: u64, held: u64) -> Self {
        Self {
            limit,
            confirmed: Cell::new(held),
            acks_sent: Cell::new(0),
            claimed: Cell::new(held),
            released: Cell::new(0),
        }
    }

    /// A consumer can ack a message before its producer has seen the confirm.
    fn at_least(&self) -> u64 {
        self.confirmed.get().saturating_sub(self.acks_sent.get())
    }

    fn claim(&self, size: u64) -> Claim<'_> {
        self.claimed.update(|count| count + size);
        Claim {
            occupancy: self,
            size,
            released_before: self.released.get(),
        }
    }

    fn release(&self, size: u64) {
        self.released.update(|count| count + size);
    }

    fn confirm(&self) {
        self.confirmed.update(|count| count + 1);
        let held = self.at_least();
        let limit = self.limit;
        assert!(held <= limit, "a queue for {limit} messages holds {held}");
    }
}

impl Claim<'_> {
    /// Checks that the queue can have been full at some moment since the claim was made. Any error
    /// but `Full` is returned.
    fn check_refusal(self, client: &Client, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::Full {
            return Err(error);
        }
        let occupancy = self.occupancy;
        // The memory budget refuses with the same kind of error.
        let reason = error.to_string();
        if reason.contains("maxMessages") || reason.contains("maxBytes") {
            let at_most = occupancy.claimed.get() - self.released_before - self.size;
            assert!(
                at_most >= occupancy.limit,
                "a queue that held at most {at_most} messages said: {error}"
            );
            client.sim.record("a publish refused by a full queue");
        }
        occupancy.release(self.size);
        Ok(())
    }
}

/// Sends `count` messages, or stops at the first that is refused.
async fn send(client: &Client, occupancy: &Occupancy, method: Method, count: u64) -> Result<()> {
    let queue = client.broker.open_queue(QUEUE)?;
    let mut confirms = Vec::new();
    let mut outcome = Ok(());
    for _ in 0..count {
        let claim = occupancy.claim(1);
        match admit(client, &queue, method).await {
            Ok(confirm) => confirms.push(confirm),
            Err(error) if method == Method::Send => outcome = Err(error),
            Err(error) => {
                outcome = claim.check_refusal(client, error);
                break;
            }
        }
    }
    for confirm in confirms {
        outcome = outcome.and(confirm.await.map(|_| occupancy.confirm()));
    }
    outcome
}

/// A client on another shard than the queue's first partition can only use borrowed capacity. If it
/// does not have to wait at all, that was left over from an earlier loan.
async fn admit(client: &Client, queue: &Queue, method: Method) -> Result<Confirm<Published>> {
    let producer = queue.producer();
    let message = message(client.sim.next_id());
    let mut admitting = pin!(async {
        match method {
            Method::Send => producer.send_async(message).await,
            _ => producer.try_send_async(message).await,
        }
    });
    let record = |event| client.record_if_remote(queue.topic(), 0, event);
    match admitting.as_mut().now_or_never() {
        Some(outcome) => outcome.inspect(|_| record("a publish on the surplus of a loan")),
        None => admitting
            .await
            .inspect(|_| record("a publish on a new loan")),
    }
}

async fn transact(client: &Client, occupancy: &Occupancy) -> Result<()> {
    let transaction = Transaction::new().publish(QUEUE, message(client.sim.next_id()));
    let claim = occupancy.claim(TRANSACTION_CLAIM);
    if let Err(error) = client.broker.transact_async(transaction).await {
        return claim.check_refusal(client, error);
    }
    occupancy.release(TRANSACTION_CLAIM - 1);
    occupancy.confirm();
    client.sim.record("a transaction into a queue with a limit");
    Ok(())
}
