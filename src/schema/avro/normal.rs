//! One spelling for each Avro schema, since clients print a schema in their own way before they
//! send it. Unlike the specification's canonical form, it keeps defaults, aliases and documentation.

use serde_json::{Map, Value};

const PRIMITIVES: [&str; 8] = [
    "null", "boolean", "int", "long", "float", "double", "bytes", "string",
];

/// Writes every name in full, and drops what only repeats a default.
pub fn normalize(schema: &mut Value, namespace: &str) {
    match schema {
        Value::String(name) if !PRIMITIVES.contains(&name.as_str()) => {
            *name = full_name(name, namespace);
        }
        Value::Array(branches) => branches.iter_mut().for_each(|it| normalize(it, namespace)),
        Value::Object(object) => {
            let inner = match object.get("type").and_then(Value::as_str) {
                Some("record" | "error" | "enum" | "fixed") => {
                    return respell_named(object, namespace);
                }
                Some("array") => "items",
                Some("map") => "values",
                _ => "type",
            };
            let is_wrapper = object.len() == 1;
            if let Some(inner) = object.get_mut(inner) {
                normalize(inner, namespace);
                if is_wrapper {
                    *schema = inner.take();
                }
            }
        }
        _ => {}
    }
}

fn respell_named(object: &mut Map<String, Value>, enclosing: &str) {
    let own = object.remove("namespace");
    let name = full_name(
        object.get("name").and_then(Value::as_str).unwrap_or(""),
        own.as_ref().and_then(Value::as_str).unwrap_or(enclosing),
    );
    let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
    if let Some(Value::Array(aliases)) = object.get_mut("aliases") {
        aliases.iter_mut().for_each(|it| normalize(it, namespace));
    }
    if let Some(Value::Array(fields)) = object.get_mut("fields") {
        for field in fields.iter_mut().filter_map(Value::as_object_mut) {
            field.retain(|key, value| key != "order" || value != "ascending");
            if let Some(kind) = field.get_mut("type") {
                normalize(kind, namespace);
            }
        }
    }
    object.insert("name".to_owned(), name.into());
}

fn full_name(name: &str, namespace: &str) -> String {
    match name.contains('.') || namespace.is_empty() {
        true => name.to_owned(),
        false => format!("{namespace}.{name}"),
    }
}
