//! The fuzz target for schemas: compiling one with its references, comparing two, and checking a
//! body.

use crate::model::schema::{Compatibility, Schema, SchemaFormat};
use crate::schema::{Schemas, gathering};

/// The input is a schema, a body and a second schema, with a line of `---` between them. A line of
/// `+++ NAME` starts a reference. Returns whether the first is usable in some format, and panics on
/// a bug.
pub fn versions(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let mut parts = text.split("\n---\n");
    let [first, body, second] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let mut is_usable = false;
    for format in [
        SchemaFormat::JsonSchema,
        SchemaFormat::Avro,
        SchemaFormat::Protobuf,
    ] {
        let schema = read(format, first);
        let missing = gathering::missing(&schema);
        let ids = gathering::ids(format, &schema.text);
        assert!(ids.len() <= schema.text.len());
        let mut schemas = Schemas::default();
        let Ok(version) = schemas.successor("t", schema.clone()) else {
            continue;
        };
        is_usable = true;
        assert!(
            missing.is_empty() || format == SchemaFormat::Protobuf,
            "only an import may be left out"
        );
        schemas.insert(version);
        let fits = schemas.check("t", None, Some(body.as_bytes())).is_ok();
        schemas
            .successor("t", read(format, second).compatibility(Compatibility::Full))
            .ok();

        let mut minified = schema.compatibility(Compatibility::None);
        minified.text = gathering::minified(format, &minified.text);
        let version = schemas.successor("t", minified);
        schemas.insert(version.expect("minifying keeps a schema usable"));
        let still_fits = schemas.check("t", None, Some(body.as_bytes())).is_ok();
        assert_eq!(fits, still_fits, "minifying keeps a schema's meaning");
    }
    is_usable
}

fn read(format: SchemaFormat, text: &str) -> Schema {
    let mut files = text.split("\n+++ ");
    let schema = Schema::new(format, files.next().unwrap_or_default());
    files
        .filter_map(|file| file.split_once('\n'))
        .fold(schema, |schema, (name, text)| schema.reference(name, text))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::model::property;

    #[test]
    fn mutated_schemas_never_panic() {
        for seed in [
            &include_bytes!("../../fuzz/seeds/schema/json")[..],
            include_bytes!("../../fuzz/seeds/schema/avro"),
            include_bytes!("../../fuzz/seeds/schema/protobuf"),
        ] {
            assert!(super::versions(seed));
            let byte = prop_oneof![proptest::sample::select(b"#/.{}\"; a1"), 0..0x88_u8];
            let inputs = property::mutated(seed.to_vec(), 3, byte);
            let usable = property::count(300, inputs, |input| super::versions(&input));
            assert!((15..285).contains(&usable), "{usable}");
        }
    }
}
