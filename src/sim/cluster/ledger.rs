//! Clients that use any node which believes that it is the primary, even one that has been deposed,
//! and a record of all that they were told.
//!
//! It checks that:
//!
//! - nothing that was confirmed is lost, and no offset ever has two contents;
//! - nothing that was definitely refused appears;
//! - numbered messages are stored once and in order, however often they are sent;
//! - a transaction's two messages both appear, or neither does;
//! - no job is delivered after its ack was confirmed.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use super::{Cluster, TIMING};
use crate::cluster::within;
use crate::model::ids::Epoch;
use crate::sim::executor::Sim;
use crate::sim::workloads::reading::{peek_all, read_all};
use crate::{
    Broker, Durability, ErrorKind, LeaseOptions, Message, Position, QueueConfig, Result, Retention,
    StoredMessage, TopicConfig, Transaction,
};

const STREAMS: [&str; 2] = ["left", "right"];
const JOBS: &str = "jobs";
const SLOWDOWN_US: u64 = 800;

type Serial = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    stream: usize,
    partition: u32,
    offset: u64,
}

pub struct Ledger {
    sim: Sim,
    partitions: u32,
    max_body_bytes: usize,
    max_pause_us: u64,
    pub is_stopped: Cell<bool>,
    /// How many clients have not stopped yet.
    pub clients: Cell<usize>,
    told: RefCell<Told>,
}

#[derive(Default)]
struct Told {
    /// By a confirm or by a read.
    places: BTreeMap<Place, Serial>,
    refused: BTreeSet<Serial>,
    /// In the order of their numbers.
    numbered: Vec<Serial>,
    /// With whether each was confirmed.
    transactions: BTreeMap<Serial, bool>,
    confirmed_jobs: BTreeSet<Serial>,
    acks_sent: BTreeSet<Serial>,
    /// With the epoch that confirmed each.
    acks_confirmed: BTreeMap<Serial, Epoch>,
    /// With whether each must exist. One that is in doubt is left out.
    queues: BTreeMap<String, bool>,
}

fn serial_of(body: &[u8]) -> Serial {
    let serial = Serial::from_le_bytes(*body.first_chunk().expect("a body is cut short"));
    let is_whole = body[size_of::<Serial>()..]
        .iter()
        .all(|it| *it == serial as u8);
    assert!(is_whole, "the body of {serial} has changed");
    serial
}

impl Ledger {
    pub fn new(sim: &Sim) -> Rc<Self> {
        Rc::new(Self {
            sim: sim.clone(),
            partitions: sim.pick(&[1, 2, 3]),
            max_body_bytes: sim.pick(&[10, 2000, 30_000]),
            max_pause_us: sim.pick(&[20_000, 60_000, 200_000]),
            is_stopped: false.into(),
            clients: 0.into(),
            told: RefCell::default(),
        })
    }

    pub fn start(self: &Rc<Self>, cluster: &Rc<Cluster>) {
        self.spawn(cluster, Self::publish);
        self.spawn(cluster, Self::publish);
        self.spawn(cluster, Self::transact);
        self.spawn(cluster, Self::read);
        self.spawn(cluster, Self::publish_job);
        self.spawn(cluster, Self::work);
        self.spawn(cluster, Self::create_or_delete);
        let next = Cell::new(0);
        self.spawn(cluster, async move |this, broker| {
            this.publish_numbered(broker, &next).await
        });
    }

    /// Repeats `step`, each time on a random node that serves.
    fn spawn(
        self: &Rc<Self>,
        cluster: &Rc<Cluster>,
        step: impl AsyncFn(&Self, &Broker) -> Result<()> + 'static,
    ) {
        let this = self.clone();
        let cluster = cluster.clone();
        self.clients.update(|count| count + 1);
        crate::runtime::Host::spawn(
            &self.sim,
            Box::pin(async move {
                for steps in (0..).take_while(|_| !this.is_stopped.get()) {
                    // The load fades, so that a seed which runs for long does not cost much more.
                    let max_pause_us = this.max_pause_us + steps * SLOWDOWN_US;
                    this.sim.sleep_up_to(max_pause_us).await;
                    let serving = cluster.serving();
                    if serving.len() > 1 {
                        this.sim.record("two nodes that both serve");
                    }
                    let Some(running) = this.sim.rng().choice(serving) else {
                        continue;
                    };
                    let working = async {
                        this.declare(&running.broker).await?;
                        step(&this, &running.broker).await
                    };
                    // A client gives up on a node that hangs, and its call may still take effect.
                    if let Some(Err(error)) = within(&this.sim, 3 * TIMING.election, working).await
                    {
                        let expected = [
                            ErrorKind::OutcomeUnknown,
                            ErrorKind::DiskFull,
                            ErrorKind::Stale,
                        ];
                        let is_about_damage =
                            matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Full);
                        let has_failed = running.broker.shared().is_stopping();
                        assert!(
                            expected.contains(&error.kind()) || is_about_damage || has_failed,
                            "no fault explains this: {error}"
                        );
                    }
                }
                this.clients.update(|count| count - 1);
            }),
        );
    }

    pub async fn declare(&self, broker: &Broker) -> Result<()> {
        for (name, durability) in STREAMS
            .into_iter()
            .zip([Durability::Fsync, Durability::Write])
        {
            let mut config = TopicConfig::default().partitions(self.partitions);
            config.retention = Retention::Limits;
            config.max_age_ms = None;
            (broker.topic_async(name, config.durability(durability))).await?;
        }
        let mut config = QueueConfig::default();
        config.group = (config.group.lease(TIMING.election)).max_attempts(None);
        broker.queue_async(JOBS, config).await.map(drop)
    }

    fn message(&self, serial: Serial) -> Message {
        let length = (serial as usize).pow(2) % self.max_body_bytes;
        let mut body = serial.to_le_bytes().to_vec();
        body.resize(body.len() + length, serial as u8);
        Message::new(body)
    }

    fn note_place(&self, place: Place, serial: Serial) {
        let told = &mut *self.told.borrow_mut();
        let known = *told.places.entry(place).or_insert(serial);
        assert_eq!(known, serial, "{place:?} has had two contents");
        assert!(!told.refused.contains(&serial), "{serial} was refused");
    }

    fn note_read(&self, stream: usize, message: &StoredMessage) -> Serial {
        let place = Place {
            stream,
            partition: message.partition(),
            offset: message.offset(),
        };
        let serial = serial_of(message.body());
        self.note_place(place, serial);
        serial
    }

    async fn send(
        &self,
        broker: &Broker,
        stream: usize,
        serial: Serial,
        message: Message,
    ) -> Result<()> {
        let producer = broker.open_topic(STREAMS[stream])?.producer();
        let published = producer.publish_async(message).await?;
        let place = Place {
            stream,
            partition: published.partition,
            offset: published.offset,
        };
        self.note_place(place, serial);
        self.sim.record("a confirmed message");
        Ok(())
    }

    pub async fn publish(&self, broker: &Broker) -> Result<()> {
        let serial = self.sim.next_id();
        let stream = self.sim.pick(&[0, 1]);
        let outcome = self
            .send(broker, stream, serial, self.message(serial))
            .await;
        if (outcome.as_ref()).is_err_and(|error| error.kind() == ErrorKind::DiskFull) {
            self.sim.record("a refused message");
            self.told.borrow_mut().refused.insert(serial);
        }
        outcome
    }

    /// Sends the same message until it is confirmed.
    async fn publish_numbered(&self, broker: &Broker, next: &Cell<usize>) -> Result<()> {
        let number = next.get();
        let serial = {
            let numbered = &mut self.told.borrow_mut().numbered;
            if number < numbered.len() {
                self.sim.record("a resent message");
            }
            numbered.resize_with(number + 1, || self.sim.next_id());
            numbered[number]
        };
        let message = self.message(serial).partition(0).sequence(1, number as u64);
        self.send(broker, 0, serial, message).await?;
        next.set(number + 1);
        Ok(())
    }

    async fn transact(&self, broker: &Broker) -> Result<()> {
        let serial = self.sim.next_id();
        let publish =
            |transaction: Transaction, name| transaction.publish(name, self.message(serial));
        self.told.borrow_mut().transactions.insert(serial, false);
        (broker.transact_async(STREAMS.into_iter().fold(Transaction::new(), publish))).await?;
        self.told.borrow_mut().transactions.insert(serial, true);
        Ok(())
    }

    /// Reads the newest messages, which are those that might not have committed.
    async fn read(&self, broker: &Broker) -> Result<()> {
        let stream = self.sim.pick(&[0, 1]);
        let topic = broker.open_topic(STREAMS[stream])?;
        let partition = self.sim.rng().u32(..self.partitions);
        let end = topic.offsets_async().await?[partition as usize].end;
        let from = Position::Offset(end.saturating_sub(self.sim.pick(&[1, 3, 100])));
        for message in topic.read_async(partition, from, 10).await?.messages {
            self.note_read(stream, &message);
        }
        Ok(())
    }

    async fn publish_job(&self, broker: &Broker) -> Result<()> {
        let serial = self.sim.next_id();
        let producer = broker.open_queue(JOBS)?.producer();
        producer.publish_async(self.message(serial)).await?;
        self.told.borrow_mut().confirmed_jobs.insert(serial);
        Ok(())
    }

    async fn work(&self, broker: &Broker) -> Result<()> {
        let consumer = broker.open_queue(JOBS)?.consumer()?;
        let leasing = consumer.lease_async(LeaseOptions::new(2));
        let deliveries = within(&self.sim, Duration::from_millis(20), leasing).await;
        for delivery in deliveries.transpose()?.unwrap_or_default() {
            let serial = serial_of(delivery.body());
            // A deposed primary may still deliver what a later one has had acked.
            let acked_in = self.told.borrow().acks_confirmed.get(&serial).copied();
            let is_undone = acked_in.is_some_and(|epoch| epoch <= broker.epoch());
            assert!(!is_undone, "job {serial} is delivered after its ack");
            self.told.borrow_mut().acks_sent.insert(serial);
            delivery.ack()?.await?;
            (self.told.borrow_mut().acks_confirmed).insert(serial, broker.epoch());
        }
        Ok(())
    }

    async fn create_or_delete(&self, broker: &Broker) -> Result<()> {
        if !self.sim.one_in(3) {
            return Ok(());
        }
        let name = format!("queue-{}", self.sim.next_id());
        let queue = broker.queue_async(&name, QueueConfig::default()).await?;
        self.told.borrow_mut().queues.insert(name.clone(), true);
        queue.producer().publish_async(self.message(0)).await?;
        if !self.sim.one_in(3) {
            self.told.borrow_mut().queues.remove(&name);
            queue.topic().delete_async().await?;
            self.told.borrow_mut().queues.insert(name, false);
        }
        Ok(())
    }

    /// Checks a primary's whole state, once the clients have stopped.
    pub async fn verify(&self, broker: &Broker) -> Result<()> {
        let mut serials = [Vec::new(), Vec::new()];
        for (stream, name) in STREAMS.into_iter().enumerate() {
            for partition in 0..self.partitions {
                let messages = read_all(&broker.open_topic(name)?, partition).await?;
                serials[stream].extend(messages.iter().map(|it| self.note_read(stream, it)));
            }
        }
        let jobs = peek_all(&*broker.open_queue(JOBS)?).await?;
        let jobs = BTreeSet::from_iter(jobs.iter().map(|it| serial_of(it.body())));

        let told = self.told.borrow();
        let stored = serials.each_ref().map(BTreeSet::from_iter);
        for (place, serial) in &told.places {
            assert!(
                stored[place.stream].contains(serial),
                "{serial} at {place:?} is lost"
            );
        }
        let count: usize = stored.iter().map(BTreeSet::len).sum();
        assert_eq!(count, told.places.len(), "a message is stored twice");
        let numbered = BTreeSet::from_iter(&told.numbered);
        let in_stored_order = Vec::from_iter(
            serials[0]
                .iter()
                .copied()
                .filter(|it| numbered.contains(it)),
        );
        assert!(
            told.numbered.starts_with(&in_stored_order),
            "numbered messages are out of order"
        );
        for (serial, is_confirmed) in &told.transactions {
            let [left, right] = stored.each_ref().map(|it| it.contains(serial));
            assert_eq!(left, right, "transaction {serial} is half done");
            assert!(left || !is_confirmed, "transaction {serial} is lost");
        }
        for serial in told.confirmed_jobs.difference(&told.acks_sent) {
            assert!(jobs.contains(serial), "job {serial} is lost");
        }
        for serial in told.acks_confirmed.keys() {
            assert!(!jobs.contains(serial), "the ack of job {serial} is undone");
        }
        for (name, must_exist) in &told.queues {
            assert_eq!(broker.open_queue(name).is_ok(), *must_exist, "{name}");
        }
        Ok(())
    }
}
