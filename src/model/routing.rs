//! Which partition a message goes to.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::model::error::{Error, Result};
use crate::model::message::Message;

/// The partition that the producer chose, or else the hash of the ordering key, the dedupe key or
/// the producer id, so that a repeat goes to the same partition. Other messages go round-robin, by
/// `next_partition`.
#[inline]
pub fn partition_for(
    message: &Message,
    partitions: u32,
    next_partition: &AtomicU32,
) -> Result<u32> {
    let options = message.options.as_deref();
    match options.and_then(|options| options.partition) {
        Some(chosen) if chosen < partitions => return Ok(chosen),
        Some(chosen) => return Err(no_such_partition(chosen, partitions)),
        None if partitions == 1 => return Ok(0),
        None => {}
    }
    let dedupe_key = options.and_then(|options| options.dedupe_key.as_deref());
    let sequence = options.and_then(|options| options.sequence);
    Ok(match (message.key.as_deref().or(dedupe_key), sequence) {
        (Some(key), _) => partition_of_key(key, partitions),
        (None, Some(sequence)) => partition_of_key(&sequence.producer.to_le_bytes(), partitions),
        (None, None) => next_partition.fetch_add(1, Ordering::Relaxed) % partitions,
    })
}

#[inline]
pub fn partition_of_key(key: &[u8], partitions: u32) -> u32 {
    (murmur2(key) & 0x7fff_ffff) % partitions
}

pub fn no_such_partition(partition: u32, partitions: u32) -> Error {
    Error::invalid(format!(
        "there is no partition {partition}; the topic has partitions 0 to {}",
        partitions - 1
    ))
}

/// MurmurHash2 with Kafka's seed, so that a key lands where Kafka's Java client would put it.
fn murmur2(key: &[u8]) -> u32 {
    const MIX: u32 = 0x5bd1_e995;
    let (words, rest) = key.as_chunks();
    let mut hash = words
        .iter()
        .fold(0x9747_b28c ^ key.len() as u32, |hash, word| {
            let word = u32::from_le_bytes(*word).wrapping_mul(MIX);
            hash.wrapping_mul(MIX) ^ (word ^ word >> 24).wrapping_mul(MIX)
        });
    if !rest.is_empty() {
        hash = (hash
            ^ rest
                .iter()
                .rfold(0, |word, byte| word << 8 | u32::from(*byte)))
        .wrapping_mul(MIX);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MIX);
    hash ^ hash >> 15
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those that Apache Kafka publishes for its own hash, as Java's signed
    /// integers.
    #[test]
    fn keys_hash_as_they_do_in_kafka() {
        let hash = |key: &str| murmur2(key.as_bytes()).cast_signed();
        assert_eq!(
            ["21", "abc", "foobar"].map(hash),
            [-973_932_308, 479_470_107, -790_332_482]
        );
        assert_eq!(hash("a-little-bit-long-string"), -985_981_536);
        assert_eq!(hash("a-little-bit-longer-string"), -1_486_304_829);
    }

    #[test]
    fn a_negative_hash_loses_its_sign_bit_as_it_does_in_kafka() {
        assert_eq!(
            partition_for(
                &Message::null().ordering_key("foobar"),
                50,
                &AtomicU32::new(0)
            ),
            Ok(16)
        );
    }
}
