//! `Fetch` with its long poll, and `ListOffsets`.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::select_all;

use super::error::{ErrorCode, KafkaResult};
use super::session::Session;
use super::wire::fields::{ByPartition, ResponseWriter};
use super::wire::records::{put_batch, put_gap};
use super::wire::request::{Fetch, FetchRange};
use crate::broker::Topic;
use crate::model::config::Position;
use crate::model::ids::Offset;
use crate::model::limits::MAX_WAIT_MS;
use crate::model::packed::Packed;
use crate::partition::FetchResult;
use crate::server::memory::{Patience, Pool};
use crate::shard::yield_if_due;

/// The size limit of a response, unless its first message alone is larger.
const MAX_RESPONSE_BYTES: usize = 4 << 20;
/// The smallest share of the response that a partition gets.
const MIN_PARTITION_BYTES: usize = 32 << 10;
/// Limits concurrent reads, because each may load a large message from disk that then does not fit
/// in the response.
const READS_AT_ONCE: usize = 8;
/// How often a fetch that has some data, but less than `min_bytes`, reads again.
const MIN_BYTES_POLL_INTERVAL: Duration = Duration::from_millis(10);
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

type FetchedPartitions<'a> = ByPartition<&'a str, KafkaResult<(Topic, u32, FetchResult)>>;

fn partition_results<'a>(
    read: &'a FetchedPartitions<'_>,
) -> impl Iterator<Item = &'a KafkaResult<(Topic, u32, FetchResult)>> {
    read.iter()
        .flat_map(|(_, partitions)| partitions)
        .map(|(_, fetched)| fetched)
}

impl Session {
    pub async fn fetch(&self, fetch: Fetch<'_>, out: &mut ResponseWriter) {
        // Tolva never creates fetch sessions, so any session id must come from another broker.
        let session = if fetch.has_session {
            Err(ErrorCode::FetchSessionIdNotFound.into())
        } else {
            Ok(())
        };
        let room = (fetch.max_bytes.max(0) as usize).min(MAX_RESPONSE_BYTES);
        let read = if fetch.has_session {
            Vec::new()
        } else {
            self.poll(&fetch, room).await
        };
        // Others may ask for memory while the response is written.
        let runs = partition_results(&read)
            .flatten()
            .flat_map(|(.., it)| &it.runs);
        let mut charge = self.supervisor.account.charge(Pool::Replies);
        charge.set_for_buffer(runs.map(|run| run.bytes.len()).sum());
        out.throttle_since(1)
            .since(7, |out| out.code(&session).i32(0));
        let mut room = ResponseRoom {
            bytes: room,
            is_empty: true,
        };
        out.i32(read.len() as i32);
        for (name, partitions) in read {
            out.text(name).i32(partitions.len() as i32);
            for (index, fetched) in partitions {
                let fetched = fetched.map(|(.., fetched)| fetched);
                let runs = fetched.iter().flat_map(|it| &it.runs);
                let messages = runs.map(|run| Packed::split(&run.bytes).count());
                self.supervisor.activity.count_delivered(messages.sum());
                put_partition(&fetched, &mut room, out.i32(index)).await;
            }
        }
    }

    async fn poll<'a>(&self, fetch: &Fetch<'a>, room: usize) -> FetchedPartitions<'a> {
        let shared = self.broker.shared();
        let until = shared
            .now()
            .plus_ms((fetch.max_wait_ms.max(0) as u64).min(MAX_WAIT_MS));
        let share = room
            / fetch
                .wanted
                .iter()
                .map(|(_, partitions)| partitions.len())
                .sum::<usize>()
                .max(1);
        // With little memory, ask for batches that fit in it.
        let account = &self.supervisor.account;
        let share = match account.has_room_for_reply(room) {
            true => share,
            false => share.min(MIN_PARTITION_BYTES),
        };
        let taken = Cell::new(0);
        let read_one = async |topic: Topic, index, range: FetchRange| {
            let from =
                Offset(u64::try_from(range.offset).map_err(|_| ErrorCode::OffsetOutOfRange)?)
                    .min(Offset::LIMIT);
            let most_bytes = (range.max_bytes.max(0) as usize).min(share.max(MIN_PARTITION_BYTES));
            // Once the response is full, fetch only the partition's start and end offsets.
            let fetched = topic
                .fetch(index, from, (taken.get() <= room).then_some(most_bytes))
                .await?;
            self.supervisor.activity.note_poll(&topic, None);
            taken.update(|taken| {
                taken
                    + fetched
                        .runs
                        .iter()
                        .map(|run| run.bytes.len())
                        .sum::<usize>()
            });
            if fetched.is_in_range {
                Ok((topic, index, fetched))
            } else {
                Err(ErrorCode::OffsetOutOfRange.into())
            }
        };
        loop {
            let mut read = self
                .for_partitions(&fetch.wanted, READS_AT_ONCE, &read_one)
                .await;
            let found = || partition_results(&read).flatten();
            let bytes = taken.take();
            let is_enough = bytes >= (fetch.min_bytes.max(0) as usize).min(share.max(1))
                || found()
                    .any(|(.., fetched)| fetched.from < fetched.next && fetched.next < fetched.end);
            let left = until - shared.now();
            if is_enough
                || left.is_zero()
                || self.context.is_stopping()
                || partition_results(&read).any(Result::is_err)
            {
                if let Some(first_bytes) = self.trim_to_memory(&mut read, bytes) {
                    let room = self
                        .supervisor
                        .await_room_for_reply(first_bytes, Patience::Brief);
                    room.await.ok();
                }
                return read;
            }
            let arrivals = Vec::from_iter(
                found().map(|(topic, index, it)| Box::pin(topic.await_messages(*index, it.next))),
            );
            if bytes > 0 || arrivals.is_empty() {
                self.context
                    .host
                    .sleep(left.min(MIN_BYTES_POLL_INTERVAL))
                    .await;
            } else if self
                .context
                .wait(left, select_all(arrivals))
                .await
                .is_none()
            {
                return read;
            }
        }
    }

    /// Leaves out the batches that the connection has no memory for, of `bytes` in all. The client
    /// fetches those again. If none is left, it returns the size of the first.
    fn trim_to_memory(&self, read: &mut FetchedPartitions<'_>, bytes: usize) -> Option<usize> {
        let account = &self.supervisor.account;
        if account.has_room_for_reply(bytes) {
            return None;
        }
        let mut kept_bytes = 0;
        let mut first_bytes = None;
        let all = read.iter_mut().flat_map(|(_, partitions)| partitions);
        for (.., fetched) in all.filter_map(|(_, it)| it.as_mut().ok()) {
            let unfit = fetched.runs.iter().position(|run| {
                first_bytes.get_or_insert(run.bytes.len());
                let fits = account.has_room_for_reply(kept_bytes + run.bytes.len());
                kept_bytes += if fits { run.bytes.len() } else { 0 };
                !fits
            });
            if let Some(unfit) = unfit {
                fetched.runs.truncate(unfit);
                // Otherwise the response would say that the messages left out are gone.
                fetched.next = fetched.from;
            }
        }
        first_bytes.filter(|_| kept_bytes == 0)
    }

    pub async fn list_offsets(&self, wanted: ByPartition<&str, i64>, out: &mut ResponseWriter) {
        let found = self.for_partitions(&wanted, READS_AT_ONCE, find).await;
        out.throttle_since(2).by_partition(found, |out, found| {
            let (time_ms, offset) = *found.as_ref().unwrap_or(&(-1, -1));
            out.code(&found)
                .i64(time_ms)
                .i64(offset)
                .since(4, |out| out.i32(-1))
        });
    }
}

/// How many more bytes of records a response may take.
struct ResponseRoom {
    bytes: usize,
    is_empty: bool,
}

async fn put_partition(
    fetched: &KafkaResult<FetchResult>,
    room: &mut ResponseRoom,
    out: &mut ResponseWriter,
) {
    let bounds = |it: &FetchResult| (it.start.0.cast_signed(), it.end.0.cast_signed());
    let (start, end) = fetched.as_ref().map_or((-1, -1), bounds);
    out.code(fetched)
        .i64(end)
        .i64(end)
        .since(5, |out| out.i64(start))
        .empty_list()
        .since(11, |out| out.i32(-1));
    let length_at = out.bytes.len();
    out.i32(0);
    for run in fetched.iter().flat_map(|fetched| &fetched.runs) {
        // Always send the first batch. Otherwise a large message would block its consumer forever.
        if !std::mem::take(&mut room.is_empty) && run.bytes.len() > room.bytes {
            break;
        }
        room.bytes = room.bytes.saturating_sub(run.bytes.len());
        put_batch(run, out).await;
        yield_if_due().await;
    }
    if let Ok(fetched) = fetched
        && fetched.runs.is_empty()
        && fetched.from < fetched.next
    {
        put_gap(fetched.from..fetched.next, out);
    }
    out.set_length(length_at);
}

/// Returns a timestamp and an offset. Each is -1 if there is none.
async fn find(topic: Topic, index: u32, wanted: i64) -> KafkaResult<(i64, i64)> {
    let position = match wanted {
        LATEST => Position::Latest,
        EARLIEST => Position::Earliest,
        time_ms @ 0.. => {
            let found = topic
                .find_event_time(index, time_ms.cast_unsigned())
                .await?;
            return Ok(found.map_or((-1, -1), |(offset, time)| {
                (time.as_ms().cast_signed(), offset.0.cast_signed())
            }));
        }
        _ => return Err(ErrorCode::UnsupportedVersion.into()),
    };
    Ok((-1, topic.locate(index, position).await?.0.cast_signed()))
}
