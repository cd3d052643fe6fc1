//! Listing, making and deleting policies.

use std::sync::Arc;

use crate::broker::{Broker, Queue, Topic, missing};
use crate::model::config::{DEFAULT_GROUP, GroupConfig, QueueConfig, TopicConfig};
use crate::model::error::Result;
use crate::model::policy::{self, Policy, PolicyRecord};
use crate::model::rights::Right;

impl Broker {
    /// The namespace's policies, by name.
    pub(crate) fn policies(&self) -> Result<Vec<(Arc<str>, Arc<Policy>)>> {
        let access = self.access();
        if !access.is_policymaker() {
            (access.require_for_all(Right::Monitor))
                .or_else(|_| access.require_for_all(Right::Admin))?;
        }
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

    /// The name of the one that applies to an exchange.
    pub(crate) fn policy_of_exchange(&self, exchange: &str) -> Option<Arc<str>> {
        let directory = self.catalog().snapshot();
        let policies = directory.policies.of(self.access().namespace())?;
        Some(policy::for_exchange(policies, exchange)?.0.clone())
    }

    /// Checks the caller's rights for making a policy, or with `None` for deleting one.
    pub(crate) fn policy_change(&self, name: &str, policy: Option<Policy>) -> Result<PolicyRecord> {
        let access = self.access();
        let current = self.policy(name).ok();
        let is_rabbitmq = |it: &Policy| it.spec().rabbitmq.is_some();
        let are_rabbitmq = policy.iter().chain(current.as_deref()).all(is_rabbitmq);
        if !(are_rabbitmq && access.is_policymaker()) {
            self.check_policy_rights(policy.as_ref())?;
        }
        Ok(PolicyRecord {
            namespace: access.namespace().clone(),
            name: name.into(),
            policy: policy.map(Arc::new),
        })
    }

    /// A policy can reach any queue. Whoever has it redirect messages could thereby read every
    /// queue and write to any other.
    fn check_policy_rights(&self, policy: Option<&Policy>) -> Result<()> {
        let access = self.access();
        access.require_for_all(Right::Admin)?;
        if policy.is_some_and(Policy::redirects_messages) {
            access.require_for_all(Right::Consume)?;
            access.require_for_all(Right::Publish)?;
        }
        let reads_some = (access.patterns(Right::Consume)).is_some_and(|it| !it.is_empty());
        if reads_some && policy.is_some_and(Policy::sets_bounds) {
            access.require_for_all(Right::Consume)?;
        }
        Ok(())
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
