//! Messages in Kafka's record format, which the log keeps when they come compressed.
//!
//! Such a block has two forms. Its packed messages serve groups, so each is leased by itself. Its
//! [`CompressedRecords`] are what is written to disk, sent to other nodes and fetched.
//!
//! Invariant: expanding the compressed form gives the packed one. A publish and a load both use
//! [`RecordReader`].

mod compression;
mod reader;

use bytes::Bytes;

pub use self::compression::{Compression, add_snappy_block};
pub use self::reader::{MIN_RECORD_BYTES, RecordError, RecordReader, RecordTimes};
use crate::model::codec::{Decoded, Malformed, codec_struct};

/// A load expands a block in one step, so records that expand to more are stored expanded.
pub const MAX_EXPANDED_BYTES: usize = 4 << 20;

/// The records of one batch, whose offsets count from zero with no gap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CompressedRecords {
    pub compression: Compression,
    pub count: u32,
    pub times: RecordTimes,
    /// The latest timestamp.
    pub max_ms: i64,
    /// The version of its topic's schema that every record fits.
    pub schema_version: Option<u32>,
    pub bytes: Bytes,
}

impl CompressedRecords {
    /// The same messages in their packed form.
    pub fn expand(&self) -> Decoded<Bytes> {
        let records = (self.compression.expand(&self.bytes, MAX_EXPANDED_BYTES))
            .map_err(|_| Malformed("compressed messages cannot be decompressed"))?;
        let count = (self.count as usize).min(records.len() / MIN_RECORD_BYTES);
        let mut packed = Vec::with_capacity(RecordReader::packed_bytes(records.len(), count));
        let mut reader = RecordReader::new(&records, self.times).stamping(self.schema_version);
        let unreadable = |_| Malformed("compressed messages are not valid records");
        for _ in 0..self.count {
            let record = reader.pack_head(&mut packed).map_err(unreadable)?;
            packed.extend_from_slice(record.body);
        }
        reader.finish().map_err(unreadable)?;
        Ok(packed.into_boxed_slice().into())
    }
}

codec_struct!(CompressedRecords {
    compression,
    count,
    times,
    max_ms,
    schema_version,
    bytes
});
