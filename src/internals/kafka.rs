//! The fuzz targets for Kafka's requests, record batches and SCRAM messages.

use bytes::Bytes;

use crate::blocking::block_on;
use crate::model::codec::Reader;
use crate::model::ids::Offset;
use crate::model::packed::Packed;
use crate::model::time::WallTime;
use crate::partition::PackedRange;
use crate::records::{CompressedRecords, RecordReader, RecordTimes};
use crate::server::kafka::scram::ClientFirst;
use crate::server::kafka::wire::batch::{RecordBatch, RecordRules, seal};
use crate::server::kafka::wire::record_writer::{RecordWriter, WriterOptions};
use crate::server::kafka::wire::request::{RequestHeader, subscribed_topics};
use crate::server::users::scram::{Keys, Mechanism};

/// It stays within what is fetched as one batch.
const MAX_EXPANDED_BYTES: usize = 32 << 10;

/// Reads the input as a request, with no length before it. Returns whether it is one, and panics on
/// a bug.
pub fn request(input: &[u8]) -> bool {
    drop(subscribed_topics(input));
    RequestHeader::parse(input)
        .is_ok_and(|head| head.api.is_some_and(|api| head.request(api).is_ok()))
}

/// Reads the input as a client's two SCRAM messages, on a line each. Returns whether the first is
/// valid.
pub fn scram(input: &[u8]) -> bool {
    let mut lines = input.splitn(2, |it| *it == b'\n');
    let Some(first) = lines.next().and_then(ClientFirst::parse) else {
        return false;
    };
    let (challenge, _) = first.challenge(Mechanism::Sha256);
    let keys = Keys {
        stored: vec![0; 32],
        server: vec![0; 32],
    };
    assert_eq!(
        challenge.check(lines.next().unwrap_or_default(), &keys),
        None
    );
    true
}

/// Reads the input as a batch, once its length and checksum have been put right. Returns whether it
/// is one.
pub fn batch(input: &[u8]) -> bool {
    let mut sealed = input.to_vec();
    seal(&mut sealed);
    drop(pack(input));
    let Some(packed) = pack(&sealed) else {
        return false;
    };
    let mut messages = Reader(&packed);
    while !messages.is_empty() {
        Packed::parse(&mut messages).expect("what is packed is valid");
    }
    let mut fetched = Vec::new();
    let options = WriterOptions {
        max_bytes: MAX_EXPANDED_BYTES - 1024,
        is_first: false,
        is_append_time: false,
    };
    let mut writer = RecordWriter::new(&mut fetched, options);
    let is_whole = block_on(writer.put(&PackedRange {
        first: Offset::ZERO,
        wall_time: WallTime(0),
        bytes: packed.clone().into(),
        compressed: None,
    }));
    writer.finish();
    assert!(fetched.len() <= MAX_EXPANDED_BYTES - 1024);
    let parts = |packed| {
        Vec::from_iter(Packed::split(packed).map(|it| {
            (
                it.key(),
                it.body(),
                it.attributes().and_then(|it| it.headers),
            )
        }))
    };
    let again = is_whole.then(|| pack(&fetched).expect("what is fetched can be produced"));
    assert!(
        again
            .as_ref()
            .is_none_or(|again| parts(&packed) == parts(again))
    );
    true
}

fn pack(bytes: &[u8]) -> Option<Vec<u8>> {
    let batch = RecordBatch::parse(bytes).ok()?;
    let expanded = batch
        .compression
        .map(|it| it.expand(batch.records, MAX_EXPANDED_BYTES));
    let expanded = expanded.transpose().ok()?;
    let records = expanded.as_deref().unwrap_or(batch.records);
    let rules = RecordRules {
        times: RecordTimes {
            base_ms: batch.base_ms,
            is_append_time: false,
        },
        allowed_ms: 0..=i64::MAX,
        needs_key: false,
    };
    let mut packed = Vec::new();
    let summary = block_on(batch.pack(records, &rules, &mut packed)).ok()?;
    let charged = RecordReader::packed_bytes(records.len(), batch.count);
    assert!(packed.len() <= charged, "it takes no more than was charged");
    if let Some(compression) = batch.compression {
        let stored = CompressedRecords {
            compression,
            count: batch.count as u32,
            times: rules.times,
            max_ms: summary.max_ms,
            schema_version: None,
            bytes: Bytes::copy_from_slice(batch.records),
        };
        assert!(
            stored.expand().is_ok_and(|it| it == packed),
            "a load gives the same"
        );
    }
    Some(packed)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::model::property;

    /// Mutates each seed of a fuzz target, and returns how many of the results still parse.
    fn count_parsed(target: &str, parse: fn(&[u8]) -> bool) -> usize {
        let mut read = 0;
        let mut seeds = Vec::from_iter(
            std::fs::read_dir(format!("fuzz/seeds/{target}"))
                .unwrap()
                .map(|it| it.unwrap().path()),
        );
        seeds.sort();
        for path in seeds {
            let seed = std::fs::read(&path).unwrap();
            assert!(parse(&seed), "{path:?}");
            let inputs = property::mutated(seed, 3, any::<u8>());
            read += property::count(400, inputs, |input| parse(&input));
        }
        read
    }

    #[test]
    fn mutated_requests_and_batches_never_panic_the_parsers() {
        assert!((100..1500).contains(&count_parsed("kafka_request", super::request)));
        assert!((100..2200).contains(&count_parsed("kafka_batch", super::batch)));
        assert!((100..400).contains(&count_parsed("kafka_scram", super::scram)));
    }
}
