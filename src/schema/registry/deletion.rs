//! Plans the deletion of a version or a subject. A soft delete comes first, and a permanent one may
//! follow it.
//!
//! Invariant: a version stays stored while a stored schema refers to it.

use std::collections::BTreeSet;

use super::{Plan, Reason, Registry, RegistryRecord, RegistryResult, Scope, Selector, Settings};

#[derive(Clone, Copy, PartialEq)]
pub enum Deletion {
    Soft,
    Permanent,
}

impl Registry {
    /// Answers with the version's number.
    pub fn plan_version_deletion(
        &self,
        subject: &str,
        which: Selector,
        deletion: Deletion,
    ) -> Plan<u32> {
        self.require_writable(subject)?;
        let scope = match (which, deletion) {
            (Selector::Latest, Deletion::Soft) => Scope::Shown,
            _ => Scope::All,
        };
        let version = self.select(subject, which, scope)?;
        let what = format!("version {} of {subject:?}", version.number);
        let reasons = [Reason::VersionHidden, Reason::VersionNotHidden];
        deletion.check_order(&what, version.is_hidden, reasons)?;
        let record = self.deletion_record(subject, vec![version.number], deletion)?;
        Ok((vec![record], version.number))
    }

    /// Answers with the numbers of the versions. The subject's settings are deleted too.
    pub fn plan_subject_deletion(&self, subject: &str, deletion: Deletion) -> Plan<Vec<u32>> {
        self.require_writable(subject)?;
        self.latest(subject, Scope::All)?;
        let is_hidden = self.versions(subject).all(|it| it.is_hidden);
        let reasons = [Reason::SubjectHidden, Reason::SubjectNotHidden];
        deletion.check_order(&format!("subject {subject:?}"), is_hidden, reasons)?;
        let versions = self
            .versions(subject)
            .filter(|it| it.is_hidden == is_hidden);
        let numbers = Vec::from_iter(versions.map(|it| it.number));
        let records = vec![
            self.deletion_record(subject, numbers.clone(), deletion)?,
            self.settings_record(subject, |it| *it = Settings::default()),
        ];
        Ok((records, numbers))
    }

    fn deletion_record(
        &self,
        subject: &str,
        versions: Vec<u32>,
        deletion: Deletion,
    ) -> RegistryResult<RegistryRecord> {
        let deleted = BTreeSet::from_iter(&versions);
        let stays = |id| {
            self.uses(id).any(|(owner, it)| {
                (deletion == Deletion::Permanent || !it.is_hidden)
                    && !(**owner == *subject && deleted.contains(&it.number))
            })
        };
        for number in &versions {
            if let Some(id) = self.referrers(subject, *number).find(|id| stays(*id)) {
                return Err(Reason::Referenced.error(format!(
                    "schema {id} refers to version {number} of {subject:?}; first delete the \
                     versions that use that schema, with the same kind of delete (soft or \
                     permanent)"
                )));
            }
        }
        let subject = subject.into();
        Ok(match deletion {
            Deletion::Soft => RegistryRecord::HideVersions { subject, versions },
            Deletion::Permanent => RegistryRecord::DeleteVersions { subject, versions },
        })
    }
}

impl Deletion {
    fn check_order(
        self,
        what: &str,
        is_hidden: bool,
        [if_hidden, if_not_hidden]: [Reason; 2],
    ) -> RegistryResult<()> {
        match (self, is_hidden) {
            (Self::Soft, true) => Err(if_hidden.error(format!(
                "{what} is already soft-deleted; use permanent=true to delete it permanently"
            ))),
            (Self::Permanent, false) => Err(if_not_hidden.error(format!(
                "{what} must be soft-deleted before it is deleted permanently"
            ))),
            _ => Ok(()),
        }
    }
}
