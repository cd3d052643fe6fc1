//! Changes that each pass against the version before, and conflict with an earlier one.

use serde_json::{Value, json};

use super::protobuf::proto3;
use super::{add, assert_body};
use crate::schema::Schemas;
use crate::{Compatibility, ErrorKind, Schema, SchemaVersion};

#[track_caller]
fn history(versions: impl IntoIterator<Item = Schema>) -> Schemas {
    let mut schemas = Schemas::default();
    versions
        .into_iter()
        .for_each(|schema| add(&mut schemas, schema).unwrap());
    schemas
}

#[track_caller]
fn assert_refused(schemas: &Schemas, schema: Schema, parts: &[&str]) {
    let error = schemas.successor("t", schema).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Conflict);
    assert!(
        parts.iter().all(|part| error.to_string().contains(part)),
        "{parts:?} are not all in: {error}"
    );
}

fn avro(fields: Value) -> Schema {
    Schema::avro(json!({"type": "record", "name": "R", "fields": fields}).to_string())
}

fn object(properties: Value) -> Schema {
    Schema::json_schema(json!({"type": "object", "properties": properties}).to_string())
}

#[test]
fn field_that_comes_back_with_another_type_is_refused_until_the_earlier_version_is_deleted() {
    let avro_field = |kind| avro(json!([{"name": "a", "type": ["null", kind], "default": null}]));
    for [first, second, third] in [
        [proto3("int32 a = 1;"), proto3(""), proto3("string a = 1;")],
        [avro_field("int"), avro(json!([])), avro_field("string")],
        [
            object(json!({"a": {"type": "integer"}})),
            object(json!({})),
            object(json!({"a": {"type": "string"}})),
        ],
    ] {
        let mut schemas = history([first.clone(), second]);
        for mode in [
            Compatibility::Backward,
            Compatibility::Forward,
            Compatibility::Full,
        ] {
            assert_refused(
                &schemas,
                third.clone().compatibility(mode),
                &["with version 1", "at /a", "delete version 1"],
            );
        }
        schemas
            .successor("t", first.compatibility(Compatibility::Full))
            .unwrap();
        schemas.remove(1);
        add(&mut schemas, third).unwrap();
    }
}

#[test]
fn reserved_number_stays_reserved_while_any_version_says_so() {
    let mut schemas = history(["int32 a = 1;", "reserved 1;", "bool b = 2;"].map(proto3));
    assert_refused(
        &schemas,
        proto3("string c = 1;"),
        &["with version 2", "reserves the number 1"],
    );
    schemas.remove(1);
    assert_refused(
        &schemas,
        proto3("string c = 1;"),
        &["with version 2", "reserves the number 1"],
    );
}

#[test]
fn number_of_a_removed_field_or_value_is_not_given_to_another_of_the_same_type() {
    let nested = |members| proto3(&format!("N n = 1; message N {{ {members} }}"));
    let fields = history(["int32 price = 1;", ""].map(nested));
    assert_refused(
        &fields,
        nested("int32 weight = 1;"),
        &["at /n/weight", "uses the number 1 for price"],
    );

    let of = |values| proto3(&format!("E e = 1; enum E {{ NONE = 0; {values} }}"));
    let values = history(["PAID = 1;", ""].map(of));
    assert_refused(
        &values,
        of("REFUNDED = 1;"),
        &["at /e", "REFUNDED has the number 1"],
    );
    values.successor("t", of("PAID = 1;")).unwrap();

    let renamed = history(["int32 a = 1;", "int32 b = 1;", "int32 c = 1;"].map(proto3));
    assert_eq!(renamed.last_number(), 3);
}

#[test]
fn avro_unit_cannot_change_through_an_intermediate_plain_type() {
    let time = |unit| {
        Schema::avro(
            json!({"type": "long", "logicalType": format!("timestamp-{unit}")}).to_string(),
        )
    };
    assert_refused(
        &history([time("millis"), Schema::avro("\"long\"")]),
        time("micros"),
        &["version 1", "millis"],
    );
}

#[test]
fn avro_default_does_not_change_while_an_earlier_version_is_read_with_it() {
    let currency =
        |default| avro(json!([{"name": "currency", "type": "string", "default": default}]));
    let fields = history([avro(json!([])), currency("EUR")]);
    assert_refused(
        &fields,
        currency("USD"),
        &["version 1", "R.currency", "EUR", "USD"],
    );

    let state = |symbols: &[&str], default| {
        Schema::avro(
            json!({"type": "enum", "name": "E", "symbols": symbols, "default": default})
                .to_string(),
        )
    };
    let symbols = history([state(&["A", "B", "C"], "A"), state(&["A", "B"], "A")]);
    assert_refused(&symbols, state(&["A", "B"], "B"), &["version 1", "E.C"]);
}

#[test]
fn break_that_was_accepted_with_none_is_not_reported_again() {
    let unchecked = |fields| proto3(fields).compatibility(Compatibility::None);
    let broken = history([
        avro(json!([])),
        unchecked("int32 a = 1;"),
        unchecked("string a = 1;"),
    ]);
    broken
        .successor(
            "t",
            proto3("string a = 1; bool b = 2;").compatibility(Compatibility::Full),
        )
        .unwrap();
    assert_refused(&broken, proto3("int32 a = 1;"), &["with version 3"]);

    let unbroken = history([proto3("int32 a = 1;"), unchecked("")]);
    assert_refused(&unbroken, proto3("string a = 1;"), &["with version 1"]);
}

#[test]
fn stored_versions_that_conflict_with_each_other_still_check_bodies() {
    let texts = ["int32 a = 1;", "reserved 1;", "string b = 1;"];
    let mut schemas = Schemas::default();
    for (version, fields) in (1..).zip(texts) {
        let stored = serde_json::to_string(&SchemaVersion {
            version,
            schema: proto3(fields),
        })
        .unwrap();
        schemas.insert(serde_json::from_str(&stored).unwrap());
    }
    assert_body(&schemas, b"\x0a\x01x", "");
    assert_eq!(schemas.check("t", Some(1), Some(b"\x08\x01")), Ok(1));
    assert_eq!(
        schemas.successor("t", proto3(texts[2])).unwrap().number(),
        3
    );

    let grown = proto3("string b = 1; bool c = 2;");
    assert_refused(&schemas, grown.clone(), &["delete version 1"]);
    schemas.remove(1);
    add(&mut schemas, grown).unwrap();
}
