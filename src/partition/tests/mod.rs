//! The state machine on virtual time.
//!
//! `walk` runs random operations on a partition and on `model`, which says what the contract
//! allows. `rig` replaces the shard and its disk. `backlog` counts the work that deep backlogs
//! cause. `cases`, `compaction` and `times` test single behaviours.

mod backlog;
mod cases;
mod compaction;
mod keyed_backlog;
mod model;
mod paging;
mod rig;
mod times;
mod walk;
