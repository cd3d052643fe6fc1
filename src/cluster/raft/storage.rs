//! A group's log and its replica, as openraft's storage traits.
//!
//! openraft never sees an error from them. One stops the node, and the call then never returns.
//!
//! No snapshot is stored. The replica is always a valid one, and makes the content for each node
//! that needs it when it is sent.

use std::io;
use std::ops::{Bound, RangeBounds};
use std::rc::Rc;

use futures_channel::oneshot;
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft::{LogIdOptionExt, LogState, RaftLogReader, RaftSnapshotBuilder};

use super::log::{Change, GroupLog, GroupLogs};
use super::types::{Entry, LogId, RaftSnapshot, SnapshotMeta, StoredMembership, Types, Vote};
use super::{Replica, Snapshot};
use crate::cluster::proposal::RaftGroupId;
use crate::model::error::Result;
use crate::shard::{Shard, yield_if_due};

/// About the most entries that one call carries.
const CALL_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Storage {
    pub group: RaftGroupId,
    pub shard: Rc<Shard>,
    pub logs: Rc<GroupLogs>,
    pub replica: Rc<dyn Replica>,
}

impl Storage {
    pub fn log(&self) -> std::cell::RefMut<'_, GroupLog> {
        self.logs.log(self.group)
    }

    async fn write_durably(&self, change: Change) {
        let (reply, synced) = oneshot::channel();
        let on_synced = Box::new(move || _ = reply.send(()));
        (self.logs).write(&self.shard, self.group, change, Some(on_synced));
        synced.await.expect("the logs outlive this");
    }

    async fn or_stop<T>(&self, outcome: Result<T>) -> T {
        match outcome {
            Ok(output) => output,
            Err(error) => {
                self.shard.shared().fail(&error);
                std::future::pending().await
            }
        }
    }

    async fn read(&self, range: impl RangeBounds<u64>, max_bytes: usize) -> Vec<Entry> {
        let start = match range.start_bound() {
            Bound::Included(start) => *start,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(end) => *end,
            Bound::Unbounded => u64::MAX,
        };
        let reading = (self.logs).read(&self.shard, self.group, start..end, max_bytes);
        self.or_stop(reading.await).await
    }

    fn current_snapshot(&self) -> RaftSnapshot {
        let applied = self.log().applied().clone();
        openraft::Snapshot {
            meta: applied.meta(),
            snapshot: Snapshot {
                applied,
                content: bytes::Bytes::new(),
            },
        }
    }
}

impl RaftLogReader<Types> for Storage {
    async fn try_get_log_entries<R: RangeBounds<u64>>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        Ok(self.read(range, usize::MAX).await)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        Ok(self.read(start..end, CALL_BYTES).await)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.log().vote())
    }
}

impl RaftLogStorage<Types> for Storage {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let log = self.log();
        Ok(LogState {
            last_purged_log_id: log.purged(),
            last_log_id: log.last_log_id(),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.write_durably(Change::Vote { vote: *vote }).await;
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry>,
    {
        let mut on_synced: Option<Box<dyn FnOnce()>> =
            Some(Box::new(move || callback.io_completed(Ok(()))));
        let mut entries = entries.into_iter().peekable();
        while let Some(entry) = entries.next() {
            let on_synced = on_synced.take_if(|_| entries.peek().is_none());
            (self.logs).write(&self.shard, self.group, Change::Append { entry }, on_synced);
        }
        assert!(on_synced.is_none(), "openraft appends at least one entry");
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let index = last.next_index();
        (self.logs).write(&self.shard, self.group, Change::Truncate { index }, None);
        Ok(())
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.log().purge(last);
        Ok(())
    }
}

impl RaftStateMachine<Types> for Storage {
    type SnapshotData = Snapshot;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let meta = self.log().applied().meta();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut applied = self.log().applied().clone();
            let proposal = applied.advance(&entry);
            let outcome = self.replica.apply(proposal, &applied).await;
            self.or_stop(outcome).await;
            self.logs.set_applied(self.group, applied);
            if let Some(responder) = responder {
                responder.send(proposal.is_some());
            }
            yield_if_due().await;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, snapshot: Snapshot) -> io::Result<()> {
        self.or_stop(self.replica.install(&snapshot).await).await;
        let applied = snapshot.applied;
        self.write_durably(Change::Install { applied }).await;
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<RaftSnapshot>> {
        Ok(Some(self.current_snapshot()).filter(|it| it.meta.last_log_id.is_some()))
    }
}

impl RaftSnapshotBuilder<Types> for Storage {
    type SnapshotData = Snapshot;

    async fn build_snapshot(&mut self) -> io::Result<RaftSnapshot> {
        Ok(self.current_snapshot())
    }
}
