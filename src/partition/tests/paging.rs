//! Backlogs of delayed, prioritised and tenant messages, which are paged in from the log.

use std::time::Duration;

use super::rig::{GROUP, Rig};
use crate::model::clock::Aging;
use crate::model::config::GroupConfig;
use crate::model::ids::{GroupId, Offset};
use crate::model::message::Message;
use crate::model::receipt::{LeaseOptions, Verdict};
use crate::partition::{GroupSpec, Offer, Room, Settlement};

pub const DEEP: u64 = 50_000;
const BATCH: u64 = 1000;
pub const HOUR_MS: u64 = 3_600_000;

fn scatter(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24
}

/// From one to two hours.
fn delay_ms(number: u64) -> u64 {
    HOUR_MS + scatter(number) % HOUR_MS
}

pub fn delayed(number: u64) -> Message {
    Message::null().delay(Duration::from_millis(delay_ms(number)))
}

/// A queue that has restarted with `count` messages on disk, and has no memory to spare.
pub fn restarted_with(count: u64, message: impl Fn(u64) -> Message) -> Rig {
    let mut rig = Rig::queue(GroupConfig::default());
    rig.turn.room = Room::None;
    for first in (0..count).step_by(BATCH as usize) {
        rig.append((first..first + BATCH).map(&message));
    }
    rig.checkpoint(true);
    rig.restart();
    rig
}

/// Leases and acks all that can go out. Returns the offsets in order.
pub fn drain(rig: &mut Rig, mut after_each_lease: impl FnMut(&Rig)) -> Vec<u64> {
    let mut offsets = Vec::new();
    loop {
        let leases = rig.lease(GROUP, LeaseOptions::new(100));
        if leases.is_empty() {
            return offsets;
        }
        let ack = |lease: &Offer| Settlement {
            offset: lease.message.offset,
            token: lease.token,
            verdict: Verdict::Ack,
        };
        rig.settle(GROUP, &Vec::from_iter(leases.iter().map(ack)));
        offsets.extend(leases.iter().map(|lease| lease.message.offset.0));
        after_each_lease(rig);
    }
}

/// An entry takes at least 16 bytes.
#[track_caller]
pub fn assert_has_no_entry_for_each_message(rig: &Rig) {
    let bytes = rig.partition.memory_bytes() as u64;
    assert!(bytes < 2 * DEEP, "{bytes} bytes");
}

#[test]
fn a_start_reads_no_delayed_message_and_delivers_what_is_behind_them() {
    let mut rig = restarted_with(DEEP, delayed);
    assert_eq!(rig.stats(GROUP).delayed, DEEP);
    rig.publish([Message::new("due")]);
    assert_eq!(rig.next().unwrap().message.body(), b"due");
    assert_eq!(rig.loads, 0);
    assert!(rig.spent < DEEP / 100, "{} were looked at", rig.spent);
    assert_has_no_entry_for_each_message(&rig);
}

#[test]
fn a_group_that_is_added_reads_no_delayed_message() {
    let mut rig = restarted_with(DEEP, delayed);
    let late = GroupId(2);
    rig.groups.push(GroupSpec {
        id: late,
        ..rig.groups[0].clone()
    });
    rig.configure();
    rig.publish([Message::new("due")]);
    assert_eq!(rig.lease(late, LeaseOptions::new(5)).len(), 1);
    assert_eq!(rig.stats(late).delayed, DEEP);
    assert_eq!(rig.loads, 0);
}

#[test]
fn scattered_delays_each_end_on_time_across_restarts() {
    let mut rig = restarted_with(DEEP, delayed);
    rig.wait_ms(HOUR_MS);
    let step_ms = HOUR_MS / 10;
    for step in 0..10 {
        rig.wait_ms(step_ms);
        let from_ms = HOUR_MS + step * step_ms;
        let is_due = |number: &u64| {
            let delay_ms = delay_ms(*number);
            (step == 0 || delay_ms > from_ms) && delay_ms <= from_ms + step_ms
        };
        let delivered = drain(&mut rig, |_| {});
        assert_eq!(delivered, Vec::from_iter((0..DEEP).filter(is_due)));
        if step % 3 == 0 {
            rig.checkpoint(true);
            rig.restart();
            let loads = rig.loads;
            assert!(rig.next().is_none());
            assert_eq!(rig.loads, loads, "the start forgot what had come due");
        }
    }
    assert!(rig.partition.retained().is_empty());
}

#[test]
fn a_backlog_that_has_come_due_takes_no_entry_for_each_message() {
    let mut rig = restarted_with(DEEP, delayed);
    rig.wait_ms(HOUR_MS * 3 / 2);
    rig.prepare(GROUP);
    let waiting = (0..DEEP).filter(|number| delay_ms(*number) > HOUR_MS * 3 / 2);
    assert_eq!(rig.stats(GROUP).delayed, waiting.count() as u64);
    assert_has_no_entry_for_each_message(&rig);
}

#[test]
fn priorities_keep_their_order_after_a_start_that_reads_one_extent() {
    let priority = |number| (scatter(number) % 4) as u8;
    let mut rig = restarted_with(DEEP, |number| Message::null().priority(priority(number)));
    let mut expected = Vec::from_iter(0..DEEP);
    expected.sort_by_key(|number| std::cmp::Reverse(priority(*number)));
    let first = rig.next().unwrap();
    assert_eq!(first.message.offset, Offset(expected[0]));
    assert_eq!(rig.loads, 1);
    assert!(rig.settle_one(&first, Verdict::Ack));
    let rest = drain(&mut rig, assert_has_no_entry_for_each_message);
    assert_eq!(rest, expected[1..]);
}

#[test]
fn a_small_tenant_behind_a_deep_backlog_is_served_at_once_after_a_start() {
    let tenant = |number| if number == DEEP - 1 { "small" } else { "large" };
    let mut rig = restarted_with(DEEP, |number| Message::null().tenant(tenant(number)));
    let mut offsets = [(); 2].map(|()| rig.next().unwrap().message.offset.0);
    offsets.sort_unstable();
    assert_eq!(offsets, [0, DEEP - 1]);
    assert!(rig.loads <= 3, "{} blocks were read", rig.loads);
}

#[test]
fn a_backlog_of_very_many_tenants_drains_with_no_memory_to_spare() {
    let mut rig = restarted_with(DEEP, |number| Message::null().tenant(number.to_string()));
    let delivered = drain(&mut rig, assert_has_no_entry_for_each_message);
    assert_eq!(delivered.len() as u64, DEEP);
}

#[test]
fn a_checkpoint_with_no_extents_has_its_messages_read_once() {
    let mut rig = restarted_with(DEEP, delayed);
    rig.lose_extents();
    for expected_loads in [DEEP / BATCH, 0] {
        rig.restart();
        rig.loads = 0;
        assert!(rig.next().is_none());
        assert_eq!(rig.stats(GROUP).delayed, DEEP);
        assert_eq!(rig.loads, expected_loads);
        rig.checkpoint(true);
    }
}

#[test]
fn downtime_that_is_counted_late_shortens_only_the_delays_from_before_it() {
    let mut rig = Rig::queue(GroupConfig::default());
    let after_hours = |hours| Message::null().delay(Duration::from_millis(hours * HOUR_MS));
    rig.publish([after_hours(3), after_hours(5)]);
    rig.wait_ms(1);
    let aging = Aging::with_downtime(rig.now(), Duration::from_secs(600));
    rig.publish([after_hours(2), after_hours(4)]);
    let start = rig.now();
    let early_ms = 600_001;
    let dues = [
        (2, 2 * HOUR_MS),
        (0, 3 * HOUR_MS - early_ms),
        (3, 4 * HOUR_MS),
        (1, 5 * HOUR_MS - early_ms),
    ];
    for (offset, due_ms) in dues {
        rig.partition.change_aging(&aging, rig.now());
        rig.turn.now = start.plus_ms(due_ms - 1);
        assert_eq!(drain(&mut rig, |_| {}), [0; 0]);
        rig.wait_ms(1);
        assert_eq!(drain(&mut rig, |_| {}), [offset]);
        rig.checkpoint(true);
        rig.restart();
    }
}

#[test]
fn delayed_messages_that_are_far_apart_share_an_extent() {
    let mut rig = Rig::queue(GroupConfig::default());
    for number in 0..16 {
        rig.append(std::iter::repeat_n(Message::null(), 2000).chain([delayed(number)]));
    }
    assert_eq!(rig.partition.log.extents().extent_count(), 1);
}
