//! Lays policies over topics' own settings, and checks a change of policies.
//!
//! The catalog stores only a topic's own settings. Those in effect are worked out whenever it is put
//! into the directory, so one record changes any number of topics at once.

use std::sync::Arc;

use super::plan::check_groups_fit;
use crate::broker::directory::Directory;
use crate::model::config::{DEFAULT_GROUP, GroupConfig, Retention, TopicConfig};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::limits;
use crate::model::policy::{MAX_POLICIES_PER_NAMESPACE, Policies, Policy, PolicyRecord};
use crate::shard::yield_if_due;
use crate::storage::{GroupRecord, TopicRecord};

/// A topic's own settings, and the policy that lies over them.
pub struct Overridden {
    pub name: Arc<str>,
    pub policy: Arc<Policy>,
    topic: Arc<TopicConfig>,
    queue_group: Option<Arc<GroupConfig>>,
}

impl Overridden {
    /// Undoes [`apply_policy`].
    pub fn restore(&self, topic: &mut TopicRecord, groups: &mut [GroupRecord]) {
        topic.config = self.topic.clone();
        if let Some((group, config)) = queue_group(topic, groups).zip(self.queue_group.clone()) {
            group.config = config;
        }
    }
}

fn queue_group<'a>(
    topic: &TopicRecord,
    groups: &'a mut [GroupRecord],
) -> Option<&'a mut GroupRecord> {
    groups.iter_mut().find(|it| is_queue_group(topic, it))
}

/// Whether `group` makes `topic` a queue.
pub(super) fn is_queue_group(topic: &TopicRecord, group: &GroupRecord) -> bool {
    topic.config.retention == Retention::Acked && *group.name == *DEFAULT_GROUP
}

/// Changes a topic's own settings into those in effect. Returns what it has replaced.
pub fn apply_policy(
    policies: &Policies,
    topic: &mut TopicRecord,
    groups: &mut [GroupRecord],
) -> Option<Overridden> {
    let group = queue_group(topic, groups);
    let (name, policy) = policies.find(
        &topic.namespace,
        &topic.name,
        &topic.config,
        group.is_some(),
    )?;
    let overridden = Overridden {
        name: name.clone(),
        policy: policy.clone(),
        topic: topic.config.clone(),
        queue_group: group.as_ref().map(|it| it.config.clone()),
    };
    let group = group.map(|it| Arc::make_mut(&mut it.config));
    policy.apply(Arc::make_mut(&mut topic.config), group);
    Some(overridden)
}

/// Checks that the settings which would be in effect fit together. Returns the groups with those
/// settings, if a policy applies.
pub fn check_in_effect(
    policies: &Policies,
    topic: &TopicRecord,
    groups: &[GroupRecord],
) -> Result<Option<Vec<GroupRecord>>> {
    if policies.after(&topic.namespace, "").next().is_none() {
        return Ok(None);
    }
    let mut topic = topic.clone();
    let mut groups = groups.to_vec();
    let Some(Overridden { name, .. }) = apply_policy(policies, &mut topic, &mut groups) else {
        return Ok(None);
    };
    let fits = topic.config.check_empty_capacity();
    fits.and_then(|()| check_groups_fit(&topic.config, &groups))
        .map_err(|error| {
            let message = format!(
                "policy {name:?} cannot be applied to {:?}: {error}",
                topic.name
            );
            Error::new(ErrorKind::Conflict, message)
        })?;
    Ok(Some(groups))
}

/// The policies after `changes`. It checks them against every topic for which `is_checked` holds.
pub async fn plan(
    directory: &Directory,
    changes: &[PolicyRecord],
    is_checked: impl Fn(&TopicRecord) -> bool,
) -> Result<Policies> {
    let mut policies = directory.policies.clone();
    for change in changes {
        limits::check_name("policy", &change.name)?;
        change.policy.iter().try_for_each(|it| it.check())?;
        policies.apply(change.clone());
    }
    for namespace in policies.differences(&directory.policies) {
        let count = policies.after(namespace, "").count() as u64;
        let most = MAX_POLICIES_PER_NAMESPACE as u64;
        limits::check_range("the number of policies in a namespace", count, 0, most)?;
        for cell in directory.after(namespace, "") {
            let (topic, groups) = cell.load().own_records();
            if is_checked(&topic) {
                check_in_effect(&policies, &topic, &groups)?;
            }
            yield_if_due().await;
        }
    }
    Ok(policies)
}
