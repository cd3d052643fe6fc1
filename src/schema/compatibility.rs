//! Compares a new version with every version that a topic keeps, since a producer may publish under
//! any of them. Schema registries call this transitive compatibility.

use std::fmt;
use std::sync::Arc;

use super::compiled::Compiled;
use super::fault::{CheckResult, SchemaFault};
use super::versions::Version;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::schema::Compatibility;

#[derive(Clone, Copy)]
pub enum Direction {
    Backward,
    Forward,
}

/// Checks that `new` is as compatible as it says with the `kept` versions, which come oldest first.
pub fn check(topic: &str, new: &Version, kept: &[Arc<Version>]) -> Result<()> {
    let directions = Direction::all_of(new.source.schema.compatibility);
    let Some(newest) = kept.last() else {
        return Ok(());
    };
    let is_unchecked =
        |version: &&Arc<Version>| version.source.schema.compatibility == Compatibility::None;
    let last_unchecked = kept
        .iter()
        .rfind(is_unchecked)
        .map_or(0, |version| version.number());
    for earlier in kept.iter().rev() {
        for &direction in directions {
            // The user has accepted this break already. To report it again would make every later
            // version need "none".
            if earlier.number() < last_unchecked
                && direction
                    .compare(newest.compiled()?, earlier.compiled()?)
                    .is_err()
            {
                continue;
            }
            let refusal = Refusal {
                topic,
                direction,
                earlier,
                newest,
            };
            let compared = direction.compare(new.compiled()?, earlier.compiled()?);
            compared.map_err(|fault| refusal.error(&fault, direction.roles()))?;
            let kept_meaning = new
                .compiled()?
                .keeps_meaning(earlier.compiled()?, newest.compiled()?);
            kept_meaning.map_err(|fault| refusal.error(&fault, ""))?;
        }
    }
    Ok(())
}

impl Direction {
    pub fn all_of(compatibility: Compatibility) -> &'static [Self] {
        match compatibility {
            Compatibility::Backward => &[Self::Backward],
            Compatibility::Forward => &[Self::Forward],
            Compatibility::Full => &[Self::Backward, Self::Forward],
            Compatibility::None => &[],
        }
    }

    pub fn reader_and_writer<T>(self, later: T, earlier: T) -> (T, T) {
        match self {
            Self::Backward => (later, earlier),
            Self::Forward => (earlier, later),
        }
    }

    fn compare(self, later: &Compiled, earlier: &Compiled) -> CheckResult {
        let (reader, writer) = self.reader_and_writer(later, earlier);
        reader.can_read(writer)
    }

    pub fn roles(self) -> &'static str {
        match self {
            Self::Backward => " (the reader is the new schema, and the writer is the old schema)",
            Self::Forward => " (the reader is the old schema, and the writer is the new schema)",
        }
    }
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Backward => "backward",
            Self::Forward => "forward",
        })
    }
}

/// What the error for a failed comparison names.
struct Refusal<'a> {
    topic: &'a str,
    direction: Direction,
    earlier: &'a Version,
    newest: &'a Version,
}

impl Refusal<'_> {
    fn error(&self, fault: &SchemaFault, roles: &str) -> Error {
        let Self {
            topic,
            direction,
            earlier,
            newest,
        } = self;
        let verdict = fault.verdict_on_schema();
        let number = earlier.number();
        let deletion = match number == newest.number() {
            true => String::new(),
            false => format!(
                "delete version {number} if no producer, consumer or stored message uses it, "
            ),
        };
        let message = format!(
            "the schema {verdict} {direction} compatible with version {number} of {topic:?}: \
             {fault}{roles}; change the schema, {deletion}or add it with compatibility \"none\""
        );
        Error::new(ErrorKind::Conflict, message)
    }
}
