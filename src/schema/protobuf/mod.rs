//! Protobuf. The libraries compile a file, and the tables here are what is kept of it.
//!
//! Their decoder builds a value, which for a run of empty messages is many times the size of the
//! body. So the walk over a body is our own.

mod compile;
#[cfg(feature = "server")]
pub mod descriptor;
mod evolution;
mod features;
mod parse;
#[cfg(feature = "server")]
mod print;
mod reuse;
mod rewrite;
mod tokens;
mod whole_file;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

pub use self::whole_file::WholeFile;
use super::fault::{CheckResult, SchemaFault};
use super::file::{File, Missing};

/// A place in [`Protobuf::messages`].
type Id = usize;

pub struct Protobuf {
    /// The one that a body holds is the first.
    messages: Vec<Message>,
    /// The file's top-level messages, if the schema names none and so means the first of them.
    candidates: Vec<String>,
}

#[derive(Default)]
struct Message {
    name: String,
    fields: BTreeMap<u32, Field>,
    /// The numbers of the required fields, in order.
    required: Vec<u32>,
    reserved: Vec<Range<u32>>,
    /// The extensions that the files declare. Versions are compared by them, and bodies are not
    /// checked against them.
    extensions: BTreeMap<u32, Field>,
    extension_ranges: Vec<Range<u32>>,
    /// For a well-known type, the file that defines it.
    well_known_file: Option<String>,
}

struct Field {
    name: String,
    kind: FieldType,
    is_repeated: bool,
    is_map: bool,
    /// The index of its `oneof`.
    oneof: Option<i32>,
    /// What the field means when it is left out, unless that is zero or empty. A value has one
    /// spelling in all types that can read each other.
    default: Option<String>,
}

#[derive(PartialEq)]
struct Enum {
    /// Aliases share a number.
    by_name: BTreeMap<String, i32>,
    numbers: BTreeSet<i32>,
    reserved: Vec<RangeInclusive<i32>>,
}

#[derive(Clone, PartialEq)]
enum FieldType {
    Bool,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Fixed32,
    Fixed64,
    Sfixed32,
    Sfixed64,
    Float,
    Double,
    String,
    Bytes,
    /// It takes any `int32`, as in `proto3`.
    OpenEnum(Arc<Enum>),
    ClosedEnum(Arc<Enum>),
    Message(Id),
    Group(Id),
}

impl Protobuf {
    pub fn new(files: &[File<'_>], message: Option<&str>) -> CheckResult<Self> {
        parse::schema(files, message)
    }

    /// The imports that are neither among `files` nor built in.
    pub fn missing(files: &[File<'_>]) -> CheckResult<Vec<Missing>> {
        compile::Sources::of(files).map(compile::Sources::into_missing)
    }

    pub fn without_comments(text: &str) -> String {
        tokens::without_comments(text)
    }

    pub fn check(&self, body: &[u8]) -> CheckResult {
        wire::check(&self.messages, 0, body).map_err(|fault| match body {
            [b'{', ..] => fault.advise("send a message in Protobuf's binary encoding, not JSON"),
            _ => fault,
        })
    }

    pub fn can_read(&self, writer: &Self) -> CheckResult {
        evolution::check(&self.messages, &writer.messages, &[(0, 0)])
    }

    /// Checks that, as the successor of `newest`, this schema gives no new meaning to what
    /// `earlier` has defined.
    pub fn keeps_meaning(&self, earlier: &Self, newest: &Self) -> CheckResult {
        let root = &self.messages[0].name;
        let newest_root = &newest.messages[0].name;
        if root != newest_root && self.candidates.contains(newest_root) {
            let fault = SchemaFault::new(format_args!(
                "message bodies have the type {newest_root}, but the file's first message is {root}"
            ));
            return Err(fault.advise("specify the message type of the bodies"));
        }
        let roots = [(0, 0, Some(0))];
        reuse::check(&self.messages, &earlier.messages, &newest.messages, &roots)
    }
}

impl Message {
    /// Its fields, and then its extensions.
    fn members(&self) -> impl Iterator<Item = (&u32, &Field)> {
        self.fields.iter().chain(&self.extensions)
    }

    fn member(&self, number: u32) -> Option<&Field> {
        self.fields
            .get(&number)
            .or_else(|| self.extensions.get(&number))
    }

    /// Puts its name in the path of a fault, if it is one of several roots.
    fn locate(&self, fault: SchemaFault, root_count: usize) -> SchemaFault {
        match root_count {
            1 => fault,
            _ => fault.at(&self.name),
        }
    }

    /// What it costs to go through its members once.
    fn steps(&self) -> usize {
        4 * (1 + self.fields.len() + self.extensions.len())
    }
}

impl FieldType {
    fn as_enum(&self) -> Option<&Enum> {
        if let Self::OpenEnum(values) | Self::ClosedEnum(values) = self {
            Some(values)
        } else {
            None
        }
    }

    fn as_message(&self) -> Option<Id> {
        if let Self::Message(id) | Self::Group(id) = self {
            Some(*id)
        } else {
            None
        }
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::Int32 => "int32",
            Self::Int64 => "int64",
            Self::Uint32 => "uint32",
            Self::Uint64 => "uint64",
            Self::Sint32 => "sint32",
            Self::Sint64 => "sint64",
            Self::Fixed32 => "fixed32",
            Self::Fixed64 => "fixed64",
            Self::Sfixed32 => "sfixed32",
            Self::Sfixed64 => "sfixed64",
            Self::Float => "float",
            Self::Double => "double",
            Self::String => "string",
            Self::Bytes => "bytes",
            Self::OpenEnum(_) => "open enum",
            Self::ClosedEnum(_) => "closed enum",
            Self::Message(_) => "message",
            Self::Group(_) => "group",
        }
    }
}
