//! How each kind of exchange lays a binding out in its trie, and how a message walks that trie.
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
                    .map(|(name, test)| fact(name, Value::wanted_by(test))),
            );
            let steps = wanted.iter().map(|fact| exact(fact));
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
    (key, headers): (&str, &[Header]),
    found: &mut impl FnMut(&'a BindingTarget),
) {
    let mut reach = |end: &'a Trie| end.targets().for_each(&mut *found);
    match kind {
        ExchangeKind::Direct => trie.exact(key.as_bytes()).into_iter().for_each(reach),
        ExchangeKind::Fanout => reach(trie),
        ExchangeKind::Topic => words(key)
            .fold(Walk::new(trie), Walk::past)
            .places()
            .for_each(reach),
        ExchangeKind::Headers => visit_subsets(trie, &facts_of(headers), &mut reach),
    }
}

/// As in RabbitMQ, an empty key has no words, but a word may be empty: `a..b` has three.
fn words(key: &str) -> impl Iterator<Item = &str> {
    key.split('.').filter(move |_| !key.is_empty())
}

/// Every place in the trie that the words so far lead to.
///
/// All patterns advance together and no place is held twice, so nothing is ever tried again: a word
/// costs at most one look at each place, however many `#` there are.
#[derive(Default)]
struct Walk<'a> {
    /// Reached by the last word, and left by the next.
    passing: SmallVec<[&'a Trie; 8]>,
    /// Reached by a `#`, which also takes every word that follows.
    staying: SmallVec<[&'a Trie; 8]>,
    is_staying: HashSet<*const Trie>,
}

impl<'a> Walk<'a> {
    fn new(root: &'a Trie) -> Self {
        let mut walk = Self::default();
        walk.arrive(root);
        walk
    }

    fn places(&self) -> impl Iterator<Item = &'a Trie> {
        self.passing.iter().chain(&self.staying).copied()
    }

    fn past(mut self, word: &str) -> Self {
        let onward = |place: &'a Trie| {
            place
                .exact(word.as_bytes())
                .into_iter()
                .chain(place.one_word())
        };
        let next: SmallVec<[_; 8]> = self.places().flat_map(onward).collect();
        self.passing.clear();
        next.into_iter().for_each(|place| self.arrive(place));
        self
    }

    /// A `#` may stand for no word, so those that follow a place are reached with it.
    fn arrive(&mut self, mut place: &'a Trie) {
        self.passing.push(place);
        while let Some(next) = place
            .any_words()
            .filter(|next| self.is_staying.insert(ptr::from_ref(*next)))
        {
            self.staying.push(next);
            place = next;
        }
    }
}

/// Follows every path that is made of some of `facts`. Both are sorted, so there is one way to each
/// place.
fn visit_subsets<'a>(place: &'a Trie, facts: &[Fact], reach: &mut impl FnMut(&'a Trie)) {
    reach(place);
    for (at, fact) in facts.iter().enumerate().take_while(|_| !place.is_leaf()) {
        if let Some(next) = place.exact(fact) {
            visit_subsets(next, &facts[at + 1..], reach);
        }
    }
}

/// That a header is there, or that it has some value, as bytes that a message and a binding agree
/// on.
type Fact = Vec<u8>;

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

fn fact(name: &str, value: Value<'_>) -> Fact {
    let mut fact = Vec::with_capacity(64);
    put_bytes(name.as_bytes(), &mut fact);
    match value {
        Value::Any => {}
        Value::Bool(value) => (0_u8, value).put(&mut fact),
        Value::Int(value) => (1_u8, value).put(&mut fact),
        Value::Text(text) => fact.extend([2].iter().chain(text)),
    }
    fact
}

fn facts_of(headers: &[Header]) -> Vec<Fact> {
    sorted(
        headers
            .iter()
            .flat_map(|(name, value)| [fact(name, Value::Any), fact(name, Value::of(value))]),
    )
}

fn sorted(facts: impl Iterator<Item = Fact>) -> Vec<Fact> {
    let mut facts = Vec::from_iter(facts);
    facts.sort_unstable();
    facts.dedup();
    facts
}
