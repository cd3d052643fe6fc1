//! A transactional producer that writes to two queues, and commits, aborts or abandons each
//! transaction.
//!
//! A group sees nothing of a transaction until it commits, and then all of it, also after any crash.
//! One that is open outlasts a crash until its timeout, and a producer that has been replaced can
//! change nothing.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use super::numbered::{message, number_of};
use super::{Round, Scenario, queue_config};
use crate::broker::LogBatch;
use crate::broker::transactions::producers::TransactionalId;
use crate::model::message::{Numbering, ProducerEpoch};
use crate::model::packed::Packing;
use crate::model::time::WallTime;
use crate::sim::client::Client;
use crate::sim::executor::Sim;
use crate::sim::workloads::reading::peek_all;
use crate::{ErrorKind, Queue, Result};

const QUEUES: [&str; 2] = ["debits", "credits"];

pub struct Producers {
    partitions: u32,
    timeout_ms: u64,
    /// The last transaction. Those before it have been checked and purged.
    numbers: RefCell<BTreeSet<u64>>,
    state: Cell<State>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// It will never commit.
    Doomed,
    /// All of its messages are confirmed.
    Written(ProducerEpoch),
    Committing(ProducerEpoch),
    Committed,
    /// It has been checked, and may have been purged in part.
    Checked,
}

/// `None` if the producer has been fenced off.
fn unless_fenced<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Stale => Ok(None),
        outcome => outcome.map(Some),
    }
}

async fn visible(queues: &[Queue]) -> Result<BTreeSet<u64>> {
    let mut numbers = BTreeSet::new();
    for queue in queues {
        for message in peek_all(queue).await? {
            assert!(
                numbers.insert(number_of(&message)),
                "a message is there twice"
            );
        }
    }
    Ok(numbers)
}

async fn append(queue: &Queue, partition: u32, number: u64, producer: ProducerEpoch) -> Result<()> {
    let mut packed = Vec::new();
    Packing::of(&message(number), WallTime::default)?.write_to(&mut packed);
    let batch = LogBatch {
        packed,
        count: 1,
        compressed: None,
        numbering: Numbering::InTransaction(producer),
    };
    queue
        .topic()
        .append(partition, batch)
        .await?
        .await
        .map(drop)
}

impl Producers {
    pub fn new(sim: &Sim) -> Self {
        Self {
            partitions: sim.pick(&[1, 3]),
            timeout_ms: sim.pick(&[40, 60_000]),
            numbers: RefCell::default(),
            state: Cell::new(State::Checked),
        }
    }

    async fn commit(
        &self,
        client: &Client,
        id: &TransactionalId,
        producer: ProducerEpoch,
    ) -> Result<()> {
        self.state.set(State::Committing(producer));
        match unless_fenced(id.end(producer, true).await)? {
            Some(()) => {
                self.state.set(State::Committed);
                client.sim.record("a producer's commit");
            }
            None => {
                self.state.set(State::Doomed);
                client.sim.record("a producer's transaction that timed out");
            }
        }
        Ok(())
    }

    /// Settles what the last round has left, and starts a new producer on empty queues.
    async fn restart(
        &self,
        client: &Client,
        id: &TransactionalId,
        queues: &[Queue],
    ) -> Result<ProducerEpoch> {
        let mut replaced = None;
        match self.state.get() {
            State::Committing(producer) => self.commit(client, id, producer).await?,
            State::Written(producer) if client.sim.rng().bool() => {
                client
                    .sim
                    .record("a producer's transaction that was taken up again");
                self.commit(client, id, producer).await?;
            }
            State::Written(producer) => {
                replaced = Some(producer);
                self.state.set(State::Doomed);
            }
            _ => {}
        }
        let producer = id.start(self.timeout_ms, None).await?;
        if let Some(old) = replaced {
            let written = unless_fenced(append(&queues[0], 0, 0, old).await)?;
            let ended = unless_fenced(id.end(old, true).await)?;
            assert!(
                written.or(ended).is_none(),
                "a replaced producer is not fenced off"
            );
        }
        let found = visible(queues).await?;
        match self.state.replace(State::Checked) {
            State::Committed => assert_eq!(found, *self.numbers.borrow(), "a commit is not whole"),
            State::Checked => assert!(found.is_subset(&self.numbers.borrow())),
            _ => assert!(found.is_empty(), "an aborted message is visible"),
        }
        for queue in queues {
            queue.purge_async().await?;
        }
        Ok(producer)
    }

    async fn write(
        &self,
        client: &Client,
        id: &TransactionalId,
        producer: ProducerEpoch,
        queues: &[Queue],
    ) -> Result<()> {
        self.state.set(State::Doomed);
        self.numbers.take();
        let count = client.sim.rng().u32(1..6);
        for _ in 0..count {
            let queue = &queues[client.sim.rng().usize(..queues.len())];
            let partition = client.sim.rng().u32(..self.partitions);
            let number = client.sim.next_id();
            id.enlist(producer, &[(queue.topic().clone(), partition)])
                .await?;
            self.numbers.borrow_mut().insert(number);
            append(queue, partition, number, producer).await?;
        }
        self.state.set(State::Written(producer));
        Ok(())
    }
}

impl Scenario for Producers {
    fn round<'a>(&'a self, client: &'a Client) -> Round<'a> {
        Box::pin(async move {
            let mut queues = Vec::new();
            for name in QUEUES {
                queues.push(
                    client
                        .broker
                        .queue_async(name, queue_config(self.partitions))
                        .await?,
                );
            }
            let id = TransactionalId::open(&client.broker, "transfers").await?;
            let producer = self.restart(client, &id, &queues).await?;
            if unless_fenced(self.write(client, &id, producer, &queues).await)?.is_none() {
                return Ok(());
            }
            for queue in &queues {
                let leased = queue.consumer()?.try_recv_async().await?;
                assert!(leased.is_none(), "an undecided message is delivered");
            }
            match client.sim.pick(&["commit", "abort", "abandon"]) {
                "commit" => self.commit(client, &id, producer).await,
                "abort" => {
                    self.state.set(State::Doomed);
                    unless_fenced(id.end(producer, false).await).map(drop)
                }
                _ => Ok(()),
            }
        })
    }
}
