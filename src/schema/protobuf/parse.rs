//! From a `.proto` file's text to its messages.

use std::collections::HashMap;
use std::sync::Arc;

use prost_reflect::prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorProto};
use prost_reflect::{
    EnumDescriptor, ExtensionDescriptor, FieldDescriptor, FileDescriptor, MessageDescriptor,
    Syntax, Value,
};
use protox::Compiler;
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::{Enum, Field, FieldType, Id, Message, Protobuf};
use crate::model::limits::MAX_NAME_BYTES;
use crate::schema::fault::{CheckResult, SchemaFault};

const FILE_NAME: &str = "schema.proto";

pub fn schema(text: &str, chosen: Option<&str>) -> CheckResult<Protobuf> {
    let file = compile(text)?;
    let mut table = Table::default();
    table.id_of(root(&file, chosen)?);
    let mut messages = Vec::new();
    while let Some(descriptor) = table.reached.get(messages.len()).cloned() {
        messages.push(table.message(&descriptor));
    }
    let candidates = file
        .messages()
        .filter(|_| chosen.is_none())
        .map(|it| it.name().to_owned())
        .collect();
    Ok(Protobuf {
        messages,
        candidates,
    })
}

/// The schema itself, and the well-known types that are built into the library. It never opens a
/// file.
struct SchemaResolver(File);

impl FileResolver for SchemaResolver {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if name == FILE_NAME {
            Ok(self.0.clone())
        } else {
            GoogleFileResolver::new().open_file(name)
        }
    }
}

fn compile(text: &str) -> CheckResult<FileDescriptor> {
    // Only the debug form has the line and column.
    let fault = |error: protox::Error| SchemaFault::new(format_args!("{error:?}"));
    // Only a line feed ends a comment for the parser.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut file = File::from_source(FILE_NAME, &text)
        .map_err(fault)?
        .file_descriptor_proto()
        .clone();
    if let Some(import) = file
        .dependency
        .iter()
        .find(|name| !name.starts_with("google/protobuf/"))
    {
        return Err(SchemaFault::new(format_args!(
            "it imports {import:?}, and files are never read; copy in what it needs"
        )));
    }
    trim_file(&mut file)?;
    let link = |file| {
        let mut compiler =
            Compiler::with_file_resolver(SchemaResolver(File::from_file_descriptor_proto(file)));
        let pool = compiler
            .open_file(FILE_NAME)
            .map_err(fault)?
            .descriptor_pool();
        Ok(pool
            .get_file_by_name(FILE_NAME)
            .expect("the file has just been compiled"))
    };
    // Checking a body needs no extension, so one that does not compile leaves the schema usable.
    link(file.clone()).or_else(|_| {
        file.extension.clear();
        drop_extensions(&mut file.message_type);
        link(file)
    })
}

fn drop_extensions(messages: &mut [DescriptorProto]) {
    for message in messages {
        message.extension.clear();
        drop_extensions(&mut message.nested_type);
    }
}

/// Drops what has no bearing on the encoding. Options above all: their values nest without limit,
/// and the library reads them by recursion.
fn trim_file(file: &mut FileDescriptorProto) -> CheckResult {
    file.options = None;
    file.service.clear();
    file.extension
        .iter_mut()
        .for_each(|field| field.options = None);
    let scope_bytes = file.package().len();
    trim_types(&mut file.message_type, &mut file.enum_type, scope_bytes)
}

/// Every field's full name repeats that of its scope, which is why those are kept short.
fn trim_types(
    messages: &mut [DescriptorProto],
    enums: &mut [EnumDescriptorProto],
    scope_bytes: usize,
) -> CheckResult {
    if scope_bytes > MAX_NAME_BYTES {
        return Err(SchemaFault::over_limit(format_args!(
            "a full name is longer than the limit of {MAX_NAME_BYTES} bytes"
        )));
    }
    for it in enums {
        it.value.iter_mut().for_each(|value| value.options = None);
        it.options.iter_mut().for_each(|options| {
            options.uninterpreted_option.retain(|option| {
                option.aggregate_value.is_none()
                    && matches!(&option.name[..], [it] if it.name_part == "allow_alias")
            });
        });
    }
    for it in messages {
        it.options
            .iter_mut()
            .for_each(|options| options.uninterpreted_option.clear());
        it.field
            .iter_mut()
            .chain(&mut it.extension)
            .for_each(|field| field.options = None);
        it.oneof_decl
            .iter_mut()
            .for_each(|oneof| oneof.options = None);
        it.extension_range
            .iter_mut()
            .for_each(|range| range.options = None);
        let scope_bytes = scope_bytes + 1 + it.name().len();
        trim_types(&mut it.nested_type, &mut it.enum_type, scope_bytes)?;
    }
    Ok(())
}

fn root(file: &FileDescriptor, chosen: Option<&str>) -> CheckResult<MessageDescriptor> {
    let Some(name) = chosen else {
        return file
            .messages()
            .next()
            .ok_or_else(|| SchemaFault::new("it has no message"));
    };
    let find = |name: &str| file.parent_pool().get_message_by_name(name);
    find(&format!("{}.{name}", file.package_name()))
        .or_else(|| find(name))
        .ok_or_else(|| {
            let known = Vec::from_iter(file.messages().map(|message| message.name().to_owned()));
            SchemaFault::new(format_args!(
                "it has no message {name:?}; choose one of [{}]",
                known.join(", ")
            ))
        })
}

/// The types that can be reached from the root, each by its full name.
#[derive(Default)]
struct Table {
    reached: Vec<MessageDescriptor>,
    ids: HashMap<String, Id>,
    enums: HashMap<String, FieldType>,
}

impl Table {
    fn id_of(&mut self, message: MessageDescriptor) -> Id {
        *self
            .ids
            .entry(message.full_name().to_owned())
            .or_insert_with(|| {
                self.reached.push(message);
                self.reached.len() - 1
            })
    }

    fn message(&mut self, message: &MessageDescriptor) -> Message {
        let mut required = Vec::from_iter(
            message
                .fields()
                .filter(|it| it.is_required())
                .map(|it| it.number()),
        );
        required.sort_unstable();
        Message {
            name: message.name().to_owned(),
            fields: message
                .fields()
                .map(|field| (field.number(), self.field(&field)))
                .collect(),
            required,
            reserved: message.reserved_ranges().collect(),
            extensions: message
                .extensions()
                .map(|field| (field.number(), self.extension(&field)))
                .collect(),
            extension_ranges: message.extension_ranges().collect(),
            well_known_file: Some(message.parent_file().name().to_owned())
                .filter(|name| name != FILE_NAME),
        }
    }

    fn field(&mut self, field: &FieldDescriptor) -> Field {
        Field {
            name: field.name().to_owned(),
            kind: self.kind(field.kind(), field.is_group()),
            is_repeated: field.is_list() || field.is_map(),
            is_map: field.is_map(),
            oneof: field.field_descriptor_proto().oneof_index,
            default: format_default(&field.default_value()),
        }
    }

    fn extension(&mut self, field: &ExtensionDescriptor) -> Field {
        Field {
            name: format!("[{}]", field.full_name()),
            kind: self.kind(field.kind(), field.is_group()),
            is_repeated: field.is_list(),
            is_map: false,
            oneof: None,
            default: format_default(&field.default_value()),
        }
    }

    fn enum_kind(&mut self, it: &EnumDescriptor) -> FieldType {
        let kind = || {
            let values = Arc::new(Enum {
                by_name: it
                    .values()
                    .map(|value| (value.name().to_owned(), value.number()))
                    .collect(),
                numbers: it.values().map(|value| value.number()).collect(),
                reserved: it.reserved_ranges().collect(),
            });
            if it.parent_file().syntax() == Syntax::Proto2 {
                FieldType::ClosedEnum(values)
            } else {
                FieldType::OpenEnum(values)
            }
        };
        self.enums
            .entry(it.full_name().to_owned())
            .or_insert_with(kind)
            .clone()
    }

    fn kind(&mut self, declared: prost_reflect::Kind, is_group: bool) -> FieldType {
        use prost_reflect::Kind as Declared;
        match declared {
            Declared::Bool => FieldType::Bool,
            Declared::Int32 => FieldType::Int32,
            Declared::Int64 => FieldType::Int64,
            Declared::Uint32 => FieldType::Uint32,
            Declared::Uint64 => FieldType::Uint64,
            Declared::Sint32 => FieldType::Sint32,
            Declared::Sint64 => FieldType::Sint64,
            Declared::Fixed32 => FieldType::Fixed32,
            Declared::Fixed64 => FieldType::Fixed64,
            Declared::Sfixed32 => FieldType::Sfixed32,
            Declared::Sfixed64 => FieldType::Sfixed64,
            Declared::Float => FieldType::Float,
            Declared::Double => FieldType::Double,
            Declared::String => FieldType::String,
            Declared::Bytes => FieldType::Bytes,
            Declared::Enum(it) => self.enum_kind(&it),
            Declared::Message(it) if is_group => FieldType::Group(self.id_of(it)),
            Declared::Message(it) => FieldType::Message(self.id_of(it)),
        }
    }
}

/// See [`Field::default`].
fn format_default(value: &Value) -> Option<String> {
    let quoted = |bytes: &[u8]| format!("\"{}\"", bytes.escape_ascii());
    let spelling = match value {
        Value::Bool(flag) => u8::from(*flag).to_string(),
        Value::I32(number) | Value::EnumNumber(number) => number.to_string(),
        Value::I64(number) => number.to_string(),
        Value::U32(number) => number.to_string(),
        Value::U64(number) => number.to_string(),
        Value::F32(number) => number.to_string(),
        Value::F64(number) => number.to_string(),
        Value::String(text) => quoted(text.as_bytes()),
        Value::Bytes(bytes) => quoted(bytes),
        Value::Message(_) | Value::List(_) | Value::Map(_) => return None,
    };
    Some(spelling).filter(|spelling| !matches!(spelling.as_str(), "0" | "\"\""))
}
