//! What the registry holds, in persistent maps, so that a change copies little.
//!
//! Invariants: every version's schema is present, `uses` and `referrers` mirror the versions and
//! the references, and `last_id` never falls. They hold for any sequence of records, because a
//! repair may have lost some.

use std::sync::Arc;

use rpds::{RedBlackTreeMapSync as Map, RedBlackTreeSetSync as Set};

use super::record::{Definition, MAX_NUMBER, RegistryRecord, SchemaId};
use super::settings::Settings;

/// What a version or a subject's settings take in the maps, with the longest name.
const ITEM_BYTES: usize = 1024;
/// How many ids are left out when the record of the last one may be out of date.
const SKIPPED_IDS: u32 = 100_000;

#[derive(Clone, Debug, Default)]
pub struct Registry {
    schemas: Map<SchemaId, Entry>,
    /// None is empty.
    subjects: Map<Arc<str>, Map<u32, Version>>,
    /// A subject, one of its versions, and a schema that refers to that.
    referrers: Set<(Arc<str>, u32, SchemaId)>,
    settings: Map<Arc<str>, Settings>,
    last_id: SchemaId,
    /// What the schemas and the versions take.
    content_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Version {
    pub number: u32,
    pub id: SchemaId,
    /// Whether it has been soft-deleted.
    pub is_hidden: bool,
}

#[derive(Clone, Debug)]
struct Entry {
    definition: Arc<Definition>,
    memory_bytes: u32,
    /// The versions that have this schema, by subject.
    uses: Map<Arc<str>, Set<u32>>,
}

impl Registry {
    pub fn definition(&self, id: SchemaId) -> Option<&Arc<Definition>> {
        self.schemas.get(&id).map(|entry| &entry.definition)
    }

    pub fn definitions(&self) -> impl Iterator<Item = (SchemaId, &Arc<Definition>)> {
        (self.schemas.iter()).map(|(id, entry)| (*id, &entry.definition))
    }

    /// In order, with those whose versions are all hidden.
    pub fn subjects(&self) -> impl Iterator<Item = &Arc<str>> {
        self.subjects.keys()
    }

    /// Oldest first, with the hidden ones.
    pub fn versions(&self, subject: &str) -> impl DoubleEndedIterator<Item = Version> + use<'_> {
        let versions = self.subjects.get(subject);
        versions.into_iter().flat_map(Map::values).copied()
    }

    pub fn version(&self, subject: &str, number: u32) -> Option<Version> {
        self.subjects.get(subject)?.get(&number).copied()
    }

    /// The versions that have a schema, each with its subject.
    pub fn uses(&self, id: SchemaId) -> impl Iterator<Item = (&Arc<str>, Version)> {
        let uses = self.schemas.get(&id).into_iter().flat_map(|it| &it.uses);
        uses.flat_map(move |(subject, numbers)| {
            let version = move |number: &u32| Some((subject, self.version(subject, *number)?));
            numbers.iter().filter_map(version)
        })
    }

    /// Whether a version of `subject` that is not hidden has this schema.
    pub fn is_registered(&self, id: SchemaId, subject: &str) -> bool {
        let numbers = self.schemas.get(&id).and_then(|it| it.uses.get(subject));
        let is_shown = |it: &u32| self.version(subject, *it).is_some_and(|it| !it.is_hidden);
        numbers.is_some_and(|numbers| numbers.iter().rev().any(is_shown))
    }

    /// The schemas that refer directly to a version.
    pub fn referrers(
        &self,
        subject: &str,
        number: u32,
    ) -> impl Iterator<Item = SchemaId> + use<'_> {
        let subject = Arc::<str>::from(subject);
        let range = (subject.clone(), number, SchemaId(0))..=(subject, number, SchemaId(u32::MAX));
        self.referrers.range(range).map(|(_, _, id)| *id)
    }

    /// Only what has been set for this subject itself.
    pub fn own_settings(&self, subject: &str) -> Settings {
        self.settings.get(subject).copied().unwrap_or_default()
    }

    pub fn last_id(&self) -> SchemaId {
        self.last_id
    }

    pub fn memory_bytes(&self) -> usize {
        self.content_bytes + self.settings.size() * ITEM_BYTES
    }

    /// After a restore or a repair, messages and clients may hold ids that no record has.
    pub fn skip_ids(&mut self) {
        self.last_id.0 = (self.last_id.0 + SKIPPED_IDS).min(MAX_NUMBER);
    }

    /// Everything, as the catalog's file holds it.
    pub fn records(&self) -> impl Iterator<Item = RegistryRecord> {
        let in_use = self.schemas.iter().filter(|(_, it)| !it.uses.is_empty());
        let schemas = in_use.map(|(id, entry)| RegistryRecord::Schema {
            id: *id,
            memory_bytes: entry.memory_bytes,
            definition: entry.definition.clone(),
        });
        let versions = self.subjects.iter().flat_map(|(subject, versions)| {
            let hidden = versions.values().filter(|it| it.is_hidden);
            let hidden = Vec::from_iter(hidden.map(|it| it.number));
            let hiding = (!hidden.is_empty()).then(|| RegistryRecord::HideVersions {
                subject: subject.clone(),
                versions: hidden,
            });
            let all = versions.values().map(|it| RegistryRecord::Version {
                subject: subject.clone(),
                version: it.number,
                id: it.id,
            });
            all.chain(hiding)
        });
        let settings = (self.settings.iter()).map(|(subject, settings)| RegistryRecord::Settings {
            subject: subject.clone(),
            settings: *settings,
        });
        let last_id = (self.last_id.0 > 0).then_some(RegistryRecord::LastId(self.last_id));
        schemas.chain(versions).chain(settings).chain(last_id)
    }

    pub fn apply(&mut self, record: RegistryRecord) {
        match record {
            RegistryRecord::Schema {
                id,
                memory_bytes,
                definition,
            } => self.add_schema(id, memory_bytes, definition),
            RegistryRecord::Version {
                subject,
                version,
                id,
            } => self.add_version(subject, version, id),
            RegistryRecord::HideVersions { subject, versions } => {
                for number in versions {
                    let all = self.subjects.get_mut(&subject);
                    if let Some(version) = all.and_then(|it| it.get_mut(&number)) {
                        version.is_hidden = true;
                    }
                }
            }
            RegistryRecord::DeleteVersions { subject, versions } => {
                for number in versions {
                    self.remove_version(&subject, number);
                }
            }
            RegistryRecord::Settings { subject, settings } => match settings == Settings::default()
            {
                true => _ = self.settings.remove_mut(&subject),
                false => self.settings.insert_mut(subject, settings),
            },
            RegistryRecord::LastId(id) => self.last_id = self.last_id.max(id),
        }
    }

    fn add_schema(&mut self, id: SchemaId, memory_bytes: u32, definition: Arc<Definition>) {
        self.last_id = self.last_id.max(id);
        let uses = self.remove_schema(id).map(|it| it.uses).unwrap_or_default();
        for it in &definition.references {
            (self.referrers).insert_mut((it.subject.clone(), it.version, id));
        }
        self.content_bytes += memory_bytes as usize;
        let entry = Entry {
            definition,
            memory_bytes,
            uses,
        };
        self.schemas.insert_mut(id, entry);
    }

    fn remove_schema(&mut self, id: SchemaId) -> Option<Entry> {
        let entry = self.schemas.get(&id)?.clone();
        self.schemas.remove_mut(&id);
        for it in &entry.definition.references {
            (self.referrers).remove_mut(&(it.subject.clone(), it.version, id));
        }
        self.content_bytes -= entry.memory_bytes as usize;
        Some(entry)
    }

    fn add_version(&mut self, subject: Arc<str>, number: u32, id: SchemaId) {
        self.last_id = self.last_id.max(id);
        match self.version(&subject, number) {
            Some(old) if old.id != id => self.remove_version(&subject, number),
            Some(_) => self.content_bytes -= ITEM_BYTES,
            None => {}
        }
        let Some(entry) = self.schemas.get_mut(&id) else {
            return;
        };
        let numbers = entry.uses.get(&subject).cloned().unwrap_or_default();
        (entry.uses).insert_mut(subject.clone(), numbers.insert(number));
        let version = Version {
            number,
            id,
            is_hidden: false,
        };
        let versions = self.subjects.get(&subject).cloned().unwrap_or_default();
        (self.subjects).insert_mut(subject, versions.insert(number, version));
        self.content_bytes += ITEM_BYTES;
    }

    fn remove_version(&mut self, subject: &str, number: u32) {
        let Some(Version { id, .. }) = self.version(subject, number) else {
            return;
        };
        self.content_bytes -= ITEM_BYTES;
        let versions = self.subjects.get_mut(subject).expect("it has the version");
        versions.remove_mut(&number);
        if versions.is_empty() {
            self.subjects.remove_mut(subject);
        }
        let entry = self.schemas.get_mut(&id).expect("a version has a schema");
        let numbers = entry.uses.get_mut(subject).expect("each use is noted");
        numbers.remove_mut(&number);
        if numbers.is_empty() {
            entry.uses.remove_mut(subject);
        }
        if entry.uses.is_empty() {
            self.remove_schema(id);
        }
    }
}
