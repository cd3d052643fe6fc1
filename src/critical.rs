//! Tells a panic that may have left shared state half changed from one that has not.
//!
//! A connection's task calls into the engine, so a panic in that task may come from either. Code
//! that changes state which outlives the task does so inside a [`CriticalSection`], and every mutex
//! guard has one. Whoever catches a panic asks whether it unwound through such a section.

use std::cell::Cell;
use std::thread::panicking;

thread_local!(static IS_INTERRUPTED: Cell<bool> = const { Cell::new(false) });

/// Lasts until it is dropped. It must not be held across an await.
#[must_use]
pub struct CriticalSection {
    /// A destructor may enter a section, and complete it, while another panic unwinds.
    was_panicking: bool,
}

impl CriticalSection {
    #[inline]
    pub fn enter() -> Self {
        Self {
            was_panicking: panicking(),
        }
    }

    /// Whether a panic on this thread has ever unwound through a section.
    #[cfg(feature = "server")]
    pub fn was_interrupted() -> bool {
        IS_INTERRUPTED.get()
    }
}

impl Drop for CriticalSection {
    #[inline]
    fn drop(&mut self) {
        if panicking() && !self.was_panicking {
            IS_INTERRUPTED.set(true);
        }
    }
}
