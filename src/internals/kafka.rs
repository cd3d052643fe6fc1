//! The fuzz targets for Kafka's requests and record batches.

use crate::model::codec::Reader;
use crate::model::ids::Offset;
use crate::model::packed::Packed;
use crate::model::time::WallTime;
use crate::partition::PackedRange;
use crate::server::kafka::wire::fields::ResponseWriter;
use crate::server::kafka::wire::records::{RecordBatch, put_batch, seal};
use crate::server::kafka::wire::request::{RequestHeader, subscribed_topics};

const MAX_EXPANDED_BYTES: usize = 1 << 20;

/// Reads the input as a request, with no length before it. Returns whether it is one, and panics on
/// a bug.
pub fn request(input: &[u8]) -> bool {
    drop(subscribed_topics(input));
    RequestHeader::parse(input)
        .is_ok_and(|head| head.api().is_some_and(|api| head.request(api).is_ok()))
}

/// Reads the input as a batch, once its length and checksum have been put right. Returns whether it
/// is one.
pub fn batch(input: &[u8]) -> bool {
    let mut sealed = input.to_vec();
    let mut fetched = ResponseWriter {
        bytes: Vec::new(),
        version: 0,
    };
    seal(&mut sealed);
    drop(pack(input));
    let Some(packed) = pack(&sealed) else {
        return false;
    };
    let mut messages = Reader(&packed);
    while !messages.is_empty() {
        Packed::parse(&mut messages).expect("what is packed is valid");
    }
    crate::blocking::block_on(put_batch(
        &PackedRange {
            first: Offset::ZERO,
            wall_time: WallTime(0),
            bytes: packed.clone().into(),
        },
        &mut fetched,
    ));
    let again = pack(&fetched.bytes).expect("what is fetched can be produced");
    let parts = |packed| {
        Vec::from_iter(
            Packed::split(packed)
                .map(|it| (it.key(), it.body(), it.attributes().map(|it| it.headers))),
        )
    };
    assert_eq!(parts(&packed), parts(&again));
    true
}

fn pack(bytes: &[u8]) -> Option<Vec<u8>> {
    let batch = RecordBatch::parse(bytes).ok()?;
    let mut expanded = Vec::new();
    let mut packed = Vec::new();
    let mut decompressor = batch
        .codec
        .map(|codec| codec.decompressor(batch.records))
        .transpose()
        .ok()?;
    while let Some(more) = &mut decompressor {
        (expanded.len() + more.step_bytes().ok()? <= MAX_EXPANDED_BYTES).then_some(())?;
        if !crate::blocking::block_on(more.step(&mut expanded)).ok()? {
            break;
        }
    }
    let records = if batch.codec.is_some() {
        &expanded
    } else {
        batch.records
    };
    crate::blocking::block_on(batch.pack(records, &mut packed)).ok()?;
    assert!(
        packed.len() <= batch.packed_bytes(records),
        "it takes no more than was charged"
    );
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
    }
}
