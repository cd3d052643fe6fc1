//! Drives a partition as its shard would, with a clock and a disk that the test controls.

use std::rc::Rc;
use std::sync::Arc;

use crate::model::codec::{Codec, Reader};
use crate::model::config::{GroupConfig, TopicConfig};
use crate::model::ids::{Epoch, GroupId, Offset, PartitionId, TopicId};
use crate::model::message::Message;
use crate::model::outcome::Appended;
use crate::model::packed::Packing;
use crate::model::receipt::{LeaseOptions, Verdict};
use crate::model::stats::GroupStats;
use crate::model::time::Time;
use crate::partition::{
    Block, Boot, Entry, GroupSpec, Offer, Partition, Record, Room, Settlement, Snapshot, Stall,
    Turn,
};

const ID: PartitionId = PartitionId {
    topic: TopicId(1),
    index: 0,
};
/// The group that a new rig has.
pub const GROUP: GroupId = GroupId(1);

pub struct Rig {
    pub partition: Partition,
    /// The time, and what each piece of work is allowed.
    pub turn: Turn,
    /// The fuel used so far, which is the number of messages looked at.
    pub spent: u64,
    pub topic: TopicConfig,
    pub groups: Vec<GroupSpec>,
    /// How many blocks have been read back from disk.
    pub loads: u64,
    has_tiny_extents: bool,
    boot: Boot,
    disk: Disk,
}

#[derive(Default)]
struct Disk {
    journal: Vec<Vec<u8>>,
    /// How much of the journal a crash would leave.
    synced: usize,
    /// How much of it [`Rig::new_records`] has given out.
    seen: usize,
    checkpoint: Option<Snapshot>,
    segments: Vec<Rc<Block>>,
    stored_until: Offset,
}

fn encode(value: &impl Codec) -> Vec<u8> {
    let mut bytes = Vec::new();
    value.put(&mut bytes);
    bytes
}

fn decode<T: Codec>(bytes: &[u8]) -> T {
    Reader(bytes).get().unwrap()
}

/// What recovery must bring back exactly, whether from a snapshot or from records.
fn durable_state(partition: &Partition) -> impl PartialEq + std::fmt::Debug + use<> {
    let mut state = Vec::new();
    partition.log.save(&mut state);
    partition.groups.save(&mut state);
    (partition.recorder.index(), state)
}

impl Rig {
    pub fn new(seed: u64, topic: TopicConfig, group: GroupConfig) -> Self {
        let boot = Boot {
            epoch: Epoch(1),
            seed,
            is_restored: false,
        };
        let now = Time::from_ms(1_000_000);
        let mut rig = Self {
            partition: Partition::new(ID, Arc::new(topic.clone()), boot),
            turn: Turn {
                now,
                fuel: 1024,
                room: Room::Ample,
                is_awaited: true,
                ran_out_of_room: false,
            },
            spent: 0,
            topic,
            groups: vec![GroupSpec {
                id: GROUP,
                config: Arc::new(group),
                from: Offset::ZERO,
                is_position: false,
                inherits_offset: false,
            }],
            loads: 0,
            has_tiny_extents: false,
            boot,
            disk: Disk::default(),
        };
        rig.configure();
        rig
    }

    /// A queue with these group settings.
    pub fn queue(group: GroupConfig) -> Self {
        Self::new(1, TopicConfig::default(), group)
    }

    pub fn use_tiny_extents(&mut self) {
        self.has_tiny_extents = true;
        self.partition.use_tiny_extents();
    }

    pub fn now(&self) -> Time {
        self.turn.now
    }

    pub fn wait_ms(&mut self, ms: u64) {
        self.turn.now = self.turn.now.plus_ms(ms);
    }

    /// Puts `topic` and `groups` into effect.
    pub fn configure(&mut self) {
        self.recall_all();
        self.partition
            .configure(Arc::new(self.topic.clone()), &self.groups, self.now());
        self.sync();
    }

    pub fn recall_all(&mut self) {
        let groups: Vec<_> = self.partition.group_ids().collect();
        groups
            .into_iter()
            .for_each(|group| self.partition.recall(group, self.turn.now));
    }

    /// Runs `work` until it finishes, resolving each stall.
    pub fn run_to_completion<T>(
        &mut self,
        mut work: impl FnMut(&mut Partition, &mut Turn) -> Result<T, Stall>,
    ) -> T {
        for _ in 0..100_000 {
            let mut turn = self.turn;
            let outcome = work(&mut self.partition, &mut turn);
            self.spent += u64::from(self.turn.fuel - turn.fuel);
            match outcome {
                Ok(value) => return value,
                Err(Stall::OnDisk(offset)) => self.load(offset),
                Err(Stall::Offered) => self.recall_all(),
                Err(Stall::OutOfFuel | Stall::AwaitingChange) => {}
            }
        }
        panic!("the work stalls for ever");
    }

    /// Stores messages as one batch. They stay hidden until the next [`Self::sync`].
    pub fn append(&mut self, messages: impl IntoIterator<Item = Message>) -> Appended {
        let mut packed = Vec::new();
        messages.into_iter().for_each(|message| {
            Packing::of(&message, Default::default)
                .unwrap()
                .write_to(&mut packed)
        });
        self.partition.append(packed.into(), None, None, self.now())
    }

    pub fn publish(&mut self, messages: impl IntoIterator<Item = Message>) {
        self.append(messages);
        self.sync();
    }

    pub fn tick(&mut self) {
        self.run_to_completion(Partition::tick);
    }

    /// What the shard does for a group before it delivers anything.
    pub fn prepare(&mut self, group: GroupId) {
        self.run_to_completion(|partition, turn| partition.promote(group, turn));
        self.run_to_completion(|partition, turn| partition.catch_up(group, turn));
    }

    /// A lease that stalls after it has found something is answered with that.
    pub fn lease(&mut self, group: GroupId, options: LeaseOptions) -> Vec<Offer> {
        self.prepare(group);
        self.run_to_completion(|partition, turn| {
            let mut leased = Vec::new();
            match partition.lease(group, options, turn, &mut leased) {
                Err(stall) if leased.is_empty() => Err(stall),
                _ => Ok(leased),
            }
        })
    }

    /// Leases one message of [`GROUP`], after whatever has come due.
    pub fn next(&mut self) -> Option<Offer> {
        self.tick();
        self.lease(GROUP, LeaseOptions::new(1)).pop()
    }

    pub fn offer(&mut self, group: GroupId, limit: usize) -> Vec<Offer> {
        self.prepare(group);
        let mut offers = Vec::new();
        self.run_to_completion(|partition, turn| {
            partition.offer(group, limit - offers.len(), usize::MAX, turn, &mut offers)
        });
        offers
    }

    /// Returns the places of the stale settlements.
    pub fn settle(&mut self, group: GroupId, settlements: &[Settlement]) -> Vec<u32> {
        if self.partition.needs_recall(group, settlements) {
            self.partition.recall(group, self.now());
        }
        self.partition.settle(group, settlements, self.now())
    }

    /// Gives a verdict on a lease of [`GROUP`]. Returns whether the receipt was good.
    pub fn settle_one(&mut self, lease: &Offer, verdict: Verdict) -> bool {
        self.settle(
            GROUP,
            &[Settlement {
                offset: lease.message.offset,
                token: lease.token,
                verdict,
            }],
        )
        .is_empty()
    }

    pub fn stats(&mut self, group: GroupId) -> GroupStats {
        self.run_to_completion(|partition, turn| partition.group_stats(group, turn.now))
    }

    fn write(&mut self) {
        self.disk
            .journal
            .extend(self.partition.drain_records().map(|entry| encode(&entry)));
    }

    /// The records made since the last call, as recovery would read them.
    pub fn new_records(&mut self) -> Vec<Record> {
        self.write();
        let from = std::mem::replace(&mut self.disk.seen, self.disk.journal.len());
        self.disk.journal[from..]
            .iter()
            .map(|bytes| decode::<Entry>(bytes).record)
            .collect()
    }

    /// Makes everything so far safe from a crash, and so visible.
    pub fn sync(&mut self) {
        self.partition.assert_invariants();
        self.write();
        self.disk.synced = self.disk.journal.len();
        self.partition.commit(self.partition.end());
    }

    /// Takes a snapshot. Its messages go to a segment, or else stay in the snapshot.
    pub fn checkpoint(&mut self, to_segment: bool) {
        self.sync();
        let mut snapshot = self.partition.snapshot();
        if to_segment {
            self.disk.segments.append(&mut snapshot.tail);
            self.disk.stored_until = snapshot.end;
            self.partition.mark_stored(snapshot.end);
        }
        self.disk.checkpoint = Some(snapshot);
    }

    /// Leaves the checkpoint as format 1 wrote it, with no index of paged messages.
    pub fn lose_extents(&mut self) {
        if let Some(snapshot) = &mut self.disk.checkpoint {
            snapshot.extents = None;
        }
    }

    fn load(&mut self, offset: Offset) {
        self.loads += 1;
        let stored = self
            .disk
            .segments
            .iter()
            .find(|block| block.range().contains(&offset));
        self.partition.load(vec![decode(&encode(
            stored.expect("an absent message is in a segment"),
        ))]);
    }

    /// Whether no work can stall for the disk.
    pub fn is_resident(&self) -> bool {
        self.partition
            .retained()
            .iter_from(Offset::ZERO)
            .all(|offset| self.partition.blocks().find(offset).is_some())
    }

    /// Stops cleanly and starts again, which must change nothing durable.
    pub fn restart(&mut self) {
        self.sync();
        let before = durable_state(&self.partition);
        self.crash();
        assert_eq!(
            durable_state(&self.partition),
            before,
            "the snapshot and the records give another state"
        );
    }

    /// Restarts as if the broker had been started many times, so that its epoch is now `epoch`.
    pub fn restart_at(&mut self, epoch: Epoch) {
        self.boot.epoch = Epoch(epoch.0 - 1);
        self.restart();
    }

    /// Starts again from what was synced.
    pub fn crash(&mut self) {
        self.disk.journal.truncate(self.disk.synced);
        self.disk.seen = self.disk.synced;
        self.boot = Boot {
            epoch: Epoch(self.boot.epoch.0 + 1),
            seed: self.boot.seed + 1,
            is_restored: false,
        };
        self.partition = Partition::new(ID, Arc::new(self.topic.clone()), self.boot);
        if self.has_tiny_extents {
            self.partition.use_tiny_extents();
        }
        if let Some(snapshot) = &self.disk.checkpoint {
            self.partition.mark_stored(self.disk.stored_until);
            self.partition.restore(&snapshot.state).unwrap();
            snapshot
                .clock
                .iter()
                .for_each(|clock| self.partition.restore_clock(decode(&encode(clock))));
            snapshot
                .time_index
                .iter()
                .for_each(|index| self.partition.restore_time_index(decode(&encode(index))));
            snapshot
                .removed_until
                .iter()
                .for_each(|offset| self.partition.restore_removed_until(*offset));
            snapshot
                .positions
                .iter()
                .for_each(|it| self.partition.restore_positions(decode(&encode(it))));
            if let Some(moved) = &snapshot.moved {
                self.partition.restore_moved(decode(&encode(moved)));
            }
            if let Some(open) = &snapshot.open_transactions {
                self.partition
                    .restore_open_transactions(decode(&encode(open)));
            }
            if let Some(progress) = &snapshot.compaction {
                self.partition.restore_compaction(decode(&encode(progress)));
            }
            if let Some(extents) = &snapshot.extents {
                self.partition.restore_extents(extents).unwrap();
            }
            snapshot.tail.iter().for_each(|block| {
                self.partition
                    .restore_block(decode(&encode(block)))
                    .unwrap()
            });
            snapshot
                .dedupe
                .iter()
                .for_each(|chunk| self.partition.restore_dedupe(&decode(&encode(chunk))));
        }
        self.disk
            .journal
            .iter()
            .for_each(|bytes| self.partition.replay(&decode(bytes)).unwrap());
        self.partition.resume();
        self.configure();
    }
}
