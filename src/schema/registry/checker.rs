//! A registered schema, compiled with the files that its references lead to.
//!
//! That happens at first use, so that a start does not grow with the registry. The result is kept,
//! since a version cannot be replaced while a schema refers to it.

use std::collections::{BTreeSet, VecDeque};
use std::sync::OnceLock;

use super::record::Definition;
use super::{Registry, known_types};
use crate::model::error::{Error, Result};
use crate::model::limits::{MAX_SCHEMA_BYTES, MAX_SCHEMA_REFERENCES};
use crate::model::schema::{Schema, SchemaFormat};
use crate::schema::compiled::Compiled;
use crate::schema::fault::{CheckResult, contain_panic};
use crate::schema::file::File;
use crate::schema::protobuf::WholeFile;

pub enum Checker {
    /// Avro or JSON Schema, with the record's full name or the schema's title.
    OneType(Compiled, Option<String>),
    Protobuf(WholeFile),
}

impl Checker {
    fn new(schema: &Schema) -> Result<Self> {
        if schema.format == SchemaFormat::Protobuf && !schema.text.trim().is_empty() {
            let file = WholeFile::new(&File::all_of(schema)).map(Self::Protobuf);
            return file.map_err(|fault| fault.unusable_as(schema.format));
        }
        let compiled = Compiled::new(schema)?;
        let name = match &compiled {
            Compiled::Avro(avro) => avro.name(),
            _ => serde_json::from_str::<serde_json::Value>(&schema.text)
                .ok()
                .and_then(|it| Some(it.get("title")?.as_str()?.to_owned())),
        };
        Ok(Self::OneType(compiled, name))
    }

    /// The name of the type that follows the id in a header.
    pub fn record_name(&self, mut payload: &[u8]) -> CheckResult<Option<&str>> {
        match self {
            Self::OneType(_, name) => Ok(name.as_deref()),
            Self::Protobuf(file) => Ok(Some(&file.choose(&mut payload)?.full_name)),
        }
    }

    /// Checks what follows the id in a header.
    pub fn check(&self, mut payload: &[u8]) -> CheckResult {
        match self {
            // The serializers write such a value with no length.
            Self::OneType(Compiled::Avro(avro), _) if avro.is_bytes() => Ok(()),
            Self::OneType(compiled, _) => compiled.check(payload),
            Self::Protobuf(file) => {
                let message = file.choose(&mut payload)?;
                file.check(message, payload)
            }
        }
    }
}

#[cfg(feature = "server")]
impl Checker {
    /// An estimate, for `text_bytes` of text. For Protobuf it includes the descriptor.
    pub fn memory_bytes(&self, text_bytes: usize) -> usize {
        match self {
            Self::OneType(compiled, _) => compiled.memory_bytes(text_bytes),
            Self::Protobuf(_) => 24 * text_bytes,
        }
    }

    pub fn can_read(&self, writer: &Self) -> CheckResult {
        match (self, writer) {
            (Self::OneType(reader, _), Self::OneType(writer, _)) => reader.can_read(writer),
            (Self::Protobuf(reader), Self::Protobuf(writer)) => reader.can_read(writer),
            _ => Err(crate::schema::fault::SchemaFault::new(
                "the two schemas have different formats",
            )),
        }
    }

    /// See [`Compiled::keeps_meaning`].
    pub fn keeps_meaning(&self, earlier: &Self, newest: &Self) -> CheckResult {
        match (self, earlier, newest) {
            (Self::OneType(new, _), Self::OneType(earlier, _), Self::OneType(newest, _)) => {
                new.keeps_meaning(earlier, newest)
            }
            (Self::Protobuf(new), Self::Protobuf(earlier), Self::Protobuf(newest)) => {
                new.keeps_meaning(earlier, newest)
            }
            _ => Ok(()),
        }
    }
}

impl Registry {
    pub(super) fn checker<'a>(&self, definition: &'a Definition) -> Result<&'a Checker> {
        self.derive(definition, &definition.checker, |schema| {
            contain_panic(|| Checker::new(schema))
        })
    }

    /// Fills one of a definition's caches. A missing reference is not remembered, since it may be
    /// imported later.
    pub(super) fn derive<'a, T>(
        &self,
        definition: &Definition,
        cache: &'a OnceLock<Result<T>>,
        make: impl FnOnce(&Schema) -> Result<T>,
    ) -> Result<&'a T> {
        let made = match cache.get() {
            Some(made) => made,
            None => {
                let schema = self.with_files(definition)?;
                cache.get_or_init(|| make(&schema))
            }
        };
        made.as_ref().map_err(Error::clone)
    }

    /// Of two references with one name, the one that is nearer to the schema counts.
    pub(super) fn with_files(&self, definition: &Definition) -> Result<Schema> {
        let mut schema = Schema::new(definition.format, &definition.text);
        let mut text_bytes = schema.text.len();
        let mut names = BTreeSet::new();
        let mut pending = VecDeque::from_iter(&definition.references);
        while let Some(it) = pending.pop_front() {
            if !names.insert(&it.name) {
                continue;
            }
            let version = self.version(&it.subject, it.version);
            let file = version.and_then(|version| self.definition(version.id));
            let Some(file) = file.filter(|file| file.format == definition.format) else {
                return Err(Error::invalid(format!(
                    "the reference {:?} points to version {} of {:?}, which is not a registered {} \
                     schema",
                    it.name, it.version, it.subject, definition.format
                )));
            };
            schema = schema.reference(&it.name, &file.text);
            text_bytes += file.text.len();
            if names.len() > MAX_SCHEMA_REFERENCES || text_bytes > MAX_SCHEMA_BYTES {
                break;
            }
            pending.extend(&file.references);
        }
        schema.check()?;
        Ok(known_types::add_to(schema))
    }
}
