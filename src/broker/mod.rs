//! The handles that programs and front ends hold: broker, topics, queues, groups, producers and
//! consumers.
//!
//! Each operation is written once, as an async function that runs on any executor. Its blocking
//! form parks the calling thread on that same function.

mod access;
mod admin;
mod catalog;
mod dead_letter;
mod directory;
mod handles;
#[cfg(feature = "server")]
mod log;
#[cfg(feature = "server")]
mod positions;
mod publish;
#[cfg(all(feature = "schemas", feature = "server"))]
pub(crate) mod registry;
mod startup;
#[cfg(feature = "server")]
pub(crate) mod subscription;
pub(crate) mod tasks;
pub(crate) mod transactions;

#[cfg(feature = "server")]
pub(crate) use self::admin::all_stats::{GroupReading, StatsScope, TopicReading, collect_stats};
pub use self::admin::backup::Backup;
#[cfg(feature = "server")]
pub(crate) use self::admin::dry_run::{DryRun, OwnSettings};
#[cfg(feature = "server")]
pub(crate) use self::admin::messages::BoundedFilter;
#[cfg(feature = "server")]
pub(crate) use self::admin::preview::Preview;
pub use self::admin::restore::restore;
#[cfg(feature = "cli")]
pub(crate) use self::admin::restore::restore_with_omissions;
#[cfg(feature = "server")]
pub(crate) use self::admin::stats::collect_latencies;
pub(crate) use self::catalog::{CatalogLog, FileWork};
#[cfg(feature = "server")]
pub(crate) use self::catalog::{Declaration, Edit};
#[cfg(feature = "server")]
pub(crate) use self::dead_letter::redrive::{Redrive, RedriveAction, RedriveEnd, RedriveProgress};
pub use self::handles::broker::Broker;
pub use self::handles::confirm::Confirm;
pub use self::handles::consumer::Consumer;
pub use self::handles::delivery::Delivery;
pub use self::handles::exchange::Exchange;
pub use self::handles::group::Group;
pub use self::handles::producer::Producer;
pub use self::handles::queue::Queue;
pub use self::handles::topic::Topic;
pub use self::handles::transactional_producer::TransactionalProducer;
#[cfg(feature = "server")]
pub(crate) use self::publish::packed_batch::PackedBatch;
pub(crate) use self::publish::route::Route;
pub use self::publish::route::RoutedConfirm;
#[cfg(any(feature = "server", test))]
pub(crate) use self::publish::whole_batch::LogBatch;
#[cfg(test)]
pub use self::startup::boot::start;
pub(crate) use self::startup::boot::start_detached;
pub use self::startup::builder::BrokerBuilder;
pub(crate) use self::startup::standby::{RecoveredNode, Standby, Takeover};
pub use self::startup::tuning::CoreTuning;
#[cfg(feature = "cli")]
pub(crate) use self::startup::{builder::Layout, tuning::overhead_bytes};
use crate::model::error::{Error, ErrorKind};

/// Holds the broker's own topics. No client can name it, since no name has a control character.
pub(crate) const INTERNAL_NAMESPACE: &str = "\0";
/// The topics there that hold transaction records. Each is created by its first transaction.
#[cfg(feature = "cli")]
pub(crate) const COORDINATOR_TOPICS: [&str; 2] = [
    transactions::coordinator::TOPIC,
    transactions::producers::TOPIC,
];

fn missing(what: &str, name: &str) -> Error {
    Error::new(
        ErrorKind::NotFound,
        format!("there is no {what} named {name:?}"),
    )
}
