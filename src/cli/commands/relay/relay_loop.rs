//! The relay's loop: take the lock, read, publish, delete and wait. It reconnects when a database
//! session ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use super::failure::{RelayError, RelayResult};
use super::outbox::{Location, Outbox};
use super::publisher::{Outcomes, Publisher};
use super::row;
use crate::cli::output::{counted, escaped};
use crate::{Error, ErrorKind, Result};

/// How often a wait checks the stop flag and late confirms.
const TICK: Duration = Duration::from_millis(50);
const LOCK_RETRY: Duration = Duration::from_millis(250);
const SLOWEST_RECONNECT: Duration = Duration::from_secs(5);
/// The most rejected rows of one batch that are logged. The table records every error.
const LOGGED_REFUSALS: usize = 10;

pub struct RelayLoop {
    location: Location,
    publisher: Publisher,
    poll: Duration,
    is_stopping: Arc<AtomicBool>,
    published: u64,
    reconnect_pause: Duration,
}

impl RelayLoop {
    pub fn new(
        location: Location,
        publisher: Publisher,
        poll: Duration,
        is_stopping: Arc<AtomicBool>,
    ) -> Self {
        Self {
            location,
            publisher,
            poll,
            is_stopping,
            published: 0,
            reconnect_pause: TICK,
        }
    }

    /// Runs until it is stopped or finds the database misconfigured. Returns how many rows it has
    /// published.
    pub fn run(mut self, outbox: Outbox) -> Result<u64> {
        let mut session = Ok(outbox);
        loop {
            session = session.and_then(|mut outbox| self.work(&mut outbox).map(|()| outbox));
            let Err(failure) = &session else { break };
            if self.is_stopping() || matches!(failure, RelayError::Misconfigured(_)) {
                break;
            }
            tracing::warn!("{}; connecting again", self.location.explain(failure));
            self.sleep(self.reconnect_pause);
            self.reconnect_pause = SLOWEST_RECONNECT.min(self.reconnect_pause * 2);
            session = self.location.open();
        }
        self.finish(session)
    }

    /// Returns `Ok` only when the relay is stopped.
    fn work(&mut self, outbox: &mut Outbox) -> RelayResult<()> {
        self.wait_for_lock(outbox)?;
        while !self.is_stopping() {
            self.catch_up(outbox)?;
            let mut queues =
                row::into_key_queues(outbox.read(&self.publisher.outcomes.waiting_topics())?);
            if queues.is_empty() {
                self.wait_for_work(outbox)?;
            }
            while !queues.is_empty() && !self.is_stopping() {
                outbox.check_lock()?;
                queues = self.publisher.publish_round(queues);
                self.published += record(&mut self.publisher.outcomes, outbox)?;
            }
            self.reconnect_pause = TICK;
        }
        Ok(())
    }

    fn wait_for_lock(&mut self, outbox: &mut Outbox) -> RelayResult<()> {
        let mut is_standing_by = false;
        while !self.is_stopping() {
            // Record the previous session's results without waiting for the lock. Otherwise the
            // lock's holder would send those rows again.
            self.catch_up(outbox)?;
            if outbox.try_lock()? {
                tracing::info!("relaying {}", self.location);
                break;
            }
            if !std::mem::replace(&mut is_standing_by, true) {
                tracing::info!("standing by: another relay is active on {}", self.location);
            }
            self.sleep(LOCK_RETRY);
        }
        Ok(())
    }

    fn catch_up(&mut self, outbox: &mut Outbox) -> RelayResult<()> {
        self.publisher.outcomes.catch_up();
        record(&mut self.publisher.outcomes, outbox).map(|deleted| self.published += deleted)
    }

    /// Returns after `poll` at the latest, since a NOTIFY can be lost and a held row comes due
    /// without one.
    fn wait_for_work(&mut self, outbox: &mut Outbox) -> RelayResult<()> {
        let started = Instant::now();
        while let Some(left) = self.poll.checked_sub(started.elapsed()) {
            if outbox.wait_for_rows(left.min(TICK))?
                || self.publisher.outcomes.catch_up()
                || self.is_stopping()
            {
                break;
            }
        }
        Ok(())
    }

    fn finish(self, session: RelayResult<Outbox>) -> Result<u64> {
        let misconfiguration = match &session {
            Err(failure @ RelayError::Misconfigured(_)) => Some(self.location.explain(failure)),
            _ => None,
        };
        let (mut outcomes, unconfirmed) = self.publisher.close();
        let mut attempt =
            |outbox: RelayResult<Outbox>| record(&mut outcomes, &mut outbox.ok()?).ok();
        // The session may have timed out while the last confirms were waited for.
        let deleted = attempt(session)
            .or_else(|| attempt(self.location.open()))
            .unwrap_or(0);
        let in_doubt = unconfirmed + outcomes.confirmed.len();
        if in_doubt == 0 {
            return misconfiguration.map_or(Ok(self.published + deleted), Err);
        }
        let rows = counted(in_doubt as u64, "row");
        let advice =
            "start a relay within the topics' dedupe window so that no row is stored twice";
        let message = format!("stopped with {rows} sent and not deleted; {advice}");
        match misconfiguration {
            Some(error) => {
                tracing::warn!("{message}");
                Err(error)
            }
            None => Err(Error::new(ErrorKind::Unreachable, message)),
        }
    }

    fn sleep(&self, duration: Duration) {
        let started = Instant::now();
        while started.elapsed() < duration && !self.is_stopping() {
            thread::sleep(TICK);
        }
    }

    fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }
}

/// Records results in the table, and returns how many rows are done. Results that could not be
/// recorded are kept.
fn record(
    Outcomes {
        confirmed, refused, ..
    }: &mut Outcomes,
    outbox: &mut Outbox,
) -> RelayResult<u64> {
    if !refused.is_empty() {
        outbox.hold(refused)?;
        for (row, reason) in refused.iter().take(LOGGED_REFUSALS) {
            tracing::warn!(
                "row {} is held, which also blocks later rows with its key: {}",
                row.id,
                escaped(reason, &[])
            );
        }
        if let unlogged @ 1.. = refused.len().saturating_sub(LOGGED_REFUSALS) {
            tracing::warn!("{unlogged} more rows are held; see the table's error column");
        }
        refused.clear();
    }
    if !confirmed.is_empty() {
        outbox.delete(confirmed)?;
    }
    Ok(confirmed.drain(..).count() as u64)
}
