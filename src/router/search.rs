//! The search for the topics that one message reaches, through any number of exchanges.
//!
//! Its cost depends on the bindings, and has no bound. So it is done in steps, and a shard does
//! other work between them.
//!
//! Invariant: no exchange is entered twice, so a cycle of exchanges ends.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::matching::Matcher;
use super::trie::TargetsIter;
use super::{ExchangeState, Exchanges};
use crate::model::exchange::BindingTarget;
use crate::model::header::Header;

pub struct RouteSearch<'a, 'm> {
    exchanges: &'a Exchanges,
    first: &'m str,
    key: &'m str,
    headers: &'m [Header],
    matcher: Matcher<'a, 'm>,
    /// The current exchange's alternate, until one of its bindings has matched.
    alternate: Option<&'a str>,
    /// What is left of the node that the matcher last reached.
    targets: Option<TargetsIter<'a>>,
    /// The exchanges that have been entered, and are not searched yet.
    ahead: SmallVec<[&'a ExchangeState; 4]>,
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
        let exchange = exchanges.get(first)?;
        Some(Self {
            exchanges,
            first,
            key,
            headers,
            matcher: Matcher::new(exchange.config.kind, &exchange.trie, key, headers),
            alternate: exchange.config.alternate.as_deref(),
            targets: None,
            ahead: SmallVec::new(),
            entered: BTreeSet::new(),
            topics: BTreeSet::new(),
        })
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
                self.alternate = None;
            }
        } else if let Some(alternate) = self.alternate.take() {
            self.enter(alternate);
        } else if let Some(ExchangeState { config, trie, .. }) = self.ahead.pop() {
            self.matcher = Matcher::new(config.kind, trie, self.key, self.headers);
            self.alternate = config.alternate.as_deref();
        } else {
            return false;
        }
        true
    }

    fn enter(&mut self, name: &'a str) {
        if name != self.first && self.entered.insert(name) {
            self.ahead.extend(self.exchanges.get(name));
        }
    }
}
