//! Consumer groups: which message each one gets next, and how its leases end.
//!
//! A message is *open* in a group until that group has settled it. It is *held* while it is leased
//! or being moved. A *run* is several messages of one key that are leased together under one token.
//!
//! | Module | Job |
//! |---|---|
//! | `groups` | `Groups`, which owns every group of a partition and applies their records |
//! | `awake`, `dormant` | the groups that each poll serves, and those that it passes over |
//! | `state` | `GroupState`: one group's ack state, schedule and offers |
//! | `ack_state` | the durable part: what is unsettled, and the leases |
//! | `schedule`, `keys`, `wait_queue`, `lanes`, `paged`, `search`, `requeued` | which message is next |
//! | `lease`, `settle`, `moves` | the commands, which decide and then make records |
//! | `context` | what those commands may reach |
//! | `stats`, `hot_keys` | looking without changing anything |

pub(super) mod ack_state;
mod awake;
pub(super) mod context;
mod counters;
mod delivery_state;
mod dormant;
pub(super) mod groups;
pub(super) mod hot_keys;
pub(super) mod keys;
pub(super) mod lanes;
pub(super) mod lease;
pub(super) mod moves;
pub(super) mod paged;
mod recently_settled;
pub(super) mod requeued;
pub(super) mod schedule;
mod search;
pub(super) mod settle;
pub(super) mod state;
pub(super) mod stats;
pub(super) mod status;
mod tenants;
mod wait_queue;
