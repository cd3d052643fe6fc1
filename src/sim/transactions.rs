//! Transactions under faults. Tokens go round a ring of queues: each step acks one, publishes it to
//! the next queue and writes a line in each of two books. If any step were half done, a token would
//! be lost or doubled, or a book wrong.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use super::clients::Clients;
use crate::model::error::{ErrorKind, Result};
use crate::{
    CheckBack, Durability, LeaseOptions, Message, Position, Queue, QueueConfig, TopicConfig,
    Transaction, TransactionState, TransactionStatus,
};

const RING: [&str; 2] = ["ring-0", "ring-1"];
const BOOKS: [&str; 2] = ["book-0", "book-1"];
const IN_DOUBT: &str = "in-doubt";
const TOKENS: u8 = 3;

/// A token, and how many steps it has taken.
type Step = (u8, u64);

/// What clients have been told.
#[derive(Clone, Default)]
pub struct Promises {
    is_minted: bool,
    attempts: u64,
    committed: BTreeSet<u64>,
    /// Those that failed on a receipt, or were rolled back.
    void: BTreeSet<u64>,
    /// The producer's own database: what each prepared transaction is to come to.
    intents: BTreeMap<u64, bool>,
    prepared: BTreeSet<u64>,
}

impl Promises {
    /// A backup may hold what was begun after it was asked for.
    pub fn allow_for(&mut self, later: &Self) {
        (self.attempts, self.intents) = (later.attempts, later.intents.clone());
    }
}

fn encode((token, steps): Step, attempt: u64) -> Message {
    Message::new(format!("{token} {steps} {attempt}")).ordering_key([token])
}

fn decode(body: &[u8]) -> (Step, u64) {
    let numbers = Vec::from_iter(
        str::from_utf8(body)
            .unwrap()
            .split(' ')
            .map(|it| it.parse::<u64>().unwrap()),
    );
    ((numbers[0] as u8, numbers[1]), numbers[2])
}

impl Clients {
    fn promises<T>(&self, change: impl FnOnce(&mut Promises) -> T) -> T {
        change(&mut self.history.borrow_mut().transactions)
    }

    pub async fn start_transacting(self: &Rc<Self>) {
        while self.excuse(self.mint().await).is_none() {
            self.sim.pause(50_000).await;
        }
        self.keep(async |this| this.answer_check_back().await);
        for at in (0..RING.len()).chain([0]).filter(|_| !self.is_draining) {
            self.keep(async move |this| {
                this.step(at).await.or_else(|it| {
                    if it.kind() == ErrorKind::Full {
                        Ok(())
                    } else {
                        Err(it)
                    }
                })
            });
        }
    }

    /// Makes the queues and books, and the tokens once and for all.
    async fn mint(&self) -> Result<()> {
        let unlimited = QueueConfig::default()
            .max_attempts(None)
            .lease(Duration::from_millis(60));
        for (at, durability) in [Durability::Fsync, Durability::Write]
            .into_iter()
            .enumerate()
        {
            self.broker
                .queue_async(
                    RING[at],
                    unlimited.clone().durability(durability).partitions(2),
                )
                .await?;
            let book = TopicConfig::stream()
                .max_age(None)
                .durability(durability)
                .dedupe_window(Duration::ZERO);
            self.broker.topic_async(BOOKS[at], book).await?;
        }
        self.broker.queue_async(IN_DOUBT, unlimited).await?;
        if !self.promises(|it| it.is_minted) && self.read_book(BOOKS[0]).await?.is_empty() {
            let mint =
                |transaction: Transaction, token| with_step(transaction, RING[0], (token, 0), 0);
            self.broker
                .transact_async((0..TOKENS).fold(Transaction::new().id("mint"), mint))
                .await?;
        }
        self.promises(|it| it.is_minted = true);
        Ok(())
    }

    async fn step(&self, at: usize) -> Result<()> {
        self.sim.pause(60_000).await;
        let delivery = self
            .broker
            .open_queue(RING[at])?
            .consumer()?
            .lease_async(LeaseOptions::new(1))
            .await?
            .remove(0);
        let ((token, steps), _) = decode(delivery.body());
        let attempt = self.promises(|it| {
            it.attempts += 1;
            it.attempts
        });
        let acked = Transaction::new().ack(RING[at], delivery.into_receipt());
        let transaction = with_step(
            acked,
            RING[(at + 1) % RING.len()],
            (token, steps + 1),
            attempt,
        );
        // Some outlast their lease.
        self.sim
            .pause(self.sim.pick(&[100, 100, 100, 150_000]))
            .await;
        let outcome = match self.sim.pick(&[0, 1, 2]) {
            0 => self.broker.transact_async(transaction).await,
            1 => {
                self.transact_twice(transaction.id(attempt.to_string()))
                    .await
            }
            _ => {
                self.prepare_and_decide(transaction.id(attempt.to_string()), attempt)
                    .await
            }
        };
        match outcome {
            Ok(status) => self.note_status(attempt, &status),
            Err(error) if error.kind() == ErrorKind::Stale => {
                self.promises(|it| it.void.insert(attempt));
                self.sim.note("a transaction with a stale receipt");
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn transact_twice(&self, transaction: Transaction) -> Result<TransactionStatus> {
        let (one, other) = (
            self.broker.transact_async(transaction.clone()),
            self.broker.transact_async(transaction),
        );
        match futures_util::future::join(one, other).await {
            (Ok(one), Ok(other)) => {
                assert!(
                    one.results == other.results && one.duplicate != other.duplicate,
                    "{one:?} is not {other:?}"
                );
                Ok(one)
            }
            (Err(error), other) if error.kind() == ErrorKind::Stale => other,
            (one, other) => one.or_else(|error| other.map_err(|_| error)),
        }
    }

    async fn prepare_and_decide(
        &self,
        transaction: Transaction,
        attempt: u64,
    ) -> Result<TransactionStatus> {
        let check_back = CheckBack::default()
            .queue(IN_DOUBT)
            .timeout(Duration::from_millis(100));
        self.promises(|it| it.intents.insert(attempt, !self.sim.one_in(3)));
        let status = self.broker.prepare_async(transaction, check_back).await?;
        self.promises(|it| it.prepared.insert(attempt));
        if self.sim.one_in(3) {
            Ok(status)
        } else {
            self.decide(attempt).await
        }
    }

    async fn decide(&self, attempt: u64) -> Result<TransactionStatus> {
        match self.promises(|it| it.intents[&attempt]) {
            true => self.broker.commit_async(&attempt.to_string()).await,
            false => self.broker.rollback_async(&attempt.to_string()).await,
        }
    }

    fn note_status(&self, attempt: u64, status: &TransactionStatus) {
        match status.state {
            TransactionState::Committed => {
                assert!(
                    status.results.len() == 3 && status.results.iter().all(Option::is_some),
                    "{status:?}"
                );
                self.promises(|it| it.committed.insert(attempt));
                self.sim.note("a committed transaction");
            }
            TransactionState::RolledBack => _ = self.promises(|it| it.void.insert(attempt)),
            TransactionState::Prepared => {}
        }
    }

    async fn answer_check_back(&self) -> Result<()> {
        let question = self
            .broker
            .open_queue(IN_DOUBT)?
            .consumer()?
            .recv_async()
            .await?;
        let asked: TransactionStatus = serde_json::from_slice(question.body()).unwrap();
        let attempt = asked.id.unwrap().parse().unwrap();
        match self.decide(attempt).await {
            Ok(status) => self.note_status(attempt, &status),
            // A jump of the clock has had it forgotten. The books will show whether it ended as it
            // should.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        self.sim.note("an answered check-back");
        question.ack()?.await
    }

    async fn read_book(&self, name: &str) -> Result<Vec<(Step, u64)>> {
        let (book, mut from, mut lines) = (
            self.broker.open_topic(name)?,
            Position::Earliest,
            Vec::new(),
        );
        while let page = book.read_async(0, from, 1000).await?
            && !page.messages.is_empty()
        {
            lines.extend(page.messages.iter().map(|line| decode(line.body())));
            from = Position::Offset(page.next_offset);
        }
        lines.sort_unstable();
        Ok(lines)
    }

    async fn tokens_in(&self, queue: Queue) -> Result<Vec<(Step, u64)>> {
        let unsettled = queue.peek_async(Default::default(), 1000).await?.messages;
        // A lease that is still pinned would never run out.
        while queue.stats_async().await?.in_flight > 0 {
            self.sim.pause(50_000).await;
        }
        Ok(unsettled.iter().map(|token| decode(token.body())).collect())
    }

    /// Waits until nothing is in doubt, and checks that each step is everywhere or nowhere.
    pub async fn audit_books(&self) -> Result<()> {
        let mut quiet_looks = 0;
        while quiet_looks < 3 {
            self.sim.pause(50_000).await;
            let in_doubt = self.broker.prepared_transactions_async("", 1).await?.len() as u64;
            quiet_looks =
                if in_doubt + self.broker.open_queue(IN_DOUBT)?.stats_async().await?.lag == 0 {
                    quiet_looks + 1
                } else {
                    0
                };
        }
        let lines = self.read_book(BOOKS[0]).await?;
        assert_eq!(lines, self.read_book(BOOKS[1]).await?, "the books differ");
        let mut newest = Vec::new();
        for of_token in lines.chunk_by(|one, next| one.0.0 == next.0.0) {
            assert!(
                (0..)
                    .zip(of_token)
                    .all(|(count, ((_, steps), _))| count == *steps),
                "a step is missing or doubled: {of_token:?}"
            );
            newest.extend(of_token.last().copied());
        }
        let mut held = Vec::new();
        for name in RING {
            held.extend(self.tokens_in(self.broker.open_queue(name)?).await?);
        }
        held.sort_unstable();
        assert!(
            held == newest && held.len() == usize::from(TOKENS),
            "the ring has {held:?}, and the books end in {newest:?}"
        );
        let written = BTreeSet::from_iter(lines.iter().map(|(_, attempt)| *attempt));
        self.promises(
            |Promises {
                 committed,
                 void,
                 intents,
                 prepared,
                 ..
             }| {
                assert!(
                    committed.is_subset(&written),
                    "a committed transaction is gone"
                );
                assert!(
                    void.is_disjoint(&written),
                    "a transaction that came to nothing is there"
                );
                assert!(
                    prepared
                        .iter()
                        .all(|it| intents[it] == written.contains(it)),
                    "a prepared transaction went astray"
                );
            },
        );
        Ok(())
    }
}

fn with_step(transaction: Transaction, queue: &str, step: Step, attempt: u64) -> Transaction {
    [queue, BOOKS[0], BOOKS[1]]
        .into_iter()
        .fold(transaction, |it, topic| {
            it.publish(topic, encode(step, attempt))
        })
}
