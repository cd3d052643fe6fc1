//! The fuzz target for AMQP's frames.

use bytes::Bytes;

use crate::model::gather::Gather;
use crate::server::amqp::content::{Outgoing, pack, to_message};
use crate::server::amqp::wire::frame::{Frame, Framer, Kind, MAX_BYTES};
use crate::server::amqp::wire::method::Method;
use crate::server::amqp::wire::properties::{Properties, split_header};

/// Reads the input as what a client sends. Returns how many frames were valid, and panics on a bug.
pub fn frames(input: &[u8]) -> usize {
    let mut input = Bytes::copy_from_slice(input);
    let frames = std::iter::from_fn(|| Frame::split(&mut input, MAX_BYTES).ok()?);
    let is_valid = |frame: &Frame| match frame.kind {
        Kind::Method => Method::parse(&frame.payload).is_ok(),
        Kind::Header => deliver(&frame.payload).is_some_and(|delivered| {
            assert_eq!(
                deliver(&delivered).as_ref(),
                Some(&delivered),
                "what is delivered can be published unchanged"
            );
            true
        }),
        Kind::Body | Kind::Heartbeat => true,
    };
    frames.filter(is_valid).count()
}

/// The content header that a consumer would get.
fn deliver(header: &[u8]) -> Option<Bytes> {
    let list = split_header(header).ok()?.1;
    let mut out = Gather::default();
    let (message, _) = to_message(&Properties::parse(list).ok()?, list, Bytes::new()).ok()?;
    let framer = Framer {
        channel: 1,
        max_bytes: MAX_BYTES,
    };
    let packed = crate::blocking::block_on(pack(&message)).ok()?;
    Outgoing::of(&packed).put_content(framer, &mut out);
    Some(
        Frame::split(&mut out.to_vec().into(), usize::MAX)
            .ok()
            .flatten()
            .expect("a whole frame is written")
            .payload,
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::model::property;

    #[test]
    fn mutated_frames_never_panic_the_parser() {
        let seed = include_bytes!("../../fuzz/seeds/amqp/session");
        let whole = super::frames(seed);
        assert_eq!(whole, 9);
        let inputs = property::mutated(seed.to_vec(), 3, any::<u8>());
        let broken = property::count(5000, inputs, |input| super::frames(&input) < whole);
        assert!((1000..4900).contains(&broken), "{broken}");
    }
}
