//! The keywords that limit a value, by the kind of argument that they take.

use jsonschema::Draft;
use serde_json::Value;

const OF_ONE_SCHEMA: &[&str] = &[
    "additionalProperties",
    "contains",
    "else",
    "if",
    "items",
    "not",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];
const OF_A_LIST: &[&str] = &["allOf", "anyOf", "oneOf", "prefixItems"];
const OF_NAMED_SCHEMAS: &[&str] = &[
    "dependencies",
    "dependentSchemas",
    "patternProperties",
    "properties",
];
const OF_A_VALUE: &[&str] = &[
    "contentEncoding",
    "dependentRequired",
    "enum",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "format",
    "maxContains",
    "maxItems",
    "maxLength",
    "maxProperties",
    "maximum",
    "minContains",
    "minItems",
    "minLength",
    "minProperties",
    "minimum",
    "multipleOf",
    "pattern",
    "required",
    "type",
    "uniqueItems",
];

/// The keywords that apply their subschemas to the value itself, and always.
pub const UNCONDITIONAL: &[&str] = &["$ref", "allOf"];
/// Those that apply one or more of them.
pub const CHOICES: &[&str] = &["anyOf", "oneOf"];
/// Those that apply them under a condition, or are that condition.
pub const CONDITIONAL: &[&str] = &["if", "then", "else", "dependencies", "dependentSchemas"];

/// Whether the keyword applies its subschemas to the value itself, and not to a part of it.
pub fn is_in_place(keyword: &str) -> bool {
    [UNCONDITIONAL, CHOICES, CONDITIONAL, &["not"]]
        .iter()
        .any(|group| group.contains(&keyword))
}

/// The keywords of `source` that limit a value under `draft`, except for references.
pub fn in_force(source: &Value, draft: Draft) -> impl Iterator<Item = (&'static str, &Value)> {
    let is_overridden = draft <= Draft::Draft7 && source["$ref"].is_string();
    let after_a_list = source["items"].is_array().then_some(&"additionalItems");
    [
        OF_A_VALUE,
        &["const"],
        OF_ONE_SCHEMA,
        OF_A_LIST,
        OF_NAMED_SCHEMAS,
    ]
    .into_iter()
    .flatten()
    .chain(after_a_list)
    .filter(move |keyword| !is_overridden && draft.is_known_keyword(keyword))
    .filter_map(move |keyword| Some((*keyword, source.get(keyword)?)))
}

/// How a keyword's argument holds subschemas.
pub enum SubschemaLayout<'a> {
    None,
    One,
    List(&'a [Value]),
    Named(&'a serde_json::Map<String, Value>),
}

pub fn holding<'a>(keyword: &str, argument: &'a Value) -> SubschemaLayout<'a> {
    let is_named = OF_NAMED_SCHEMAS.contains(&keyword);
    match argument {
        Value::Object(named) if is_named => SubschemaLayout::Named(named),
        _ if is_named || keyword == "const" || OF_A_VALUE.contains(&keyword) => {
            SubschemaLayout::None
        }
        Value::Array(list) => SubschemaLayout::List(list),
        _ => SubschemaLayout::One,
    }
}
