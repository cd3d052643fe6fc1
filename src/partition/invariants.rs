//! What must be true of a partition between commands.
//!
//! The simulator and the model tests check this, so they stop where a count first drifts from what
//! it counts. A real broker does not: the state that it reads from a damaged file need not hold to
//! it, and must cause no panic.

use super::Partition;
use crate::model::ids::Offset;

impl Partition {
    /// The checks whose cost does not grow with the number of messages.
    fn assert_counts(&self) {
        assert!(
            self.committed <= self.end,
            "a message is committed before it is appended"
        );
        assert!(
            self.retained.next_from(self.end).is_none(),
            "a retained offset has not been given out"
        );
        assert!(
            !self.retained.is_empty() || self.retained_bytes == 0,
            "an empty partition counts bytes"
        );
        assert!(
            self.needs_index.len() <= self.retained.len(),
            "a removed message is still to be indexed"
        );
        for group in &self.groups {
            let open = group.ack_state.open.len();
            let (held, _) = group.ack_state.held();
            assert!(
                open <= self.retained.len(),
                "a group has more messages open than are retained"
            );
            assert!(
                held + group.ack_state.waiting() as u64 <= open,
                "a settled message still has a delivery"
            );
        }
    }

    /// Those, and the checks that go through every message.
    pub fn assert_indexes(&self) {
        self.assert_counts();
        self.ring.assert_invariants();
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
