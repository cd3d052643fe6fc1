//! Previews what a destructive action would remove, so that a tool can ask for confirmation.
//! Nothing here changes anything.
//!
//! Each preview needs the same right as its action.

use std::cmp::Reverse;

use futures_util::future::try_join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::broker::{Broker, Exchange, Group, Topic};
use crate::model::config::{Overflow, Position, Retention, TopicConfig};
use crate::model::error::Result;
use crate::model::rights::Right;
use crate::model::selection::Selection;
use crate::model::stats::TopicStats;
use crate::partition::Search;
use crate::router::{ExchangeChange, ExchangeRecord, Router};
use crate::shard::operation;

const MAX_LISTED_GROUPS: usize = 20;

/// What an action would remove if it were done now.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    /// The messages that the topic or group would lose. For a discard, they are dead letters.
    pub messages: u64,
    /// Whether `messages` is an estimate, as it is for a change of settings.
    pub is_estimate: bool,
    /// The groups of a topic that have yet to settle some of those messages: up to 20, those with
    /// the most first.
    pub unsettled: Vec<GroupLoss>,
    /// Messages of prepared transactions that could no longer be stored.
    pub prepared_messages: u64,
    /// Groups that would be deleted with their topic. The only group of a queue is not counted.
    pub groups: u64,
    /// Schema versions that would be deleted.
    pub schemas: u64,
    /// Bindings that would be deleted.
    pub bindings: u64,
    /// Other exchanges that would delete themselves with their last binding.
    pub exchanges: u64,
    /// Dead letters that would stay in their queue, but could no longer be replayed.
    pub orphaned_dead_letters: u64,
    /// Messages that would become subject to compaction, which removes each message that a later
    /// one with the same key replaces. They are not counted in `messages`.
    pub compactable_messages: u64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct GroupLoss {
    pub group: String,
    pub messages: u64,
}

impl Preview {
    fn of_messages(messages: u64) -> Self {
        Self {
            messages,
            ..Self::default()
        }
    }
}

/// The bindings and exchanges that `change` removes from a copy of the router.
fn preview_routing(broker: &Broker, change: impl FnOnce(&mut Router)) -> Preview {
    let before = broker.catalog().snapshot().router.clone();
    let mut after = before.clone();
    change(&mut after);
    let lost = |count: fn(&Router, &str) -> usize| {
        (count(&before, broker.access().namespace()) - count(&after, broker.access().namespace()))
            as u64
    };
    Preview {
        bindings: lost(Router::binding_count),
        exchanges: lost(Router::exchange_count),
        ..Preview::default()
    }
}

impl Exchange {
    pub(crate) fn preview_delete(&self) -> Result<Preview> {
        let broker = self.broker();
        broker.access().require(Right::Admin, self.name())?;
        let deletion = ExchangeRecord {
            namespace: broker.access().namespace().clone(),
            name: self.name().into(),
            change: ExchangeChange::Delete,
        };
        let preview = preview_routing(broker, |router| router.apply(deletion));
        // The count includes this exchange, unless another call has just deleted it.
        Ok(Preview {
            exchanges: preview.exchanges.saturating_sub(1),
            ..preview
        })
    }
}

impl Topic {
    pub(crate) async fn preview_purge(&self) -> Result<Preview> {
        self.require(Right::Admin)?;
        let groups = self.groups_unless_queue();
        let previews = try_join_all(groups.iter().map(Group::preview_purge)).await?;
        let losses = groups
            .iter()
            .zip(previews)
            .filter(|(_, preview)| preview.messages > 0);
        let mut unsettled = Vec::from_iter(losses.map(|(group, preview)| GroupLoss {
            group: group.name().to_owned(),
            messages: preview.messages,
        }));
        unsettled.sort_by_key(|loss| Reverse(loss.messages));
        unsettled.truncate(MAX_LISTED_GROUPS);
        Ok(Preview {
            unsettled,
            ..Preview::of_messages(self.stats_async().await?.messages)
        })
    }

    pub(crate) async fn preview_delete(&self) -> Result<Preview> {
        let Preview {
            messages,
            unsettled,
            ..
        } = self.preview_purge().await?;
        let prepared = self.ask_all(operation::CountPreparedMessages {}).await?;
        let mut orphaned_dead_letters = 0;
        for group in self.groups() {
            orphaned_dead_letters += group.count_replayable().await;
        }
        let broker = self.broker();
        Ok(Preview {
            messages,
            unsettled,
            prepared_messages: prepared.into_iter().sum(),
            groups: self.groups_unless_queue().len() as u64,
            schemas: self.schemas().len() as u64,
            orphaned_dead_letters,
            ..preview_routing(broker, |router| {
                router.forget_topic(broker.access().namespace(), self.name())
            })
        })
    }

    /// The messages that a lower age limit, a lower capacity or another retention would remove.
    pub(crate) async fn preview_settings(&self, new: &TopicConfig) -> Result<Preview> {
        self.require(Right::Admin)?;
        let old = self.shared_config();
        let start = match new
            .max_age_ms
            .filter(|age_ms| old.max_age_ms.is_none_or(|old_ms| *age_ms < old_ms))
        {
            Some(age_ms) => Position::TimeMs(
                self.broker()
                    .shared()
                    .clock
                    .wall_time()
                    .as_ms()
                    .saturating_sub(age_ms),
            ),
            None => Position::Earliest,
        };
        let (held, mut kept) = self.count_kept(start, new.retention).await?;
        let capacity =
            |it: &TopicConfig| (it.overflow, it.max_messages, it.max_bytes, it.counts_leased);
        if new.overflow == Overflow::DropOldest && capacity(new) != capacity(&old) {
            // The real sizes are on disk, so assume that every message has the average size.
            let average_bytes = held.bytes.div_ceil(held.messages.max(1)).max(1);
            let limits = [
                new.max_messages,
                new.max_bytes.map(|bytes| bytes / average_bytes),
            ];
            kept = limits.into_iter().flatten().fold(kept, u64::min);
        }
        let starts_compaction =
            new.retention == Retention::Compacted && old.retention != Retention::Compacted;
        Ok(Preview {
            is_estimate: true,
            compactable_messages: if starts_compaction { kept } else { 0 },
            ..Preview::of_messages(held.messages - kept)
        })
    }

    /// A topic with retention `acked` keeps everything until it has a group. Creating the first
    /// group removes all messages before that group's start. Groups that only store a position do
    /// not count, because they retain nothing.
    pub(crate) async fn preview_new_group(&self, start: Position) -> Result<Preview> {
        self.require(Right::Admin)?;
        if self.shared_config().retention != Retention::Acked
            || !self.groups().iter().all(Group::is_position)
        {
            return Ok(Preview::default());
        }
        let (held, kept) = self.count_kept(start, Retention::Acked).await?;
        Ok(Preview::of_messages(held.messages - kept))
    }

    /// What the topic holds now, and how many of those messages it would keep from `start` on.
    async fn count_kept(&self, start: Position, retention: Retention) -> Result<(TopicStats, u64)> {
        let count = operation::CountKept {
            start: Search::new(start),
            retention,
        };
        let mut held = TopicStats::default();
        let mut kept = 0;
        for (partition_held, partition_kept) in self.ask_all(count).await? {
            held.absorb(partition_held);
            kept += partition_kept;
        }
        Ok((held, kept))
    }

    /// The topic's groups, or none if it is a queue with no group but its own.
    fn groups_unless_queue(&self) -> Vec<Group> {
        let groups = self.groups();
        if groups.len() == 1 && self.state().queue_group().is_some() {
            Vec::new()
        } else {
            groups
        }
    }
}

impl Group {
    pub(crate) async fn preview_purge(&self) -> Result<Preview> {
        self.preview_seek(None, Position::Latest).await
    }

    pub(crate) async fn preview_delete(&self) -> Result<Preview> {
        self.topic().require(Right::Admin)?;
        let orphaned_dead_letters = self.count_replayable().await;
        let lag = self
            .offsets_async()
            .await?
            .iter()
            .map(|offsets| offsets.lag)
            .sum();
        Ok(Preview {
            orphaned_dead_letters,
            ..Preview::of_messages(lag)
        })
    }

    /// The unsettled messages that a seek would skip, in one partition or in all.
    pub(crate) async fn preview_seek(
        &self,
        partition: Option<u32>,
        to: Position,
    ) -> Result<Preview> {
        self.topic().require(Right::Admin)?;
        let count = operation::CountSkipped {
            group: self.to_ref()?,
            to: Search::new(to),
        };
        Ok(Preview::of_messages(match partition {
            Some(partition) => self.topic().handle(partition)?.call(count).await?,
            None => self.topic().ask_all(count).await?.into_iter().sum(),
        }))
    }

    pub(crate) async fn preview_discard(&self, selection: &Selection) -> Result<Preview> {
        self.topic().require(Right::Admin)?;
        self.count_selected(selection)
            .await
            .map(Preview::of_messages)
    }

    /// A dead-letter queue that cannot be read does not prevent a deletion, so it must not prevent
    /// its preview.
    async fn count_replayable(&self) -> u64 {
        if self.config().dead_letter_exchange.is_some() {
            return 0;
        }
        self.count_selected(&Selection::all()).await.unwrap_or(0)
    }
}
