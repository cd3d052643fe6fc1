//! The OpenAPI 3.1 document.
//!
//! Paths and methods come from the route table, and schemas from the types that each handler takes
//! and returns. The rest is written by hand in [`operations`].

mod errors;
mod operations;
mod schemas;
#[cfg(test)]
mod tests;
mod transforms;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use bytes::Bytes;
use hyper::Method;
use serde_json::{Value, json};

use self::operations::{Operation, Subject};
use self::schemas::Schemas;
pub use self::schemas::Shape;
use super::call::Call;
use super::reply::Reply;
use super::routes::{ROUTES, Route};
use crate::model::error::Result;
use crate::model::ids::MessageId;
use crate::model::json_schema::Name;

const JSON: &str = "application/json";
const PREFACE: &str = "Durations are in milliseconds, and times in milliseconds since the Unix epoch. The length of a \
    name or key is counted in bytes of UTF-8. To get the next page of a list, pass the reply's `next` value as the \
    `after` parameter. On the last page, `next` is `null`. A server that has no users does not require credentials.";

/// This route needs no login, so all replies share one buffer and are not charged to the budget.
pub async fn serve(_: &Call<'_>) -> Result<Reply> {
    static DOCUMENT: LazyLock<Bytes> = LazyLock::new(|| format!("{}\n", document()).into());
    Ok(Reply::Json(DOCUMENT.clone()))
}

fn document() -> Value {
    let mut paths = json!({});
    let mut schemas = Schemas::new();
    let mut statuses = BTreeSet::new();
    for (route, operation) in ROUTES
        .iter()
        .filter_map(|route| Some((route, Operation::of(route)?)))
    {
        let mut described = describe(route, &operation, &mut schemas);
        for status in errors::statuses(route, &operation) {
            let reference = format!("#/components/responses/{}", errors::name(status));
            described["responses"][status.as_str()] = json!({"$ref": reference});
            statuses.insert(status);
        }
        paths[route.path][route.method.as_str().to_lowercase()] = described;
    }
    let responses = statuses
        .into_iter()
        .map(|status| (errors::name(status), errors::describe(status, &mut schemas)));
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Tolva",
            "version": env!("CARGO_PKG_VERSION"),
            "summary": env!("CARGO_PKG_DESCRIPTION"),
            "description": PREFACE,
        },
        "tags": Subject::ALL.map(|subject| json!({"name": subject.tag, "description": subject.description})),
        "security": [{"basic": []}, {"bearer": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {
                "basic": {"type": "http", "scheme": "basic", "description": "A user's name and secret."},
                "bearer": {"type": "http", "scheme": "bearer", "description": "A user's secret, without the name."},
            },
            "responses": Value::from_iter(responses),
            "schemas": schemas.into_components(),
        },
    })
}

fn describe(route: &Route, operation: &Operation, schemas: &mut Schemas) -> Value {
    let subject = Subject::of(route.path);
    let Shape {
        input,
        output,
        media_type,
    } = operation.shape;
    let reply = json!({"schema": schemas.output(output)});
    let mut described = json!({
        "operationId": operation.id.replace("{}", subject.noun),
        "summary": operation.summary.replace("{}", &subject.noun.to_lowercase()),
        "tags": [subject.tag],
        "responses": {"200": {"description": "Success.", "content": {media_type: reply}}},
    });
    let mut parameters =
        Vec::from_iter(names_in(route.path).map(|name| path_parameter(name, schemas)));
    if route.method == Method::GET {
        parameters.extend(query_parameters(schemas.parameter(input.whole)));
    } else {
        // An empty body reads as `{}`, so a body is needed only if a field is.
        let whole = schemas.input(input.whole);
        let is_required = ["required", "oneOf", "allOf"]
            .iter()
            .any(|it| whole.get(it).is_some());
        let mut schema = schemas.input(input.reference);
        if route.method == Method::PATCH && whole["properties"]["labels"].is_object() {
            schema = patch_body(subject, whole, schemas);
        }
        described["requestBody"] =
            json!({"required": is_required, "content": {JSON: {"schema": schema}}});
    }
    if !route.is_public() {
        let description =
            "The namespace that the request applies to. Omit it for the default namespace.";
        let schema = json!({"type": "string", "maxLength": crate::model::limits::MAX_NAME_BYTES, "pattern": crate::model::json_schema::PRINTABLE});
        parameters.push(json!({"name": "namespace", "in": "query", "required": false, "description": description, "schema": schema}));
    }
    described["parameters"] = parameters.into();
    if route.is_public() {
        described["security"] = json!([]);
    }
    described
}

/// The same as the body of a `PUT`, except that a label may be `null`.
fn patch_body(subject: Subject, mut settings: Value, schemas: &mut Schemas) -> Value {
    let labels = json!({
        "description": "The labels to set. A label whose value is `null` is removed.",
        "type": "object",
        "additionalProperties": {"type": ["string", "null"]},
    });
    settings["properties"]["labels"] = schemas.define("LabelChanges", labels);
    schemas.define(&format!("{}ConfigPatch", subject.noun), settings)
}

fn names_in(path: &str) -> impl Iterator<Item = &str> {
    path.split('/')
        .filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'))
}

fn path_parameter(name: &str, schemas: &mut Schemas) -> Value {
    let schema = match name {
        "version" => schemas.parameter(|generator| generator.subschema_for::<u32>()),
        "message" => schemas.parameter(|generator| generator.subschema_for::<MessageId>()),
        _ => schemas.parameter(|generator| generator.subschema_for::<Name>()),
    };
    json!({"name": name, "in": "path", "required": true, "schema": schema})
}

fn query_parameters(input: Value) -> Vec<Value> {
    let parameter = |(name, schema): (&String, &Value)| {
        let is_required = input["required"]
            .as_array()
            .is_some_and(|names| names.contains(&json!(name)));
        let mut parameter = json!({"name": name, "in": "query", "required": is_required});
        parameter["schema"] = without_null(schema.clone());
        if let Some(description) = parameter["schema"]
            .as_object_mut()
            .and_then(|it| it.remove("description"))
        {
            parameter["description"] = description;
        }
        parameter
    };
    input["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .map(parameter)
        .collect()
}

/// A query string has no way to write `null`.
fn without_null(mut schema: Value) -> Value {
    if let Some([only, _null]) = schema["type"].as_array().map(Vec::as_slice) {
        schema["type"] = only.clone();
    }
    if let Some(alternatives) = schema.as_object_mut().and_then(|it| it.remove("anyOf")) {
        schema["$ref"] = alternatives[0]["$ref"].clone();
    }
    schema
}
