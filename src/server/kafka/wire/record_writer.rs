//! Writes one partition's messages into a fetch response, as record batches.
//!
//! Compressed messages go out as they came. Packed ones share a batch even across gaps, so that a
//! compacted log does not cost a header for each.
//!
//! Invariant: it writes no more than its limit, except for the first record or compressed batch of a
//! whole response. Without that exception, a large message would block its consumer for ever.

use std::borrow::Cow;
use std::ops::Range;

use super::batch::{BatchHeader, HEADER_BYTES};
use crate::model::codec::Codec;
use crate::model::header::{BODY_REF, HeaderValue};
use crate::model::ids::Offset;
use crate::model::packed::{Attributes, Packed};
use crate::partition::PackedRange;
use crate::records::{CompressedRecords, RecordTimes};
use crate::server::header_json;
use crate::shard::{copy_in_steps, yield_if_due};

/// A batch's checksum is taken in one step, so a batch ends once it is this long.
const BATCH_BYTES: usize = 128 << 10;
/// How much is written between two looks at the clock.
const STEP_BYTES: usize = 8 << 10;

pub struct RecordWriter<'a> {
    out: &'a mut Vec<u8>,
    /// The length that `out` may reach.
    end: usize,
    may_exceed: bool,
    is_append_time: bool,
    /// The batch that is being written, and where it starts.
    open: Option<(BatchHeader, usize)>,
    record: Vec<u8>,
    count: usize,
}

pub struct WriterOptions {
    pub max_bytes: usize,
    /// Whether the response has no record yet.
    pub is_first: bool,
    /// Whether the topic's timestamps are the broker's.
    pub is_append_time: bool,
}

impl<'a> RecordWriter<'a> {
    pub fn new(out: &'a mut Vec<u8>, options: WriterOptions) -> Self {
        Self {
            end: out.len() + options.max_bytes,
            out,
            may_exceed: options.is_first,
            is_append_time: options.is_append_time,
            open: None,
            record: Vec::new(),
            count: 0,
        }
    }

    fn take_room(&mut self, bytes: usize) -> bool {
        std::mem::take(&mut self.may_exceed) || self.out.len() + bytes <= self.end
    }

    /// Returns whether all of it fitted.
    pub async fn put(&mut self, run: &PackedRange) -> bool {
        if let Some(compressed) = &run.compressed {
            return self.put_compressed(run.first, compressed).await;
        }
        self.out.reserve(HEADER_BYTES + run.bytes.len());
        let mut checked_at = self.out.len();
        for (offset, message) in (run.first.0..).map(Offset).zip(Packed::split(&run.bytes)) {
            if self.out.len() - checked_at >= STEP_BYTES {
                checked_at = self.out.len();
                yield_if_due().await;
            }
            let attributes = message.attributes().unwrap_or_default();
            let time_ms = attributes.event_time(run.wall_time).as_ms().cast_signed();
            let Some(head_bytes) = self.begin_record(offset, time_ms, message, &attributes) else {
                return false;
            };
            copy_in_steps(message.body().unwrap_or_default(), self.out).await;
            self.out.extend_from_slice(&self.record[head_bytes..]);
        }
        true
    }

    /// Writes all that comes before the body. Returns where in `self.record` the rest begins, unless
    /// the record does not fit.
    #[inline]
    fn begin_record(
        &mut self,
        offset: Offset,
        time_ms: i64,
        message: Packed<'_>,
        attributes: &Attributes<'_>,
    ) -> Option<usize> {
        if let Some((header, start)) = &self.open
            && (self.out.len() - start >= BATCH_BYTES
                || offset - header.first > i32::MAX as u64
                || (self.is_append_time && time_ms != header.times.base_ms))
        {
            self.end_batch();
        }
        let base = self
            .open
            .as_ref()
            .map(|(it, _)| (it.first, it.times.base_ms));
        let (first, base_ms) = base.unwrap_or((offset, time_ms));
        let record = &mut self.record;
        record.clear();
        record.push(0);
        (time_ms - base_ms).put(record);
        (offset - first).cast_signed().put(record);
        put_sized(message.key(), record);
        message
            .body()
            .map_or(-1, |body| body.len() as i64)
            .put(record);
        let head_bytes = record.len();
        put_headers(message, attributes, record);
        let length = record.len() + message.body().map_or(0, <[u8]>::len);
        let length_bytes = (2 * length).ilog2() as usize / 7 + 1;
        let header_bytes = if base.is_none() { HEADER_BYTES } else { 0 };
        if !self.take_room(header_bytes + length_bytes + length) {
            return None;
        }
        let (header, _) = self.open.get_or_insert_with(|| {
            let times = RecordTimes {
                base_ms,
                is_append_time: self.is_append_time,
            };
            (BatchHeader::empty(offset, times), add_header_room(self.out))
        });
        header.last_delta = (offset - first) as i32;
        header.max_ms = header.max_ms.max(time_ms);
        header.count += 1;
        self.count += 1;
        (length as i64).put(self.out);
        self.out.extend_from_slice(&self.record[..head_bytes]);
        Some(head_bytes)
    }

    async fn put_compressed(&mut self, first: Offset, records: &CompressedRecords) -> bool {
        self.end_batch();
        if !self.take_room(HEADER_BYTES + records.bytes.len()) {
            return false;
        }
        let header = BatchHeader {
            first,
            last_delta: records.count.cast_signed() - 1,
            compression: Some(records.compression),
            times: records.times,
            max_ms: records.max_ms,
            count: records.count.cast_signed(),
        };
        self.open = Some((header, add_header_room(self.out)));
        self.count += records.count as usize;
        copy_in_steps(&records.bytes, self.out).await;
        self.end_batch();
        true
    }

    /// Writes an empty batch, as Kafka does in a compacted log, so that a consumer skips offsets that
    /// have no message.
    pub fn put_gap(&mut self, Range { start: first, end }: Range<Offset>) {
        // A consumer continues after the batch's last offset. If the gap is too wide for one batch,
        // it is enough to cover its end.
        let last_delta = i32::try_from(end - first - 1).unwrap_or(0);
        let times = RecordTimes {
            base_ms: -1,
            is_append_time: false,
        };
        let header = BatchHeader {
            last_delta,
            ..BatchHeader::empty(Offset(end.0 - 1 - last_delta as u64), times)
        };
        self.end_batch();
        self.open = Some((header, add_header_room(self.out)));
    }

    fn end_batch(&mut self) {
        if let Some((header, start)) = self.open.take() {
            header.put(&mut self.out[start..]);
        }
    }

    /// Returns how many records it has written.
    pub fn finish(mut self) -> usize {
        self.end_batch();
        self.count
    }
}

impl BatchHeader {
    fn empty(first: Offset, times: RecordTimes) -> Self {
        Self {
            first,
            last_delta: 0,
            compression: None,
            times,
            max_ms: -1,
            count: 0,
        }
    }
}

/// Returns where it starts.
fn add_header_room(out: &mut Vec<u8>) -> usize {
    let start = out.len();
    out.resize(start + HEADER_BYTES, 0);
    start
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
