//! The steps of log compaction. `compaction` explains them.

use crate::model::config::Retention;
use crate::model::error::Result;
use crate::model::ids::Offset;
use crate::model::time::Time;
use crate::partition::compaction::StepInput;
use crate::partition::{Block, Partition, Record, Round, Stall};

impl Partition {
    /// See `Compaction::schedule`.
    #[inline]
    pub fn schedule_compaction(&mut self, now: Time) -> Result<(), Time> {
        if self.log.retention() != Retention::Compacted || self.log.end() == Offset::ZERO {
            return Err(Time::NEVER);
        }
        (self.extras.compaction).schedule(&self.log, &self.groups, &self.settings, now)
    }

    pub fn begin_compaction(&self, now: Time) -> Round {
        (self.extras.compaction).begin_round(&self.log, &self.settings, now)
    }

    /// Does one step of a round, whose keys may take `limit_bytes`. It reads from `loaded` what is
    /// not in memory. Returns whether there is more to do.
    pub fn compact(
        &mut self,
        round: &mut Round,
        loaded: &[Block],
        limit_bytes: usize,
        now: Time,
    ) -> Result<bool, Stall> {
        if self.log.retention() != Retention::Compacted {
            return Ok(false);
        }
        let record = round.step(&StepInput {
            log: &self.log,
            groups: &self.groups,
            settings: &self.settings,
            loaded,
            limit_bytes,
            now,
        })?;
        let has_more = matches!(record, Record::Compact { .. });
        if !has_more {
            self.extras.compaction.note_finished(round);
        }
        if !matches!(&record, Record::Compact { offsets, .. } if offsets.is_empty()) {
            self.record(record, now);
        }
        Ok(has_more)
    }

    /// For a round that has finished, or has been given up.
    pub fn end_compaction(&mut self, now: Time) {
        self.extras.compaction.end_round(now);
    }
}
