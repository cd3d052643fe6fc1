//! Backlogs of keyed messages that are too large to index.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::paging::{
    DEEP, HOUR_MS, assert_has_no_entry_for_each_message, delayed, drain, restarted_with,
};
use super::rig::{GROUP, Rig};
use crate::model::config::{GroupConfig, Order};
use crate::model::message::Message;
use crate::model::receipt::{LeaseOptions, Verdict};
use crate::model::time::Time;
use crate::partition::{Offer, Room};

fn reminder(number: u64) -> Message {
    delayed(number).ordering_key(number.to_string())
}

/// Drains the queue now and over the next minute, in which the search makes many passes.
fn drain_patiently(rig: &mut Rig) -> Vec<u64> {
    let mut offsets = Vec::new();
    for _ in 0..60 {
        offsets.extend(drain(rig, |_| {}));
        rig.wait_ms(1000);
    }
    offsets
}

#[test]
fn a_start_reads_no_delayed_message_with_a_key() {
    let mut rig = restarted_with(DEEP, reminder);
    assert_eq!(rig.stats(GROUP).delayed, DEEP);
    rig.publish([Message::new("due")]);
    assert_eq!(rig.next().unwrap().message.body(), b"due");
    assert_eq!(rig.loads, 0);
    assert_has_no_entry_for_each_message(&rig);
}

#[test]
fn a_message_can_be_acked_after_a_start_before_its_key_has_been_read() {
    let mut rig = Rig::queue(GroupConfig::default());
    rig.publish([(); 2].map(|()| Message::null().ordering_key("key").priority(1)));
    let first = rig.next().unwrap();
    rig.checkpoint(true);
    rig.restart();
    let mut turn = rig.turn;
    assert!(rig.partition.catch_up(GROUP, &mut turn).is_err());
    assert!(rig.settle_one(&first, Verdict::Ack));
    assert_eq!(drain(&mut rig, |_| {}), [1]);
}

#[test]
fn total_order_reads_only_the_first_of_its_delayed_messages() {
    let mut rig = restarted_with(DEEP, delayed);
    rig.groups[0].config = GroupConfig {
        order: Order::Total,
        ..GroupConfig::default()
    }
    .into();
    rig.configure();
    assert!(rig.next().is_none());
    assert_eq!(rig.stats(GROUP).delayed, DEEP);
    assert_eq!(rig.loads, 1);
}

#[test]
fn keyed_delays_that_end_in_order_take_no_entry_for_each_message() {
    let mut rig = restarted_with(DEEP, |number| {
        let message = Message::null().ordering_key(number.to_string());
        message.delay(Duration::from_millis(HOUR_MS + number))
    });
    rig.turn.room = Room::Ample;
    rig.wait_ms(HOUR_MS + 999);
    let delivered = drain(&mut rig, |_| {});
    assert_eq!(delivered, Vec::from_iter(0..1000));
    assert!(rig.loads <= 2, "{} blocks were read", rig.loads);
}

#[test]
fn tenants_with_keys_are_read_only_as_they_are_delivered() {
    let mut rig = restarted_with(DEEP, |number| {
        let message = Message::null().ordering_key(number.to_string());
        message.tenant((number % 4).to_string())
    });
    rig.turn.room = Room::Ample;
    assert_eq!(rig.lease(GROUP, LeaseOptions::new(4)).len(), 4);
    assert!(rig.loads <= 2, "{} blocks were read", rig.loads);
}

#[test]
fn due_messages_behind_more_delayed_keys_than_fit_are_delivered_unless_their_key_waits() {
    let mut rig = restarted_with(DEEP, reminder);
    let behind_a_delay = Message::null().ordering_key((DEEP - 1).to_string());
    let new_key = Message::null().ordering_key("new");
    rig.publish([behind_a_delay, new_key.clone(), new_key, Message::null()]);
    let mut delivered = drain_patiently(&mut rig);
    delivered.retain(|offset| *offset != DEEP + 3);
    assert_eq!(delivered, [DEEP + 1, DEEP + 2]);
    assert_eq!(rig.stats(GROUP).lag, DEEP + 1);
    assert!(rig.partition.memory_bytes() < 200 << 10);
}

#[test]
fn a_search_that_finds_nothing_slows_down() {
    let mut rig = restarted_with(10_000, reminder);
    rig.publish([Message::null().ordering_key("9999")]);
    assert_eq!(drain_patiently(&mut rig), [0; 0]);
    let before = rig.spent;
    assert_eq!(drain_patiently(&mut rig), [0; 0]);
    assert!(rig.spent - before < 25_000, "{}", rig.spent - before);
}

#[test]
fn a_key_behind_the_backlog_of_very_many_stuck_keys_is_served() {
    let mut rig = restarted_with(DEEP, |number| {
        Message::null().ordering_key((number % 1000).to_string())
    });
    rig.publish([Message::new("behind").ordering_key("other")]);
    let leases = Vec::from_iter(std::iter::from_fn(|| rig.next()));
    assert_eq!(leases.len(), 1001);
    assert_eq!(leases[1000].message.body(), b"behind");
}

/// What the test knows of a message that has not been acked.
struct Unsettled {
    key: Option<u32>,
    due: Time,
}

/// The messages that are due, and have none before them with their key.
fn deliverable(unsettled: &BTreeMap<u64, Unsettled>, now: Time) -> BTreeSet<u64> {
    let mut keys = BTreeSet::new();
    let first_of_key = unsettled
        .iter()
        .filter(|(_, message)| message.key.is_none_or(|key| keys.insert(key)));
    let due = first_of_key.filter(|(_, message)| message.due <= now);
    due.map(|(offset, _)| *offset).collect()
}

fn publish_random(rig: &mut Rig, random: &mut fastrand::Rng) -> Vec<(u64, Unsettled)> {
    let first = rig.partition.end().0;
    let mut messages = Vec::new();
    let mut published = Vec::new();
    for offset in first..first + random.u64(1..800) {
        let key = (random.u8(..10) > 0).then(|| random.u32(..1500));
        let delay_ms = random.bool().then(|| random.u64(..HOUR_MS / 4));
        let mut message = Message::null();
        if let Some(key) = key {
            message = message.ordering_key(key.to_string());
        }
        if let Some(delay_ms) = delay_ms {
            message = message.delay(Duration::from_millis(delay_ms));
        }
        if random.u8(..4) == 0 {
            message = message.priority(random.u8(..3));
        }
        messages.push(message);
        let due = rig.now().plus_ms(delay_ms.unwrap_or(0));
        published.push((offset, Unsettled { key, due }));
    }
    rig.publish(messages);
    published
}

#[test]
fn exactly_the_deliverable_messages_go_out_however_short_memory_is() {
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let config = GroupConfig {
            lease_ms: HOUR_MS,
            ..GroupConfig::default()
        };
        let mut rig = Rig::new(seed, Default::default(), config);
        let mut unsettled = BTreeMap::new();
        let mut held = BTreeMap::<u64, Offer>::new();
        for _ in 0..25 {
            rig.turn.room = [Room::None, Room::None, Room::Narrow][random.usize(..3)];
            unsettled.extend(publish_random(&mut rig, &mut random));
            if random.u8(..5) == 0 {
                rig.checkpoint(true);
                rig.restart();
            }
            let owed = deliverable(&unsettled, rig.now());
            for _ in 0..20 {
                while let Some(lease) = rig.next() {
                    held.insert(lease.message.offset(), lease);
                }
                rig.wait_ms(1000);
            }
            let delivered = BTreeSet::from_iter(held.keys().copied());
            let allowed = deliverable(&unsettled, rig.now());
            assert!(owed.is_subset(&delivered), "seed {seed}: one is left");
            assert!(delivered.is_subset(&allowed), "seed {seed}: one is early");
            for (offset, lease) in held.extract_if(.., |_, _| random.u8(..4) > 0) {
                assert!(rig.settle_one(&lease, Verdict::Ack));
                unsettled.remove(&offset);
            }
        }
    }
}
