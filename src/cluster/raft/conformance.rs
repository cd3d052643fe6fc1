//! Runs openraft's own test suites on the runtime and the storage that it is given here.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use futures_util::future::LocalBoxFuture;
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite as StorageSuite};

use super::runtime::ShardRuntime;
use super::storage::Storage;
use super::types::Types;
use super::{Applied, GroupLogs, Replica, Snapshot};
use crate::Broker;
use crate::blocking::block_on;
use crate::broker::RecoveredNode;
use crate::cluster::proposal::{Proposal, RaftGroupId};
use crate::model::cluster::NodeId;
use crate::model::error::Result;
use crate::shard::{Shard, replication};

/// Enough for each case of the suite to have a group of its own.
const STRIPES: u32 = 64;

fn on_a_shard(test: impl AsyncFnOnce(Rc<Shard>) + Send + 'static) {
    let directory = tempfile::tempdir().unwrap();
    let builder = Broker::builder().data_dir(directory.path()).cores([0]);
    let (shared, _threads) = builder.start_shards().unwrap();
    let testing = shared.run(0, async |shard| {
        test(shard).await;
        Ok(())
    });
    block_on(testing).unwrap();
}

struct NoState;

impl Replica for NoState {
    fn apply<'a>(
        &'a self,
        _: Option<&'a Proposal>,
        _: &'a Applied,
    ) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    fn export(&self, _: NodeId) -> LocalBoxFuture<'_, Result<Snapshot>> {
        unreachable!("only the network asks for that")
    }

    fn prepare_install<'a>(&'a self, _: &'a Snapshot) -> LocalBoxFuture<'a, Result<()>> {
        unreachable!("only a running group asks for that")
    }

    fn install<'a>(&'a self, _: &'a Snapshot) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(async { Ok(()) })
    }
}

/// The suite wants it to be `Send`, so it cannot own the shard.
struct UnusedStripes(AtomicU32);

thread_local!(static SHARD: RefCell<Weak<Shard>> = RefCell::default());

impl StoreBuilder<Types, Storage, Storage> for UnusedStripes {
    async fn build(&self) -> Result<((), Storage, Storage), StorageError<Types>> {
        let shard = SHARD.with_borrow(Weak::upgrade).unwrap();
        let storage = Storage {
            group: RaftGroupId::Stripe(self.0.fetch_add(1, Relaxed)),
            logs: GroupLogs::of(&shard),
            shard,
            replica: Rc::new(NoState),
        };
        Ok(((), storage.clone(), storage))
    }
}

/// It has no cache, so what has been applied is read back from the journal.
#[test]
fn storage_passes_the_suite() {
    on_a_shard(async |shard| {
        shard.shared().set_stripes(STRIPES);
        let logs = GroupLogs::new(RaftGroupId::all(STRIPES), 0);
        replication::enable(&shard, STRIPES, Rc::new(logs));
        let node = RecoveredNode::read(&shard, 0).await.unwrap();
        let _standby = node.open(&shard).await.unwrap();
        SHARD.set(Rc::downgrade(&shard));
        let stripes = UnusedStripes(0.into());
        StorageSuite::test_all(stripes).await.unwrap();
    });
}

/// The suite's `test_all` would run it outside a shard.
#[test]
fn runtime_passes_the_suite() {
    type Suite = openraft::rt::testing::Suite<ShardRuntime>;
    on_a_shard(async |_| {
        Suite::test_spawn_join_handle().await;
        Suite::test_thread_rng().await;
        Suite::test_sleep().await;
        Suite::test_instant().await;
        Suite::test_instant_arithmetic().await;
        Suite::test_instant_checked_arithmetic().await;
        Suite::test_instant_sub_instant().await;
        Suite::test_instant_saturating_duration_since().await;
        Suite::test_instant_ord().await;
        Suite::test_sleep_until().await;
        Suite::test_timeout().await;
        Suite::test_timeout_at().await;
        Suite::test_mpsc_recv_empty().await;
        Suite::test_mpsc_recv_channel_closed().await;
        Suite::test_mpsc_weak_sender_wont_prevent_channel_close().await;
        Suite::test_mpsc_weak_sender_upgrade().await;
        Suite::test_mpsc_send().await;
        Suite::test_mpsc_send_to_closed_channel().await;
        Suite::test_mpsc_buffer_size_range().await;
        Suite::test_mpsc_backpressure().await;
        Suite::test_watch_init_value().await;
        Suite::test_watch_overwrite_init_value().await;
        Suite::test_watch_send_error_no_receiver().await;
        Suite::test_watch_send_if_modified().await;
        Suite::test_watch_wait_until_ge().await;
        Suite::test_watch_wait_until().await;
        Suite::test_watch_changed_marks_as_seen().await;
        Suite::test_watch_borrow_and_update_marks_seen().await;
        Suite::test_watch_changed_returns_immediately_when_unseen().await;
        Suite::test_watch_changed_reports_final_value_before_close().await;
        Suite::test_watch_multiple_borrow_then_changed().await;
        Suite::test_watch_wait_loop_pattern().await;
        Suite::test_watch_multiple_receivers().await;
        Suite::test_watch_subscribe().await;
        Suite::test_watch_send_if_different().await;
        Suite::test_watch_send_if_greater().await;
        Suite::test_oneshot_drop_tx().await;
        Suite::test_oneshot().await;
        Suite::test_oneshot_send_from_another_task().await;
        Suite::test_oneshot_send_to_dropped_rx().await;
        Suite::test_mutex_contention().await;
        Suite::test_mutex().await;
        Suite::test_mutex_lock_owned().await;
        Suite::test_task_local().await;
        Suite::test_task_local_on_completion_drop().await;
        Suite::test_task_local_take_value().await;
        Suite::test_task_local_poll_after_take_value().await;
        Suite::test_task_local_get_value().await;
    });
}
