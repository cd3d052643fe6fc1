//! What a shard has only in a cluster. It knows nothing of Raft, which drives it from above.
//!
//! Every shard starts as a *standby*. It replays the records that have committed, and checkpoints
//! and compacts as any shard does, but polls no partition. It may then become the *primary*, whose
//! partitions apply their records first and propose them afterwards. It never goes back: a record
//! that does not commit cannot be undone in place, so the node recovers from its disk instead.
//!
//! | Module | Job |
//! |---|---|
//! | `proposals` | the primary's records, until they have committed |
//! | `standby` | replaying records, and taking over |
//! | `sending`, `receiving` | bringing a partition that is far behind up to date |
//!
//! Invariant: nothing reaches a checkpoint or another node's partition before it has committed.

mod proposals;
mod receiving;
mod sending;
mod standby;

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use event_listener::Event;
use futures_util::future::{select, try_join_all};

pub use self::proposals::Proposals;
use self::receiving::Incoming;
pub use self::receiving::{discard_incoming, first_missing, receive};
pub use self::sending::{Offered, Piece, list_stripe, read_pieces};
pub use self::standby::{become_primary, replay, take_over_the_rest};
use super::persistence::journal::{JournalBatchId, JournalRoom};
use super::{LoggedTimes, Shard, Shared};
use crate::model::codec::{Codec, Decoded};
use crate::model::error::{Error, ErrorKind, Result};
use crate::partition::{Boot, Partition};
use crate::storage::{self, JournalId, JournalPosition, LogRecovery};

/// How long the front ends have to pass on their last errors, once the shard has stopped.
const LAST_REPLIES: Duration = Duration::from_millis(30);
const CUT_POLL: Duration = Duration::from_micros(200);

/// The logs of the shard's Raft groups, which its journal and its checkpoints hold.
pub trait RaftLogs: LogRecovery + Any {
    /// Each group's state, with the entries that it has not applied.
    fn save(&self) -> Vec<Vec<u8>>;

    fn on_written(&self, batch: JournalBatchId, span: Range<JournalPosition>);

    fn on_journal_progress(&self, shard: &Shard);

    /// Returns the number of the first journal file that it may still read.
    fn on_checkpoint(&self) -> u64;
}

pub struct Replication {
    stripes: u32,
    pub(super) logs: Rc<dyn RaftLogs>,
    pub proposals: Proposals,
    /// `None` on a standby.
    primary_boot: Cell<Option<Boot>>,
    logged: Cell<LoggedTimes>,
    committed: Event,
    incoming: Incoming,
    /// The first damage that has been found in a segment.
    damage: RefCell<Option<Error>>,
}

/// Makes `shard` a standby. It must come before recovery.
pub fn enable(shard: &Shard, stripes: u32, logs: Rc<dyn RaftLogs>) {
    shard.replication.get_or_init(|| Replication {
        stripes,
        logs,
        proposals: Proposals::new(stripes),
        primary_boot: Cell::new(None),
        logged: Cell::default(),
        committed: Event::new(),
        incoming: Incoming::default(),
        damage: RefCell::default(),
    });
    shard.dir.iter().for_each(|dir| dir.mark_as_member());
}

/// For the code that runs only in a cluster.
pub fn of(shard: &Shard) -> &Replication {
    shard.replication().expect("the shard is in a cluster")
}

impl Replication {
    pub fn logs(&self) -> &Rc<dyn RaftLogs> {
        &self.logs
    }

    pub fn primary_boot(&self) -> Option<Boot> {
        self.primary_boot.get()
    }

    pub fn damage(&self) -> Option<Error> {
        self.damage.borrow().clone()
    }

    pub(super) fn note_fault(&self, error: &Error) {
        if error.kind() == ErrorKind::Damaged {
            self.damage
                .borrow_mut()
                .get_or_insert_with(|| error.clone());
        }
    }

    pub(super) fn note_logged(&self, partition: &Partition) {
        self.logged.update(|logged| logged.including(partition));
    }

    /// Waits until every record that has been made so far has committed. It fails once the shard
    /// has stopped, since its partitions are then gone.
    pub async fn wait_for_commit(&self, shared: &Shared) -> Result<()> {
        let newest = self.proposals.newest();
        while !shared.is_stopping() {
            if self.proposals.committed() >= newest {
                return Ok(());
            }
            select(self.committed.listen(), pin!(shared.stopping())).await;
        }
        Err(shared.stop_reason())
    }
}

/// On the primary: a stripe's oldest proposal has committed.
pub fn note_committed(shard: &Shard, stripe: u32) {
    let replication = of(shard);
    if replication.proposals.commit(stripe) {
        replication.committed.notify(usize::MAX);
        shard.on_log_progress();
    }
}

/// Adds a Raft group's record to the journal, and has it synced.
pub fn append_to_journal(shard: &Shard, record: &impl Codec) -> JournalBatchId {
    let journal = &shard.expect_store().journal;
    let batch = journal.append(record);
    journal.request_sync(batch);
    batch
}

pub fn is_synced(shard: &Shard, batch: JournalBatchId) -> bool {
    shard.expect_store().journal.is_synced(batch)
}

/// Whether the journal should take more entries from a leader.
pub fn has_journal_room(shard: &Shard) -> bool {
    shard.expect_store().journal.room() == JournalRoom::All
}

/// Reads back the batches in `span` of the journal's file `number`.
pub async fn read_journal(
    shard: &Shard,
    number: u64,
    span: Range<u64>,
    read: impl FnMut(&[u8]) -> Decoded<()>,
) -> Result<()> {
    let store = shard.expect_store();
    let journal = JournalId {
        epoch: store.epoch,
        shard: shard.index as u32,
    };
    storage::read_span(&store.dir, journal.file_name(number), span, read).await
}

/// A consistent cut of a primary's journals, for a backup. It must not be cancelled.
///
/// Other nodes may commit an entry before this one has written it. So it is the proposals that
/// pause. Whatever a proposed record has waited for was proposed before it, and each position is
/// read once all of that has been written.
pub(super) async fn cut(shared: &Arc<Shared>) -> Result<Vec<JournalPosition>> {
    let pause = |index| {
        shared.run(index, async |shard| {
            of(&shard).proposals.set_paused(true);
            Ok(())
        })
    };
    let resume = |index| {
        shared.run(index, async |shard| {
            let proposals = &of(&shard).proposals;
            let journal = &shard.expect_store().journal;
            while proposals.has_any_under_way() || !journal.is_written(journal.newest()) {
                if shard.shared.is_stopping() {
                    return Err(shard.shared.stop_reason());
                }
                shard.host.sleep(CUT_POLL).await;
            }
            proposals.set_paused(false);
            Ok(journal.position())
        })
    };
    try_join_all((0..shared.shard_count()).map(pause)).await?;
    try_join_all((0..shared.shard_count()).map(resume)).await
}

/// Makes the shard's present state durable.
pub async fn checkpoint_now(shard: &Rc<Shard>) -> Result<()> {
    let checkpointer = &shard.expect_store().checkpointer;
    checkpointer.checkpoint_now(shard).await
}

/// Runs after the event loop has ended. The process may open the directory again at once, so no
/// write to a segment may still be under way.
pub(super) async fn shut_down(shard: &Shard) {
    if let Some(store) = shard.store().filter(|_| shard.replication().is_some()) {
        shard.host.sleep(LAST_REPLIES).await;
        store.checkpointer.pause().await;
    }
}
