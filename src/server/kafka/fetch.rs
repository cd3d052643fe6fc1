//! `Fetch`, with its long poll.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::select_all;

use super::configs;
use super::error::{ErrorCode, KafkaResult};
use super::session::Session;
use super::wire::fields::{ByPartition, ResponseWriter, TopicRef};
use super::wire::record_writer::{RecordWriter, WriterOptions};
use super::wire::request::{Fetch, FetchRange};
use crate::broker::Topic;
use crate::model::ids::Offset;
use crate::model::limits::MAX_WAIT_MS;
use crate::partition::{FetchOptions, FetchResult, PackedRange};
use crate::server::memory::{MemoryWait, Pool};
use crate::shard::yield_if_due;

/// The size limit of a response, unless its first message alone is larger.
const MAX_RESPONSE_BYTES: usize = 4 << 20;
/// The smallest share of the response that a partition gets.
const MIN_PARTITION_BYTES: usize = 32 << 10;
/// Limits concurrent reads, because each may load a large message from disk that then does not fit
/// in the response.
pub const READS_AT_ONCE: usize = 8;
/// How often a fetch that has some data, but less than `min_bytes`, reads again.
const MIN_BYTES_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The first version whose clients can read zstd.
const ZSTD_VERSION: i16 = 10;

struct Fetched {
    topic: Topic,
    index: u32,
    /// The client's limit for this partition.
    max_bytes: usize,
    result: FetchResult,
}

type FetchedPartitions<'a> = ByPartition<TopicRef<'a>, KafkaResult<Fetched>>;

fn partition_results<'a>(
    read: &'a FetchedPartitions<'_>,
) -> impl Iterator<Item = &'a KafkaResult<Fetched>> {
    read.iter()
        .flat_map(|(_, partitions)| partitions)
        .map(|(_, fetched)| fetched)
}

impl Fetched {
    fn size(&self) -> usize {
        self.result.runs.iter().map(PackedRange::size).sum()
    }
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
            self.poll(&fetch, room, out.version >= ZSTD_VERSION).await
        };
        // Others may ask for memory while the response is written.
        let mut charge = self.supervisor.account.charge(Pool::Replies);
        charge.set_for_buffer(partition_results(&read).flatten().map(Fetched::size).sum());
        out.throttle_since(1)
            .since(7, |out| out.code(&session).i32(0));
        let mut room = ResponseRoom {
            bytes: room,
            records: 0,
        };
        out.count(read.len());
        for (topic, partitions) in read {
            out.topic(topic).count(partitions.len());
            for (index, fetched) in partitions {
                put_partition(&fetched, &mut room, out.i32(index)).await;
            }
            out.tags();
        }
        self.supervisor.activity.count_delivered(room.records);
    }

    async fn poll<'a>(
        &self,
        fetch: &Fetch<'a>,
        room: usize,
        takes_zstd: bool,
    ) -> FetchedPartitions<'a> {
        let shared = self.broker.shared();
        let until = shared
            .now()
            .plus_ms((fetch.max_wait_ms.max(0) as u64).min(MAX_WAIT_MS));
        let partitions = fetch.wanted.iter().map(|(_, partitions)| partitions.len());
        let share = room / partitions.sum::<usize>().max(1);
        // With little memory, ask for batches that fit in it.
        let account = &self.supervisor.account;
        let share = match account.has_room_for_reply(room) {
            true => share,
            false => share.min(MIN_PARTITION_BYTES),
        };
        let taken = Cell::new(0);
        let read_one = async |topic: Topic, index, range: FetchRange| {
            let from = u64::try_from(range.offset).map_err(|_| ErrorCode::OffsetOutOfRange)?;
            let max_bytes = range.max_bytes.max(0) as usize;
            let options = FetchOptions {
                // Once the response is full, fetch only the partition's start and end offsets.
                max_bytes: (taken.get() <= room)
                    .then_some(max_bytes.min(share.max(MIN_PARTITION_BYTES))),
                isolation: fetch.isolation,
                takes_zstd,
            };
            let result = topic
                .fetch(index, Offset(from).min(Offset::LIMIT), options)
                .await?;
            self.supervisor.activity.note_poll(&topic, None);
            if !result.is_in_range {
                return Err(ErrorCode::OffsetOutOfRange.into());
            }
            let fetched = Fetched {
                topic,
                index,
                max_bytes,
                result,
            };
            taken.update(|taken| taken + fetched.size());
            Ok(fetched)
        };
        loop {
            let mut read = self
                .for_partitions(&fetch.wanted, READS_AT_ONCE, &read_one)
                .await;
            let found = || partition_results(&read).flatten();
            let bytes = taken.take();
            // It has stopped short of the end, or has only a gap to report.
            let has_more_to_say = |Fetched { result, .. }: &Fetched| {
                result.from < result.next
                    && (result.runs.is_empty()
                        || result.next < result.bounds.end_under(fetch.isolation))
            };
            let is_enough = bytes >= (fetch.min_bytes.max(0) as usize).min(share.max(1))
                || found().any(has_more_to_say);
            let left = until - shared.now();
            if is_enough
                || left.is_zero()
                || self.context.is_stopping()
                || partition_results(&read).any(Result::is_err)
            {
                if let Some(first_bytes) = self.trim_to_memory(&mut read, bytes) {
                    let room = self
                        .supervisor
                        .await_room_for_reply(first_bytes, MemoryWait::Bounded);
                    room.await.ok();
                }
                return read;
            }
            let arrivals = found().map(|it| {
                it.topic
                    .await_fetch(it.index, it.result.next, fetch.isolation)
            });
            let arrivals = Vec::from_iter(arrivals.map(Box::pin));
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
        for Fetched { result, .. } in all.filter_map(|(_, it)| it.as_mut().ok()) {
            let unfit = result.runs.iter().position(|run| {
                first_bytes.get_or_insert(run.size());
                let fits = account.has_room_for_reply(kept_bytes + run.size());
                kept_bytes += if fits { run.size() } else { 0 };
                !fits
            });
            if let Some(unfit) = unfit {
                result.runs.truncate(unfit);
                // Otherwise the response would say that the messages left out are gone.
                result.next = result.from;
            }
        }
        first_bytes.filter(|_| kept_bytes == 0)
    }
}

/// How many more bytes of records a response may take, and how many records it has.
struct ResponseRoom {
    bytes: usize,
    records: usize,
}

/// It lists no aborted transactions, since their messages have left the log.
async fn put_partition(
    fetched: &KafkaResult<Fetched>,
    room: &mut ResponseRoom,
    out: &mut ResponseWriter,
) {
    let bounds = fetched.as_ref().map(|it| it.result.bounds);
    let [end, stable, start] = bounds.map_or([-1; 3], |it| {
        [it.end, it.stable, it.start].map(|it| it.0.cast_signed())
    });
    out.code(fetched)
        .i64(end)
        .i64(stable)
        .since(5, |out| out.i64(start))
        .empty_list()
        .since(11, |out| out.i32(-1));
    let length_at = out.begin_blob();
    let before = out.bytes.len();
    if let Ok(Fetched {
        topic,
        max_bytes,
        result,
        ..
    }) = fetched
        && (!result.runs.is_empty() || result.from < result.next)
    {
        let options = WriterOptions {
            max_bytes: room.bytes.min(*max_bytes),
            is_first: room.records == 0,
            is_append_time: configs::is_append_time(&topic.shared_config()),
        };
        let mut writer = RecordWriter::new(&mut out.bytes, options);
        for run in &result.runs {
            if !writer.put(run).await {
                break;
            }
            yield_if_due().await;
        }
        if result.runs.is_empty() {
            writer.put_gap(result.from..result.next);
        }
        room.records += writer.finish();
    }
    room.bytes = room.bytes.saturating_sub(out.bytes.len() - before);
    out.end_blob(length_at);
    out.tags();
}
