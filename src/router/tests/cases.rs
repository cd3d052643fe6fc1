//! What matches what, a case a line.

use crate::ExchangeKind::{Direct, Fanout, Headers, Topic};
use crate::router::{ExchangeChange, Router};
use crate::{Binding, ExchangeConfig, ExchangeKind, Header, HeaderTest, HeaderValue};

fn matches(kind: ExchangeKind, binding: &Binding, key: &str, headers: &[Header]) -> bool {
    let mut router = Router::default();
    router.declare("x", ExchangeConfig::new(kind), [binding.clone()]);
    !router.route("", "x", key, headers).unwrap().is_empty()
}

fn topics<'a>(router: &'a Router, exchange: &str, key: &str) -> Vec<&'a str> {
    router.route("", exchange, key, &[]).unwrap().to_vec()
}

#[test]
fn keys_match_as_the_table_says() {
    let cases: &[(ExchangeKind, &str, &[&str], &[&str])] = &[
        // The kind, the binding's key, routing keys that match, and some that do not.
        (Direct, "a.b", &["a.b"], &["a", "a.b.", "A.b", ""]),
        (Direct, "", &[""], &["a", "."]),
        (Direct, "#", &["#"], &["a", ""]),
        (Direct, "a.*", &["a.*"], &["a.b"]),
        (Fanout, "a", &["a", "b", ""], &[]),
        (Topic, "a.b", &["a.b"], &["a", "a.b.c", "a.B", "ab", "a.b."]),
        (Topic, "注文.*", &["注文.é"], &["注.é"]),
        // An empty key has no words.
        (Topic, "", &[""], &["a", "."]),
        (Topic, "*", &["a", "*", "#"], &["", "a.b", "."]),
        (Topic, "#", &["", "a", "a.b.c", ".", "#"], &[]),
        // An empty word is a word.
        (Topic, "a..b", &["a..b"], &["a.b", "a.x.b"]),
        (Topic, "a.*.b", &["a.x.b", "a..b"], &["a.b", "a.x.y.b"]),
        (Topic, "*.*", &["a.b", ".", "a.", ".b"], &["", "a", ".."]),
        (Topic, ".", &["."], &["", "..", "a.b"]),
        (Topic, "#.", &["a.", "."], &["", "a"]),
        // A `#` may stand for nothing.
        (
            Topic,
            "a.#",
            &["a", "a.", "a.b", "a.b.c"],
            &["", "b.a", "ab"],
        ),
        (Topic, "#.a", &["a", ".a", "b.c.a", "a.a"], &["", "a.b"]),
        (
            Topic,
            "a.#.b",
            &["a.b", "a..b", "a.b.b", "a.x.y.b"],
            &["a", "a.b.c"],
        ),
        (Topic, "#.#.#", &["", "a", "a.b.c.d"], &[]),
        (Topic, "#.a.#", &["a", "b.a", "a.b", "b.a.b"], &["", "b.b"]),
        (Topic, "#.*", &["a", "a.b"], &[""]),
        (Topic, "*.#.*", &["a.b", "a.b.c"], &["", "a"]),
        (Topic, "#.a.b", &["a.a.b", "a.b.a.b"], &["a.b.a"]),
        // Only a whole word of a binding is a wildcard.
        (Topic, "a*.#b", &["a*.#b"], &["ax.b", "a.b"]),
        (Topic, "##", &["##"], &["", "a"]),
        (Topic, "a.b", &[], &["a.*", "#", "*.*"]),
    ];
    for (kind, pattern, matching, others) in cases {
        let fits = |key: &str| matches(*kind, &Binding::topic("t").key(*pattern), key, &[]);
        matching
            .iter()
            .for_each(|key| assert!(fits(key), "{kind:?} {pattern:?} misses {key:?}"));
        others
            .iter()
            .for_each(|key| assert!(!fits(key), "{kind:?} {pattern:?} takes {key:?}"));
    }
}

#[test]
fn headers_match_as_the_table_says() {
    let none = || Binding::topic("t");
    let both = || none().header("a", 1).header("b", "x");
    let cases: Vec<(_, Vec<(_, HeaderValue)>, _)> = vec![
        (
            both(),
            vec![("b", "x".into()), ("c", true.into()), ("a", 1.into())],
            true,
        ),
        (both(), vec![("a", 1.into())], false),
        (both(), vec![("a", 1.into()), ("b", "y".into())], false),
        (
            both().match_any(),
            vec![("a", 2.into()), ("b", "x".into())],
            true,
        ),
        (
            both().match_any(),
            vec![("a", 2.into()), ("c", "x".into())],
            false,
        ),
        (none(), vec![], true),
        (none().match_any(), vec![("a", 1.into())], false),
        (none().key("is not looked at"), vec![], true),
        (
            none().header("a", HeaderTest::Present),
            vec![("a", 1.5.into())],
            true,
        ),
        (
            none().header("a", HeaderTest::Present),
            vec![("a", HeaderValue::Null)],
            true,
        ),
        (
            none().header("a", HeaderTest::Present),
            vec![("A", 1.into())],
            false,
        ),
        (none().header("a", 1), vec![("a", "1".into())], false),
        (none().header("a", 1), vec![("a", true.into())], false),
        (
            none().header("a", 1),
            vec![("a", HeaderValue::List(vec![1.into()]))],
            false,
        ),
        (
            none().header("a", 1),
            vec![("a", 2.into()), ("a", 1.into())],
            true,
        ),
        (
            none().header("a", "x"),
            vec![("a", b"x".to_vec().into())],
            true,
        ),
        (
            none().header("a", ""),
            vec![("a", HeaderValue::Null)],
            false,
        ),
        (none().header("", ""), vec![("", "".into())], true),
    ];
    for (binding, headers, expected) in cases {
        let headers = Vec::from_iter(
            headers
                .into_iter()
                .map(|(name, value)| (name.to_owned(), value)),
        );
        assert_eq!(
            matches(Headers, &binding, "key", &headers),
            expected,
            "{binding:?} and {headers:?}"
        );
    }
}

/// Backtracking would try more ways to fail than there is time for.
#[test]
fn longest_patterns_full_of_wildcards_are_decided() {
    let key = ["a"; 128].join(".");
    for (unit, count) in [("#.", 127), ("#.a.", 63), ("#.*.", 63)] {
        let fits = |last| {
            matches(
                Topic,
                &Binding::topic("t").key(unit.repeat(count) + last),
                &key,
                &[],
            )
        };
        assert_eq!((fits("a"), fits("b")), (true, false), "{unit}");
    }
    let dots = ".".repeat(255);
    assert!(matches(Topic, &Binding::topic("t").key(&dots), &dots, &[]));
}

#[test]
fn cycles_and_diamonds_reach_each_topic_once() {
    let mut router = Router::default();
    let fanout = || ExchangeConfig::new(Fanout);
    router.declare(
        "a",
        fanout(),
        [
            Binding::exchange("a"),
            Binding::topic("t"),
            Binding::topic("t").key("again"),
        ],
    );
    router.declare("b", fanout(), [Binding::exchange("a"), Binding::topic("t")]);
    router.declare(
        "c",
        fanout(),
        [
            Binding::exchange("a"),
            Binding::exchange("b"),
            Binding::topic("u"),
        ],
    );
    router.declare("a", fanout(), [Binding::exchange("c")]);
    ["a", "b", "c"]
        .into_iter()
        .for_each(|exchange| assert_eq!(topics(&router, exchange, ""), ["t", "u"]));
}

#[test]
fn alternate_takes_only_what_no_binding_matches() {
    let mut router = Router::default();
    let direct = |alternate| ExchangeConfig::new(Direct).alternate(alternate);
    router.declare("empty", direct("missing"), []);
    router.declare(
        "spare",
        direct("main"),
        ["a", "b", "c"].map(|key| Binding::topic("rest").key(key)),
    );
    router.declare(
        "main",
        direct("spare"),
        [
            Binding::topic("t").key("a"),
            Binding::exchange("empty").key("b"),
        ],
    );
    let cases: [(&str, &[&str]); 4] = [("a", &["t"]), ("b", &[]), ("c", &["rest"]), ("d", &[])];
    cases
        .into_iter()
        .for_each(|(key, expected)| assert_eq!(topics(&router, "main", key), expected, "{key}"));
}

#[test]
fn unbinding_removes_empty_branches_and_leaves_snapshots_unchanged() {
    let mut router = Router::default();
    let bindings = ["a.#.b", "a.*", "a"].map(|key| Binding::topic("t").key(key));
    router.declare("x", ExchangeConfig::new(Topic), bindings.clone());
    let snapshot = router.clone();
    bindings
        .into_iter()
        .for_each(|binding| router.make("x", ExchangeChange::Unbind(binding.into())));
    assert!(router.get("", "x").unwrap().trie.is_leaf());
    assert_eq!(topics(&snapshot, "x", "a.b"), ["t"]);
}

#[test]
fn a_search_that_is_stopped_after_each_step_finds_the_same() {
    let mut router = Router::default();
    let binding = |length: usize| {
        let last = if length.is_multiple_of(10) {
            "end"
        } else {
            "miss"
        };
        Binding::topic(format!("q{length}")).key("#.a.".repeat(length) + last)
    };
    router.declare("x", ExchangeConfig::new(Topic), (1..40).map(binding));
    let key = "a.".repeat(100) + "end";
    let mut search = router.search("", "x", &key, &[]).unwrap();
    let steps = (1..).find(|_| search.advance(1)).unwrap();
    assert!(steps > 5000, "it took {steps} steps, so one does too much");
    assert_eq!(Vec::from_iter(search.into_topics()), ["q10", "q20", "q30"]);
}
