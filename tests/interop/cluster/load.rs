//! The clients: a producer at a steady rate, two consumers, and transactions on two more queues.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tolva::client::{Client, Queue};
use tolva::{Cursor, ErrorKind, LeaseOptions, Message, QueueConfig, Result, Transaction};

use crate::checker::{Checker, KEYS};
use crate::nodes::{Nodes, wait_for};

const HALVES: [&str; 2] = ["left", "right"];

pub struct Load {
    state: Arc<State>,
    started: Instant,
    producer: JoinHandle<u64>,
    /// It gives each transaction's number, and whether it was confirmed.
    transactions: JoinHandle<BTreeMap<u64, bool>>,
    consumers: Vec<JoinHandle<()>>,
}

struct State {
    checker: Mutex<Checker>,
    is_producing: AtomicBool,
    is_consuming: AtomicBool,
}

fn message(number: u64) -> Message {
    let mut body = number.to_le_bytes().to_vec();
    body.resize(100, 0);
    Message::new(body).ordering_key((number % KEYS).to_le_bytes())
}

fn number_of(body: &[u8]) -> u64 {
    u64::from_le_bytes(*body.first_chunk().unwrap())
}

/// `None` for an error that a fault explains.
fn unless_faulty<T>(outcome: Result<T>) -> Option<T> {
    if let Err(error) = &outcome {
        let is_explained = matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::Stale);
        assert!(is_explained, "{:?}: {error}", error.kind());
    }
    outcome.ok()
}

impl Load {
    pub fn start(cluster: &Nodes, rate: u64) -> Self {
        let mut config = QueueConfig::default();
        config.topic = config.topic.partitions(4);
        config.group = (config.group.lease(Duration::from_secs(2))).max_attempts(None);
        let open = |name| cluster.client().queue(name, config.clone()).unwrap();
        let state = Arc::new(State {
            checker: Checker::new().into(),
            is_producing: true.into(),
            is_consuming: true.into(),
        });
        fn spawn<I: Send + 'static, T: Send + 'static>(
            state: &Arc<State>,
            input: I,
            work: impl FnOnce(&State, I) -> T + Send + 'static,
        ) -> JoinHandle<T> {
            let state = state.clone();
            thread::spawn(move || work(&state, input))
        }
        drop(HALVES.map(open));
        Self {
            started: Instant::now(),
            producer: spawn(&state, open("jobs"), move |state, jobs| {
                produce(state, &jobs, rate)
            }),
            transactions: spawn(&state, cluster.client(), transact),
            consumers: Vec::from_iter((0..2).map(|_| spawn(&state, open("jobs"), consume))),
            state,
        }
    }

    /// Stops the clients, and checks that nothing is missing.
    pub fn finish(self, cluster: &Nodes) {
        self.state.is_producing.store(false, Relaxed);
        let sent = self.producer.join().unwrap();
        let seconds = self.started.elapsed().as_secs_f64();
        let transactions = self.transactions.join().unwrap();
        let client = cluster.client();
        let jobs = client.open_queue("jobs").unwrap();
        wait_for("the queue to drain", || {
            let has_failed = self.consumers.iter().any(JoinHandle::is_finished);
            (has_failed || jobs.stats().unwrap().lag == 0).then_some(())
        });
        self.state.is_consuming.store(false, Relaxed);
        self.consumers.into_iter().for_each(|it| it.join().unwrap());

        let checker = self.state.checker.lock().unwrap();
        let in_doubt = checker.assert_none_lost(sent);
        let [left, right] = HALVES.map(|name| numbers_in(&client.open_queue(name).unwrap()));
        assert!(left == right, "a transaction is half done");
        let confirmed = Vec::from_iter(transactions.iter().filter(|(_, it)| **it));
        for (number, _) in &confirmed {
            assert!(left.contains(number), "transaction {number} is lost");
        }
        assert!(sent as usize > in_doubt && !confirmed.is_empty());
        println!(
            "in {seconds:.0} s: {sent} messages ({:.0} msg/s), {in_doubt} in doubt, {} delivered again; \
             {} transactions, {} in doubt",
            sent as f64 / seconds,
            checker.redeliveries,
            transactions.len(),
            transactions.len() - confirmed.len(),
        );
    }
}

/// After an outage it catches up with its schedule. Returns how many it has sent.
fn produce(state: &State, jobs: &Queue, rate: u64) -> u64 {
    let producer = jobs.producer();
    let started = Instant::now();
    let mut sent = 0;
    while state.is_producing.load(Relaxed) {
        thread::sleep(Duration::from_millis(5));
        let due = (started.elapsed().as_secs_f64() * rate as f64) as u64;
        let numbers = sent..due.min(sent + 5000);
        let confirms = Vec::from_iter(numbers.clone().map(|it| producer.send(message(it))));
        for (number, confirm) in numbers.clone().zip(confirms) {
            if unless_faulty(confirm.and_then(|it| it.wait())).is_none() {
                state.checker.lock().unwrap().note_in_doubt(number);
            }
        }
        sent = numbers.end;
    }
    sent
}

fn consume(state: &State, jobs: Queue) {
    let consumer = jobs.consumer().unwrap();
    while state.is_consuming.load(Relaxed) {
        let asked = state.checker.lock().unwrap().tick();
        let leasing = consumer.lease_timeout(LeaseOptions::new(1000), Duration::from_millis(200));
        let Some(deliveries) = unless_faulty(leasing) else {
            thread::sleep(Duration::from_millis(50));
            continue;
        };
        let numbers = Vec::from_iter(deliveries.iter().map(|it| number_of(it.body())));
        let mut checker = state.checker.lock().unwrap();
        numbers
            .iter()
            .for_each(|it| checker.note_delivered(*it, asked));
        drop(checker);
        let acks = Vec::from_iter(deliveries.into_iter().map(|it| it.ack()));
        for (number, ack) in numbers.into_iter().zip(acks) {
            if unless_faulty(ack.and_then(|it| it.wait())).is_some() {
                state.checker.lock().unwrap().note_acked(number);
            }
        }
    }
}

fn transact(state: &State, client: Client) -> BTreeMap<u64, bool> {
    let mut outcomes = BTreeMap::new();
    for number in (0..).take_while(|_| state.is_producing.load(Relaxed)) {
        thread::sleep(Duration::from_millis(10));
        let transaction = match number % 2 {
            0 => Transaction::new(),
            _ => Transaction::new().id(number.to_string()),
        };
        let publish = |transaction: Transaction, name| transaction.publish(name, message(number));
        let outcome = client.transact(HALVES.into_iter().fold(transaction, publish));
        outcomes.insert(number, unless_faulty(outcome).is_some());
    }
    outcomes
}

fn numbers_in(queue: &Queue) -> BTreeSet<u64> {
    let mut numbers = BTreeSet::new();
    let mut cursor = Some(Cursor::default());
    while let Some(from) = cursor {
        let page = queue.peek(from, 1000).unwrap();
        for message in &page.messages {
            assert!(
                numbers.insert(number_of(message.body())),
                "a transaction ran twice"
            );
        }
        cursor = page.next;
    }
    numbers
}
