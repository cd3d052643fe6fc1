//! What must be true of a partition between commands.
//!
//! Debug builds check this, so the tests and the simulator stop where a count first drifts from
//! what it counts.

use super::Partition;
use crate::model::ids::Offset;

impl Partition {
    /// The checks whose cost does not grow with the number of messages.
    pub fn debug_assert_counts(&self) {
        debug_assert!(
            self.committed <= self.end,
            "a message is committed before it is appended"
        );
        debug_assert!(
            self.retained.next_from(self.end).is_none(),
            "a retained offset has not been given out"
        );
        debug_assert!(
            !self.retained.is_empty() || self.retained_bytes == 0,
            "an empty partition counts bytes"
        );
        debug_assert!(
            self.needs_index.len() <= self.retained.len(),
            "a removed message is still to be indexed"
        );
        for group in &self.groups {
            let open = group.ack_state.open.len();
            let (held, _) = group.ack_state.held();
            debug_assert!(
                open <= self.retained.len(),
                "a group has more messages open than are retained"
            );
            debug_assert!(
                held + group.ack_state.waiting() as u64 <= open,
                "a settled message still has a delivery"
            );
        }
    }

    /// The checks that go through every message. A snapshot runs them, so that no drift is stored.
    pub(super) fn debug_assert_indexes(&self) {
        if !cfg!(debug_assertions) {
            return;
        }
        self.debug_assert_counts();
        for group in &self.groups {
            for run in group.ack_state.open.runs_in(Offset::ZERO..Offset::LIMIT) {
                let retained = self.retained.count_in(run.clone());
                assert_eq!(
                    retained,
                    run.end - run.start,
                    "an unsettled message in {run:?} is not retained"
                );
            }
            group.ack_state.assert_indexes();
        }
    }
}
