//! Turns a produced batch into what a partition appends: its packed messages, and their compressed
//! form if that is to be kept.
//!
//! Invariant: memory is charged before it is filled, and no batch expands beyond its limit.

use std::borrow::Cow;
use std::io;
use std::sync::Arc;

use bytes::Bytes;

use super::configs::{ProduceRules, TargetCompression};
use super::error::{ErrorCode, KafkaResult};
use super::session::Session;
use super::wire::batch::{HEADER_BYTES, RecordBatch, RecordRules};
use crate::broker::{LogBatch, Topic};
use crate::model::gather::LARGE_BYTES;
use crate::model::limits::MAX_BODY_BYTES;
use crate::model::message::Numbering;
use crate::model::packed::Packed;
use crate::records::{
    CompressedRecords, Compression, MAX_EXPANDED_BYTES, RecordReader, RecordTimes,
};
use crate::server::memory::{Charge, Pool};
use crate::server::offload;
use crate::shard::{copy_in_steps, yield_if_due};

/// The size limit of a batch's decompressed records: the largest body, plus its key and headers.
pub const MAX_RECORDS_BYTES: usize = MAX_BODY_BYTES + (256 << 10);
/// The default `batch.size` of Java's producer.
const JAVA_BATCH_BYTES: usize = 16 << 10;
const TOO_LARGE: &str = "a batch's records exceed 16 MiB; send smaller batches";
/// Limits count packed messages, so the compressed form may be only this much larger than those.
const MAX_GROWTH_BYTES: usize = 128;
/// More than this is compressed by the helper thread. Gzip takes about a time slice for it.
const INLINE_COMPRESS_BYTES: usize = 8 << 10;

impl Session {
    pub fn wall_ms(&self) -> i64 {
        self.broker.shared().clock.wall_time().as_ms().cast_signed()
    }

    /// With `append_ms`, that is every record's timestamp. `charge` ends up covering the result.
    pub async fn convert(
        &self,
        topic: &Topic,
        batch: &RecordBatch<'_>,
        rules: &ProduceRules,
        append_ms: Option<i64>,
        charge: &mut Charge,
    ) -> KafkaResult<LogBatch> {
        let sent_bytes = HEADER_BYTES + batch.records.len();
        if let Some(most) = rules.max_batch_bytes.filter(|most| sent_bytes > *most) {
            let cause = format!("a batch has {sent_bytes} bytes, but max.message.bytes is {most}");
            // On this code Java's producer splits a batch, but not below its `batch.size`.
            return Err(match sent_bytes > JAVA_BATCH_BYTES {
                true => ErrorCode::MessageTooLarge.with_message(cause),
                false => batch.too_large(cause),
            });
        }
        let records = match batch.compression {
            Some(compression) => Cow::Owned(self.decompress(compression, batch, charge).await?),
            None if batch.records.len() > MAX_RECORDS_BYTES => {
                return Err(batch.too_large(TOO_LARGE));
            }
            None => Cow::Borrowed(batch.records),
        };
        let record_rules = RecordRules {
            times: RecordTimes {
                base_ms: append_ms.unwrap_or(batch.base_ms),
                is_append_time: append_ms.is_some(),
            },
            allowed_ms: rules.allowed_ms(|| self.wall_ms()),
            needs_key: rules.needs_key,
        };
        let packed_bytes = RecordReader::packed_bytes(records.len(), batch.count);
        charge.grow(&self.context, packed_bytes).await?;
        let mut packed = Vec::with_capacity(packed_bytes);
        let summary = batch.pack(&records, &record_rules, &mut packed).await?;
        if topic.has_schema() {
            packed = topic.stamp(&packed).await?;
        }
        packed.shrink_to_fit();

        let target = match rules.compression {
            TargetCompression::AsProduced => batch.compression,
            TargetCompression::Fixed(compression) => compression,
        };
        let target = target.filter(|_| summary.is_in_order && records.len() <= MAX_EXPANDED_BYTES);
        let mut compressed = None;
        if let Some(compression) = target
            && let Some(schema_version) = shared_schema_version(topic, &packed)
        {
            let bytes = match batch.compression == target {
                true => Some(batch.records)
                    .filter(|it| it.len() <= packed.len() + MAX_GROWTH_BYTES)
                    .map(Bytes::copy_from_slice),
                false => compress(compression, records.into_owned()).await.ok(),
            };
            compressed = bytes.map(|bytes| {
                Arc::new(CompressedRecords {
                    compression,
                    count: batch.count as u32,
                    times: record_rules.times,
                    max_ms: summary.max_ms,
                    schema_version,
                    bytes,
                })
            });
        }
        charge.set(packed.len() + compressed.as_ref().map_or(0, |it| it.bytes.len()));
        Ok(LogBatch {
            packed,
            count: batch.count,
            compressed,
            numbering: batch
                .sequence
                .map_or(Numbering::Whole, Numbering::EpochSequence),
        })
    }

    async fn decompress(
        &self,
        compression: Compression,
        batch: &RecordBatch<'_>,
        charge: &mut Charge,
    ) -> KafkaResult<Vec<u8>> {
        let invalid = |error| {
            let cause = format!("a batch cannot be decompressed with {compression:?}: {error}");
            ErrorCode::InvalidRecord.with_message(cause)
        };
        let mut working = self.supervisor.account.charge(Pool::Work);
        working
            .grow(&self.context, compression.working_bytes(batch.records))
            .await?;
        let mut decompressor = compression.decompressor(batch.records).map_err(invalid)?;
        let mut records = Vec::new();
        loop {
            let before = records.len();
            let step = decompressor.step_bytes().map_err(invalid)?;
            if before + step > MAX_RECORDS_BYTES {
                return Err(batch.too_large(TOO_LARGE));
            }
            if before + step > records.capacity() {
                let grown = (before + step).max(2 * before).min(MAX_RECORDS_BYTES);
                let more = grown - records.capacity();
                charge
                    .grow(&self.context, more * compression.copies_of_output())
                    .await?;
                records.reserve_exact(grown - before);
            }
            let has_more = match decompressor.take_block(LARGE_BYTES).map_err(invalid)? {
                Some(block) => {
                    add_long_snappy_block(block, &mut records)
                        .await
                        .map_err(invalid)?;
                    decompressor.has_blocks()
                }
                None => decompressor.step(&mut records).map_err(invalid)?,
            };
            if !has_more {
                return Ok(records);
            }
            yield_if_due().await;
        }
    }
}

async fn add_long_snappy_block(block: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let mut copy = Vec::new();
    copy_in_steps(block, &mut copy).await;
    let mut records = std::mem::take(out);
    let adding = move || crate::records::add_snappy_block(&copy, &mut records).map(|()| records);
    *out = offload::run(adding).await?;
    Ok(())
}

async fn compress(compression: Compression, records: Vec<u8>) -> io::Result<Bytes> {
    let is_short = records.len() <= INLINE_COMPRESS_BYTES;
    let work = move || {
        compression
            .compress(&records)
            .map(|it| it.into_boxed_slice().into())
    };
    if is_short {
        work()
    } else {
        offload::run(work).await
    }
}

/// `None` if the messages were found to fit different versions of their topic's schema.
fn shared_schema_version(topic: &Topic, packed: &[u8]) -> Option<Option<u32>> {
    let mut versions = Packed::split(packed).map(|it| it.attributes()?.schema_version);
    let first = versions.next()?;
    ((first.is_none() && !topic.has_schema()) || versions.all(|it| it == first)).then_some(first)
}
