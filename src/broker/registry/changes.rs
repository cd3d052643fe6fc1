//! The requests that bring a schema or change the registry. Each is worked out on the schema
//! thread, and its records then go to the catalog's writer.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::RegistryHandle;
use crate::broker::publish::schemas::on_schema_thread;
use crate::model::error::ErrorKind;
use crate::model::limits::{self, MAX_SCHEMA_BYTES, MAX_SCHEMA_REFERENCES};
use crate::model::schema::SchemaFormat;
use crate::schema::registry::{
    Definition, Deletion, GLOBAL, Mode, Placement, Plan, Reason, Reference, Registry,
    RegistryChange, RegistryResult, Scope, Selector, Settings, Version,
};

/// A schema as a client sends it.
pub struct Submission {
    pub format: SchemaFormat,
    pub text: String,
    /// Each is a name, a subject and one of its versions.
    pub references: Vec<(String, String, Selector)>,
    pub normalizes: bool,
}

impl RegistryHandle {
    pub async fn register(
        &self,
        subject: &str,
        submission: Submission,
        placement: Placement,
    ) -> RegistryResult<Version> {
        self.require_to_register(subject)?;
        if placement.id.is_some() {
            self.require_admin(GLOBAL)?;
        }
        let normalizes = submission.normalizes;
        let define = self.resolve(submission).await?;
        self.change("register schema", subject, move |registry, subject| {
            registry.plan_registration(subject, Arc::new(define()?), normalizes, placement)
        })
        .await
    }

    /// The version of `subject` that has this schema.
    pub async fn look_up(
        &self,
        subject: &str,
        submission: Submission,
        scope: Scope,
    ) -> RegistryResult<Version> {
        self.require_to_read(subject)?;
        self.snapshot.latest(subject, scope)?;
        let normalizes = submission.normalizes;
        let define = self.resolve(submission).await?;
        let found = self.compute(subject, move |registry, subject| {
            registry.find(subject, &define()?, normalizes, scope)
        });
        found.await?.ok_or_else(|| {
            Reason::NoSchema.error(format!("no version of {subject:?} has this schema"))
        })
    }

    /// Why the schema is not compatible with one version, or else with those that a new version
    /// would be compared with. A subject with no versions has no latest to conflict with.
    pub async fn incompatibilities(
        &self,
        subject: &str,
        submission: Submission,
        which: Option<Selector>,
    ) -> RegistryResult<Vec<String>> {
        self.require_to_read(subject)?;
        let only = match which {
            None => None,
            Some(Selector::Latest) => self.snapshot.latest(subject, Scope::Shown).ok(),
            Some(which) => Some(self.snapshot.select(subject, which, Scope::Shown)?),
        };
        let define = self.resolve(submission).await?;
        self.compute(subject, move |registry, subject| {
            registry.incompatibilities(subject, &define()?, only)
        })
        .await
    }

    pub async fn delete_version(
        &self,
        subject: &str,
        which: Selector,
        deletion: Deletion,
    ) -> RegistryResult<u32> {
        self.require_admin(subject)?;
        self.change("delete subject version", subject, move |it, subject| {
            it.plan_version_deletion(subject, which, deletion)
        })
        .await
    }

    pub async fn delete_subject(
        &self,
        subject: &str,
        deletion: Deletion,
    ) -> RegistryResult<Vec<u32>> {
        self.require_admin(subject)?;
        self.change("delete subject", subject, move |it, subject| {
            it.plan_subject_deletion(subject, deletion)
        })
        .await
    }

    pub async fn configure(
        &self,
        subject: &str,
        edit: impl FnOnce(&mut Settings) + Clone + Send + 'static,
    ) -> RegistryResult<()> {
        self.require_admin(subject)?;
        self.change("configure registry", subject, move |it, subject| {
            it.plan_config(subject, edit)
        })
        .await
    }

    pub async fn set_mode(
        &self,
        subject: &str,
        mode: Option<Mode>,
        is_forced: bool,
    ) -> RegistryResult<()> {
        self.require_admin(subject)?;
        self.change("set registry mode", subject, move |it, subject| {
            it.plan_mode(subject, mode, is_forced)
        })
        .await
    }

    /// Checks the limits, and the rights on the references. Returns the slow rest of the work.
    async fn resolve(
        &self,
        submission: Submission,
    ) -> RegistryResult<impl FnOnce() -> RegistryResult<Definition> + Clone + Send + use<>> {
        let Submission { format, text, .. } = submission;
        let count = submission.references.len() as u64;
        let most = MAX_SCHEMA_REFERENCES as u64;
        limits::check_size("the schema", text.len(), MAX_SCHEMA_BYTES)
            .and_then(|()| limits::check_range("the number of references", count, 0, most))
            .map_err(|error| Reason::InvalidSchema.error(error))?;
        let mut references = Vec::new();
        let mut names = BTreeSet::new();
        for (name, subject, which) in submission.references {
            let unusable = |cause: &str| {
                Reason::InvalidSchema.error(format!("in the reference \"{name:.255}\": {cause}"))
            };
            let version = match self.version(&subject, which, Scope::Shown).await {
                Ok(_) if !names.insert(name.clone()) => {
                    Err(unusable("another reference has the same name"))
                }
                Err(error) if !matches!(error.reason, Reason::General(_)) => {
                    Err(unusable(&error.message))
                }
                outcome => outcome,
            };
            references.push(Reference {
                version: version?.number,
                subject: subject.into(),
                name,
            });
        }
        Ok(move || Definition::new(format, text, references))
    }

    async fn compute<T: Send + 'static>(
        &self,
        subject: &str,
        work: impl FnOnce(&Registry, &str) -> RegistryResult<T> + Send + 'static,
    ) -> RegistryResult<T> {
        let registry = self.snapshot.clone();
        let subject = subject.to_owned();
        on_schema_thread(move || work(&registry, &subject)).await?
    }

    /// Returns once the change is durable and in effect.
    async fn change<T: Send + 'static>(
        &self,
        action: &str,
        subject: &str,
        plan: impl FnOnce(&Registry, &str) -> Plan<T> + Clone + Send + 'static,
    ) -> RegistryResult<T> {
        let catalog = self.broker.catalog();
        let shared = catalog.snapshot().registry.clone();
        let _turn = shared.take_turn().await;
        loop {
            let current = self.broker.registry()?;
            let (records, answer) = current.compute(subject, plan.clone()).await?;
            if records.is_empty() {
                return Ok(answer);
            }
            let after = current.snapshot;
            match (catalog.change_registry(RegistryChange { after, records })).await {
                // A request that was cancelled during its turn has taken effect since.
                Err(error) if error.kind() == ErrorKind::Stale => continue,
                outcome => outcome?,
            }
            let user = self.broker.access().user();
            tracing::info!(target: "tolva::audit", action, user, subject);
            return Ok(answer);
        }
    }
}
