//! `ListOffsets`: the ends of a log, and the offset of a time.

use super::error::{ErrorCode, KafkaResult};
use super::fetch::READS_AT_ONCE;
use super::session::Session;
use super::wire::fields::{ByPartition, ResponseWriter};
use crate::broker::Topic;
use crate::model::ids::Offset;
use crate::model::time::WallTime;
use crate::partition::Isolation;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

/// Each is -1 if there is none.
#[derive(Clone, Copy)]
struct Found {
    time_ms: i64,
    offset: i64,
}

impl Found {
    const NOTHING: Self = Self {
        time_ms: -1,
        offset: -1,
    };

    fn at(offset: Offset) -> Self {
        Self {
            offset: offset.0.cast_signed(),
            ..Self::NOTHING
        }
    }

    fn of(message: Option<(Offset, WallTime)>) -> Self {
        message.map_or(Self::NOTHING, |(offset, time)| Self {
            time_ms: time.as_ms().cast_signed(),
            ..Self::at(offset)
        })
    }
}

impl Session {
    pub async fn list_offsets(
        &self,
        isolation: Isolation,
        wanted: ByPartition<&str, i64>,
        out: &mut ResponseWriter,
    ) {
        let find = async |topic: Topic, index, wanted| -> KafkaResult<Found> {
            Ok(match wanted {
                LATEST => Found::at(topic.bounds(index).await?.end_under(isolation)),
                EARLIEST | EARLIEST_LOCAL => Found::at(topic.bounds(index).await?.start),
                MAX_TIMESTAMP => Found::of(find_latest_time(&topic, index).await?),
                LATEST_TIERED => Found::NOTHING,
                time_ms @ 0.. => Found::of(
                    topic
                        .find_event_time(index, time_ms.cast_unsigned())
                        .await?,
                ),
                _ => return Err(ErrorCode::UnsupportedVersion.into()),
            })
        };
        let found = self.for_partitions(&wanted, READS_AT_ONCE, find).await;
        out.throttle_since(2).by_partition(found, |out, found| {
            let Found { time_ms, offset } = *found.as_ref().unwrap_or(&Found::NOTHING);
            out.code(&found)
                .i64(time_ms)
                .i64(offset)
                .since(4, |out| out.i32(-1))
        });
    }
}

/// The first message with the latest timestamp, by a binary search over times. The index answers a
/// time that is too late without a read.
async fn find_latest_time(topic: &Topic, index: u32) -> crate::Result<Option<(Offset, WallTime)>> {
    let mut latest = None;
    let mut untried = 0..u64::MAX / 1000;
    while !untried.is_empty() {
        let middle = untried.start.midpoint(untried.end);
        match topic.find_event_time(index, middle).await? {
            Some((offset, time)) => {
                untried.start = time.as_ms() + 1;
                latest = Some((offset, time));
            }
            None => untried.end = middle,
        }
    }
    Ok(latest)
}
