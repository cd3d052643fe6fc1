//! Publishes messages that must be stored together, at consecutive offsets of one partition.

use std::sync::Arc;

use super::admission;
use crate::broker::directory::TopicState;
use crate::broker::{Confirm, Topic};
use crate::model::config::Overflow;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::message::Numbering;
use crate::model::packed::Packed;
use crate::model::rights::Right;
use crate::model::stored::Published;
use crate::records::CompressedRecords;
use crate::shard::operation;
use crate::shard::{Credit, PartitionHandle, Refusal, Wait, WholeBatch, yield_if_due};

/// A batch waits for this many seconds' worth of a topic's publish rate, and no more, or its
/// producer would give up first. Later publishes wait for the rest.
const RATE_WAIT_SECS: f64 = 10.0;
/// A batch may be this many seconds' worth in all.
const RATE_DEBT_SECS: f64 = 600.0;

/// Valid packed messages, which have passed their topic's schema.
pub struct LogBatch {
    pub packed: Vec<u8>,
    /// The number of messages in `packed`.
    pub count: usize,
    pub compressed: Option<Arc<CompressedRecords>>,
    pub numbering: Numbering,
}

impl LogBatch {
    fn memory_bytes(&self) -> usize {
        self.packed.len() + self.compressed.as_ref().map_or(0, |it| it.bytes.len())
    }
}

impl Topic {
    /// Admits all of the messages or none, waiting for room if the topic says so.
    pub(crate) async fn append(
        &self,
        partition: u32,
        mut batch: LogBatch,
    ) -> Result<Confirm<Published>> {
        self.require(Right::Publish)?;
        let handle = self.handle(partition)?;
        debug_assert_eq!(batch.count, Packed::split(&batch.packed).count());
        self.check_fits(&batch)?;
        if let Some(rate) = self.shared_config().publish_rate_per_sec {
            self.take_tokens(batch.count, rate).await?;
        }
        let refusal = match admit(&self.state(), &handle, &mut batch) {
            Ok(confirm) => return Ok(confirm),
            Err(refusal) => refusal,
        };
        // A repeat takes no room.
        let count = batch.count as u64;
        if let Numbering::EpochSequence(sequence) = batch.numbering
            && !matches!(refusal, Refusal::Backlog(_))
            && let Some(first) = handle
                .call(operation::NumberBatch { sequence, count })
                .await?
            && let Some(repeat) = admission::find_duplicate(&handle, None, [first]).await?
        {
            return Ok(repeat);
        }
        admission::wait_for_capacity(self, refusal, Wait::ForRoom, || {
            admit(&self.state(), &handle, &mut batch)
        })
        .await
    }

    /// Refuses a batch that even an empty topic would have no room for.
    fn check_fits(&self, batch: &LogBatch) -> Result<()> {
        let state = self.state();
        let config = &state.record.config;
        admission::check_budget(state.admission(), batch.memory_bytes())?;
        let is_capped = config.overflow != Overflow::DropOldest;
        if is_capped {
            admission::check_capacity(config, state.admission(), batch.packed.len())?;
        }
        let by_rate =
            (config.publish_rate_per_sec).map(|rate| (rate * RATE_DEBT_SECS).ceil() as u64);
        let by_capacity = config.max_messages.filter(|_| is_capped);
        let most = by_capacity.into_iter().chain(by_rate).min();
        let Some(most) = most.filter(|most| batch.count as u64 > *most) else {
            return Ok(());
        };
        let cause = format!(
            "{:?} accepts at most {most} messages in one batch, because of its maxMessages or its \
             rate limit; send smaller batches",
            self.name()
        );
        Err(Error::new(ErrorKind::TooLarge, cause))
    }

    /// One at a time, since a batch may be more than a burst.
    async fn take_tokens(&self, count: usize, rate: f64) -> Result<()> {
        let take_token = || {
            let state = self.state();
            state
                .admission()
                .reserve(&state.record.config, Credit::TOKEN)
        };
        let awaited = count.min((rate * RATE_WAIT_SECS).ceil() as usize);
        for _ in 0..awaited {
            admission::attempt_until_admitted(self, Wait::Always, take_token).await?;
            yield_if_due().await;
        }
        if count == awaited {
            return Ok(());
        }
        let admission = self.state().admission().clone();
        let home = self.handle(0)?.shard();
        let overdrawing = self.broker().shared().run(home, async move |_| {
            admission.overdraw_rate(count - awaited);
            Ok(())
        });
        overdrawing.await
    }
}

fn admit(
    state: &TopicState,
    handle: &PartitionHandle,
    batch: &mut LogBatch,
) -> Result<Confirm<Published>, Refusal> {
    let config = &*state.record.config;
    let admission = state.admission();
    // With no capacity, what holds for one message holds for all.
    let counted = match config.max_messages.or(config.max_bytes) {
        Some(_) => usize::MAX,
        None => 1,
    };
    let mut need = Credit::default();
    for message in Packed::split(&batch.packed).take(counted) {
        need += admission::credit_to_store(config, admission, message.as_bytes().len())?;
    }
    let whole = WholeBatch {
        bytes: batch.memory_bytes(),
        numbering: batch.numbering,
        reserved: admission.reserve(config, need)?,
    };
    handle
        .post_compressed(whole, batch.compressed.clone(), || {
            std::mem::take(&mut batch.packed)
        })
        .map(Confirm::new)
        .inspect_err(|_| admission.unreserve(whole.reserved))
}
