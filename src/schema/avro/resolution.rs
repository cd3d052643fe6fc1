//! The specification's rules of schema resolution, asked of every datum that the writer can write.
//! Changes that resolve, but give a value another meaning, are refused too.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use super::{Field, Id, Shape, Type};
use crate::schema::budget::StepBudget;
use crate::schema::fault::{CheckResult, SchemaFault};

/// A field that a record of the writer lacks, or a symbol of the writer's enum that the reader
/// lacks.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct DefaultKey<'a> {
    /// The writer's record or enum.
    pub of: Id,
    pub name: &'a str,
}

/// The defaults that the reader supplies.
pub type Defaults<'a> = BTreeMap<DefaultKey<'a>, &'a Value>;

pub fn check<'a>(reader: &'a [Type], writer: &'a [Type]) -> CheckResult<Defaults<'a>> {
    let mut defaults = Defaults::new();
    Resolution {
        reader,
        writer,
        budget: &StepBudget::new(),
        seen: HashSet::new(),
        defaults: &mut defaults,
    }
    .resolve(0, 0)?;
    Ok(defaults)
}

struct Resolution<'a, 'walk> {
    reader: &'a [Type],
    writer: &'a [Type],
    budget: &'walk StepBudget,
    /// The first fault ends the walk, so each of these pairs has passed or is still being looked
    /// at.
    seen: HashSet<(Id, Id)>,
    defaults: &'walk mut Defaults<'a>,
}

impl<'a> Resolution<'a, '_> {
    fn resolve(&mut self, reader_id: Id, writer_id: Id) -> CheckResult {
        let reader = &self.reader[reader_id];
        let writer = &self.writer[writer_id];
        let budget = self.budget;
        budget.spend(4)?;
        if !self.seen.insert((reader_id, writer_id)) {
            return Ok(());
        }
        let mismatch = |reader_has: &str| {
            Err(SchemaFault::new(format_args!(
                "the writer may write {}, but the reader has {reader_has}",
                writer.describe()
            )))
        };
        match (&reader.shape, &writer.shape) {
            (_, Shape::Union(branches)) => branches
                .iter()
                .try_for_each(|branch| self.resolve(reader_id, *branch)),
            (Shape::Union(branches), _) => match self.best_match(branches, writer)? {
                Some(branch) => self.resolve(branch, writer_id),
                None => mismatch("a union without that type"),
            },
            _ if !self.matches(reader, writer)? => mismatch(&reader.describe()),
            (Shape::Array(reads), Shape::Array(writes))
            | (Shape::Map(reads), Shape::Map(writes)) => budget
                .nested(|| self.resolve(*reads, *writes))
                .map_err(|fault| fault.at('*')),
            (Shape::Record(reads), Shape::Record(writes)) => {
                budget.nested(|| self.resolve_fields(reads, writes, writer_id))
            }
            (
                Shape::Enum {
                    symbols: reads,
                    default,
                },
                Shape::Enum {
                    symbols: writes, ..
                },
            ) => {
                budget.spend(reads.len() + writes.len())?;
                for symbol in writes.keys().filter(|it| !reads.contains_key(*it)) {
                    let unknown = || {
                        SchemaFault::new(format_args!(
                            "the reader's enum has no symbol {symbol}, and no default"
                        ))
                    };
                    self.defaults.insert(
                        DefaultKey {
                            of: writer_id,
                            name: symbol,
                        },
                        default.as_ref().ok_or_else(unknown)?,
                    );
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn resolve_fields(
        &mut self,
        reads: &'a [Field],
        writes: &'a [Field],
        writer_id: Id,
    ) -> CheckResult {
        self.budget.spend(4 * (reads.len() + writes.len()))?;
        let read: HashSet<_> = reads.iter().map(|field| &field.name).collect();
        let written: HashMap<_, _> = writes.iter().map(|field| (&field.name, field)).collect();
        for Field {
            name,
            aliases,
            of,
            default,
        } in reads
        {
            let same_name = written.get(name);
            let shared_aliases = same_name.map_or(&[][..], |field| &field.aliases);
            self.budget
                .spend(aliases.len() * (4 + shared_aliases.len()))?;
            let aliased = aliases
                .iter()
                .filter(|it| *it != name && !shared_aliases.contains(it))
                .find_map(|it| written.get(it));
            // Some libraries apply an alias before they match names, and others after.
            if let Some(other) =
                aliased.filter(|other| same_name.is_some() || read.contains(&other.name))
            {
                let reason = format!(
                    "its alias {} is the name of a field that is still in use, so different Avro \
                     readers would resolve it differently",
                    other.name
                );
                return Err(SchemaFault::new(reason).at(name));
            }
            match (same_name.or(aliased), default) {
                (Some(writes), _) => self
                    .resolve(*of, writes.of)
                    .map_err(|fault| fault.at(name))?,
                (None, Some(default)) => {
                    _ = self.defaults.insert(
                        DefaultKey {
                            of: writer_id,
                            name,
                        },
                        default,
                    )
                }
                (None, None) => {
                    let reason =
                        "the writer lacks the field, and the reader has no default or alias for it";
                    return Err(SchemaFault::new(reason).at(name));
                }
            }
        }
        Ok(())
    }

    /// The specification matches names without their namespaces, and takes the first branch that
    /// matches. A union of `a.E` and `b.E` could then not read itself. So a branch that has the
    /// writer's full name comes first, and then one that has it as an alias.
    fn best_match(&self, branches: &[Id], writer: &Type) -> CheckResult<Option<Id>> {
        let mut first = None;
        let mut first_aliased = None;
        for &branch in branches {
            let reader = &self.reader[branch];
            if !self.matches(reader, writer)? {
                continue;
            }
            if reader.name == writer.name {
                return Ok(Some(branch));
            }
            first.get_or_insert(branch);
            if reader
                .aliases
                .iter()
                .any(|it| Some(it) == writer.name.as_ref())
            {
                first_aliased.get_or_insert(branch);
            }
        }
        Ok(first_aliased.or(first))
    }

    /// Whether the two types match at the top level, ignoring the types inside them.
    fn matches(&self, reader: &Type, writer: &Type) -> CheckResult<bool> {
        self.budget.spend(1 + 2 * reader.aliases.len())?;
        let shapes_match = match (&reader.shape, &writer.shape) {
            (Shape::Long | Shape::Float | Shape::Double, Shape::Int)
            | (Shape::Float | Shape::Double, Shape::Long)
            | (Shape::Double, Shape::Float) => true,
            // The bytes of a logical type, such as a decimal, are not text.
            (Shape::Bytes, Shape::String) => reader.logical_type.is_none(),
            (Shape::String, Shape::Bytes) => writer.logical_type.is_none(),
            (Shape::Fixed(reads), Shape::Fixed(writes)) => reads == writes,
            (reads, writes) => std::mem::discriminant(reads) == std::mem::discriminant(writes),
        };
        // Milliseconds that are read as microseconds decode well, and are wrong.
        let logical_types_match = reader.logical_type.is_none()
            || writer.logical_type.is_none()
            || reader.logical_type == writer.logical_type;
        let mut names = reader.name.iter().chain(&reader.aliases);
        let names_match = writer
            .short_name()
            .is_none_or(|name| names.any(|it| it.short() == name));
        Ok(shapes_match && logical_types_match && names_match)
    }
}
