//! Checks a schema's files against the meta-schemas of their drafts.

use std::collections::HashSet;
use std::sync::OnceLock;

use jsonschema::{Draft, Validator};
use referencing::meta;
use serde_json::{Map, Value};

use super::index::Index;
use super::link::Linked;
use super::{explain, most_likely};
use crate::schema::fault::CheckResult;

/// Checks each file that is used. A part in another draft is checked by itself.
pub fn check(index: &Index<'_>, linked: &Linked<'_>) -> CheckResult {
    let roots = index
        .dialect_roots
        .iter()
        .map(|it| std::ptr::from_ref(it.value))
        .collect();
    for place in &index.dialect_roots {
        let resource = &index.resources[place.resource];
        let is_checked = linked.files.contains(&resource.file) && !place.value.is_boolean();
        if let Some(validator) = validator(place.draft).filter(|_| is_checked) {
            let own = without_parts(place.value, &roots);
            let checked = validator.validate(&own);
            checked.map_err(|error| explain(most_likely(&error)).in_file(resource.file_name))?;
        }
    }
    Ok(())
}

/// Formats are not asserted. A pattern or a reference is judged when it is used, and many real ones
/// are not strictly a `regex` or a `uri-reference`.
fn validator(draft: Draft) -> Option<&'static Validator> {
    static VALIDATORS: [OnceLock<Validator>; 5] = [const { OnceLock::new() }; 5];
    let (slot, source): (_, &Value) = match draft {
        Draft::Draft4 => (0, &meta::DRAFT4),
        Draft::Draft6 => (1, &meta::DRAFT6),
        Draft::Draft7 => (2, &meta::DRAFT7),
        Draft::Draft201909 => (3, &meta::DRAFT201909),
        Draft::Draft202012 => (4, &meta::DRAFT202012),
        // No reference leads into such a part, or it would have been refused.
        _ => return None,
    };
    Some(VALIDATORS[slot].get_or_init(|| {
        let options = jsonschema::options()
            .offline()
            .should_validate_formats(false);
        options.build(source).expect("a meta-schema is valid")
    }))
}

/// A copy of `value` with `{}` in place of each of these `parts`.
fn without_parts(value: &Value, parts: &HashSet<*const Value>) -> Value {
    let copy = |part: &Value| match parts.contains(&std::ptr::from_ref(part)) {
        true => Value::Object(Map::new()),
        false => without_parts(part, parts),
    };
    match value {
        Value::Array(items) => items.iter().map(copy).collect(),
        Value::Object(members) => members
            .iter()
            .map(|(name, it)| (name.clone(), copy(it)))
            .collect(),
        other => other.clone(),
    }
}
