//! The labels in which front ends keep settings that the engine has no name for. Each has a prefix
//! of its own.

use std::collections::BTreeMap;

pub const SQS: &str = "aws:sqs:";
pub const AMQP: &str = crate::model::config::amqp::PREFIX;
pub const KAFKA: &str = "kafka:";

pub fn is_reserved(name: &str) -> bool {
    [SQS, AMQP, KAFKA]
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

/// A user who replaces the labels does not mean to change how a front end treats the queue.
pub fn keep_reserved(old: &BTreeMap<String, String>, new: &mut BTreeMap<String, String>) {
    for (name, value) in old.iter().filter(|(name, _)| is_reserved(name)) {
        new.entry(name.clone()).or_insert_with(|| value.clone());
    }
}
