//! The fuzz target for the decoder of the protocol between a cluster's nodes.

/// Reads the input as each kind of frame. Returns whether any read it, and panics on a bug.
pub fn frame(input: &[u8]) -> bool {
    crate::cluster::peer::decode_any(input)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use proptest::prelude::*;

    use crate::model::property;

    /// The seeds are frames from a simulated cluster. An ignored test there writes them.
    #[test]
    fn mutated_frames_never_panic_the_decoder() {
        let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds/peer");
        let mut decoded = 0;
        for entry in std::fs::read_dir(seeds).unwrap() {
            let seed = std::fs::read(entry.unwrap().path()).unwrap();
            assert!(super::frame(&seed), "the seeds are of an older format");
            // The small values are the protocol's tags.
            let inputs = property::mutated(seed, 2, prop_oneof![0..7_u8, any::<u8>()]);
            decoded += property::count(1000, inputs, |input| super::frame(&input));
        }
        assert!(decoded > 1000);
    }
}
