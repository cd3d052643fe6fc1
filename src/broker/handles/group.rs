//! A group: its settings and stats, and what an operator does to it.

use std::fmt;

use crate::blocking::blocking_forms;
use crate::broker::admin::paging;
use crate::broker::admin::paging::{Filter, Unsettled};
use crate::broker::catalog::Declaration;
use crate::broker::directory::GroupEntry;
use crate::broker::{Consumer, Topic};
use crate::model::config::{GroupConfig, Position};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::{GroupId, Offset};
use crate::model::page::{Cursor, MessagePage};
use crate::model::rights::Right;
use crate::model::stats::{GroupOffsets, GroupStats};
use crate::model::stored::StoredMessage;
use crate::partition::Search;
use crate::shard::operation::{self, GroupRef};
use crate::shard::{ConsumerGuard, GroupHandle, ReadyGuard, ShardRef};

/// How many turns stats wait for a partition that is still indexing its delays.
const COUNTING_TURNS: u32 = 64;

/// A consumer group. The group receives every message of its topic, and delivers each message to
/// one consumer at a time.
#[derive(Clone)]
pub struct Group {
    topic: Topic,
    handle: ShardRef<GroupHandle>,
    is_position: bool,
}

impl Group {
    pub(in crate::broker) fn new(topic: Topic, entry: &GroupEntry) -> Self {
        let (record, handle) = entry;
        Self {
            topic,
            handle: ShardRef::new(handle),
            is_position: record.is_position(),
        }
    }

    /// Whether the group is only a stored position in each partition, as a Kafka consumer group's
    /// is.
    pub(crate) fn is_position(&self) -> bool {
        self.is_position
    }

    /// The group's name.
    pub fn name(&self) -> &str {
        self.handle.name()
    }

    /// The topic that the group reads.
    pub fn topic(&self) -> &Topic {
        &self.topic
    }

    /// The group's current settings.
    pub fn config(&self) -> GroupConfig {
        GroupConfig::clone(&self.handle.config()).named(self.topic.name(), self.name())
    }

    pub(crate) fn lease_ms(&self) -> u64 {
        self.handle.config().lease_ms
    }

    /// Whether a nack that is, or is not, `permanent` can send a message to another queue.
    #[cfg(feature = "server")]
    pub(crate) fn may_dead_letter(&self, permanent: bool) -> bool {
        let config = self.handle.config();
        let may_run_out = config.max_attempts.is_some() || config.max_retry_age_ms.is_some();
        config.keeps_dead_letters() && (permanent || may_run_out)
    }

    #[cfg(feature = "server")]
    pub(crate) fn is_at_most_once(&self) -> bool {
        self.handle.config().delivery == crate::model::config::DeliveryMode::AtMostOnce
    }

    /// Creates a consumer that receives this group's messages.
    pub fn consumer(&self) -> Result<Consumer> {
        self.topic.require(Right::Consume)?;
        if self.is_position {
            return Err(Error::invalid(format!(
                "group {:?} only stores the offsets of a Kafka consumer group, and delivers no \
                 messages; create another group to consume from",
                self.name()
            )));
        }
        self.handle
            .check_open()
            .map(|()| Consumer::new(self.clone()))
    }

    /// Replaces all of the group's settings while it is in use. To change only some settings, start
    /// from the value that [`config`](Self::config) returns.
    pub async fn configure_async(&self, config: GroupConfig) -> Result<()> {
        self.edit(|_| config).await
    }

    /// Stops deliveries until you call [`resume`](Self::resume). Messages that are in flight can
    /// still be settled.
    pub async fn pause_async(&self) -> Result<()> {
        self.edit(|config| config.paused(true)).await
    }

    /// Resumes deliveries after a pause.
    pub async fn resume_async(&self) -> Result<()> {
        self.edit(|config| config.paused(false)).await
    }

    async fn edit(
        &self,
        edit: impl FnOnce(GroupConfig) -> GroupConfig + Send + 'static,
    ) -> Result<()> {
        self.topic
            .declare_group(self.name(), Some(self), |current| {
                Ok(edit(current.unwrap_or_default()))
            })
            .await
            .map(drop)
    }

    /// Returns the group's statistics. The cost of the call does not depend on the number of
    /// messages.
    pub async fn stats_async(&self) -> Result<GroupStats> {
        let parts = self
            .topic
            .ask_all(operation::GetGroupStats {
                group: self.to_ref()?,
                indexing_turns: COUNTING_TURNS,
            })
            .await?;
        let mut sum = GroupStats::default();
        parts.into_iter().for_each(|part| sum.absorb(part));
        sum.topic = self.topic.sum_stats([sum.topic]);
        sum.dead_letters = self.count_dead_letters(sum.dead_letters).await?;
        sum.consumers = self.handle.consumers();
        Ok(sum)
    }

    /// The one stat, which needs no message to be read and no dead letter to be waited for.
    #[cfg(feature = "server")]
    pub(crate) async fn count_visible(&self) -> Result<u64> {
        let count = operation::CountVisible {
            group: self.id(),
            indexing_turns: COUNTING_TURNS,
        };
        Ok(self.topic.ask_all(count).await?.into_iter().sum())
    }

    /// Returns the group's progress in each partition.
    pub async fn offsets_async(&self) -> Result<Vec<GroupOffsets>> {
        self.topic
            .ask_all(operation::GetGroupOffsets {
                group: self.to_ref()?,
            })
            .await
    }

    /// Lists up to `max_messages` unsettled messages, including leased and delayed messages. The
    /// call changes nothing.
    pub async fn peek_async(&self, from: Cursor, max_messages: usize) -> Result<MessagePage> {
        self.browse(from, max_messages, &|_: &StoredMessage| true)
            .await
    }

    pub(crate) async fn browse(
        &self,
        from: Cursor,
        max_messages: usize,
        filter: &impl Filter,
    ) -> Result<MessagePage> {
        self.topic.require(Right::Consume)?;
        let unsettled = match self.is_position {
            true => Unsettled::From(
                self.offsets_async()
                    .await?
                    .iter()
                    .map(|it| Offset(it.committed))
                    .collect(),
            ),
            false => Unsettled::By(self.id()),
        };
        paging::browse(
            &self.topic.state_owned().handles,
            unsettled,
            from,
            max_messages,
            filter,
        )
        .await
    }

    /// Removes all of the group's unsettled messages, including leased messages. Returns the number
    /// of messages removed.
    pub async fn purge_async(&self) -> Result<u64> {
        self.topic.require(Right::Admin)?;
        self.topic.require(Right::Purge)?;
        let purged = self
            .topic
            .ask_all(operation::PurgeGroup {
                group: self.to_ref()?,
            })
            .await?
            .into_iter()
            .sum();
        self.audit("purge", purged);
        Ok(purged)
    }

    /// Purges as [`purge_async`](Self::purge_async) does, but spares the messages that are leased.
    #[cfg(feature = "server")]
    pub(crate) async fn purge_waiting(&self) -> Result<u64> {
        self.topic.require(Right::Purge)?;
        let purged = self
            .topic
            .ask_all(operation::PurgeWaiting { group: self.id() })
            .await?;
        Ok(purged.into_iter().sum()).inspect(|purged| self.audit("purge", *purged))
    }

    /// Moves the group backward or forward to the position `to` in every partition. The group's
    /// leases end, and attempt counts are reset.
    pub async fn seek_async(&self, to: Position) -> Result<()> {
        self.topic.require(Right::Admin)?;
        let lag = self
            .topic
            .ask_all(self.seek_to(to)?)
            .await?
            .into_iter()
            .sum();
        self.audit("seek", lag);
        Ok(())
    }

    /// Moves the group to the position `to` in one partition only.
    pub async fn seek_partition_async(&self, partition: u32, to: Position) -> Result<()> {
        self.topic.require(Right::Admin)?;
        self.audit(
            "seek",
            self.topic
                .handle(partition)?
                .call(self.seek_to(to)?)
                .await?,
        );
        Ok(())
    }

    fn seek_to(&self, to: Position) -> Result<operation::Seek> {
        Ok(operation::Seek {
            group: self.to_ref()?,
            to: Search::new(to),
        })
    }

    /// Deletes the group. Its consumers get [`ErrorKind::NotFound`].
    pub async fn delete_async(&self) -> Result<()> {
        let lag = self
            .offsets_async()
            .await?
            .iter()
            .map(|offsets| offsets.lag)
            .sum();
        self.topic
            .broker()
            .declare(
                self.topic.name(),
                Some(&self.topic),
                Declaration::NoGroup(self.id()),
            )
            .await?;
        self.audit("delete", lag);
        Ok(())
    }

    pub(crate) fn add_consumer(&self) -> ConsumerGuard {
        self.handle.as_arc().add_consumer()
    }

    /// Tells a `dropOldest` topic that a consumer is ready, so that it does not drop what the
    /// consumer is about to take. Other topics have no use for it, and are not told.
    #[inline]
    pub(crate) fn add_ready_consumer(&self) -> Option<ReadyGuard> {
        let is_needed = self.topic.state().record.config.drops_only_waiting();
        is_needed.then(|| self.handle.as_arc().add_ready_consumer())
    }

    pub(crate) fn id(&self) -> GroupId {
        self.handle.id()
    }

    #[inline]
    pub(in crate::broker) fn handle(&self) -> &ShardRef<GroupHandle> {
        &self.handle
    }

    /// How an operation names the group. A partition knows only of its ordinary groups, so the
    /// catalog is asked whether a position still exists.
    pub(in crate::broker) fn to_ref(&self) -> Result<GroupRef> {
        if !self.is_position {
            return Ok(GroupRef::Ordinary(self.id()));
        }
        match self.topic.state().group_by_id(self.id()) {
            Some(_) => Ok(GroupRef::Position(self.id())),
            None => Err(Error::new(
                ErrorKind::NotFound,
                "the group has been deleted",
            )),
        }
    }

    pub(in crate::broker) fn audit(&self, action: &str, messages: u64) {
        self.topic.audit(action, Some(self.name()), messages);
    }
}

blocking_forms!(Group {
    configure = configure_async(config: GroupConfig) -> Result<()>;
    pause = pause_async() -> Result<()>;
    resume = resume_async() -> Result<()>;
    stats = stats_async() -> Result<GroupStats>;
    offsets = offsets_async() -> Result<Vec<GroupOffsets>>;
    peek = peek_async(from: Cursor, max_messages: usize) -> Result<MessagePage>;
    purge = purge_async() -> Result<u64>;
    seek = seek_async(to: Position) -> Result<()>;
    seek_partition = seek_partition_async(partition: u32, to: Position) -> Result<()>;
    delete = delete_async() -> Result<()>;
});

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Group")
            .field(&self.topic.name())
            .field(&self.name())
            .finish()
    }
}
