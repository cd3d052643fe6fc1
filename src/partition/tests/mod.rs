//! The state machine on virtual time.
//!
//! `rig` stands in for the shard and its disk. `backlog` counts the work that deep backlogs cause, and `cases` pins
//! single behaviours.

mod backlog;
mod cases;
mod rig;
