//! Producers, consumers and an operator. They use the public API alone, and tell the history all
//! that they see.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{Either, select};

use super::backups::Saved;
use super::disk::SimDisk;
use super::executor::Sim;
use super::history::{self, History, Reader, Sent, Serial};
use super::plan::{TopicPlan, group_name};
use crate::limits::TRANSACTION_WINDOW_MS;
use crate::runtime::Host;
use crate::{
    Broker, Confirm, Cursor, Delivery, Durability, ErrorKind, Group, LeaseOptions, Message,
    Position, Published, QueueConfig, Receipt, Result, Selection, Topic,
};

/// A confirm that waits this long on an idle disk has been forgotten until some timer comes round.
const LONGEST_LULL: Duration = Duration::from_millis(100);

/// What outlives a broker.
pub struct Scene {
    pub sim: Sim,
    pub disk: SimDisk,
    pub plans: Rc<[TopicPlan]>,
    pub history: RefCell<History>,
    /// The errors that the faults injected so far can explain.
    pub excuses: RefCell<Vec<ErrorKind>>,
    /// Leases that were left running, to be acked later, perhaps to another broker.
    pub kept_receipts: RefCell<Vec<(Reader, Serial, Receipt)>>,
    /// The backup to restore once the run is over.
    pub saved: RefCell<Option<Saved>>,
    /// Whether a backup has been asked for and has yet to begin. It holds the journals for part of
    /// that time.
    pub is_starting_backup: Cell<bool>,
}

impl Scene {
    pub fn new(sim: &Sim, disk: &SimDisk, plans: Rc<[TopicPlan]>, history: History) -> Rc<Self> {
        let (sim, disk, (excuses, kept_receipts, saved, is_starting_backup)) =
            (sim.clone(), disk.clone(), Default::default());
        Rc::new(Self {
            sim,
            disk,
            plans,
            history: history.into(),
            excuses,
            kept_receipts,
            saved,
            is_starting_backup,
        })
    }
}

/// The clients of one broker.
pub struct Clients {
    pub scene: Rc<Scene>,
    pub broker: Broker,
    /// Consumers ack everything at once, so that the topics drain.
    pub is_draining: bool,
}

impl std::ops::Deref for Clients {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

impl Clients {
    /// Repeats `step` for as long as the broker lives.
    pub fn keep(self: &Rc<Self>, mut step: impl AsyncFnMut(&Self) -> Result<()> + 'static) {
        let this = self.clone();
        self.sim.spawn(Box::pin(async move {
            loop {
                if this.excuse(step(&this).await).is_none() {
                    this.sim.pause(50_000).await;
                }
            }
        }));
    }

    pub fn excuse<T>(&self, outcome: Result<T>) -> Option<T> {
        let is_excused = |kind| kind == ErrorKind::Stale || self.excuses.borrow().contains(&kind);
        outcome
            .inspect_err(|error| {
                assert!(is_excused(error.kind()), "no fault explains this: {error}")
            })
            .ok()
    }

    /// Makes whatever topics and groups are missing, and starts the load.
    pub async fn start(self: Rc<Self>) {
        self.check_catalog();
        for (at, plan) in self.plans.iter().enumerate() {
            let topic = loop {
                match self.excuse(self.declare(plan).await) {
                    Some(topic) => break topic,
                    None => self.sim.pause(50_000).await,
                }
            };
            for (group, handle) in topic.groups().into_iter().enumerate() {
                self.start_consuming((at, group), handle);
            }
            if !self.is_draining {
                self.start_producing(at, &topic);
            }
        }
        if !self.is_draining {
            self.keep(async |this| this.churn_catalog().await);
            self.keep(async |this| this.back_up().await);
        }
        self.start_delaying();
        self.start_transacting().await;
    }

    async fn declare(&self, plan: &TopicPlan) -> Result<Topic> {
        let topic = self
            .broker
            .topic_async(&plan.name, plan.config.clone())
            .await?;
        for (at, config) in plan.groups.iter().enumerate() {
            if topic
                .group_async(&group_name(at), config.clone())
                .await?
                .stats_async()
                .await?
                .moving
                > 0
            {
                self.sim.note("a death during a move");
            }
        }
        Ok(topic)
    }

    fn start_producing(self: &Rc<Self>, at: usize, topic: &Topic) {
        let (this, resender) = (self.clone(), topic.clone());
        self.sim
            .spawn(Box::pin(async move { this.resend(at, &resender).await }));
        for producer in 0..self.sim.pick(&[0, 1, 1, 2]) {
            let (topic, rest_us) = (topic.clone(), self.sim.pick(&[3000, 10_000, 100_000]));
            self.keep(async move |this| {
                this.publish(
                    &topic,
                    (0..this.sim.pick(&[1, 1, 4, 20])).map(|_| this.invent(at, producer)),
                )
                .await;
                this.sim.pause(rest_us).await;
                Ok(())
            });
        }
    }

    async fn resend(&self, at: usize, topic: &Topic) {
        let in_doubt = self.history.borrow().to_resend(at);
        self.publish(topic, in_doubt).await;
    }

    /// Each producer has keys of its own, so that a key's messages are numbered in the order that
    /// they are admitted.
    fn invent(&self, topic: usize, producer: u32) -> Serial {
        let (sim, plan) = (&self.sim, &self.plans[topic]);
        let key = sim.one_in(2).then(|| producer * 100 + sim.rng().u32(..6));
        let is_resent = key.is_none() && plan.durability() == Durability::Fsync && sim.one_in(3);
        let delay = Duration::from_millis(if plan.has_options {
            sim.pick(&[0, 0, 0, 10, 300])
        } else {
            0
        });
        let most = sim.pick(&[50, plan.largest_body]);
        let length = sim.rng().usize(..most);
        self.history.borrow_mut().send(Sent {
            topic,
            key,
            length,
            is_resent,
            delay,
        })
    }

    fn message(&self, serial: Serial) -> Message {
        let history = self.history.borrow();
        let Sent {
            topic,
            key,
            length,
            is_resent,
            delay,
        } = *history.sent(serial);
        let mut message = Message::new(history::body(serial, length));
        if let Some(key) = key {
            message = message.ordering_key(key.to_le_bytes());
        }
        if is_resent {
            message = message.dedupe_key(serial.to_le_bytes());
        }
        if self.plans[topic].has_options {
            message = message
                .delay(delay)
                .priority(self.sim.pick(&[0, 0, 9]))
                .tenant(self.sim.pick(&["a", "b"]));
        }
        message
    }

    async fn publish(&self, topic: &Topic, serials: impl IntoIterator<Item = Serial>) {
        let (producer, mut confirms) = (topic.producer(), Vec::new());
        for serial in serials {
            confirms.push((serial, producer.send_async(self.message(serial)).await));
        }
        for (serial, confirm) in confirms {
            self.await_confirm(serial, confirm).await;
        }
    }

    async fn await_confirm(&self, serial: Serial, confirm: Result<Confirm<Published>>) {
        let mut confirming = pin!(async { confirm?.await });
        let outcome = loop {
            let operations = self.disk.operations.get();
            if let Either::Left((outcome, _)) =
                select(&mut confirming, self.sim.sleep(LONGEST_LULL)).await
            {
                break outcome;
            }
            let was_ever_full = self.excuses.borrow().contains(&ErrorKind::DiskFull);
            assert!(
                was_ever_full || self.disk.operations.get() > operations,
                "message {serial} was left waiting"
            );
        };
        if outcome
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::DiskFull)
        {
            self.history.borrow_mut().refuse(serial);
            self.sim.note("a publish refused by a full disk");
        }
        if let Some(published) = self.excuse(outcome) {
            self.history.borrow_mut().confirm(serial, published);
        }
    }

    /// Some lives have no consumer at all, so that a backlog goes to segments.
    fn start_consuming(self: &Rc<Self>, reader: Reader, group: Group) {
        for _ in 0..if self.is_draining {
            3
        } else {
            self.sim.pick(&[0, 1, 3])
        } {
            let group = group.clone();
            self.keep(async move |this| this.consume(reader, &group).await);
        }
        if !self.plans[reader.0].dead_letters(reader.1) {
            self.keep(async move |this| this.ack_kept_receipt(reader, &group).await);
        } else if self.is_draining || self.sim.one_in(2) {
            self.keep(async move |this| this.replay(reader, &group).await);
        }
    }

    async fn consume(&self, reader: Reader, group: &Group) -> Result<()> {
        let (consumer, most) = (group.consumer()?, self.sim.pick(&[1, 1, 8, 50]));
        let receive = async {
            match most {
                1 => Ok(vec![consumer.recv_async().await?]),
                _ => consumer.lease_async(LeaseOptions::new(most)).await,
            }
        };
        // Some waits are cancelled, which must lose nothing. The rest must not need that to be
        // woken.
        let patience = if self.sim.one_in(4) {
            self.sim.pause(2000)
        } else {
            self.sim.sleep(Duration::MAX)
        };
        let Either::Left((deliveries, _)) = select(pin!(receive), patience).await else {
            return Ok(());
        };
        let note = |it: Delivery| {
            (
                self.history.borrow_mut().deliver(reader, &it, it.attempt()),
                it,
            )
        };
        let settling = Vec::from_iter(
            deliveries?
                .into_iter()
                .map(note)
                .map(|it| self.settle(reader, it)),
        );
        futures_util::future::join_all(settling)
            .await
            .into_iter()
            .for_each(|outcome| _ = self.excuse(outcome));
        Ok(())
    }

    async fn settle(&self, reader: Reader, (serial, delivery): (Serial, Delivery)) -> Result<()> {
        let (group, attempt) = (reader.1, delivery.attempt());
        self.sim.pause(500).await;
        let draw = if self.is_draining {
            u32::MAX
        } else {
            self.sim.rng().u32(..40)
        };
        if draw < 2 {
            self.kept_receipts
                .borrow_mut()
                .push((reader, serial, delivery.into_receipt()));
            return Ok(());
        }
        self.history.borrow_mut().let_go(group, serial, draw >= 10);
        match draw {
            ..4 => delivery.release()?.await,
            4..10 => delivery.nack()?.await.map(|()| {
                self.history
                    .borrow_mut()
                    .confirm_nack(group, serial, attempt)
            }),
            10.. => delivery
                .ack()?
                .await
                .map(|()| self.history.borrow_mut().confirm_ack(group, serial)),
        }
    }

    async fn ack_kept_receipt(&self, reader: Reader, group: &Group) -> Result<()> {
        self.sim.pause(60_000).await;
        let kept = self
            .kept_receipts
            .borrow_mut()
            .extract_if(.., |(owner, ..)| *owner == reader)
            .last();
        let Some((_, serial, receipt)) = kept else {
            return Ok(());
        };
        self.history.borrow_mut().let_go(reader.1, serial, true);
        group.consumer()?.ack(receipt)?.await?;
        self.history.borrow_mut().confirm_ack(reader.1, serial);
        self.sim.note("an ack by a kept receipt");
        Ok(())
    }

    async fn replay(&self, (topic, _): Reader, group: &Group) -> Result<()> {
        self.sim.pause(100_000).await;
        let letters = group
            .dead_letters_async(Cursor::default(), 50)
            .await?
            .messages;
        self.history.borrow().check_distinct(topic, &letters);
        match group.replay_async(Selection::all()).await {
            Ok(replayed) => (0..replayed).for_each(|_| self.sim.note("a replayed dead letter")),
            Err(error) if error.kind() == ErrorKind::Full => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Makes or deletes a queue that nothing else uses.
    async fn churn_catalog(&self) -> Result<()> {
        self.sim.pause(100_000).await;
        let name = format!("scratch-{}", self.sim.pick(&[0, 1, 2]));
        self.history.borrow_mut().scratch_queues.remove(&name);
        self.history.borrow_mut().scratch_changes += 1;
        if let Ok(queue) = self.broker.open_queue(&name) {
            queue.delete_async().await?;
            self.history.borrow_mut().scratch_queues.insert(name, false);
            return Ok(());
        }
        let queue = self
            .broker
            .queue_async(&name, QueueConfig::default())
            .await?;
        self.history.borrow_mut().scratch_queues.insert(name, true);
        queue
            .producer()
            .publish_async(Message::new(vec![1; self.sim.pick(&[10, 30_000])]))
            .await
            .map(drop)
    }

    fn check_catalog(&self) {
        for (name, exists) in &self.history.borrow().scratch_queues {
            assert_eq!(
                self.broker.open_queue(name).is_ok(),
                *exists,
                "a confirmed change to {name} was undone"
            );
        }
    }

    /// Waits until every group has settled everything, checks that nothing was lost, and deletes
    /// every topic.
    pub async fn drain(self: Rc<Self>) -> Result<()> {
        self.clone().start().await;
        let slow_backup = self.broker.backup_async().await?;
        for (at, plan) in self.plans.iter().enumerate() {
            let topic = self.broker.open_topic(&plan.name)?;
            // A disk that was full has room again, so this must get through.
            let last = self.invent(at, 0);
            let published = loop {
                match topic.producer().publish_async(self.message(last)).await {
                    Ok(published) => break published,
                    Err(error) => assert_eq!(error.kind(), ErrorKind::DiskFull),
                }
                self.sim.pause(200_000).await;
            };
            self.history.borrow_mut().confirm(last, published);
            self.resend(at, &topic).await;
            for (group, handle) in topic.groups().into_iter().enumerate() {
                // A replay is in one place or the other at any moment, but the two are not looked
                // at in one moment.
                let mut quiet_looks = 0;
                while quiet_looks < 3 {
                    self.sim.pause(50_000).await;
                    let dead_letters =
                        self.broker
                            .open_queue(&format!("{}.{}.dlq", plan.name, handle.name()));
                    let left = if let Ok(queue) = dead_letters {
                        queue.stats_async().await?.lag
                    } else {
                        0
                    };
                    quiet_looks = if left + handle.stats_async().await?.lag == 0 {
                        quiet_looks + 1
                    } else {
                        0
                    };
                }
                self.history.borrow().check_nothing_lost((at, group));
            }
            if plan.is_stream() {
                self.check_stream(at, &topic).await?;
            } else {
                assert_eq!(
                    topic.stats_async().await?.messages,
                    0,
                    "settled messages are retained"
                );
            }
        }
        self.audit_reminders().await?;
        self.audit_books().await?;
        self.excuses.borrow_mut().push(ErrorKind::NotFound);
        for topic in self.broker.topics("", usize::MAX) {
            topic.delete_async().await?;
        }
        self.sim
            .sleep(Duration::from_millis(TRANSACTION_WINDOW_MS))
            .await;
        self.finish_or_abandon(slow_backup).await
    }

    async fn check_stream(&self, at: usize, topic: &Topic) -> Result<()> {
        let mut retained = BTreeSet::new();
        for partition in 0..topic.config().partitions {
            let (mut messages, mut from) = (Vec::new(), Position::Earliest);
            while let page = topic.read_async(partition, from, 100).await?
                && !page.messages.is_empty()
            {
                from = Position::Offset(page.next_offset);
                messages.extend(page.messages);
            }
            assert!(
                messages.is_sorted_by_key(|message| message.stored_at),
                "logged time went back"
            );
            retained.extend(self.history.borrow().check_distinct(at, &messages));
        }
        self.history.borrow().check_stream(at, &retained);
        Ok(())
    }
}
