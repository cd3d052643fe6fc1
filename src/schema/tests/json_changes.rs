use std::cell::Cell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Map, Value, json};

use super::Expected::{No, Unknown, Yes};
use super::{Expected, add, assert_change, with};
use crate::model::property;
use crate::schema::file::File;
use crate::schema::json::JsonSchema;
use crate::{ErrorKind, Schema};

fn schema(source: &Value) -> Schema {
    Schema::json_schema(source.to_string())
}

fn assert_changes(cases: &[(&str, Value, Value, Expected, Expected)]) {
    for (name, old, new, backward, forward) in cases {
        assert_change(name, schema(old), schema(new), *backward, *forward);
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
        ("field added, open on purpose", open(&["a"]), open(&["a", "b"]), Yes, Yes),
        ("first field of a free object", json!({"type": "object"}), object(&["a"], &[]), Yes, Yes),
        ("required name given a type", object(&["a"], &["b"]), object(&["a", "b"], &["b"]), No("at /b"), Yes),
        ("closed", object(&["a"], &[]), closed(&["a"]), No("at /*"), Yes),
        ("map's values widened", map("integer"), map("number"), Yes, No("at /*")),
        ("field beside patterns", matching(&["a"]), matching(&["a", "b"]), Yes, Yes),
        ("pattern added", object(&["a"], &[]), and(object(&["a"], &[]), "patternProperties", json!({"^x": false})), Unknown("patternProp"), Yes),
        ("pattern's values widened", json!({"patternProperties": {"^x": {"type": "integer"}}}), json!({"patternProperties": {"^x": {"type": "number"}}}), Yes, No("at /^x")),
        ("field of a listed value", json!({"const": {"o": {"a": 1}}}), json!({"properties": {"o": object(&["a"], &[])}}), No("at /o"), No("may send")),
    ]);
}

/// Keywords that stand unchanged beside `properties`, and whether they let the earlier version read
/// a property that it does not know.
#[rustfmt::skip]
fn neighbours() -> Vec<(Value, bool)> {
    let needs = |name| json!({"required": [name]});
    vec![
        (json!({"additionalProperties": true}), true),
        (json!({"additionalProperties": {}}), true),
        (json!({"additionalProperties": false}), false),
        (json!({"additionalProperties": {"type": "integer"}}), false),
        (json!({"if": {"properties": {"a": {"const": "x"}}}, "then": needs("c"), "else": needs("d")}), true),
        (json!({"allOf": [{"if": needs("a"), "then": needs("c")}]}), true),
        (json!({"dependencies": {"a": ["c"]}}), true),
        (json!({"dependentRequired": {"a": ["c"]}}), true),
        (json!({"dependentSchemas": {"a": needs("c")}}), true),
        (json!({"patternProperties": {"^x-": {"type": "integer"}}}), true),
        (json!({"patternProperties": {"^x-": true}, "additionalProperties": false, "required": ["x-id"]}), false),
        (json!({"unevaluatedProperties": true}), true),
        (json!({"unevaluatedProperties": false}), false),
        (json!({"unevaluatedProperties": false, "allOf": [{"properties": {"c": true}}]}), false),
        (json!({"propertyNames": {"pattern": "^[a-z]+$"}, "minProperties": 1, "maxProperties": 9}), true),
        (json!({"not": needs("c")}), true),
        (json!({"oneOf": [needs("c"), needs("d")], "anyOf": [needs("a"), needs("c")]}), true),
    ]
}

#[test]
fn optional_property_may_be_added_beside_any_keyword() {
    for (keywords, is_open) in neighbours() {
        let with = |names| {
            let mut schema = object(names, &[]);
            schema
                .as_object_mut()
                .unwrap()
                .extend(keywords.as_object().unwrap().clone());
            schema
        };
        let forward = match (
            is_open,
            keywords.get("unevaluatedProperties"),
            keywords.get("patternProperties"),
        ) {
            (true, ..) => Yes,
            (false, None, None) => No("at /b"),
            (false, ..) => Unknown("Tolva cannot compare"),
        };
        let name = keywords.to_string();
        assert_change(
            &name,
            schema(&with(&["a"])),
            schema(&with(&["a", "b"])),
            Yes,
            forward,
        );
    }
}

#[test]
fn optional_property_may_be_added_inside_any_keyword() {
    let other = json!({"properties": {"b": {"type": "integer"}}, "required": ["b"]});
    let tagged = |tag, mut branch: Value| {
        branch["properties"]["tag"] = json!({"const": tag});
        branch["required"]
            .as_array_mut()
            .unwrap()
            .push("tag".into());
        branch.as_object_mut().unwrap().remove("type");
        and(branch, "additionalProperties", false)
    };
    let places: [&dyn Fn(Value) -> Value; _] = [
        &|it| json!({"if": {"required": ["a"]}, "then": it}),
        &|it| json!({"dependentSchemas": {"a": it}}),
        &|it| json!({"patternProperties": {"^x": it}}),
        &|it| json!({"contains": it, "maxContains": 2}),
        &|it| json!({"prefixItems": [it], "unevaluatedItems": false}),
        &|it| json!({"$ref": "#/$defs/it", "$defs": {"it": it}, "unevaluatedProperties": false}),
        &|it| json!({"oneOf": [it, other]}),
        &|it| json!({"oneOf": [tagged(1, it), tagged(2, other.clone())]}),
        // The name is in use, but for another object.
        &|it| json!({"properties": {"one": it, "other": other}, "unevaluatedProperties": false}),
    ];
    for place in places {
        let old = place(object(&["a"], &[]));
        let added = add(
            &mut with(schema(&old)),
            schema(&place(object(&["a", "b"], &[]))),
        );
        assert_eq!(added, Ok(()), "{old}");
        let required = add(
            &mut with(schema(&old)),
            schema(&place(object(&["a", "b"], &["b"]))),
        );
        assert_eq!(
            required.map_err(|it| it.kind()),
            Err(ErrorKind::Conflict),
            "{old}"
        );
    }
}

#[test]
#[rustfmt::skip]
fn property_that_the_writer_mentions_is_not_new() {
    let beside = |keyword, argument: Value| {
        let with = |names| and(and(object(names, &[]), keyword, argument.clone()), "if", json!({"required": ["a"]}));
        (with(&["a"]), with(&["a", "b"]))
    };
    for ((old, new), backward) in [
        (beside("then", json!({"properties": {"b": {"type": "integer"}}})), No("at /b: the writer may send an integer")),
        (beside("then", json!({"properties": {"b": {"type": "string"}}})), Yes),
        (beside("else", json!({"required": ["b"]})), No("at /b")),
        (beside("dependentRequired", json!({"a": ["b"]})), No("at /b")),
        (beside("allOf", json!([{"properties": {"b": true}}])), No("at /b")),
    ] {
        assert_change(&old.to_string(), schema(&old), schema(&new), backward, Yes);
    }
}

#[test]
#[rustfmt::skip]
fn changes_to_values() {
    let of = |kind| json!({"type": kind});
    let integer = |key, it: i64| and(of("integer"), key, it);
    let string = |key, it: Value| and(of("string"), key, it);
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
    let a = object(&["a"], &[]);
    let required_a = object(&["a"], &["a"]);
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
        ("outcome changed", condition("b"), condition("c"), No("at /c"), No("at /b")),
        ("test changed", condition("b"), and(condition("b"), "if", json!({"required": ["c"]})), Unknown("if"), Unknown("if")),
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
        ("changed", with_default(1.5), with_default(2.5), No("at /a: the writer's default is 1.5, but the reader's is 2.5"), No("default")),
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
    let old = json!({"allOf": vec![choice; 50]});
    let new = json!({"minimum": 0});
    assert_change(
        "2^50 cases",
        schema(&old),
        schema(&new),
        Unknown("steps"),
        Unknown("no single branch"),
    );
}

/// An object with one keyword that takes no subschema.
fn any_simple_keyword() -> impl Strategy<Value = Value> {
    let name = || select(&["a", "b"]);
    let kind = select(&["null", "integer", "number", "string", "array", "object"]);
    let bound = select(&[
        "minimum",
        "exclusiveMinimum",
        "maximum",
        "exclusiveMaximum",
        "minLength",
        "maxItems",
    ]);
    prop_oneof![
        kind.prop_map(|kind| json!({"type": kind})),
        (0..3, name()).prop_map(|(number, name)| json!({"enum": [number, name]})),
        (bound, 0..3).prop_map(|(bound, number)| json!({bound: number})),
        name().prop_map(|name| json!({"required": [name]})),
    ]
}

fn any_schema(depth: u32) -> BoxedStrategy<Value> {
    let keyword = if depth == 0 {
        any_simple_keyword().boxed()
    } else {
        let inner = any_schema(depth - 1);
        let of_one = (select(&["items", "not"]), inner.clone())
            .prop_map(|(keyword, inner)| json!({keyword: inner}));
        let properties = (select(&["a", "b"]), inner.clone(), any::<bool>()).prop_map(
            |(name, inner, is_open)| json!({"properties": {name: inner}, "additionalProperties": is_open}),
        );
        let matching = (inner.clone(), any::<bool>()).prop_map(
            |(inner, is_open)| json!({"patternProperties": {"^a": inner}, "additionalProperties": is_open}),
        );
        let conditional = (select(&["then", "else"]), inner.clone())
            .prop_map(|(outcome, inner)| json!({"if": {"required": ["a"]}, outcome: inner}));
        let dependent = inner
            .clone()
            .prop_map(|inner| json!({"dependentSchemas": {"a": inner}}));
        let of_two = (
            select(&["anyOf", "oneOf", "allOf", "prefixItems"]),
            vec(inner, 2),
        )
            .prop_map(|(keyword, inner)| json!({keyword: inner}));
        prop_oneof![6 => any_simple_keyword(), 1 => of_one, 2 => properties, 1 => matching, 1 => conditional, 1 => dependent, 4 => of_two].boxed()
    };
    let merge = |parts: Vec<Value>| {
        let members = parts
            .iter()
            .flat_map(|part| part.as_object().unwrap().clone());
        Value::Object(Map::from_iter(members))
    };
    vec(keyword, 0..3).prop_map(merge).boxed()
}

fn sample_bodies() -> Vec<String> {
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
    let bodies = atoms.as_array().unwrap().iter().flat_map(holding);
    bodies.map(|it| it.to_string()).collect()
}

/// If a reader is said to be compatible with a writer, the validator agrees for every sample body.
#[test]
fn no_change_that_passes_loses_a_value() {
    let bodies = sample_bodies();
    // A writer is trusted not to send a name that it does not mention, so each mentions them all.
    let all = json!({"$ref": "#/$defs/all"});
    let mentions = json!({"all": {"properties": {"a": all, "b": all}, "items": all}});
    let compile = |source: &Value| {
        let source = &and(
            and(source.clone(), "$defs", mentions.clone()),
            "$ref",
            "#/$defs/all",
        );
        let compiled = JsonSchema::new(&[File::new(None, &source.to_string())]).unwrap();
        let fits = Vec::from_iter(
            bodies
                .iter()
                .map(|it| compiled.check(it.as_bytes()).is_ok()),
        );
        (compiled, fits, source.clone())
    };
    let passed = Cell::new(0);
    // Every pair within a list is compared, which is much faster than compiling for each pair.
    property::check(8, vec(any_schema(2), 0..130), |sources| {
        let all = Vec::from_iter(sources.iter().map(compile));
        for (reader, takes, reads) in &all {
            for (writer, sends, writes) in &all {
                if reader.can_read(writer).is_ok() {
                    let lost = (0..bodies.len()).find(|at| sends[*at] && !takes[*at]);
                    let lost = lost.map(|at| &bodies[at]);
                    assert_eq!(lost, None, "{reads} is said to read {writes}");
                    passed.update(|count| count + usize::from(takes.contains(&false)));
                }
            }
        }
    });
    assert!(passed.get() > 500, "only {passed:?} changes passed");
}
