//! Access to private code, for this repository's benchmarks and fuzz targets. None of it is a
//! stable interface.

#[cfg(feature = "server")]
pub mod amqp;
pub mod fuzz;
#[cfg(feature = "server")]
pub mod kafka;
#[cfg(feature = "cluster")]
pub mod peer;
#[cfg(all(feature = "schemas", feature = "server"))]
pub mod registry;
#[cfg(feature = "internals")]
pub mod routing;
#[cfg(feature = "schemas")]
pub mod schema;
#[cfg(feature = "server")]
pub mod sqs;
#[cfg(feature = "internals")]
pub mod steps;
#[cfg(feature = "client")]
pub mod wire;

/// The load generator behind `tolva bench`.
#[cfg(all(feature = "cli", feature = "internals"))]
pub mod load {
    pub use crate::bench::{
        BenchTarget, Load, Pending, Percentiles, Report, queues, remote_queues, run,
    };
}
