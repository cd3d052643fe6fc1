//! The atomics of the engine's lock-free code.

pub use std::sync::atomic::Ordering::SeqCst;
pub use std::sync::atomic::{AtomicI64, AtomicUsize};
