//! Definitions: queues, topics, groups, exchanges, bindings, schemas and policies, as one JSON file.
//!
//! | Module | Job |
//! |---|---|
//! | [`file`] | parses a file, and knows the line of each part |
//! | [`rabbitmq`] | parses a RabbitMQ export |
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
mod rabbitmq;
mod steps;

pub use self::export::{Exported, export};
pub use self::file::Definitions;
pub use self::plan::{Change, Plan};
#[cfg(feature = "cli")]
pub use self::rabbitmq::is_export as is_rabbitmq_export;
use crate::broker::Broker;
use crate::model::error::Result;

impl Definitions {
    /// It deletes nothing. Returns what could not be carried over, which it also logs.
    pub async fn apply(&self, broker: &Broker) -> Result<Vec<String>> {
        let plan = Plan::new(broker, self, false).await?;
        plan.steps.run().await?;
        for skipped in &plan.skipped {
            tracing::warn!("not carried over: {skipped}");
        }
        tracing::info!(
            changes = plan.changes.len(),
            "the definitions have been applied"
        );
        Ok(plan.skipped)
    }

    /// About the memory that it takes to parse a file of this size.
    pub fn parsed_bytes(file_bytes: usize) -> usize {
        3 * file_bytes
    }
}
