//! The fuzz target for SQS's query protocol.

use serde_json::Value;

use crate::server::sqs::read_query;

/// Reads the input as a form. Returns whether it is a request, and panics on a bug.
pub fn query(input: &[u8]) -> bool {
    let Ok((_, json)) = read_query(b"Action=SendMessageBatch", input) else {
        return false;
    };
    assert!(
        serde_json::from_slice::<Value>(&json).is_ok_and(|it| it.is_object()),
        "a form becomes a JSON object"
    );
    assert!(
        json.len() <= 64 + 16 * input.len(),
        "a form grows only so much"
    );
    true
}

#[cfg(test)]
mod tests {
    #[test]
    fn mutated_forms_never_panic_the_parser() {
        let (seed, mut rng, mut read) = (
            include_bytes!("../../fuzz/seeds/sqs_query/batch"),
            fastrand::Rng::with_seed(1),
            0,
        );
        for _ in 0..3000 {
            let mut input = seed.to_vec();
            for _ in 0..rng.usize(1..6) {
                input[rng.usize(..seed.len())] = if rng.bool() {
                    b"&=.%+019"[rng.usize(..8)]
                } else {
                    rng.u8(..0x88)
                };
            }
            read += usize::from(super::query(&input));
        }
        assert!((500..2900).contains(&read), "{read}");
    }
}
