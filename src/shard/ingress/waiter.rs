//! What a producer does between a refusal and its next attempt.
//!
//! It listens for room before it tries again, and only then waits. So room that comes free during
//! an attempt is not missed.

use std::pin::pin;
use std::sync::Arc;

use event_listener::EventListener;
use futures_util::future::select;

use super::admission::{Blocked, Refusal, TopicAdmission};
use super::loan;
use crate::model::config::{Overflow, TopicConfig};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// It waits only for the broker to find out whether there is room.
    Never,
    /// Unless the topic's `overflow` is `reject`.
    ForRoom,
    /// Whatever the topic's `overflow`.
    Always,
}

pub struct RoomWaiter<'a> {
    admission: &'a Arc<TopicAdmission>,
    wait: Wait,
    blocked: Option<Blocked<'a>>,
    room: Option<EventListener>,
    has_reconciled: bool,
}

impl<'a> RoomWaiter<'a> {
    pub fn new(admission: &'a Arc<TopicAdmission>, wait: Wait) -> Self {
        Self {
            admission,
            wait,
            blocked: None,
            room: None,
            has_reconciled: false,
        }
    }

    /// Returns when another attempt may succeed, or fails if the producer is to be refused.
    pub async fn before_retry(
        &mut self,
        refusal: Refusal,
        config: &TopicConfig,
    ) -> Result<(), Refusal> {
        let may_wait = self.may_wait(&refusal, config);
        if !matches!(refusal, Refusal::Final(_)) {
            self.admission.check_open().map_err(Refusal::Final)?;
        }
        match refusal {
            Refusal::Final(_) => return Err(refusal),
            Refusal::NoCredit(need) => return loan::borrow(self.admission, need, self.wait).await,
            Refusal::Backlog(oldest) if may_wait => drop(oldest.outcome().await),
            Refusal::Backlog(_) => return Err(refusal),
            _ if may_wait => self.await_room(&refusal, config).await,
            Refusal::Memory { bytes } => {
                self.admission.ask_for_memory(config, bytes);
                return Err(refusal);
            }
            _ if self.has_reconciled => return Err(refusal),
            _ => {
                let blocked = self.blocked.get_or_insert_with(|| self.admission.block());
                self.admission.reconcile(config, blocked).await;
                self.has_reconciled = true;
            }
        }
        Ok(())
    }

    fn may_wait(&self, refusal: &Refusal, config: &TopicConfig) -> bool {
        match (self.wait, refusal) {
            (Wait::Never, _) => false,
            (Wait::Always, _) | (_, Refusal::Backlog(_)) => true,
            // A checkpoint is about to make room, so the topic is busy and not full.
            (_, Refusal::Memory { .. }) if config.is_durable() => true,
            _ => config.overflow != Overflow::Reject,
        }
    }

    async fn await_room(&mut self, refusal: &Refusal, config: &TopicConfig) {
        let shared = &self.admission.shared;
        match (self.room.take(), refusal) {
            (None, _) => {}
            (Some(room), Refusal::Rate { until }) => {
                select(room, pin!(shared.sleep(*until - shared.now()))).await;
            }
            // The budget wakes only the topics that have asked it to.
            (Some(_), Refusal::Memory { .. }) if self.admission.awaited_memory_bytes() == 0 => {}
            (Some(room), _) => room.await,
        }
        if let Refusal::Memory { bytes } = refusal {
            self.admission.ask_for_memory(config, *bytes);
        }
        let blocked = self.blocked.get_or_insert_with(|| self.admission.block());
        self.room = Some(blocked.listen());
    }
}
