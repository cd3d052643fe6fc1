//! A topic's schemas: checking a body against one, and a new version against the earlier ones.
//!
//! Bodies are checked on the publisher's thread, which in a server is a shard. So every walk runs
//! on a budget of steps and of depth, and what would need more is refused. Versions are plain data,
//! which a build without the `schemas` feature keeps whole although it can compile none.

#[cfg(feature = "schemas")]
mod avro;
#[cfg(feature = "schemas")]
mod budget;
mod compatibility;
#[cfg_attr(not(feature = "schemas"), path = "unsupported.rs")]
mod compiled;
#[cfg_attr(
    not(feature = "schemas"),
    allow(dead_code, reason = "the checkers are what find most faults")
)]
mod fault;
#[cfg(feature = "schemas")]
mod file;
#[cfg(all(feature = "schemas", any(feature = "cli", feature = "internals", test)))]
pub mod gathering;
#[cfg(feature = "schemas")]
mod json;
#[cfg(feature = "schemas")]
mod protobuf;
#[cfg_attr(
    not(all(feature = "schemas", feature = "server")),
    allow(
        dead_code,
        reason = "such a build keeps the registry, and does not serve it"
    )
)]
pub mod registry;
#[cfg(all(test, feature = "schemas"))]
mod tests;
mod versions;

pub use versions::{Schemas, Version};
