//! Maps between Kafka's configs and a topic's settings.
//!
//! Each config that was set is kept in a label, so it reads back as it was given. Where a setting has
//! since been changed in another way, the setting is what counts.

use std::collections::BTreeMap;

use super::table::{self, Kind};
use crate::model::config::{Retention, TopicConfig};
use crate::model::error::{Error, Result};
use crate::server::kafka::wire::request::{ConfigChange, Setting};
use crate::server::labels::KAFKA as LABEL_PREFIX;
use crate::server::spelling;

const COMPACTION_CONFIGS: [&str; 6] = [
    table::CLEANUP_POLICY,
    table::DIRTY_RATIO,
    table::MAX_COMPACTION_LAG,
    table::MIN_COMPACTION_LAG,
    table::SEGMENT_AGE,
    table::TOMBSTONE_AGE,
];

/// The configs of a topic that do not follow the default.
pub struct Values(BTreeMap<&'static str, String>);

impl Values {
    pub fn of(config: &TopicConfig) -> Self {
        let labelled = config.labels.iter().filter_map(|(label, value)| {
            let definition = table::find(label.strip_prefix(LABEL_PREFIX)?)?;
            Some((definition.name, definition.check(value).ok()?))
        });
        let mut values = Self(labelled.collect());
        let is_compacted = config.retention == Retention::Compacted;
        let has_limit = config.max_age_ms.is_some() || config.max_bytes.is_some();
        if values.has_policy("compact") != is_compacted
            || (has_limit && !values.has_policy("delete"))
        {
            let policy = match (is_compacted, has_limit) {
                (true, true) => "compact,delete",
                (true, false) => "compact",
                (false, _) => "delete",
            };
            values.0.insert(table::CLEANUP_POLICY, policy.to_owned());
        }
        let mut implied = config.clone();
        values.set_limits(&mut implied, |_| true);
        if is_compacted {
            values.set_compaction(&mut implied);
        }
        let limit = |it: Option<u64>| {
            it.map_or(-1, |it| it.min(i64::MAX as u64).cast_signed())
                .to_string()
        };
        let each_bytes =
            |it: &TopicConfig| it.max_bytes.map(|bytes| bytes / u64::from(it.partitions));
        type Show<'a> = &'a dyn Fn(&TopicConfig) -> String;
        let settings: [(_, Show); 6] = [
            (table::RETENTION_AGE, &|it| limit(it.max_age_ms)),
            (table::RETENTION_BYTES, &|it| limit(each_bytes(it))),
            (table::TOMBSTONE_AGE, &|it| limit(Some(it.tombstone_age_ms))),
            (table::DIRTY_RATIO, &|it| it.min_dirty_ratio.to_string()),
            (table::MIN_COMPACTION_LAG, &|it| {
                limit(Some(it.compaction_lag_ms))
            }),
            (table::MAX_COMPACTION_LAG, &|it| {
                limit(it.max_compaction_lag_ms.or(Some(u64::MAX)))
            }),
        ];
        for (name, show) in settings {
            if show(config) != show(&implied) {
                values.0.insert(name, show(config));
            }
        }
        values
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn get(&self, name: &str) -> &str {
        let default = || table::find(name).map_or("", |it| it.default);
        self.0.get(name).map_or_else(default, String::as_str)
    }

    /// `None` if it is negative, which stands for no limit.
    fn number(&self, name: &str) -> Option<u64> {
        self.get(name).parse().ok()
    }

    fn has_policy(&self, policy: &str) -> bool {
        table::items(self.get(table::CLEANUP_POLICY)).any(|it| it == policy)
    }

    fn change(&mut self, setting: &Setting) -> Result<()> {
        let Some(definition) = table::find(&setting.name) else {
            let known = Vec::from_iter(table::TOPIC_CONFIGS.iter().map(|it| it.name));
            return Err(Error::invalid(spelling::unknown(
                "config",
                &setting.name,
                &known,
            )));
        };
        let name = definition.name;
        let mut list = Vec::from_iter(table::items(self.get(name)));
        let value = match (&setting.change, definition.kind) {
            (ConfigChange::Reset, _) => {
                self.0.remove(name);
                return Ok(());
            }
            (ConfigChange::Set(value), _) => value.clone(),
            (ConfigChange::Append(more), Kind::List(_)) => {
                let new = Vec::from_iter(table::items(more).filter(|it| !list.contains(it)));
                [list, new].concat().join(",")
            }
            (ConfigChange::Subtract(fewer), Kind::List(_)) => {
                list.retain(|it| !table::items(fewer).any(|other| other == *it));
                list.join(",")
            }
            _ => {
                return Err(Error::invalid(format!(
                    "{name} is not a list, so it can only be set or deleted"
                )));
            }
        };
        self.0.insert(name, definition.check(&value)?);
        Ok(())
    }

    /// Kafka's limit of bytes is for each partition, and `maxBytes` for the whole topic.
    fn set_limits(&self, config: &mut TopicConfig, is_changed: impl Fn(&str) -> bool) {
        let limit = |name| {
            self.number(name)
                .filter(|_| self.has_policy("delete"))
                .map(|it| it.max(1))
        };
        if is_changed(table::CLEANUP_POLICY) || is_changed(table::RETENTION_AGE) {
            config.max_age_ms = limit(table::RETENTION_AGE);
        }
        if is_changed(table::CLEANUP_POLICY) || is_changed(table::RETENTION_BYTES) {
            let partitions = config.partitions.into();
            config.max_bytes =
                limit(table::RETENTION_BYTES).map(|it| it.saturating_mul(partitions));
        }
    }

    /// Kafka never compacts the segment that it is writing. Tolva's default lag stands in for that,
    /// unless a config would have ended the segment sooner.
    fn set_compaction(&self, config: &mut TopicConfig) {
        let number = |name| self.number(name).unwrap_or_default();
        let segment_ms = number(table::SEGMENT_AGE).min(number(table::MAX_COMPACTION_LAG));
        let lag_ms = segment_ms.min(TopicConfig::default().compaction_lag_ms);
        config.compaction_lag_ms = lag_ms.max(number(table::MIN_COMPACTION_LAG));
        config.max_compaction_lag_ms =
            Some(number(table::MAX_COMPACTION_LAG)).filter(|it| *it < i64::MAX as u64);
        config.min_dirty_ratio = self.get(table::DIRTY_RATIO).parse().unwrap_or_default();
        config.tombstone_age_ms = number(table::TOMBSTONE_AGE);
    }
}

pub fn apply(config: &mut TopicConfig, settings: &[Setting], brokers: usize) -> Result<()> {
    let mut values = Values::of(config);
    for setting in settings {
        values.change(setting)?;
    }
    let is_changed = |name: &str| settings.iter().any(|it| it.name == name);
    if is_changed(table::MIN_IN_SYNC) && values.number(table::MIN_IN_SYNC) > Some(brokers as u64) {
        return Err(Error::invalid(format!(
            "{} is {:?}; it must be from 1 to the number of brokers, which is {brokers}",
            table::MIN_IN_SYNC,
            values.get(table::MIN_IN_SYNC)
        )));
    }
    if values.number(table::MIN_COMPACTION_LAG) > values.number(table::MAX_COMPACTION_LAG) {
        let cause = format!(
            "{} is greater than {}",
            table::MIN_COMPACTION_LAG,
            table::MAX_COMPACTION_LAG
        );
        return Err(Error::invalid(cause));
    }
    config.retention = match (config.retention, values.has_policy("compact")) {
        (Retention::Acked, true) => {
            return Err(Error::invalid(
                "the topic keeps messages only until they are acked, so it cannot be compacted",
            ));
        }
        (Retention::Acked, false) => Retention::Acked,
        (_, true) => Retention::Compacted,
        (_, false) => Retention::Limits,
    };
    values.set_limits(config, is_changed);
    if COMPACTION_CONFIGS.into_iter().any(is_changed) {
        values.set_compaction(config);
    }
    for setting in settings {
        config
            .labels
            .remove(&format!("{LABEL_PREFIX}{}", setting.name));
    }
    // Under `compact` alone, only the labels remember the limits.
    let changes_limit = is_changed(table::RETENTION_AGE) || is_changed(table::RETENTION_BYTES);
    // With no limit left, only its label says that the policy is `compact,delete`.
    let keeps_policy = changes_limit && config.retention == Retention::Compacted;
    let is_kept = |name: &str| {
        is_changed(name)
            || is_changed(table::CLEANUP_POLICY)
            || (keeps_policy && name == table::CLEANUP_POLICY)
    };
    let kept = values.0.into_iter().filter(|(name, _)| is_kept(name));
    config
        .labels
        .extend(kept.map(|(name, value)| (format!("{LABEL_PREFIX}{name}"), value)));
    Ok(())
}

/// Each partition keeps its share of `maxBytes`.
pub fn repartitioned(config: TopicConfig, count: u32) -> TopicConfig {
    let each = config
        .max_bytes
        .map(|bytes| bytes.div_ceil(config.partitions.into()));
    config
        .max_bytes(each.map(|each| each.saturating_mul(count.into())))
        .partitions(count)
}
