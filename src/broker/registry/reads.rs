//! What a caller may read of the registry. Lists leave out the rest.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::RegistryHandle;
use crate::broker::publish::schemas::on_schema_thread;
use crate::model::schema::SchemaFormat;
use crate::schema::registry::{
    Definition, Level, Mode, Reason, RegistryResult, SchemaId, Scope, Selector, Settings, Version,
};
use crate::shard::yield_if_due;

impl RegistryHandle {
    /// The subjects that start with `prefix` and have a version in `scope`.
    pub async fn subjects(&self, prefix: &str, scope: Scope) -> Vec<&Arc<str>> {
        let mut subjects = Vec::new();
        for subject in self.snapshot.subjects() {
            let mut versions = self.snapshot.versions(subject).rev();
            let is_in_scope = match scope {
                Scope::Hidden => versions.all(|it| it.is_hidden),
                _ => versions.any(|it| scope.has(&it)),
            };
            if is_in_scope && subject.starts_with(prefix) && self.can_read(subject) {
                subjects.push(subject);
            }
            yield_if_due().await;
        }
        subjects
    }

    pub fn versions(&self, subject: &str, scope: Scope) -> RegistryResult<Vec<Version>> {
        self.require_to_read(subject)?;
        let existing = if scope == Scope::Shown {
            scope
        } else {
            Scope::All
        };
        self.snapshot.latest(subject, existing)?;
        Ok(self.snapshot.versions_in(subject, scope).collect())
    }

    /// Whoever may read a schema may also read the versions that it refers to, since it cannot be
    /// used without them.
    pub async fn version(
        &self,
        subject: &str,
        which: Selector,
        scope: Scope,
    ) -> RegistryResult<Version> {
        if let Err(refusal) = self.require_to_read(subject) {
            match which {
                Selector::Number(number) if self.is_needed_by_readable(subject, number).await => {}
                _ => return Err(refusal.into()),
            }
        }
        self.snapshot.select(subject, which, scope)
    }

    pub fn definition_of(&self, version: Version) -> &Arc<Definition> {
        self.snapshot.definition_of(version)
    }

    /// One that the caller may not read is reported as missing.
    pub async fn definition(&self, id: SchemaId) -> RegistryResult<&Arc<Definition>> {
        let is_readable = self.is_readable(id, Scope::All).await;
        let definition = self.snapshot.definition(id).filter(|_| is_readable);
        definition.ok_or_else(|| Reason::NoSchema.error(format!("there is no schema {id}")))
    }

    /// The versions that have a schema, each with its subject.
    pub async fn uses(
        &self,
        id: SchemaId,
        scope: Scope,
    ) -> RegistryResult<Vec<(&Arc<str>, Version)>> {
        self.definition(id).await?;
        let mut uses = Vec::new();
        for (subject, version) in self.snapshot.uses(id) {
            uses.extend(
                (scope.has(&version) && self.can_read(subject)).then_some((subject, version)),
            );
            yield_if_due().await;
        }
        Ok(uses)
    }

    pub async fn referrers(&self, subject: &str, which: Selector) -> RegistryResult<Vec<SchemaId>> {
        let scope = match which {
            Selector::Latest => Scope::Shown,
            Selector::Number(_) => Scope::All,
        };
        let version = self.version(subject, which, scope).await?;
        let mut ids = Vec::new();
        for id in self.snapshot.referrers(subject, version.number) {
            ids.extend(self.is_readable(id, Scope::Shown).await.then_some(id));
        }
        Ok(ids)
    }

    /// A Protobuf schema as a descriptor in base64, and any other as its text.
    pub async fn serialized(&self, definition: &Arc<Definition>) -> RegistryResult<String> {
        if definition.format != SchemaFormat::Protobuf {
            return Ok(definition.text.clone());
        }
        if let Some(descriptor) = definition.known_descriptor() {
            return Ok(descriptor.to_owned());
        }
        let registry = self.snapshot.clone();
        let definition = definition.clone();
        on_schema_thread(move || registry.serialized(&definition).map(str::to_owned)).await?
    }

    pub fn own_settings(&self, subject: &str) -> RegistryResult<Settings> {
        self.require_to_read(subject)?;
        Ok(self.snapshot.own_settings(subject))
    }

    /// The level that is in effect, and whether schemas are normalized.
    pub fn config(&self, subject: &str) -> RegistryResult<(Level, bool)> {
        self.require_to_read(subject)?;
        let registry = &self.snapshot;
        Ok((registry.level(subject), registry.normalizes(subject)))
    }

    pub fn mode(&self, subject: &str) -> RegistryResult<Mode> {
        self.require_to_read(subject)?;
        Ok(self.snapshot.mode(subject))
    }

    pub fn last_id(&self) -> SchemaId {
        self.snapshot.last_id()
    }

    async fn is_readable(&self, id: SchemaId, scope: Scope) -> bool {
        for (subject, version) in self.snapshot.uses(id) {
            yield_if_due().await;
            if scope.has(&version) && self.can_read(subject) {
                return true;
            }
        }
        false
    }

    /// Whether references lead to this version from a subject that the caller may read.
    async fn is_needed_by_readable(&self, subject: &str, number: u32) -> bool {
        let mut pending = Vec::from_iter(self.snapshot.referrers(subject, number));
        let mut seen = BTreeSet::from_iter(pending.iter().copied());
        while let Some(id) = pending.pop() {
            for (subject, version) in self.snapshot.uses(id) {
                if self.can_read(subject) {
                    return true;
                }
                let further = self.snapshot.referrers(subject, version.number);
                pending.extend(further.filter(|id| seen.insert(*id)));
                yield_if_due().await;
            }
        }
        false
    }
}
