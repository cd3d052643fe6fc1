//! Attributes that claim a protection that Tolva does not provide: encryption at rest, and `Deny`
//! statements.
//!
//! A server with no users protects nothing, and stores them so that code written for AWS runs
//! unchanged. A server with users neither accepts nor reports such a claim. A queue may still have
//! one stored, from before the server had users. That one is kept, and hidden.

use std::collections::BTreeMap;

use serde_json::Value;

use super::attributes::AttributeChange;
use super::error::{ErrorCode, SqsError, SqsResult};
use super::policy;
use crate::broker::Broker;
use crate::server::connection_policy::ConnectionPolicy;
use crate::server::labels;

const NO_ENCRYPTION: &str = "Tolva does not encrypt stored data. If its data directory is on an \
    encrypted disk, start the server with --disk-encrypted";
const NO_DENY: &str =
    "Tolva does not enforce Deny statements. Remove them, and restrict access in the users file";

/// Decides which claims a server may make.
#[derive(Clone, Copy)]
pub struct Protection {
    has_users: bool,
    is_disk_encrypted: bool,
}

impl Protection {
    pub fn of(connection_policy: &ConnectionPolicy) -> Self {
        Self {
            has_users: connection_policy.users.load().is_some(),
            is_disk_encrypted: connection_policy.is_disk_encrypted,
        }
    }

    /// If this value of an attribute is a false claim, returns why.
    fn rejection_reason(self, name: &str, value: &str) -> Option<&'static str> {
        match name {
            _ if !self.has_users => None,
            "SqsManagedSseEnabled" if value == "true" && !self.is_disk_encrypted => {
                Some(NO_ENCRYPTION)
            }
            "KmsMasterKeyId" if !value.is_empty() && !self.is_disk_encrypted => Some(NO_ENCRYPTION),
            "Policy" if has_deny(value) => Some(NO_DENY),
            _ => None,
        }
    }

    fn is_false_claim(self, label: &str, value: &str) -> bool {
        label
            .strip_prefix(labels::SQS)
            .is_some_and(|name| self.rejection_reason(name, value).is_some())
    }

    /// Refuses a change that would make a false claim.
    pub(super) fn check(self, change: &AttributeChange) -> SqsResult<()> {
        let AttributeChange::Label(name, value) = change else {
            return Ok(());
        };
        let Some(reason) = self.rejection_reason(name, value) else {
            return Ok(());
        };
        Err(SqsError::new(
            ErrorCode::InvalidAttributeValue,
            format!("Invalid value for the parameter {name}. Reason: {reason}."),
        ))
    }

    /// Removes the false claims from a copy of a queue's labels. A policy keeps its other
    /// statements.
    pub(super) fn hide_false_claims(self, labels: &mut BTreeMap<String, String>) {
        labels.retain(|label, value| {
            if !self.is_false_claim(label, value) {
                return true;
            }
            *value = without_deny(value);
            !value.is_empty()
        });
    }

    /// Logs each queue that has a false claim stored, since its owner may be relying on it.
    pub fn warn_of_stored_claims(self, broker: &Broker) {
        let has_claim = |labels: &BTreeMap<String, String>| {
            labels
                .iter()
                .any(|(label, value)| self.is_false_claim(label, value))
        };
        for queue in broker.topics_anywhere(has_claim) {
            for (label, value) in &queue.config().labels {
                let Some(attribute) = label.strip_prefix(labels::SQS) else {
                    continue;
                };
                if let Some(reason) = self.rejection_reason(attribute, value) {
                    tracing::warn!(
                        queue = queue.name(),
                        attribute,
                        "an SQS attribute has no effect: {reason}"
                    );
                }
            }
        }
    }
}

fn is_deny(statement: &Value) -> bool {
    statement["Effect"]
        .as_str()
        .is_some_and(|effect| effect.trim().eq_ignore_ascii_case("Deny"))
}

fn has_deny(text: &str) -> bool {
    policy::parse(text)
        .is_some_and(|mut policy| policy::take_statements(&mut policy).iter().any(is_deny))
}

/// The result is empty if `text` is not a policy, or has no other statement.
fn without_deny(text: &str) -> String {
    let Some(mut policy) = policy::parse(text) else {
        return String::new();
    };
    let mut statements = policy::take_statements(&mut policy);
    statements.retain(|statement| !is_deny(statement));
    policy::to_text(policy, statements)
}
