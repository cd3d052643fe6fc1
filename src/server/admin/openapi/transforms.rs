//! Rewrites what schemars derives into the forms that code generators understand.
//!
//! Invariant: no rewrite changes which of the API's requests and replies a schema accepts.

use schemars::Schema;
use schemars::transform::{RecursiveTransform, ReplaceBoolSchemas, Transform};
use serde_json::{Map, Value, json};

pub fn normalize(schema: &mut Schema) {
    // Some generators cannot parse the schema `true`, which means the same as `{}`.
    let mut replace_bools = ReplaceBoolSchemas::default();
    replace_bools.skip_additional_properties = true;
    replace_bools.transform(schema);
    for step in [bound_integer, join_choices, flatten_alternatives, reword] {
        RecursiveTransform(step).transform(schema);
    }
}

/// Moves each field's `default` into its description. Generated clients send every default that a
/// schema states, so a request to change one setting would reset all the others.
pub fn describe_defaults(schema: &mut Schema) {
    RecursiveTransform(|object: &mut Schema| {
        let required = object.get("required").cloned().unwrap_or_default();
        let Some(Value::Object(fields)) = object.get_mut("properties") else {
            return;
        };
        for (name, field) in fields {
            let default = field.as_object_mut().and_then(|it| it.remove("default"));
            let is_required = required
                .as_array()
                .is_some_and(|it| it.contains(&json!(name)));
            if let Some(default) = default.filter(|_| !is_required) {
                let description = field["description"].as_str().unwrap_or_default();
                field["description"] = format!("{description} Default: `{default}`.").trim().into();
            }
        }
    })
    .transform(schema);
}

/// Few tools know the formats of Rust's integers, so their limits are spelled out.
fn bound_integer(schema: &mut Schema) {
    let (least, most) = match schema.get("format").and_then(Value::as_str) {
        Some("uint32") => (0, u32::MAX.into()),
        Some("uint64" | "uint") => (0, u64::MAX),
        Some("int32") => (i32::MIN.into(), i32::MAX.cast_unsigned().into()),
        Some("int64") => (i64::MIN, i64::MAX.cast_unsigned()),
        _ => return,
    };
    let keywords = schema.ensure_object();
    keywords.entry("minimum").or_insert(least.into());
    keywords.entry("maximum").or_insert(most.into());
}

/// An enum whose variants have comments is derived as a `oneOf` of constants. This joins the
/// constants into one `enum`. If other variants have data, that `enum` becomes the first
/// alternative, with the title of its first constant.
fn join_choices(schema: &mut Schema) {
    let Some(Value::Array(choices)) = schema.get("oneOf") else {
        return;
    };
    let (constants, mut others): (Vec<_>, Vec<_>) =
        (choices.iter().cloned()).partition(|it| it["const"].is_string());
    let Some(first) = constants.first() else {
        return;
    };
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let list = String::from_iter(
        constants
            .iter()
            .map(|it| format!("\n- `{}`: {}", text(&it["const"]), text(&it["description"]))),
    );
    let values = Value::from_iter(constants.iter().map(|it| it["const"].clone()));
    let mut joined = json!({"type": "string", "enum": values, "description": list});
    if others.is_empty() {
        let opening = schema.get("description").map(text).unwrap_or_default();
        joined["description"] = format!("{opening}\n{list}").into();
        *schema = joined.try_into().expect("an object is a schema");
    } else {
        joined["title"] = first["title"].clone();
        others.insert(0, joined);
        schema.insert("oneOf".to_owned(), others.into());
    }
}

/// A generator reads an object that has `oneOf` or `anyOf` as a union, and drops the object's own
/// fields. So the object gets the fields of all its alternatives, and the rule that chooses between
/// them moves under `allOf`, where it still applies.
fn flatten_alternatives(schema: &mut Schema) {
    if schema.get("properties").is_none() {
        return;
    }
    let rules = ["oneOf", "anyOf"].map(|keyword| Some(json!({keyword: schema.remove(keyword)?})));
    for rule in rules.into_iter().flatten() {
        let keywords = schema.ensure_object();
        if let Some(Value::Object(fields)) = keywords.get_mut("properties") {
            add_missing_fields(&rule, fields);
        }
        if let Value::Array(all) = keywords.entry("allOf").or_insert(json!([])) {
            all.push(rule);
        }
    }
}

fn add_missing_fields(from: &Value, fields: &mut Map<String, Value>) {
    for (name, field) in from["properties"].as_object().into_iter().flatten() {
        fields.entry(name).or_insert_with(|| field.clone());
    }
    let lists = [&from["oneOf"], &from["anyOf"]].map(Value::as_array);
    for alternative in lists.into_iter().flatten().flatten() {
        add_missing_fields(alternative, fields);
    }
}

/// Descriptions are doc comments, which may have Rust's examples, links and words.
fn reword(schema: &mut Schema) {
    if let Some(Value::String(comment)) = schema.get("description") {
        let prose = comment.split("```").next().unwrap_or_default().trim();
        let description = json!(
            prose
                .replace("`None`", "`null`")
                .replace("[`", "")
                .replace("`]", "")
        );
        schema.insert("description".to_owned(), description);
    }
}
