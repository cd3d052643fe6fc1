//! The limit on the work of one check. It counts steps and not time, so a body gets the same answer
//! on a busy machine.

use std::cell::Cell;

use super::fault::{CheckResult, SchemaFault};
use crate::model::limits::MAX_SCHEMA_DEPTH;

/// The most work in checking one body against a schema, or one schema against another.
const MAX_SCHEMA_STEPS: usize = 4_000_000;

/// A step stands for about 10 ns of work, or 8 bytes of memory. This much text can be scanned or
/// compared in one.
pub const BYTES_PER_STEP: usize = 16;

pub struct StepBudget {
    /// `None` once more has been asked for than there was.
    steps_left: Cell<Option<usize>>,
    depth: Cell<usize>,
}

impl StepBudget {
    pub fn new() -> Self {
        Self {
            steps_left: Cell::new(Some(MAX_SCHEMA_STEPS)),
            depth: Cell::new(0),
        }
    }

    /// After one refusal, every later call is refused too.
    #[inline]
    pub fn take(&self, steps: usize) -> bool {
        self.steps_left.update(|left| left?.checked_sub(steps));
        !self.is_spent()
    }

    #[inline]
    pub fn spend(&self, steps: usize) -> CheckResult {
        if self.take(steps) {
            Ok(())
        } else {
            Err(Self::exhausted())
        }
    }

    pub fn is_spent(&self) -> bool {
        self.steps_left.get().is_none()
    }

    pub fn lower_to(&self, steps: usize) {
        self.steps_left.update(|left| Some(left?.min(steps)));
    }

    /// Runs `walk` one level deeper.
    #[inline]
    pub fn nested<T>(&self, walk: impl FnOnce() -> CheckResult<T>) -> CheckResult<T> {
        let depth = self.depth.get();
        if depth == MAX_SCHEMA_DEPTH {
            return Err(Self::too_deep());
        }
        self.depth.set(depth + 1);
        let outcome = walk();
        self.depth.set(depth);
        outcome
    }

    #[cold]
    pub fn exhausted() -> SchemaFault {
        SchemaFault::over_limit(format_args!(
            "checking it exceeds the limit of {MAX_SCHEMA_STEPS} steps"
        ))
    }

    #[cold]
    pub fn too_deep() -> SchemaFault {
        SchemaFault::over_limit(format_args!(
            "it is nested deeper than the limit of {MAX_SCHEMA_DEPTH} levels"
        ))
    }
}
