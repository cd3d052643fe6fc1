//! Resolves the features that bear on the encoding. `proto2` and `proto3` count as editions with
//! fixed features, so every file is linked as `proto2`, which allows the most.

use std::collections::HashSet;

use prost_reflect::prost_types::field_descriptor_proto::Label;
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto,
    UninterpretedOption,
};
use prost_reflect::{EnumDescriptor, Syntax};

use super::tokens;
use crate::schema::fault::{CheckResult, SchemaFault};

/// What a `proto2` descriptor cannot say, by full name.
#[derive(Default)]
pub struct Features {
    open_enums: HashSet<String>,
    /// The fields that are encoded like groups, if their type turns out to be a message.
    delimited_fields: HashSet<String>,
}

/// What an element inherits from the one that holds it.
#[derive(Clone, Copy)]
struct FeatureSet {
    is_edition: bool,
    is_required: bool,
    is_open: bool,
    is_delimited: bool,
}

/// The options of a descriptor. Each kind has a type of its own for them.
macro_rules! options {
    ($descriptor:expr) => {
        $descriptor
            .options
            .as_ref()
            .map_or(&[][..], |it| &it.uninterpreted_option)
    };
}

impl Features {
    pub fn is_open(&self, it: &EnumDescriptor) -> bool {
        // Only a built-in file is still proto3.
        it.parent_file().syntax() == Syntax::Proto3 || self.open_enums.contains(it.full_name())
    }

    pub fn is_delimited(&self, field: &str) -> bool {
        self.delimited_fields.contains(field)
    }

    /// Notes the features of `file`, and makes it `proto2`.
    pub fn resolve(&mut self, file: &mut FileDescriptorProto, is_edition: bool) -> CheckResult {
        let is_proto3 = file.syntax.take().is_some_and(|it| it == "proto3");
        let defaults = FeatureSet {
            is_edition,
            is_required: false,
            is_open: is_edition || is_proto3,
            is_delimited: false,
        };
        let set = defaults.with(options!(file))?;
        let scope = file.package().to_owned();
        self.fields(&mut file.extension, &scope, set)?;
        self.enums(&file.enum_type, &scope, set)?;
        self.messages(&mut file.message_type, &scope, set)
    }

    fn messages(
        &mut self,
        messages: &mut [DescriptorProto],
        scope: &str,
        set: FeatureSet,
    ) -> CheckResult {
        for message in messages {
            let set = set.with(options!(message))?;
            let scope = full_name(scope, message.name());
            self.fields(&mut message.field, &scope, set)?;
            self.fields(&mut message.extension, &scope, set)?;
            self.enums(&message.enum_type, &scope, set)?;
            self.messages(&mut message.nested_type, &scope, set)?;
        }
        Ok(())
    }

    fn fields(
        &mut self,
        fields: &mut [FieldDescriptorProto],
        scope: &str,
        set: FeatureSet,
    ) -> CheckResult {
        for field in fields {
            let set = set.with(options!(field))?;
            if set.is_required && field.label() == Label::Optional && field.oneof_index.is_none() {
                field.set_label(Label::Required);
            }
            if set.is_delimited && field.type_name.is_some() {
                self.delimited_fields.insert(full_name(scope, field.name()));
            }
        }
        Ok(())
    }

    fn enums(
        &mut self,
        enums: &[EnumDescriptorProto],
        scope: &str,
        set: FeatureSet,
    ) -> CheckResult {
        for it in enums {
            if !set.with(options!(it))?.is_open {
                continue;
            }
            let name = full_name(scope, it.name());
            if it.value.first().is_some_and(|first| first.number() != 0) {
                return Err(SchemaFault::new(format_args!(
                    "the first value of the open enum {name} must be 0"
                )));
            }
            self.open_enums.insert(name);
        }
        Ok(())
    }
}

impl FeatureSet {
    fn with(mut self, options: &[UninterpretedOption]) -> CheckResult<Self> {
        let is_edition = self.is_edition;
        for option in options.iter().filter(|_| is_edition) {
            // A name in parentheses is that of an extension, such as one language's features.
            if option.name.iter().any(|part| part.is_extension) {
                continue;
            }
            match &Vec::from_iter(option.name.iter().map(|it| &*it.name_part))[..] {
                ["features", feature] => self.set(feature, option.identifier_value())?,
                ["features"] => self.set_all(option.aggregate_value())?,
                _ => {}
            }
        }
        Ok(self)
    }

    /// For the form `features = { enum_type: CLOSED }`.
    fn set_all(&mut self, aggregate: &str) -> CheckResult {
        let words = Vec::from_iter(tokens::of(aggregate).map(|it| it.text));
        let mut depth = 0_isize;
        for window in words.windows(3) {
            match *window {
                ["{" | "<", ..] => depth += 1,
                ["}" | ">", ..] => depth -= 1,
                [feature, ":", value] if depth == 0 => self.set(feature, value)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn set(&mut self, feature: &str, value: &str) -> CheckResult {
        match (feature, value) {
            ("field_presence", "EXPLICIT" | "IMPLICIT") => self.is_required = false,
            ("field_presence", "LEGACY_REQUIRED") => self.is_required = true,
            ("enum_type", "OPEN") => self.is_open = true,
            ("enum_type", "CLOSED") => self.is_open = false,
            ("message_encoding", "LENGTH_PREFIXED") => self.is_delimited = false,
            ("message_encoding", "DELIMITED") => self.is_delimited = true,
            ("field_presence" | "enum_type" | "message_encoding", _) => {
                return Err(SchemaFault::new(format_args!(
                    "features.{feature} cannot be set to \"{value:.40}\""
                )));
            }
            _ => {}
        }
        Ok(())
    }
}

fn full_name(scope: &str, name: &str) -> String {
    match scope {
        "" => name.to_owned(),
        _ => format!("{scope}.{name}"),
    }
}
