//! Dead letters: moving them to their queue or exchange, and taking them out again.
//!
//! | Module | Job |
//! |---|---|
//! | [`mover`] | carries messages between partitions, exactly once, in both directions |
//! | [`route`] | finds where a dead-letter exchange sends a message |
//! | [`redrive`] | the task that replays, forwards or discards what a dead-letter queue holds |
//! | [`holders`] | finds the queue that has a group's dead letters |
//! | [`operations`] | the methods of a `Group` that list, count, replay and discard |

pub(super) mod filter;
mod holders;
mod key_order;
pub(super) mod mover;
pub(super) mod operations;
pub(super) mod redrive;
pub(super) mod route;
pub(super) mod scan;
