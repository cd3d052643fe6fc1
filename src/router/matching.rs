//! How each kind of exchange stores a binding in its trie, and how a message is matched against it.
//!
//! | Kind    | A binding's path                                              |
//! |---------|---------------------------------------------------------------|
//! | direct  | one step, its key                                             |
//! | fanout  | no steps                                                      |
//! | topic   | a step for each word                                          |
//! | headers | all: a step for each header, sorted; any: a path for each one |
//! | hash    | one step, its target                                          |
//!
//! A walk enters only the branches that the message fits so far, so bindings that it does not fit
//! cost it nothing.

use std::ptr;
use std::str::Split;

use foldhash::HashSet;
use smallvec::{SmallVec, smallvec};

use super::ExchangeState;
use super::hashing::{self, HashMatcher};
use super::trie::{Step, Trie};
use crate::model::codec::{Codec, put_bytes};
use crate::model::exchange::{Binding, ExchangeKind, HeaderMatch, HeaderTest};
use crate::model::header::{Header, HeaderValue};

pub fn paths(kind: ExchangeKind, binding: &Binding) -> Vec<Vec<Step>> {
    let exact = |step: &[u8]| Step::Exact(step.into());
    match kind {
        ExchangeKind::Direct => vec![vec![exact(binding.key.as_bytes())]],
        ExchangeKind::Fanout => vec![vec![]],
        ExchangeKind::ConsistentHash => vec![vec![exact(&hashing::step_of(&binding.target))]],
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

/// A search of one exchange's trie for the nodes where the bindings that match a message end.
///
/// Each item is one step of bounded work, which may have reached such a node. So the caller can
/// stop between any two steps.
pub enum Matcher<'a, 'm> {
    OneNode(Option<&'a Trie>),
    Patterns(PatternMatcher<'a, 'm>),
    Subsets(SubsetMatcher<'a>),
    Hash(HashMatcher<'a>),
}

impl<'a, 'm> Matcher<'a, 'm> {
    pub fn new(exchange: &'a ExchangeState, key: &'m str, headers: &[Header]) -> Self {
        let trie = &exchange.trie;
        match exchange.config.kind {
            ExchangeKind::ConsistentHash => Self::Hash(HashMatcher::new(exchange, key, headers)),
            ExchangeKind::Direct => Self::OneNode(trie.exact(key.as_bytes())),
            ExchangeKind::Fanout => Self::OneNode(Some(trie)),
            ExchangeKind::Topic => Self::Patterns(PatternMatcher::new(trie, key)),
            ExchangeKind::Headers => Self::Subsets(SubsetMatcher::new(trie, headers)),
        }
    }
}

impl<'a> Iterator for Matcher<'a, '_> {
    type Item = Option<&'a Trie>;

    fn next(&mut self) -> Option<Self::Item> {
        match self {
            Self::OneNode(node) => node.take().map(Some),
            Self::Patterns(matcher) => matcher.next(),
            Self::Subsets(matcher) => matcher.next(),
            Self::Hash(matcher) => matcher.next(),
        }
    }
}

/// As in RabbitMQ, an empty key has no words, but a word may be empty: `a..b` has three.
fn words(key: &str) -> Split<'_, char> {
    let mut words = key.split('.');
    if key.is_empty() {
        words.next();
    }
    words
}

/// The set of trie nodes that the words so far lead to, as in the simulation of an NFA.
///
/// All patterns advance together and no node is in the set twice, so there is no backtracking: a
/// word costs at most one look at each node, however many `#` there are.
pub struct PatternMatcher<'a, 'm> {
    /// The word that the nodes are being advanced by. With none left, they have all matched.
    word: Option<&'m str>,
    later_words: Split<'m, char>,
    /// The nodes that have yet to be advanced by `word`.
    before_word: SmallVec<[&'a Trie; 8]>,
    /// Reached by `word`, and left by the next.
    after_word: SmallVec<[&'a Trie; 8]>,
    /// Reached by a `#`, which also takes every word that follows.
    after_wildcard: SmallVec<[&'a Trie; 8]>,
    /// The addresses of those nodes.
    seen_wildcards: HashSet<usize>,
}

impl<'a, 'm> PatternMatcher<'a, 'm> {
    fn new(root: &'a Trie, key: &'m str) -> Self {
        let mut matcher = Self {
            word: None,
            later_words: words(key),
            before_word: SmallVec::new(),
            after_word: SmallVec::new(),
            after_wildcard: SmallVec::new(),
            seen_wildcards: HashSet::default(),
        };
        matcher.enter(root);
        matcher.begin_next_word();
        matcher
    }

    fn begin_next_word(&mut self) {
        self.word = self.later_words.next();
        std::mem::swap(&mut self.before_word, &mut self.after_word);
        self.before_word.extend_from_slice(&self.after_wildcard);
    }

    /// A `#` can match zero words, so entering a node also enters the `#` nodes directly after it.
    fn enter(&mut self, mut node: &'a Trie) {
        self.after_word.push(node);
        while let Some(next) = node.any_words()
            && self.seen_wildcards.insert(ptr::from_ref(next).addr())
        {
            self.after_wildcard.push(next);
            node = next;
        }
    }
}

impl<'a> Iterator for PatternMatcher<'a, '_> {
    type Item = Option<&'a Trie>;

    fn next(&mut self) -> Option<Self::Item> {
        let Some(word) = self.word else {
            return self.before_word.pop().map(Some);
        };
        match self.before_word.pop() {
            Some(node) => {
                let children = [node.exact(word.as_bytes()), node.one_word()];
                for child in children.into_iter().flatten() {
                    self.enter(child);
                }
            }
            None => self.begin_next_word(),
        }
        Some(None)
    }
}

/// A depth-first search of every path that is a subset of a message's headers. Both are sorted, so
/// each node is visited once.
pub struct SubsetMatcher<'a> {
    header_keys: Vec<HeaderKey>,
    /// The nodes of the current path, each with the index of the header key to try next.
    path: SmallVec<[(&'a Trie, usize); 8]>,
}

impl<'a> SubsetMatcher<'a> {
    fn new(root: &'a Trie, headers: &[Header]) -> Self {
        Self {
            header_keys: header_keys_of(headers),
            path: smallvec![(root, 0)],
        }
    }
}

impl<'a> Iterator for SubsetMatcher<'a> {
    type Item = Option<&'a Trie>;

    fn next(&mut self) -> Option<Self::Item> {
        let (node, at) = self.path.pop()?;
        let Some(header_key) = self.header_keys.get(at).filter(|_| !node.is_leaf()) else {
            return Some(Some(node));
        };
        self.path.push((node, at + 1));
        if let Some(child) = node.exact(header_key) {
            self.path.push((child, at + 1));
        }
        Some(None)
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
