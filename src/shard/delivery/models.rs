//! A model check of a library thread that begins to wait for an offer while its group's settings
//! change. See [`crate::shard::models`].

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use shuttle::future::block_on;

use super::{Claim, GroupHandle};
use crate::model::ids::{GroupId, PartitionId, TopicId};
use crate::shard::PartitionHandle;
use crate::shard::models::{check, shared_state, spawn, topic};
use crate::{DeliveryMode, GroupConfig};

#[test]
fn waiting_thread_learns_that_its_group_no_longer_makes_offers() {
    check(|| {
        let id = PartitionId::first_of(TopicId(0));
        let partitions = [PartitionHandle::new(id, topic(&shared_state()))];
        let config = Arc::new(GroupConfig::default());
        let first = partitions[0].clone();
        let group = GroupHandle::new(GroupId(0), "group".into(), config.clone(), first);
        group.configure(&config, &partitions);
        let consumer = spawn(&group, |group| block_on(group.claim(&AtomicU32::new(0))));

        let config = GroupConfig::default().delivery(DeliveryMode::AtMostOnce);
        group.configure(&Arc::new(config), &partitions);
        group.first.wake_all();
        assert!(matches!(consumer.join().unwrap(), Ok(Claim::Unavailable)));
    });
}
