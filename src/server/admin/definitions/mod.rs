//! Definitions: queues, topics, groups, exchanges, bindings, schemas and policies, as one JSON file.
//!
//! | Module | Job |
//! |---|---|
//! | [`file`] | parses a file, and knows the line of each part |
//! | [`plan`] | checks all of it against the catalog, and works out what differs |
//! | [`prune`] | finds what the file does not have, if that is to be deleted |
//! | [`steps`] | makes the changes |
//! | [`export`] | writes a file |
//!
//! A setting that a file leaves out stays as it is, as with a `PUT`. Nothing changes until every part
//! has passed. The changes are not one transaction: if the disk fills up midway, applying the file
//! again makes the rest.

mod export;
mod file;
mod plan;
mod prune;
mod steps;

pub use self::export::{Exported, export};
pub use self::file::Definitions;
pub use self::plan::{Change, Plan};
use crate::broker::Broker;
use crate::model::error::Result;

impl Definitions {
    /// For a server's start. It deletes nothing.
    pub async fn apply(&self, broker: &Broker) -> Result<()> {
        let Plan { changes, steps } = Plan::new(broker, self, false).await?;
        steps.run().await?;
        tracing::info!(changes = changes.len(), "the definitions have been applied");
        Ok(())
    }
}
