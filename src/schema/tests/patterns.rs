//! Patterns with look-around, which are matched by our own automaton.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use super::{assert_body, with};
use crate::Schema;
use crate::model::property;
use crate::schema::Schemas;

fn schema(source: Value) -> Schemas {
    with(Schema::json_schema(source.to_string()))
}

#[test]
fn look_around_is_matched() {
    for (pattern, fitting, misfit) in [
        (r"^(?!-)(?!.*--)[a-z-]{1,32}(?<!-)$", "a-b", "a--b"),
        (r"^(?=.*\d)(?=.*[A-Z]).{3,}$", "éA1", "éa1"),
        (r"^((?!no).)*$", "on", "a no"),
        (r"(?<=\bv)\d", "a v1", "av1"),
        (r"^[(?=]+(?!x)", "(?", "a"),
    ] {
        let schemas = schema(json!({"pattern": pattern}));
        assert_body(&schemas, json!(fitting).to_string(), "");
        assert_body(&schemas, json!(misfit).to_string(), "it does not match");
        assert_body(&schemas, "1", "");
    }
}

#[test]
fn look_around_in_pattern_properties_decides_which_are_additional() {
    for draft in [
        "http://json-schema.org/draft-04/schema#",
        "https://json-schema.org/draft/2020-12/schema",
    ] {
        let schemas = schema(json!({
            "$schema": draft,
            "properties": {"id": {"minimum": 1}, "x-id": {}},
            "patternProperties": {"^(?!x-)": {"type": "integer"}, "^x-y": {"type": "null"}},
            "additionalProperties": false,
        }));
        assert_body(
            &schemas,
            r#"{"id": 1, "a": 2, "x-id": "a", "x-y": null}"#,
            "",
        );
        assert_body(&schemas, r#"{"id": "a"}"#, "at /id");
        assert_body(&schemas, r#"{"a": "a"}"#, "at /a");
        assert_body(&schemas, r#"{"x-a": 1}"#, "at /x-a");
    }
}

#[test]
fn look_around_takes_linear_time_and_is_charged() {
    let schemas = schema(json!({"pattern": "^(?:(?=(a+)+b)a)*$"}));
    let text = |count| json!("a".repeat(count)).to_string();
    assert_body(&schemas, text(50_000), "does not match");
    assert_body(&schemas, text(2 << 20), "limit of 4000000 steps");
}

fn any_pattern() -> impl Strategy<Value = String> {
    let atom = select(&["a", "b", "ab", ".", "[^a]", "^", "$"]).prop_map(str::to_owned);
    atom.prop_recursive(4, 16, 3, |inner| {
        let repeat = select(&["*", "+", "?", "{2}", "{0,2}"]);
        prop_oneof![
            vec(inner.clone(), 2..4).prop_map(|parts| parts.concat()),
            vec(inner.clone(), 2).prop_map(|branches| format!("(?:{})", branches.join("|"))),
            (inner.clone(), repeat).prop_map(|(inner, repeat)| format!("(?:b?{inner}){repeat}")),
            (select(&["=", "!"]), inner).prop_map(|(sign, inner)| format!("(?{sign}{inner})")),
            select(&["(?<=a)", "(?<!ab)", "(?<=b(?=a))"]).prop_map(str::to_owned),
        ]
    })
}

#[test]
fn automaton_agrees_with_a_backtracking_engine() {
    let texts = [
        "", "a", "b", "aa", "ab", "ba", "bb", "aab", "aba", "bab", "abab", "bbaa",
    ];
    let compared = property::count(300, any_pattern(), |pattern| {
        let source = json!({"pattern": format!("{pattern}(?!c)")});
        // That engine refuses some look-behinds.
        let Ok(backtracking) = jsonschema::validator_for(&source) else {
            return false;
        };
        let schemas = schema(source);
        for text in texts.map(Value::from) {
            let fits = schemas
                .check("t", None, Some(text.to_string().as_bytes()))
                .is_ok();
            assert_eq!(fits, backtracking.is_valid(&text), "{pattern} on {text}");
        }
        true
    });
    assert!(compared > 200, "only {compared} were compared");
}
