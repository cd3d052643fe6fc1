//! The configs that apply to each produced batch. They are read from the topic's labels.

use std::ops::RangeInclusive;

use super::table;
use crate::model::config::{Retention, TopicConfig};
use crate::records::Compression;
use crate::server::labels::KAFKA as LABEL_PREFIX;

#[derive(Clone, Copy)]
pub enum TargetCompression {
    AsProduced,
    Fixed(Option<Compression>),
}

pub struct ProduceRules {
    pub compression: TargetCompression,
    pub is_append_time: bool,
    pub max_batch_bytes: Option<usize>,
    pub min_in_sync: usize,
    pub needs_key: bool,
    /// How far a timestamp may be before the broker's time, and after it.
    before_ms: Option<i64>,
    after_ms: Option<i64>,
}

/// A topic has few labels, so a scan is faster than building each key.
fn configs_of(config: &TopicConfig) -> impl Iterator<Item = (&str, &str)> {
    let labels = config.labels.iter();
    labels.filter_map(|(label, value)| Some((label.strip_prefix(LABEL_PREFIX)?, value.as_str())))
}

pub fn is_append_time(config: &TopicConfig) -> bool {
    configs_of(config).any(|it| it == (table::TIMESTAMP_TYPE, table::LOG_APPEND_TIME))
}

impl ProduceRules {
    pub fn of(config: &TopicConfig) -> Self {
        let mut rules = Self {
            compression: TargetCompression::AsProduced,
            is_append_time: false,
            max_batch_bytes: None,
            min_in_sync: 1,
            needs_key: config.retention == Retention::Compacted,
            before_ms: None,
            after_ms: None,
        };
        let mut difference_ms = None;
        for (name, value) in configs_of(config) {
            match name {
                table::COMPRESSION => rules.compression = TargetCompression::named(value),
                table::TIMESTAMP_TYPE => rules.is_append_time = value == table::LOG_APPEND_TIME,
                table::MAX_BATCH_BYTES => rules.max_batch_bytes = value.parse().ok(),
                table::MIN_IN_SYNC => rules.min_in_sync = value.parse().unwrap_or(1),
                table::TIMESTAMP_BEFORE => rules.before_ms = value.parse().ok(),
                table::TIMESTAMP_AFTER => rules.after_ms = value.parse().ok(),
                table::TIMESTAMP_DIFFERENCE => difference_ms = value.parse().ok(),
                _ => {}
            }
        }
        rules.before_ms = rules.before_ms.or(difference_ms);
        rules.after_ms = rules.after_ms.or(difference_ms);
        rules
    }

    /// The timestamps that a producer may give.
    pub fn allowed_ms(&self, now_ms: impl Fn() -> i64) -> RangeInclusive<i64> {
        let limit = |it: Option<i64>| it.filter(|_| !self.is_append_time);
        let earliest = limit(self.before_ms).map_or(0, |it| now_ms().saturating_sub(it));
        earliest..=limit(self.after_ms).map_or(i64::MAX, |it| now_ms().saturating_add(it))
    }
}

impl TargetCompression {
    fn named(name: &str) -> Self {
        Self::Fixed(match name {
            "uncompressed" => None,
            "gzip" => Some(Compression::Gzip),
            "snappy" => Some(Compression::Snappy),
            "lz4" => Some(Compression::Lz4),
            "zstd" => Some(Compression::Zstd),
            _ => return Self::AsProduced,
        })
    }
}
