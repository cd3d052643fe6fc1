//! The catalog on disk: a log of topics, groups, schemas, exchanges, policies and tasks, as JSON
//! records in frames.
//!
//! A change is one appended frame. The whole file is rewritten at each start, which is also what
//! commits that start's checkpoints, and whenever most of it is out of date.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::dir::{Dir, File, IO_BYTES};
use super::disk::Open;
use super::frame::{FrameBuffer, FrameKind, claimed_version};
use super::interner::ConfigInterner;
use super::log::{LogReader, LogWriter};
use super::names::FileName;
use crate::model::clock::ClockState;
use crate::model::cluster::Members;
use crate::model::config::{GroupConfig, TopicConfig};
use crate::model::error::Result;
use crate::model::ids::{Epoch, GroupId, Offset, TopicId};
use crate::model::limits::MAX_PARTITIONS;
use crate::model::policy::{Policies, PolicyRecord};
use crate::model::task::{TaskRecord, Tasks};
use crate::partition::GroupSpec;
use crate::router::{ExchangeChange, ExchangeRecord, Router};
use crate::schema::registry::{Registry, RegistryRecord};
use crate::schema::{Schemas, Version};

/// The file is rewritten once it is this many times its length at the last rewrite, and at least
/// `SLACK_BYTES`.
const GROWTH: u64 = 4;
const SLACK_BYTES: u64 = 1 << 20;

/// Far beyond what a broker reaches, and far enough from overflow that none of them needs checked
/// arithmetic.
pub const MAX_ID: u64 = 1 << 62;
pub const MAX_EPOCH: u32 = 1 << 31;
pub const MAX_SHARDS: u32 = 1 << 13;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum CatalogRecord {
    /// Makes a topic, or replaces its settings.
    Topic(TopicRecord),
    /// Makes a group, or replaces its settings.
    Group(GroupRecord),
    /// Also deletes the bindings to the topic.
    DeleteTopic {
        id: TopicId,
    },
    DeleteGroup {
        topic: TopicId,
        id: GroupId,
    },
    Schema {
        topic: TopicId,
        version: Arc<Version>,
    },
    /// The version's number is never used again.
    DeleteSchema {
        topic: TopicId,
        version: u32,
    },
    Exchange(ExchangeRecord),
    Policy(PolicyRecord),
    Registry(RegistryRecord),
    /// Starts a task, or ends it.
    Task(Arc<TaskRecord>),
    /// Replaces the one before.
    Clock(ClockState),
    /// In a cluster. It replaces the one before.
    Members(Members),
    /// In a cluster: how far the records before it have followed the catalog's Raft log.
    Applied(#[serde(with = "hex")] Vec<u8>),
    /// Ends the rewritten part of the file, so that one cut short is noticed.
    Generation(Generation),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicRecord {
    pub id: TopicId,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    #[serde(default)]
    pub created_at_ms: u64,
    /// Not zero after a restore or a repair, when the topic may once have had more partitions than
    /// it has now.
    #[serde(default, skip_serializing_if = "is_default")]
    pub first_offset_of_new_partitions: u64,
    pub config: Arc<TopicConfig>,
    /// On disk each version is a record of its own, so that a change of settings does not write
    /// them again.
    #[serde(skip)]
    pub schemas: Schemas,
}

impl TopicRecord {
    /// The topic and its schemas, as the file holds them.
    pub fn records(&self) -> impl Iterator<Item = CatalogRecord> {
        let topic = self.id;
        let kept = self.schemas.kept();
        let last = self.schemas.last_number();
        let versions = kept.iter().map(move |version| CatalogRecord::Schema {
            topic,
            version: version.clone(),
        });
        let is_last_deleted = kept.last().map_or(0, |newest| newest.number()) < last;
        let used_up = is_last_deleted.then_some(CatalogRecord::DeleteSchema {
            topic,
            version: last,
        });
        [CatalogRecord::Topic(self.clone())]
            .into_iter()
            .chain(versions)
            .chain(used_up)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupRecord {
    pub topic: TopicId,
    pub id: GroupId,
    pub name: Arc<str>,
    pub config: Arc<GroupConfig>,
    /// The offset at which the group began in each partition. A partition that is not listed counts
    /// as 0.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub from: Vec<u64>,
    /// Whether it has only a stored position in each partition. Format 1 does not say.
    #[serde(default, rename = "isPosition")]
    pub is_position: Option<bool>,
}

impl GroupRecord {
    /// In format 1, a Kafka commit made an ordinary group, which can be told by its name and
    /// settings.
    pub fn is_position(&self) -> bool {
        self.is_position
            .unwrap_or_else(|| self.name.starts_with("kafka:") && !self.config.keeps_dead_letters())
    }

    /// The group as the topic's partition number `index` needs to know it.
    pub fn spec(&self, index: usize) -> GroupSpec {
        let from = Offset(self.from.get(index).copied().unwrap_or(0)).min(Offset::LIMIT);
        GroupSpec {
            id: self.id,
            config: self.config.clone(),
            from,
            is_position: self.is_position(),
            inherits_offset: self.is_position == Some(true),
        }
    }
}

/// Which checkpoints and journals are current.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Generation {
    pub epoch: Epoch,
    pub shards: u32,
    pub salt: u64,
    /// No topic has had this id or any above it, and likewise for groups.
    pub next_topic: TopicId,
    pub next_group: GroupId,
    /// It comes from a backup, and the next start must skip the ids that the original has given out
    /// since.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_restored: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The catalog as it was read back.
#[derive(Debug, Default)]
pub struct Catalog {
    pub generation: Generation,
    /// A topic's groups are in order of id.
    pub topics: BTreeMap<TopicId, (TopicRecord, Vec<GroupRecord>)>,
    pub router: Router,
    pub policies: Policies,
    pub registry: Registry,
    pub tasks: Tasks,
    pub clock: ClockState,
    pub members: Members,
    /// `None` unless a cluster's node wrote the catalog, and with it the current generation.
    pub applied: Option<Vec<u8>>,
    /// The format version of the file that it was read from.
    pub stored_format: Option<u16>,
}

impl Catalog {
    pub async fn read(dir: &Dir) -> Result<Self> {
        let mut catalog = Self::default();
        catalog
            .load(&dir.open(FileName::Catalog, Open::Read).await?)
            .await?;
        Ok(catalog)
    }

    /// Applies a file's records. Returns whether its generation was among them, which only damage
    /// prevents.
    pub async fn load(&mut self, file: &File) -> Result<bool> {
        let mut reader = LogReader::new(file, 0, file.length().await?);
        let mut is_whole = false;
        let mut interner = ConfigInterner::default();
        let faults = file.dir().fault_count();
        loop {
            while let Some(frame) = reader.next().await? {
                self.stored_format = claimed_version(frame.bytes);
                for record in CatalogRecord::decode_all(frame.payload) {
                    match record {
                        Ok(mut record) => {
                            match &mut record {
                                CatalogRecord::Topic(topic) => interner.share_topic(topic),
                                CatalogRecord::Group(group) => interner.share_group(group),
                                other => is_whole |= matches!(other, CatalogRecord::Generation(_)),
                            }
                            self.apply(record);
                        }
                        Err(error) => file.report(frame.position, error)?,
                    }
                }
            }
            let end = reader.position();
            let has_more = if is_whole {
                reader.check_tail().await?
            } else {
                reader.skip_damage().await?
            };
            if !is_whole && (has_more || file.dir().fault_count() == faults) {
                file.report(end, "a frame fails its checksum, or the file is truncated")?;
            }
            if !has_more {
                return Ok(is_whole);
            }
        }
    }

    /// Everything but the generation, as the file holds them.
    pub fn records(&self) -> impl Iterator<Item = CatalogRecord> {
        let topics = self.topics.values().flat_map(|(topic, groups)| {
            topic
                .records()
                .chain(groups.iter().cloned().map(CatalogRecord::Group))
        });
        topics
            .chain(self.router.records().map(CatalogRecord::Exchange))
            .chain(self.policies.records().map(CatalogRecord::Policy))
            .chain(self.registry.records().map(CatalogRecord::Registry))
            .chain(self.tasks.all().cloned().map(CatalogRecord::Task))
            .chain([CatalogRecord::Clock(self.clock.clone())])
            .chain(self.applied.iter().flat_map(|applied| {
                [
                    CatalogRecord::Members(self.members.clone()),
                    CatalogRecord::Applied(applied.clone()),
                ]
            }))
    }

    pub fn apply(&mut self, record: CatalogRecord) {
        let Generation {
            next_topic,
            next_group,
            ..
        } = &mut self.generation;
        match record {
            CatalogRecord::Topic(mut topic) => {
                next_topic.0 = next_topic.0.max(topic.id.0.saturating_add(1));
                let known = self
                    .topics
                    .remove(&topic.id)
                    .map(|(known, groups)| (known.schemas, groups));
                let (schemas, groups) = known.unwrap_or_default();
                topic.schemas = schemas;
                self.topics.insert(topic.id, (topic, groups));
            }
            CatalogRecord::Group(group) => {
                next_group.0 = next_group.0.max(group.id.0.saturating_add(1));
                if let Some((_, groups)) = self.topics.get_mut(&group.topic) {
                    match groups.binary_search_by_key(&group.id, |known| known.id) {
                        Ok(at) => groups[at] = group,
                        Err(at) => groups.insert(at, group),
                    }
                }
            }
            CatalogRecord::DeleteTopic { id } => {
                if let Some((topic, _)) = self.topics.remove(&id) {
                    self.router.forget_topic(&topic.namespace, &topic.name);
                }
            }
            CatalogRecord::DeleteGroup { topic, id } => {
                if let Some((_, groups)) = self.topics.get_mut(&topic) {
                    groups.retain(|known| known.id != id);
                }
            }
            CatalogRecord::Schema { topic, version } => {
                self.topics
                    .entry(topic)
                    .and_modify(|(topic, _)| topic.schemas.insert(version));
            }
            CatalogRecord::DeleteSchema { topic, version } => {
                self.topics
                    .entry(topic)
                    .and_modify(|(topic, _)| topic.schemas.remove(version));
            }
            CatalogRecord::Exchange(record) => self.router.apply(record),
            CatalogRecord::Policy(record) => self.policies.apply(record),
            CatalogRecord::Registry(record) => self.registry.apply(record),
            CatalogRecord::Task(record) => self.tasks.apply(record),
            CatalogRecord::Clock(clock) => self.clock = clock,
            CatalogRecord::Members(members) => self.members = members,
            CatalogRecord::Applied(applied) => self.applied = Some(applied),
            CatalogRecord::Generation(new) => {
                // An id that a record has is taken, whatever this one says.
                let next_topic = new.next_topic.max(*next_topic);
                let next_group = new.next_group.max(*next_group);
                self.generation = Generation {
                    next_topic,
                    next_group,
                    ..new
                };
            }
        }
    }
}

/// Whether a record's ids and counts are in the range that a broker writes, so that using them
/// cannot overflow.
fn is_in_range(record: &CatalogRecord) -> bool {
    match record {
        CatalogRecord::Topic(topic) => {
            topic.id.0 < MAX_ID && (1..=MAX_PARTITIONS).contains(&topic.config.partitions)
        }
        CatalogRecord::Group(group) => group.id.0 < MAX_ID,
        CatalogRecord::Generation(Generation {
            epoch,
            shards,
            next_topic,
            next_group,
            ..
        }) => {
            epoch.0 <= MAX_EPOCH
                && *shards <= MAX_SHARDS
                && next_topic.0.max(next_group.0) <= MAX_ID
        }
        CatalogRecord::Exchange(ExchangeRecord {
            change: ExchangeChange::Bind(binding),
            ..
        }) => binding.check().is_ok(),
        CatalogRecord::Clock(clock) => clock.latest().time.0 <= MAX_ID,
        CatalogRecord::Registry(record) => record.is_in_range(),
        CatalogRecord::Task(task) => task.id < MAX_ID,
        CatalogRecord::Schema { .. } | CatalogRecord::DeleteSchema { .. } => true,
        CatalogRecord::DeleteTopic { .. }
        | CatalogRecord::DeleteGroup { .. }
        | CatalogRecord::Policy(_)
        | CatalogRecord::Members(_)
        | CatalogRecord::Applied(_)
        | CatalogRecord::Exchange(_) => true,
    }
}

pub struct CatalogFile {
    log: LogWriter,
    rewritten_bytes: u64,
}

impl CatalogRecord {
    /// Adds it as a line of JSON.
    pub fn encode(&self, out: &mut Vec<u8>) {
        serde_json::to_writer(&mut *out, self).expect("catalog records are plain data");
        out.push(b'\n');
    }

    /// Reads lines that [`Self::encode`] wrote.
    pub fn decode_all(lines: &[u8]) -> impl Iterator<Item = Result<Self, String>> {
        let records = serde_json::Deserializer::from_slice(lines).into_iter();
        records.map(|record| match record {
            Ok(record) if is_in_range(&record) => Ok(record),
            Ok(_) => Err("a record has a number that is out of range".to_owned()),
            Err(error) => Err(error.to_string()),
        })
    }
}

impl CatalogFile {
    /// Replaces the catalog with `records`, whole or not at all.
    pub async fn rewrite(
        dir: &Dir,
        records: impl Iterator<Item = CatalogRecord>,
        generation: Generation,
    ) -> Result<Self> {
        let new = Self::write_new(dir, records, generation).await?;
        new.commit(dir).await
    }

    /// The first half of a rewrite. If it fails, the catalog in use is unchanged.
    pub async fn write_new(
        dir: &Dir,
        records: impl Iterator<Item = CatalogRecord>,
        generation: Generation,
    ) -> Result<NewCatalogFile> {
        let mut log = LogWriter::new(dir.open(FileName::NewCatalog, Open::Create).await?, 0);
        let mut frame = FrameBuffer::default();
        for record in records {
            record.encode(frame.out());
            if frame.payload_bytes() >= IO_BYTES / 16 {
                log.write(FrameKind::Data, &mut frame).await?;
                frame.clear();
            }
        }
        CatalogRecord::Generation(generation).encode(frame.out());
        log.write(FrameKind::Data, &mut frame).await?;
        log.sync().await?;
        Ok(NewCatalogFile(log))
    }

    /// Adds `records` durably, all or none.
    pub async fn append(&mut self, records: &[CatalogRecord]) -> Result<()> {
        let mut frame = FrameBuffer::default();
        records.iter().for_each(|record| record.encode(frame.out()));
        self.log.write(FrameKind::Data, &mut frame).await?;
        self.log.sync().await?;
        // The change is durable even if the seal cannot be written.
        self.log.seal().await.ok();
        Ok(())
    }

    pub fn length(&self) -> u64 {
        self.log.position()
    }

    pub fn is_bloated(&self) -> bool {
        self.log.position() > SLACK_BYTES.max(self.rewritten_bytes * GROWTH)
    }
}

/// A complete, synced catalog that is not in use yet.
pub struct NewCatalogFile(LogWriter);

impl NewCatalogFile {
    pub async fn commit(self, dir: &Dir) -> Result<CatalogFile> {
        dir.rename(FileName::NewCatalog, FileName::Catalog).await?;
        dir.sync_names().await?;
        Ok(CatalogFile {
            rewritten_bytes: self.0.position(),
            log: self.0,
        })
    }
}
