//! From a schema's files to the tables of its messages.

use std::collections::HashMap;
use std::sync::Arc;

use prost_reflect::{
    EnumDescriptor, ExtensionDescriptor, FieldDescriptor, FileDescriptor, MessageDescriptor, Value,
};

use super::compile::{self, Sources};
use super::features::Features;
use super::{Enum, Field, FieldType, Id, Message, Protobuf};
use crate::schema::fault::{CheckResult, SchemaFault};
use crate::schema::file::File;

pub fn schema(files: &[File<'_>], chosen: Option<&str>) -> CheckResult<Protobuf> {
    let (file, features) = Sources::of(files)?.link()?;
    let mut table = Table::new(features);
    table.id_of(root(&file, chosen)?);
    let messages = table.into_messages();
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

fn root(file: &FileDescriptor, chosen: Option<&str>) -> CheckResult<MessageDescriptor> {
    let Some(name) = chosen else {
        return file
            .messages()
            .next()
            .ok_or_else(|| SchemaFault::new("it defines no message"));
    };
    let find = |name: &str| file.parent_pool().get_message_by_name(name);
    find(&format!("{}.{name}", file.package_name()))
        .or_else(|| find(name))
        .ok_or_else(|| {
            let known = Vec::from_iter(file.messages().map(|message| message.name().to_owned()));
            SchemaFault::new(format_args!(
                "it defines no message {name:?}; choose one of [{}]",
                known.join(", ")
            ))
        })
}

/// The types that can be reached from the root, each by its full name.
#[derive(Default)]
pub struct Table {
    features: Features,
    reached: Vec<MessageDescriptor>,
    ids: HashMap<String, Id>,
    enums: HashMap<String, FieldType>,
}

impl Table {
    pub fn new(features: Features) -> Self {
        Self {
            features,
            ..Self::default()
        }
    }

    /// The messages that have been given an id, and all that they lead to.
    pub(super) fn into_messages(mut self) -> Vec<Message> {
        let mut messages = Vec::new();
        while let Some(descriptor) = self.reached.get(messages.len()).cloned() {
            messages.push(self.message(&descriptor));
        }
        messages
    }

    pub fn id_of(&mut self, message: MessageDescriptor) -> Id {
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
                .filter(|name| compile::is_well_known(name)),
        }
    }

    fn field(&mut self, field: &FieldDescriptor) -> Field {
        // A map and its values always have a length.
        let is_delimited = self.features.is_delimited(field.full_name())
            && !field.is_map()
            && !field.parent_message().is_map_entry();
        Field {
            name: field.name().to_owned(),
            kind: self.kind(field.kind(), field.is_group() || is_delimited),
            is_repeated: field.is_list() || field.is_map(),
            is_map: field.is_map(),
            oneof: field.field_descriptor_proto().oneof_index,
            default: format_default(&field.default_value()),
        }
    }

    fn extension(&mut self, field: &ExtensionDescriptor) -> Field {
        let is_delimited = self.features.is_delimited(field.full_name());
        Field {
            name: format!("[{}]", field.full_name()),
            kind: self.kind(field.kind(), field.is_group() || is_delimited),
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
            if self.features.is_open(it) {
                FieldType::OpenEnum(values)
            } else {
                FieldType::ClosedEnum(values)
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
