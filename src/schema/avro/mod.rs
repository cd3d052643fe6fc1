//! Avro: a schema's types, a walk over a datum, and schema resolution.
//!
//! All three are our own. The `apache-avro` crate refuses some valid schemas and expands defaults
//! without limit, its decoder cannot say where a datum went wrong, and its compatibility check does
//! not look behind a named type's second use. The tests use it as a second opinion.

mod datum;
mod defaults;
mod name;
#[cfg(feature = "server")]
pub mod normal;
mod parse;
mod resolution;

use std::collections::BTreeMap;

use jsonschema::json::cmp;

use self::name::Name;
use super::fault::{CheckResult, SchemaFault};
use super::file::{File, Missing};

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
    name: Option<Name>,
    aliases: Vec<Name>,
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
        /// Each with its index in the encoding.
        symbols: BTreeMap<String, usize>,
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
    pub fn new(files: &[File<'_>]) -> CheckResult<Self> {
        parse::Table::of(files)?
            .finish()
            .map(|types| Self { types })
    }

    /// The types that `files` use and do not define.
    pub fn missing(files: &[File<'_>]) -> CheckResult<Vec<Missing>> {
        parse::Table::of(files).map(|table| table.missing())
    }

    /// The full names of the types that `file` defines, the outermost first.
    pub fn defined_in(file: File<'_>) -> CheckResult<Vec<String>> {
        parse::Table::of(&[file]).map(|table| table.defined())
    }

    /// The full name of the type that a body holds, if that has one.
    pub fn name(&self) -> Option<String> {
        self.types[0].name.as_ref().map(Name::to_string)
    }

    pub fn is_bytes(&self) -> bool {
        matches!(self.types[0].shape, Shape::Bytes)
    }

    pub fn check(&self, body: &[u8]) -> CheckResult {
        datum::check(&self.types, body).map_err(|fault| match body {
            [b'{' | b'[', ..] | [b'O', b'b', b'j', 1, ..] | [0xc3, 1, ..] => fault.advise(
                "send one datum in Avro's binary encoding, not JSON or a datum with a header",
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
                    "in data of that version, {}.{} is now read as the default {:.80}, but would \
                     be read as {:.80}",
                    earlier.types[place.of].short_name().unwrap_or_default(),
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
    fn unnamed(shape: Shape) -> Self {
        Self {
            shape,
            logical_type: None,
            name: None,
            aliases: Vec::new(),
        }
    }

    fn short_name(&self) -> Option<&str> {
        self.name.as_ref().map(Name::short)
    }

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
        let words = [self.logical_type.as_deref(), Some(shape), self.short_name()];
        Vec::from_iter(words.into_iter().flatten()).join(" ")
    }
}
