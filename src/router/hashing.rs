//! Chooses the target of a consistent-hash exchange, by weighted rendezvous hashing.
//!
//! Each binding scores the message by a hash of it and of the binding's target, and the best score
//! wins. So the choice does not depend on the order of the bindings, and a target that comes or goes
//! changes it only for the messages that it wins.
//!
//! Invariant: the hash never changes, or an upgrade would move keys to other queues.

use std::hash::Hasher;
use std::sync::Arc;

use siphasher::sip::SipHasher13;

use super::ExchangeState;
use super::trie::Trie;
use crate::model::codec::Codec;
use crate::model::exchange::{Binding, BindingTarget};
use crate::model::header::Header;

/// Each step scores one binding.
pub struct HashMatcher<'a> {
    message_hash: u64,
    trie: &'a Trie,
    bindings: Box<dyn Iterator<Item = &'a Arc<Binding>> + Send + 'a>,
    best: Option<(f64, &'a BindingTarget)>,
}

/// The one step of a binding's path in the trie.
pub fn step_of(target: &BindingTarget) -> Vec<u8> {
    let is_exchange = matches!(target, BindingTarget::Exchange(_));
    [&[is_exchange.into()], target.name().as_bytes()].concat()
}

impl<'a> HashMatcher<'a> {
    pub fn new(exchange: &'a ExchangeState, key: &str, headers: &[Header]) -> Self {
        Self {
            message_hash: match &exchange.config.hash_header {
                None => SipHasher13::new().hash(key.as_bytes()),
                Some(name) => hash_header(name, headers),
            },
            trie: &exchange.trie,
            bindings: Box::new(exchange.bindings.iter()),
            best: None,
        }
    }

    fn score(&self, binding: &Binding) -> f64 {
        let mut hasher = SipHasher13::new_with_keys(self.message_hash, 0);
        hasher.write(binding.target.name().as_bytes());
        // Evenly spread between 0 and 1, and never either.
        let fraction = ((hasher.finish() >> 12) as f64 + 0.5) / (1_u64 << 52) as f64;
        binding.weight().map_or(0.0, |it| f64::from(it.get())) / -fraction.ln()
    }
}

/// Messages that lack the header all go to one target.
fn hash_header(name: &str, headers: &[Header]) -> u64 {
    let Some((_, value)) = headers.iter().find(|(it, _)| it == name) else {
        return 0;
    };
    let mut encoded = Vec::new();
    let bytes = value.as_bytes().unwrap_or_else(|| {
        value.put(&mut encoded);
        &encoded
    });
    SipHasher13::new().hash(bytes)
}

impl<'a> Iterator for HashMatcher<'a> {
    type Item = Option<&'a Trie>;

    fn next(&mut self) -> Option<Self::Item> {
        let Some(binding) = self.bindings.next() else {
            let (_, target) = self.best.take()?;
            return Some(self.trie.exact(&step_of(target)));
        };
        let score = self.score(binding);
        if self.best.is_none_or(|(best, _)| score > best) {
            self.best = Some((score, &binding.target));
        }
        Some(None)
    }
}
