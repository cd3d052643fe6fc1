//! A file as a `FileDescriptorProto` in base64, which is how some of a registry's clients send and
//! ask for it. Only text is stored, so each form is made from the other.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorProto};

use super::compile::{self, Sources};
use super::{print, tokens};
use crate::schema::fault::{CheckResult, SchemaFault};
use crate::schema::file::File;

/// A file in the forms that are served or compared.
pub struct Forms {
    /// In base64, without options and services.
    pub descriptor: String,
    /// The same for files that declare the same types.
    pub types: Vec<u8>,
    /// For those, the same if their options, imports and services agree too.
    pub options: Vec<u8>,
    /// The same for files that differ only in comments and white space.
    pub tokens: String,
}

/// No `.proto` file consists of these characters alone.
pub fn is_descriptor(text: &str) -> bool {
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte);
    !text.is_empty() && !text.starts_with("//") && text.bytes().all(is_base64)
}

pub fn to_text(base64: &str) -> CheckResult<String> {
    let neither = |cause: &dyn std::fmt::Display| {
        SchemaFault::new(format_args!(
            "it is neither .proto text nor a FileDescriptorProto in base64: {cause}"
        ))
    };
    let bytes = BASE64_STANDARD.decode(base64).map_err(|it| neither(&it))?;
    print::file(&FileDescriptorProto::decode(&*bytes).map_err(|it| neither(&it))?)
}

impl Forms {
    pub fn of(files: &[File<'_>]) -> CheckResult<Self> {
        let (mut written, _) = compile::parse_as_written("", &files[0])?;
        let (linked, _) = Sources::of(files)?.link()?;
        let mut linked = linked.file_descriptor_proto().clone();
        linked.syntax = written.syntax.clone().filter(|it| it == "proto3");
        each_field(&mut linked, &|field| field.json_name = None);
        let descriptor = BASE64_STANDARD.encode(linked.encode_to_vec());

        linked.name = None;
        linked.dependency.clear();
        sort(&mut linked.message_type);
        written.source_code_info = None;
        if written.public_dependency.is_empty() && written.weak_dependency.is_empty() {
            written.dependency.sort();
        }
        // A type has many spellings here, and one in the linked file.
        each_field(&mut written, &|field| field.type_name = None);
        sort(&mut written.message_type);
        let tokens = Vec::from_iter(tokens::of(files[0].text).map(|it| it.text));
        Ok(Self {
            descriptor,
            types: linked.encode_to_vec(),
            options: written.encode_to_vec(),
            tokens: tokens.join(" "),
        })
    }
}

fn each_field(file: &mut FileDescriptorProto, change: &dyn Fn(&mut FieldDescriptorProto)) {
    file.extension.iter_mut().for_each(change);
    let mut pending = Vec::from_iter(&mut file.message_type);
    while let Some(message) = pending.pop() {
        message.field.iter_mut().for_each(change);
        message.extension.iter_mut().for_each(change);
        pending.extend(&mut message.nested_type);
    }
}

/// Messages keep their order, since a body names one by its index.
fn sort(messages: &mut [DescriptorProto]) {
    messages.sort_by_cached_key(|it| compile::is_map_entry(it).then(|| it.name.clone()));
    for message in messages {
        message.field.sort_by_key(|it| it.number);
        message.options.take_if(|it| *it == Default::default());
        sort(&mut message.nested_type);
    }
}
