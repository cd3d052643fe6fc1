//! The history of every message in the planned topics, and the checks of each confirm and delivery
//! against it.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use super::timeline::{Moment, Timeline};
use crate::model::time::WallTime;
use crate::sim::clock::WallReading;
use crate::sim::executor::Sim;
use crate::sim::plan::{GroupIndex, LEASE, TopicPlan};
use crate::{Delivery, MessageId, Published, StoredMessage};

/// A lease of several messages starts before the last of them is read from disk.
const LEASE_TOLERANCE: Duration = Duration::from_millis(50);
/// The broker ignores a smaller step of the wall clock.
const TIMESTAMP_TOLERANCE_US: u64 = 20_000;

/// A message's number, with which its body starts.
pub type Serial = usize;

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
struct MessageRecord {
    sent: Sent,
    due: Moment,
    sent_at: WallReading,
    /// Known unless the wall clock was set between the send and the confirm.
    valid_timestamps: Option<RangeInclusive<WallTime>>,
    confirmed: Option<Moment>,
    is_refused: bool,
    id: Option<MessageId>,
    by_group: Vec<DeliveryRecord>,
}

/// What one group has done with a message.
#[derive(Clone, Default)]
struct DeliveryRecord {
    delivered: Option<Moment>,
    leased_until: Option<Moment>,
    is_ack_sent: bool,
    acked: Option<Moment>,
    /// When a nack was last confirmed, and the attempt that it ended.
    nacked: Option<Moment>,
    nacked_attempt: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Location {
    topic: usize,
    partition: u32,
    offset: u64,
}

#[derive(Clone)]
struct Restore {
    /// The ids that other brokers have given out.
    used_ids: BTreeSet<MessageId>,
    /// The first message that was sent to the restored broker.
    first_serial: Serial,
}

#[derive(Clone)]
pub struct MessageHistory {
    sim: Sim,
    plans: Rc<[TopicPlan]>,
    timeline: Timeline,
    messages: Vec<MessageRecord>,
    /// For each topic.
    by_key: Vec<BTreeMap<u32, Vec<Serial>>>,
    by_location: BTreeMap<Location, Serial>,
    restore: Option<Restore>,
}

pub fn body(serial: Serial, length: usize) -> Vec<u8> {
    let mut body = vec![serial as u8 | 1; size_of::<Serial>() + length];
    body[..size_of::<Serial>()].copy_from_slice(&serial.to_le_bytes());
    body
}

/// Runs, backups and restores.
impl MessageHistory {
    pub fn new(sim: &Sim, plans: Rc<[TopicPlan]>) -> Self {
        Self {
            sim: sim.clone(),
            timeline: Timeline::new(sim),
            messages: Vec::new(),
            by_key: vec![BTreeMap::new(); plans.len()],
            by_location: BTreeMap::new(),
            restore: None,
            plans,
        }
    }

    pub fn now(&self) -> Moment {
        self.timeline.now()
    }

    pub fn end_run(&mut self) {
        self.timeline.end_run();
    }

    pub fn lose_unsynced_writes(&mut self) {
        self.timeline.lose_unsynced_writes();
    }

    pub(super) fn end_with_backup(&mut self, later: &Self) {
        for record in &later.messages[self.messages.len()..] {
            self.send(record.sent.clone());
        }
        for (record, later) in self.messages.iter_mut().zip(&later.messages) {
            record.due = later.due;
            for (delivery, later) in record.by_group.iter_mut().zip(&later.by_group) {
                delivery.is_ack_sent = later.is_ack_sent;
            }
        }
        self.end_run();
    }

    /// Every id that this broker, or one before its restore, has given out.
    pub fn ids(&self) -> BTreeSet<MessageId> {
        let own = self.messages.iter().filter_map(|record| record.id);
        let earlier = self.restore.iter().flat_map(|restore| &restore.used_ids);
        own.chain(earlier.copied()).collect()
    }

    /// From now on, no new message may get one of `used_ids`.
    pub fn mark_restored(&mut self, used_ids: BTreeSet<MessageId>) {
        self.restore = Some(Restore {
            used_ids,
            first_serial: self.messages.len(),
        });
    }

    fn must_survive(&self, topic: usize, confirmed: Option<Moment>) -> bool {
        let durability = self.plans[topic].durability();
        confirmed.is_some_and(|moment| self.timeline.must_survive(durability, moment))
    }

    /// Whether the message's publish was confirmed, and no crash since was allowed to lose it.
    fn is_guaranteed(&self, serial: Serial) -> bool {
        let record = &self.messages[serial];
        self.must_survive(record.sent.topic, record.confirmed)
    }
}

/// Publishes.
impl MessageHistory {
    pub fn send(&mut self, sent: Sent) -> Serial {
        let serial = self.messages.len();
        if let Some(key) = sent.key {
            self.by_key[sent.topic].entry(key).or_default().push(serial);
        }
        self.messages.push(MessageRecord {
            due: self.now().plus(sent.delay),
            sent_at: self.sim.clock().read_wall(),
            valid_timestamps: None,
            confirmed: None,
            is_refused: false,
            id: None,
            by_group: vec![DeliveryRecord::default(); self.plans[sent.topic].groups.len()],
            sent,
        });
        serial
    }

    pub fn sent(&self, serial: Serial) -> &Sent {
        &self.messages[serial].sent
    }

    pub fn to_resend(&self, topic: usize) -> Vec<Serial> {
        let needs_resend = |serial: &Serial| {
            let record = &self.messages[*serial];
            record.sent.topic == topic && record.sent.is_resent && record.confirmed.is_none()
        };
        (0..self.messages.len()).filter(needs_resend).collect()
    }

    pub fn refuse(&mut self, serial: Serial) {
        let record = &mut self.messages[serial];
        record.is_refused = !record.sent.is_resent;
        assert!(
            !record.is_refused || record.id.is_none(),
            "message {serial} was seen, and then refused"
        );
    }

    pub fn confirm(&mut self, serial: Serial, published: Published) {
        let location = Location {
            topic: self.sent(serial).topic,
            partition: published.partition,
            offset: published.offset,
        };
        self.check_identity(serial, published.id, location);
        let record = &mut self.messages[serial];
        record.confirmed = Some(self.timeline.now());
        let confirmed_at = self.sim.clock().read_wall();
        // A duplicate may repeat a message that was sent before the backup that this history is of.
        if record.sent_at.jumps == confirmed_at.jumps && !published.duplicate {
            let earliest = WallTime(record.sent_at.time.0 - TIMESTAMP_TOLERANCE_US);
            let latest = WallTime(confirmed_at.time.0 + TIMESTAMP_TOLERANCE_US);
            record.valid_timestamps = Some(earliest..=latest);
        }
        self.sim.record(if published.duplicate {
            "a resend that was a duplicate"
        } else {
            "a confirmed publish"
        });
    }

    /// A message has one id, and no id or offset is used twice.
    fn check_identity(&mut self, serial: Serial, id: MessageId, location: Location) {
        let Location {
            partition, offset, ..
        } = location;
        self.sim.log(format_args!(
            "message {serial} is {id}, at offset {offset} of partition {partition}"
        ));
        let record = &mut self.messages[serial];
        assert!(
            !record.is_refused,
            "message {serial} was refused, and is stored"
        );
        assert_eq!(
            *record.id.get_or_insert(id),
            id,
            "message {serial} has two ids"
        );
        if let Some(restore) = &self.restore
            && serial >= restore.first_serial
        {
            assert!(
                !restore.used_ids.contains(&id),
                "message {serial} has an id that was given out before the restore"
            );
            self.sim.record("a publish after a restore");
        }
        assert_eq!(
            *self.by_location.entry(location).or_insert(serial),
            serial,
            "offset {offset} of partition {partition} was given out twice"
        );
    }
}

/// Deliveries and settlements.
impl MessageHistory {
    /// Checks that a message is one that was sent to `topic`, byte for byte.
    fn check_content(&self, topic: usize, message: &StoredMessage) -> Serial {
        let prefix = message.body().first_chunk();
        let serial = Serial::from_le_bytes(*prefix.expect("a body starts with its serial"));
        let record = self.messages.get(serial).expect("the message was sent");
        if let Some(valid) = &record.valid_timestamps {
            assert!(
                valid.contains(&message.published_at().into()),
                "the timestamp of message {serial} does not match the wall clock"
            );
        }
        assert!(
            record.sent.topic == topic && message.body() == body(serial, record.sent.length),
            "message {serial} has changed"
        );
        serial
    }

    pub fn deliver(&mut self, index: GroupIndex, delivery: &Delivery) -> Serial {
        let GroupIndex { topic, group } = index;
        let serial = self.check_content(topic, delivery);
        let attempt = delivery.attempt();
        self.sim.log(format_args!(
            "group {group} gets message {serial}, on attempt {attempt}"
        ));
        let location = Location {
            topic,
            partition: delivery.partition(),
            offset: delivery.offset(),
        };
        self.check_identity(serial, delivery.id(), location);
        let now = self.now();
        let record = &self.messages[serial];
        let past = &record.by_group[group];
        assert!(now >= record.due, "message {serial} came early");
        assert!(
            past.leased_until < Some(now),
            "message {serial} has two leases"
        );
        assert!(
            !self.must_survive(topic, past.acked),
            "message {serial} came again after its ack was confirmed"
        );
        if !self.plans[topic].has_dead_letters(group) {
            let is_nack_kept = self.must_survive(topic, past.nacked);
            let used = if is_nack_kept { past.nacked_attempt } else { 0 };
            assert!(
                attempt > used,
                "message {serial} is on attempt {attempt} after it had used {used}"
            );
            if let Some(key) = record.sent.key {
                self.check_order(index, key, serial);
            }
        }
        let record = &mut self.messages[serial].by_group[group];
        record.delivered = Some(now);
        record.leased_until = Some(now.plus(LEASE - LEASE_TOLERANCE));
        serial
    }

    fn check_order(&self, index: GroupIndex, key: u32, serial: Serial) {
        for &other in &self.by_key[index.topic][&key] {
            let record = &self.messages[other].by_group[index.group];
            // A crash may undo an ack that was not confirmed, and so bring back a message after its
            // successor.
            let is_delivered_in_this_run =
                record.delivered.is_some_and(|it| it.run == self.now().run);
            // An ack succeeds even if `write` durability has lost the message, and then says
            // nothing about its key.
            let is_acked_for_good =
                self.is_guaranteed(other) && self.must_survive(index.topic, record.acked);
            let is_in_order = match other.cmp(&serial) {
                Ordering::Less => record.is_ack_sent || !self.is_guaranteed(other),
                Ordering::Equal => true,
                Ordering::Greater => !is_delivered_in_this_run && !is_acked_for_good,
            };
            assert!(
                is_in_order,
                "messages {serial} and {other} of one key are out of order"
            );
        }
    }

    pub fn send_ack(&mut self, group: usize, serial: Serial) {
        self.sim
            .log(format_args!("group {group} acks message {serial}"));
        let record = &mut self.messages[serial].by_group[group];
        record.is_ack_sent = true;
        record.leased_until = None;
    }

    /// The consumer is about to nack or release the message.
    pub fn send_return(&mut self, group: usize, serial: Serial) {
        self.sim
            .log(format_args!("group {group} returns message {serial}"));
        self.messages[serial].by_group[group].leased_until = None;
    }

    pub fn confirm_ack(&mut self, group: usize, serial: Serial) {
        self.messages[serial].by_group[group].acked = Some(self.now());
        self.sim.record("a confirmed ack");
    }

    /// The lease is confirmed to last at least until then.
    pub fn confirm_extension(&mut self, group: usize, serial: Serial, until: Moment) {
        self.sim.log(format_args!(
            "group {group} holds message {serial} until {until:?}"
        ));
        self.messages[serial].by_group[group].leased_until = Some(until);
    }

    pub fn confirm_nack(&mut self, group: usize, serial: Serial, attempt: u32) {
        let record = &mut self.messages[serial].by_group[group];
        record.nacked = Some(self.timeline.now());
        record.nacked_attempt = attempt;
    }
}

/// What a topic holds.
impl MessageHistory {
    /// Checks that no message is twice in a stream's partition, or in a list of dead letters.
    pub fn check_distinct(&self, topic: usize, messages: &[StoredMessage]) -> BTreeSet<Serial> {
        let serials = messages.iter().map(|it| self.check_content(topic, it));
        let serials = BTreeSet::from_iter(serials);
        assert_eq!(serials.len(), messages.len(), "a message is stored twice");
        serials
    }

    pub fn check_stream(&self, topic: usize, retained: &BTreeSet<Serial>) {
        for serial in self.guaranteed(topic) {
            assert!(
                retained.contains(&serial),
                "message {serial} is gone from its stream"
            );
        }
    }

    /// To be called once the group has nothing left to deliver.
    pub fn check_nothing_lost(&self, index: GroupIndex) {
        for serial in self.guaranteed(index.topic) {
            assert!(
                self.messages[serial].by_group[index.group].is_ack_sent,
                "message {serial} is lost"
            );
        }
    }

    fn guaranteed(&self, topic: usize) -> impl Iterator<Item = Serial> {
        (0..self.messages.len())
            .filter(move |serial| self.sent(*serial).topic == topic && self.is_guaranteed(*serial))
    }
}
