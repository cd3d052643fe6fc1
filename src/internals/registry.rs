//! The fuzz target for the schema registry: Protobuf descriptors, the normal forms of schemas, and
//! the header in front of a value.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::model::schema::SchemaFormat;
use crate::schema::registry::{Definition, Placement, Registry, SubjectRule};

const SEPARATOR: &[u8] = b"\n---\n";

/// The input is a schema, a line of `---`, and a value with its header. The schema is tried as text
/// in each format, and as the bytes of a descriptor. Returns whether the value fits it in one of
/// those ways, and panics on a bug.
pub fn register_and_check(input: &[u8]) -> bool {
    let end = input
        .windows(SEPARATOR.len())
        .position(|it| it == SEPARATOR);
    let (schema, value) = match end {
        Some(end) => (&input[..end], &input[end + SEPARATOR.len()..]),
        None => (input, &[][..]),
    };
    let text = String::from_utf8_lossy(schema);
    let attempts = [
        (SchemaFormat::Avro, text.to_string()),
        (SchemaFormat::JsonSchema, text.to_string()),
        (SchemaFormat::Protobuf, text.to_string()),
        (SchemaFormat::Protobuf, BASE64_STANDARD.encode(schema)),
    ];
    let mut fits = false;
    for (format, text) in attempts {
        let mut registry = Registry::default();
        let Some((definition, _)) = register(&mut registry, format, text.clone()) else {
            continue;
        };
        let again = register(&mut registry, format, text).map(|(_, number)| number);
        assert_eq!(again, Some(1), "a schema is the same as itself");
        let serialized = registry.serialized(&definition).map(str::to_owned);
        let serialized = serialized.expect("a registered schema can be served");
        register(&mut registry, format, serialized);

        let by_name = SubjectRule::RecordName(String::new());
        registry.check_value("body", &by_name, value).ok();
        let exactly = SubjectRule::Exactly("s".to_owned());
        fits |= registry.check_value("body", &exactly, value).is_ok();
    }
    fits
}

/// Returns the schema, and its version.
fn register(
    registry: &mut Registry,
    format: SchemaFormat,
    text: String,
) -> Option<(Arc<Definition>, u32)> {
    let definition = Arc::new(Definition::new(format, text, Vec::new()).ok()?);
    let plan = registry.plan_registration("s", definition.clone(), false, Placement::default());
    let (records, version) = plan.ok()?;
    records.into_iter().for_each(|it| registry.apply(it));
    Some((definition, version.number))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::model::property;

    #[test]
    fn mutated_schemas_and_headers_never_panic() {
        for seed in [
            &include_bytes!("../../fuzz/seeds/registry/avro")[..],
            include_bytes!("../../fuzz/seeds/registry/descriptor"),
            include_bytes!("../../fuzz/seeds/registry/protobuf"),
        ] {
            assert!(super::register_and_check(seed));
            let inputs = property::mutated(seed.to_vec(), 2, any::<u8>());
            let fitting = property::count(300, inputs, |it| super::register_and_check(&it));
            assert!(fitting < 290, "{fitting}");
        }
    }
}
