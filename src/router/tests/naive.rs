//! Seeded changes and messages, given both to the router and to one that tries every binding in
//! turn.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::ExchangeKind::{Direct, Fanout, Headers, Topic};
use crate::router::{ExchangeChange, Router};
use crate::{
    Binding, BindingTarget, ExchangeConfig, ExchangeKind, Header, HeaderMatch, HeaderTest,
    HeaderValue,
};

const NAMES: [&str; 5] = ["p", "q", "r", "s", "t"];

#[derive(Default)]
struct Naive(BTreeMap<String, (ExchangeConfig, BTreeSet<Binding>)>);

impl Naive {
    fn route(&self, name: &str, message: (&str, &[Header]), reached: &mut BTreeSet<BindingTarget>) {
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

fn fits(kind: ExchangeKind, binding: &Binding, (key, headers): (&str, &[Header])) -> bool {
    fn words(key: &str) -> Vec<&str> {
        if key.is_empty() {
            Vec::new()
        } else {
            key.split('.').collect()
        }
    }
    let has = |(name, test): (&String, _)| {
        headers
            .iter()
            .any(|(given, value)| given == name && passes(test, value))
    };
    match (kind, binding.header_match) {
        (Direct, _) => binding.key == key,
        (Fanout, _) => true,
        (Topic, _) => backtrack(&words(&binding.key), &words(key)),
        (Headers, HeaderMatch::All) => binding.headers.iter().all(has),
        (Headers, HeaderMatch::Any) => binding.headers.iter().any(has),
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

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn any_key(rng: &mut Rng) -> String {
    Vec::from_iter((0..rng.usize(..6)).map(|_| pick(rng, &["a", "a", "b", "", "*", "#", "#"])))
        .join(".")
}

fn any_binding(rng: &mut Rng) -> Binding {
    let name = pick(rng, &NAMES);
    let mut binding = if rng.u8(..4) == 0 {
        Binding::exchange(name)
    } else {
        Binding::topic(name)
    }
    .key(any_key(rng));
    for _ in 0..rng.usize(..4) {
        let test = pick(
            rng,
            &[HeaderTest::Present, true.into(), 1.into(), "1".into()],
        );
        binding = binding.header(pick(rng, &["h", "hh", "i"]), test);
    }
    if rng.bool() {
        binding.match_any()
    } else {
        binding
    }
}

fn any_headers(rng: &mut Rng) -> Vec<Header> {
    let values = [HeaderValue::Null, true.into(), 1.into(), "1".into()];
    (0..rng.usize(..5))
        .map(|_| (pick(rng, &["h", "hh", "i"]).to_owned(), pick(rng, &values)))
        .collect()
}

fn change_both(rng: &mut Rng, router: &mut Router, naive: &mut Naive) {
    let (name, binding) = (pick(rng, &NAMES), any_binding(rng));
    let has_target = !matches!(&binding.target, BindingTarget::Exchange(target) if !naive.0.contains_key(target));
    match (rng.u8(..50), naive.0.get_mut(name)) {
        (_, None) => {
            let kind = pick(rng, &[Direct, Fanout, Topic, Topic, Headers]);
            let config = ExchangeConfig {
                alternate: rng.bool().then(|| pick(rng, &NAMES).to_owned()),
                ..ExchangeConfig::new(kind)
            };
            router.declare(name, config.clone(), []);
            naive.0.insert(name.to_owned(), (config, BTreeSet::new()));
        }
        (0, _) => {
            router.make(name, ExchangeChange::Delete);
            naive.0.remove(name);
            naive.forget(&BindingTarget::Exchange(name.to_owned()));
        }
        (1, _) => {
            router.forget_topic(&"".into(), name);
            naive.forget(&BindingTarget::Topic(name.to_owned()));
        }
        (2..18, Some((_, bindings))) => {
            let binding = rng.choice(bindings.iter()).cloned().unwrap_or(binding);
            bindings.remove(&binding);
            router.make(name, ExchangeChange::Unbind(binding.into()));
        }
        (_, Some((_, bindings))) => {
            bindings.extend(has_target.then(|| binding.clone()));
            router.make(name, ExchangeChange::Bind(binding.into()));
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

#[test]
fn router_agrees_with_trying_every_binding() {
    let (mut routed, mut unroutable) = (0, 0);
    for seed in 0..60 {
        let (mut rng, mut router, mut naive) =
            (Rng::with_seed(seed), Router::default(), Naive::default());
        for step in 1..300 {
            change_both(&mut rng, &mut router, &mut naive);
            if step % 100 == 0 {
                router = through_json(&router);
            }
            for (name, (_, bindings)) in &naive.0 {
                let (key, headers, mut reached) =
                    (any_key(&mut rng), any_headers(&mut rng), BTreeSet::new());
                naive.route(name, (&key, &headers), &mut reached);
                reached.retain(|target| matches!(target, BindingTarget::Topic(_)));
                let found = router.route("", name, &key, &headers).unwrap();
                let found = Vec::from_iter(
                    found
                        .into_iter()
                        .map(|topic| BindingTarget::Topic(topic.to_owned())),
                );
                *(if found.is_empty() {
                    &mut unroutable
                } else {
                    &mut routed
                }) += 1;
                assert_eq!(
                    found,
                    Vec::from_iter(reached),
                    "seed {seed}, step {step}: {key:?} {headers:?}"
                );
                assert!(
                    router
                        .get("", name)
                        .unwrap()
                        .bindings
                        .iter()
                        .map(|it| &**it)
                        .eq(bindings),
                    "seed {seed}"
                );
            }
        }
    }
    assert!(
        routed > 10_000 && unroutable > 10_000,
        "{routed} were routed and {unroutable} were not"
    );
}
