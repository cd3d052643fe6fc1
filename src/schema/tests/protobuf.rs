use super::Expected::{No, Unknown, Yes};
use super::{assert_body, assert_change, assert_survives_damage, assert_unusable, with};
use crate::Schema;

type Syntax = fn(&str) -> Schema;

fn proto2(fields: &str) -> Schema {
    Schema::protobuf(format!("syntax = \"proto2\"; message M {{ {fields} }}"))
}

pub fn proto3(fields: &str) -> Schema {
    Schema::protobuf(format!("syntax = \"proto3\"; message M {{ {fields} }}"))
}

#[test]
fn body_that_does_not_fit_is_refused_with_its_path() {
    let text = r#"
        syntax = "proto3";
        package shop;
        import "google/protobuf/timestamp.proto";
        option (unknown.option) = true;
        message Line { string sku = 1 [(rules).min = 1]; }
        enum State { option allow_alias = true; NEW = 0; FRESH = 0; }
        message Order {
            int32 id = 1; repeated Line lines = 2; repeated uint32 sizes = 3; map<string, bool> flags = 4;
            google.protobuf.Timestamp at = 5; State state = 6; double price = 7;
        }"#;
    let orders = with(Schema::protobuf(text).message("Order"));
    let whole =
        b"\x08\x96\x01\x12\x03\x0a\x01a\x1a\x02\x01\x02\x18\x03\x22\x05\x0a\x01k\x10\x01\x2a\x02\x08\x01\x30\x09";
    let cases: [(&[u8], _); _] = [
        (whole, ""),
        (b"", ""),
        (b"\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", ""),
        (b"\x78\x01\x7b\x08\x01\x7c", ""),
        (
            b"\x08\x80\x80\x80\x80\x10",
            "at /id: it is out of range for its int32",
        ),
        (b"\x0a\x01a", "at /id: it has wire type 2"),
        (
            b"\x12\x03\x0a\x01\xff",
            "at /lines/sku: a string is not UTF-8",
        ),
        (
            b"\x12\xff\xff\xff\xff\xff\xff\xff\xff\x7f",
            "at /lines: the message ends",
        ),
        (b"\x1a\x01\x80", "at /sizes: a number is missing"),
        (b"\x22\x02\x10\x02", "at /flags/value"),
        (b"\x39\x00", "at /price: the message ends"),
        (b"\x00", "tag is not valid"),
        (b"\x7c", "at /#15: an end-group tag"),
        (br#"{"id": 1}"#, "binary encoding, not JSON"),
    ];
    cases
        .into_iter()
        .for_each(|(body, fault)| assert_body(&orders, body, fault));
    assert_survives_damage(&orders, whole);
}

#[test]
fn proto2_has_required_fields_closed_enums_and_groups() {
    let schemas = with(proto2(
        "required E e = 1; enum E { A = 1; } optional group G = 2 { required bool b = 1; }",
    ));
    assert_body(&schemas, b"\x08\x01\x13\x08\x01\x14", "");
    assert_body(&schemas, b"", "at /e: this property is required");
    assert_body(&schemas, b"\x08\x02", "at /e: it is out of range");
    assert_body(
        &schemas,
        b"\x08\x01\x13\x14",
        "at /g/b: this property is required",
    );
    assert_body(&schemas, b"\x08\x01\x13\x08\x01", "at /g: a field's tag");
}

#[test]
fn costly_body_is_refused() {
    let tree = with(proto3("repeated M children = 1;"));
    assert_body(&tree, b"\x0a\x00".repeat(2 << 20), "limit of 4000000 steps");
    assert_body(&tree, [0x13; 100_000], "limit of 64 levels");
    let wrap = |inner: Vec<u8>, _| {
        [
            &[0x0a, inner.len() as u8 | 0x80, (inner.len() >> 7) as u8],
            &inner[..],
        ]
        .concat()
    };
    assert_body(&tree, (0..64).fold(Vec::new(), wrap), "");
    assert_body(&tree, (0..65).fold(Vec::new(), wrap), "limit of 64 levels");
}

#[test]
fn schema_reads_no_file_and_overflows_no_stack() {
    let nested = |depth| {
        proto3(&format!(
            "{}{}",
            "message N {".repeat(depth),
            "}".repeat(depth)
        ))
    };
    for (schema, fault) in [
        (
            Schema::protobuf("import \"Cargo.toml\"; message M { optional N n = 1; }"),
            "never fetches files: Cargo.toml",
        ),
        (
            Schema::protobuf(
                "import \"google/protobuf/mine.proto\"; message M { optional N n = 1; }",
            ),
            "mine.proto",
        ),
        (
            Schema::protobuf("syntax = \"proto3\";\nmessage M { int32 a 1; }"),
            "schema.proto:2:",
        ),
        (proto3("Missing a = 1;"), "Missing"),
        (Schema::protobuf(" "), "is empty"),
        (
            Schema::protobuf("enum E { A = 0; }"),
            "it defines no message",
        ),
        (proto3("").message("N"), "choose one of [M]"),
        (
            Schema::avro("\"int\"").message("M"),
            "only valid for a Protobuf schema",
        ),
        (
            Schema::protobuf(format!("package {}a; message M {{}}", "a .".repeat(50_000))),
            "255 bytes",
        ),
        (nested(10_000), "recursion limit"),
    ] {
        assert_unusable(schema, fault);
    }
    assert_body(
        &with(Schema::protobuf(
            "message M { // a comment\r required bool a = 1; }",
        )),
        "",
        "at /a",
    );
    assert_body(&with(nested(30)), "", "");
    let option = format!(
        "option (o) = {{ {} {} }};",
        "o {".repeat(50_000),
        "}".repeat(50_000)
    );
    assert_body(&with(proto3(&option)), "", "");
}

#[test]
fn what_only_the_libraries_would_refuse_is_accepted() {
    for schema in [
        proto2("optional bool a_b = 1; optional bool aB = 2;"),
        proto3("bool a_b = 1; bool ab = 2;"),
        proto2("optional bool a_b = 1; extensions 9 [declaration = { number: 9 }];"),
    ] {
        assert_body(&with(schema), b"\x08\x02", "at /a_b");
    }
    assert_unusable(proto3("enum E { A = 1; }"), "M.E must be 0");
}

#[test]
#[rustfmt::skip]
fn changes() {
    let inner = |kind| format!("N n = 1; message N {{ M back = 1; {kind} a = 2; }}");
    let cases: [(_, Syntax, &str, &str, _, _); _] = [
        ("field added", proto3, "", "int32 a = 1;", Yes, Yes),
        ("field renamed", proto3, "int32 a = 1;", "int32 b = 1;", Yes, Yes),
        ("field renumbered", proto3, "int32 a = 1;", "int32 a = 2;", No("at /a: its field number is 2 in the reader"), No("number is 1 in the reader")),
        ("type widened", proto3, "int32 a = 1;", "int64 a = 1;", Yes, No("at /a: the writer has int64, but the reader has int32")),
        ("sign dropped", proto3, "int32 a = 1;", "uint32 a = 1;", No("at /a"), No("at /a")),
        ("zig-zag", proto3, "int32 a = 1;", "sint32 a = 1;", No("at /a"), No("at /a")),
        ("float to double", proto3, "float a = 1;", "double a = 1;", No("at /a"), No("at /a")),
        ("string to bytes", proto3, "string a = 1;", "bytes a = 1;", Yes, No("at /a")),
        ("made repeated", proto3, "string a = 1;", "repeated string a = 1;", Yes, No("is repeated in the writer")),
        ("made optional", proto3, "int32 a = 1; int32 b = 2;", "optional int32 a = 1; optional int32 b = 2;", Yes, Yes),
        ("joined in a oneof", proto3, "bool a = 1; bool b = 2;", "oneof o { bool a = 1; bool b = 2; }", No("oneof"), Yes),
        ("oneof grown", proto3, "oneof o { bool a = 1; }", "oneof o { bool a = 1; bool b = 2; }", Yes, Yes),
        ("open enum grown", proto3, "E e = 1; enum E { A = 0; }", "E e = 1; enum E { A = 0; B = 1; }", Yes, Yes),
        ("message renamed", proto3, "A a = 1; message A {}", "B a = 1; message B {}", Yes, Yes),
        ("map's values widened", proto3, "map<string, uint32> m = 1;", "map<string, uint64> m = 1;", Yes, No("at /m/value")),
        ("recursive type widened", proto3, &inner("sint32"), &inner("sint64"), Yes, No("at /n/a")),
        ("required field added", proto2, "", "required bool a = 1;", No("at /a: the reader requires this property"), Yes),
        ("newly required field", proto2, "optional bool a = 1;", "required bool a = 1;", No("at /a"), Yes),
        ("closed enum grown", proto2, "optional E e = 1; enum E { A = 0; }", "optional E e = 1; enum E { A = 0; B = 1; }", Yes, No("no value 1")),
    ];
    for (name, syntax, old, new, backward, forward) in cases {
        assert_change(name, syntax(old), syntax(new), backward, forward);
    }
}

#[test]
#[rustfmt::skip]
fn changes_that_parse_and_alter_meaning_are_refused() {
    let of = |values| format!("optional E e = 1; enum E {{ {values} }}");
    let with_default = |kind, default| format!("optional {kind} a = 1 [default = {default}];");
    let extended = |kind| format!("extensions 9; message N {{ extend M {{ optional {kind} x = 9; }} }}");
    let entries = "repeated E m = 1; message E { string key = 1; bool value = 2; }";
    let cases: [(_, Syntax, &str, &str, _, _); _] = [
        ("open enum's numbers swapped", proto3, &of("Z = 0; A = 1; B = 2;"), &of("Z = 0; B = 1; A = 2;"), No("at /e: the enum value A is 2 in the reader"), No("A is 1 in the reader")),
        ("closed enum's numbers swapped", proto2, &of("Z = 0; A = 1; B = 2;"), &of("Z = 0; A = 2; B = 1;"), No("A is 2 in the reader"), No("A is 1 in the reader")),
        ("value inserted", proto3, &of("Z = 0; A = 1;"), &of("Z = 0; N = 1; A = 2;"), No("enum value A is"), No("enum value A is")),
        ("value renamed", proto3, &of("Z = 0; A = 1;"), &of("Z = 0; B = 1;"), Yes, Yes),
        ("alias added", proto3, &of("Z = 0;"), &of("option allow_alias = true; Z = 0; Y = 0;"), Yes, Yes),
        ("first value changed", proto2, &of("A = 1; B = 2;"), &of("B = 2; A = 1;"), No("the writer's default is 1, but the reader's is 2"), No("default")),
        ("first value stated", proto2, &of("A = 1; B = 2;"), "optional E e = 1 [default = A]; enum E { B = 2; A = 1; }", Yes, Yes),
        ("default changed", proto2, &with_default("int32", "1"), &with_default("int32", "2"), No("at /a: the writer's default is 1"), No("default is 2")),
        ("text default changed", proto2, &with_default("string", "'EUR'"), &with_default("string", "'USD'"), No("EUR"), No("USD")),
        ("default added", proto2, "optional bool a = 1;", &with_default("bool", "true"), No("default is zero or empty"), No("default")),
        ("zero default stated", proto2, "optional double a = 1;", &with_default("double", "0.0"), Yes, Yes),
        ("default respelled and widened", proto2, &with_default("int32", "16"), &with_default("int64", "0x10"), Yes, No("int64")),
        ("default kept as bytes", proto2, &with_default("string", "'é'"), &with_default("bytes", "'é'"), Yes, No("bytes")),
        ("default of a field that was always sent", proto2, "required int32 a = 1;", &with_default("int32", "5"), Yes, No("requires")),
        ("reserved number used", proto3, "reserved 2 to max;", "bool a = 7;", No("at /a: that version reserves the number 7"), No("reserves")),
        ("reserved enum number used", proto3, &of("Z = 0; reserved 1;"), &of("Z = 0; A = 1;"), No("A has the number 1"), No("reserves")),
        ("number reserved", proto3, "bool a = 1;", "reserved 1;", Yes, Yes),
        ("list made a map", proto3, entries, "map<string, bool> m = 1;", No("may repeat a key"), Yes),
        ("extension's type changed", proto2, &extended("int32"), &extended("sint32"), No("at /[M.N.x]"), No("sint32")),
        ("extension made a field", proto2, &extended("int32"), "optional int32 x = 9;", Yes, Yes),
        ("extension declared", proto2, "extensions 9;", &extended("int32"), Yes, Yes),
        ("extensions' number taken", proto2, "extensions 9;", "optional int32 x = 9;", Unknown("extension range"), Yes),
    ];
    for (name, syntax, old, new, backward, forward) in cases {
        assert_change(name, syntax(old), syntax(new), backward, forward);
    }
}

#[test]
fn well_known_type_is_not_read_as_another() {
    let holding = |file: &str, name: &str| {
        let import = format!("import 'google/protobuf/{file}.proto';");
        Schema::protobuf(format!(
            "syntax = 'proto3'; {import} message M {{ google.protobuf.{name} a = 1; }}"
        ))
    };
    let old = holding("timestamp", "Timestamp");
    let new = holding("duration", "Duration");
    assert_change(
        "time",
        old,
        new,
        No("the writer has Timestamp, but the reader has Duration"),
        No("Duration"),
    );
    let old = holding("wrappers", "Int32Value");
    let new = holding("wrappers", "Int64Value");
    assert_change("wrapper widened", old, new, Yes, No("at /a/value"));
}

#[test]
fn message_added_at_the_top_of_the_file_does_not_become_the_body_unnoticed() {
    let old = Schema::protobuf("message Order { optional int32 id = 1; }");
    let new = Schema::protobuf(
        "message Line { optional int32 count = 1; } message Order { optional int32 id = 1; }",
    );
    let unnamed = No("message bodies have the type Order, but the file's first message is Line");
    assert_change("unnamed", old.clone(), new.clone(), unnamed, unnamed);
    assert_change("named", old.clone(), new.message("Order"), Yes, Yes);
    assert_change(
        "renamed",
        old,
        Schema::protobuf("message Sale { optional int32 id = 1; }"),
        Yes,
        Yes,
    );
}

#[test]
fn extension_that_does_not_compile_leaves_the_schema_usable() {
    let schemas = with(proto2(
        "required bool a = 1; extend Missing { optional bool b = 2; }",
    ));
    assert_body(&schemas, b"\x08\x01", "");
    assert_body(&schemas, b"", "at /a");
}
