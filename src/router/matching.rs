//! How each kind of exchange stores a binding in its trie, and how a message is matched against it.
//!
//! | Kind    | A binding's path                                              |
//! |---------|---------------------------------------------------------------|
//! | direct  | one step, its key                                             |
//! | fanout  | no steps                                                      |
//! | topic   | a step for each word                                          |
//! | headers | all: a step for each header, sorted; any: a path for each one |
//!
//! A walk enters only the branches that the message fits so far, so bindings that it does not fit
//! cost it nothing.

use std::ptr;

use foldhash::HashSet;
use smallvec::SmallVec;

use super::trie::{Step, Trie};
use crate::model::codec::{Codec, put_bytes};
use crate::model::exchange::{Binding, BindingTarget, ExchangeKind, HeaderMatch, HeaderTest};
use crate::model::header::{Header, HeaderValue};

pub fn paths(kind: ExchangeKind, binding: &Binding) -> Vec<Vec<Step>> {
    let exact = |step: &[u8]| Step::Exact(step.into());
    match kind {
        ExchangeKind::Direct => vec![vec![exact(binding.key.as_bytes())]],
        ExchangeKind::Fanout => vec![vec![]],
        ExchangeKind::Topic => {
            let step = |word| match word {
                "*" => Step::OneWord,
                "#" => Step::AnyWords,
                word => exact(word.as_bytes()),
            };
            vec![words(&binding.key).map(step).collect()]
        }
        ExchangeKind::Headers => {
            let wanted = sorted(
                binding
                    .headers
                    .iter()
                    .map(|(name, test)| header_key(name, Value::wanted_by(test))),
            );
            let steps = wanted.iter().map(|header_key| exact(header_key));
            match binding.header_match {
                HeaderMatch::All => vec![steps.collect()],
                HeaderMatch::Any => steps.map(|step| vec![step]).collect(),
            }
        }
    }
}

/// Gives `found` the target of every binding that matches. It may get one several times.
pub fn visit<'a>(
    kind: ExchangeKind,
    trie: &'a Trie,
    key: &str,
    headers: &[Header],
    found: &mut impl FnMut(&'a BindingTarget),
) {
    let mut reach = |end: &'a Trie| end.targets().for_each(&mut *found);
    match kind {
        ExchangeKind::Direct => trie.exact(key.as_bytes()).into_iter().for_each(reach),
        ExchangeKind::Fanout => reach(trie),
        ExchangeKind::Topic => words(key)
            .fold(PatternMatcher::new(trie), PatternMatcher::advance)
            .nodes()
            .for_each(reach),
        ExchangeKind::Headers => visit_subsets(trie, &header_keys_of(headers), &mut reach),
    }
}

/// As in RabbitMQ, an empty key has no words, but a word may be empty: `a..b` has three.
fn words(key: &str) -> impl Iterator<Item = &str> {
    key.split('.').filter(move |_| !key.is_empty())
}

/// The set of trie nodes that the words so far lead to, as in the simulation of an NFA.
///
/// All patterns advance together and no node is in the set twice, so there is no backtracking: a
/// word costs at most one look at each node, however many `#` there are.
#[derive(Default)]
struct PatternMatcher<'a> {
    /// Reached by the last word, and left by the next.
    after_word: SmallVec<[&'a Trie; 8]>,
    /// Reached by a `#`, which also takes every word that follows.
    after_wildcard: SmallVec<[&'a Trie; 8]>,
    seen_wildcards: HashSet<*const Trie>,
}

impl<'a> PatternMatcher<'a> {
    fn new(root: &'a Trie) -> Self {
        let mut matcher = Self::default();
        matcher.enter(root);
        matcher
    }

    fn nodes(&self) -> impl Iterator<Item = &'a Trie> {
        self.after_word.iter().chain(&self.after_wildcard).copied()
    }

    fn advance(mut self, word: &str) -> Self {
        let children = |node: &'a Trie| {
            node.exact(word.as_bytes())
                .into_iter()
                .chain(node.one_word())
        };
        let next: SmallVec<[_; 8]> = self.nodes().flat_map(children).collect();
        self.after_word.clear();
        next.into_iter().for_each(|node| self.enter(node));
        self
    }

    /// A `#` can match zero words, so entering a node also enters the `#` nodes directly after it.
    fn enter(&mut self, mut node: &'a Trie) {
        self.after_word.push(node);
        while let Some(next) = node
            .any_words()
            .filter(|next| self.seen_wildcards.insert(ptr::from_ref(*next)))
        {
            self.after_wildcard.push(next);
            node = next;
        }
    }
}

/// Follows every path that is a subset of `header_keys`. Both are sorted, so each node is visited
/// once.
fn visit_subsets<'a>(node: &'a Trie, header_keys: &[HeaderKey], reach: &mut impl FnMut(&'a Trie)) {
    reach(node);
    for (at, header_key) in header_keys
        .iter()
        .enumerate()
        .take_while(|_| !node.is_leaf())
    {
        if let Some(next) = node.exact(header_key) {
            visit_subsets(next, &header_keys[at + 1..], reach);
        }
    }
}

/// A header's name, with or without its value, encoded in the same way for messages and bindings.
type HeaderKey = Vec<u8>;

enum Value<'a> {
    Any,
    Bool(bool),
    Int(i64),
    Text(&'a [u8]),
}

impl<'a> Value<'a> {
    fn wanted_by(test: &'a HeaderTest) -> Self {
        match test {
            HeaderTest::Present => Self::Any,
            HeaderTest::Bool(value) => Self::Bool(*value),
            HeaderTest::Int(value) => Self::Int(*value),
            HeaderTest::Text(text) => Self::Text(text.as_bytes()),
        }
    }

    fn of(value: &'a HeaderValue) -> Self {
        match value {
            HeaderValue::Bool(value) => Self::Bool(*value),
            HeaderValue::Int(value) => Self::Int(*value),
            HeaderValue::Text(text) => Self::Text(text.as_bytes()),
            HeaderValue::Bytes(bytes) => Self::Text(bytes),
            _ => Self::Any,
        }
    }
}

fn header_key(name: &str, value: Value<'_>) -> HeaderKey {
    let mut header_key = Vec::with_capacity(64);
    put_bytes(name.as_bytes(), &mut header_key);
    match value {
        Value::Any => {}
        Value::Bool(value) => (0_u8, value).put(&mut header_key),
        Value::Int(value) => (1_u8, value).put(&mut header_key),
        Value::Text(text) => header_key.extend([2].iter().chain(text)),
    }
    header_key
}

fn header_keys_of(headers: &[Header]) -> Vec<HeaderKey> {
    sorted(headers.iter().flat_map(|(name, value)| {
        [
            header_key(name, Value::Any),
            header_key(name, Value::of(value)),
        ]
    }))
}

fn sorted(header_keys: impl Iterator<Item = HeaderKey>) -> Vec<HeaderKey> {
    let mut header_keys = Vec::from_iter(header_keys);
    header_keys.sort_unstable();
    header_keys.dedup();
    header_keys
}
