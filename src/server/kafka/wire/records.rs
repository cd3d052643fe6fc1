//! Converts between record batches (magic 2) and the engine's packed messages.
//!
//! ```text
//! base offset: i64 | length: i32 | leader epoch: i32 | magic: i8 | CRC-32C: u32
//! | attributes: i16 | last offset delta: i32 | base time: i64 | max time: i64
//! | producer: i64 | epoch: i16 | base sequence: i32 | count: i32 | records
//! ```
//!
//! A record's numbers are zigzag varints, as the engine's `i64` is.

use std::borrow::Cow;
use std::ops::Range;

use super::compression::Codec;
use super::fields::{FieldReader, ResponseWriter};
use crate::model::codec::{Codec as _, Decoded, Malformed, Reader, utf8};
use crate::model::header::{BODY_REF, HeaderValue};
use crate::model::ids::Offset;
use crate::model::limits::{
    MAX_BODY_BYTES, MAX_CONTENT_BYTES, MAX_HEADER_VALUES, MAX_HEADERS_BYTES,
};
use crate::model::message::EpochSequence;
use crate::model::packed::{self, Attributes, Packed};
use crate::model::time::WallTime;
use crate::partition::PackedRange;
use crate::server::header_json;
use crate::server::kafka::error::{ErrorCode, KafkaResult};
use crate::shard::{copy_in_steps, yield_if_due};

const MAGIC: i8 = 2;
/// The length and the checksum each cover all that follows them.
const LENGTH_AT: usize = 8;
const COUNTED_FROM: usize = LENGTH_AT + 4;
const CHECKED_FROM: usize = 21;
const HEADER_BYTES: usize = 61;
const IS_TRANSACTIONAL_OR_CONTROL: i16 = 0x30;
/// A partition appends a batch in one step, which this bounds. It is more than fit in Kafka's own
/// default limit of 1 MiB, without compression.
const MAX_RECORDS: usize = 120_000;
const MIN_RECORD_BYTES: usize = 7;
/// How much is packed between two looks at the clock.
const STEP_BYTES: usize = 8 << 10;

pub struct RecordBatch<'a> {
    pub codec: Option<Codec>,
    pub sequence: Option<EpochSequence>,
    pub records: &'a [u8],
    pub count: usize,
    base_ms: i64,
}

impl<'a> RecordBatch<'a> {
    /// A produce request has exactly one batch for each partition.
    pub fn parse(bytes: &'a [u8]) -> KafkaResult<Self> {
        let it = &mut FieldReader::new(bytes, 0);
        let _base_offset = it.i64()?;
        let length = it.i32()?;
        let _leader_epoch = it.i32()?;
        let magic = it.i8()?;
        if magic != MAGIC {
            return Err(ErrorCode::UnsupportedForMessageFormat
                .with_message("records must be in the format of Kafka 0.11 and later"));
        }
        if usize::try_from(length) != Ok(bytes.len() - COUNTED_FROM) {
            return Err(
                Malformed("the length of a batch is not that of its partition's records").into(),
            );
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
        if attributes & IS_TRANSACTIONAL_OR_CONTROL != 0 {
            return Err(crate::server::kafka::error::no_transactions());
        }
        let codecs = [
            None,
            Some(Codec::Gzip),
            Some(Codec::Snappy),
            Some(Codec::Lz4),
            Some(Codec::Zstd),
        ];
        let codec = codecs.get(attributes as usize & 7).copied();
        let codec = codec.ok_or_else(|| {
            ErrorCode::UnsupportedCompressionType.with_message("use gzip, snappy, lz4 or zstd")
        })?;
        let sequence = match (producer.try_into(), epoch.try_into(), sequence.try_into()) {
            (Err(_), ..) => None,
            (Ok(producer), Ok(epoch), Ok(sequence)) => Some(EpochSequence {
                producer,
                epoch,
                sequence,
            }),
            _ => {
                return Err(ErrorCode::InvalidRecord
                    .with_message("a batch has a producer id, and no epoch or no sequence"));
            }
        };
        let count = usize::try_from(count).ok().filter(|count| *count > 0);
        let count =
            count.ok_or_else(|| ErrorCode::InvalidRecord.with_message("a batch has no records"))?;
        if codec.is_none() && count > it.rest().len() / MIN_RECORD_BYTES {
            return Err(Malformed("a batch has fewer records than it says").into());
        }
        if count > MAX_RECORDS {
            return Err(ErrorCode::MessageTooLarge.with_message(format!(
                "a batch has {count} records; the limit is {MAX_RECORDS}, so send fewer at once"
            )));
        }
        Ok(Self {
            codec,
            sequence,
            records: it.rest(),
            count,
            base_ms,
        })
    }

    /// An upper bound on the bytes that [`Self::pack`] writes for `records`.
    pub fn packed_bytes(&self, records: &[u8]) -> usize {
        // A record gains at most 24 bytes. A header takes at least 2, and gains at most 1.
        records.len() + records.len() / 2 + 24 * self.count.min(records.len() / MIN_RECORD_BYTES)
    }

    /// Converts this batch's decompressed `records` to packed messages.
    pub async fn pack(&self, records: &[u8], out: &mut Vec<u8>) -> KafkaResult<()> {
        let mut input = Reader(records);
        let mut headers = Vec::new();
        let mut checked_at = 0;
        for _ in 0..self.count {
            if out.len() - checked_at >= STEP_BYTES {
                checked_at = out.len();
                yield_if_due().await;
            }
            let record = &mut Reader(sized(&mut input)?.ok_or(Malformed("a record is null"))?);
            let _attributes = record.get::<u8>()?;
            let delta_ms = record.get::<i64>()?;
            let _offset_delta = record.get::<i64>()?;
            let key = sized(record)?;
            let value = sized(record)?;
            pack_headers(record, &mut headers)?;
            let sizes = [
                ("key", key, u16::MAX.into()),
                ("value", value, MAX_BODY_BYTES),
            ];
            if let Some((what, _, most)) = sizes
                .iter()
                .find(|(_, bytes, most)| bytes.is_some_and(|it| it.len() > *most))
            {
                return Err(ErrorCode::MessageTooLarge
                    .with_message(format!("a record's {what} is over {most} bytes")));
            }
            if headers.len() + value.map_or(0, <[u8]>::len) > MAX_CONTENT_BYTES {
                return Err(ErrorCode::MessageTooLarge
                    .with_message("a record's value and headers are over 16 MiB and 64 KiB"));
            }
            let timestamp = u64::try_from(self.base_ms.saturating_add(delta_ms))
                .ok()
                .map(WallTime::from_ms);
            let attributes = Attributes {
                timestamp,
                headers: (!headers.is_empty()).then_some(&headers),
                ..Attributes::default()
            };
            packed::put_head(key, &attributes, value, out);
            copy_in_steps(value.unwrap_or_default(), out).await;
        }
        if input.is_empty() {
            Ok(())
        } else {
            Err(Malformed("a batch has more records than it says").into())
        }
    }
}

#[inline]
fn sized<'a>(input: &mut Reader<'a>) -> Decoded<Option<&'a [u8]>> {
    usize::try_from(input.get::<i64>()?)
        .ok()
        .map(|length| input.take(length))
        .transpose()
}

/// A value that is valid UTF-8 becomes text, because clients of other protocols usually expect
/// text.
#[inline]
fn pack_headers(record: &mut Reader<'_>, out: &mut Vec<u8>) -> KafkaResult<()> {
    out.clear();
    let count = u64::try_from(record.get::<i64>()?)
        .map_err(|_| Malformed("a record has fewer than no headers"))?;
    if count > MAX_HEADER_VALUES as u64 {
        let cause = format!("a record has more than {MAX_HEADER_VALUES} headers");
        return Err(ErrorCode::MessageTooLarge.with_message(cause));
    }
    if count > 0 {
        count.put(out);
    }
    for _ in 0..count {
        let name = utf8(sized(record)?.ok_or(Malformed("a header has no name"))?)?;
        let value = sized(record)?;
        if out.len() + name.len() + value.map_or(0, <[u8]>::len) > MAX_HEADERS_BYTES {
            return Err(
                ErrorCode::MessageTooLarge.with_message("a record's headers are over 2 MiB")
            );
        }
        (
            name.to_owned(),
            value.map_or(HeaderValue::Null, HeaderValue::text_or_bytes),
        )
            .put(out);
    }
    if record.is_empty() {
        Ok(())
    } else {
        Err(Malformed("there are bytes after a record's headers").into())
    }
}

/// A record's timestamp in milliseconds. The default is the time when the message was stored.
pub fn timestamp(attributes: &Attributes<'_>, run: &PackedRange) -> i64 {
    attributes.event_time(run.wall_time).as_ms().cast_signed()
}

/// Writes a run as one batch, with no compression and no producer.
pub async fn put_batch(run: &PackedRange, out: &mut ResponseWriter) {
    let start = out.bytes.len();
    let mut record = Vec::new();
    let mut count = 0;
    let mut base_ms = None;
    let mut max_ms = 0;
    out.bytes.reserve(HEADER_BYTES + run.bytes.len());
    out.bytes.resize(start + HEADER_BYTES, 0);
    let mut checked_at = start;
    for message in Packed::split(&run.bytes) {
        if out.bytes.len() - checked_at >= STEP_BYTES {
            checked_at = out.bytes.len();
            yield_if_due().await;
        }
        let attributes = message.attributes().unwrap_or_default();
        let time_ms = timestamp(&attributes, run);
        count += 1;
        max_ms = time_ms.max(max_ms);
        record.clear();
        (
            0_u8,
            (
                time_ms - *base_ms.get_or_insert(time_ms),
                i64::from(count - 1),
            ),
        )
            .put(&mut record);
        put_sized(message.key(), &mut record);
        message
            .body()
            .map_or(-1, |body| body.len() as i64)
            .put(&mut record);
        let head_bytes = record.len();
        put_headers(message, &attributes, &mut record);
        let body = message.body().unwrap_or_default();
        ((record.len() + body.len()) as i64).put(&mut out.bytes);
        out.bytes.extend_from_slice(&record[..head_bytes]);
        copy_in_steps(body, &mut out.bytes).await;
        out.bytes.extend_from_slice(&record[head_bytes..]);
    }
    let header = BatchHeader {
        first: run.first,
        last_delta: count - 1,
        base_ms: base_ms.unwrap_or(0),
        max_ms,
        count,
    };
    put_header(&mut out.bytes[start..], header);
}

/// Writes an empty batch, as in a compacted log, so that a consumer skips offsets that have no
/// message.
pub fn put_gap(Range { start: first, end }: Range<Offset>, out: &mut ResponseWriter) {
    let start = out.bytes.len();
    out.bytes.resize(start + HEADER_BYTES, 0);
    // A consumer continues after the batch's last offset. If the gap is too wide for one batch, it
    // is enough to cover its end.
    let last_delta = i32::try_from(end - first - 1).unwrap_or(0);
    let first = Offset(end.0 - 1 - last_delta as u64);
    let header = BatchHeader {
        first,
        last_delta,
        base_ms: -1,
        max_ms: -1,
        count: 0,
    };
    put_header(&mut out.bytes[start..], header);
}

/// The fields of a batch's header that vary in a fetch response.
struct BatchHeader {
    first: Offset,
    last_delta: i32,
    base_ms: i64,
    max_ms: i64,
    count: i32,
}

fn put_header(batch: &mut [u8], header: BatchHeader) {
    let BatchHeader {
        first,
        last_delta,
        base_ms,
        max_ms,
        count,
    } = header;
    let mut head = ResponseWriter {
        bytes: Vec::with_capacity(HEADER_BYTES),
        version: 0,
    };
    head.i64(first.0.cast_signed())
        .i32(0)
        .i32(-1)
        .i8(MAGIC)
        .i32(0);
    head.i16(0)
        .i32(last_delta)
        .i64(base_ms)
        .i64(max_ms)
        .i64(-1)
        .i16(-1)
        .i32(-1)
        .i32(count);
    batch[..HEADER_BYTES].copy_from_slice(&head.bytes);
    seal(batch);
}

/// Fills in a batch's length and checksum.
pub fn seal(batch: &mut [u8]) {
    if let Some((head, checked)) = batch.split_first_chunk_mut::<CHECKED_FROM>() {
        head[LENGTH_AT..][..4]
            .copy_from_slice(&((CHECKED_FROM + checked.len() - COUNTED_FROM) as u32).to_be_bytes());
        head[CHECKED_FROM - 4..].copy_from_slice(&crc_fast::crc32_iscsi(checked).to_be_bytes());
    }
}

#[inline]
fn put_sized(bytes: Option<&[u8]>, out: &mut Vec<u8>) {
    bytes.map_or(-1, |bytes| bytes.len() as i64).put(out);
    out.extend_from_slice(bytes.unwrap_or_default());
}

#[inline]
fn put_headers(message: Packed<'_>, attributes: &Attributes<'_>, out: &mut Vec<u8>) {
    let mut headers = attributes.decode_headers();
    headers.extend(
        message
            .body_ref()
            .map(|reference| (BODY_REF.to_owned(), reference.into())),
    );
    (headers.len() as i64).put(out);
    for (name, value) in &headers {
        let json = || Cow::from(header_json::to_json(value).into_bytes());
        let value =
            (*value != HeaderValue::Null).then(|| value.as_bytes().map_or_else(json, Cow::from));
        put_sized(Some(name.as_bytes()), out);
        put_sized(value.as_deref(), out);
    }
}
