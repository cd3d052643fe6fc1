//! Checks a change to the catalog, and works out its records. Nothing here has any effect but to
//! use up ids.
//!
//! It works on a topic's own settings, which a policy may override.

use std::sync::Arc;

use futures_util::future::try_join_all;

use super::policies::is_queue_group;
use super::{Declaration, TopicChange, check_in_effect, topic_bytes};
use crate::broker::directory::{Directory, Key, TopicCell, TopicState};
use crate::broker::handles::queue::not_a_queue;
use crate::broker::handles::topic::locate;
use crate::model::config::amqp;
use crate::model::config::{
    DEFAULT_GROUP, DeadLetterTarget, Durability, GroupConfig, Order, Position, QueueConfig,
    Retention, TopicConfig,
};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::limits;
use crate::model::rights::Right;
use crate::model::time::WallTime;
#[cfg(feature = "server")]
use crate::shard::operation;
use crate::storage::{CatalogRecord, Generation, GroupRecord, TopicRecord};

pub struct Plan {
    pub current: Option<Arc<TopicCell>>,
    /// The topic and its groups afterwards. `None` if it is deleted.
    pub topic: Option<(TopicRecord, Vec<GroupRecord>)>,
    /// Empty if nothing changes.
    pub records: Vec<CatalogRecord>,
}

impl Plan {
    /// How much more memory the topic will take.
    pub fn growth_bytes(&self) -> usize {
        let before = (self.current.as_ref()).map_or(0, |cell| cell.load().memory_bytes());
        let after = (self.topic.as_ref()).map_or(0, |(topic, groups)| topic_bytes(topic, groups));
        after.saturating_sub(before)
    }
}

pub struct ChangePlanner<'a> {
    pub directory: &'a Directory,
    /// It has the next ids.
    pub generation: &'a mut Generation,
    pub has_disk: bool,
    pub now: WallTime,
}

impl ChangePlanner<'_> {
    pub async fn plan(&mut self, change: TopicChange) -> Result<Plan> {
        let TopicChange {
            key,
            existing,
            declaration,
            access,
        } = change;
        let cell = self.directory.get(&key.0, &key.1).cloned();
        let current = cell.as_ref().map(|cell| cell.load_full());
        let current = current.as_deref();
        let gone = || Error::new(ErrorKind::NotFound, format!("{:?} has been deleted", key.1));
        if existing.is_some() && existing != current.map(|state| state.record.id) {
            return Err(gone());
        }
        let (old, groups) = current.map(TopicState::own_records).unzip();
        let mut groups = groups.unwrap_or_default();
        let mut records = Vec::new();
        let unchanged = || {
            let config = old.as_ref().map(|old| TopicConfig::clone(&old.config));
            config.ok_or_else(gone)
        };
        let (config, group_configs) = match declaration {
            Declaration::Topic(edit) => (edit(unchanged().ok())?, Vec::new()),
            Declaration::Queue(edit) => {
                let own = old.as_ref().map(|old| queue_config(old, &groups));
                let QueueConfig { topic, group } = edit(own.transpose()?)?;
                if topic.retention != Retention::Acked {
                    return Err(Error::invalid(
                        "a queue's retention is always \"acked\"; to use \"limits\", create a \
                         topic",
                    ));
                }
                (topic, vec![(Arc::from(DEFAULT_GROUP), group)])
            }
            Declaration::Group {
                name,
                existing,
                edit,
            } => {
                let found = groups.iter().find(|group| group.name == name);
                if existing.is_some() && existing != found.map(|group| group.id) {
                    return Err(Error::new(
                        ErrorKind::NotFound,
                        format!("group {name:?} of {:?} has been deleted", key.1),
                    ));
                }
                let config = edit(found.map(|group| GroupConfig::clone(&group.config)))?;
                (unchanged()?, vec![(name, config)])
            }
            Declaration::WithGroups(edit, group_edits) => {
                let mut configs = Vec::new();
                for (name, edit) in group_edits {
                    let found = groups.iter().find(|group| group.name == name);
                    let config = edit(found.map(|group| GroupConfig::clone(&group.config)))?;
                    configs.push((name, config));
                }
                (edit(unchanged().ok())?, configs)
            }
            #[cfg(feature = "server")]
            Declaration::Position(name) => {
                let topic = old.ok_or_else(gone)?;
                let records = self.plan_position(&topic, &mut groups, name);
                return Ok(Plan {
                    current: cell,
                    topic: Some((topic, groups)),
                    records,
                });
            }
            #[cfg(feature = "server")]
            Declaration::NoUnusedPosition(id) => {
                let handles = current.iter().flat_map(|state| state.handles.iter());
                let positions =
                    handles.map(|handle| handle.call(operation::GetPosition { group: id }));
                let found = try_join_all(positions).await?;
                if found.iter().all(|it| it.stored.is_none() && !it.is_staged) {
                    let deleted = groups.extract_if(.., |group| group.id == id);
                    records.extend(deleted.map(|group| CatalogRecord::DeleteGroup {
                        topic: group.topic,
                        id,
                    }));
                }
                (unchanged()?, Vec::new())
            }
            Declaration::NoGroup(id) => {
                let deleted = groups.extract_if(.., |group| group.id == id);
                records.extend(deleted.map(|group| CatalogRecord::DeleteGroup {
                    topic: group.topic,
                    id,
                }));
                (unchanged()?, Vec::new())
            }
            Declaration::Schemas(change) => {
                let mut topic = old.ok_or_else(gone)?;
                let records = change.apply(&mut topic)?;
                return Ok(Plan {
                    current: cell,
                    topic: Some((topic, groups)),
                    records,
                });
            }
            Declaration::NoTopic => {
                let id = current.ok_or_else(gone)?.record.id;
                return Ok(Plan {
                    current: cell,
                    topic: None,
                    records: vec![CatalogRecord::DeleteTopic { id }],
                });
            }
        };

        let topic = self.plan_topic(key, old.as_ref(), config)?;
        if old.as_ref() != Some(&topic) {
            records.push(CatalogRecord::Topic(topic.clone()));
        }
        for (name, config) in group_configs {
            let at = groups.iter().position(|group| group.name == name);
            let group = self
                .plan_group(&topic, current, at.map(|at| &groups[at]), name, config)
                .await?;
            if at.is_none_or(|at| groups[at].config.dead_letter != group.config.dead_letter) {
                access.check_dead_letter(&topic.name, &group.name, &group.config)?;
            }
            if at.is_none_or(|at| {
                groups[at].config.dead_letter_exchange != group.config.dead_letter_exchange
            }) {
                access.check_dead_letter_exchange(&topic.name, &group.config)?;
            }
            if at.is_none_or(|at| groups[at] != group) {
                records.push(CatalogRecord::Group(group.clone()));
            }
            match at {
                Some(at) => groups[at] = group,
                None => groups.push(group),
            }
        }
        if !records.is_empty() {
            let owner = || amqp::exclusive_user(&old.as_ref()?.config);
            access.require_unless_exclusive(Right::Admin, &topic.name, owner)?;
        }
        check_groups_fit(&topic.config, &groups)?;
        let overridden = check_in_effect(&self.directory.policies, &topic, &groups)?;
        // Expiry and overflow can make dead letters, so whoever sets them needs the rights for
        // that.
        let bounds = |it: &TopicConfig| (it.max_age_ms, it.max_messages, it.max_bytes, it.overflow);
        let is_new = old.is_none();
        let have_bounds_changed =
            old.is_some_and(|old| bounds(&old.config) != bounds(&topic.config));
        let in_effect = overridden.as_ref().unwrap_or(&groups);
        for (own, GroupRecord { config, .. }) in groups.iter().zip(in_effect) {
            let has_changed = records
                .iter()
                .any(|it| matches!(it, CatalogRecord::Group(it) if it.id == own.id));
            let evicts = config.dead_letter_expired || config.dead_letter_dropped;
            if !evicts || !(have_bounds_changed || has_changed) {
                continue;
            }
            if config.dead_letter_exchange.is_none()
                || config.dead_letter_exchange == own.config.dead_letter_exchange
            {
                access.check_eviction(&topic.name, &own.name, config)?;
            } else if !is_new {
                // The policy's author has chosen the exchange, but the caller may read where it leads.
                access.require(Right::Consume, &topic.name)?;
            }
        }
        Ok(Plan {
            current: cell,
            topic: Some((topic, groups)),
            records,
        })
    }

    fn plan_topic(
        &mut self,
        key: Key,
        current: Option<&TopicRecord>,
        mut config: TopicConfig,
    ) -> Result<TopicRecord> {
        let (namespace, name) = key;
        let has_disk = self.has_disk;
        let default = if has_disk {
            Durability::Fsync
        } else {
            Durability::Memory
        };
        config.durability = config
            .durability
            .or(current.and_then(|it| it.config.durability))
            .or(Some(default));
        config.check()?;
        if config.is_durable() && !has_disk {
            return Err(Error::invalid(
                "this broker has no data directory, so durability must be \"memory\"; to store \
                 messages on disk, start the broker with a data directory",
            ));
        }
        let Some(old) = current else {
            check_topic_name(&name)?;
            let id = self.generation.next_topic;
            self.generation.next_topic.0 += 1;
            let created_at_ms = self.now.as_ms();
            return Ok(TopicRecord {
                id,
                namespace,
                name,
                created_at_ms,
                first_offset_of_new_partitions: 0,
                config: Arc::new(config),
                schemas: Default::default(),
            });
        };
        let conflict = |what: String| {
            Err(Error::new(
                ErrorKind::Conflict,
                format!("{name:?} {what}; create a new topic or queue instead"),
            ))
        };
        if config.partitions < old.config.partitions {
            return conflict(format!(
                "has {} partitions, and the number cannot be reduced",
                old.config.partitions
            ));
        }
        if config.is_durable() != old.config.is_durable() {
            return conflict("cannot change its durability to or from \"memory\"".to_owned());
        }
        if config.partitions > old.config.partitions {
            tracing::warn!(
                topic = %name,
                "adding partitions moves keys to other partitions, so new messages may be \
                 delivered before older messages with the same key"
            );
        }
        Ok(TopicRecord {
            config: Arc::new(config),
            ..old.clone()
        })
    }

    async fn plan_group(
        &mut self,
        topic: &TopicRecord,
        state: Option<&TopicState>,
        current: Option<&GroupRecord>,
        name: Arc<str>,
        mut config: GroupConfig,
    ) -> Result<GroupRecord> {
        // An exchange reads back with no queue beside it, which does not mean that dead letters
        // are to be dropped once the exchange is removed.
        let had_exchange =
            current.is_some_and(|current| current.config.dead_letter_exchange.is_some());
        if had_exchange && !config.keeps_dead_letters() {
            config.dead_letter = DeadLetterTarget::Default;
        }
        let config = Arc::new(config.checked(&topic.name, &name)?);
        if current.is_none_or(|current| current.config.dead_letter != config.dead_letter) {
            self.check_dead_letter(
                topic,
                &GroupConfig::clone(&config).named(&topic.name, &name),
            )?;
        }
        if let Some(current) = current {
            return Ok(GroupRecord {
                config,
                is_position: Some(current.is_position()),
                ..current.clone()
            });
        }
        limits::check_name("group", &name)?;
        let handles = state
            .iter()
            .flat_map(|state| state.handles.iter())
            .filter(|_| config.start != Position::Earliest);
        let from = try_join_all(handles.map(|handle| locate(handle, config.start)))
            .await?
            .into_iter()
            .map(|offset| offset.0)
            .collect();
        let id = self.generation.next_group;
        self.generation.next_group.0 += 1;
        Ok(GroupRecord {
            topic: topic.id,
            id,
            name,
            config,
            from,
            is_position: Some(false),
        })
    }

    #[cfg(feature = "server")]
    fn plan_position(
        &mut self,
        topic: &TopicRecord,
        groups: &mut Vec<GroupRecord>,
        name: Arc<str>,
    ) -> Vec<CatalogRecord> {
        let current = groups.iter().position(|group| group.name == name);
        if current.is_some_and(|at| groups[at].is_position()) {
            return Vec::new();
        }
        let id = current.map(|at| groups.remove(at).id).unwrap_or_else(|| {
            let id = self.generation.next_group;
            self.generation.next_group.0 += 1;
            id
        });
        let config = Arc::new(GroupConfig::default().dead_letter(DeadLetterTarget::Drop));
        let group = GroupRecord {
            topic: topic.id,
            id,
            name,
            config,
            from: Vec::new(),
            is_position: Some(true),
        };
        groups.push(group.clone());
        vec![CatalogRecord::Group(group)]
    }

    /// A dead-letter queue that is missing is made on first use, but a topic of that name would be
    /// in its way.
    fn check_dead_letter(&self, topic: &TopicRecord, config: &GroupConfig) -> Result<()> {
        let Some(name) = config.dead_letter_queue() else {
            return Ok(());
        };
        let directory = self.directory;
        if directory
            .get(&topic.namespace, name)
            .is_none_or(|cell| cell.load().queue_group().is_some())
        {
            return Ok(());
        }
        let message = format!(
            "{name:?} is a topic, not a queue, so it cannot hold dead letters; set deadLetter to \
             the name of a queue"
        );
        Err(Error::new(ErrorKind::Conflict, message))
    }
}

pub(super) fn check_groups_fit(topic: &TopicConfig, groups: &[GroupRecord]) -> Result<()> {
    if topic.counts_leased && groups.iter().any(|group| group.config.dead_letter_dropped) {
        return Err(Error::invalid(
            "deadLetterDropped requires countsLeased to be false; otherwise a dropped message \
             would still count towards the capacity while it is being dead-lettered",
        ));
    }
    if topic.partitions > 1 && groups.iter().any(|it| it.config.has_tenant_limit()) {
        return Err(Error::invalid(format!(
            "tenantMaxInFlight and tenantRatePerSec require exactly one partition, but there are \
             {}",
            topic.partitions
        )));
    }
    let total = groups.iter().find(|it| it.config.order == Order::Total);
    match total.filter(|_| topic.partitions > 1) {
        None => Ok(()),
        Some(group) => Err(Error::invalid(format!(
            "group {:?} has order \"total\", which requires exactly one partition, but there are \
             {}",
            group.name, topic.partitions
        ))),
    }
}

/// A dead-letter queue's default name is made of two others, and may be longer than either is
/// allowed to be.
fn check_topic_name(name: &str) -> Result<()> {
    match name.strip_suffix(".dlq") {
        Some(stem) if stem.len() <= 2 * limits::MAX_NAME_BYTES + 1 => {
            limits::check_printable("topic or queue", name)
        }
        _ => limits::check_name("topic or queue", name),
    }
}

fn queue_config(topic: &TopicRecord, groups: &[GroupRecord]) -> Result<QueueConfig> {
    let group = groups.iter().find(|it| is_queue_group(topic, it));
    Ok(QueueConfig {
        group: GroupConfig::clone(&group.ok_or_else(|| not_a_queue(&topic.name))?.config),
        topic: TopicConfig::clone(&topic.config),
    })
}
