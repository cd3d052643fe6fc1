//! The logs of a shard's Raft groups. They share its journal and its syncs, so nothing is written
//! twice.
//!
//! The newest entries stay in memory. Older ones are read back from the journal for a node that
//! lags, and keep their files from being reused until they are purged.
//!
//! A checkpoint has each group's vote and the entries that it has not applied. Recovery applies
//! those that the journal shows to have committed, and leaves the rest in the log.

#[cfg(feature = "server")]
mod detached;
mod group_log;
mod record;

use std::any::Any;
use std::cell::{Cell, RefCell, RefMut};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use event_listener::Event;

#[cfg(feature = "server")]
pub use self::detached::DetachedLogs;
pub use self::group_log::{GroupLog, Stamp};
pub(super) use self::record::Change;
use self::record::{LogRecord, SavedGroup};
use super::types::{Applied, Entry, entry_bytes};
use crate::cluster::proposal::RaftGroupId;
use crate::model::codec::{Codec, Decoded, Reader};
use crate::model::error::Result;
use crate::partition;
use crate::shard::replication::{self, RaftLogs};
use crate::shard::{JournalBatchId, Shard};
use crate::storage::{JournalPosition, LogRecovery, read_batch};

/// About the most that is read from the journal at once.
const READ_BYTES: u64 = 1 << 20;

pub struct GroupLogs {
    groups: BTreeMap<RaftGroupId, RefCell<GroupLog>>,
    /// The most that the applied entries in memory may take.
    cache_bytes: u64,
    /// Where each batch is in the journal.
    spans: RefCell<BTreeMap<JournalBatchId, Range<JournalPosition>>>,
    written: Cell<JournalBatchId>,
    unsynced: RefCell<VecDeque<UnsyncedRecord>>,
    /// The journal files that are being read, once for each reader.
    files_in_use: RefCell<Vec<u64>>,
    /// Notified when the journal has moved on, or an entry has been applied.
    progress: Event,
}

struct UnsyncedRecord {
    group: RaftGroupId,
    number: u64,
    batch: JournalBatchId,
    /// The machine's uptime.
    since: Duration,
    on_synced: Option<Box<dyn FnOnce()>>,
}

struct FileInUse<'a> {
    logs: &'a GroupLogs,
    number: u64,
}

impl GroupLogs {
    pub fn new(groups: impl Iterator<Item = RaftGroupId>, cache_bytes: usize) -> Self {
        Self {
            groups: groups.map(|group| (group, RefCell::default())).collect(),
            cache_bytes: cache_bytes as u64,
            spans: RefCell::default(),
            written: Cell::default(),
            unsynced: RefCell::default(),
            files_in_use: RefCell::default(),
            progress: Event::new(),
        }
    }

    pub fn of(shard: &Shard) -> Rc<Self> {
        let logs: Rc<dyn Any> = replication::of(shard).logs().clone();
        logs.downcast().expect("a shard has no other kind of log")
    }

    pub fn group_ids(&self) -> impl Iterator<Item = RaftGroupId> {
        self.groups.keys().copied()
    }

    pub fn applied(&self, group: RaftGroupId) -> Applied {
        self.log(group).applied().clone()
    }

    /// Starts every group of a new cluster.
    pub fn found(&self, applied: &Applied) {
        for log in self.groups.values() {
            log.replace(GroupLog::of_founder(applied.clone()));
        }
    }

    /// After recovery: the catalog's file says how far it has followed its log. Returns false if
    /// the journal shows that it once had followed it further.
    pub fn adopt_catalog(&self, applied: Applied) -> bool {
        let mut log = self.log(RaftGroupId::Catalog);
        let is_current = applied.log_id >= log.applied().log_id;
        log.install(applied);
        is_current
    }

    /// The machine's uptime when the oldest record that is not synced was made.
    pub fn unsynced_since(&self) -> Option<Duration> {
        self.unsynced.borrow().front().map(|it| it.since)
    }

    pub(super) fn log(&self, group: RaftGroupId) -> RefMut<'_, GroupLog> {
        self.groups[&group].borrow_mut()
    }

    /// Makes a change at once, and calls `on_synced` when it is durable.
    pub(super) fn write(
        &self,
        shard: &Shard,
        group: RaftGroupId,
        change: Change,
        on_synced: Option<Box<dyn FnOnce()>>,
    ) {
        let mut log = self.log(group);
        let record = log.record(group, change);
        let batch = replication::append_to_journal(shard, &record);
        log.change(record.change, Some(batch));
        self.unsynced.borrow_mut().push_back(UnsyncedRecord {
            group,
            number: record.number,
            batch,
            since: shard.shared().clock.uptime(),
            on_synced,
        });
    }

    pub(super) fn set_applied(&self, group: RaftGroupId, applied: Applied) {
        self.log(group).set_applied(applied);
        self.evict();
        self.progress.notify(usize::MAX);
    }

    /// Takes from the group that has the most, so that idle groups leave the cache to busy ones.
    fn evict(&self) {
        let cached_bytes = |log: &&RefCell<GroupLog>| log.borrow().cached_bytes();
        let logs = || self.groups.values();
        while logs().map(|it| cached_bytes(&it)).sum::<u64>() > self.cache_bytes {
            let largest = logs().max_by_key(cached_bytes).expect("one has entries");
            if !largest.borrow_mut().evict(self.written.get()) {
                return;
            }
        }
    }

    /// Backpressure on a follower: waits until the journal has room, and the group has applied most
    /// of its entries below `committed_until`. Those that have not committed do not count, since
    /// they may need the next ones in order to commit.
    pub(super) async fn wait_for_room(
        &self,
        shard: &Shard,
        group: RaftGroupId,
        committed_until: u64,
    ) {
        let has_room = || {
            let log = self.log(group);
            let waiting_bytes = log.bytes_between(log.applied_until(), committed_until);
            waiting_bytes <= self.cache_bytes / self.groups.len() as u64
                && replication::has_journal_room(shard)
        };
        while !has_room() {
            self.progress.listen().await;
        }
    }

    /// The last entry to purge, if the journal is to keep only `files` files before the newest.
    pub(super) fn purge_point(&self, group: RaftGroupId, files: u64) -> Option<u64> {
        let spans = self.spans.borrow();
        let newest_file = spans.last_key_value()?.1.start.number;
        let first_kept_file = newest_file.saturating_sub(files);
        let log = self.log(group);
        if spans.get(&log.first_batch()?)?.start.number >= first_kept_file {
            return None;
        }
        let mut batches = spans.iter();
        let (first_kept, _) = batches.find(|(_, it)| it.start.number >= first_kept_file)?;
        log.last_applied_before(*first_kept)
    }

    /// The entries in `range` that the log has, until they come to `max_bytes`.
    pub(super) async fn read(
        &self,
        shard: &Shard,
        group: RaftGroupId,
        range: Range<u64>,
        max_bytes: usize,
    ) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut bytes = 0;
        let mut read_back = BTreeMap::new();
        let mut index = range.start.max(self.log(group).first_index());
        while index < range.end && bytes < max_bytes {
            let found = self.log(group).slot(index).map(|slot| {
                let entry = slot.entry.as_deref().cloned();
                let entry = entry.or_else(|| read_back.remove(&slot.log_id));
                entry.ok_or(slot.batch)
            });
            match found {
                None => break,
                Some(Ok(entry)) => {
                    bytes += entry_bytes(&entry);
                    entries.push(entry);
                    index += 1;
                }
                Some(Err(batch)) => {
                    let batch = batch.expect("an entry that is not in memory is in the journal");
                    read_back.clear();
                    let keep = |entry: Entry| drop(read_back.insert(entry.log_id, entry));
                    self.read_back(shard, group, batch, keep).await?;
                    assert!(!read_back.is_empty(), "the batch has the entry");
                }
            }
        }
        Ok(entries)
    }

    /// Reads a group's entries from the batch `first`, and from some that follow it.
    async fn read_back(
        &self,
        shard: &Shard,
        group: RaftGroupId,
        first: JournalBatchId,
        mut keep: impl FnMut(Entry),
    ) -> Result<()> {
        let span = self.span_from(first);
        let file = FileInUse::new(self, span.start.number);
        let read = |batch: &[u8]| {
            read_records(batch, |record| {
                match record.change {
                    Change::Append { entry } if record.group == group => keep(entry),
                    _ => {}
                }
                Ok(())
            })
        };
        replication::read_journal(shard, file.number, span.start.byte..span.end.byte, read).await
    }

    fn span_from(&self, first: JournalBatchId) -> Range<JournalPosition> {
        let spans = self.spans.borrow();
        let Range { start, end } = spans[&first];
        let limit = JournalPosition {
            byte: start.byte + READ_BYTES,
            ..start
        };
        let ends = spans.range(first..).map(|(_, span)| span.end);
        start..ends.take_while(|it| *it <= limit).last().unwrap_or(end)
    }
}

fn read_records(batch: &[u8], mut take: impl FnMut(LogRecord) -> Decoded<()>) -> Decoded<()> {
    let mut input = Reader(batch);
    while !input.is_empty() {
        take(input.get()?)?;
    }
    Ok(())
}

impl<'a> FileInUse<'a> {
    fn new(logs: &'a GroupLogs, number: u64) -> Self {
        logs.files_in_use.borrow_mut().push(number);
        Self { logs, number }
    }
}

impl Drop for FileInUse<'_> {
    fn drop(&mut self) {
        let mut files = self.logs.files_in_use.borrow_mut();
        let place = files.iter().position(|it| *it == self.number);
        files.swap_remove(place.expect("it was added"));
    }
}

impl RaftLogs for GroupLogs {
    fn save(&self) -> Vec<Vec<u8>> {
        let encode = |(group, log): (&RaftGroupId, &RefCell<GroupLog>)| {
            let mut bytes = Vec::new();
            log.borrow().save(*group).put(&mut bytes);
            bytes
        };
        self.groups.iter().map(encode).collect()
    }

    fn on_written(&self, batch: JournalBatchId, span: Range<JournalPosition>) {
        self.spans.borrow_mut().insert(batch, span);
        self.written.set(batch);
        self.evict();
    }

    fn on_journal_progress(&self, shard: &Shard) {
        let is_synced = |it: &mut UnsyncedRecord| replication::is_synced(shard, it.batch);
        while let Some(record) = { self.unsynced.borrow_mut().pop_front_if(is_synced) } {
            self.log(record.group).note_synced(record.number);
            if let Some(on_synced) = record.on_synced {
                on_synced();
            }
        }
        self.progress.notify(usize::MAX);
    }

    fn on_checkpoint(&self) -> u64 {
        (self.groups.values()).for_each(|it| it.borrow_mut().release_unapplied());
        let first_batches = self.groups.values().map(|it| it.borrow().first_batch());
        let first_batch = first_batches.flatten().min();
        let mut spans = self.spans.borrow_mut();
        *spans = first_batch.map_or_else(BTreeMap::new, |it| spans.split_off(&it));
        let first_file = spans.values().next().map(|it| it.start.number);
        let files_in_use = self.files_in_use.borrow();
        let needed = files_in_use.iter().copied().chain(first_file);
        needed.min().unwrap_or(u64::MAX)
    }
}

/// After a change of cores, it is also given the groups that now belong to other shards.
impl LogRecovery for GroupLogs {
    fn restore(&self, state: &[u8]) -> Decoded<()> {
        let saved: SavedGroup = Reader(state).get()?;
        if let Some(log) = self.groups.get(&saved.group) {
            log.replace(GroupLog::restore(saved)?);
        }
        Ok(())
    }

    fn replay(
        &self,
        batch: &[u8],
        apply: &mut dyn FnMut(partition::Entry) -> Decoded<()>,
    ) -> Decoded<()> {
        read_records(batch, |record| {
            let group = record.group;
            let Some(log) = self.groups.get(&group) else {
                return Ok(());
            };
            log.borrow_mut().replay(record, |proposal| match group {
                // Its file has them already.
                RaftGroupId::Catalog => Ok(()),
                RaftGroupId::Stripe(_) => read_batch(&proposal.records, &mut *apply),
            })
        })
    }
}
