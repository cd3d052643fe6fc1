//! Avro. The library parses a schema, and the types here are what is kept of it.
//!
//! Its decoder builds a value and cannot say where a datum went wrong, and its compatibility check
//! does not look behind a named type's second use. So both walks are our own.

mod datum;
mod parse;
mod resolution;

use std::collections::BTreeSet;

use jsonschema::json::cmp;

use super::fault::{CheckResult, SchemaFault};

/// A place in [`Avro::types`]. Named types may refer to each other in a circle.
type Id = usize;

pub struct Avro {
    /// The schema itself is the first.
    types: Vec<Type>,
}

struct Type {
    shape: Shape,
    /// The logical type, with its parameters.
    logical_type: Option<String>,
    /// For a named type, its name and then its aliases, without their namespaces.
    names: Vec<String>,
}

enum Shape {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum {
        symbols: BTreeSet<String>,
        default: Option<serde_json::Value>,
    },
    Array(Id),
    Map(Id),
    Union(Vec<Id>),
    Record(Vec<Field>),
}

struct Field {
    name: String,
    aliases: Vec<String>,
    of: Id,
    default: Option<serde_json::Value>,
}

impl Avro {
    pub fn new(text: &str) -> CheckResult<Self> {
        parse::types(text).map(|types| Self { types })
    }

    pub fn check(&self, body: &[u8]) -> CheckResult {
        datum::check(&self.types, body).map_err(|fault| match body {
            [b'{' | b'[', ..] | [b'O', b'b', b'j', 1, ..] | [0xc3, 1, ..] => fault.advise(
                "send one datum in Avro's binary encoding, and not JSON or a datum with a header",
            ),
            _ => fault,
        })
    }

    pub fn can_read(&self, writer: &Self) -> CheckResult {
        resolution::check(&self.types, &writer.types).map(drop)
    }

    /// Checks that this schema and `newest` read a datum of `earlier` with the same defaults.
    pub fn keeps_meaning(&self, earlier: &Self, newest: &Self) -> CheckResult {
        // If either cannot read such a datum, there are no defaults to compare.
        let Ok(new) = resolution::check(&self.types, &earlier.types) else {
            return Ok(());
        };
        let Ok(current) = resolution::check(&newest.types, &earlier.types) else {
            return Ok(());
        };
        for (place, new) in &new {
            if let Some(current) = current
                .get(place)
                .filter(|current| !cmp::equal(current, new))
            {
                return Err(SchemaFault::new(format_args!(
                    "{}.{} of that version is read as the default {:.80} now, and would be read as {:.80}",
                    earlier.types[place.of].names[0],
                    place.name,
                    current.to_string(),
                    new.to_string(),
                )));
            }
        }
        Ok(())
    }
}

impl Type {
    fn describe(&self) -> String {
        let shape = match self.shape {
            Shape::Null => "null",
            Shape::Boolean => "boolean",
            Shape::Int => "int",
            Shape::Long => "long",
            Shape::Float => "float",
            Shape::Double => "double",
            Shape::Bytes => "bytes",
            Shape::String => "string",
            Shape::Fixed(size) => &format!("fixed({size})"),
            Shape::Enum { .. } => "enum",
            Shape::Array(_) => "array",
            Shape::Map(_) => "map",
            Shape::Union(_) => "union",
            Shape::Record(_) => "record",
        };
        let words = [
            self.logical_type.as_deref(),
            Some(shape),
            self.names.first().map(String::as_str),
        ];
        Vec::from_iter(words.into_iter().flatten()).join(" ")
    }
}
