//! The atomics and locks of the protocols that threads run without a channel between them.
//!
//! They are those of the standard library. In this crate's unit tests they are wrapped, so that the
//! model checker can switch threads at each use. It assumes sequential consistency, so a protocol
//! may depend only on `SeqCst` operations.

#[cfg(test)]
pub mod instrumented;

pub use std::sync::atomic::Ordering::SeqCst;
#[cfg(not(test))]
pub use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, AtomicUsize};
#[cfg(not(test))]
pub use std::sync::{Mutex, OnceLock};

#[cfg(test)]
pub use self::instrumented::{
    AtomicBool, AtomicI64, AtomicU32, AtomicU64, AtomicUsize, Mutex, OnceLock, lock,
};
#[cfg(not(test))]
pub use crate::blocking::lock;
