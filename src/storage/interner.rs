//! Interns settings, so that thousands of topics with equal settings share one copy.

use std::collections::VecDeque;
use std::sync::Arc;

use super::catalog::{GroupRecord, TopicRecord};
use crate::model::config::{GroupConfig, TopicConfig};

/// How many distinct values of each kind are remembered.
const RECENT: usize = 8;

#[derive(Debug, Default)]
pub struct ConfigInterner {
    topic_configs: VecDeque<Arc<TopicConfig>>,
    group_configs: VecDeque<Arc<GroupConfig>>,
    group_names: VecDeque<Arc<str>>,
}

impl ConfigInterner {
    pub fn share_topic(&mut self, topic: &mut TopicRecord) {
        share(&mut self.topic_configs, &mut topic.config);
    }

    pub fn share_group(&mut self, group: &mut GroupRecord) {
        share(&mut self.group_configs, &mut group.config);
        share(&mut self.group_names, &mut group.name);
    }
}

fn share<T: PartialEq + ?Sized>(recent: &mut VecDeque<Arc<T>>, value: &mut Arc<T>) {
    if let Some(known) = recent
        .iter()
        .position(|known| known == value)
        .and_then(|at| recent.remove(at))
    {
        *value = known;
    }
    recent.push_front(value.clone());
    recent.truncate(RECENT);
}
