//! Adding, reading and deleting the versions of a topic's schema.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::manage::Deleted;
use crate::model::error::{Error, Result};
use crate::model::json_schema::{PRINTABLE, given};
use crate::model::limits::{MAX_NAME_BYTES, MAX_SCHEMA_REFERENCES};
use crate::model::schema::{Compatibility, Schema, SchemaFormat, SchemaVersion};
use crate::server::admin::call::Call;
use crate::server::admin::input::NoInput;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("if" = given(&["message"]), "then" = {"properties": {"format": {"const": SchemaFormat::Protobuf}}}))]
#[schemars(extend("examples" = [{"format": SchemaFormat::JsonSchema, "schema": {"type": ["object", "array"]}}]))]
pub struct NewSchema {
    format: SchemaFormat,
    /// The schema as JSON, or as a string that contains its source.
    schema: Box<RawValue>,
    /// For Protobuf, the message type of the bodies. The default is the first message type in the
    /// file.
    message: Option<String>,
    #[schemars(extend("default" = Compatibility::default()))]
    compatibility: Option<Compatibility>,
    /// The other files that the schema refers to, directly or indirectly.
    #[schemars(length(max = MAX_SCHEMA_REFERENCES))]
    references: Option<Vec<NewSchemaReference>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewSchemaReference {
    /// For Protobuf, the path by which the file is imported. For JSON Schema, the URI that a `$ref`
    /// in the main schema would use for the file. For Avro, the name is only a label, because types
    /// are found by their own names.
    #[schemars(length(min = 1, max = MAX_NAME_BYTES), pattern(PRINTABLE))]
    name: String,
    /// The file as JSON, or as a string that contains its source.
    schema: Box<RawValue>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "AddedSchema")]
pub struct AddedSchema {
    version: u32,
}

#[derive(Serialize, JsonSchema)]
pub struct SchemaList {
    schemas: Vec<SchemaVersion>,
}

impl NewSchema {
    pub fn into_schema(self) -> Result<Schema> {
        let Self {
            format,
            schema,
            message,
            compatibility,
            references,
        } = self;
        let mut schema = Schema {
            message,
            compatibility: compatibility.unwrap_or_default(),
            ..Schema::new(format, text_of(&schema, format))
        };
        for file in references.into_iter().flatten() {
            schema = schema.reference(file.name, text_of(&file.schema, format));
        }
        schema.check().map(|()| schema)
    }
}

fn text_of(given: &RawValue, format: SchemaFormat) -> String {
    // The name of a type, such as "string", is itself an Avro schema.
    let is_type_name =
        |text: &str| format == SchemaFormat::Avro && text.starts_with(char::is_alphabetic);
    serde_json::from_str::<String>(given.get())
        .ok()
        .filter(|text| !is_type_name(text))
        .unwrap_or_else(|| given.get().to_owned())
}

pub async fn add(call: &Call<'_>, new: NewSchema) -> Result<AddedSchema> {
    call.topic()?
        .add_schema_async(new.into_schema()?)
        .await
        .map(|version| AddedSchema { version })
}

pub async fn list(call: &Call<'_>, _: NoInput) -> Result<SchemaList> {
    Ok(SchemaList {
        schemas: call.topic()?.schemas(),
    })
}

pub async fn get(call: &Call<'_>, _: NoInput) -> Result<SchemaVersion> {
    call.topic()?.schema(version(call)?)
}

pub async fn delete(call: &Call<'_>, _: NoInput) -> Result<Deleted> {
    call.topic()?
        .delete_schema_async(version(call)?)
        .await
        .map(|()| Deleted { deleted: true })
}

pub async fn delete_all(call: &Call<'_>, _: NoInput) -> Result<Deleted> {
    call.topic()?
        .delete_schemas_async()
        .await
        .map(|()| Deleted { deleted: true })
}

fn version(call: &Call<'_>) -> Result<u32> {
    let text = &call.names.version;
    text.parse().map_err(|_| {
        Error::invalid(format!(
            "\"{text:.80}\" is not a schema version; give its number"
        ))
    })
}
