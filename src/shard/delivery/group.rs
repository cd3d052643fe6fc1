//! How any thread reaches a group's partitions: requests for leases, and settlements.

use std::sync::{Arc, Weak};

use arc_swap::{ArcSwap, ArcSwapOption, Guard};
use futures_util::future::try_join_all;

use super::queue::{Closed, DeliveryQueue};
use super::requests::{Answer, Request, RequestWait};
use super::{GroupCommand, Stale, SyncTiming};
use crate::model::config::{DEFAULT_GROUP, DeliveryMode, GroupConfig};
use crate::model::error::{Error, Result};
use crate::model::ids::GroupId;
use crate::model::receipt::LeaseOptions;
use crate::partition::{Offer, Settlement};
use crate::shard::command::PartitionCommand;
use crate::shard::ingress::handle::PartitionHandle;
use crate::shard::promise::{BatchEntry, CancelSafe};
use crate::shard::sync::{AtomicBool, AtomicU32, SeqCst};
use crate::shard::{local, operation};

/// Only the catalog's writer changes it, apart from closing it and counting its consumers.
pub struct GroupHandle {
    id: GroupId,
    name: Arc<str>,
    config: ArcSwap<GroupConfig>,
    pub(super) first: Arc<DeliveryQueue>,
    /// Every partition's queue, if there is more than one.
    pub(super) all: ArcSwapOption<Vec<Arc<DeliveryQueue>>>,
    // These follow from the fields above, and cost less to read.
    partitions: AtomicU32,
    has_limits: AtomicBool,
    makes_offers: AtomicBool,
    is_closed: AtomicBool,
    /// It changes when a consumer comes or goes, and not for a message.
    consumers: AtomicU32,
    /// How many [`ReadyGuard`]s there are.
    ready_consumers: AtomicU32,
}

/// Counts as one of a group's consumers for as long as it lives.
#[derive(Debug)]
pub struct ConsumerGuard(Weak<GroupHandle>);

impl Drop for ConsumerGuard {
    fn drop(&mut self) {
        if let Some(group) = self.0.upgrade() {
            group.consumers.fetch_sub(1, SeqCst);
        }
    }
}

/// While it lives, a consumer is ready for messages, even if no partition has its request yet.
pub struct ReadyGuard(Weak<GroupHandle>);

impl Drop for ReadyGuard {
    /// After the last, the partitions may drop the messages that they have kept for it.
    fn drop(&mut self) {
        if let Some(group) = self.0.upgrade()
            && group.ready_consumers.fetch_sub(1, SeqCst) == 1
        {
            for partition in 0..group.partitions.load(SeqCst) {
                group.with_queue(partition, |queue| queue.notify());
            }
        }
    }
}

/// How a thread waits for one message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct OfferLayout {
    pub partitions: u32,
    pub makes_offers: bool,
}

/// The answer to a request. If it is dropped before it is taken, its messages go back.
pub struct Leased<'a> {
    group: &'a GroupHandle,
    answer: Answer,
}

impl GroupHandle {
    /// It has one partition until it is configured.
    pub fn new(
        id: GroupId,
        name: Arc<str>,
        config: Arc<GroupConfig>,
        first: Arc<PartitionHandle>,
    ) -> Arc<Self> {
        Arc::new(Self {
            id,
            name,
            config: ArcSwap::new(config),
            first: DeliveryQueue::new(first, id),
            all: ArcSwapOption::empty(),
            partitions: AtomicU32::new(1),
            has_limits: AtomicBool::new(false),
            makes_offers: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
            consumers: AtomicU32::new(0),
            ready_consumers: AtomicU32::new(0),
        })
    }

    /// Takes on the group's settings, and any partitions that are new.
    pub fn configure(&self, config: &Arc<GroupConfig>, partitions: &[Arc<PartitionHandle>]) {
        if !Arc::ptr_eq(&self.config.load(), config) {
            self.config.store(config.clone());
        }
        let known = self.partitions.load(SeqCst);
        if partitions.len() > known as usize {
            let old = (0..known).filter_map(|index| self.with_queue(index, Arc::clone));
            let new = partitions[known as usize..].iter().cloned();
            let all = old
                .chain(new.map(|it| DeliveryQueue::new(it, self.id)))
                .collect();
            self.all.store(Some(Arc::new(all)));
            self.partitions.store(partitions.len() as u32, SeqCst);
        }
        self.has_limits.store(config.has_flow_limit(), SeqCst);
        self.makes_offers.store(makes_offers(config), SeqCst);
    }

    #[inline]
    pub fn id(&self) -> GroupId {
        self.id
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn add_consumer(self: &Arc<Self>) -> ConsumerGuard {
        self.consumers.fetch_add(1, SeqCst);
        ConsumerGuard(Arc::downgrade(self))
    }

    pub fn consumers(&self) -> u64 {
        self.consumers.load(SeqCst).into()
    }

    pub fn add_ready_consumer(self: &Arc<Self>) -> ReadyGuard {
        self.ready_consumers.fetch_add(1, SeqCst);
        ReadyGuard(Arc::downgrade(self))
    }

    pub(super) fn has_ready_consumer(&self) -> bool {
        self.ready_consumers.load(SeqCst) > 0
    }

    /// A deleted group keeps its last settings. The guard must not be held across an await.
    pub fn config(&self) -> Guard<Arc<GroupConfig>> {
        self.config.load()
    }

    #[inline]
    pub(super) fn layout(&self) -> OfferLayout {
        OfferLayout {
            partitions: self.partitions.load(SeqCst),
            makes_offers: self.makes_offers.load(SeqCst),
        }
    }

    /// `None` if there is no such partition.
    #[inline]
    pub(super) fn with_queue<T>(
        &self,
        partition: u32,
        work: impl FnOnce(&Arc<DeliveryQueue>) -> T,
    ) -> Option<T> {
        if partition == 0 {
            return Some(work(&self.first));
        }
        self.all.load().as_ref()?.get(partition as usize).map(work)
    }

    pub(super) fn close(&self) {
        self.is_closed.store(true, SeqCst);
    }

    /// Fails once the group is deleted or the broker has stopped.
    #[inline]
    pub fn check_open(&self) -> Result<()> {
        if self.is_closed.load(SeqCst) {
            return Err(self.end_reason());
        }
        Ok(())
    }

    /// Why the group is closed.
    pub(super) fn end_reason(&self) -> Error {
        let topic = self.first.partition().admission();
        if *self.name == *DEFAULT_GROUP {
            return topic.end_reason();
        }
        topic
            .shared
            .end_reason(format_args!("group {:?} of {:?}", self.name, topic.name))
    }

    /// Has one partition lease messages. `None` means that no confirmed publish or settlement has
    /// left any to lease. Cancelling it loses nothing.
    pub async fn request(
        &self,
        options: LeaseOptions,
        wait: RequestWait,
    ) -> Result<Option<Leased<'_>>> {
        let is_remote = local::if_remote(self.first.partition().shard()).is_some();
        self.send_request(options, wait, is_remote).await
    }

    /// A request that goes through the shard's channel comes after all that was sent there before.
    /// Otherwise it goes straight into the delivery queue.
    async fn send_request(
        &self,
        options: LeaseOptions,
        wait: RequestWait,
        needs_channel: bool,
    ) -> Result<Option<Leased<'_>>> {
        self.check_open()?;
        let (request, reply) = Request::new(options, wait);
        let home = self.first.partition();
        // The scheduler must get it behind the partitions' reports, so through the same channel.
        let is_scheduled = self.partitions.load(SeqCst) > 1 || self.has_limits.load(SeqCst);
        if is_scheduled || needs_channel {
            home.send(self.command(GroupCommand::Request(request)));
        } else {
            self.first.add_request(request);
        }
        let answer = CancelSafe {
            reply,
            give_back: |answer: Result<Answer>| self.give_back(answer.unwrap_or_default()),
        };
        match answer.await {
            Some(answer) => Ok(Some(Leased {
                group: self,
                answer: answer?,
            })),
            None => self.check_open().map(|()| None),
        }
    }

    /// Like a request that does not wait, but it also sees the effect of settlements that have been
    /// sent and not confirmed. With several partitions, that takes a round trip to each.
    pub async fn request_after_settlements(
        &self,
        options: LeaseOptions,
        wait: RequestWait,
    ) -> Result<Option<Leased<'_>>> {
        // Other shards' settlements may still be in the channel. A library thread has no way to
        // know of one before its confirm.
        let is_on_shard = local::current_index().is_some();
        let leased = self.send_request(options, wait, is_on_shard).await?;
        if leased.is_some() {
            return Ok(leased);
        }
        let barrier = |queue: &Arc<DeliveryQueue>| queue.partition().call(operation::Barrier {});
        let barriers = match &*self.all.load() {
            Some(all) => try_join_all(all.iter().map(barrier)),
            None => return Ok(None),
        };
        barriers.await?;
        self.request(options, wait).await
    }

    /// Passes verdicts on to their partition. Returns the first one's place in their batch.
    #[inline]
    pub fn settle(
        &self,
        partition: u32,
        settlements: impl IntoIterator<Item = Settlement>,
        sync: SyncTiming,
    ) -> Result<BatchEntry<Stale>> {
        let settle = |queue: &Arc<DeliveryQueue>| {
            let partition = queue.partition();
            match local::if_remote(partition.shard()) {
                Some(local) => self
                    .check_open()
                    .map(|()| local.settle(partition.id(), self.id, settlements, sync)),
                None => queue
                    .settle(settlements, sync)
                    .map_err(|Closed| self.end_reason()),
            }
        };
        self.with_queue(partition, settle).unwrap_or_else(|| {
            Err(Error::invalid(
                "the receipt names a partition that does not exist",
            ))
        })
    }

    fn give_back(&self, answer: Answer) {
        let Some(first) = answer.offers.first() else {
            return;
        };
        self.with_queue(first.message.partition.index, |queue| {
            let partition = queue.partition();
            match local::if_remote(partition.shard()) {
                Some(_) => partition.send(self.command(GroupCommand::GiveBack(answer))),
                None => queue.give_back(answer),
            }
        });
    }

    pub(super) fn command(&self, command: GroupCommand) -> PartitionCommand {
        PartitionCommand::Group(self.id, command)
    }
}

/// An offer made ahead of demand would take a limit's credit from a partition that has a use for
/// it. And at most once, a message must be settled durably before a consumer sees it.
pub(super) fn makes_offers(config: &GroupConfig) -> bool {
    !config.has_flow_limit() && config.delivery == DeliveryMode::AtLeastOnce
}

impl Leased<'_> {
    pub fn len(&self) -> usize {
        self.answer.offers.len()
    }

    pub fn bytes(&self) -> usize {
        self.answer.offers.iter().map(Offer::size).sum()
    }

    /// Whether the messages are settled already, because the group delivers at most once.
    pub fn are_settled(&self) -> bool {
        self.answer.are_settled
    }

    /// False if another request now would find nothing.
    pub fn may_have_more(&self) -> bool {
        self.answer.may_have_more
    }

    pub fn take(mut self) -> Vec<Offer> {
        std::mem::take(&mut self.answer.offers)
    }
}

impl Drop for Leased<'_> {
    fn drop(&mut self) {
        self.group.give_back(std::mem::take(&mut self.answer));
    }
}
