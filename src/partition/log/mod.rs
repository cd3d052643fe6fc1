//! The messages of a partition: storing, finding and removing them. Nothing here knows of groups.
//!
//! | Module | Job |
//! |---|---|
//! | `messages` | `MessageLog`, which owns the next four rows |
//! | `block`, `tail`, `cache`, `resident` | the messages that are in memory |
//! | `time_index` | search by time |
//! | `extent_index`, `extent`, `due_times` | where the delayed and ranked messages are |
//! | `delay_index` | the order in which `dropOldest` drops delayed messages |
//! | `read` | reading by offset, with no lease |
//! | `positions` | where such readers have said that they will continue from |
//! | `duplicates`, `dedupe`, `sequences` | recognising a message that was published before |

pub(super) mod block;
mod cache;
pub(super) mod dedupe;
pub(super) mod delay_index;
mod due_times;
pub(super) mod duplicates;
pub(super) mod extent;
pub(super) mod extent_index;
pub(super) mod messages;
pub(super) mod moved;
pub(super) mod positions;
pub(super) mod read;
pub(super) mod resident;
pub(super) mod sequences;
mod tail;
pub(super) mod time_index;
