//! A group's dead letters: listing, counting, replaying and discarding them.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select, try_join_all};

use super::filter::GroupFilter;
use super::redrive::{AuditGuard, Redrive, RedriveAction, RedriveProgress};
use super::scan::Scan;
use crate::blocking::blocking_forms;
use crate::broker::Group;
use crate::broker::admin::paging;
use crate::model::error::Result;
use crate::model::limits;
use crate::model::page::{Cursor, MessagePage};
use crate::model::rights::Right;
use crate::model::selection::Selection;
use crate::model::stored::StoredMessage;
use crate::shard::operation;

/// How long a listing or a redrive waits for dead letters that are still being moved.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(1);
/// How long stats wait for them. It is short, so that stats stay fast when the queue is full.
const STATS_ARRIVAL_TIMEOUT: Duration = Duration::from_millis(50);

impl Group {
    /// Lists up to `max_messages` of this group's dead letters. It changes nothing.
    ///
    /// Behind a dead-letter exchange, they are those of the first queue that has any.
    pub async fn dead_letters_async(
        &self,
        from: Cursor,
        max_messages: usize,
    ) -> Result<MessagePage> {
        self.topic().require(Right::Consume)?;
        paging::check_page_size(max_messages)?;
        self.await_arrivals().await?;
        let Some(queue) = self
            .holding_queues(Right::Consume)
            .await?
            .into_iter()
            .next()
        else {
            return Ok(MessagePage::default());
        };
        let filter = GroupFilter {
            group: self,
            ids: None,
        };
        paging::browse(
            &queue.topic().state_owned().handles,
            paging::Unsettled::By(queue.id()),
            from,
            max_messages,
            &|letter: &StoredMessage| filter.accepts(letter),
        )
        .await
    }

    /// Sends dead letters back to this group only, with their attempts reset. Returns how many.
    ///
    /// Each is moved exactly once, so after a crash or a cancellation you can call it again.
    pub async fn replay_async(&self, selection: Selection) -> Result<u64> {
        let action = RedriveAction::Replay(self.filter(&selection));
        self.redrive(action, "replay", &selection).await
    }

    /// Deletes dead letters permanently. Returns how many.
    pub async fn discard_dead_letters_async(&self, selection: Selection) -> Result<u64> {
        let action = RedriveAction::Discard(self.filter(&selection));
        self.redrive(action, "discard", &selection).await
    }

    async fn redrive(
        &self,
        action: RedriveAction<'_>,
        audit_name: &'static str,
        selection: &Selection,
    ) -> Result<u64> {
        self.topic().require(Right::Admin)?;
        let max_messages = checked_limit(selection)?;
        self.await_arrivals().await?;
        let progress = RedriveProgress::default();
        let _audit = AuditGuard::new(self, audit_name, &progress);
        let named = selection.queue.as_deref();
        if let Some(queue) = &self.holding_queue(named, Right::Admin).await? {
            let redrive = Redrive {
                queue,
                action,
                max_messages,
                rate_per_sec: selection.rate_per_sec,
                progress: &progress,
                ends: None,
            };
            redrive.run().await?;
        }
        Ok(progress.count())
    }

    /// Counts this group's dead letters that match `selection`, by reading the dead-letter queue.
    #[cfg(feature = "server")]
    pub(in crate::broker) async fn count_selected(&self, selection: &Selection) -> Result<u64> {
        let max_messages = checked_limit(selection)?;
        self.await_arrivals().await?;
        let named = selection.queue.as_deref();
        let Some(queue) = self.holding_queue(named, Right::Admin).await? else {
            return Ok(0);
        };
        let filter = self.filter(selection);
        let mut scan = Scan::start(&queue, None).await?;
        let mut count = 0;
        while count < max_messages
            && let Some(batch) = scan
                .next_batch(limits::MAX_BATCH_MESSAGES, |letter| filter.accepts(letter))
                .await?
        {
            count += batch.letters.len() as u64;
        }
        Ok(count.min(max_messages))
    }

    fn filter<'a>(&'a self, selection: &'a Selection) -> GroupFilter<'a> {
        GroupFilter {
            group: self,
            ids: selection.ids.as_ref(),
        }
    }

    /// Counts its messages in its dead-letter queue, and the `moving` ones if they do not arrive.
    pub(in crate::broker) async fn count_dead_letters(&self, moving: u64) -> Result<u64> {
        let has_arrived = moving == 0 || self.await_moves(STATS_ARRIVAL_TIMEOUT).await?;
        let mut count = if has_arrived { 0 } else { moving };
        if let Ok(Some(queue)) = self.dead_letter_queue() {
            count += queue.count_dead_letters_of(self.id()).await;
        }
        Ok(count)
    }

    /// Waits briefly for the dead letters that are still being moved.
    pub(crate) async fn await_arrivals(&self) -> Result<()> {
        self.await_moves(ARRIVAL_TIMEOUT).await.map(drop)
    }

    /// Waits for the moves that are pending now. Returns whether they finished in time.
    pub(super) async fn await_moves(&self, timeout: Duration) -> Result<bool> {
        if self.is_position() {
            return Ok(true);
        }
        let moved: Vec<_> = self
            .topic()
            .state()
            .handles
            .iter()
            .map(|handle| {
                handle.call(operation::AwaitMoves {
                    group: self.id(),
                    last: None,
                })
            })
            .collect();
        match select(
            pin!(try_join_all(moved)),
            pin!(self.topic().broker().shared().sleep(timeout)),
        )
        .await
        {
            Either::Left((outcome, _)) => outcome.map(|_| true),
            Either::Right((outcome, _)) => outcome.map(|()| false),
        }
    }
}

blocking_forms!(Group {
    dead_letters = dead_letters_async(from: Cursor, max_messages: usize) -> Result<MessagePage>;
    replay = replay_async(selection: Selection) -> Result<u64>;
    discard_dead_letters = discard_dead_letters_async(selection: Selection) -> Result<u64>;
});

/// Validates `selection`, and returns the most dead letters that it can match.
pub(in crate::broker) fn checked_limit(selection: &Selection) -> Result<u64> {
    let max_messages = selection.max_messages.unwrap_or(u64::MAX);
    limits::check_range("maxMessages", max_messages, 1, u64::MAX)?;
    limits::check_rate("ratePerSec", selection.rate_per_sec)?;
    let id_count = selection
        .ids
        .as_ref()
        .map_or(u64::MAX, |ids| ids.len() as u64);
    Ok(max_messages.min(id_count))
}
