//! A partition used as a log, by readers that track their own offsets, as Kafka clients do.

use super::Topic;
use super::handles::topic::locate;
use crate::model::config::Position;
use crate::model::error::Result;
use crate::model::ids::Offset;
use crate::model::packed::Packed;
use crate::model::rights::Right;
use crate::model::time::WallTime;
use crate::partition::{FetchOptions, FetchResult, Isolation, LogBounds, Search};
use crate::shard::{operation, pack_in_steps, yield_if_due};

impl Topic {
    /// Checks packed messages against the topic's schema, and notes in each the version that it fits.
    pub(crate) async fn stamp(&self, packed: &[u8]) -> Result<Vec<u8>> {
        let mut stamped = Vec::with_capacity(packed.len());
        for message in Packed::split(packed) {
            yield_if_due().await;
            let packing = self.state().pack_again(message)?;
            pack_in_steps(&packing, &mut stamped).await;
        }
        Ok(stamped)
    }

    pub(crate) async fn fetch(
        &self,
        partition: u32,
        from: Offset,
        options: FetchOptions,
    ) -> Result<FetchResult> {
        self.require(Right::Consume)?;
        self.handle(partition)?
            .call(operation::Fetch { from, options })
            .await
    }

    /// Returns once a fetch would get past `from`.
    pub(crate) async fn await_fetch(
        &self,
        partition: u32,
        from: Offset,
        isolation: Isolation,
    ) -> Result<()> {
        self.handle(partition)?
            .call(operation::AwaitFetch { from, isolation })
            .await
    }

    pub(crate) async fn bounds(&self, partition: u32) -> Result<LogBounds> {
        self.handle(partition)?.call(operation::GetBounds {}).await
    }

    /// The size of a partition's messages.
    pub(crate) async fn partition_bytes(&self, partition: u32) -> Result<u64> {
        let stats = self.handle(partition)?.call(operation::GetTopicStats {});
        Ok(stats.await?.bytes)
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
