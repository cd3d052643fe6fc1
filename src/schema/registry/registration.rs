//! Plans a new version of a subject, and compares a schema with a subject's versions.
//!
//! All of this is slow, and none of it runs on a shard.

use std::sync::Arc;

use super::identity::invalid;
use super::{
    Definition, MAX_NUMBER, Mode, Plan, Reason, Registry, RegistryRecord, RegistryResult, SchemaId,
    Scope, Version,
};
use crate::model::error::ErrorKind;
use crate::schema::compatibility::Direction;
use crate::schema::fault::SchemaFault;

/// With those that are soft-deleted.
const MAX_VERSIONS: usize = 4096;
/// The most reasons that are given for an incompatibility.
const MAX_REASONS: usize = 8;
const SCHEMA_BYTES: usize = 4 << 10;
const REFERENCE_BYTES: usize = 1024;

/// The id and the version that a request demands.
#[derive(Clone, Copy, Default)]
pub struct Placement {
    pub id: Option<SchemaId>,
    pub version: Option<u32>,
}

impl Registry {
    /// There are no records if the subject has the schema already.
    pub fn plan_registration(
        &self,
        subject: &str,
        definition: Arc<Definition>,
        normalizes: bool,
        placement: Placement,
    ) -> Plan<Version> {
        let normalizes = normalizes || self.normalizes(subject);
        if let Some(known) = self.find(subject, &definition, normalizes, Scope::Shown)?
            && placement.id.is_none_or(|id| id == known.id)
            && placement.version.is_none_or(|it| it == known.number)
        {
            return Ok((Vec::new(), known));
        }
        self.require_writable(subject)?;
        let version = match (self.mode(subject), placement.id) {
            (Mode::Import, Some(id)) => self.place_import(subject, &definition, id, placement)?,
            (Mode::Import, None) => {
                let message = format!(
                    "subject {subject:?} is in import mode, so the request must include an id"
                );
                return Err(Reason::NotPermitted.error(message));
            }
            (_, Some(_)) => {
                let message = format!("an id is accepted only while {subject:?} is in import mode");
                return Err(Reason::NotPermitted.error(message));
            }
            (_, None) => self.place_next(subject, &definition, normalizes, placement)?,
        };
        if self.versions(subject).count() >= MAX_VERSIONS {
            return Err(Reason::NotPermitted.error(format!(
                "subject {subject:?} has reached the limit of {MAX_VERSIONS} versions; permanently \
                 delete old versions"
            )));
        }
        let mut records = Vec::new();
        if self.definition(version.id).is_none() {
            records.push(RegistryRecord::Schema {
                id: version.id,
                memory_bytes: self.estimate_bytes(&definition)?,
                definition,
            });
        }
        records.push(RegistryRecord::Version {
            subject: subject.into(),
            version: version.number,
            id: version.id,
        });
        Ok((records, version))
    }

    /// Why `new` could not be the subject's next version, by the subject's level. It is compared
    /// with the `only` version, if one is given.
    pub fn incompatibilities(
        &self,
        subject: &str,
        new: &Definition,
        only: Option<Version>,
    ) -> RegistryResult<Vec<String>> {
        let new = self.checker(new).map_err(invalid)?;
        let level = self.level(subject);
        let count = if level.is_transitive() { usize::MAX } else { 1 };
        let versions = match only {
            Some(version) => vec![version],
            None => Vec::from_iter(self.versions_in(subject, Scope::Shown).rev().take(count)),
        };
        let compiled = |version: Version| {
            self.checker(self.definition_of(version)).map_err(|error| {
                let number = version.number;
                Reason::General(ErrorKind::Damaged).error(format!(
                    "version {number} of {subject:?} cannot be compared: {error}"
                ))
            })
        };
        let mut reasons = Vec::new();
        for version in &versions {
            for direction in Direction::all_of(level.compatibility()) {
                let explain = |fault: SchemaFault, roles: &str| {
                    format!(
                        "the schema {} {direction} compatible with version {} of {subject:?}: {fault}{roles}",
                        fault.verdict_on_schema(),
                        version.number,
                    )
                };
                let earlier = compiled(*version)?;
                let newest = compiled(versions[0])?;
                let (reader, writer) = direction.reader_and_writer(new, earlier);
                let compared = (reader.can_read(writer))
                    .map_err(|fault| explain(fault, direction.roles()))
                    .and_then(|()| {
                        (new.keeps_meaning(earlier, newest)).map_err(|it| explain(it, ""))
                    });
                reasons.extend(compared.err());
            }
            if reasons.len() >= MAX_REASONS {
                break;
            }
        }
        Ok(reasons)
    }

    fn place_next(
        &self,
        subject: &str,
        definition: &Definition,
        normalizes: bool,
        placement: Placement,
    ) -> RegistryResult<Version> {
        let number = self.next_number(subject)?;
        if let Some(given) = placement.version.filter(|given| *given != number) {
            return Err(Reason::InvalidSchema.error(format!(
                "the next version of {subject:?} is {number}, not {given}"
            )));
        }
        if let Some(reason) = self.incompatibilities(subject, definition, None)?.first() {
            return Err(Reason::Incompatible.error(format!(
                "{reason}; change the schema, or change the subject's compatibility level"
            )));
        }
        let id = match self.find_id(definition, normalizes)? {
            Some(id) => id,
            None => SchemaId(successor(self.last_id().0, "id")?),
        };
        Ok(Version {
            number,
            id,
            is_hidden: false,
        })
    }

    fn place_import(
        &self,
        subject: &str,
        definition: &Definition,
        id: SchemaId,
        placement: Placement,
    ) -> RegistryResult<Version> {
        if let Some(holder) = self.definition(id)
            && (self.best_match(definition, true, [((), &**holder)].into_iter())?).is_none()
        {
            return Err(Reason::NotPermitted.error(format!("another schema has the id {id}")));
        }
        let number = (placement.version).map_or_else(|| self.next_number(subject), Ok)?;
        if let Some(taken) = self.version(subject, number).filter(|it| it.id != id) {
            return Err(Reason::NotPermitted.error(format!(
                "version {number} of {subject:?} already exists with the id {}",
                taken.id
            )));
        }
        Ok(Version {
            number,
            id,
            is_hidden: false,
        })
    }

    fn next_number(&self, subject: &str) -> RegistryResult<u32> {
        let last = self.versions(subject).next_back();
        successor(last.map_or(0, |it| it.number), "version")
    }

    fn estimate_bytes(&self, definition: &Definition) -> RegistryResult<u32> {
        let all_text_bytes = self.with_files(definition)?.text_bytes();
        let bytes = SCHEMA_BYTES
            + definition.text.len()
            + definition.references.len() * REFERENCE_BYTES
            + self.checker(definition)?.memory_bytes(all_text_bytes);
        Ok(bytes.try_into().unwrap_or(u32::MAX))
    }
}

fn successor(last: u32, what: &str) -> RegistryResult<u32> {
    match last < MAX_NUMBER {
        true => Ok(last + 1),
        false => Err(Reason::NotPermitted.error(format!(
            "the highest possible {what}, {MAX_NUMBER}, has already been assigned"
        ))),
    }
}
