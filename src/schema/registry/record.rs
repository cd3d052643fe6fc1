//! The registry as the catalog stores it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::settings::Settings;
use crate::model::schema::SchemaFormat;

/// The highest id or version. Clients hold them in signed 32-bit integers.
pub const MAX_NUMBER: u32 = i32::MAX as u32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SchemaId(pub u32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum RegistryRecord {
    /// It comes before the first version that has its id, and is dropped with the last.
    Schema {
        id: SchemaId,
        /// An estimate that includes the compiled form, so that a start need not compile it.
        memory_bytes: u32,
        definition: Arc<Definition>,
    },
    Version {
        subject: Arc<str>,
        version: u32,
        id: SchemaId,
    },
    /// A soft delete, after which the versions are still stored.
    HideVersions {
        subject: Arc<str>,
        versions: Vec<u32>,
    },
    DeleteVersions {
        subject: Arc<str>,
        versions: Vec<u32>,
    },
    /// Replaces those of a subject, or with no name the global ones.
    Settings {
        subject: Arc<str>,
        settings: Settings,
    },
    /// No new schema gets this id, or a lower one.
    LastId(SchemaId),
}

/// A schema, apart from its id and its subjects.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Definition {
    pub format: SchemaFormat,
    #[serde(rename = "schema")]
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<Reference>,
    /// Whether `text` was printed from a Protobuf descriptor.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_from_descriptor: bool,
    #[cfg(feature = "schemas")]
    #[serde(skip)]
    pub(super) checker: std::sync::OnceLock<crate::Result<super::checker::Checker>>,
    #[cfg(all(feature = "schemas", feature = "server"))]
    #[serde(skip)]
    pub(super) identity: std::sync::OnceLock<crate::Result<super::identity::Identity>>,
}

/// A version of a subject, and the name by which a schema refers to it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Reference {
    pub name: String,
    pub subject: Arc<str>,
    pub version: u32,
}

impl RegistryRecord {
    pub fn is_in_range(&self) -> bool {
        match self {
            Self::Schema { id, .. } | Self::LastId(id) => id.0 <= MAX_NUMBER,
            Self::Version { version, id, .. } => id.0.max(*version) <= MAX_NUMBER,
            Self::HideVersions { .. } | Self::DeleteVersions { .. } | Self::Settings { .. } => true,
        }
    }
}

impl Definition {
    fn stored(&self) -> (SchemaFormat, &str, &[Reference], bool) {
        (
            self.format,
            &self.text,
            &self.references,
            self.is_from_descriptor,
        )
    }
}

impl PartialEq for Definition {
    fn eq(&self, other: &Self) -> bool {
        self.stored() == other.stored()
    }
}

impl fmt::Debug for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stored().fmt(f)
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
