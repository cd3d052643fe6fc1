//! The schema registry: schemas with global ids, and subjects that list them as versions.
//!
//! It is part of the catalog. A [`Registry`] changes only by applying a [`RegistryRecord`]. Each
//! request that would change it is first planned against a snapshot, which gives the records.
//! Parsing, comparing and checking are those of a topic's own schemas.

#[cfg(feature = "schemas")]
mod checker;
#[cfg(all(feature = "schemas", feature = "server"))]
mod configuration;
#[cfg(all(feature = "schemas", feature = "server"))]
mod deletion;
#[cfg(all(feature = "schemas", feature = "server"))]
mod error;
mod header;
#[cfg(all(feature = "schemas", feature = "server"))]
mod identity;
#[cfg(feature = "schemas")]
mod known_types;
#[cfg(all(feature = "schemas", feature = "server"))]
mod lookup;
mod record;
#[cfg(all(feature = "schemas", feature = "server"))]
mod registration;
mod settings;
mod shared;
mod state;

pub use self::header::SubjectRule;
pub use self::record::RegistryRecord;
pub use self::shared::SharedRegistry;
pub use self::state::Registry;
#[cfg(all(feature = "schemas", feature = "server"))]
pub use self::{
    deletion::Deletion,
    error::{Reason, RegistryError, RegistryResult},
    lookup::{Scope, Selector},
    record::{Definition, MAX_NUMBER, Reference, SchemaId},
    registration::Placement,
    settings::{GLOBAL, Level, Mode, Settings},
    shared::RegistryChange,
    state::Version,
};

/// The records that carry out a request, and its answer.
#[cfg(all(feature = "schemas", feature = "server"))]
pub type Plan<T> = RegistryResult<(Vec<RegistryRecord>, T)>;
