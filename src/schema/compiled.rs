//! A schema of any format, ready for use.

use super::avro::Avro;
use super::fault::{CheckResult, SchemaFault};
use super::file::File;
use super::json::JsonSchema;
use super::protobuf::Protobuf;
use crate::model::error::{Error, Result};
use crate::model::schema::{Schema, SchemaFormat};

pub enum Compiled {
    Json(Box<JsonSchema>),
    Avro(Avro),
    Protobuf(Protobuf),
}

impl Compiled {
    pub fn new(schema: &Schema) -> Result<Self> {
        let Schema {
            format, message, ..
        } = schema;
        if message.is_some() && *format != SchemaFormat::Protobuf {
            return Err(Error::invalid(format!(
                "a message name is only valid for a Protobuf schema; omit it for {format}"
            )));
        }
        let files = File::all_of(schema);
        if files[0].text.trim().is_empty() {
            return Err(Error::invalid("the schema is empty"));
        }
        let compiled = match format {
            SchemaFormat::JsonSchema => JsonSchema::new(&files).map(Box::new).map(Self::Json),
            SchemaFormat::Avro => Avro::new(&files).map(Self::Avro),
            SchemaFormat::Protobuf => Protobuf::new(&files, message.as_deref()).map(Self::Protobuf),
        };
        compiled.map_err(|fault| fault.unusable_as(*format))
    }

    /// An estimate, for a schema that was compiled from `text_bytes` of text.
    pub fn memory_bytes(&self, text_bytes: usize) -> usize {
        match self {
            Self::Json(schema) => schema.memory_bytes() + 8 * text_bytes,
            Self::Avro(_) | Self::Protobuf(_) => 16 * text_bytes,
        }
    }

    pub fn check(&self, body: &[u8]) -> CheckResult {
        match self {
            Self::Json(schema) => schema.check(body),
            Self::Avro(schema) => schema.check(body),
            Self::Protobuf(schema) => schema.check(body),
        }
    }

    /// Whether a consumer with this schema can read everything that a producer with `writer` can
    /// write.
    pub fn can_read(&self, writer: &Self) -> CheckResult {
        match (self, writer) {
            (Self::Json(reader), Self::Json(writer)) => reader.can_read(writer),
            (Self::Avro(reader), Self::Avro(writer)) => reader.can_read(writer),
            (Self::Protobuf(reader), Self::Protobuf(writer)) => reader.can_read(writer),
            _ => Err(SchemaFault::new("the two schemas have different formats")),
        }
    }

    /// Checks that, as the successor of `newest`, this schema gives no new meaning to what
    /// `earlier` wrote. It finds what [`can_read`](Self::can_read) cannot, since that does not know
    /// the order of versions.
    pub fn keeps_meaning(&self, earlier: &Self, newest: &Self) -> CheckResult {
        match (self, earlier, newest) {
            (Self::Avro(new), Self::Avro(earlier), Self::Avro(newest)) => {
                new.keeps_meaning(earlier, newest)
            }
            (Self::Protobuf(new), Self::Protobuf(earlier), Self::Protobuf(newest)) => {
                new.keeps_meaning(earlier, newest)
            }
            _ => Ok(()),
        }
    }
}
