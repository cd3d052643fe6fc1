//! The header of a record batch (magic 2), and packing a produced batch's records.
//!
//! ```text
//! base offset: i64 | length: i32 | leader epoch: i32 | magic: i8 | CRC-32C: u32
//! | attributes: i16 | last offset delta: i32 | base time: i64 | max time: i64
//! | producer: i64 | epoch: i16 | base sequence: i32 | count: i32 | records
//! ```
//!
//! Clients send a batch again after `CORRUPT_MESSAGE`, so only one that may have been damaged on its
//! way gets that.

use std::ops::RangeInclusive;

use super::fields::{FieldReader, ResponseWriter};
use crate::model::codec::Malformed;
use crate::model::ids::Offset;
use crate::model::message::EpochSequence;
use crate::records::{Compression, MIN_RECORD_BYTES, RecordError, RecordReader, RecordTimes};
use crate::server::kafka::error::{ErrorCode, KafkaError, KafkaResult};
use crate::shard::{copy_in_steps, yield_if_due};

pub const HEADER_BYTES: usize = 61;
const MAGIC: i8 = 2;
/// The length and the checksum each cover all that follows them.
const LENGTH_AT: usize = 8;
const COUNTED_FROM: usize = LENGTH_AT + 4;
const CHECKED_FROM: usize = 21;
const CODEC_BITS: i16 = 0x07;
const IS_APPEND_TIME: i16 = 0x08;
const IS_TRANSACTIONAL: i16 = 0x10;
const IS_CONTROL: i16 = 0x20;
/// A partition appends a batch in one step, which this bounds. It is more than fit in Kafka's own
/// default limit of 1 MiB, without compression.
const MAX_RECORDS: usize = 120_000;
/// How much is packed between two looks at the clock.
const STEP_BYTES: usize = 8 << 10;

pub struct RecordBatch<'a> {
    pub compression: Option<Compression>,
    pub sequence: Option<EpochSequence>,
    pub records: &'a [u8],
    pub count: usize,
    pub base_ms: i64,
}

/// What a topic asks of each record.
pub struct RecordRules {
    pub times: RecordTimes,
    pub allowed_ms: RangeInclusive<i64>,
    pub needs_key: bool,
}

/// What packing has found.
pub struct Summary {
    pub max_ms: i64,
    /// Whether the records' own offsets count from zero with no gap, so that they can be fetched as
    /// they are.
    pub is_in_order: bool,
}

fn invalid(cause: &str) -> KafkaError {
    ErrorCode::InvalidRecord.with_message(cause)
}

impl<'a> RecordBatch<'a> {
    /// A produce request has exactly one batch for each partition.
    pub fn parse(bytes: &'a [u8]) -> KafkaResult<Self> {
        let it = &mut FieldReader::new(bytes, 0);
        let _base_offset = it.i64()?;
        let length = it.i32()?;
        let _leader_epoch = it.i32()?;
        if it.i8()? != MAGIC {
            return Err(ErrorCode::UnsupportedForMessageFormat
                .with_message("records must be in the format of Kafka 0.11 and later"));
        }
        if usize::try_from(length) != Ok(bytes.len() - COUNTED_FROM) {
            return Err(Malformed(
                "the length of a batch does not match the length of the partition's records",
            )
            .into());
        }
        if it.i32()?.cast_unsigned() != crc_fast::crc32_iscsi(it.rest()) {
            return Err(Malformed("a batch does not match its checksum").into());
        }
        let attributes = it.i16()?;
        let _last_delta = it.i32()?;
        let base_ms = it.i64()?;
        let _max_ms = it.i64()?;
        let producer = it.i64()?;
        let epoch = it.i16()?;
        let sequence = it.i32()?;
        let count = it.i32()?;
        if attributes & IS_CONTROL != 0 {
            return Err(invalid("a client may not send a control batch"));
        }
        let codec = attributes & CODEC_BITS;
        let compression = Compression::ALL.into_iter().find(|it| *it as i16 == codec);
        if codec != 0 && compression.is_none() {
            return Err(ErrorCode::UnsupportedCompressionType
                .with_message("the compression type must be gzip, snappy, lz4 or zstd"));
        }
        let is_transactional = attributes & IS_TRANSACTIONAL != 0;
        let sequence = match (producer.try_into(), epoch.try_into(), sequence.try_into()) {
            (Err(_), ..) if !is_transactional => None,
            (Ok(producer), Ok(epoch), Ok(sequence)) => Some(EpochSequence {
                producer,
                epoch,
                sequence,
                is_transactional,
            }),
            _ => {
                return Err(invalid(
                    "a batch lacks its producer id, its epoch or its sequence",
                ));
            }
        };
        let count = usize::try_from(count).ok().filter(|count| *count > 0);
        let count = count.ok_or_else(|| invalid("a batch has no records"))?;
        if compression.is_none() && count > it.rest().len() / MIN_RECORD_BYTES {
            return Err(invalid(
                "a batch has fewer records than its header declares",
            ));
        }
        let batch = Self {
            compression,
            sequence,
            records: it.rest(),
            count,
            base_ms,
        };
        match count {
            ..=MAX_RECORDS => Ok(batch),
            _ => Err(batch.too_large(format!(
                "a batch has {count} records, but the limit is {MAX_RECORDS}; send smaller batches"
            ))),
        }
    }

    /// On `MESSAGE_TOO_LARGE`, Java's producer splits a batch of several records by its size and
    /// sends it again. That never ends if the size is not the cause.
    pub fn too_large(&self, cause: impl Into<String>) -> KafkaError {
        match self.count {
            1 => ErrorCode::MessageTooLarge.with_message(cause),
            _ => ErrorCode::RecordListTooLarge.with_message(cause),
        }
    }

    /// Converts this batch's decompressed `records` to packed messages.
    pub async fn pack(
        &self,
        records: &[u8],
        rules: &RecordRules,
        out: &mut Vec<u8>,
    ) -> KafkaResult<Summary> {
        let refuse = |error| match error {
            RecordError::Malformed(what) => invalid(what.0),
            RecordError::TooLarge(cause) => self.too_large(cause),
        };
        let mut reader = RecordReader::new(records, rules.times);
        let mut summary = Summary {
            max_ms: -1,
            is_in_order: true,
        };
        let mut checked_at = 0;
        for place in 0..self.count as i64 {
            if out.len() - checked_at >= STEP_BYTES {
                checked_at = out.len();
                yield_if_due().await;
            }
            let record = reader.pack_head(out).map_err(refuse)?;
            if rules.needs_key && !record.has_key {
                return Err(invalid(
                    "a compacted topic accepts only records that have a key",
                ));
            }
            if record.time_ms >= 0 && !rules.allowed_ms.contains(&record.time_ms) {
                return Err(ErrorCode::InvalidTimestamp.with_message(format!(
                    "a record's timestamp is {}; the topic allows {} to {}",
                    record.time_ms,
                    rules.allowed_ms.start(),
                    rules.allowed_ms.end()
                )));
            }
            summary.max_ms = summary.max_ms.max(record.time_ms);
            summary.is_in_order &= record.offset_delta == place;
            copy_in_steps(record.body, out).await;
        }
        reader.finish().map_err(refuse)?;
        Ok(summary)
    }
}

/// The fields of a batch's header that vary in a fetch response. It never names a producer.
pub struct BatchHeader {
    pub first: Offset,
    pub last_delta: i32,
    pub compression: Option<Compression>,
    pub times: RecordTimes,
    pub max_ms: i64,
    pub count: i32,
}

impl BatchHeader {
    /// `batch` begins with room for it, and has its records.
    pub fn put(&self, batch: &mut [u8]) {
        let codec = self.compression.map_or(0, |it| it as i16);
        let time_type = if self.times.is_append_time {
            IS_APPEND_TIME
        } else {
            0
        };
        let mut head = ResponseWriter::default();
        head.bytes.reserve(HEADER_BYTES);
        head.i64(self.first.0.cast_signed())
            .i32(0)
            .i32(-1)
            .i8(MAGIC)
            .i32(0);
        head.i16(codec | time_type).i32(self.last_delta);
        head.i64(self.times.base_ms).i64(self.max_ms);
        head.i64(-1).i16(-1).i32(-1).i32(self.count);
        batch[..HEADER_BYTES].copy_from_slice(&head.bytes);
        seal(batch);
    }
}

/// Fills in a batch's length and checksum.
pub fn seal(batch: &mut [u8]) {
    if let Some((head, checked)) = batch.split_first_chunk_mut::<CHECKED_FROM>() {
        let length = (CHECKED_FROM + checked.len() - COUNTED_FROM) as u32;
        head[LENGTH_AT..][..4].copy_from_slice(&length.to_be_bytes());
        head[CHECKED_FROM - 4..].copy_from_slice(&crc_fast::crc32_iscsi(checked).to_be_bytes());
    }
}
