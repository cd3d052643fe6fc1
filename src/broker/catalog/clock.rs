//! Watching the wall clock: logging its steps, keeping the conclusions in the catalog, and passing
//! them to the shards.

use std::sync::Arc;
use std::time::Duration;

use crate::model::clock::{ClockState, EXPIRY_PAUSE};
use crate::model::error::Result;
use crate::model::time::{ClockReading, Time};
use crate::shard::{LoggedTimes, Shared};
use crate::storage::CatalogRecord;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// An idle broker records the time this often, so that the next start does not take its idleness
/// for a leap.
const RECORD_INTERVAL: Duration = Duration::from_secs(600);

pub struct ClockWatcher {
    state: ClockState,
    /// The reading that the catalog has.
    recorded: ClockReading,
}

/// What a look at the wall clock calls for.
#[derive(Default)]
pub struct ClockCheck {
    pub must_record: bool,
    pub has_aging_changed: bool,
}

impl ClockWatcher {
    /// Starts the broker's time where the catalog and the partitions left it. A cluster's new
    /// primary may know the time that the last one's would have `reached` by now. It then needs no
    /// wall clock to measure the gap.
    pub async fn start(
        shared: &Arc<Shared>,
        mut state: ClockState,
        logged: Vec<LoggedTimes>,
        reached: Option<Time>,
    ) -> Result<Self> {
        let last_step = logged
            .iter()
            .map(|times| times.last_step)
            .max_by_key(|step| step.time)
            .unwrap_or_default();
        // The catalog may have missed the last step before a crash.
        if last_step.time > state.latest().time {
            state.observe(last_step);
        }
        let last_record = logged
            .iter()
            .map(|times| times.last_record)
            .max()
            .unwrap_or_default();
        state.observe(ClockReading {
            time: last_record,
            ..state.latest()
        });
        let offset_before = state.latest().wall_offset;
        match reached {
            None => state.start(shared.clock.wall_time()),
            Some(time) => state.observe(ClockReading {
                time: time.max(state.latest().time + Duration::from_micros(1)),
                ..state.latest()
            }),
        }
        shared.clock.start(state.latest());

        let watcher = Self {
            recorded: state.latest(),
            state,
        };
        watcher.log_step(watcher.recorded.wall_offset.step_since(offset_before), true);
        watcher.update_shards(shared).await?;
        Ok(watcher)
    }

    pub fn record(&self) -> CatalogRecord {
        CatalogRecord::Clock(self.state.clone())
    }

    pub fn next_check(&self) -> Time {
        self.state.latest().time + CHECK_INTERVAL
    }

    fn log_step(&self, step_us: i64, is_news: bool) {
        if let Some(leap) = self.state.leap().filter(|_| is_news) {
            tracing::warn!(
                days = leap.as_secs() / 86_400,
                pause_minutes = EXPIRY_PAUSE.as_secs() / 60,
                "the wall clock has jumped forward, so expiry and age-based retention are paused. \
                 If the clock is wrong, correct it or stop the broker before the pause ends"
            );
        } else if step_us != 0 {
            tracing::info!(
                step_ms = step_us / 1000,
                "the wall clock has been adjusted; the durations of leases and delays are not \
                 affected"
            );
        }
    }

    pub async fn update_shards(&self, shared: &Arc<Shared>) -> Result<()> {
        let aging = self.state.aging();
        let updating = shared.run_on_all(async move |shard| {
            shard.set_aging(aging);
            Ok(())
        });
        updating.await?;
        shared.clock.set_leap(self.state.leap());
        Ok(())
    }

    /// Reads the wall clock, and logs any step that it has made.
    pub fn check(&mut self, shared: &Shared) -> ClockCheck {
        let before = self.state.clone();
        let reading = shared.clock.reading();
        self.state.observe(reading);
        if shared.is_stopping() {
            return ClockCheck::default();
        }

        let step_us = reading.wall_offset.step_since(before.latest().wall_offset);
        self.log_step(step_us, before.leap().is_none());
        if before.leap().is_some() && self.state.leap().is_none() {
            tracing::info!(
                "the pause that followed the wall clock's jump has ended, and messages expire again"
            );
        }
        let has_aging_changed = before.aging() != self.state.aging();
        // During a pause the next start may find the clock set back, and then knows only the time
        // that is recorded.
        let is_due =
            self.state.leap().is_some() || reading.time >= self.recorded.time + RECORD_INTERVAL;
        let has_stepped = reading.wall_offset != self.recorded.wall_offset;
        ClockCheck {
            must_record: has_aging_changed || is_due || has_stepped,
            has_aging_changed,
        }
    }

    /// If the record could not be stored, the next check asks for it again.
    pub fn note_recorded(&mut self, is_stored: bool) {
        if is_stored {
            self.recorded = self.state.latest();
        } else {
            self.recorded.time = Time::ZERO;
        }
    }
}
