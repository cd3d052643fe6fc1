//! One shard's part of a node: its Raft groups, and what it does for them in the background.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::select;

use super::node::{Job, Node};
use super::peer::Links;
use super::proposal::RaftGroupId;
use super::raft::{GroupLogs, RaftGroup, Replica};
use super::replica::{CatalogReplica, Sender, StripeReplica};
use super::timing::within;
use crate::model::error::{Error, Result};
use crate::runtime::{Host, Task};
use crate::shard::{Shard, replication};

/// How many journal files a shard keeps for a node that lags. One that is further behind gets a
/// snapshot.
const KEPT_JOURNAL_FILES: u64 = 8;
/// The same for a node that is catching up, and needs what is written during its snapshot.
const CATCH_UP_JOURNAL_FILES: u64 = 24;

pub struct NodeShard {
    pub node: Arc<Node>,
    pub shard: Rc<Shard>,
    pub links: Rc<Links>,
    pub sender: Rc<Sender>,
    groups: OnceCell<BTreeMap<RaftGroupId, Rc<RaftGroup>>>,
}

impl NodeShard {
    /// Only the first shard is given the catalog.
    pub async fn start(
        node: Arc<Node>,
        shard: Rc<Shard>,
        jobs: flume::Receiver<Job>,
        catalog: Option<Rc<CatalogReplica>>,
    ) -> Result<Rc<Self>> {
        let links = Links::new(&node, shard.host());
        let this = Rc::new(Self {
            sender: Rc::new(Sender::new(&node, &shard, &links)),
            links,
            node,
            shard,
            groups: OnceCell::new(),
        });
        let mut groups = BTreeMap::new();
        for id in GroupLogs::of(&this.shard).group_ids() {
            let replica: Rc<dyn Replica> = match id {
                RaftGroupId::Catalog => catalog.clone().expect("this is the first shard"),
                RaftGroupId::Stripe(stripe) => Rc::new(StripeReplica::new(&this, stripe)),
            };
            let Node { id: own_id, .. } = *this.node;
            let peers = this.links.clone();
            let timing = this.node.timing();
            let group = RaftGroup::start(&this.shard, id, own_id, timing, replica, peers).await?;
            if group.is_only_voter() {
                group.campaign().await;
            }
            groups.insert(id, group);
        }
        this.groups.get_or_init(|| groups);
        for (_, group) in this.stripes() {
            this.spawn(transfer_stripe_leadership(this.clone(), group.clone()));
        }
        this.spawn(this.clone().run_jobs(jobs));
        this.spawn(this.clone().send_heartbeats());
        this.spawn(this.clone().maintain_groups());
        Ok(this)
    }

    pub fn host(&self) -> &dyn Host {
        &**self.shard.host()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.host().spawn(Box::pin(task));
    }

    pub fn next_tick(&self) -> Task {
        self.host().sleep(self.node.time_to_next_tick())
    }

    pub fn groups(&self) -> impl Iterator<Item = &Rc<RaftGroup>> {
        self.groups.get().into_iter().flat_map(BTreeMap::values)
    }

    pub fn group(&self, id: RaftGroupId) -> Option<&Rc<RaftGroup>> {
        self.groups.get()?.get(&id)
    }

    /// For the tasks that run on the first shard.
    pub fn catalog_group(&self) -> &Rc<RaftGroup> {
        (self.group(RaftGroupId::Catalog)).expect("this is the first shard")
    }

    pub fn stripes(&self) -> impl Iterator<Item = (u32, &Rc<RaftGroup>)> {
        self.groups().filter_map(|group| match group.id() {
            RaftGroupId::Catalog => None,
            RaftGroupId::Stripe(stripe) => Some((stripe, group)),
        })
    }

    async fn run_jobs(self: Rc<Self>, jobs: flume::Receiver<Job>) {
        while let Ok(job) = jobs.recv_async().await {
            job(&self);
        }
    }

    async fn send_heartbeats(self: Rc<Self>) {
        loop {
            self.next_tick().await;
            self.groups().for_each(|group| group.send_heartbeat());
        }
    }

    async fn maintain_groups(self: Rc<Self>) {
        let timing = self.node.timing();
        let logs = GroupLogs::of(&self.shard);
        loop {
            self.next_tick().await;
            if let Some(error) = self.failure() {
                return self.node.shared.fail(&error);
            }
            let now = self.node.uptime();
            if (logs.unsynced_since()).is_some_and(|since| now >= since + timing.hung_disk()) {
                self.node.view().disk_hung_at = Some(now);
            }
            let reachable = Vec::from_iter(self.node.view().reachable().map(|it| it.node));
            for group in self.groups() {
                let kept_files = if self.node.shared.is_own_disk_full() {
                    0
                } else if group.is_any_behind(&reachable, KEPT_JOURNAL_FILES) {
                    CATCH_UP_JOURNAL_FILES
                } else {
                    KEPT_JOURNAL_FILES
                };
                // A group whose disk hangs may take no commands.
                within(self.host(), timing.retry(), group.purge(kept_files)).await;
            }
        }
    }

    /// A node with a damaged segment makes way for one that has the data. If there is none, it
    /// serves the rest, as a lone broker does.
    fn failure(&self) -> Option<Error> {
        let damage = replication::of(&self.shard).damage();
        let damage = damage.filter(|_| self.node.view().voters().any(|it| it != self.node.id));
        let format = self.node.view().members.format;
        (damage.or_else(|| self.node.config.formats.check(format).err()))
            .or_else(|| self.groups().find_map(|group| group.failure()))
    }
}

/// Any node may win a stripe's election. It then transfers the stripe to the catalog's leader, as
/// soon as that has all its entries.
async fn transfer_stripe_leadership(this: Rc<NodeShard>, group: Rc<RaftGroup>) {
    let node = &this.node;
    loop {
        group.wait_until(RaftGroup::is_leader).await;
        let wanted = node.view().wanted_leader();
        let other = wanted.filter(|it| *it != node.id);
        let can_transfer = |group: &RaftGroup| other.filter(|it| group.can_transfer_to(*it));
        let has_changed = node.wait_until(|| node.view().wanted_leader() != wanted);
        let is_due = group.wait_until(|it| !it.is_leader() || can_transfer(it).is_some());
        select(pin!(has_changed), pin!(is_due)).await;
        if let Some(target) = can_transfer(&group)
            && node.view().wanted_leader() == wanted
        {
            group.transfer_to(target).await;
            let has_moved = group.wait_until(|it| !it.is_leader());
            within(this.host(), node.timing().election, has_moved).await;
            // Two nodes that disagree on the catalog's leader would send it back and forth.
            this.host().sleep(node.timing().retry() / 4).await;
        }
    }
}
