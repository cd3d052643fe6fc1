//! JSON Schemas of the handlers' types, with Rust-specific details removed.

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use super::JSON;
use crate::model::error::Result;
use crate::server::admin::call::Call;

type Describe = fn(&mut SchemaGenerator) -> Schema;

/// What a handler takes and returns.
#[derive(Clone, Copy)]
pub struct Shape {
    pub(super) input: Input,
    pub(super) output: Option<Describe>,
    pub(super) media_type: &'static str,
}

#[derive(Clone, Copy)]
pub(super) struct Input {
    pub whole: Describe,
    pub reference: Describe,
}

impl Shape {
    /// Derives the shape from the handler's signature.
    pub fn of<I: JsonSchema, O: JsonSchema, F: Future<Output = Result<O>>>(
        _handler: fn(&'static Call<'static>, I) -> F,
    ) -> Self {
        Self {
            output: Some(SchemaGenerator::subschema_for::<O>),
            ..Self::raw::<I>(JSON)
        }
    }

    /// The shape of a raw handler, which parses an `I` itself and builds its own reply.
    pub(super) fn raw<I: JsonSchema>(media_type: &'static str) -> Self {
        let input = Input {
            whole: I::json_schema,
            reference: SchemaGenerator::subschema_for::<I>,
        };
        Self {
            input,
            output: None,
            media_type,
        }
    }
}

/// Makes schemas, and collects those that they refer to. One type may be read and written in
/// different forms.
pub struct Schemas {
    inputs: SchemaGenerator,
    outputs: SchemaGenerator,
}

impl Schemas {
    pub fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|it| it.definitions_path = "/components/schemas".into());
        Self {
            inputs: settings.clone().for_deserialize().into(),
            outputs: settings.for_serialize().into(),
        }
    }

    pub fn input(&mut self, describe: Describe) -> Value {
        normalize(describe(&mut self.inputs))
    }

    pub fn output(&mut self, describe: Describe) -> Value {
        normalize(describe(&mut self.outputs))
    }

    pub fn into_components(mut self) -> Map<String, Value> {
        let mut components = self.inputs.take_definitions(false);
        for (name, output) in self.outputs.take_definitions(false) {
            let is_clear = components.get(&name).is_none_or(|input| *input == output);
            assert!(
                is_clear,
                "{name} is read in one form and written in another; inline it, or rename one"
            );
            components.insert(name, output);
        }
        components
            .into_iter()
            .filter_map(|(name, schema)| Some((name, normalize(schema.try_into().ok()?))))
            .collect()
    }
}

fn normalize(mut schema: Schema) -> Value {
    for step in [bound_integer, join_choices, reword] {
        RecursiveTransform(step).transform(&mut schema);
    }
    schema.into()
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

/// An enum whose variants have comments comes as a `oneOf` of constants. Code generators want an
/// `enum`.
fn join_choices(schema: &mut Schema) {
    let Some(Value::Array(choices)) = schema.get("oneOf") else {
        return;
    };
    let described = choices
        .iter()
        .map(|it| Some((it["const"].as_str()?, it["description"].as_str()?)));
    let Some(choices) = described.collect::<Option<Vec<_>>>() else {
        return;
    };
    let list = String::from_iter(
        choices
            .iter()
            .map(|(value, meaning)| format!("\n- `{value}`: {meaning}")),
    );
    let opening = schema
        .get("description")
        .and_then(Value::as_str)
        .unwrap_or_default();
    let values = Vec::from_iter(choices.iter().map(|(value, _)| value));
    *schema = json_schema!({"type": "string", "enum": values, "description": format!("{opening}\n{list}")});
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
