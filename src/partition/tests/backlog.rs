//! Deep backlogs. Work is counted in messages looked at, so these hold on any machine.

use super::rig::{GROUP, Rig};
use crate::model::config::GroupConfig;
use crate::model::message::Message;
use crate::model::receipt::{LeaseOptions, Verdict};
use crate::partition::Room;

const DEEP: usize = 100_000;

fn publish_many(rig: &mut Rig, count: usize, message: &Message) {
    (0..count / 500).for_each(|_| rig.publish(std::iter::repeat_n(message.clone(), 500)));
}

/// The work of publishing, leasing and acking one message, while `depth` others stand behind a
/// leased one.
fn work_beside_a_stuck_key(depth: usize) -> u64 {
    let mut rig = Rig::queue(GroupConfig::default());
    publish_many(&mut rig, depth, &Message::new("stuck").ordering_key("hot"));
    rig.next().unwrap();
    let mut pass = |body: &str| {
        let before = rig.spent;
        rig.publish([Message::new(body).ordering_key("other")]);
        let lease = rig.next().expect("another key waits for nothing");
        assert_eq!(lease.message.body(), body.as_bytes());
        assert!(rig.settle_one(&lease, Verdict::Ack));
        assert!(rig.next().is_none());
        rig.spent - before
    };
    assert!(
        pass("first") <= depth as u64,
        "each stuck message is looked at once"
    );
    pass("second")
}

#[test]
fn work_for_another_key_does_not_grow_with_the_backlog_of_a_stuck_key() {
    assert_eq!([500, DEEP].map(work_beside_a_stuck_key), [1, 1]);
}

#[test]
fn a_backlog_that_blocks_no_other_key_costs_no_memory() {
    let mut rig = Rig::queue(GroupConfig::default());
    publish_many(&mut rig, DEEP, &Message::new("").ordering_key("hot"));
    rig.checkpoint(true);
    rig.next().unwrap();
    assert!(rig.partition.memory_bytes() < 1024);
    assert_eq!((rig.spent, rig.stats(GROUP).visible), (1, DEEP as u64 - 1));
}

#[test]
fn a_second_tenant_is_served_next_although_the_first_has_a_deep_backlog() {
    let mut rig = Rig::queue(GroupConfig::default());
    publish_many(&mut rig, DEEP, &Message::new("flood").tenant("large"));
    rig.next().unwrap();
    let before = rig.spent;
    rig.publish([Message::new("one").tenant("small")]);
    let next_two = [(); 2].map(|()| rig.next().unwrap().message.tenant().unwrap().to_owned());
    assert_eq!(next_two, ["small", "large"]);
    assert!(rig.spent - before <= 4 * u64::from(crate::partition::turn::JUMP_FUEL));
}

#[test]
fn the_index_of_keys_that_wait_grows_in_small_steps() {
    let mut rig = Rig::queue(GroupConfig::default());
    let mut index_bytes = Vec::new();
    for _ in 0..600 {
        rig.publish((0..200).map(|key| Message::new("").ordering_key([key])));
        rig.lease(GROUP, LeaseOptions::new(200));
        index_bytes.push(rig.partition.groups.get(GROUP).memory_bytes());
    }
    assert!(
        index_bytes[100..]
            .windows(2)
            .all(|step| step[1] <= step[0] + step[0] / 8)
    );
}

#[test]
fn a_topic_that_has_used_its_share_of_index_memory_indexes_little_more() {
    let keyed = |number| Message::new("").ordering_key([(number % 200) as u8]);
    let backlogs: [fn(usize) -> Message; 2] = [keyed, |_| Message::new("")];
    for backlog in backlogs {
        let mut rig = Rig::queue(GroupConfig::default());
        rig.turn.room = Room::Narrow;
        rig.publish((0..10_000).map(backlog));
        rig.publish([Message::new("far ahead").ordering_key("other").priority(1)]);
        assert_eq!(rig.next().unwrap().message.offset(), 0);
        assert!((1..64 << 10).contains(&rig.partition.passed_over_bytes()));
    }
}

#[test]
fn another_key_is_served_past_the_backlog_of_stuck_keys_with_no_memory_to_spare() {
    let mut rig = Rig::queue(GroupConfig::default());
    rig.turn.room = Room::None;
    for _ in 0..DEEP / 500 {
        rig.publish((0..500).map(|number| Message::null().ordering_key([(number % 2) as u8])));
    }
    rig.publish([Message::new("behind").ordering_key("other")]);
    let leases = [(); 3].map(|()| rig.next().unwrap());
    assert_eq!(leases[2].message.body(), b"behind");
    assert!(rig.partition.groups.get(GROUP).memory_bytes() < DEEP / 2);

    let mut lease = leases[0].clone();
    for offset in (2..DEEP as u64).step_by(2) {
        assert!(rig.settle_one(&lease, Verdict::Ack));
        lease = rig.next().unwrap();
        assert_eq!(lease.message.offset(), offset);
    }
}
