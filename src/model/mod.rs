//! Plain types that every layer shares: ids, messages, settings, limits and errors.
//!
//! Nothing here does I/O, and nothing imports from the rest of the crate.

#[cfg(feature = "engine")]
pub mod clock;
#[cfg(feature = "engine")]
pub mod cluster;
pub mod codec;
pub mod config;
pub mod death;
pub mod error;
pub mod exchange;
#[cfg_attr(
    not(feature = "server"),
    allow(dead_code, reason = "the server has the most use for it")
)]
pub mod gather;
pub mod header;
pub mod ids;
pub mod io;
#[cfg(feature = "server")]
pub mod json_schema;
pub mod limits;
pub mod message;
pub mod outcome;
pub mod packed;
pub mod page;
#[cfg(feature = "engine")]
pub mod permission;
#[cfg(feature = "engine")]
pub mod policy;
#[cfg(all(test, feature = "engine"))]
pub mod property;
#[cfg(feature = "engine")]
pub mod rate;
pub mod receipt;
#[cfg(feature = "engine")]
pub mod regex;
#[cfg(feature = "engine")]
pub mod rights;
pub mod routing;
pub mod schema;
pub mod selection;
pub mod stats;
#[cfg(feature = "engine")]
pub mod status;
pub mod stored;
#[cfg(feature = "engine")]
pub mod task;
pub mod time;
pub mod transaction;

/// A number that differs between calls and between processes. It is not fit for a secret.
#[cfg(any(feature = "engine", feature = "client"))]
pub fn random_u64() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}
