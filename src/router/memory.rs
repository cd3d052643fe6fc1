//! Estimates of the memory that exchanges and bindings take.

use super::matching;
use crate::model::exchange::{Binding, ExchangeConfig, ExchangeKind, HeaderTest};
use crate::model::limits::labels_bytes;

const EXCHANGE_BYTES: usize = 1024;
const BINDING_BYTES: usize = 1024;
/// A node of the trie. Bindings that share one are each charged for it.
const STEP_BYTES: usize = 384;
const HEADER_BYTES: usize = 320;

pub fn exchange_bytes(config: &ExchangeConfig) -> usize {
    EXCHANGE_BYTES + labels_bytes(&config.labels)
}

/// Its text is kept in the binding, and again in the trie.
pub fn binding_bytes(kind: ExchangeKind, binding: &Binding) -> usize {
    let steps: usize = matching::paths(kind, binding).iter().map(Vec::len).sum();
    let header_bytes = |(name, test): (&String, &HeaderTest)| match test {
        HeaderTest::Text(text) => HEADER_BYTES + 2 * (name.len() + text.len()),
        _ => HEADER_BYTES + 2 * name.len(),
    };
    let headers: usize = binding.headers.iter().map(header_bytes).sum();
    BINDING_BYTES + steps * STEP_BYTES + 2 * binding.key.len() + headers
}
