use serde_json::{Value, json};

use super::{assert_body, assert_survives_damage, assert_unusable, with};
use crate::Schema;

fn schema(source: Value) -> Schema {
    Schema::json_schema(source.to_string())
}

/// Definitions named from 0 up, each made of a reference to the next.
fn chain(length: usize, link: impl Fn(Value) -> Value, last: Value) -> Schema {
    let links = (0..length)
        .map(|at| link(json!({"$ref": format!("#/$defs/{}", at + 1)})))
        .chain([last]);
    let definitions = Value::from_iter(links.enumerate().map(|(at, link)| (at.to_string(), link)));
    schema(json!({"$defs": definitions, "$ref": "#/$defs/0"}))
}

fn nested(depth: usize, inside: &str) -> String {
    format!("{}{inside}{}", "[".repeat(depth), "]".repeat(depth))
}

#[test]
fn body_that_does_not_fit_is_refused_with_its_path() {
    let shape = |kind, size: &str| json!({"properties": {"kind": {"const": kind}, size: {"type": "number"}}});
    let order = with(schema(json!({
        "type": "object", "required": ["id"], "additionalProperties": false,
        "properties": {
            "id": {"type": "integer", "minimum": 1},
            "lines": {"items": {"required": ["sku"], "properties": {"sku": {"pattern": "^[A-Z]{3}$"}}}},
            "buyer": {"anyOf": [{"$ref": "#/$defs/a%20buyer"}, {"type": "null"}]},
            "shape": {"oneOf": [shape("circle", "radius"), shape("square", "side")]},
            "tags": {"uniqueItems": true},
            "a/b": {"enum": [1, [2]]},
            "labels": {"propertyNames": {"maxLength": 3}},
        },
        "$defs": {"a buyer": {"type": "object", "properties": {"name": {"type": "string"}}}},
    })));
    let whole = r#"{"id": 1.0, "lines": [{"sku": "ABC"}], "buyer": null, "tags": [[[]], [], 1, "1"], "a/b": [2.0]}"#;
    for (body, fault) in [
        (whole, ""),
        ("{}", "at /id: this property is required"),
        (
            r#"{"id": "secret"}"#,
            "at /id: it is not of type \"integer\"",
        ),
        (r#"{"id": 0}"#, "at /id: it is less than the minimum of 1"),
        (
            r#"{"id": 1, "lines": [{"sku": "ABC"}, {}]}"#,
            "at /lines/1/sku: this property is required",
        ),
        (
            r#"{"id": 1, "lines": [{"sku": "abc"}]}"#,
            "at /lines/0/sku: it does not match",
        ),
        (
            r#"{"id": 1, "buyer": {"name": 7}}"#,
            "at /buyer/name: it is not of type",
        ),
        (
            r#"{"id": 1, "buyer": 7}"#,
            "at /buyer: it is not valid under any",
        ),
        (
            r#"{"id": 1, "shape": {"kind": "square", "side": "x"}}"#,
            "at /shape/side",
        ),
        (
            r#"{"id": 1, "tags": [{"a": 1}, {"a": 1.0}]}"#,
            "at /tags: it has non-unique",
        ),
        (r#"{"id": 1, "a/b": 3}"#, "at /a~1b: it is not one of"),
        (
            r#"{"id": 1, "labels": {"long": 1}}"#,
            "at /labels: a property's name is longer",
        ),
        (
            r#"{"id": 1, "other": 1}"#,
            "at /other: the schema does not allow this property",
        ),
        (
            r#"{"id": 1, "buyer": {"name": 7, "name": "x"}}"#,
            "at /buyer/name: it appears twice",
        ),
        (
            r#"{"$serde_json::private::RawValue": "{\"id\": 1}"}"#,
            "does not match schema",
        ),
        (r#"{"id": 1} x"#, "it is not JSON: trailing characters"),
        ("", "it is not JSON"),
    ] {
        assert_body(&order, body, fault);
    }
    assert_survives_damage(&order, whole.as_bytes());
}

#[test]
fn each_draft_has_its_own_rules() {
    let of = |draft, mut source: Value| {
        source["$schema"] = format!("http://json-schema.org/draft-0{draft}/schema#").into();
        with(schema(source))
    };
    assert_body(
        &of(4, json!({"minimum": 1, "exclusiveMinimum": true})),
        "1",
        "minimum of 1",
    );
    assert_body(
        &of(
            7,
            json!({"items": [{"type": "null"}], "additionalItems": false}),
        ),
        "[null, 1]",
        "does not match schema",
    );
    assert_body(&of(7, json!({"format": "email"})), "\"x\"", "email");
    assert_body(&with(schema(json!({"format": "email"}))), "\"x\"", "");
}

#[test]
fn schema_with_external_references_or_unbounded_cost_is_refused() {
    let patterns = Value::from_iter((0..300).map(|at| (format!("^{at}$"), true)));
    for (source, fault) in [
        (json!({"type": "thing"}), "at /type: it is not one of"),
        (
            json!({"$ref": "https://example.invalid/a.json"}),
            "never fetches schemas",
        ),
        (
            json!({"$ref": "file:///no/such/file.json"}),
            "never fetches schemas",
        ),
        (
            json!({"properties": {"a": {"$ref": "other.json#/a"}}}),
            "never fetches schemas",
        ),
        (
            json!({"$schema": "https://example.invalid/meta"}),
            "never fetches meta-schemas",
        ),
        (json!({"$ref": "#/$defs/gone"}), "cannot be resolved"),
        (json!({"$ref": "#"}), "form a cycle"),
        (json!({"anyOf": [{"not": {"$ref": "#"}}]}), "form a cycle"),
        (json!({"pattern": "^(a+)\\1$"}), "no back-reference"),
        (
            json!({"pattern": "(?=(a{500}){500})"}),
            "too large once compiled",
        ),
        (
            json!({"patternProperties": {"(?!a)": {}}, "unevaluatedProperties": false}),
            "not supported",
        ),
        (
            json!({"pattern": "((a{500}){500}){500}"}),
            "small once compiled",
        ),
        (json!({"patternProperties": patterns}), "the limit is 256"),
        (
            json!({"description": "x".repeat(300_000)}),
            "the limit is 256 KiB",
        ),
    ] {
        assert_unusable(schema(source), fault);
    }
    assert_unusable(
        chain(14, |next| json!({"allOf": [next, next]}), json!(true)),
        "limit of 2000 subschemas",
    );
    assert_unusable(
        chain(5000, |next| next, json!(true)),
        "deeper than the limit of 32",
    );
    assert_unusable(
        Schema::json_schema(nested(100_000, "")),
        "limit of 64 levels",
    );
    assert_unusable(Schema::json_schema("{\"type\": }"), "line 1 column 10");
}

#[test]
fn costly_body_is_refused_and_a_merely_large_one_is_not() {
    let any = with(schema(json!(true)));
    let list = |item, count| format!("[{}]", vec![item; count].join(","));
    assert_body(&any, nested(64, ""), "");
    assert_body(&any, nested(1_000_000, ""), "limit of 64 levels");
    assert_body(&any, list("{\"a\":0}", 20_000), "");
    assert_body(&any, list("{\"a\":0}", 100_000), "limit of 4000000 steps");

    let text = |count| format!("\"{}!\"", "a".repeat(count));
    assert_body(&with(schema(json!({"minLength": 1}))), text(15 << 20), "");
    assert_body(
        &with(schema(json!({"pattern": "^(a+)+$"}))),
        text(100_000),
        "does not match",
    );
    assert_body(
        &with(schema(json!({"pattern": "a[ab]{900}c"}))),
        text(1 << 20),
        "steps",
    );

    let long_name = format!("{{\"{}\": 1}}", "n".repeat(1 << 20));
    assert_body(
        &with(schema(json!({"additionalProperties": false}))),
        long_name,
        "location of the error is not available",
    );
}

#[test]
fn recursion_is_bounded_in_time_and_in_stack() {
    let branch = |most| json!({"type": "array", "maxItems": most, "items": {"$ref": "#"}});
    let doubling = with(schema(json!({"anyOf": [branch(8), branch(9)]})));
    assert_body(&doubling, nested(60, ""), "");
    assert_body(&doubling, nested(60, "1"), "does not match schema");

    let again = json!({"items": {"$ref": "#"}, "type": "array"});
    let deep = with(chain(
        14,
        |next| json!({"oneOf": [next, {"type": "null"}], "unevaluatedItems": true}),
        again,
    ));
    assert!(
        deep.check("t", None, Some(nested(63, "1").as_bytes()))
            .is_err()
    );

    let long = with(chain(
        3000,
        |next| json!({"items": next}),
        json!({"type": "null"}),
    ));
    assert_body(&long, nested(64, ""), "");
    let tall = (0..62).fold(json!({"type": "null"}), |inner, _| json!({"items": inner}));
    assert_body(
        &with(schema(tall)),
        nested(62, "1"),
        "/0/0: it is not of type",
    );
}
