//! Prints a `FileDescriptorProto` as `.proto` text, which is then compiled like any other.
//!
//! Invariant: each message keeps its index among those beside it, unless they include a group.
//! Custom options are left out, since the decoder drops them.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;

use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto,
    ServiceDescriptorProto,
};
use prost_reflect::{ReflectMessage, Value};

use super::compile::is_map_entry;
use crate::model::limits::MAX_SCHEMA_BYTES;
use crate::schema::fault::{CheckResult, SchemaFault};

/// The messages beside a field that are printed as part of a field, by name: groups, and the
/// entries of maps.
type Inlined<'a> = HashMap<&'a str, &'a DescriptorProto>;

struct Printer {
    text: String,
    depth: usize,
    is_proto3: bool,
}

pub fn file(file: &FileDescriptorProto) -> CheckResult<String> {
    let syntax = match file.syntax() {
        "" | "proto2" => "proto2",
        "proto3" => "proto3",
        other => {
            return Err(SchemaFault::new(format_args!(
                "a descriptor with the syntax {other:?} is not supported; register the .proto text"
            )));
        }
    };
    let mut printer = Printer {
        text: String::new(),
        depth: 0,
        is_proto3: syntax == "proto3",
    };
    printer.line(format_args!("syntax = \"{syntax}\";"))?;
    if !file.package().is_empty() {
        printer.line(format_args!("package {};", name(file.package())?))?;
    }
    let public = std::collections::BTreeSet::from_iter(&file.public_dependency);
    for (index, path) in (0..).zip(&file.dependency) {
        let kind = if public.contains(&index) {
            "public "
        } else {
            ""
        };
        printer.line(format_args!("import {kind}{};", quoted(path)))?;
    }
    printer.options(&file.options)?;
    let inlined = inlined(&file.message_type, &file.extension);
    printer.types(&file.message_type, &file.enum_type, &inlined)?;
    printer.extensions(&file.extension, &inlined)?;
    file.service.iter().try_for_each(|it| printer.service(it))?;
    Ok(printer.text)
}

impl Printer {
    fn line(&mut self, line: impl Display) -> CheckResult {
        self.text += &format!("{}{line}\n", "  ".repeat(self.depth));
        match self.text.len() > MAX_SCHEMA_BYTES {
            true => Err(SchemaFault::over_limit(format_args!(
                "as text, it is longer than the limit of {MAX_SCHEMA_BYTES} bytes"
            ))),
            false => Ok(()),
        }
    }

    fn block(
        &mut self,
        head: impl Display,
        body: impl FnOnce(&mut Self) -> CheckResult,
    ) -> CheckResult {
        self.line(format_args!("{head} {{"))?;
        self.depth += 1;
        body(self)?;
        self.depth -= 1;
        self.line("}")
    }

    fn options(&mut self, options: &Option<impl ReflectMessage>) -> CheckResult {
        (assignments(options).iter()).try_for_each(|it| self.line(format_args!("option {it};")))
    }

    fn types(
        &mut self,
        messages: &[DescriptorProto],
        enums: &[EnumDescriptorProto],
        inlined: &Inlined<'_>,
    ) -> CheckResult {
        for message in messages
            .iter()
            .filter(|it| !inlined.contains_key(it.name()))
        {
            let head = format!("message {}", name(message.name())?);
            self.block(head, |printer| printer.members(message))?;
        }
        enums.iter().try_for_each(|it| self.enumeration(it))
    }

    fn members(&mut self, message: &DescriptorProto) -> CheckResult {
        self.options(&message.options)?;
        let all_fields = message.field.iter().chain(&message.extension);
        let inlined = inlined(&message.nested_type, all_fields);
        // These come first, since protoc puts the entry of a map where its field stands.
        self.types(&message.nested_type, &message.enum_type, &inlined)?;
        let mut oneofs = BTreeMap::<_, Vec<_>>::new();
        for field in &message.field {
            oneofs.entry(oneof_of(field)).or_default().push(field);
        }
        for field in &message.field {
            let Some(index) = oneof_of(field) else {
                self.field(field, &inlined)?;
                continue;
            };
            let Some(members) = oneofs.remove(&Some(index)) else {
                continue;
            };
            let oneof = message.oneof_decl.get(index as usize).ok_or_else(|| {
                SchemaFault::new("it is in a oneof that is not declared").at(field.name())
            })?;
            self.block(format!("oneof {}", name(oneof.name())?), |printer| {
                (members.iter()).try_for_each(|it| printer.field(it, &inlined))
            })?;
        }
        for range in &message.extension_range {
            self.range("extensions", range.start(), range.end().saturating_sub(1))?;
        }
        for range in &message.reserved_range {
            self.range("reserved", range.start(), range.end().saturating_sub(1))?;
        }
        self.reserved_names(&message.reserved_name)?;
        self.extensions(&message.extension, &inlined)
    }

    fn field(&mut self, field: &FieldDescriptorProto, inlined: &Inlined<'_>) -> CheckResult {
        let label = match field.label() {
            _ if oneof_of(field).is_some() => "",
            Label::Repeated => "repeated ",
            Label::Required => "required ",
            Label::Optional if self.is_proto3 && !field.proto3_optional() => "",
            Label::Optional => "optional ",
        };
        let tail = format!("= {}{}", field.number(), bracketed(field_options(field)));
        let own = name(field.name())?;
        let inner = inlined
            .get(short_type(field))
            .filter(|_| is_inlining(field));
        match inner {
            Some(group) if field.r#type() == Type::Group => {
                let head = format!("{label}group {} {tail}", name(group.name())?);
                self.block(head, |printer| printer.members(group))
            }
            Some(entry @ DescriptorProto { field: pair, .. })
                if is_map_entry(entry) && pair.len() == 2 =>
            {
                let (key, value) = (type_of(&pair[0])?, type_of(&pair[1])?);
                self.line(format_args!("map<{key}, {value}> {own} {tail};"))
            }
            _ => self.line(format_args!("{label}{} {own} {tail};", type_of(field)?)),
        }
    }

    fn extensions(
        &mut self,
        fields: &[FieldDescriptorProto],
        inlined: &Inlined<'_>,
    ) -> CheckResult {
        fields.iter().try_for_each(|field| {
            let head = format!("extend {}", name(field.extendee())?);
            self.block(head, |printer| printer.field(field, inlined))
        })
    }

    fn enumeration(&mut self, it: &EnumDescriptorProto) -> CheckResult {
        self.block(format!("enum {}", name(it.name())?), |printer| {
            printer.options(&it.options)?;
            for value in &it.value {
                let own = name(value.name())?;
                let options = bracketed(assignments(&value.options));
                printer.line(format_args!("{own} = {}{options};", value.number()))?;
            }
            for range in &it.reserved_range {
                printer.range("reserved", range.start(), range.end())?;
            }
            printer.reserved_names(&it.reserved_name)
        })
    }

    fn service(&mut self, service: &ServiceDescriptorProto) -> CheckResult {
        let stream = |is_stream| if is_stream { "stream " } else { "" };
        self.block(format!("service {}", name(service.name())?), |printer| {
            service.method.iter().try_for_each(|it| {
                printer.line(format_args!(
                    "rpc {}({}{}) returns ({}{});",
                    name(it.name())?,
                    stream(it.client_streaming()),
                    name(it.input_type())?,
                    stream(it.server_streaming()),
                    name(it.output_type())?,
                ))
            })
        })
    }

    fn range(&mut self, keyword: &str, first: i32, last: i32) -> CheckResult {
        match first == last {
            true => self.line(format_args!("{keyword} {first};")),
            false => self.line(format_args!("{keyword} {first} to {last};")),
        }
    }

    fn reserved_names(&mut self, names: &[String]) -> CheckResult {
        (names.iter()).try_for_each(|it| self.line(format_args!("reserved {};", quoted(it))))
    }
}

/// An entry that comes before another message is printed as a message, so that the other keeps its
/// index.
fn inlined<'a>(
    messages: &'a [DescriptorProto],
    fields: impl IntoIterator<Item = &'a FieldDescriptorProto>,
) -> Inlined<'a> {
    let by_name: Inlined<'_> = messages.iter().map(|it| (it.name(), it)).collect();
    let groups = fields.into_iter().filter(|it| it.r#type() == Type::Group);
    let groups = groups.filter_map(|it| by_name.get(short_type(it)).copied());
    let entries = messages.iter().rev().take_while(|it| is_map_entry(it));
    groups.chain(entries).map(|it| (it.name(), it)).collect()
}

fn is_inlining(field: &FieldDescriptorProto) -> bool {
    field.r#type() == Type::Group || field.label() == Label::Repeated
}

/// A `proto3` field with `optional` has a oneof that no text shows.
fn oneof_of(field: &FieldDescriptorProto) -> Option<i32> {
    field.oneof_index.filter(|_| !field.proto3_optional())
}

fn short_type(field: &FieldDescriptorProto) -> &str {
    field.type_name().rsplit('.').next().unwrap_or_default()
}

fn type_of(field: &FieldDescriptorProto) -> CheckResult<String> {
    match (&field.type_name, field.r#type.map(Type::try_from)) {
        (Some(named), _) => name(named).map(str::to_owned),
        (None, Some(Ok(scalar))) => Ok(scalar.as_str_name()["TYPE_".len()..].to_lowercase()),
        (None, _) => Err(SchemaFault::new("it has no type").at(field.name())),
    }
}

fn field_options(field: &FieldDescriptorProto) -> Vec<String> {
    let default = field.default_value.as_ref().map(|it| match field.r#type() {
        Type::String => format!("default = {}", quoted(it)),
        // A descriptor has these with their escapes.
        Type::Bytes => format!("default = \"{it}\""),
        _ => format!("default = {it}"),
    });
    let json_name = (field.json_name.as_ref())
        .filter(|it| **it != camel_case(field.name()))
        .map(|it| format!("json_name = {}", quoted(it)));
    let others = assignments(&field.options);
    default.into_iter().chain(json_name).chain(others).collect()
}

fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let mut joined = words.next().unwrap_or_default().to_owned();
    for word in words {
        let mut letters = word.chars();
        joined.extend(letters.next().map(|it| it.to_ascii_uppercase()));
        joined.extend(letters);
    }
    joined
}

/// The standard options that are set, each as `name = value`.
fn assignments(options: &Option<impl ReflectMessage>) -> Vec<String> {
    let Some(options) = options.as_ref().map(|it| it.transcode_to_dynamic()) else {
        return Vec::new();
    };
    let assignments = options.fields().filter_map(|(field, value)| {
        let value = match value {
            Value::Bool(flag) => flag.to_string(),
            Value::String(text) => quoted(text),
            Value::EnumNumber(it) => field.kind().as_enum()?.get_value(*it)?.name().to_owned(),
            _ => return None,
        };
        Some(format!("{} = {value}", field.name()))
    });
    assignments.collect()
}

fn bracketed(options: Vec<String>) -> String {
    match options.is_empty() {
        true => String::new(),
        false => format!(" [{}]", options.join(", ")),
    }
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.as_bytes().escape_ascii())
}

fn name(name: &str) -> CheckResult<&str> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.".contains(&byte);
    match !name.is_empty() && name.bytes().all(is_allowed) {
        true => Ok(name),
        false => Err(SchemaFault::new(format_args!(
            "{name:?} is not a valid name"
        ))),
    }
}
