//! A group's dead letters: listing them, sending them back, and discarding them.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select, try_join_all};

use crate::blocking::blocking_twins;
use crate::broker::admin::paging;
use crate::broker::{Group, Queue};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::{GroupId, Offset};
use crate::model::limits;
use crate::model::page::{Cursor, MessagePage};
use crate::model::rights::Right;
use crate::model::selection::Selection;
use crate::model::stored::StoredMessage;
use crate::model::time::Time;
use crate::shard::operation;

const BATCH: usize = 256;
/// Moves take a few syncs. One that takes this long has found its target full.
const MOVES_PATIENCE: Duration = Duration::from_secs(5);
/// How long a listing waits for dead letters that are on their way.
const ARRIVALS_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Replay,
    Discard,
}

/// Writes the audit line however the call ends, by cancellation too.
struct Tally<'a> {
    group: &'a Group,
    fate: Fate,
    count: u64,
}

impl Drop for Tally<'_> {
    fn drop(&mut self) {
        self.group.audit(
            if self.fate == Fate::Replay {
                "replay"
            } else {
                "discard"
            },
            self.count,
        );
    }
}

impl Group {
    /// Up to `max_messages` of the messages that this group has dead-lettered. It changes nothing.
    pub async fn dead_letters_async(
        &self,
        from: Cursor,
        max_messages: usize,
    ) -> Result<MessagePage> {
        self.topic().require(Right::Consume)?;
        paging::check_page_size(max_messages)?;
        self.await_arrivals().await?;
        let Some(queue) = self.dead_letter_queue()? else {
            return Ok(MessagePage::default());
        };
        paging::browse(
            &queue.topic().state_owned().handles,
            paging::Unsettled::By(queue.id()),
            from,
            max_messages,
            |letter| is_from(letter, self.id()),
        )
        .await
    }

    /// Returns dead letters to this group and no other, with fresh attempts. Returns how many.
    ///
    /// Each is moved exactly once, so after a crash or a cancellation the call can simply be made
    /// again.
    pub async fn replay_async(&self, selection: Selection) -> Result<u64> {
        self.topic().require(Right::Admin)?;
        self.clear(None, selection, Fate::Replay).await
    }

    /// Drops dead letters for good. Returns how many.
    pub async fn discard_dead_letters_async(&self, selection: Selection) -> Result<u64> {
        self.topic().require(Right::Admin)?;
        self.clear(None, selection, Fate::Discard).await
    }

    /// Replays those that lie in `holder`, for a caller who could as well have moved them by hand.
    pub(crate) async fn replay_from(&self, holder: &Queue, selection: Selection) -> Result<u64> {
        holder
            .topic()
            .require(Right::Consume)
            .and_then(|()| self.topic().require(Right::Publish))?;
        self.clear(Some(holder), selection, Fate::Replay).await
    }

    /// How many of this group's dead letters `selection` chooses. It reads the dead-letter queue,
    /// which others may share.
    #[cfg(feature = "server")]
    pub(in crate::broker) async fn count_selected(&self, selection: &Selection) -> Result<u64> {
        check_selection(selection.max_messages, selection.rate_per_sec)?;
        self.await_arrivals().await?;
        let Some(queue) = self.dead_letter_queue()? else {
            return Ok(0);
        };
        let handles = queue.topic().state_owned().handles.clone();
        let is_chosen = |letter: &StoredMessage| {
            is_from(letter, self.id())
                && selection
                    .ids
                    .as_ref()
                    .is_none_or(|ids| ids.contains(&letter.id()))
        };
        let most = selection.max_messages.unwrap_or(u64::MAX);
        let mut count = 0;
        let mut next = Some(Cursor::default());
        while let Some(from) = next.filter(|_| count < most) {
            let page = paging::browse(
                &handles,
                paging::Unsettled::By(queue.id()),
                from,
                limits::MAX_BATCH_MESSAGES,
                is_chosen,
            )
            .await?;
            count += page.messages.len() as u64;
            next = page.next;
        }
        Ok(count.min(most))
    }

    fn dead_letter_queue(&self) -> Result<Option<Queue>> {
        self.handle().check_open()?;
        match self
            .config()
            .dead_letter_queue()
            .map(|name| self.topic().broker().unrestricted().open_queue(name))
            .transpose()
        {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found,
        }
    }

    /// The depth of the dead-letter queue, once the `moving` messages that are on their way have
    /// arrived.
    pub(in crate::broker) async fn count_dead_letters(&self, moving: u64) -> Result<u64> {
        // A queue that is full is not waited for: stats must stay quick when something is wrong.
        let has_arrived = moving == 0 || self.await_moves(Duration::from_millis(50)).await?;
        let mut count = if has_arrived { 0 } else { moving };
        if let Ok(Some(queue)) = self.dead_letter_queue() {
            let depths = queue
                .topic()
                .ask_all(operation::CountStaying { group: queue.id() })
                .await;
            count += depths.unwrap_or_default().into_iter().sum::<u64>();
        }
        Ok(count)
    }

    /// Gives the dead letters that are on their way a moment to arrive.
    pub(in crate::broker) async fn await_arrivals(&self) -> Result<()> {
        self.await_moves(ARRIVALS_PATIENCE).await.map(drop)
    }

    /// Waits for the moves that are pending now. Returns whether they finished in time.
    async fn await_moves(&self, patience: Duration) -> Result<bool> {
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
            pin!(self.topic().broker().shared().sleep(patience)),
        )
        .await
        {
            Either::Left((outcome, _)) => outcome.map(|_| true),
            Either::Right((outcome, _)) => outcome.map(|()| false),
        }
    }

    async fn clear(
        &self,
        holder: Option<&Queue>,
        Selection {
            ids,
            max_messages,
            rate_per_sec,
        }: Selection,
        fate: Fate,
    ) -> Result<u64> {
        check_selection(max_messages, rate_per_sec)?;
        self.await_arrivals().await?;
        let mut tally = Tally {
            group: self,
            fate,
            count: 0,
        };
        let queue = match holder {
            Some(holder) => self.handle().check_open().map(|()| Some(holder.clone()))?,
            None => self.dead_letter_queue()?,
        };
        let Some(queue) = queue else { return Ok(0) };
        let (shared, holder) = (self.topic().broker().shared(), queue.id());
        let most = max_messages
            .unwrap_or(u64::MAX)
            .min(ids.as_ref().map_or(u64::MAX, |ids| ids.len() as u64));
        // Ten steps a second keep a rate smooth.
        let (started, batch) = (
            shared.now(),
            rate_per_sec.map_or(BATCH, |rate| ((rate / 10.0) as usize).clamp(1, BATCH)),
        );
        // What fails again and comes back meanwhile lies beyond these ends, so the call cannot go
        // round for ever.
        for offsets in queue.offsets_async().await? {
            let (handle, end) = (
                queue.topic().handle(offsets.partition)?,
                Offset(offsets.end),
            );
            let is_chosen = |it: &StoredMessage| {
                it.offset >= end
                    || (is_from(it, self.id())
                        && ids.as_ref().is_none_or(|ids| ids.contains(&it.id())))
            };
            let mut from = Offset(offsets.committed);
            while from < end && tally.count < most {
                let mut page = paging::read_partition(
                    &handle,
                    Some(holder),
                    from,
                    batch.min((most - tally.count) as usize),
                    is_chosen,
                )
                .await?;
                from = if page.is_last { end } else { page.next };
                page.messages.retain(|letter| letter.offset < end);
                if let Some(rate) = rate_per_sec.filter(|_| !page.messages.is_empty()) {
                    let due: Time = started
                        + Duration::try_from_secs_f64(tally.count as f64 / rate)
                            .unwrap_or(Duration::MAX);
                    shared.sleep(due - shared.now()).await?;
                }
                let letters = page.messages;
                tally.count += match fate {
                    Fate::Replay => {
                        handle
                            .call(operation::ReplayDeadLetters {
                                group: holder,
                                letters,
                            })
                            .await?
                    }
                    Fate::Discard => {
                        handle
                            .call(operation::DiscardDeadLetters {
                                group: holder,
                                letters,
                            })
                            .await?
                    }
                };
                if fate == Fate::Replay && !queue.await_moves(MOVES_PATIENCE).await? {
                    let (topic, count) = (self.topic().name(), tally.count);
                    let advice = "they go in as it makes room, and the rest are still dead letters";
                    return Err(Error::new(
                        ErrorKind::Full,
                        format!("{topic:?} is full after {count} were replayed; {advice}"),
                    ));
                }
            }
        }
        Ok(tally.count)
    }
}

blocking_twins!(Group {
    dead_letters = dead_letters_async(from: Cursor, max_messages: usize) -> Result<MessagePage>;
    replay = replay_async(selection: Selection) -> Result<u64>;
    discard_dead_letters = discard_dead_letters_async(selection: Selection) -> Result<u64>;
});

fn check_selection(max_messages: Option<u64>, rate_per_sec: Option<f64>) -> Result<()> {
    limits::check_range("maxMessages", max_messages.unwrap_or(1), 1, u64::MAX)?;
    limits::check_rate("ratePerSec", rate_per_sec)
}

/// Several groups may share one dead-letter queue.
fn is_from(letter: &StoredMessage, group: GroupId) -> bool {
    letter
        .dead_letter()
        .is_some_and(|dead| dead.home.1 == group)
}
