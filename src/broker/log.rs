//! A partition used as a log, by readers that track their own offsets, as Kafka clients do.

use super::directory::TopicState;
use super::handles::topic::locate;
use super::publish::admission;
use super::{Confirm, Topic};
use crate::model::config::Position;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::Offset;
use crate::model::message::{EpochSequence, Numbering};
use crate::model::packed::Packed;
use crate::model::rights::Right;
use crate::model::stored::Published;
use crate::model::time::WallTime;
use crate::partition::{FetchResult, Search};
use crate::shard::operation;
use crate::shard::{
    Credit, PartitionHandle, Refusal, Wait, WholeBatch, pack_in_steps, yield_if_due,
};

/// A batch may be this many seconds' worth of a topic's publish rate, and no more, or its producer
/// would give up first.
const RATE_SECS: f64 = 10.0;

impl Topic {
    /// Admits valid packed messages, all or none, waiting for room if the topic says so. They get
    /// consecutive offsets.
    pub(crate) async fn append(
        &self,
        partition: u32,
        mut packed: Vec<u8>,
        sequence: Option<EpochSequence>,
    ) -> Result<Confirm<Published>> {
        self.require(Right::Publish)?;
        let handle = self.handle(partition)?;
        if self.has_schema() {
            packed = self.stamp(&packed).await?;
        }
        self.check_fits(&packed)?;
        if self.shared_config().publish_rate_per_sec.is_some() {
            self.take_tokens(Packed::split(&packed).count()).await?;
        }
        let refusal = match admit(&self.state(), &handle, &mut packed, sequence) {
            Ok(confirm) => return Ok(confirm),
            Err(refusal) => refusal,
        };
        // A repeat takes no room.
        let count = Packed::split(&packed).count() as u64;
        if let Some(sequence) = sequence.filter(|_| !matches!(refusal, Refusal::Backlog(_)))
            && let Some(first) = handle
                .call(operation::NumberBatch { sequence, count })
                .await?
            && let Some(repeat) = admission::find_duplicate(&handle, None, [first]).await?
        {
            return Ok(repeat);
        }
        admission::wait_for_capacity(self, refusal, Wait::ForRoom, || {
            admit(&self.state(), &handle, &mut packed, sequence)
        })
        .await
    }

    async fn stamp(&self, packed: &[u8]) -> Result<Vec<u8>> {
        let mut stamped = Vec::with_capacity(packed.len());
        for message in Packed::split(packed) {
            yield_if_due().await;
            let packing = self.state().pack_again(message)?;
            pack_in_steps(&packing, &mut stamped).await;
        }
        Ok(stamped)
    }

    /// Refuses a batch that even an empty topic would have no room for.
    fn check_fits(&self, packed: &[u8]) -> Result<()> {
        let state = self.state();
        admission::check_budget(state.admission(), packed.len())?;
        admission::check_capacity(&state.record.config, state.admission(), packed.len())?;
        let config = &state.record.config;
        let by_rate = config
            .publish_rate_per_sec
            .map(|rate| (rate * RATE_SECS).ceil() as u64);
        let most = config.max_messages.into_iter().chain(by_rate).min();
        let Some(most) = most.filter(|most| Packed::split(packed).count() as u64 > *most) else {
            return Ok(());
        };
        let cause = format!(
            "{:?} takes at most {most} messages at once, for its maxMessages or its rate",
            self.name()
        );
        Err(Error::new(ErrorKind::TooLarge, cause))
    }

    /// One at a time, since a batch may be more than a burst.
    async fn take_tokens(&self, count: usize) -> Result<()> {
        let take_token = || {
            let state = self.state();
            state
                .admission()
                .reserve(&state.record.config, Credit::TOKEN)
        };
        for _ in 0..count {
            admission::attempt_until_admitted(self, Wait::Always, take_token).await?;
            yield_if_due().await;
        }
        Ok(())
    }

    /// About `most_bytes` of messages from `from` on, and at least one if there are any. With none,
    /// only the bounds.
    pub(crate) async fn fetch(
        &self,
        partition: u32,
        from: Offset,
        most_bytes: Option<usize>,
    ) -> Result<FetchResult> {
        self.require(Right::Consume)?;
        self.handle(partition)?
            .call(operation::Fetch {
                from,
                max_bytes: most_bytes,
            })
            .await
    }

    /// The newest retained message's offset below `end`. Offsets have gaps, so it need not be the
    /// one just before.
    pub(crate) async fn last_offset_below(
        &self,
        partition: u32,
        end: Offset,
    ) -> Result<Option<Offset>> {
        self.handle(partition)?
            .call(operation::FindLastOffset { end })
            .await
    }

    pub(crate) async fn locate(&self, partition: u32, position: Position) -> Result<Offset> {
        locate(&*self.handle(partition)?, position).await
    }

    /// The first message whose producer's timestamp is at or after `time_ms`, and that timestamp.
    pub(crate) async fn find_event_time(
        &self,
        partition: u32,
        time_ms: u64,
    ) -> Result<Option<(Offset, WallTime)>> {
        self.require(Right::Consume)?;
        let find = operation::FindEventTime {
            search: Search::by_event_time(time_ms),
            time: WallTime::from_ms(time_ms),
        };
        self.handle(partition)?.call(find).await
    }

    /// Drops the messages below `end` that are not leased. Returns where the partition starts now.
    pub(crate) async fn trim(&self, partition: u32, end: u64) -> Result<Offset> {
        self.require(Right::Admin)?;
        let trim = operation::Trim {
            end: Offset(end),
            retained_before: None,
        };
        let trimmed = self.handle(partition)?.call(trim).await?;
        self.audit("trim", None, trimmed.dropped);
        Ok(trimmed.start)
    }
}

fn admit(
    state: &TopicState,
    handle: &PartitionHandle,
    packed: &mut Vec<u8>,
    sequence: Option<EpochSequence>,
) -> Result<Confirm<Published>, Refusal> {
    let config = &*state.record.config;
    let admission = state.admission();
    // With no capacity, what holds for one message holds for all.
    let counted = if config.max_messages.or(config.max_bytes).is_some() {
        usize::MAX
    } else {
        1
    };
    let mut need = Credit::default();
    for message in Packed::split(packed).take(counted) {
        need += admission::credit_to_store(config, admission, message.as_bytes().len())?;
    }
    let whole = WholeBatch {
        bytes: packed.len(),
        numbering: sequence.map_or(Numbering::Whole, Numbering::EpochSequence),
        reserved: admission.reserve(config, need)?,
    };
    handle
        .post_whole(whole, || std::mem::take(packed))
        .map(Confirm::new)
        .inspect_err(|_| admission.unreserve(whole.reserved))
}
