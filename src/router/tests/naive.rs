//! Gives random changes and messages both to the router and to a naive one, which tries every
//! binding in turn. The two must agree.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use proptest::array::uniform;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::ExchangeKind::{Direct, Fanout, Headers, Topic};
use crate::model::property;
use crate::router::{ExchangeChange, Router};
use crate::{
    Binding, BindingTarget, ExchangeConfig, ExchangeKind, Header, HeaderMatch, HeaderTest,
    HeaderValue,
};

const NAMES: [&str; 5] = ["p", "q", "r", "s", "t"];
const HEADER_NAMES: [&str; 3] = ["h", "hh", "i"];

/// What routing looks at in a message.
#[derive(Debug)]
struct Probe {
    key: String,
    headers: Vec<Header>,
}

#[derive(Clone, Debug)]
enum Change {
    Bind(Binding),
    /// Removes one of the exchange's bindings. If it has none, it removes this one in vain.
    Unbind(Index, Binding),
    DeleteTopic,
    DeleteExchange,
}

#[derive(Debug)]
struct Step {
    name: &'static str,
    /// If no exchange has the name, the step creates one with these settings and does nothing else.
    config: ExchangeConfig,
    change: Change,
    /// A message to route through each exchange afterwards.
    probes: [Probe; NAMES.len()],
}

#[derive(Default)]
struct Naive(BTreeMap<String, (ExchangeConfig, BTreeSet<Binding>)>);

impl Naive {
    fn route(&self, name: &str, message: &Probe, reached: &mut BTreeSet<BindingTarget>) {
        let Some((config, bindings)) = self.0.get(name) else {
            return;
        };
        let mut targets = Vec::from_iter(
            bindings
                .iter()
                .filter(|it| fits(config.kind, it, message))
                .map(|it| it.target.clone()),
        );
        if targets.is_empty() {
            targets.extend(config.alternate.clone().map(BindingTarget::Exchange));
        }
        for target in targets {
            if let (true, BindingTarget::Exchange(next)) = (reached.insert(target.clone()), target)
            {
                self.route(&next, message, reached);
            }
        }
    }

    fn forget(&mut self, target: &BindingTarget) {
        self.0
            .values_mut()
            .for_each(|(_, bindings)| bindings.retain(|binding| binding.target != *target));
    }
}

fn fits(kind: ExchangeKind, binding: &Binding, message: &Probe) -> bool {
    fn words(key: &str) -> Vec<&str> {
        if key.is_empty() {
            Vec::new()
        } else {
            key.split('.').collect()
        }
    }
    let Probe { key, headers } = message;
    let has = |(name, test): (&String, _)| {
        headers
            .iter()
            .any(|(given, value)| given == name && passes(test, value))
    };
    match (kind, binding.header_match) {
        (Direct, _) => binding.key == *key,
        (Fanout, _) => true,
        (Topic, _) => backtrack(&words(&binding.key), &words(key)),
        (Headers, HeaderMatch::All) => binding.headers.iter().all(has),
        (Headers, HeaderMatch::Any) => binding.headers.iter().any(has),
        (ExchangeKind::ConsistentHash, _) => unreachable!("hashing has tests of its own"),
    }
}

fn passes(test: &HeaderTest, value: &HeaderValue) -> bool {
    match test {
        HeaderTest::Present => true,
        HeaderTest::Bool(wanted) => *value == (*wanted).into(),
        HeaderTest::Int(wanted) => *value == (*wanted).into(),
        HeaderTest::Text(wanted) => value.as_str() == Some(wanted),
    }
}

fn backtrack(pattern: &[&str], key: &[&str]) -> bool {
    match (pattern, key) {
        (["#", rest @ ..], _) => (0..=key.len()).any(|taken| backtrack(rest, &key[taken..])),
        ([wanted, rest @ ..], [word, others @ ..]) => {
            (*wanted == "*" || wanted == word) && backtrack(rest, others)
        }
        _ => pattern.is_empty() && key.is_empty(),
    }
}

fn any_key() -> impl Strategy<Value = String> {
    vec(select(&["a", "a", "b", "", "*", "#", "#"]), 0..6).prop_map(|words| words.join("."))
}

prop_compose! {
    fn any_binding()(
        name in select(&NAMES),
        is_to_exchange in proptest::bool::weighted(0.25),
        key in any_key(),
        tests in vec((select(&HEADER_NAMES), any_header_test()), 0..4),
        matches_any in any::<bool>(),
    ) -> Binding {
        let to = if is_to_exchange { Binding::exchange } else { Binding::topic };
        let mut binding = to(name).key(key);
        for (name, test) in tests {
            binding = binding.header(name, test);
        }
        if matches_any { binding.match_any() } else { binding }
    }
}

fn any_header_test() -> impl Strategy<Value = HeaderTest> {
    select(vec![HeaderTest::Present, true.into(), 1.into(), "1".into()])
}

fn any_probe() -> impl Strategy<Value = Probe> {
    let name = select(&HEADER_NAMES).prop_map(str::to_owned);
    let value = select(vec![HeaderValue::Null, true.into(), 1.into(), "1".into()]);
    (any_key(), vec((name, value), 0..5)).prop_map(|(key, headers)| Probe { key, headers })
}

fn any_change() -> impl Strategy<Value = Change> {
    prop_oneof![
        32 => any_binding().prop_map(Change::Bind),
        16 => (any::<Index>(), any_binding()).prop_map(|(at, other)| Change::Unbind(at, other)),
        1 => Just(Change::DeleteTopic),
        1 => Just(Change::DeleteExchange),
    ]
}

prop_compose! {
    fn any_step()(
        name in select(&NAMES),
        kind in select(&[Direct, Fanout, Topic, Topic, Headers]),
        alternate in option::of(select(&NAMES)),
        change in any_change(),
        probes in uniform(any_probe()),
    ) -> Step {
        let alternate = alternate.map(str::to_owned);
        let config = ExchangeConfig { alternate, ..ExchangeConfig::new(kind) };
        Step { name, config, change, probes }
    }
}

fn change_both(step: &Step, router: &mut Router, naive: &mut Naive) {
    let name = step.name;
    let existing = Vec::from_iter(naive.0.keys().cloned());
    let Some((_, bindings)) = naive.0.get_mut(name) else {
        router.declare(name, step.config.clone(), []);
        let exchange = (step.config.clone(), BTreeSet::new());
        naive.0.insert(name.to_owned(), exchange);
        return;
    };
    match &step.change {
        Change::Bind(binding) => {
            let has_target = match &binding.target {
                BindingTarget::Exchange(target) => existing.contains(target),
                BindingTarget::Topic(_) => true,
            };
            bindings.extend(has_target.then(|| binding.clone()));
            router.make(name, ExchangeChange::Bind(binding.clone().into()));
        }
        Change::Unbind(at, other) => {
            let chosen = bindings.iter().nth(at.index(bindings.len().max(1)));
            let binding = chosen.unwrap_or(other).clone();
            bindings.remove(&binding);
            router.make(name, ExchangeChange::Unbind(binding.into()));
        }
        Change::DeleteTopic => {
            router.forget_topic(&"".into(), name);
            naive.forget(&BindingTarget::Topic(name.to_owned()));
        }
        Change::DeleteExchange => {
            router.make(name, ExchangeChange::Delete);
            naive.0.remove(name);
            naive.forget(&BindingTarget::Exchange(name.to_owned()));
        }
    }
}

fn through_json(router: &Router) -> Router {
    let mut restarted = Router::default();
    for record in router.records() {
        restarted.apply(serde_json::from_str(&serde_json::to_string(&record).unwrap()).unwrap());
    }
    restarted
}

/// Returns whether the message reached any topic.
fn assert_same_route(router: &Router, naive: &Naive, name: &str, message: &Probe) -> bool {
    let mut reached = BTreeSet::new();
    naive.route(name, message, &mut reached);
    reached.retain(|target| matches!(target, BindingTarget::Topic(_)));
    let found = router.route("", name, &message.key, &message.headers);
    let found = found.unwrap().into_iter();
    let found = Vec::from_iter(found.map(|topic| BindingTarget::Topic(topic.to_owned())));
    assert_eq!(found, Vec::from_iter(reached), "{name}: {message:?}");
    !found.is_empty()
}

#[test]
fn router_agrees_with_trying_every_binding() {
    let routed = Cell::new(0);
    let unroutable = Cell::new(0);
    property::check(60, vec(any_step(), 0..600), |steps| {
        let mut router = Router::default();
        let mut naive = Naive::default();
        for (number, step) in (1..).zip(steps) {
            change_both(&step, &mut router, &mut naive);
            if number % 100 == 0 {
                router = through_json(&router);
            }
            for ((name, (_, bindings)), probe) in naive.0.iter().zip(&step.probes) {
                let is_routed = assert_same_route(&router, &naive, name, probe);
                let counter = if is_routed { &routed } else { &unroutable };
                counter.update(|count| count + 1);
                let kept = &router.get("", name).unwrap().bindings;
                assert!(kept.iter().map(|it| &**it).eq(bindings));
            }
        }
    });
    assert!(routed.get() > 10_000, "only {routed:?} were routed");
    assert!(unroutable.get() > 10_000, "only {unroutable:?} were not");
}
