//! The search for the topics that one message reaches, through any number of exchanges.
//!
//! Its cost depends on the bindings, and has no bound. So it is done in steps, and a shard does
//! other work between them.
//!
//! Invariant: no exchange is entered twice, so a cycle of exchanges ends.

use std::collections::BTreeSet;
use std::sync::Arc;

use smallvec::SmallVec;

use super::matching::Matcher;
use super::trie::TargetsIter;
use super::{ExchangeState, Exchanges};
use crate::model::exchange::BindingTarget;
use crate::model::header::Header;
use crate::model::policy::Named;

type NamedExchange<'a> = (&'a Arc<str>, &'a ExchangeState);

pub struct RouteSearch<'a, 'm> {
    exchanges: &'a Exchanges,
    first: &'m str,
    key: &'m str,
    /// More routing keys. An exchange uses its alternate only if none of the keys matches.
    other_keys: &'m [String],
    headers: &'m [Header],
    current: &'a ExchangeState,
    /// How many of the other keys the current exchange has been given.
    keys_tried: usize,
    matcher: Matcher<'a, 'm>,
    /// The current exchange, until one of its bindings has matched.
    unmatched: Option<NamedExchange<'a>>,
    /// They may give an exchange its alternate.
    policies: Option<&'a Named>,
    /// What is left of the node that the matcher last reached.
    targets: Option<TargetsIter<'a>>,
    /// The exchanges that have been entered, and are not searched yet.
    ahead: SmallVec<[NamedExchange<'a>; 4]>,
    entered: BTreeSet<&'a str>,
    topics: BTreeSet<&'a str>,
}

impl<'a, 'm> RouteSearch<'a, 'm> {
    /// `None` if there is no exchange named `first`.
    pub(super) fn new(
        exchanges: &'a Exchanges,
        first: &'m str,
        key: &'m str,
        headers: &'m [Header],
    ) -> Option<Self> {
        let (name, exchange) = exchanges.get_key_value(first)?;
        Some(Self {
            exchanges,
            first,
            key,
            other_keys: &[],
            headers,
            current: exchange,
            keys_tried: 0,
            matcher: Matcher::new(exchange, key, headers),
            unmatched: Some((name, exchange)),
            policies: None,
            targets: None,
            ahead: SmallVec::new(),
            entered: BTreeSet::new(),
            topics: BTreeSet::new(),
        })
    }

    /// Has it follow the policies of the namespace.
    pub fn under(self, policies: Option<&'a Named>) -> Self {
        Self { policies, ..self }
    }

    /// Has it route by these keys as well.
    pub fn also_by(self, other_keys: &'m [String]) -> Self {
        Self { other_keys, ..self }
    }

    /// Takes up to `steps` steps. Returns whether the search has ended.
    pub fn advance(&mut self, steps: usize) -> bool {
        (0..steps).any(|_| !self.step())
    }

    /// The topics that have been found, in order of name.
    pub fn into_topics(self) -> BTreeSet<&'a str> {
        self.topics
    }

    /// Returns whether there was anything left to do.
    fn step(&mut self) -> bool {
        if let Some(targets) = &mut self.targets {
            match targets.next() {
                Some(BindingTarget::Topic(topic)) => _ = self.topics.insert(topic),
                Some(BindingTarget::Exchange(next)) => self.enter(next),
                None => self.targets = None,
            }
        } else if let Some(reached) = self.matcher.next() {
            if let Some(node) = reached.filter(|node| node.has_targets()) {
                self.targets = Some(node.targets());
                self.unmatched = None;
            }
        } else if let Some(key) = self.other_keys.get(self.keys_tried) {
            self.keys_tried += 1;
            self.matcher = Matcher::new(self.current, key, self.headers);
        } else if let Some((name, exchange)) = self.unmatched.take() {
            if let Some(alternate) = exchange.alternate(name, self.policies) {
                self.enter(alternate);
            }
        } else if let Some((name, exchange)) = self.ahead.pop() {
            self.current = exchange;
            self.keys_tried = 0;
            self.matcher = Matcher::new(exchange, self.key, self.headers);
            self.unmatched = Some((name, exchange));
        } else {
            return false;
        }
        true
    }

    fn enter(&mut self, name: &'a str) {
        if name != self.first && self.entered.insert(name) {
            self.ahead.extend(self.exchanges.get_key_value(name));
        }
    }
}
