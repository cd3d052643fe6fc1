//! A topic: its settings, its groups, and reading it without a group.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};

use crate::blocking::{block_on_for, blocking_forms};
use crate::broker::admin::paging;
use crate::broker::catalog::Declaration;
use crate::broker::directory::{TopicCell, TopicState};
use crate::broker::{Broker, Group, Producer};
use crate::model::config::amqp;
use crate::model::config::{GroupConfig, Position, TopicConfig};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::{Offset, TopicId};
use crate::model::page::ReadPage;
use crate::model::rights::Right;
use crate::model::stats::{PartitionOffsets, TopicStats};
use crate::model::stored::StoredMessage;
use crate::model::time::WallTime;
use crate::partition::Search;
use crate::shard::operation::{self, Request};
use crate::shard::{PartitionHandle, ShardRef};

/// How many keys a topic's stats list.
const HOTTEST_KEYS: usize = 10;

/// A topic is a named set of partitions. Each group of the topic receives every message.
#[derive(Clone)]
pub struct Topic {
    broker: Broker,
    cell: ShardRef<TopicCell>,
}

impl Topic {
    pub(in crate::broker) fn new(broker: Broker, cell: &Arc<TopicCell>) -> Self {
        let cell = ShardRef::new(cell);
        Self { broker, cell }
    }

    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.cell.name
    }

    /// The topic's current settings.
    pub fn config(&self) -> TopicConfig {
        TopicConfig::clone(&self.state().record.config)
    }

    /// Creates a producer that publishes to this topic.
    pub fn producer(&self) -> Producer {
        Producer::new(self.clone())
    }

    /// Creates a group with `config`. If the group already exists, opens it without changing its
    /// settings.
    pub async fn group_async(&self, name: &str, config: GroupConfig) -> Result<Group> {
        match self.open_group(name) {
            Err(_) => {
                self.declare_group(name, None, |current| Ok(current.unwrap_or(config)))
                    .await
            }
            opened => opened,
        }
    }

    /// Opens an existing group.
    pub fn open_group(&self, name: &str) -> Result<Group> {
        let state = self.state();
        state.admission().check_open()?;
        let missing = || {
            Error::new(
                ErrorKind::NotFound,
                format!("{:?} has no group named {name:?}", self.name()),
            )
        };
        Ok(Group::new(
            self.clone(),
            state.group(name).ok_or_else(missing)?,
        ))
    }

    /// Lists all of the topic's groups in name order.
    pub fn groups(&self) -> Vec<Group> {
        let mut groups: Vec<_> = self
            .state()
            .groups
            .iter()
            .map(|group| Group::new(self.clone(), group))
            .collect();
        groups.sort_by(|one, other| one.name().cmp(other.name()));
        groups
    }

    /// Replaces all of the topic's settings while it is in use. To change only some settings, start
    /// from the value that [`config`](Self::config) returns.
    ///
    /// Adding partitions maps some keys to different partitions, so a key's new messages may be
    /// delivered before its older messages. The broker logs a warning when you add partitions.
    pub async fn configure_async(&self, config: TopicConfig) -> Result<()> {
        self.broker
            .declare_topic(self.name(), Some(self), |_| Ok(config))
            .await
            .map(drop)
    }

    /// Returns the topic's statistics. The cost of the call does not depend on the number of
    /// messages.
    pub async fn stats_async(&self) -> Result<TopicStats> {
        Ok(self.sum_stats(self.ask_all(operation::GetTopicStats {}).await?))
    }

    /// Returns the range of offsets that each partition contains.
    pub async fn offsets_async(&self) -> Result<Vec<PartitionOffsets>> {
        self.ask_all(operation::GetOffsets {}).await
    }

    /// Reads up to `max_messages` retained messages from a partition, starting at `from`. Reading
    /// needs no group and changes nothing.
    pub async fn read_async(
        &self,
        partition: u32,
        from: Position,
        max_messages: usize,
    ) -> Result<ReadPage> {
        self.require(Right::Consume)?;
        paging::check_page_size(max_messages)?;
        let handle = self.handle(partition)?;
        let from = match from {
            // An offset beyond the end is kept as it is, so that waiting for it waits for that
            // message.
            Position::Offset(offset) => Offset(offset).min(Offset::LIMIT),
            position => locate(&handle, position).await?,
        };
        let page =
            paging::read_partition(&handle, None, from, max_messages, &|_: &StoredMessage| true)
                .await?;
        Ok(ReadPage {
            messages: page.messages,
            next_offset: page.next.0,
        })
    }

    /// Like [`read_async`](Self::read_async), but waits until there is at least one message.
    pub async fn tail_async(
        &self,
        partition: u32,
        mut from: Position,
        max_messages: usize,
    ) -> Result<ReadPage> {
        loop {
            let page = self.read_async(partition, from, max_messages).await?;
            if !page.messages.is_empty() {
                return Ok(page);
            }
            self.await_messages(partition, Offset(page.next_offset))
                .await?;
            from = Position::Offset(page.next_offset);
        }
    }

    /// Waits until a partition has a message at or after `from`.
    pub(crate) async fn await_messages(&self, partition: u32, from: Offset) -> Result<()> {
        self.handle(partition)?
            .call(operation::AwaitMessages { from })
            .await
    }

    /// Like [`tail`](Self::tail), but returns an empty page if no message arrives within `timeout`.
    pub fn tail_timeout(
        &self,
        partition: u32,
        from: Position,
        max_messages: usize,
        timeout: Duration,
    ) -> Result<ReadPage> {
        match self.read(partition, from, max_messages)? {
            empty if empty.messages.is_empty() => block_on_for(
                timeout,
                self.tail_async(partition, Position::Offset(empty.next_offset), max_messages),
            )
            .unwrap_or(Ok(empty)),
            page => Ok(page),
        }
    }

    /// Removes every message for every group, including leased messages. Returns the number of
    /// messages removed.
    pub async fn purge_async(&self) -> Result<u64> {
        self.require(Right::Admin)?;
        self.require(Right::Purge)?;
        let purged = self
            .ask_all(operation::PurgeTopic {})
            .await?
            .into_iter()
            .sum();
        self.audit("purge", None, purged);
        Ok(purged)
    }

    /// Deletes the topic, its groups and its messages. Calls that are waiting on the topic fail
    /// with [`ErrorKind::NotFound`].
    pub async fn delete_async(&self) -> Result<()> {
        self.require(Right::Admin)?;
        let groups = self.groups();
        join_all(
            groups
                .iter()
                .filter(|it| it.config().keeps_dead_letters())
                .map(Group::await_arrivals),
        )
        .await;
        let messages = self.state().admission().messages();
        self.broker
            .declare(self.name(), Some(self), Declaration::NoTopic)
            .await?;
        self.audit("delete", None, messages);
        Ok(())
    }

    /// Creates a group, or changes one, with the settings that `edit` makes of the current ones.
    pub(crate) async fn declare_group(
        &self,
        name: &str,
        existing: Option<&Group>,
        edit: impl FnOnce(Option<GroupConfig>) -> Result<GroupConfig> + Send + 'static,
    ) -> Result<Group> {
        let declaration = Declaration::Group {
            name: name.into(),
            existing: existing.map(Group::id),
            edit: Box::new(edit),
        };
        self.broker
            .declare(self.name(), Some(self), declaration)
            .await?
            .open_group(name)
    }

    pub(crate) fn broker(&self) -> &Broker {
        &self.broker
    }

    #[inline]
    pub(crate) fn require(&self, right: Right) -> Result<()> {
        let owner = || amqp::exclusive_user(&self.shared_config());
        (self.broker.access()).require_unless_exclusive(right, self.name(), owner)
    }

    /// The same topic, for what the broker does to it on its own authority.
    #[cfg(feature = "server")]
    pub(crate) fn unrestricted(&self) -> Self {
        Self {
            broker: self.broker.unrestricted(),
            ..self.clone()
        }
    }

    #[inline]
    pub(crate) fn has_schema(&self) -> bool {
        self.state().has_schema()
    }

    pub(crate) fn shared_config(&self) -> ShardRef<TopicConfig> {
        ShardRef::new(&self.state().record.config)
    }

    pub(crate) fn created_at(&self) -> WallTime {
        WallTime::from_ms(self.state().record.created_at_ms)
    }

    pub(crate) fn id(&self) -> TopicId {
        self.state().record.id
    }

    /// A brief look. It must not be held across an await.
    #[inline]
    pub(in crate::broker) fn state(&self) -> arc_swap::Guard<Arc<TopicState>> {
        self.cell.load()
    }

    pub(in crate::broker) fn state_owned(&self) -> ShardRef<TopicState> {
        ShardRef::new(&self.state())
    }

    /// How many partitions there are, and the shard that owns the first.
    #[cfg(feature = "server")]
    pub(crate) fn layout(&self) -> (u32, usize) {
        let handles = &self.state().handles;
        (handles.len() as u32, handles[0].shard())
    }

    /// The first partition, whose shard keeps what belongs to the topic as a whole.
    #[cfg(feature = "server")]
    pub(in crate::broker) fn home(&self) -> ShardRef<PartitionHandle> {
        ShardRef::new(&self.state().handles[0])
    }

    pub(in crate::broker) fn handle(&self, partition: u32) -> Result<ShardRef<PartitionHandle>> {
        self.state().handle(partition).map(ShardRef::new)
    }

    /// Sends one operation to every partition.
    pub(in crate::broker) async fn ask_all<R: Request + Clone>(
        &self,
        request: R,
    ) -> Result<Vec<R::Reply>> {
        let answers: Vec<_> = self
            .state()
            .handles
            .iter()
            .map(|handle| handle.call(request.clone()))
            .collect();
        try_join_all(answers).await
    }

    pub(in crate::broker) fn sum_stats(
        &self,
        partitions: impl IntoIterator<Item = TopicStats>,
    ) -> TopicStats {
        let mut sum = self.state().admission().stats();
        partitions.into_iter().for_each(|part| sum.absorb(part));
        sum.hottest_keys
            .sort_by_key(|hot| std::cmp::Reverse(hot.messages));
        // Keys come from messages, and often name a person.
        let may_read = [Right::Consume, Right::Admin]
            .into_iter()
            .any(|right| self.require(right).is_ok());
        sum.hottest_keys
            .truncate(if may_read { HOTTEST_KEYS } else { 0 });
        sum
    }

    /// Writes a line to the audit log.
    pub(in crate::broker) fn audit(&self, action: &str, group: Option<&str>, messages: u64) {
        let namespace =
            Some(&**self.broker.access().namespace()).filter(|namespace| !namespace.is_empty());
        tracing::info!(target: "tolva::audit", action, user = self.broker.access().user(), namespace, topic = self.name(), group, messages);
    }
}

blocking_forms!(Topic {
    group = group_async(name: &str, config: GroupConfig) -> Result<Group>;
    configure = configure_async(config: TopicConfig) -> Result<()>;
    stats = stats_async() -> Result<TopicStats>;
    offsets = offsets_async() -> Result<Vec<PartitionOffsets>>;
    read = read_async(partition: u32, from: Position, max_messages: usize) -> Result<ReadPage>;
    tail = tail_async(partition: u32, from: Position, max_messages: usize) -> Result<ReadPage>;
    purge = purge_async() -> Result<u64>;
    delete = delete_async() -> Result<()>;
});

/// The offset that `position` stands for in a partition.
pub(in crate::broker) fn locate(
    handle: &PartitionHandle,
    position: Position,
) -> impl Future<Output = Result<Offset>> + use<> {
    handle.call(operation::Locate {
        search: Search::new(position),
    })
}

impl fmt::Debug for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Topic").field(&self.name()).finish()
    }
}
