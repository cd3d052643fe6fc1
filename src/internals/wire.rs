//! The fuzz target for the native protocol's decoder.

use bytes::Bytes;

use crate::model::codec::Reader;
use crate::model::packed::Packed;
use crate::model::stored::StoredMessage;
use crate::wire::{self, Head, LENGTH_BYTES, Operation, Reply, Request};

/// Reads the input as a frame of each side, less its length. Returns whether either read it, and
/// panics on a bug.
pub fn frame(input: &[u8]) -> bool {
    let frame = Bytes::from([&(input.len() as u32).to_le_bytes(), input].concat());
    wire::frame_bytes(&frame[LENGTH_BYTES..]).ok();
    let request = decode::<Request>(&frame);
    let reply = decode::<Reply>(&frame);
    if let Some((Request::Publish { .. }, rest)) = &request {
        let mut input = Reader(rest);
        while let Ok(message) = Packed::parse(&mut input) {
            message.check().ok();
        }
    }
    if let Some((Request::Transact { .. } | Request::Route { .. }, rest)) = &request {
        wire::read_messages(rest).ok();
    }
    match &reply {
        Some((Reply::Deliver { topic, .. }, rest)) => {
            wire::read_leased(*topic, rest)
                .iter()
                .flatten()
                .for_each(|(_, message)| look_at(message));
        }
        Some((Reply::Page { topic, .. }, rest)) => wire::read_stored(*topic, rest)
            .iter()
            .flatten()
            .for_each(look_at),
        _ => {}
    }
    request.is_some() || reply.is_some()
}

/// What decodes must decode to the same after it is encoded again.
fn decode<T: Operation + PartialEq + std::fmt::Debug>(frame: &Bytes) -> Option<(T, Bytes)> {
    let Head {
        id,
        operation: Some(operation),
        rest_at,
    } = Head::<T>::parse(frame).ok()?
    else {
        return None;
    };
    let mut again = Vec::new();
    operation.put_frame(id, &mut again);
    assert_eq!(
        Head::<T>::parse(&again)
            .expect("it was just encoded")
            .operation
            .as_ref(),
        Some(&operation)
    );
    Some((operation, frame.slice(rest_at..)))
}

fn look_at(message: &StoredMessage) {
    _ = std::hint::black_box((
        message.to_message(),
        message.id(),
        message.published_at(),
        message.dead_letter(),
    ));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::model::property;

    #[test]
    fn mutated_frames_never_panic_the_decoder() {
        let message = b"\x12\0\0\0\x09\x01\0k\x03\0\0\0\x04\x01\x09abc";
        let seeds = [
            &b"\x01\x04\x00\x00\x01"[..],
            b"\x01\x08\x01\x07\x04\x00\x01\x01\x01\x00\x05\x09",
        ]
        .map(|head| [head, message].concat());
        // The small values are the protocol's tags.
        let byte = || prop_oneof![0..13_u8, any::<u8>()];
        let [first, second] = seeds.map(|seed| property::mutated(seed, 3, byte()));
        let inputs = prop_oneof![first, second];
        let decoded = property::count(50_000, inputs, |input| super::frame(&input));
        assert!(decoded > 25_000);
    }
}
