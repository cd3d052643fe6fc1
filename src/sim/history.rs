//! All that clients have done and been told, and the checks of each new thing that they see against
//! it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use super::delays::DelayedMessages;
use super::executor::Sim;
use super::plan::{LEASE, TopicPlan};
use super::transactions::Promises;
use crate::model::time::WallTime;
use crate::{Durability, MessageId, Published, StoredMessage};

/// What `write` durability may lose with the power.
const UNSYNCED_WINDOW: Duration = Duration::from_millis(100);
/// A lease of several messages starts before the last of them is read from disk.
const LEASE_SLACK: Duration = Duration::from_millis(50);

/// The broker takes a smaller step of the wall clock for none.
const STAMP_SLACK_US: u64 = 20_000;

/// A message's number, with which its body starts.
pub type Serial = usize;

/// A topic and one of its groups.
pub type Reader = (usize, usize);

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
struct Moment {
    life: usize,
    at: Duration,
}

#[derive(Clone)]
pub struct Sent {
    pub topic: usize,
    pub key: Option<u32>,
    pub length: usize,
    /// It has a dedupe key, and is sent again until it is confirmed.
    pub is_resent: bool,
    pub delay: Duration,
}

#[derive(Clone)]
struct Trace {
    sent: Sent,
    due: Moment,
    /// How often the wall clock had been set when it was sent, and what it said.
    wall_clock: (u64, WallTime),
    /// The times that it can be stamped with, if the wall clock was not set before it was
    /// confirmed.
    stamps: Option<RangeInclusive<WallTime>>,
    confirmed: Option<Moment>,
    is_refused: bool,
    id: Option<MessageId>,
    by_group: Vec<Handling>,
}

/// What one group has done with a message.
#[derive(Clone, Default)]
struct Handling {
    delivered: Option<Moment>,
    leased_until: Option<Moment>,
    is_ack_sent: bool,
    acked: Option<Moment>,
    /// The last attempt whose nack was confirmed.
    nacked: Option<(u32, Moment)>,
}

#[derive(Clone)]
pub struct History {
    sim: Sim,
    plans: Rc<[TopicPlan]>,
    messages: Vec<Trace>,
    by_key: BTreeMap<(usize, u32), Vec<Serial>>,
    by_offset: BTreeMap<(usize, u32, u64), Serial>,
    /// For each life that is over: when it ended, and whether its unsynced writes may be gone.
    ended: Vec<(Duration, bool)>,
    /// Whether each scratch queue is known to exist or known not to. One in doubt is left out.
    pub scratch_queues: BTreeMap<String, bool>,
    pub scratch_changes: u64,
    pub transactions: Promises,
    pub delayed: DelayedMessages,
    /// After a restore: the ids that other brokers have given out, and the first message that was
    /// sent to this one.
    restored: Option<(BTreeSet<MessageId>, Serial)>,
}

pub fn body(serial: Serial, length: usize) -> Vec<u8> {
    let mut body = vec![serial as u8 | 1; size_of::<Serial>() + length];
    body[..size_of::<Serial>()].copy_from_slice(&serial.to_le_bytes());
    body
}

impl History {
    pub fn new(sim: &Sim, plans: Rc<[TopicPlan]>) -> Self {
        let (messages, by_key, by_offset, ended, scratch_queues, scratch_changes, transactions) =
            Default::default();
        Self {
            sim: sim.clone(),
            plans,
            messages,
            by_key,
            by_offset,
            ended,
            scratch_queues,
            scratch_changes,
            transactions,
            delayed: DelayedMessages::default(),
            restored: None,
        }
    }

    fn after(&self, span: Duration) -> Moment {
        Moment {
            life: self.ended.len(),
            at: self.sim.now() + span,
        }
    }

    fn now(&self) -> Moment {
        self.after(Duration::ZERO)
    }

    pub fn life(&self) -> usize {
        self.ended.len()
    }

    /// Every id that this broker, and those before its restore, have given out.
    pub fn ids(&self) -> BTreeSet<MessageId> {
        let earlier = self
            .restored
            .iter()
            .flat_map(|(ids, _)| ids.iter().copied());
        self.messages
            .iter()
            .filter_map(|trace| trace.id)
            .chain(earlier)
            .collect()
    }

    /// Has every message from now on get an id that is not among `ids`.
    pub fn restore_after(&mut self, ids: BTreeSet<MessageId>) {
        self.restored = Some((ids, self.messages.len()));
    }

    pub fn end_life(&mut self) {
        self.ended.push((self.sim.now(), false));
    }

    /// Until a broker has started again, what the last one left unsynced can still be lost.
    pub fn lose_unsynced_writes(&mut self) {
        self.ended
            .last_mut()
            .into_iter()
            .for_each(|(_, is_lossy)| *is_lossy = true);
    }

    /// Makes this the history of a backup that was asked for now, and had been cut by `later`. What
    /// clients did in between may be in it or not.
    pub fn end_in_backup(&mut self, later: &Self) {
        for trace in &later.messages[self.messages.len()..] {
            self.send(trace.sent.clone());
        }
        for (trace, later) in self.messages.iter_mut().zip(&later.messages) {
            trace.due = later.due;
            trace
                .by_group
                .iter_mut()
                .zip(&later.by_group)
                .for_each(|(it, later)| it.is_ack_sent = later.is_ack_sent);
        }
        self.delayed.allow_for(&later.delayed);
        self.transactions.allow_for(&later.transactions);
        if self.scratch_changes != later.scratch_changes {
            self.scratch_queues.clear();
        }
        self.end_life();
    }

    /// Whether what a topic confirmed at some moment must still be so.
    fn binds(&self, topic: usize, confirmed: Option<Moment>) -> bool {
        confirmed.is_some_and(|Moment { life, at }| {
            match (self.plans[topic].durability(), self.ended.get(life)) {
                (Durability::Fsync, _) | (_, None) => true,
                (Durability::Write, Some((ended_at, is_lossy))) => {
                    !is_lossy || at + UNSYNCED_WINDOW < *ended_at
                }
                (Durability::Memory, Some(_)) => false,
            }
        })
    }

    fn is_owed(&self, serial: Serial) -> bool {
        self.binds(
            self.messages[serial].sent.topic,
            self.messages[serial].confirmed,
        )
    }

    pub fn send(&mut self, sent: Sent) -> Serial {
        let (serial, due) = (self.messages.len(), self.after(sent.delay));
        sent.key.inspect(|key| {
            self.by_key
                .entry((sent.topic, *key))
                .or_default()
                .push(serial)
        });
        let by_group = vec![Handling::default(); self.plans[sent.topic].groups.len()];
        self.messages.push(Trace {
            sent,
            due,
            wall_clock: self.sim.read_wall_clock(),
            stamps: None,
            confirmed: None,
            is_refused: false,
            id: None,
            by_group,
        });
        serial
    }

    pub fn sent(&self, serial: Serial) -> &Sent {
        &self.messages[serial].sent
    }

    pub fn to_resend(&self, topic: usize) -> Vec<Serial> {
        let is_in_doubt =
            |it: &Trace| it.sent.topic == topic && it.sent.is_resent && it.confirmed.is_none();
        (0..self.messages.len())
            .filter(|serial| is_in_doubt(&self.messages[*serial]))
            .collect()
    }

    pub fn refuse(&mut self, serial: Serial) {
        let trace = &mut self.messages[serial];
        trace.is_refused = !trace.sent.is_resent;
        assert!(
            !trace.is_refused || trace.id.is_none(),
            "message {serial} was seen, and then refused"
        );
    }

    pub fn confirm(&mut self, serial: Serial, published: Published) {
        self.identify(
            serial,
            published.id,
            (published.partition, published.offset),
        );
        self.messages[serial].confirmed = Some(self.now());
        let trace = &mut self.messages[serial];
        let ((steps_then, sent_at), (steps_now, confirmed_at)) =
            (trace.wall_clock, self.sim.read_wall_clock());
        // A resend may be a duplicate of a message that was sent before the backup that this
        // history comes from.
        if steps_then == steps_now && !published.duplicate {
            trace.stamps = Some(
                WallTime(sent_at.0 - STAMP_SLACK_US)..=WallTime(confirmed_at.0 + STAMP_SLACK_US),
            );
        }
        self.sim.note(if published.duplicate {
            "a resend that was a duplicate"
        } else {
            "a confirmed publish"
        });
    }

    fn identify(&mut self, serial: Serial, id: MessageId, (partition, offset): (u32, u64)) {
        self.sim.narrate(format_args!(
            "message {serial} is {id}, at offset {offset} of partition {partition}"
        ));
        let trace = &mut self.messages[serial];
        assert!(
            !trace.is_refused,
            "message {serial} was refused, and is there"
        );
        assert_eq!(
            *trace.id.get_or_insert(id),
            id,
            "message {serial} has two ids"
        );
        if let Some((ids, _)) = self.restored.as_ref().filter(|(_, first)| serial >= *first) {
            assert!(
                !ids.contains(&id),
                "message {serial} has an id that was given out before the restore"
            );
            self.sim.note("a publish after a restore");
        }
        let holder = *self
            .by_offset
            .entry((trace.sent.topic, partition, offset))
            .or_insert(serial);
        assert_eq!(
            holder, serial,
            "offset {offset} of partition {partition} was given out twice"
        );
    }

    /// Checks that a message is one that was sent to `topic`, byte for byte.
    pub fn recognise(&self, topic: usize, message: &StoredMessage) -> Serial {
        let serial = Serial::from_le_bytes(
            *message
                .body()
                .first_chunk()
                .expect("a body starts with its serial"),
        );
        let Trace { sent, stamps, .. } = self.messages.get(serial).expect("the message was sent");
        let is_stamped_right = stamps
            .as_ref()
            .is_none_or(|stamps| stamps.contains(&message.published_at().into()));
        assert!(
            is_stamped_right,
            "message {serial} is not stamped by the wall clock"
        );
        assert!(
            sent.topic == topic && message.body() == body(serial, sent.length),
            "message {serial} has changed"
        );
        serial
    }

    pub fn deliver(
        &mut self,
        (topic, group): Reader,
        message: &StoredMessage,
        attempt: u32,
    ) -> Serial {
        let (serial, now) = (self.recognise(topic, message), self.now());
        self.sim.narrate(format_args!(
            "group {group} gets message {serial}, on attempt {attempt}"
        ));
        self.identify(
            serial,
            message.id(),
            (message.partition(), message.offset()),
        );
        let Trace {
            sent,
            due,
            by_group,
            ..
        } = &self.messages[serial];
        let handling = &by_group[group];
        assert!(now >= *due, "message {serial} came early");
        assert!(
            handling.leased_until < Some(now),
            "message {serial} has two leases"
        );
        assert!(
            !self.binds(topic, handling.acked),
            "message {serial} came again after its ack was confirmed"
        );
        if !self.plans[topic].dead_letters(group) {
            let used = handling
                .nacked
                .filter(|(_, at)| self.binds(topic, Some(*at)))
                .map_or(0, |(used, _)| used);
            assert!(
                attempt > used,
                "message {serial} is on attempt {attempt} after it had used {used}"
            );
            sent.key
                .inspect(|key| self.check_order((topic, group), *key, serial));
        }
        let until = self.after(LEASE - LEASE_SLACK);
        let handling = &mut self.messages[serial].by_group[group];
        (handling.delivered, handling.leased_until) = (Some(now), Some(until));
        serial
    }

    fn check_order(&self, (topic, group): Reader, key: u32, serial: Serial) {
        for &other in &self.by_key[&(topic, key)] {
            let handling = &self.messages[other].by_group[group];
            // A crash may undo an ack that was not confirmed, and so bring back a message after its
            // successor.
            let has_gone_out = handling
                .delivered
                .is_some_and(|it| it.life == self.ended.len());
            // The ack of a message that `write` durability has lost succeeds, and says nothing of
            // its key.
            let is_in_order = match other.cmp(&serial) {
                std::cmp::Ordering::Less => handling.is_ack_sent || !self.is_owed(other),
                std::cmp::Ordering::Equal => true,
                std::cmp::Ordering::Greater => {
                    !(has_gone_out || (self.is_owed(other) && self.binds(topic, handling.acked)))
                }
            };
            assert!(
                is_in_order,
                "messages {serial} and {other} of one key are out of order"
            );
        }
    }

    /// The consumer is about to ack the message, or to give it back.
    pub fn let_go(&mut self, group: usize, serial: Serial, is_ack: bool) {
        self.sim.narrate(format_args!(
            "group {group} {} message {serial}",
            if is_ack { "acks" } else { "returns" }
        ));
        let handling = &mut self.messages[serial].by_group[group];
        handling.is_ack_sent |= is_ack;
        handling.leased_until = None;
    }

    pub fn confirm_ack(&mut self, group: usize, serial: Serial) {
        self.messages[serial].by_group[group].acked = Some(self.now());
        self.sim.note("a confirmed ack");
    }

    pub fn confirm_nack(&mut self, group: usize, serial: Serial, attempt: u32) {
        self.messages[serial].by_group[group].nacked = Some((attempt, self.now()));
    }

    /// Checks a partition of a stream, or a list of dead letters, for messages that are there
    /// twice.
    pub fn check_distinct(&self, topic: usize, messages: &[StoredMessage]) -> BTreeSet<Serial> {
        let serials = BTreeSet::from_iter(
            messages
                .iter()
                .map(|message| self.recognise(topic, message)),
        );
        assert_eq!(serials.len(), messages.len(), "a message is stored twice");
        serials
    }

    pub fn check_stream(&self, topic: usize, retained: &BTreeSet<Serial>) {
        for serial in self.owed(topic) {
            assert!(
                retained.contains(&serial),
                "message {serial} is gone from its stream"
            );
        }
    }

    /// To be called once the group has nothing left.
    pub fn check_nothing_lost(&self, (topic, group): Reader) {
        for serial in self.owed(topic) {
            assert!(
                self.messages[serial].by_group[group].is_ack_sent,
                "message {serial} is lost"
            );
        }
    }

    fn owed(&self, topic: usize) -> impl Iterator<Item = Serial> {
        (0..self.messages.len())
            .filter(move |serial| self.sent(*serial).topic == topic && self.is_owed(*serial))
    }
}
