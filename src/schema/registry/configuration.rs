//! Plans a change of settings, and enforces the read-only modes.

use super::{
    GLOBAL, Mode, Plan, Reason, Registry, RegistryRecord, RegistryResult, Scope, Settings,
};

impl Registry {
    /// `edit` may change all but the mode.
    pub fn plan_config(&self, subject: &str, edit: impl FnOnce(&mut Settings)) -> Plan<()> {
        self.require_writable(subject)?;
        Ok((vec![self.settings_record(subject, edit)], ()))
    }

    /// Unless it `is_forced`, an import starts only where there are no versions.
    pub fn plan_mode(&self, subject: &str, mode: Option<Mode>, is_forced: bool) -> Plan<()> {
        let has_versions = |it: &str| self.versions_in(it, Scope::Shown).next().is_some();
        let is_in_use = || match subject {
            GLOBAL => self.subjects().any(|it| has_versions(it)),
            _ => has_versions(subject),
        };
        let starts_import = mode == Some(Mode::Import) && self.mode(subject) != Mode::Import;
        if starts_import && !is_forced && is_in_use() {
            return Err(Reason::NotPermitted.error(
                "cannot switch to import mode, because schemas are already registered; use \
                 force=true to import in addition to them",
            ));
        }
        Ok((vec![self.settings_record(subject, |it| it.mode = mode)], ()))
    }

    pub(super) fn require_writable(&self, subject: &str) -> RegistryResult<()> {
        let what = match (self.mode(subject), subject) {
            (Mode::ReadWrite | Mode::Import, _) => return Ok(()),
            (_, GLOBAL) => "the registry".to_owned(),
            _ => format!("subject {subject:?}"),
        };
        let message = format!("{what} is in read-only mode; set the mode to READWRITE first");
        Err(Reason::NotPermitted.error(message))
    }

    pub(super) fn settings_record(
        &self,
        subject: &str,
        edit: impl FnOnce(&mut Settings),
    ) -> RegistryRecord {
        let mut settings = self.own_settings(subject);
        edit(&mut settings);
        let subject = subject.into();
        RegistryRecord::Settings { subject, settings }
    }
}
