//! What consumers do between the steps of a round of compaction.

use std::time::Duration;

use super::rig::{GROUP, Rig};
use crate::model::config::{GroupConfig, TopicConfig};
use crate::model::ids::Offset;
use crate::model::message::Message;
use crate::model::receipt::{LeaseOptions, Verdict};

fn compacted_topic() -> Rig {
    let topic = TopicConfig::compacted().compaction_lag(Duration::ZERO);
    Rig::new(1, topic, GroupConfig::default())
}

/// Runs every round that comes due within a few seconds.
fn compact(rig: &mut Rig, mut after_step: impl FnMut(&mut Rig)) {
    for _ in 0..5 {
        rig.wait_ms(1000);
        let now = rig.now();
        if rig.partition.schedule_compaction(now).is_err() {
            continue;
        }
        let mut round = rig.partition.begin_compaction(now);
        while let Ok(true) = rig.partition.compact(&mut round, &[], 1 << 20, now) {
            after_step(rig);
        }
        rig.partition.end_compaction(now);
    }
}

#[test]
fn message_that_is_acked_after_a_round_has_spared_it_goes_in_the_next_round() {
    let mut rig = compacted_topic();
    rig.publish(["old", "new"].map(|body| Message::new(body).ordering_key("key")));
    let mut held = rig.next();
    compact(&mut rig, |rig| {
        if let Some(lease) = held.take() {
            assert_eq!(rig.partition.retained().len(), 2);
            rig.settle_one(&lease, Verdict::Ack);
        }
    });
    assert_eq!(rig.partition.retained().len(), 1);
}

#[test]
fn spared_message_goes_once_it_is_acked_though_its_group_sought_back_during_the_round() {
    let mut rig = compacted_topic();
    rig.publish(["a", "b", "twice", "twice"].map(|key| Message::new("body").ordering_key(key)));
    for _ in 0..2 {
        let lease = rig.next().unwrap();
        rig.settle_one(&lease, Verdict::Ack);
    }
    compact(&mut rig, |rig| {
        rig.partition.seek(GROUP, Offset::ZERO, rig.now());
    });
    assert_eq!(rig.partition.retained().len(), 4);

    // After this ack, the group still has more messages open than when the round began.
    let leases = rig.lease(GROUP, LeaseOptions::new(3));
    rig.settle_one(&leases[2], Verdict::Ack);
    compact(&mut rig, |_| {});
    assert_eq!(rig.partition.retained().len(), 3);
}
