//! Pauses the requests that a standby forwards, while the primary hands over.
//!
//! A forwarded request is never repeated, so one that met a primary which is closing its connections
//! would fail. The primary therefore has every standby pause first.

use std::rc::Rc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use event_listener::Event;
use futures_util::future::join_all;

use super::node_shard::NodeShard;
use super::timing::within;
use crate::model::cluster::{MemberStage, NodeId};

#[derive(Default)]
pub struct Forwarding {
    under_way: AtomicUsize,
    pauses: AtomicUsize,
    resumed: Event,
}

/// Counts one request, until it has been answered.
pub struct ForwardPermit<'a> {
    forwarding: &'a Forwarding,
    /// If so, connections to the old primary must not be used.
    pub has_waited: bool,
}

impl Forwarding {
    pub async fn permit(&self) -> ForwardPermit<'_> {
        let mut has_waited = false;
        loop {
            self.under_way.fetch_add(1, SeqCst);
            let permit = ForwardPermit {
                forwarding: self,
                has_waited,
            };
            if self.pauses.load(SeqCst) == 0 {
                return permit;
            }
            drop(permit);
            has_waited = true;
            let resumed = self.resumed.listen();
            if self.pauses.load(SeqCst) > 0 {
                resumed.await;
            }
        }
    }
}

impl Drop for ForwardPermit<'_> {
    fn drop(&mut self) {
        self.forwarding.under_way.fetch_sub(1, SeqCst);
    }
}

/// On the primary. It calls every member, since one that seems unreachable may have just come back.
pub async fn pause_standbys(first: &NodeShard) {
    let node = &first.node;
    let members = Vec::from_iter(node.view().members.ids_from(MemberStage::Leaving));
    let calls = members
        .into_iter()
        .filter(|it| *it != node.id)
        .map(|it| first.links.pause_forwarding(it));
    within(first.host(), node.timing().retry() * 2, join_all(calls)).await;
}

/// On a standby: pauses until `primary` has passed on the lead. It returns once the requests that are
/// under way have been answered, or have had time to arrive, as a long poll has.
pub async fn pause(this: &Rc<NodeShard>, primary: NodeId) {
    let forwarding = &this.node.forwarding;
    let timing = this.node.timing();
    forwarding.pauses.fetch_add(1, SeqCst);
    let owned = this.clone();
    this.spawn(async move {
        let node = &owned.node;
        let has_gone = node.wait_until_deposed(primary);
        within(owned.host(), timing.takeover(), has_gone).await;
        node.forwarding.pauses.fetch_sub(1, SeqCst);
        node.forwarding.resumed.notify(usize::MAX);
    });
    let answered = async {
        while forwarding.under_way.load(SeqCst) > 0 {
            this.host().sleep(timing.retry() / 16).await;
        }
    };
    within(this.host(), timing.retry(), answered).await;
}
