//! JSON Schemas of the handlers' types, in a form that code generators can use.
//!
//! Invariant: every object and every enum is a named component, because a generator invents a name
//! for any that is not. A Rust type becomes a component under its own name. A map or an enum variant
//! has no name, so it needs `#[schemars(title = "...")]`.

use schemars::generate::SchemaSettings;
use schemars::transform::transform_subschemas;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::{JSON, transforms};
use crate::model::error::Result;
use crate::server::admin::call::Call;

type Describe = fn(&mut SchemaGenerator) -> Schema;

/// What a handler takes and returns.
#[derive(Clone, Copy)]
pub struct Shape {
    pub(super) input: Input,
    pub(super) output: Describe,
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
        Self::raw::<I>(JSON, SchemaGenerator::subschema_for::<O>)
    }

    /// The shape of a raw handler, which parses an `I` itself and builds its own reply.
    pub(super) fn raw<I: JsonSchema>(media_type: &'static str, output: Describe) -> Self {
        let input = Input {
            whole: I::json_schema,
            reference: SchemaGenerator::subschema_for::<I>,
        };
        Self {
            input,
            output,
            media_type,
        }
    }
}

/// Creates schemas, and collects the components that they refer to.
pub struct Schemas {
    inputs: SchemaGenerator,
    outputs: SchemaGenerator,
    components: Map<String, Value>,
}

impl Schemas {
    pub fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|it| it.definitions_path = "/components/schemas".into());
        Self {
            inputs: settings.clone().for_deserialize().into(),
            outputs: settings.for_serialize().into(),
            components: Map::new(),
        }
    }

    /// The schema of a query string or a path parameter. Unlike a body, it keeps its defaults.
    pub fn parameter(&mut self, describe: Describe) -> Value {
        let mut schema = describe(&mut self.inputs);
        transforms::normalize(&mut schema);
        schema.into()
    }

    pub fn input(&mut self, describe: Describe) -> Value {
        let schema = describe(&mut self.inputs);
        self.finish_body(schema)
    }

    pub fn output(&mut self, describe: Describe) -> Value {
        let schema = describe(&mut self.outputs);
        self.finish_body(schema)
    }

    /// Adds a component, and returns a reference to it.
    pub fn define(&mut self, name: &str, schema: Value) -> Value {
        let defined = self.components.entry(name).or_insert(schema.clone());
        assert!(
            *defined == schema,
            "{name} names two different schemas, perhaps one for requests and one for replies; \
             make them equal, or rename one"
        );
        json!({"$ref": format!("#/components/schemas/{name}")})
    }

    pub fn into_components(mut self) -> Map<String, Value> {
        let inputs = self.inputs.take_definitions(false);
        let outputs = self.outputs.take_definitions(false);
        for (name, schema) in inputs.into_iter().chain(outputs) {
            let schema = self.finish_body(schema.try_into().expect("a definition is a schema"));
            self.define(&name, schema);
        }
        self.components
    }

    fn finish_body(&mut self, mut schema: Schema) -> Value {
        transforms::normalize(&mut schema);
        transforms::describe_defaults(&mut schema);
        self.extract_titled(&mut schema);
        schema.into()
    }

    /// Replaces each schema that has a title with a reference to a component of that name.
    fn extract_titled(&mut self, schema: &mut Schema) {
        transform_subschemas(&mut |inner: &mut Schema| self.extract_titled(inner), schema);
        let Some(Value::String(title)) = schema.remove("title") else {
            return;
        };
        // Several fields may share one map, and each has its own description and may allow `null`.
        let is_map = schema
            .get("additionalProperties")
            .is_some_and(|it| it != false);
        let description = is_map.then(|| schema.remove("description")).flatten();
        let mut component = std::mem::take(schema).to_value();
        let is_nullable = component["type"] == json!(["object", "null"]);
        if is_nullable {
            component["type"] = "object".into();
        }
        let mut reference = self.define(&title, component);
        if is_nullable {
            reference = json!({"anyOf": [reference, {"type": "null"}]});
        }
        if let Some(description) = description {
            reference["description"] = description;
        }
        *schema = reference.try_into().expect("a reference is a schema");
    }
}
