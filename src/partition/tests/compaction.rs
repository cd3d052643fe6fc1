//! What consumers do between the steps of a round of compaction.

use std::time::Duration;

use super::rig::Rig;
use crate::model::config::{GroupConfig, TopicConfig};
use crate::model::message::Message;
use crate::model::receipt::Verdict;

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
    let topic = TopicConfig::compacted().compaction_lag(Duration::ZERO);
    let mut rig = Rig::new(1, topic, GroupConfig::default());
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
