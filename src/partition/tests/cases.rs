//! Single behaviours at the edges of the contract.

use std::time::Duration;

use super::rig::{GROUP, Rig};
use crate::model::config::{GroupConfig, Order, TopicConfig};
use crate::model::ids::Offset;
use crate::model::message::Message;
use crate::model::receipt::{LeaseOptions, Verdict};

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_delay_counts_as_delayed_under_total_order() {
    let mut rig = Rig::queue(GroupConfig::default().order(Order::Total));
    rig.publish([Message::new("later").delay(HOUR), Message::new("behind it")]);
    rig.prepare(GROUP);
    let stats = rig.stats(GROUP);
    assert_eq!((stats.delayed, stats.visible), (1, 1));
}
