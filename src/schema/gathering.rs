//! What a program must know of the formats to gather a schema's files. Nothing here opens one.

use super::avro::Avro;
use super::file::File;
pub use super::file::Missing;
use super::json::JsonSchema;
use super::protobuf::Protobuf;
use crate::model::schema::{Schema, SchemaFormat};

/// The files that `schema` still lacks. Each may refer to more. For a schema that does not parse it
/// is empty, and adding that schema gives the error.
pub fn missing(schema: &Schema) -> Vec<Missing> {
    let files = File::all_of(schema);
    let missing = match schema.format {
        SchemaFormat::JsonSchema => JsonSchema::missing(&files),
        SchemaFormat::Avro => Avro::missing(&files),
        SchemaFormat::Protobuf => Protobuf::missing(&files),
    };
    missing.unwrap_or_default()
}

/// The [`Missing::ids`] that a file defines. That of the file as a whole is the first.
pub fn ids(format: SchemaFormat, text: &str) -> Vec<String> {
    let file = File::new(None, text);
    match format {
        SchemaFormat::JsonSchema => Vec::from_iter(JsonSchema::id_of(file)),
        SchemaFormat::Avro => Avro::defined_in(file).unwrap_or_default(),
        SchemaFormat::Protobuf => Vec::new(),
    }
}

/// The same file without its indentation and comments.
pub fn minified(format: SchemaFormat, text: &str) -> String {
    match format {
        SchemaFormat::JsonSchema | SchemaFormat::Avro => without_white_space(text),
        SchemaFormat::Protobuf => Protobuf::without_comments(text),
    }
}

/// Parsing and printing would sort the names and respell the numbers.
fn without_white_space(json: &str) -> String {
    if serde_json::from_str::<serde::de::IgnoredAny>(json).is_err() {
        return json.to_owned();
    }
    let mut is_in_string = false;
    let mut is_escaped = false;
    let is_kept = |character: &char| {
        is_in_string ^= *character == '"' && !is_escaped;
        is_escaped = *character == '\\' && !is_escaped;
        is_in_string || !character.is_ascii_whitespace()
    };
    json.chars().filter(is_kept).collect()
}
