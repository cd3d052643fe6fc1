//! Shares the journal among partitions and among publishers, by fair queueing.
//!
//! A confirm waits for the batches that are being written and then for its own, so what the busy
//! have waiting sets the latency of the others. Each partition has a share, and so has each
//! publisher over all its partitions. A share is large, and with it gives the disk's whole
//! bandwidth, only while no *quiet* neighbour, one with little traffic, is publishing.
//!
//! A partition whose publisher has used its share waits in that publisher's line. The lines take
//! turns, and a quiet batch goes ahead of them all. Beside a quiet neighbour, a batch that is larger
//! than any share waits among the [`LargeBatches`] instead.
//!
//! Invariants:
//!
//! - A publisher has an account exactly while it has a charge or a line.
//! - A publisher is in `turns`, once, exactly while it has a line.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::JournalBatchId;
use super::large::LargeBatches;
use super::quiet::QuietNeighbours;
use crate::model::ids::PartitionId;
use crate::model::time::Time;
use crate::shard::local::PublisherId;

/// Enough for one half to be written while the other is synced.
const ALONE_BYTES: usize = 2 << 20;
const BESIDE_QUIET_BYTES: usize = 64 << 10;
/// A batch under this size, with none before it, is quiet.
const QUIET_BATCH_BYTES: usize = 8 << 10;
/// A batch costs its shard two polls however small it is, so it counts as at least this much.
const MIN_CHARGE_BYTES: usize = 2 << 10;

/// A batch that a partition would append.
#[derive(Clone, Copy)]
pub struct Append {
    pub partition: PartitionId,
    pub publisher: PublisherId,
    pub bytes: usize,
    /// What the partition has appended that is not confirmed yet.
    pub unconfirmed_bytes: usize,
    /// Whether other batches wait behind it.
    pub has_more: bool,
}

/// Who the journal has room for, from the most to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum JournalRoom {
    All,
    /// Only its reserve is left.
    Quiet,
    None,
}

/// Why a batch may not be appended yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deferral {
    /// Its partition must wait for some of its confirms.
    OwnShare,
    /// Its partition has joined a line, and [`JournalShares::next_turn`] will name it.
    Queued,
}

#[derive(Default)]
pub struct JournalShares {
    quiet_partitions: QuietNeighbours<PartitionId>,
    quiet_publishers: QuietNeighbours<PublisherId>,
    accounts: HashMap<PublisherId, Account>,
    /// The batches that are not written yet, oldest first.
    charges: VecDeque<Charge>,
    turns: VecDeque<PublisherId>,
    /// No line can move until the journal has made progress.
    is_stuck: bool,
    large: LargeBatches,
}

#[derive(Default)]
struct Account {
    unwritten_bytes: usize,
    /// The partition that has all of those, if one has. Its own share is then the only limit.
    only_partition: Option<PartitionId>,
    line: VecDeque<PartitionId>,
}

struct Charge {
    batch: JournalBatchId,
    publisher: PublisherId,
    bytes: usize,
}

impl JournalShares {
    /// Decides on a batch whose partition is in no line.
    pub fn admit(&mut self, append: Append, room: JournalRoom, now: Time) -> Result<(), Deferral> {
        self.check_own_share(append, now)?;
        if self.is_paced(append, now) {
            self.large.enqueue(append.partition);
            return Err(Deferral::Queued);
        }
        let publisher = append.publisher;
        let has_line = (self.accounts.get(&publisher)).is_some_and(|it| !it.line.is_empty());
        let may_append = match room {
            JournalRoom::All => !has_line && self.has_share(publisher, append.partition, now),
            JournalRoom::Quiet => self.is_quiet(append),
            JournalRoom::None => false,
        };
        if may_append {
            return Ok(());
        }
        let account = self.accounts.entry(publisher).or_default();
        account.line.push_back(append.partition);
        if !has_line {
            self.turns.push_back(publisher);
        }
        Err(Deferral::Queued)
    }

    /// Notes a batch that has been appended, and that `batch` of the journal has.
    pub fn charge(&mut self, append: Append, batch: JournalBatchId, now: Time) {
        if append.has_more {
            self.quiet_partitions.forget(append.partition);
        } else if is_quiet_in_partition(append) {
            self.quiet_partitions.note(append.partition, now);
        }
        if self.is_paced(append, now) {
            self.large.charge(batch, now);
        }
        let publisher = append.publisher;
        if self.is_quiet(append) {
            self.quiet_publishers.note(publisher, now);
        } else {
            self.quiet_publishers.forget(publisher);
        }
        let account = self.accounts.entry(publisher).or_default();
        let is_alone =
            account.unwritten_bytes == 0 || account.only_partition == Some(append.partition);
        account.only_partition = is_alone.then_some(append.partition);
        let bytes = append.bytes.max(MIN_CHARGE_BYTES);
        account.unwritten_bytes += bytes;
        self.charges.push_back(Charge {
            batch,
            publisher,
            bytes,
        });
    }

    /// Called when the journal has made progress, and has written the batches up to `written`.
    pub fn release(&mut self, written: JournalBatchId) {
        self.is_stuck = false;
        while let Some(charge) = self.charges.pop_front_if(|it| it.batch <= written) {
            self.update(charge.publisher, |it| it.unwritten_bytes -= charge.bytes);
        }
    }

    /// Likewise, when it has synced the batches up to `synced`.
    pub fn note_synced(&mut self, synced: JournalBatchId, now: impl FnOnce() -> Time) {
        self.large.release(synced, now);
    }

    /// Whether a quiet neighbour's confirms may be waiting for a large batch.
    pub fn has_unsynced_large_batch(&self) -> bool {
        self.large.has_unsynced()
    }

    #[inline]
    pub fn has_queued(&self) -> bool {
        !self.turns.is_empty() || self.large.has_line()
    }

    /// When a turn will come although the journal has made no further progress.
    pub fn next_turn_at(&self) -> Time {
        self.large.next_turn_at()
    }

    /// Takes out the next partition that may append one batch. The journal must have room for all.
    pub fn next_turn(&mut self, now: Time) -> Option<PartitionId> {
        if self.large.next_turn_at() <= now {
            return self.large.next_in_line();
        }
        if self.is_stuck {
            return None;
        }
        let may_move = |publisher: &PublisherId| {
            self.has_share(*publisher, self.accounts[publisher].line[0], now)
        };
        let Some(at) = self.turns.iter().position(may_move) else {
            self.is_stuck = true;
            return None;
        };
        self.turns.rotate_left(at);
        self.next_in_line()
    }

    /// Takes out the next partition whatever the shares are.
    pub fn next_in_line(&mut self) -> Option<PartitionId> {
        let Some(publisher) = self.turns.pop_front() else {
            return self.large.next_in_line();
        };
        let (partition, has_line) =
            self.update(publisher, |it| (it.line.pop_front(), !it.line.is_empty()));
        if has_line {
            self.turns.push_back(publisher);
        }
        partition
    }

    /// For a partition that has been deleted. It leaves its line when its turn comes.
    pub fn forget(&mut self, partition: PartitionId) {
        self.quiet_partitions.forget(partition);
    }

    fn check_own_share(&self, append: Append, now: Time) -> Result<(), Deferral> {
        let share = match self.quiet_partitions.is_any_beside(append.partition, now) {
            true => BESIDE_QUIET_BYTES,
            false => ALONE_BYTES,
        };
        if append.unconfirmed_bytes < share {
            Ok(())
        } else {
            Err(Deferral::OwnShare)
        }
    }

    fn has_share(&self, publisher: PublisherId, partition: PartitionId, now: Time) -> bool {
        let share = match self.quiet_publishers.is_any_beside(publisher, now) {
            true => BESIDE_QUIET_BYTES,
            false => ALONE_BYTES,
        };
        self.accounts.get(&publisher).is_none_or(|account| {
            account.unwritten_bytes < share || account.only_partition == Some(partition)
        })
    }

    fn is_paced(&self, append: Append, now: Time) -> bool {
        append.bytes > ALONE_BYTES && self.quiet_partitions.is_any_beside(append.partition, now)
    }

    fn is_quiet(&self, append: Append) -> bool {
        is_quiet_in_partition(append) && !self.accounts.contains_key(&append.publisher)
    }

    fn update<T>(&mut self, publisher: PublisherId, change: impl FnOnce(&mut Account) -> T) -> T {
        let account = self.accounts.get_mut(&publisher);
        let account = account.expect("it has a charge or a line");
        let outcome = change(account);
        if account.unwritten_bytes == 0 && account.line.is_empty() {
            self.accounts.remove(&publisher);
        }
        outcome
    }
}

fn is_quiet_in_partition(append: Append) -> bool {
    append.unconfirmed_bytes == 0 && append.bytes < QUIET_BATCH_BYTES && !append.has_more
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ids::TopicId;

    const NOW: Time = Time(1 << 40);
    const BATCH: JournalBatchId = JournalBatchId(1);

    fn append(publisher: usize, topic: u64, bytes: usize) -> Append {
        Append {
            partition: PartitionId {
                topic: TopicId(topic),
                index: 0,
            },
            publisher: PublisherId::Thread(publisher),
            bytes,
            unconfirmed_bytes: 0,
            has_more: false,
        }
    }

    fn is_taken(shares: &mut JournalShares, append: Append, room: JournalRoom) -> bool {
        let decision = shares.admit(append, room, NOW);
        decision.map(|()| shares.charge(append, BATCH, NOW)).is_ok()
    }

    /// How many of a thousand copies go straight into the journal.
    fn fan_out(shares: &mut JournalShares, publisher: usize, bytes: usize) -> usize {
        let copies =
            (0..1000).map(|topic| append(publisher, 1000 * publisher as u64 + topic, bytes));
        let taken = copies.filter(|copy| is_taken(shares, *copy, JournalRoom::All));
        taken.count()
    }

    #[test]
    fn beside_a_quiet_publisher_a_fanout_has_the_share_of_one_queue() {
        for (bytes, alone, beside) in [(64 << 10, 32, 1), (100, 1000, 32)] {
            assert_eq!(fan_out(&mut JournalShares::default(), 1, bytes), alone);
            let mut shares = JournalShares::default();
            assert!(is_taken(&mut shares, append(0, 0, 100), JournalRoom::All));
            shares.release(BATCH);
            assert_eq!(fan_out(&mut shares, 1, bytes), beside);
            assert!(is_taken(&mut shares, append(0, 0, 100), JournalRoom::All));
        }
    }

    #[test]
    fn lines_take_turns_however_long_they_are() {
        let mut shares = JournalShares::default();
        fan_out(&mut shares, 1, 64 << 10);
        let other = append(2, 5000, 64 << 10);
        assert!(!is_taken(&mut shares, other, JournalRoom::Quiet));
        assert_eq!(shares.next_turn(NOW), Some(other.partition));
        assert_eq!(shares.next_turn(NOW), None);

        shares.release(BATCH);
        let turns = Vec::from_iter(std::iter::from_fn(|| shares.next_turn(NOW)));
        assert!(turns.iter().map(|it| it.topic.0).eq(1032..2000));
        assert!(!shares.has_queued());
        assert!(shares.accounts.is_empty());
    }

    #[test]
    fn beside_a_quiet_queue_large_messages_take_turns_with_pauses_between() {
        let mut shares = JournalShares::default();
        let large = |number| append(number, number as u64, 16 << 20);
        assert!(is_taken(&mut shares, append(0, 0, 100), JournalRoom::All));
        for number in [1, 2] {
            assert!(!is_taken(&mut shares, large(number), JournalRoom::All));
        }
        assert_eq!(shares.next_turn(NOW), Some(large(1).partition));
        shares.charge(large(1), BATCH, NOW);
        assert_eq!(shares.next_turn(NOW.plus_ms(1000)), None);

        shares.release(BATCH);
        assert!(shares.has_unsynced_large_batch());
        shares.note_synced(BATCH, || NOW.plus_ms(30));
        assert_eq!(shares.next_turn_at(), NOW.plus_ms(60));
        assert_eq!(shares.next_turn(NOW.plus_ms(59)), None);
        assert!(is_taken(&mut shares, append(0, 0, 100), JournalRoom::All));
        assert_eq!(shares.next_turn(NOW.plus_ms(60)), Some(large(2).partition));
        assert!(!shares.has_queued());
    }

    #[test]
    fn large_messages_with_no_quiet_neighbour_do_not_pause() {
        let mut shares = JournalShares::default();
        for _ in 0..2 {
            let large = append(1, 1, 16 << 20);
            assert!(is_taken(&mut shares, large, JournalRoom::All));
            assert!(!shares.has_unsynced_large_batch());
        }
    }

    #[test]
    fn the_reserve_is_for_quiet_publishers_alone() {
        let mut shares = JournalShares::default();
        let room = JournalRoom::Quiet;
        assert!(is_taken(&mut shares, append(1, 1, 100), room));
        assert!(!is_taken(&mut shares, append(1, 2, 100), room));
        assert!(!is_taken(&mut shares, append(2, 3, 64 << 10), room));
        assert!(!is_taken(&mut shares, append(3, 4, 100), JournalRoom::None));
    }
}
