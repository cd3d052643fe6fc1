//! Messages that were requeued at the back of the queue, so that a message which is requeued again
//! and again cannot starve the others.
//!
//! Each waits behind the messages that had been published when it was requeued. Only a limited
//! number may overtake it, so that a retry does not wait for the whole of a long backlog.

use std::collections::BTreeMap;

use super::schedule::SchedulePosition;
use crate::model::ids::Offset;
use crate::partition::HashMap;

const MAX_OVERTAKES: u64 = 1000;
/// What an entry takes in both maps.
const ENTRY_BYTES: usize = 128;

#[derive(Clone, Copy)]
pub struct Requeued {
    pub offset: Offset,
    pub schedule_position: SchedulePosition,
    /// Messages below this go first.
    behind: Offset,
    /// It goes next once `overtakes` reaches this.
    last_overtake: u64,
}

#[derive(Default)]
pub struct RequeuedQueue {
    /// By their numbers, which give the order in which they came back.
    queue: BTreeMap<u64, Requeued>,
    numbers: HashMap<Offset, u64>,
    arrivals: u64,
    overtakes: u64,
}

impl RequeuedQueue {
    pub fn memory_bytes(&self) -> usize {
        self.queue.len() * ENTRY_BYTES
    }

    pub fn arrivals(&self) -> u64 {
        self.arrivals
    }

    pub fn first(&self) -> Option<Requeued> {
        self.queue.first_key_value().map(|(_, first)| *first)
    }

    pub fn push(&mut self, offset: Offset, schedule_position: SchedulePosition, behind: Offset) {
        self.arrivals += 1;
        self.numbers.insert(offset, self.arrivals);
        self.queue.insert(
            self.arrivals,
            Requeued {
                offset,
                schedule_position,
                behind,
                last_overtake: self.overtakes + MAX_OVERTAKES,
            },
        );
    }

    pub fn remove(&mut self, offset: Offset) {
        if let Some(number) = self.numbers.remove(&offset) {
            self.queue.remove(&number);
        }
    }

    /// Whether the message at `offset` may go before the first requeued one. If so, it is counted.
    pub fn may_overtake(&mut self, offset: Offset) -> bool {
        let may_overtake = self
            .first()
            .is_none_or(|first| offset < first.behind && self.overtakes < first.last_overtake);
        self.overtakes += u64::from(may_overtake);
        may_overtake
    }

    pub fn shrink(&mut self) {
        self.numbers.shrink_to_fit();
    }
}
