//! Reads the records of a batch, and packs each as a message.
//!
//! ```text
//! length | attributes: u8 | time delta | offset delta | key | value | count of headers | headers
//! ```
//!
//! Numbers are zigzag varints, as the engine's `i64` is. A length of -1 stands for null.

use crate::model::codec::{Codec, Decoded, Malformed, Reader, codec_struct, utf8};
use crate::model::header::HeaderValue;
use crate::model::limits::{
    MAX_BODY_BYTES, MAX_CONTENT_BYTES, MAX_HEADER_VALUES, MAX_HEADERS_BYTES,
};
use crate::model::packed::{self, Attributes};
use crate::model::time::WallTime;

pub const MIN_RECORD_BYTES: usize = 7;

/// Where a batch's timestamps come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordTimes {
    pub base_ms: i64,
    /// If so, the broker has set `base_ms`, and it is every record's time.
    pub is_append_time: bool,
}

#[derive(Debug)]
pub enum RecordError {
    Malformed(Malformed),
    TooLarge(&'static str),
}

/// A record that has been packed, apart from its body.
pub struct Record<'a> {
    /// The caller adds this to the packed bytes.
    pub body: &'a [u8],
    pub has_key: bool,
    /// It is negative if the record has no timestamp.
    pub time_ms: i64,
    pub offset_delta: i64,
}

pub struct RecordReader<'a> {
    input: Reader<'a>,
    times: RecordTimes,
    schema_version: Option<u32>,
    headers: Vec<u8>,
}

impl From<Malformed> for RecordError {
    fn from(what: Malformed) -> Self {
        Self::Malformed(what)
    }
}

impl<'a> RecordReader<'a> {
    pub fn new(records: &'a [u8], times: RecordTimes) -> Self {
        Self {
            input: Reader(records),
            times,
            schema_version: None,
            headers: Vec::new(),
        }
    }

    pub fn stamping(self, schema_version: Option<u32>) -> Self {
        Self {
            schema_version,
            ..self
        }
    }

    /// An upper bound on what `count` records of `bytes` in all take when packed.
    pub fn packed_bytes(bytes: usize, count: usize) -> usize {
        // A record gains at most 32 bytes. A header takes at least 2, and gains at most 1.
        bytes + bytes / 2 + 32 * count.min(bytes / MIN_RECORD_BYTES)
    }

    /// Packs all of the next record but its body, which may be large enough to be copied in steps.
    #[inline]
    pub fn pack_head(&mut self, out: &mut Vec<u8>) -> Result<Record<'a>, RecordError> {
        let record = &mut Reader(sized(&mut self.input)?.ok_or(Malformed("a record is null"))?);
        let _attributes = record.get::<u8>()?;
        let delta_ms = record.get::<i64>()?;
        let offset_delta = record.get::<i64>()?;
        let key = sized(record)?;
        let value = sized(record)?;
        pack_headers(record, &mut self.headers)?;
        let body = value.unwrap_or_default();
        if key.is_some_and(|it| it.len() > u16::MAX.into()) {
            return Err(RecordError::TooLarge("a record's key is over 65535 bytes"));
        }
        if body.len() > MAX_BODY_BYTES {
            return Err(RecordError::TooLarge("a record's value is over 16 MiB"));
        }
        if self.headers.len() + body.len() > MAX_CONTENT_BYTES {
            let cause = "a record's value and headers are over 16 MiB and 64 KiB";
            return Err(RecordError::TooLarge(cause));
        }
        let time_ms = match self.times.is_append_time {
            true => self.times.base_ms,
            false => self.times.base_ms.saturating_add(delta_ms),
        };
        let attributes = Attributes {
            timestamp: u64::try_from(time_ms).ok().map(WallTime::from_ms),
            headers: (!self.headers.is_empty()).then_some(&self.headers),
            schema_version: self.schema_version,
            ..Attributes::default()
        };
        packed::put_head(key, &attributes, value, out);
        Ok(Record {
            body,
            has_key: key.is_some(),
            time_ms,
            offset_delta,
        })
    }

    pub fn finish(self) -> Result<(), RecordError> {
        match self.input.is_empty() {
            true => Ok(()),
            false => Err(Malformed("a batch has more records than its header declares").into()),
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
fn pack_headers(record: &mut Reader<'_>, out: &mut Vec<u8>) -> Result<(), RecordError> {
    out.clear();
    let count = u64::try_from(record.get::<i64>()?)
        .map_err(|_| Malformed("a record has a negative number of headers"))?;
    if count > MAX_HEADER_VALUES as u64 {
        return Err(RecordError::TooLarge(
            "a record has more than 131072 headers",
        ));
    }
    if count > 0 {
        count.put(out);
    }
    for _ in 0..count {
        let name = utf8(sized(record)?.ok_or(Malformed("a header has no name"))?)?;
        let value = sized(record)?;
        if out.len() + name.len() + value.map_or(0, <[u8]>::len) > MAX_HEADERS_BYTES {
            return Err(RecordError::TooLarge("a record's headers are over 2 MiB"));
        }
        let value = value.map_or(HeaderValue::Null, HeaderValue::text_or_bytes);
        (name.to_owned(), value).put(out);
    }
    match record.is_empty() {
        true => Ok(()),
        false => Err(Malformed("there is unexpected data after a record's headers").into()),
    }
}

codec_struct!(RecordTimes {
    base_ms,
    is_append_time
});
