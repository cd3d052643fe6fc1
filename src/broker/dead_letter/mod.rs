//! Dead letters: moving them to their queue or exchange, and replaying them.

pub(super) mod mover;
pub(super) mod operations;
pub(super) mod route;
