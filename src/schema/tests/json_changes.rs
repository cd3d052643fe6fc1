use serde_json::{Value, json};

use super::Judged::{No, Unknown, Yes};
use super::{Judged, assert_change, with};
use crate::Schema;

fn schema(source: &Value) -> Schema {
    Schema::json_schema(source.to_string())
}

fn assert_changes(cases: &[(&str, Value, Value, Judged, Judged)]) {
    for (name, old, new, backward, forward) in cases {
        assert_change(name, (schema(old), schema(new)), *backward, *forward);
    }
}

/// Its properties are strings.
fn object(names: &[&str], required: &[&str]) -> Value {
    let properties = Value::from_iter(names.iter().map(|name| (*name, json!({"type": "string"}))));
    json!({"type": "object", "properties": properties, "required": required})
}

fn and(mut schema: Value, keyword: &str, argument: impl Into<Value>) -> Value {
    schema[keyword] = argument.into();
    schema
}

#[test]
#[rustfmt::skip]
fn changes_to_properties() {
    let closed = |names| and(object(names, &[]), "additionalProperties", false);
    let open = |names| and(object(names, &[]), "additionalProperties", true);
    let map = |kind| json!({"type": "object", "additionalProperties": {"type": kind}});
    let matching = |names| and(object(names, &[]), "patternProperties", json!({"^x": true}));
    assert_changes(&[
        ("described", object(&["a"], &[]), and(object(&["a"], &[]), "title", "A"), Yes, Yes),
        ("optional field added", object(&["a"], &[]), object(&["a", "b"], &[]), Yes, Yes),
        ("required field added", object(&["a"], &[]), object(&["a", "b"], &["b"]), No("at /b: the reader requires"), Yes),
        ("newly required field", object(&["a"], &[]), object(&["a"], &["a"]), No("at /a: the reader requires"), Yes),
        ("required field removed", object(&["a", "b"], &["b"]), object(&["a"], &[]), Yes, No("at /b")),
        ("required field renamed", object(&["a"], &["a"]), object(&["b"], &["b"]), No("at /b"), No("at /a")),
        ("optional field renamed", object(&["a"], &[]), object(&["b"], &[]), Yes, Yes),
        ("field renamed, closed", closed(&["a"]), closed(&["b"]), No("at /a"), No("at /b")),
        ("field added, closed", closed(&["a"]), closed(&["a", "b"]), Yes, No("at /b")),
        ("field added, open on purpose", open(&["a"]), open(&["a", "b"]), No("at /b"), Yes),
        ("first field of a free object", json!({"type": "object"}), object(&["a"], &[]), No("at /a"), Yes),
        ("required name given a type", object(&["a"], &["b"]), object(&["a", "b"], &["b"]), No("at /b"), Yes),
        ("closed", object(&["a"], &[]), closed(&["a"]), No("at /*"), Yes),
        ("map's values widened", map("integer"), map("number"), Yes, No("at /*")),
        ("field beside patterns", matching(&["a"]), matching(&["a", "b"]), Unknown("patternProp"), Unknown("patternProp")),
    ]);
}

#[test]
#[rustfmt::skip]
fn changes_to_values() {
    let of = |kind| json!({"type": kind});
    let (integer, string) = (|key, it: i64| and(of("integer"), key, it), |key, it: Value| and(of("string"), key, it));
    let draft_4 = json!({"$schema": "http://json-schema.org/draft-04/schema#", "minimum": 0, "exclusiveMinimum": true});
    let list = |items: Value| json!({"type": "array", "items": items});
    let pair = json!({"type": "array", "prefixItems": [of("string"), of("null")], "items": false});
    assert_changes(&[
        ("type widened", of("integer"), of("number"), Yes, No("a number with a fraction")),
        ("type changed", of("integer"), of("string"), No("an integer"), No("a string")),
        ("made nullable", of("string"), json!({"type": ["string", "null"]}), Yes, No("may send null")),
        ("anything", of("string"), json!(true), Yes, No("may send")),
        ("nothing", of("string"), json!(false), No("a string"), Yes),
        ("enum grown", json!({"enum": ["a"]}), json!({"enum": ["a", "b"]}), Yes, No("may send \"b\"")),
        ("enum opened", json!({"const": "ab"}), string("maxLength", 2.into()), Yes, No("has enum")),
        ("booleans listed", of("boolean"), json!({"enum": [true, false]}), Yes, Yes),
        ("minimum raised", integer("minimum", 0), integer("minimum", 1), No("minimum 1"), Yes),
        ("bound respelled", integer("exclusiveMaximum", 5), integer("maximum", 4), Yes, Yes),
        ("bound made strict", json!({"minimum": 0}), json!({"exclusiveMinimum": 0}), No("exclusiveMinimum 0"), Yes),
        ("huge bound", integer("maximum", i64::MAX), integer("maximum", i64::MAX - 1), No("maximum"), Yes),
        ("draft changed", draft_4, json!({"exclusiveMinimum": 0}), Yes, Yes),
        ("finer multiple", integer("multipleOf", 10), integer("multipleOf", 5), Yes, Unknown("multipleOf")),
        ("length limited", of("string"), string("maxLength", 9.into()), No("maxLength 9"), Yes),
        ("empty minimum", of("string"), string("minLength", 0.into()), Yes, Yes),
        ("pattern changed", string("pattern", "a".into()), string("pattern", "a|b".into()), Unknown("pattern"), Unknown("pattern")),
        ("pattern kept", string("pattern", "a".into()), json!({"pattern": "a"}), Yes, No("may send")),
        ("format added", of("string"), string("format", "email".into()), Unknown("format"), Yes),
        ("items widened", list(of("integer")), list(of("number")), Yes, No("at /*")),
        ("items made unique", of("array"), and(of("array"), "uniqueItems", true), No("uniqueItems"), Yes),
        ("pair made a list", pair, list(json!({"type": ["string", "null"]})), Yes, No("at /0")),
    ]);
}

#[test]
#[rustfmt::skip]
fn changes_to_structure() {
    let event = |kind: &str| json!({"type": "object", "required": ["kind"], "properties": {"kind": {"const": kind}}});
    let nullable = |inner: Value| json!({"anyOf": [inner, {"type": "null"}]});
    let behind_a_ref = |inner: Value| json!({"$ref": "#/$defs/it", "$defs": {"it": inner}});
    let tree = |kind| json!({"type": "object", "properties": {"next": {"$ref": "#"}, "value": {"type": kind}}});
    let condition = |name: &str| json!({"if": {"required": ["a"]}, "then": {"required": [name]}});
    let (a, required_a) = (object(&["a"], &[]), object(&["a"], &["a"]));
    assert_changes(&[
        ("moved into $defs", a.clone(), behind_a_ref(a.clone()), Yes, Yes),
        ("changed behind a $ref", behind_a_ref(a.clone()), behind_a_ref(required_a.clone()), No("at /a"), Yes),
        ("recursive type widened", tree("integer"), tree("number"), Yes, No("value: the writer may send a number")),
        ("split over allOf", required_a.clone(), json!({"allOf": [a, {"required": ["a"]}]}), Yes, Yes),
        ("changed inside anyOf", nullable(a.clone()), nullable(required_a.clone()), No("at /a"), Yes),
        ("types as anyOf", json!({"type": ["string", "null"]}), nullable(json!({"type": "string"})), Yes, Yes),
        ("tagged branch added", json!({"oneOf": [event("a")]}), json!({"oneOf": [event("a"), event("b")]}), Yes, No("none of")),
        ("overlapping branch added", json!({"oneOf": [a]}), json!({"oneOf": [a, required_a]}), Unknown("two branches"), Yes),
        ("condition kept", condition("b"), and(condition("b"), "type", "object"), No("may send"), Yes),
        ("condition changed", condition("b"), condition("c"), Unknown("if"), Unknown("if")),
        ("not added", json!({}), json!({"not": {"const": 1}}), Unknown("not"), Yes),
    ]);
}

#[test]
#[rustfmt::skip]
fn changes_to_defaults() {
    let holding = |property: Value| json!({"type": "object", "properties": {"a": property}});
    let with_default = |default: f64| holding(json!({"default": default}));
    let required = |default| and(with_default(default), "required", json!(["a"]));
    let behind_a_ref = |default| and(holding(json!({"$ref": "#/$defs/a"})), "$defs", json!({"a": {"default": default}}));
    let listed = |default| json!({"type": "array", "items": {"anyOf": [with_default(default), {"type": "null"}]}});
    let beside_patterns = |schema| and(schema, "patternProperties", json!({"^x": true}));
    assert_changes(&[
        ("changed", with_default(1.5), with_default(2.5), No("at /a: the writer's default is 1.5, and the reader's is 2.5"), No("default")),
        ("changed behind a $ref", behind_a_ref(1), behind_a_ref(2), No("at /a"), No("at /a")),
        ("changed in a list", listed(1.5), listed(2.5), No("at /*/a"), No("at /*/a")),
        ("moved and respelled", with_default(1.0), behind_a_ref(1), Yes, Yes),
        ("stated", beside_patterns(holding(json!({}))), beside_patterns(with_default(1.5)), Yes, Yes),
        ("changed where it is never used", required(1.5), required(2.5), Yes, Yes),
    ]);
}

#[test]
fn comparison_that_would_take_too_long_is_refused() {
    let choice = json!({"anyOf": [{"minimum": 1}, {"minimum": 2}]});
    let (old, new) = (json!({"allOf": vec![choice; 50]}), json!({"minimum": 0}));
    assert_change(
        "2^50 cases",
        (schema(&old), schema(&new)),
        Unknown("steps"),
        Unknown("no single branch"),
    );
}

/// Whatever is called compatible is so for the validator too. Objects state `additionalProperties`,
/// since without it the writer is trusted to send nothing undeclared.
#[test]
fn no_change_that_passes_loses_a_value() {
    fn random(rng: &mut fastrand::Rng, depth: u32) -> Value {
        let mut schema = json!({});
        for _ in 0..rng.usize(..3) {
            let (number, name) = (rng.u8(..3), ["a", "b"][rng.usize(..2)]);
            let kind = ["null", "integer", "number", "string", "array", "object"][rng.usize(..6)];
            let bounds = [
                "minimum",
                "exclusiveMinimum",
                "maximum",
                "exclusiveMaximum",
                "minLength",
                "maxItems",
            ];
            match rng.usize(..if depth == 0 { 4 } else { 9 }) {
                0 => schema["type"] = kind.into(),
                1 => schema["enum"] = json!([number, name]),
                2 => schema[bounds[rng.usize(..6)]] = number.into(),
                3 => schema["required"] = json!([name]),
                4 => schema[["items", "not"][rng.usize(..2)]] = random(rng, depth - 1),
                5 => {
                    schema["properties"] = json!({name: random(rng, depth - 1)});
                    schema["additionalProperties"] = rng.bool().into();
                }
                _ => {
                    let keyword = ["anyOf", "oneOf", "allOf", "prefixItems"][rng.usize(..4)];
                    schema[keyword] = json!([random(rng, depth - 1), random(rng, depth - 1)]);
                }
            }
        }
        schema
    }
    let atoms = json!([null, true, -1, 0, 0.5, 1, 1.5, 2, 3, "", "a", "b", [], {}]);
    let holding = |it: &Value| {
        [
            json!([it]),
            json!([1, it]),
            json!({"a": it}),
            json!({"a": 1, "b": it}),
            it.clone(),
        ]
    };
    let bodies = Vec::from_iter(
        atoms
            .as_array()
            .unwrap()
            .iter()
            .flat_map(holding)
            .map(|it| it.to_string()),
    );
    let mut rng = fastrand::Rng::with_seed(1);
    let all = Vec::from_iter((0..200).map(|_| {
        let source = random(&mut rng, 2);
        let schemas = with(schema(&source));
        let fits = Vec::from_iter(
            bodies
                .iter()
                .map(|body| schemas.check("t", None, Some(body.as_bytes())).is_ok()),
        );
        (
            super::super::json::JsonSchema::new(&source.to_string()).unwrap(),
            fits,
            source,
        )
    }));
    let mut passed = 0;
    for (reader, takes, reads) in &all {
        for (_, sends, writes) in all
            .iter()
            .filter(|(writer, ..)| reader.can_read(writer).is_ok())
        {
            let lost = (0..bodies.len())
                .find(|at| sends[*at] && !takes[*at])
                .map(|at| &bodies[at]);
            assert_eq!(lost, None, "{reads} is said to read {writes}");
            passed += usize::from(takes.contains(&false));
        }
    }
    assert!(passed > 500, "only {passed} changes passed");
}
