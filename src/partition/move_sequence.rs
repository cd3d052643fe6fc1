//! The number of a dead-letter move, by which its target recognises a repeat.
//!
//! Invariant: every move of one start of the broker is numbered above every move of the earlier
//! starts, even those that a crash erased from the source's journal.

use crate::model::codec::{Codec, Decoded, Malformed, Reader};
use crate::model::ids::Epoch;

/// A sequence is stored as the one varint `epoch << SERIAL_BITS | serial`, of up to 76 bits.
const SERIAL_BITS: u32 = 44;
const STORED_BITS: u32 = SERIAL_BITS + u32::BITS;

/// The default is below every real sequence.
// Packed into 12 bytes, so that it does not make the state of every delivery larger.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(Rust, packed(4))]
pub struct MoveSequence {
    epoch: Epoch,
    serial: u64,
}

impl MoveSequence {
    /// `serial` counts a partition's moves since the start, from 1.
    pub fn new(epoch: Epoch, serial: u64) -> Self {
        assert!(
            serial < 1 << SERIAL_BITS,
            "a partition has run out of move numbers; restart the broker"
        );
        Self { epoch, serial }
    }
}

impl Codec for MoveSequence {
    fn put(&self, out: &mut Vec<u8>) {
        let mut rest = u128::from(self.epoch.0) << SERIAL_BITS | u128::from(self.serial);
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        const TOO_LARGE: Malformed = Malformed("a move's number is too large");
        let mut stored = 0;
        for shift in (0..STORED_BITS).step_by(7) {
            let byte: u8 = input.get()?;
            stored |= u128::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                let epoch = u32::try_from(stored >> SERIAL_BITS).map_err(|_| TOO_LARGE)?;
                return Ok(Self::new(Epoch(epoch), stored as u64 % (1 << SERIAL_BITS)));
            }
        }
        Err(TOO_LARGE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(value: impl Codec) -> Vec<u8> {
        let mut bytes = Vec::new();
        value.put(&mut bytes);
        bytes
    }

    #[test]
    fn numbers_of_format_1_keep_their_bytes_and_their_meaning() {
        let stored = encode(7_u64 << 44 | 300);
        let sequence = MoveSequence::new(Epoch(7), 300);
        assert_eq!(Reader(&stored).get(), Ok(sequence));
        assert_eq!(encode(sequence), stored);
    }

    #[test]
    fn largest_sequence_is_read_back_and_a_larger_number_is_refused() {
        let largest = MoveSequence::new(Epoch(u32::MAX), (1 << SERIAL_BITS) - 1);
        let mut stored = encode(largest);
        assert_eq!(Reader(&stored).get(), Ok(largest));
        *stored.last_mut().unwrap() += 1;
        assert!(Reader(&stored).get::<MoveSequence>().is_err());
        assert!(Reader(&[0xff; 20]).get::<MoveSequence>().is_err());
    }
}
