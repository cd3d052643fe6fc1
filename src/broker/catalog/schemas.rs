//! Plans a change to a topic's schemas. The slow part, compiling and comparing, is done before the
//! writer is asked.

use std::sync::Arc;

use crate::model::error::{Error, ErrorKind, Result};
use crate::schema::{Schemas, Version};
use crate::storage::{CatalogRecord, TopicRecord};

pub enum SchemaChange {
    /// It is `Stale` unless the topic still has the versions that this one was checked to come
    /// `after`.
    Add {
        after: Schemas,
        version: Arc<Version>,
    },
    Delete(u32),
    DeleteAll,
}

impl SchemaChange {
    /// Makes the change in `record`, and returns what the catalog's file must be told.
    pub fn apply(self, record: &mut TopicRecord) -> Result<Vec<CatalogRecord>> {
        let TopicRecord {
            id: topic,
            name,
            schemas,
            ..
        } = record;
        let deleted = match self {
            Self::Add { after, .. } if after != *schemas => {
                return Err(Error::new(
                    ErrorKind::Stale,
                    "the topic's schemas were changed by another request; try again",
                ));
            }
            Self::Add { version, .. } if version.number() <= schemas.last_number() => {
                return Ok(Vec::new());
            }
            Self::Add { version, .. } => {
                schemas.insert(version.clone());
                return Ok(vec![CatalogRecord::Schema {
                    topic: *topic,
                    version,
                }]);
            }
            Self::Delete(number) => vec![schemas.find(name, number)?.number()],
            Self::DeleteAll => schemas
                .kept()
                .iter()
                .map(|version| version.number())
                .collect(),
        };
        deleted.iter().for_each(|number| schemas.remove(*number));
        Ok(deleted
            .into_iter()
            .map(|version| CatalogRecord::DeleteSchema {
                topic: *topic,
                version,
            })
            .collect())
    }
}
