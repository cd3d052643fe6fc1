use apache_avro::types::Value as Datum;
use apache_avro::writer::datum::GenericDatumWriter;
use serde_json::{Value, json};

use super::Expected::{No, Yes};
use super::{assert_body, assert_change, assert_survives_damage, assert_unusable, with};
use crate::Schema;

fn schema(source: Value) -> Schema {
    Schema::avro(source.to_string())
}

fn record(name: &str, fields: &[Value]) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

fn field(name: &str, of: impl Into<Value>) -> Value {
    json!({"name": name, "type": of.into()})
}

#[test]
fn what_the_library_writes_fits_and_no_part_of_it_does() {
    let line = record("Line", &[field("sku", "string"), field("price", "double")]);
    let mut source = record(
        "Order",
        &[
            field("id", "long"),
            field("lines", json!({"type": "array", "items": line})),
            field("gift", json!(["null", "Line"])),
            field("flags", json!({"type": "map", "values": "boolean"})),
            field(
                "state",
                json!({"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}),
            ),
            field("weight", "float"),
        ],
    );
    source["namespace"] = "shop".into();
    let line = json!({"sku": "é", "price": 1.5});
    let order = json!({
        "id": i64::MIN, "lines": [line, line], "gift": line, "flags": {"a": true}, "state": "PAID", "weight": 0.5
    });
    let parsed = apache_avro::Schema::parse(source.clone()).unwrap();
    let datum = Datum::try_from(order).unwrap().resolve(&parsed).unwrap();
    let body = GenericDatumWriter::builder(&parsed)
        .build()
        .unwrap()
        .write_value_to_vec(datum)
        .unwrap();

    let orders = with(schema(source));
    assert_body(&orders, &body, "");
    (0..body.len()).for_each(|end| assert_body(&orders, &body[..end], "at /"));
    assert_body(&orders, &body[..30], "at /lines/1/price: the body ends");
    assert_body(&orders, r#"{"id": 1}"#, "binary encoding, not JSON");
    assert_survives_damage(&orders, &body);
}

#[test]
fn malformed_or_endless_datum_is_refused() {
    let array = |of| json!({"type": "array", "items": of});
    let huge = b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f";
    let list = record("List", &[field("next", json!(["null", "List"]))]);
    let cases: [(_, &[u8], _); _] = [
        (json!("null"), b"", ""),
        (
            json!("int"),
            b"\x02\x02",
            "uses only 1 of the body's 2 bytes",
        ),
        (json!("int"), huge, "does not fit in 32 bits"),
        (json!("long"), &[0xff; 11], "too long"),
        (json!("boolean"), b"\x02", "neither 0 nor 1"),
        (json!("string"), b"\x02\xff", "not UTF-8"),
        (json!("bytes"), b"\x01", "negative"),
        (json!("bytes"), huge, "the body ends"),
        (
            json!(["null", "int"]),
            b"\x04",
            "out of range for the 2 branches",
        ),
        (
            json!({"type": "enum", "name": "E", "symbols": ["A"]}),
            b"\x01",
            "index -1",
        ),
        (
            json!({"type": "map", "values": "boolean"}),
            b"\x02\x02k\x07\x00",
            "at /k",
        ),
        (array("int"), b"\x03\x04\x02\x02\x00", ""),
        (
            array("int"),
            b"\x03\x06\x02\x02\x00",
            "differs from its declared size",
        ),
        (array("null"), b"\x06\x00", ""),
        (array("null"), huge, "limit of 4000000 steps"),
        (list.clone(), b"\x02\x02\x00", ""),
        (list, &[2; 100_000], "limit of 64 levels"),
        (
            record("Loop", &[field("me", "Loop")]),
            b"",
            "limit of 64 levels",
        ),
    ];
    cases
        .into_iter()
        .for_each(|(source, body, fault)| assert_body(&with(schema(source)), body, fault));
}

#[test]
fn defaults_are_checked_and_never_expanded() {
    let pair = |at: usize| {
        let half = |name| json!({"name": name, "type": format!("R{}", at - 1), "default": {}});
        field(
            &format!("f{at}"),
            record(&format!("R{at}"), &[half("left"), half("right")]),
        )
    };
    let doubling = Vec::from_iter(
        [field("f0", record("R0", &[]))]
            .into_iter()
            .chain((1..60).map(pair)),
    );
    assert_body(&with(schema(record("Top", &doubling))), "", "steps");

    for (source, fault) in [
        (
            record("R", &[json!({"name": "a", "type": "int", "default": "x"})]),
            "the default of R.a",
        ),
        (
            record(
                "R",
                &[json!({"name": "a", "type": ["null", "int"], "default": []})],
            ),
            "the default of R.a",
        ),
        (record("R", &[field("a", "Missing")]), "Missing"),
        (
            record(
                "R",
                &[field("a", record("S", &[])), field("b", record("S", &[]))],
            ),
            "S",
        ),
        (record(&"R".repeat(300), &[]), "255 bytes"),
        (json!({"type": "record", "name": "R"}), "no \"fields\""),
    ] {
        assert_unusable(schema(source), fault);
    }
}

#[test]
#[rustfmt::skip]
fn what_the_specification_allows_is_accepted_and_nothing_else() {
    let suit = json!({"type": "enum", "name": "Suit", "symbols": ["A"]});
    let flag = json!({"type": "fixed", "name": "n.record", "size": 1, "aliases": ["not a name"]});
    for source in [
        json!({"type": "boolean", "logicalType": 7, "doc": ["any", "attribute"]}),
        json!({"type": "record", "name": "R", "logicalType": "date", "fields": [field("a", "boolean")]}),
        record("n.R", &[field("a", json!(["null", flag, record("S", &[field("b", "record")])]))]),
        record("n.R", &[field("a", json!([{"type": "enum", "name": "E", "namespace": "", "symbols": []}, "null"]))]),
    ] {
        let schemas = with(schema(source));
        assert_body(&schemas, b"\x08", "does not match schema");
        assert!([b"\x00", b"\x02"].iter().any(|it| schemas.check("t", None, Some(*it)).is_ok()));
    }
    for (source, fault) in [
        (json!(["int", {"type": "int", "logicalType": "date"}]), "contains date int twice"),
        (json!([suit, "Suit"]), "contains Suit twice"),
        (json!([["int"]]), "another union"),
        (record("R", &[field("a", "Suit"), field("b", suit)]), "at /b: the type Suit is used before"),
        (record("R", &[field("a", "int"), field("a", "int")]), "at /a: the record has two fields"),
        (record("a-b.R", &[]), "\"a-b\" is not a valid name"),
        (record("R", &[field("1st", "int")]), "\"1st\" is not a valid name"),
        (json!({"type": "enum", "name": "E", "symbols": ["A", "A"]}), "A twice"),
        (json!({"type": "enum", "name": "E", "symbols": ["A"], "default": "B"}), "not one of its symbols"),
        (json!({"type": "fixed", "name": "F", "size": -1}), "size"),
        (json!({"type": "array"}), "no \"items\""),
    ] {
        assert!(apache_avro::Schema::parse(source.clone()).is_err(), "{source}");
        assert_unusable(schema(source), fault);
    }
}

#[test]
#[rustfmt::skip]
fn changes() {
    let of = |fields: &[Value]| record("R", fields);
    let a = || field("a", "int");
    let suit = |symbols: &[&str]| json!({"type": "enum", "name": "Suit", "symbols": symbols});
    let with_default = json!({"type": "enum", "name": "Suit", "symbols": ["A"], "default": "A"});
    let time = |unit| json!({"type": "long", "logicalType": format!("timestamp-{unit}")});
    let money = |scale| json!({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": scale});
    let fixed = |size| json!({"type": "fixed", "name": "F", "size": size});
    let list = |kind| of(&[field("next", json!(["null", "R"])), field("a", kind)]);
    let reused = |first, kind| {
        let defining = json!({"name": first, "type": ["null", record("S", &[field("a", kind)])], "default": null});
        of(&[defining, field("again", "S")])
    };
    let defaulted = |name, default| json!({"name": name, "type": "int", "default": default});
    let aliased = |name, alias| json!({"name": name, "type": "int", "aliases": [alias]});
    let symbol = |name, symbol| json!({"type": "enum", "name": name, "symbols": [symbol]});
    let namesakes = || json!([symbol("a.E", "A"), symbol("b.E", "B")]);
    let renamed = json!([symbol("a.E", "A"), {"type": "enum", "name": "c.F", "aliases": ["b.E"], "symbols": ["B"]}]);
    let cases = [
        ("doc added beside namesakes", of(&[field("a", namesakes())]), of(&[json!({"name": "a", "doc": "A.", "type": namesakes()})]), Yes, Yes),
        ("namesakes reordered", namesakes(), json!([symbol("b.E", "B"), symbol("a.E", "A")]), Yes, Yes),
        ("namesake renamed, with an alias", namesakes(), renamed, Yes, No("a union without that type")),
        ("namesake removed", namesakes(), json!([symbol("a.E", "A")]), No("has no symbol B"), Yes),
        ("field added with a default", of(&[]), of(&[json!({"name": "a", "type": "int", "default": 1})]), Yes, Yes),
        ("null is a default", of(&[]), of(&[json!({"name": "a", "type": ["null", "int"], "default": null})]), Yes, Yes),
        ("required field added", of(&[]), of(&[a()]), No("at /a: the writer lacks"), Yes),
        ("required field removed", of(&[a()]), of(&[]), Yes, No("at /a")),
        ("field renamed", of(&[a()]), of(&[field("b", "int")]), No("at /b"), No("at /a")),
        ("field renamed, with an alias", of(&[a()]), of(&[json!({"name": "b", "type": "int", "aliases": ["a"]})]), Yes, No("at /a")),
        ("fields reordered", of(&[a(), field("b", "null")]), of(&[field("b", "null"), a()]), Yes, Yes),
        ("type widened", of(&[a()]), of(&[field("a", "long")]), Yes, No("at /a: the writer may write long, but the reader has int")),
        ("long to double", json!("long"), json!("double"), Yes, No("double")),
        ("string to bytes", json!("string"), json!("bytes"), Yes, Yes),
        ("type changed", json!("int"), json!("string"), No("int"), No("string")),
        ("newly required", json!(["null", "int"]), json!("int"), No("may write null"), Yes),
        ("branch added", json!(["null", "int"]), json!(["string", "int", "null"]), Yes, No("a union without that type")),
        ("symbol added", suit(&["A"]), suit(&["A", "B"]), Yes, No("has no symbol B")),
        ("symbol added, with a default", with_default, suit(&["A", "B"]), Yes, Yes),
        ("record renamed", of(&[]), record("S", &[]), No("record R"), No("record S")),
        ("record renamed, with an alias", of(&[]), json!({"type": "record", "name": "S", "aliases": ["R"], "fields": []}), Yes, No("record S")),
        ("namespace changed", record("a.R", &[]), record("b.R", &[]), Yes, Yes),
        ("size changed", fixed(4), fixed(8), No("fixed(4)"), No("fixed(8)")),
        ("unit changed", time("millis"), time("micros"), No("millis"), No("micros")),
        ("logical type added", json!("long"), time("millis"), Yes, Yes),
        ("scale changed", money(2), money(3), No("decimal(9, 2)"), No("decimal(9, 3)")),
        ("text read as a decimal", json!("string"), money(2), No("decimal"), No("decimal")),
        ("default that is never used changed", of(&[defaulted("a", 1)]), of(&[defaulted("a", 2)]), Yes, Yes),
        ("alias of a field that was beside it", of(&[a(), field("b", "int")]), of(&[aliased("b", "a")]), No("at /b: its alias a"), No("at /a")),
        ("name reused beside its alias", of(&[a()]), of(&[defaulted("a", 0), aliased("b", "a")]), No("at /b: its alias a"), Yes),
        ("alias kept", of(&[a(), aliased("b", "a")]), of(&[a(), aliased("b", "a"), defaulted("c", 0)]), Yes, Yes),
        ("items widened", json!({"type": "array", "items": "int"}), json!({"type": "array", "items": "long"}), Yes, No("at /*")),
        ("recursive type widened", list("int"), list("long"), Yes, No("at /a")),
        ("changed behind a name", reused("x", "long"), reused("y", "int"), No("at /again/a"), Yes),
    ];
    for (name, old, new, backward, forward) in cases {
        assert_change(name, schema(old), schema(new), backward, forward);
    }
}
