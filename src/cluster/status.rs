//! Keeps a node's [view](super::view) up to date. It runs on the first shard.
//!
//! Every node asks every other for its status a few times a second. That is also how a new node
//! asks to join: the primary hears from a node that is not a member.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::future::{AbortHandle, abortable};

use super::node_shard::NodeShard;
use super::peer::{CallError, Refusal};
use crate::model::error::{Error, ErrorKind};

pub fn start(first: &Rc<NodeShard>) {
    first.spawn(follow_catalog_group(first.clone()));
    first.spawn(watch_all(first.clone()));
}

async fn follow_catalog_group(first: Rc<NodeShard>) {
    let group = first.catalog_group();
    loop {
        let leader = group.leader();
        let voters = group.voters();
        first.node.update(|view| {
            view.catalog_leader = leader;
            view.catalog_voters = voters.clone();
        });
        (group.wait_until(|it| it.leader() != leader || it.voters() != voters)).await;
    }
}

/// Keeps one task for each address.
async fn watch_all(first: Rc<NodeShard>) {
    let node = &first.node;
    let mut watchers = BTreeMap::<String, AbortHandle>::new();
    loop {
        let addresses = (node.view()).addresses(&node.config.join, node.uptime(), node.timing());
        for (_, watcher) in watchers.extract_if(.., |address, _| !addresses.contains(address)) {
            watcher.abort();
        }
        for address in addresses {
            watchers.entry(address).or_insert_with_key(|address| {
                let (task, watcher) = abortable(watch(first.clone(), address.clone()));
                first.spawn(async { _ = task.await });
                watcher
            });
        }
        first.next_tick().await;
    }
}

async fn watch(first: Rc<NodeShard>, address: String) {
    let node = &first.node;
    let mut last_error = None;
    let mut had_other_users = false;
    loop {
        let outcome = first.links.ask_for_status(&address).await;
        let before = node.view().node_at(&address);
        match outcome {
            Ok(status) if status.node == node.id => {}
            Ok(status) => {
                if last_error.take().is_some() {
                    tracing::info!("the node at {address} is reachable");
                }
                let has_other_users = node.view().has_other_users(&status);
                if has_other_users && !had_other_users {
                    tracing::warn!(
                        "the node at {address} has different users from this node, so a failover \
                         would change who can connect; give every node the same users file"
                    );
                }
                had_other_users = has_other_users;
                node.view().note_status(&address, status, node.uptime());
            }
            Err(CallError::Refused(Refusal::Removed)) => return node.shared.fail(&replaced()),
            // Clients that are given both addresses would split their data between two clusters.
            Err(error @ CallError::Refused(Refusal::OtherCluster))
                if node.config.join.contains(&address) && node.view().is_only_member() =>
            {
                return node.shared.fail(&error.at(&address));
            }
            Err(error) => {
                node.view().note_unreachable(&address);
                let kind = std::mem::discriminant(&error);
                if last_error.replace(kind) != Some(kind) {
                    tracing::warn!("{}", error.at(&address));
                }
            }
        }
        // Every relayed client waits for a change, so there must be none without a reason.
        if node.view().node_at(&address) != before {
            node.update(|_| {});
        }
        first.next_tick().await;
    }
}

pub fn replaced() -> Error {
    let message = "this node has been removed or replaced; to join it as a new node, empty its \
                   data directory and restart it";
    Error::new(ErrorKind::Conflict, message)
}
