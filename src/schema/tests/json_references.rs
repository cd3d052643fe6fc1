//! Where a JSON Schema's references lead.

use serde_json::{Value, json};

use super::Expected::{No, Yes};
use super::{assert_body, assert_change, assert_unusable, with};
use crate::Schema;
use crate::schema::gathering;

const DRAFT_4: &str = "http://json-schema.org/draft-04/schema#";
const DRAFT_7: &str = "http://json-schema.org/draft-07/schema#";
const DRAFT_2019: &str = "https://json-schema.org/draft/2019-09/schema";

fn schema(source: Value, references: &[(&str, Value)]) -> Schema {
    let alone = Schema::json_schema(source.to_string());
    references.iter().fold(alone, |schema, (name, file)| {
        schema.reference(*name, file.to_string())
    })
}

fn to(reference: &str) -> Value {
    json!({"$ref": reference})
}

#[test]
#[rustfmt::skip]
fn each_way_of_referring_reaches_its_target() {
    let integer = || json!({"type": "integer"});
    let with_id = |key: &str, id| json!({key: id, "type": "integer"});
    for schema in [
        schema(to("a.json"), &[("a.json", integer())]),
        schema(to("./b/../a b.json#/$defs/n"), &[("a b.json", json!({"$defs": {"n": integer()}}))]),
        schema(to("b/c.json"), &[("b/c.json", to("a.json")), ("a.json", json!(false)), ("b/a.json", integer())]),
        schema(to("../a.json"), &[("a.json", json!(false)), ("../a.json", integer())]),
        schema(to("b/c.json"), &[("b/c.json", to("a.json")), ("a.json", integer())]),
        schema(json!({"$id": "https://a.example/b/c", "$ref": "/b/a"}), &[("a", integer())]),
        schema(json!({"$id": "urn:example:c", "$ref": "a.json"}), &[("a.json", integer())]),
        schema(to("https://a.example/n"), &[("any name", with_id("$id", "https://a.example/n"))]),
        schema(json!({"$ref": "#n", "$defs": {"a": with_id("$anchor", "n")}}), &[]),
        schema(json!({"$schema": DRAFT_7, "$ref": "#n", "definitions": {"a": with_id("$id", "#n")}}), &[]),
        schema(json!({"$schema": DRAFT_4, "$ref": "#n", "definitions": {"a": with_id("id", "#n")}}), &[]),
        schema(json!({"$ref": "in", "$defs": {"n": false, "a": {"$id": "in", "$ref": "#/$defs/n", "$defs": {"n": integer()}}}}), &[]),
        schema(json!({"allOf": [{"$id": "in", "$ref": "#/$defs/n"}], "$defs": {"n": integer()}}), &[]),
        schema(json!({"$schema": DRAFT_7, "$ref": "#/definitions/List<a>", "definitions": {"List<a>": integer()}}), &[]),
        schema(json!({"type": "integer", "$defs": {"unused": to("gone.json")}}), &[]),
        schema(to(&format!("{DRAFT_7}/definitions/nonNegativeInteger")), &[]),
        schema(json!({"$schema": "urn:example:meta", "type": "integer"}), &[("urn:example:meta", json!({"$schema": DRAFT_7}))]),
    ] {
        let schemas = with(schema);
        assert_body(&schemas, "1", "");
        assert_body(&schemas, "null", "it is not of type \"integer\"");
    }
}

#[test]
fn each_file_keeps_the_rules_of_its_draft() {
    let properties = json!({"properties": {"a": to("4"), "b": to("7"), "c": {"format": "email"}}});
    let schemas = with(schema(
        properties,
        &[
            (
                "4",
                json!({"$schema": DRAFT_4, "minimum": 1, "exclusiveMinimum": true}),
            ),
            ("7", json!({"$schema": DRAFT_7, "format": "email"})),
        ],
    ));
    assert_body(&schemas, r#"{"a": 2, "c": "x"}"#, "");
    assert_body(&schemas, r#"{"a": 1}"#, "at /a");
    assert_body(&schemas, r#"{"b": "x"}"#, "at /b");

    let pair = json!({"items": [{"type": "null"}]});
    let inheriting = schema(json!({"$schema": DRAFT_7, "$ref": "a"}), &[("a", pair)]);
    assert_body(&with(inheriting), "[1]", "at /0");
}

#[test]
fn dynamic_reference_leads_to_the_outermost_anchor() {
    let list =
        json!({"items": {"$dynamicRef": "#item"}, "$defs": {"any": {"$dynamicAnchor": "item"}}});
    let of =
        |kind| json!({"$ref": "list", "$defs": {"it": {"$dynamicAnchor": "item", "type": kind}}});
    let lists = with(schema(
        json!({"properties": {"a": to("numbers"), "b": to("strings"), "c": to("list")}}),
        &[
            ("list", list),
            ("numbers", of("number")),
            ("strings", of("string")),
        ],
    ));
    assert_body(&lists, r#"{"a": [1], "b": ["x"], "c": [null]}"#, "");
    assert_body(&lists, r#"{"a": ["x"]}"#, "at /a/0");
    assert_body(&lists, r#"{"b": [1]}"#, "at /b/0");

    let tree = json!({"$recursiveAnchor": true, "items": {"$recursiveRef": "#"}});
    let narrow =
        json!({"$schema": DRAFT_2019, "$recursiveAnchor": true, "$ref": "tree", "maxItems": 1});
    assert_body(
        &with(schema(narrow, &[("tree", tree)])),
        "[[[], []]]",
        "at /0",
    );

    let schemas = with(schema(
        to("https://json-schema.org/draft/2020-12/schema"),
        &[],
    ));
    assert_body(&schemas, r#"{"items": {"minimum": 1}}"#, "");
    assert_body(
        &schemas,
        r#"{"items": {"minimum": "1"}}"#,
        "at /items/minimum",
    );
}

#[test]
fn files_may_refer_to_each_other_unless_they_stay_on_one_value() {
    let nested = [
        ("a", json!({"type": "array", "items": to("b")})),
        ("b", to("a")),
    ];
    assert_body(&with(schema(to("a"), &nested)), "[[[1]]]", "at /0/0/0");
    assert_unusable(
        schema(to("a"), &[("a", to("b")), ("b", to("a"))]),
        "form a cycle",
    );
}

#[test]
fn references_that_multiply_are_refused() {
    let chain = |link: &dyn Fn(usize) -> Value| {
        (0..30)
            .fold(schema(to("0"), &[]), |schema, at| {
                schema.reference(at.to_string(), link(at).to_string())
            })
            .reference("30", "{}")
    };
    let next = |at: usize| to(&(at + 1).to_string());
    assert_unusable(
        chain(&|at| json!({"$id": "x", "allOf": [next(at), next(at)]})),
        "limit of 32",
    );
    assert_unusable(
        chain(&|at| {
            if at < 14 {
                json!({"allOf": [next(at), next(at)]})
            } else {
                json!({})
            }
        }),
        "2000 subschemas",
    );
    let scopes = chain(&|at| {
        let binding = json!({"$id": format!("in{at}"), "$dynamicAnchor": format!("a{at}"), "items": next(at)});
        json!({"prefixItems": [binding, next(at)]})
    });
    assert_unusable(scopes, "limit of");
    let inner = Value::from_iter((0..5000).map(|at| json!({"$id": at.to_string()})));
    let long =
        json!({"$id": format!("https://a.example/{}/", "a".repeat(100_000)), "prefixItems": inner});
    assert_unusable(schema(long, &[]), "limit of 4000000 steps");
}

#[test]
fn fault_names_its_file() {
    let holding = |file| schema(to("b/a.json"), &[("b/a.json", file)]);
    for (schema, fault) in [
        (
            holding(json!({"items": {"type": "thing"}})),
            "in b/a.json: at /items/type",
        ),
        (
            holding(to("#gone")),
            "in b/a.json: the $ref \"#gone\" cannot be resolved",
        ),
        (
            holding(to("c.json")),
            "add the file as a reference named \"b/c.json\"",
        ),
        (
            holding(json!({"$ref": "#/title", "title": "A"})),
            "is not a schema",
        ),
        (
            schema(to("a"), &[]).reference("a", "{"),
            "in a: it is not JSON",
        ),
    ] {
        assert_unusable(schema, fault);
    }
}

#[test]
fn missing_file_is_described_from_the_one_that_needs_it() {
    let source = json!({"$id": "https://a.example/v1/order.json", "$ref": "parts/line.json"});
    let line = to("https://a.example/v1/a%20b.json#/x");
    let missing = gathering::missing(&schema(source, &[("parts/line.json", line)]));
    let [missing] = &missing[..] else {
        panic!("{missing:?}")
    };
    assert_eq!(missing.name, "https://a.example/v1/a%20b.json");
    assert_eq!(missing.referrer.as_deref(), Some("parts/line.json"));
    assert_eq!(missing.paths, ["../a b.json"]);
}

#[test]
fn subschemas_are_compared_whichever_file_they_are_in() {
    let of = |kind| json!({"type": kind});
    let inline = schema(json!({"items": of("integer")}), &[]);
    let apart = |kind| schema(json!({"items": to("a")}), &[("a", of(kind))]);
    assert_change("moved", inline, apart("integer"), Yes, Yes);
    assert_change(
        "widened",
        apart("integer"),
        apart("number"),
        Yes,
        No("at /*"),
    );
}
