//! Listing, making and deleting policies.

use std::sync::Arc;

use crate::broker::{Broker, Queue, Topic, missing};
use crate::model::config::{DEFAULT_GROUP, GroupConfig, QueueConfig, TopicConfig};
use crate::model::error::Result;
use crate::model::policy::{Policy, PolicyRecord};
use crate::model::rights::Right;

impl Broker {
    /// The namespace's policies, by name.
    pub(crate) fn policies(&self) -> Result<Vec<(Arc<str>, Arc<Policy>)>> {
        let access = self.access();
        access
            .require_for_all(Right::Monitor)
            .or_else(|_| access.require_for_all(Right::Admin))?;
        let directory = self.catalog().snapshot();
        let policies = directory.policies.after(access.namespace(), "");
        Ok(policies
            .map(|(name, it)| (name.clone(), it.clone()))
            .collect())
    }

    pub(crate) fn policy(&self, name: &str) -> Result<Arc<Policy>> {
        let found = self.policies()?.into_iter().find(|(it, _)| **it == *name);
        Ok(found.ok_or_else(|| missing("policy", name))?.1)
    }

    /// Checks the caller's rights for making a policy, or with `None` for deleting one.
    ///
    /// A policy can reach any queue. Whoever has it redirect dead letters could thereby read every
    /// queue and write to any other.
    pub(crate) fn policy_change(&self, name: &str, policy: Option<Policy>) -> Result<PolicyRecord> {
        let access = self.access();
        access.require_for_all(Right::Admin)?;
        if policy.as_ref().is_some_and(Policy::sets_dead_letters) {
            access.require_for_all(Right::Consume)?;
            access.require_for_all(Right::Publish)?;
        }
        let reads_some = access
            .patterns(Right::Consume)
            .is_some_and(|it| !it.is_empty());
        if reads_some && policy.as_ref().is_some_and(Policy::sets_bounds) {
            access.require_for_all(Right::Consume)?;
        }
        Ok(PolicyRecord {
            namespace: access.namespace().clone(),
            name: name.into(),
            policy: policy.map(Arc::new),
        })
    }

    /// Returns once the changes are in effect on every topic.
    pub(crate) async fn change_policies(&self, changes: Vec<PolicyRecord>) -> Result<()> {
        self.catalog().change_policies(changes.clone()).await?;
        for change in changes {
            let action = if change.policy.is_some() {
                "put policy"
            } else {
                "delete policy"
            };
            let namespace = Some(&*change.namespace).filter(|it| !it.is_empty());
            let user = self.access().user();
            tracing::info!(target: "tolva::audit", action, user, namespace, policy = &*change.name);
        }
        Ok(())
    }
}

impl Topic {
    /// The policy that applies to it, and its name.
    pub(crate) fn policy(&self) -> Option<(Arc<str>, Arc<Policy>)> {
        let state = self.state();
        let overridden = state.overridden.as_ref()?;
        Some((overridden.name.clone(), overridden.policy.clone()))
    }
}

impl Queue {
    /// Its own settings, if a policy overrides any.
    pub(crate) fn own_config_under_policy(&self) -> Option<QueueConfig> {
        self.topic().policy()?;
        let own = self.topic().own_settings();
        let group = GroupConfig::clone(own.groups.get(DEFAULT_GROUP)?);
        Some(QueueConfig {
            topic: TopicConfig::clone(&own.topic),
            group: group.named(self.name(), DEFAULT_GROUP),
        })
    }
}
