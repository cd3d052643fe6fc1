//! What a topic's bodies must look like.

use std::fmt;

use serde::{Deserialize, Serialize};

#[cfg(feature = "engine")]
use super::error::{Error, ErrorKind, Result};
#[cfg(feature = "engine")]
use super::limits::{self, MAX_SCHEMA_BYTES, MAX_SCHEMA_REFERENCES};

/// A schema, as it is added to a topic.
///
/// ```
/// use tolva::{Compatibility, Schema};
///
/// let schema = Schema::json_schema(r#"{"type": "object", "required": ["id"]}"#).compatibility(Compatibility::Full);
///
/// let in_two_files = Schema::json_schema(r#"{"properties": {"total": {"$ref": "money.json"}}}"#)
///     .reference("money.json", r#"{"type": "integer"}"#);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
#[must_use]
pub struct Schema {
    /// The language that the schema is written in.
    pub format: SchemaFormat,
    /// The source text.
    #[serde(rename = "schema")]
    pub text: String,
    /// For Protobuf, the message type of the bodies. The default is the first message type in the
    /// file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The compatibility that is required with the topic's earlier versions.
    #[serde(default)]
    pub compatibility: Compatibility,
    /// The other files that the schema refers to, directly or indirectly.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<SchemaReference>,
}

/// A file that a [`Schema`] refers to. It has the same format as the schema.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct SchemaReference {
    /// For Protobuf, the path by which the file is imported. For JSON Schema, the URI that a `$ref`
    /// in the main schema would use for the file. For Avro, the name is only a label, because types
    /// are found by their own names.
    #[cfg_attr(feature = "server", schemars(with = "crate::model::json_schema::Name"))]
    pub name: String,
    /// The source text.
    #[serde(rename = "schema")]
    pub text: String,
}

/// One version of a topic's schema.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct SchemaVersion {
    /// The version number, starting at 1. A topic never reuses a number.
    pub version: u32,
    /// The schema as it was added.
    #[serde(flatten)]
    pub schema: Schema,
}

/// The language of a [`Schema`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum SchemaFormat {
    /// A body is one JSON value.
    JsonSchema,
    /// A body is one datum in Avro's binary encoding, with no header.
    Avro,
    /// A body is one message in Protobuf's binary encoding.
    Protobuf,
}

/// The compatibility that a new version of a schema must have with the earlier versions that its
/// topic keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Compatibility {
    /// The new version can read what the earlier ones wrote, so consumers upgrade first.
    #[default]
    Backward,
    /// The earlier versions can read what the new one writes, so producers upgrade first.
    Forward,
    /// Both backward and forward compatibility are required.
    Full,
    /// Compatibility is not checked.
    None,
}

impl Schema {
    /// A schema that must be backward compatible.
    pub fn new(format: SchemaFormat, text: impl Into<String>) -> Self {
        Self {
            format,
            text: text.into(),
            message: None,
            compatibility: Compatibility::default(),
            references: Vec::new(),
        }
    }

    /// A JSON Schema, of draft 4, 6, 7, 2019-09 or 2020-12.
    pub fn json_schema(text: impl Into<String>) -> Self {
        Self::new(SchemaFormat::JsonSchema, text)
    }

    /// An Avro schema, as in an `.avsc` file.
    pub fn avro(text: impl Into<String>) -> Self {
        Self::new(SchemaFormat::Avro, text)
    }

    /// A `.proto` file, in `proto2`, `proto3` or an edition.
    pub fn protobuf(text: impl Into<String>) -> Self {
        Self::new(SchemaFormat::Protobuf, text)
    }

    /// Sets [`message`](field@Self::message).
    pub fn message(self, name: impl Into<String>) -> Self {
        Self {
            message: Some(name.into()),
            ..self
        }
    }

    /// Sets [`compatibility`](field@Self::compatibility).
    pub fn compatibility(self, compatibility: Compatibility) -> Self {
        Self {
            compatibility,
            ..self
        }
    }

    /// Adds a file to [`references`](Self::references).
    pub fn reference(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.references.push(SchemaReference {
            name: name.into(),
            text: text.into(),
        });
        self
    }
}

#[cfg(feature = "engine")]
impl Schema {
    /// Its text, and the names and text of its references.
    pub(crate) fn text_bytes(&self) -> usize {
        let bytes = |it: &SchemaReference| it.name.len() + it.text.len();
        self.text.len() + self.references.iter().map(bytes).sum::<usize>()
    }

    /// Checks all that can be checked without parsing.
    pub(crate) fn check(&self) -> Result<()> {
        let count = self.references.len();
        if count > MAX_SCHEMA_REFERENCES {
            let message =
                format!("the schema has {count} references; the limit is {MAX_SCHEMA_REFERENCES}");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let what = match count {
            0 => "the schema",
            _ => "the schema with its references",
        };
        limits::check_size(what, self.text_bytes(), MAX_SCHEMA_BYTES)?;
        for (index, SchemaReference { name, .. }) in self.references.iter().enumerate() {
            limits::check_name("reference", name)?;
            if self.references[..index].iter().any(|it| it.name == *name) {
                return Err(Error::invalid(format!(
                    "two references are named {name:?}; give each file once"
                )));
            }
        }
        Ok(())
    }
}

impl fmt::Display for SchemaFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::JsonSchema => "JSON Schema",
            Self::Avro => "Avro",
            Self::Protobuf => "Protobuf",
        })
    }
}
