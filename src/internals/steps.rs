//! The hot steps of a message's way through a shard, each by itself, with no threads or I/O.

use std::sync::Arc;

use crate::model::codec::Codec;
use crate::model::ids::{Epoch, GroupId, PartitionId, TopicId};
use crate::model::packed::Packing;
use crate::model::receipt::Verdict;
use crate::model::time::Time;
use crate::partition::{Boot, GroupSpec, Offer, Partition, Room, Settlement, Turn};
use crate::{Durability, Message, TopicConfig};

const GROUP: GroupId = GroupId(1);
const NOW: Time = Time(1);

/// Packs messages into a batch, as producers do.
pub fn pack(messages: &[Message], batch: &mut Vec<u8>) {
    batch.clear();
    for message in messages {
        Packing::of(message, Default::default)
            .expect("the message is within the limits")
            .write_to(batch);
    }
}

/// One partition with one group.
pub struct Steps {
    partition: Partition,
    offers: Vec<Offer>,
    journal: Vec<u8>,
}

impl Steps {
    /// A partition that makes records for a journal unless `durability` is `Memory`.
    pub fn new(durability: Durability) -> Self {
        let config = Arc::new(TopicConfig::default().durability(durability));
        let id = PartitionId {
            topic: TopicId(1),
            index: 0,
        };
        let boot = Boot {
            epoch: Epoch(1),
            seed: 1,
            is_restored: false,
        };
        let mut partition = Partition::new(id, config.clone(), boot);
        partition.configure(
            config,
            &[GroupSpec {
                id: GROUP,
                config: Arc::default(),
                from: Default::default(),
                is_position: false,
                inherits_offset: false,
            }],
            NOW,
        );
        Self {
            partition,
            offers: Vec::new(),
            journal: Vec::new(),
        }
    }

    /// Stores a packed batch, and makes it visible.
    pub fn append(&mut self, batch: &[u8]) {
        self.partition
            .append(bytes::Bytes::copy_from_slice(batch), None, None, NOW);
        self.partition.commit(self.partition.end());
    }

    /// Offers up to `most` messages and has them claimed. Returns how many.
    pub fn lease(&mut self, most: usize) -> usize {
        let mut turn = Turn {
            now: NOW,
            fuel: u32::MAX,
            room: Room::Ample,
            is_awaited: true,
            ran_out_of_room: false,
        };
        self.offers.clear();
        self.partition
            .catch_up(GROUP, &mut turn)
            .expect("every message is in memory");
        self.partition
            .offer(GROUP, most, usize::MAX, &mut turn, &mut self.offers)
            .expect("every message is in memory");
        self.partition.claim(GROUP, self.offers.len(), NOW);
        self.offers.len()
    }

    /// Acks the last lease's messages.
    pub fn ack(&mut self) {
        let ack = |offer: Offer| Settlement {
            offset: offer.message.offset,
            token: offer.token,
            verdict: Verdict::Ack,
        };
        self.partition
            .settle(GROUP, &Vec::from_iter(self.offers.drain(..).map(ack)), NOW);
    }

    /// Encodes the records made since the last call, and returns their checksum.
    pub fn journal(&mut self) -> u32 {
        self.journal.clear();
        self.partition
            .drain_records()
            .for_each(|entry| entry.put(&mut self.journal));
        crc_fast::crc32_iscsi(&self.journal)
    }
}
