//! Schemas that come with other files: what all formats share, and then Protobuf and Avro.

use serde_json::{Value, json};

use super::Expected::{No, Yes};
use super::{add, assert_body, assert_change, assert_unusable, with};
use crate::schema::gathering;
use crate::{Schema, SchemaFormat};

fn proto3(text: &str) -> String {
    format!("syntax = 'proto3'; {text}")
}

fn order(import: &str) -> Schema {
    Schema::protobuf(proto3(&format!(
        "import '{import}'; message Order {{ shop.Money total = 1; }}"
    )))
}

fn money(kind: &str) -> String {
    proto3(&format!(
        "package shop; message Money {{ {kind} cents = 1; }}"
    ))
}

fn record(name: &str, of: impl Into<Value>) -> Value {
    json!({"type": "record", "name": name, "fields": [{"name": "a", "type": of.into()}]})
}

fn avro(source: Value, references: &[Value]) -> Schema {
    let named = references.iter().enumerate();
    named.fold(Schema::avro(source.to_string()), |schema, (index, file)| {
        schema.reference(index.to_string(), file.to_string())
    })
}

#[test]
fn references_count_towards_the_limits_and_the_memory() {
    let any = || Schema::json_schema("{}");
    let padded = |bytes| format!("{{}}{}", " ".repeat(bytes));
    let half = any().reference("a", padded(128 << 10));
    assert!(with(half.clone()).memory_bytes() > with(any()).memory_bytes() + (128 << 10));
    assert_unusable(
        half.reference("b", padded(128 << 10)),
        "with its references is 262152 bytes; the limit is 256 KiB",
    );
    let many = |count| (0..count).fold(any(), |it, at: usize| it.reference(at.to_string(), "{}"));
    assert_body(&with(many(256)), "1", "");
    assert_unusable(many(257), "257 references; the limit is 256");
    assert_unusable(
        many(2).reference("1", "{}"),
        "two references are named \"1\"",
    );
    assert_unusable(any().reference("", "{}"), "name is empty");
}

#[test]
fn version_is_new_only_if_some_file_has_changed() {
    let schema = |kind| order("money.proto").reference("money.proto", money(kind));
    let mut schemas = with(schema("int32").reference("z.proto", "\n"));
    let mut again = order("money.proto").reference("z.proto", "");
    again = again.reference("money.proto", money("int32") + "\r\n");
    add(&mut schemas, again).unwrap();
    assert_eq!(schemas.last_number(), 1);
    add(&mut schemas, schema("int64").reference("z.proto", "")).unwrap();
    assert_eq!(schemas.last_number(), 2);
}

#[test]
fn imports_are_followed_and_bodies_are_checked_against_them() {
    let schemas = with(
        order("schema.proto")
            .reference(
                "schema.proto",
                proto3("import 'options.proto'; import public 'shop/money.proto';"),
            )
            .reference("shop/money.proto", format!("\u{feff}{}", money("int32")))
            .reference("unused.proto", "not a schema"),
    );
    assert_body(&schemas, b"\x0a\x02\x08\x01", "");
    assert_body(
        &schemas,
        b"\x0a\x02\x0a\x00",
        "at /total/cents: it has wire type 2",
    );

    let imported =
        Schema::protobuf("import 'money.proto';").reference("money.proto", money("int32"));
    assert_body(
        &with(imported.message("shop.Money")),
        b"\x0a\x00",
        "at /cents",
    );
}

#[test]
fn import_that_only_options_and_services_use_may_be_left_out() {
    let text = proto3(
        "import 'google/api/annotations.proto'; import 'google/protobuf/descriptor.proto';
         extend google.protobuf.FieldOptions { rules.Rule rule = 5000; }
         message M { bool a = 1 [(google.api.field_behavior) = REQUIRED]; }
         service S { rpc Get(M) returns (google.api.HttpBody); }",
    );
    assert_body(&with(Schema::protobuf(text)), b"\x08\x02", "at /a");
}

#[test]
fn fault_in_an_import_names_the_file() {
    let with_money = |text: &str| order("money.proto").reference("money.proto", text);
    for (schema, fault) in [
        (order("money.proto"), "never fetches files: money.proto"),
        (with_money("\nmessage {}"), "money.proto:2:"),
        (
            with_money("import 'tax.proto'; message N { optional Tax a = 1; }"),
            "in money.proto: name 'Tax' is not defined; these imports",
        ),
        (
            with_money("import 'tax.proto';").reference("tax.proto", "import 'money.proto';"),
            "money.proto -> tax.proto -> money.proto",
        ),
        (
            with_money(&format!("package {};", "a".repeat(300))),
            "in money.proto: a full name is longer",
        ),
    ] {
        assert_unusable(schema, fault);
    }
}

#[test]
fn longest_chain_of_imports_is_usable() {
    let link = |schema: Schema, at: usize| {
        schema.reference(
            format!("{at}.proto"),
            format!("import public '{}.proto';", at + 1),
        )
    };
    let chain = (0..255)
        .fold(order("0.proto"), link)
        .reference("255.proto", money("int32"));
    assert_body(&with(chain), b"\x0a\x02\x0a\x00", "at /total/cents");
}

#[test]
fn public_imports_that_many_files_share_are_followed_once() {
    let link = |schema: Schema, at: usize| {
        let imports = (at + 1..=60).map(|later| format!("import public '{later}';"));
        schema.reference(at.to_string(), String::from_iter(imports))
    };
    let dense = (0..60)
        .fold(order("0"), link)
        .reference("60", money("int32"));
    assert_body(&with(dense), b"\x0a\x02\x0a\x00", "at /total/cents");
}

#[test]
fn messages_are_compared_whichever_file_they_are_in() {
    let from = |file, kind| order(file).reference(file, money(kind));
    assert_change(
        "moved",
        from("a.proto", "int32"),
        from("b.proto", "int32"),
        Yes,
        Yes,
    );
    assert_change(
        "widened",
        from("a.proto", "int32"),
        from("a.proto", "int64"),
        Yes,
        No("at /total/cents"),
    );
}

#[test]
fn avro_types_may_be_defined_in_other_files_in_any_order_and_in_a_circle() {
    let flag = record("Flag", "boolean");
    let files = [
        record("n.Line", json!(["n.Order", "m.Flag"])),
        json!({"type": "record", "name": "m.Outer", "fields": [{"name": "inner", "type": flag}]}),
    ];
    let reversed = [files[1].clone(), files[0].clone()];
    for files in [files, reversed] {
        let schemas = with(avro(record("n.Order", "Line"), &files));
        assert_body(&schemas, b"\x00\x02\x01", "");
        assert_body(
            &schemas,
            b"\x00\x02\x07",
            "at /a/a/a/a/a: a boolean is neither",
        );
    }
    let by_name = with(avro(json!("Flag"), &[record("Flag", "boolean")]));
    assert_body(&by_name, b"\x07", "at /a: a boolean");
}

#[test]
fn avro_type_may_be_in_several_files_only_if_they_agree() {
    let suit = |symbols| json!({"type": "enum", "name": "Suit", "symbols": symbols});
    let holding = |symbols| {
        let files = [record("A", suit(["X", "Y"])), record("B", suit(symbols))];
        avro(json!(["A", "B"]), &files)
    };
    assert_body(
        &with(holding(["X", "Y"])),
        b"\x02\x04",
        "out of range for the 2 symbols",
    );
    assert_unusable(
        holding(["Y", "X"]),
        "in 1: the type Suit is defined differently",
    );
    assert_unusable(
        avro(json!("A"), &[record("A", "n.B")]),
        "in 0: the type n.B is not defined",
    );
}

#[test]
fn avro_types_are_compared_whichever_file_they_are_in() {
    let inline = avro(record("R", record("S", "int")), &[]);
    let apart = |kind| avro(record("R", "S"), &[record("S", kind)]);
    assert_change("moved", inline, apart("int"), Yes, Yes);
    assert_change("widened", apart("int"), apart("long"), Yes, No("at /a/a"));
}

#[test]
fn minifying_keeps_strings_and_line_numbers() {
    let proto =
        "// One.\r\nmessage /* two\n */ M {\n  optional string a = 1 [default = '// \\' x']; }";
    assert_eq!(
        gathering::minified(SchemaFormat::Protobuf, proto),
        "\nmessage\nM {\noptional string a = 1 [default = '// \\' x']; }"
    );
    let json = r#"{ "b": " \" \\", "a": 1.0 }"#;
    assert_eq!(
        gathering::minified(SchemaFormat::Avro, json),
        r#"{"b":" \" \\","a":1.0}"#
    );
}
