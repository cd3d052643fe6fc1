//! Transactions that pass tokens back and forth between two queues.
//!
//! Each transaction acks a token, publishes it to the other queue, and appends the same entry to
//! two audit logs. If one were applied in part, a token would be lost or duplicated, or a log
//! wrong.

use std::cell::RefMut;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join;

use super::reading::{peek_all, read_all};
use crate::sim::client::{Client, Phase};
use crate::{
    CheckBack, Durability, ErrorKind, LeaseOptions, Message, QueueConfig, Result, StoredMessage,
    TopicConfig, Transaction, TransactionState, TransactionStatus,
};

const QUEUES: [&str; 2] = ["tokens-0", "tokens-1"];
const LOGS: [&str; 2] = ["audit-0", "audit-1"];
const CHECK_BACKS: &str = "check-backs";
const TOKENS: u64 = 3;

/// The body of a token in a queue, and of an entry in a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    token: u64,
    /// How many times the token has been passed on.
    hops: u64,
    /// The number of the transaction that wrote it.
    transaction: u64,
}

#[derive(Clone, Default)]
pub struct TransactionHistory {
    has_tokens: bool,
    last_number: u64,
    committed: BTreeSet<u64>,
    /// Those that failed on a stale receipt, or were rolled back.
    aborted: BTreeSet<u64>,
    /// Stands for the producer's own database: whether each prepared transaction is to commit.
    decisions: BTreeMap<u64, bool>,
    prepared: BTreeSet<u64>,
}

impl Entry {
    fn of(message: &StoredMessage) -> Self {
        let [token, hops, transaction] = serde_json::from_slice(message.body()).unwrap();
        Self {
            token,
            hops,
            transaction,
        }
    }

    /// Has `transaction` publish it to `queue` and to both logs.
    fn add_to(self, transaction: Transaction, queue: &str) -> Transaction {
        let body = format!("{:?}", [self.token, self.hops, self.transaction]);
        let message = Message::new(body).ordering_key([self.token as u8]);
        transaction
            .publish(queue, message.clone())
            .publish(LOGS[0], message.clone())
            .publish(LOGS[1], message)
    }
}

impl TransactionHistory {
    /// A backup may hold a transaction that began after the backup was requested.
    pub fn end_with_backup(&mut self, later: &Self) {
        self.last_number = later.last_number;
        self.decisions = later.decisions.clone();
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn check_outcomes(&self, logged: &BTreeSet<u64>) {
        assert!(
            self.committed.is_subset(logged),
            "a committed transaction is gone"
        );
        assert!(
            self.aborted.is_disjoint(logged),
            "an aborted transaction was applied"
        );
        for number in &self.prepared {
            assert_eq!(
                logged.contains(number),
                self.decisions[number],
                "prepared transaction {number} did not end as was decided"
            );
        }
    }
}

fn history(client: &Client) -> RefMut<'_, TransactionHistory> {
    RefMut::map(client.history.borrow_mut(), |it| &mut it.transactions)
}

pub async fn start(client: &Client) {
    client.retry(declare).await;
    client.spawn_loop(answer_check_back);
    if client.phase() == Phase::Drain {
        return;
    }
    for source in [0, 1, 0] {
        client.spawn_loop(async move |client| match pass_token(client, source).await {
            Err(error) if error.kind() == ErrorKind::Full => Ok(()),
            outcome => outcome,
        });
    }
}

/// Creates the queues and the logs, and in the first run the tokens.
async fn declare(client: &Client) -> Result<()> {
    let broker = &client.broker;
    let queue = QueueConfig::default()
        .max_attempts(None)
        .lease(Duration::from_millis(60));
    let log = TopicConfig::stream()
        .max_age(None)
        .dedupe_window(Duration::ZERO);
    for (index, durability) in [(0, Durability::Fsync), (1, Durability::Write)] {
        let queue = queue.clone().durability(durability).partitions(2);
        broker.queue_async(QUEUES[index], queue).await?;
        let log = log.clone().durability(durability);
        broker.topic_async(LOGS[index], log).await?;
    }
    broker.queue_async(CHECK_BACKS, queue).await?;
    if !history(client).has_tokens && read_log(client, LOGS[0]).await?.is_empty() {
        let mut transaction = Transaction::new().id("create-tokens");
        for token in 0..TOKENS {
            let entry = Entry {
                token,
                hops: 0,
                transaction: 0,
            };
            transaction = entry.add_to(transaction, QUEUES[0]);
        }
        broker.transact_async(transaction).await?;
    }
    history(client).has_tokens = true;
    Ok(())
}

async fn pass_token(client: &Client, source: usize) -> Result<()> {
    let sim = &client.sim;
    sim.sleep_up_to(60_000).await;
    let queue = client.broker.open_queue(QUEUES[source])?;
    let consumer = queue.consumer()?;
    let delivery = consumer.lease_async(LeaseOptions::new(1)).await?.remove(0);
    let received = Entry::of(&delivery);
    let partition = delivery.partition();
    let number = history(client).next_number();
    let entry = Entry {
        hops: received.hops + 1,
        transaction: number,
        ..received
    };
    let transaction = Transaction::new().ack(QUEUES[source], delivery.into_receipt());
    let transaction = entry.add_to(transaction, QUEUES[1 - source]);
    // Some outlast their lease.
    sim.sleep_up_to(sim.pick(&[100, 100, 100, 150_000])).await;
    let outcome = match sim.pick(&[0, 1, 2]) {
        0 => client.broker.transact_async(transaction).await,
        1 => transact_twice(client, transaction.id(number.to_string())).await,
        _ => prepare_and_decide(client, transaction.id(number.to_string()), number).await,
    };
    match outcome {
        Ok(status) => {
            client.record_if_remote(queue.topic(), partition, "a cross-shard transaction");
            record_status(client, number, &status);
        }
        Err(error) if error.kind() == ErrorKind::Stale => {
            history(client).aborted.insert(number);
            sim.record("a transaction with a stale receipt");
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

/// Sends a transaction twice at once. Exactly one of the two must be reported as a duplicate.
async fn transact_twice(client: &Client, transaction: Transaction) -> Result<TransactionStatus> {
    let one = client.broker.transact_async(transaction.clone());
    let other = client.broker.transact_async(transaction);
    match join(one, other).await {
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

/// Some transactions are left for the check-back to decide.
async fn prepare_and_decide(
    client: &Client,
    transaction: Transaction,
    number: u64,
) -> Result<TransactionStatus> {
    let check_back = CheckBack::default()
        .queue(CHECK_BACKS)
        .timeout(Duration::from_millis(100));
    let commits = !client.sim.one_in(3);
    history(client).decisions.insert(number, commits);
    let status = client.broker.prepare_async(transaction, check_back).await?;
    history(client).prepared.insert(number);
    if client.sim.one_in(3) {
        return Ok(status);
    }
    decide(client, number).await
}

async fn decide(client: &Client, number: u64) -> Result<TransactionStatus> {
    let commits = history(client).decisions[&number];
    if commits {
        client.broker.commit_async(&number.to_string()).await
    } else {
        client.broker.rollback_async(&number.to_string()).await
    }
}

fn record_status(client: &Client, number: u64, status: &TransactionStatus) {
    match status.state {
        TransactionState::Committed => {
            assert!(
                status.results.len() == 3 && status.results.iter().all(Option::is_some),
                "{status:?}"
            );
            history(client).committed.insert(number);
            client.sim.record("a committed transaction");
        }
        TransactionState::RolledBack => {
            history(client).aborted.insert(number);
        }
        TransactionState::Prepared => {}
    }
}

async fn answer_check_back(client: &Client) -> Result<()> {
    let consumer = client.broker.open_queue(CHECK_BACKS)?.consumer()?;
    let check_back = consumer.recv_async().await?;
    let in_doubt: TransactionStatus = serde_json::from_slice(check_back.body()).unwrap();
    let number = in_doubt.id.unwrap().parse().unwrap();
    match decide(client, number).await {
        Ok(status) => record_status(client, number, &status),
        // Its record has expired after a jump of the clock. The logs will show how it ended.
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    client.sim.record("an answered check-back");
    check_back.ack()?.await
}

/// Returns the entries in order of token and hops.
async fn read_log(client: &Client, name: &str) -> Result<Vec<Entry>> {
    let messages = read_all(&client.broker.open_topic(name)?, 0).await?;
    let mut entries = Vec::from_iter(messages.iter().map(Entry::of));
    entries.sort_unstable();
    Ok(entries)
}

/// Returns the tokens of both queues, in order.
async fn queued_tokens(client: &Client) -> Result<Vec<Entry>> {
    let mut tokens = Vec::new();
    for name in QUEUES {
        let queue = client.broker.open_queue(name)?;
        tokens.extend(peek_all(&queue).await?.iter().map(Entry::of));
        // This hangs if a transaction that has ended still keeps a lease from running out.
        while queue.stats_async().await?.in_flight > 0 {
            client.sim.sleep_up_to(50_000).await;
        }
    }
    tokens.sort_unstable();
    Ok(tokens)
}

/// Waits until nothing is in doubt, and checks that each transaction is applied whole or not at
/// all.
pub async fn verify(client: &Client) -> Result<()> {
    let broker = &client.broker;
    let is_all_decided = async || {
        let in_doubt = broker.prepared_transactions_async("", 1).await?;
        let check_backs = broker.open_queue(CHECK_BACKS)?.stats_async().await?.lag;
        Ok(in_doubt.is_empty() && check_backs == 0)
    };
    client.wait_until_stable(is_all_decided).await?;
    let entries = read_log(client, LOGS[0]).await?;
    assert_eq!(entries, read_log(client, LOGS[1]).await?, "the logs differ");
    let mut newest = Vec::new();
    for of_token in entries.chunk_by(|one, next| one.token == next.token) {
        let hops = of_token.iter().map(|entry| entry.hops);
        assert!(
            hops.eq(0..of_token.len() as u64),
            "a hop is missing or duplicated: {of_token:?}"
        );
        newest.extend(of_token.last().copied());
    }
    let queued = queued_tokens(client).await?;
    assert!(
        queued == newest && queued.len() as u64 == TOKENS,
        "the queues have {queued:?}, and the logs end in {newest:?}"
    );
    let logged = entries.iter().map(|entry| entry.transaction).collect();
    history(client).check_outcomes(&logged);
    Ok(())
}
