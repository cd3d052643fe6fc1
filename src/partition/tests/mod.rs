//! The state machine on virtual time.
//!
//! `walk` runs random operations on a partition and on `model`, which says what the contract
//! allows. `rig` stands in for the shard and its disk. `backlog` counts the work that deep backlogs
//! cause, and `cases` pins single behaviours.

mod backlog;
mod cases;
mod model;
mod rig;
mod times;
mod walk;
