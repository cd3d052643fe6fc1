//! The versions that one topic has, and the rules for adding one and for publishing under them.

use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::compatibility;
use super::compiled::Compiled;
use super::fault::{SchemaFault, contain_panic};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::limits::MAX_SCHEMA_VERSIONS;
use crate::model::schema::{Schema, SchemaReference, SchemaVersion};

const VERSION_BYTES: usize = 8 << 10;
const REFERENCE_BYTES: usize = 128;

/// One pointer, since most topics have none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schemas(Option<Arc<History>>);

#[derive(Clone, Debug, Default, PartialEq)]
struct History {
    /// Oldest first.
    kept: Vec<Arc<Version>>,
    /// The highest number so far, even if its version is deleted. Stored messages may carry it.
    last_number: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Version {
    pub source: SchemaVersion,
    #[serde(skip)]
    compiled: OnceLock<Result<Compiled>>,
}

impl Schemas {
    #[inline]
    pub fn kept(&self) -> &[Arc<Version>] {
        self.0.as_ref().map_or(&[], |history| &history.kept)
    }

    pub fn last_number(&self) -> u32 {
        self.0.as_ref().map_or(0, |history| history.last_number)
    }

    /// An estimate of what the versions take, as text and compiled.
    pub fn memory_bytes(&self) -> usize {
        let version_bytes = |version: &Arc<Version>| {
            let schema = &version.source.schema;
            let text_bytes = schema.text_bytes();
            let compiled = version.compiled().ok();
            VERSION_BYTES
                + schema.references.len() * REFERENCE_BYTES
                + text_bytes
                + compiled.map_or(0, |it| it.memory_bytes(text_bytes))
        };
        self.kept().iter().map(version_bytes).sum()
    }

    pub fn find(&self, topic: &str, number: u32) -> Result<&Arc<Version>> {
        self.kept()
            .iter()
            .find(|version| version.number() == number)
            .ok_or_else(|| {
                let newest = self
                    .kept()
                    .last()
                    .map(|newest| format!("the newest version is {}", newest.number()));
                let instead = newest.as_deref().unwrap_or("it has no schema");
                Error::new(
                    ErrorKind::NotFound,
                    format!("{topic:?} has no schema version {number}; {instead}"),
                )
            })
    }

    pub fn insert(&mut self, version: Arc<Version>) {
        let kept = self.without(version.number());
        kept.insert(
            kept.partition_point(|older| older.number() < version.number()),
            version,
        );
    }

    pub fn remove(&mut self, number: u32) {
        self.without(number);
    }

    fn without(&mut self, number: u32) -> &mut Vec<Arc<Version>> {
        let history = Arc::make_mut(self.0.get_or_insert_default());
        history.last_number = history.last_number.max(number);
        history.kept.retain(|version| version.number() != number);
        &mut history.kept
    }

    /// Compiles the versions that were read from disk, so that no publish has to.
    pub fn compile(&self) {
        self.kept()
            .iter()
            .for_each(|version| drop(version.compiled()));
    }

    /// The version that `schema` is to be: the newest if it says the same, and otherwise the next.
    /// This is slow.
    pub fn successor(&self, topic: &str, schema: Schema) -> Result<Arc<Version>> {
        schema.check()?;
        let newest = self.kept().last();
        if let Some(same) = newest.filter(|newest| newest.is_equivalent_to(&schema)) {
            return Ok(same.clone());
        }
        let Some(version) = self
            .last_number()
            .checked_add(1)
            .filter(|_| self.kept().len() < MAX_SCHEMA_VERSIONS)
        else {
            let message = format!(
                "{topic:?} has reached the limit of {MAX_SCHEMA_VERSIONS} schema versions; delete \
                 old versions"
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        };
        let next = Version {
            source: SchemaVersion { version, schema },
            compiled: OnceLock::new(),
        };
        next.compiled()?;
        compatibility::check(topic, &next, self.kept())?;
        Ok(Arc::new(next))
    }

    /// Checks `body` against the version that its producer `named`, or else the newest. Returns
    /// that version's number.
    pub fn check(&self, topic: &str, named: Option<u32>, body: Option<&[u8]>) -> Result<u32> {
        // "Not found" would tell a producer that its topic is gone.
        let number = named
            .or(self.kept().last().map(|newest| newest.number()))
            .unwrap_or(0);
        let version = self
            .find(topic, number)
            .map_err(|missing| Error::invalid(missing.to_string()))?;
        let compiled = version.compiled().map_err(|error| {
            Error::new(
                error.kind(),
                format!("{topic:?} rejects all messages until its schema can be checked: {error}"),
            )
        })?;
        let absent =
            || SchemaFault::new("a null body or a bodyRef cannot be checked; send the body itself");
        body.ok_or_else(absent)
            .and_then(|body| compiled.check(body))
            .map(|()| number)
            .map_err(|fault| {
                let verdict = fault.verdict_on_body();
                Error::new(
                    fault.kind(),
                    format!("the body {verdict} schema version {number} of {topic:?}: {fault}"),
                )
            })
    }
}

impl Version {
    pub fn number(&self) -> u32 {
        self.source.version
    }

    pub(super) fn compiled(&self) -> Result<&Compiled> {
        let schema = &self.source.schema;
        let compile = || contain_panic(|| Compiled::new(schema));
        self.compiled
            .get_or_init(compile)
            .as_ref()
            .map_err(Error::clone)
    }

    /// Ignores line endings and blank lines, which differ between checkouts of one file and would
    /// otherwise create new versions. It ignores the order of the references too.
    pub fn is_equivalent_to(&self, other: &Schema) -> bool {
        fn lines(text: &str) -> impl Iterator<Item = &str> {
            text.trim_start_matches('\u{feff}')
                .split(['\r', '\n'])
                .map(str::trim_end)
                .filter(|line| !line.is_empty())
        }
        let Schema {
            format,
            text,
            message,
            references,
            ..
        } = &self.source.schema;
        let is_in_other = |own: &SchemaReference| {
            let namesake = other.references.iter().find(|it| it.name == own.name);
            namesake.is_some_and(|it| lines(&it.text).eq(lines(&own.text)))
        };
        (format, message) == (&other.format, &other.message)
            && lines(text).eq(lines(&other.text))
            && references.len() == other.references.len()
            && references.iter().all(is_in_other)
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.source == other.source
    }
}

impl fmt::Debug for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}
