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
    use proptest::prelude::*;

    use crate::model::property;

    #[test]
    fn mutated_forms_never_panic_the_parser() {
        let seed = include_bytes!("../../fuzz/seeds/sqs_query/batch");
        let byte = prop_oneof![proptest::sample::select(b"&=.%+019"), 0..0x88_u8];
        let inputs = property::mutated(seed.to_vec(), 5, byte);
        let read = property::count(3000, inputs, |input| super::query(&input));
        assert!((500..2900).contains(&read), "{read}");
    }
}
