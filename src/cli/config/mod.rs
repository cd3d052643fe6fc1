//! Flags, the settings file, and the values that they take.

pub(super) mod flags;
pub(super) mod login;
#[cfg(feature = "cluster")]
pub(super) mod node;
pub(super) mod settings;
pub(super) mod tuning;
pub(super) mod units;
