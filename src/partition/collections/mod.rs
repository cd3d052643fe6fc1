//! Compact containers that know nothing of messages.

pub(super) mod lazy;
pub(super) mod offset_set;
pub(super) mod sorted_set;
