//! Brokers to test, and short ways to say common things to them.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tolva::{
    Broker, BrokerBuilder, Consumer, Cursor, Delivery, ErrorKind, Group, LeaseOptions, Message,
    Nack, Producer, Queue, QueueConfig, Result, StoredMessage,
};

/// How long something that must happen may take before its test fails.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// A span that tests wait out.
pub const MOMENT: Duration = Duration::from_millis(40);
/// A span that no test outlasts.
pub const HOUR: Duration = Duration::from_secs(3600);

pub fn builder() -> BrokerBuilder {
    crate::log::listen();
    Broker::builder()
}

/// A broker with no data directory.
pub fn broker() -> Broker {
    builder().open().unwrap()
}

/// A queue named `jobs` in a broker of its own, with a producer and a consumer.
pub fn jobs(config: QueueConfig) -> (Queue, Producer, Consumer) {
    jobs_in(&broker(), config)
}

pub fn jobs_in(broker: &Broker, config: QueueConfig) -> (Queue, Producer, Consumer) {
    let queue = broker.queue("jobs", config).unwrap();
    (queue.clone(), queue.producer(), queue.consumer().unwrap())
}

/// A data directory that brokers can be started on, one after another.
pub struct Data(TempDir);

impl Data {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn builder(&self) -> BrokerBuilder {
        builder().data_dir(self.0.path()).journal_bytes(256 << 10)
    }

    pub fn open(&self) -> Broker {
        self.builder().open().unwrap()
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn files(&self, extension: &str) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(self.path()).unwrap();
        let paths = entries.map(|entry| entry.unwrap().path());
        let is_wanted = |path: &PathBuf| path.extension().is_some_and(|it| it == extension);
        paths.filter(is_wanted).collect()
    }

    pub fn segments(&self) -> Vec<PathBuf> {
        self.files("segment")
    }

    pub fn segment_files(&self) -> usize {
        self.segments().len()
    }

    pub fn catalog_bytes(&self) -> u64 {
        self.0.path().join("catalog").metadata().unwrap().len()
    }

    pub fn restart(&self, broker: Broker) -> Broker {
        broker.close().unwrap();
        self.open()
    }
}

/// Publishes in order, and waits for every confirm.
#[track_caller]
pub fn publish(producer: &Producer, messages: impl IntoIterator<Item = Message>) {
    let confirms = Vec::from_iter(
        messages
            .into_iter()
            .map(|it| producer.send_timeout(it, PATIENCE).unwrap()),
    );
    for confirm in confirms {
        confirm.wait_timeout(PATIENCE).unwrap();
    }
}

/// Messages whose bodies are the numbers from 0.
pub fn numbered(count: usize) -> impl Iterator<Item = Message> {
    (0..count).map(|number| Message::new(number.to_string()))
}

/// The bodies of [`numbered`] messages.
pub fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

pub fn text(message: &StoredMessage) -> String {
    String::from_utf8_lossy(message.body()).into_owned()
}

pub fn texts(messages: &[StoredMessage]) -> Vec<String> {
    messages.iter().map(text).collect()
}

#[track_caller]
pub fn next(consumer: &Consumer) -> Delivery {
    consumer
        .recv_timeout(PATIENCE)
        .unwrap()
        .expect("a message is delivered")
}

#[track_caller]
pub fn assert_nothing_goes_out(consumer: &Consumer) {
    let delivery = consumer.try_recv().unwrap();
    assert!(
        delivery.is_none(),
        "{:?} was delivered",
        delivery.map(|it| text(&it))
    );
}

#[track_caller]
pub fn ack(delivery: Delivery) {
    delivery.ack().unwrap().wait().unwrap();
}

#[track_caller]
pub fn nack(delivery: Delivery, nack: Nack) {
    delivery.nack_with(nack).unwrap().wait().unwrap();
}

/// Leases and acks all that can go out, and returns the bodies in order.
#[track_caller]
pub fn drain(consumer: &Consumer) -> Vec<String> {
    let mut bodies = Vec::new();
    loop {
        let deliveries = consumer.try_lease(LeaseOptions::new(1000)).unwrap();
        if deliveries.is_empty() {
            return bodies;
        }
        bodies.extend(deliveries.iter().map(|it| text(it)));
        let confirms = Vec::from_iter(deliveries.into_iter().map(|it| it.ack().unwrap()));
        confirms.iter().for_each(|confirm| confirm.wait().unwrap());
    }
}

/// Gives up on the next `count` messages, and waits until they have left the group.
#[track_caller]
pub fn fail(group: &Group, count: usize) {
    let consumer = group.consumer().unwrap();
    (0..count).for_each(|_| nack(next(&consumer), Nack::permanent()));
    eventually(|| group.stats().unwrap().moving == 0);
}

#[track_caller]
pub fn dead_letters(group: &Group) -> Vec<StoredMessage> {
    group
        .dead_letters(Cursor::default(), 1000)
        .unwrap()
        .messages
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "the condition never held");
        thread::sleep(Duration::from_millis(2));
    }
}

/// Checks that a call failed with `kind`, and that its message has `words`.
#[track_caller]
pub fn assert_fails<T: Debug>(outcome: Result<T>, kind: ErrorKind, words: &str) {
    let error = outcome.unwrap_err();
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "{error:?}"
    );
}
