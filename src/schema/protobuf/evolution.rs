//! Whether a reader gets every value as its writer meant it. That is stricter than parsing: an
//! `int64` that is read as an `int32` parses, and is cut.

use std::collections::{HashMap, HashSet};

use super::{Enum, Field, FieldType, Id, Message};
use crate::schema::budget::{BYTES_PER_STEP, StepBudget};
use crate::schema::fault::{CheckResult, SchemaFault};

/// Compares each pair of `roots`, which are a message of the reader and one of the writer.
pub fn check(reader: &[Message], writer: &[Message], roots: &[(Id, Id)]) -> CheckResult {
    let mut evolution = Evolution {
        reader,
        writer,
        budget: &StepBudget::new(),
        seen: HashSet::new(),
    };
    roots.iter().try_for_each(|&(own, other)| {
        let compared = evolution.message(own, other);
        compared.map_err(|fault| reader[own].locate(fault, roots.len()))
    })
}

struct Evolution<'a> {
    reader: &'a [Message],
    writer: &'a [Message],
    budget: &'a StepBudget,
    /// The first fault ends the walk, so each of these pairs has passed or is still being looked
    /// at.
    seen: HashSet<(Id, Id)>,
}

impl Evolution<'_> {
    fn message(&mut self, reader: Id, writer: Id) -> CheckResult {
        if !self.seen.insert((reader, writer)) {
            return Ok(());
        }
        let reader = &self.reader[reader];
        let writer = &self.writer[writer];
        self.budget.spend(reader.steps() + writer.steps())?;
        // A Timestamp and a Duration have the same fields. The wrappers share a file, and are
        // compared by their fields.
        if reader
            .well_known_file
            .as_ref()
            .zip(writer.well_known_file.as_ref())
            .is_some_and(|(one, other)| one != other)
        {
            return Err(SchemaFault::new(format_args!(
                "the writer has {}, but the reader has {}",
                writer.name, reader.name
            )));
        }
        if let Some(number) = reader
            .required
            .iter()
            .find(|it| writer.required.binary_search(it).is_err())
        {
            let fault =
                SchemaFault::new("the reader requires this property, but the writer may omit it");
            return Err(fault.at(&reader.fields[number].name));
        }
        let numbers: HashMap<_, _> = writer
            .members()
            .map(|(number, field)| (&field.name, number))
            .collect();
        // For each oneof of the reader, the writer's oneof that its fields come from.
        let mut sources = HashMap::new();
        for (number, reads) in reader.members() {
            let fault = |reason: &str| Err(SchemaFault::new(reason).at(&reads.name));
            if let Some(other) = numbers.get(&reads.name).filter(|other| **other != number) {
                return fault(&format!(
                    "its field number is {number} in the reader, but {other} in the writer"
                ));
            }
            let Some(writes) = writer.member(*number) else {
                self.budget.spend(writer.extension_ranges.len())?;
                if reader.fields.contains_key(number)
                    && writer.extension_ranges.iter().any(|it| it.contains(number))
                {
                    let reason = "its field number is in an extension range of the writer, and an \
                                  extension may have any type";
                    return Err(SchemaFault::undecided(reason).at(&reads.name));
                }
                continue;
            };
            let earlier = reads
                .oneof
                .and_then(|oneof| sources.insert(oneof, writes.oneof));
            if earlier.is_some_and(|earlier| earlier.is_none() || earlier != writes.oneof) {
                return fault(
                    "the reader has it in a oneof with another field, but the writer may set both \
                     fields",
                );
            }
            self.field(reads, writes)
                .map_err(|fault| fault.at(&reads.name))?;
            if !writes.is_repeated && writer.required.binary_search(number).is_err() {
                self.defaults(reads, writes)
                    .map_err(|fault| fault.at(&reads.name))?;
            }
        }
        Ok(())
    }

    fn field(&mut self, reads: &Field, writes: &Field) -> CheckResult {
        if writes.is_repeated && !reads.is_repeated {
            return Err(SchemaFault::new(
                "the field is repeated in the writer, but the reader keeps only one value",
            ));
        }
        if reads.is_map && writes.is_repeated && !writes.is_map {
            return Err(SchemaFault::new(
                "the writer may repeat a key, but the reader's map keeps only one entry for each \
                 key",
            ));
        }
        if let (Some(reads), Some(writes)) = (reads.kind.as_enum(), writes.kind.as_enum()) {
            self.enum_names(reads, writes)?;
        }
        match (&reads.kind, &writes.kind) {
            (FieldType::Message(reads), FieldType::Message(writes))
            | (FieldType::Group(reads), FieldType::Group(writes)) => {
                self.budget.nested(|| self.message(*reads, *writes))
            }
            (FieldType::ClosedEnum(reads), FieldType::ClosedEnum(writes)) => {
                let unknown = writes.numbers.difference(&reads.numbers).next();
                unknown.map_or(Ok(()), |value| {
                    Err(SchemaFault::new(format_args!(
                        "the reader's enum has no value {value}"
                    )))
                })
            }
            (
                FieldType::Int32 | FieldType::Int64 | FieldType::OpenEnum(_),
                FieldType::Bool
                | FieldType::Int32
                | FieldType::OpenEnum(_)
                | FieldType::ClosedEnum(_),
            )
            | (FieldType::Uint32 | FieldType::Uint64, FieldType::Bool)
            | (FieldType::Int64 | FieldType::Uint64, FieldType::Uint32)
            | (FieldType::Sint64, FieldType::Sint32)
            | (FieldType::Bytes, FieldType::String | FieldType::Message(_)) => Ok(()),
            (reads, writes) if reads == writes => Ok(()),
            (reads, writes) => Err(SchemaFault::new(format_args!(
                "the writer has {}, but the reader has {}",
                writes.name(),
                reads.name()
            ))),
        }
    }

    /// A value may be renamed, but a name that both sides have must stand for one number.
    fn enum_names(&self, reads: &Enum, writes: &Enum) -> CheckResult {
        self.budget
            .spend(reads.by_name.len() + writes.by_name.len())?;
        for (name, number) in &reads.by_name {
            if let Some(other) = writes.by_name.get(name).filter(|other| *other != number) {
                return Err(SchemaFault::new(format_args!(
                    "the enum value {name} is {number} in the reader, but {other} in the writer"
                )));
            }
        }
        Ok(())
    }

    /// For a field that the writer may leave out. Defaults are not sent, so each side uses its own.
    fn defaults(&self, reads: &Field, writes: &Field) -> CheckResult {
        self.budget
            .spend(reads.default.as_ref().map_or(0, String::len) / BYTES_PER_STEP)?;
        if reads.default == writes.default {
            return Ok(());
        }
        let reads = reads.default.as_deref().unwrap_or("zero or empty");
        let writes = writes.default.as_deref().unwrap_or("zero or empty");
        Err(SchemaFault::new(format_args!(
            "the writer's default is {writes:.80}, but the reader's is {reads:.80}"
        )))
    }
}
