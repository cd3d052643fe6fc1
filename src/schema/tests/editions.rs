//! Protobuf editions.

use super::Expected::{No, Yes};
use super::{assert_body, assert_change, assert_unusable, with};
use crate::Schema;

fn edition(year: u32, text: &str) -> Schema {
    Schema::protobuf(format!("// A comment.\nedition = \"{year}\";\n{text}"))
}

#[test]
fn features_decide_presence_enums_and_encoding() {
    let schemas = with(edition(
        2023,
        "package p;
         option features.enum_type = CLOSED;
         option features.(pb.cpp).enum_type = OPEN;
         message M {
             int32 id = 1 [features.field_presence = LEGACY_REQUIRED, default = 3];
             Closed closed = 2;
             .p.Open open = 3;
             N framed = 4 [features = { [pb.java] { enum_type: X } message_encoding: DELIMITED }];
             message N { bool flag = 1; }
             oneof choice { N plain = 5; }
             reserved old, older;
             reserved 9;
         }
         enum Closed { A = 1; reserved GONE; reserved -1; }
         enum Open { option features.enum_type = OPEN; Z = 0; }",
    ));
    let cases: [(&[u8], _); _] = [
        (b"\x08\x01\x10\x01\x18\x07\x23\x08\x01\x24\x2a\x00", ""),
        (b"", "at /id: this property is required"),
        (b"\x10\x07", "at /closed: it is out of range"),
        (b"\x22\x00", "at /framed: it has wire type 2"),
        (b"\x23\x08\x02\x24", "at /framed/flag"),
    ];
    for (body, fault) in cases {
        assert_body(&schemas, body, fault);
    }
}

#[test]
fn maps_keep_their_length_in_a_delimited_file() {
    let text = "option features.message_encoding = DELIMITED;
                message M { map<int32, M> map = 1; repeated M list = 2; E e = 3; } enum E { Z = 0; }";
    let schemas = with(edition(2023, text));
    assert_body(&schemas, b"\x0a\x02\x12\x00\x13\x14\x18\x05", "");
    assert_body(&schemas, b"\x12\x00", "at /list");
}

#[test]
fn later_editions_have_visibility_and_option_imports() {
    for year in [2024, 2026] {
        let text = "import 'n.proto'; import option 'rules.proto';
                    export message M { local enum E { Z = 0; } N n = 1 [(rule) = { a: '}' }]; extensions 5 to 9; }
                    extend M { bool extra = 5; }";
        let schema = edition(year, text).reference("n.proto", "message N { required bool a = 1; }");
        assert_body(
            &with(schema),
            b"\x0a\x00",
            "at /n/a: this property is required",
        );
    }
}

#[test]
fn fault_keeps_its_line() {
    for (schema, fault) in [
        (
            edition(2023, "message M {\n int32 a 1; }"),
            "schema.proto:4:",
        ),
        (
            edition(2023, "message M { optional int32 a = 1; }"),
            "line 3 has the label \"optional\"",
        ),
        (
            edition(2023, "option features.enum_type = SHUT;"),
            "cannot be set to \"SHUT\"",
        ),
        (edition(2019, "message M {}"), "\"2019\", is not one of"),
    ] {
        assert_unusable(schema, fault);
    }
}

#[test]
fn file_may_move_to_an_edition() {
    let proto2 = Schema::protobuf(
        "message M { required E e = 1; optional group G = 2 {} enum E { A = 1; } }",
    );
    let moved = |encoding| {
        edition(
            2023,
            &format!(
                "message M {{
                 E e = 1 [features.field_presence = LEGACY_REQUIRED];
                 G g = 2 [features.message_encoding = {encoding}];
                 message G {{}}
                 enum E {{ option features.enum_type = CLOSED; A = 1; }}
             }}"
            ),
        )
    };
    assert_change("kept", proto2.clone(), moved("DELIMITED"), Yes, Yes);
    assert_change(
        "reframed",
        proto2,
        moved("LENGTH_PREFIXED"),
        No("at /g"),
        No("at /g"),
    );

    let body = "message M { E e = 1; enum E { Z = 0; } }";
    let proto3 = Schema::protobuf(format!("syntax = 'proto3'; {body}"));
    assert_change("from proto3", proto3, edition(2024, body), Yes, Yes);
}
