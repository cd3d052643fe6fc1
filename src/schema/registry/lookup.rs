//! Finds a version of a subject: by its number, or by its schema.

use super::{Definition, Reason, Registry, RegistryResult, SchemaId, Version};

/// Which versions count, of those that are and are not soft-deleted.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Shown,
    Hidden,
    All,
}

#[derive(Clone, Copy)]
pub enum Selector {
    Latest,
    Number(u32),
}

impl Scope {
    pub fn has(self, version: &Version) -> bool {
        self == Self::All || version.is_hidden == (self == Self::Hidden)
    }
}

impl Registry {
    /// Oldest first.
    pub fn versions_in(
        &self,
        subject: &str,
        scope: Scope,
    ) -> impl DoubleEndedIterator<Item = Version> + use<'_> {
        self.versions(subject).filter(move |it| scope.has(it))
    }

    /// A subject exists while it has a version.
    pub fn latest(&self, subject: &str, scope: Scope) -> RegistryResult<Version> {
        let latest = self.versions_in(subject, scope).next_back();
        latest.ok_or_else(|| Reason::NoSubject.error(format!("there is no subject {subject:?}")))
    }

    pub fn select(&self, subject: &str, which: Selector, scope: Scope) -> RegistryResult<Version> {
        let latest = self.latest(subject, scope)?;
        let Selector::Number(number) = which else {
            return Ok(latest);
        };
        let found = self.version(subject, number).filter(|it| scope.has(it));
        found.ok_or_else(|| {
            Reason::NoVersion.error(format!(
                "subject {subject:?} has no version {number}; its latest is {}",
                latest.number
            ))
        })
    }

    /// The schema of a version that this snapshot has.
    pub fn definition_of(&self, version: Version) -> &std::sync::Arc<Definition> {
        self.definition(version.id).expect("a version has a schema")
    }

    /// The latest version that has this schema. This is slow.
    pub fn find(
        &self,
        subject: &str,
        wanted: &Definition,
        normalizes: bool,
        scope: Scope,
    ) -> RegistryResult<Option<Version>> {
        let normalizes = normalizes || self.normalizes(subject);
        let versions = self.versions_in(subject, scope).rev();
        let candidates = versions.map(|it| (it, &**self.definition_of(it)));
        self.best_match(wanted, normalizes, candidates)
    }

    /// The id that this schema has under any subject. This is slow.
    pub(super) fn find_id(
        &self,
        wanted: &Definition,
        normalizes: bool,
    ) -> RegistryResult<Option<SchemaId>> {
        let candidates = self.definitions().map(|(id, it)| (id, &**it));
        self.best_match(wanted, normalizes, candidates)
    }
}
