//! Keeps a delivery queue's state only while there is something in it, so that an idle group stays
//! small.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard};

use super::{NEVER, PartitionSource, State};
use crate::blocking::lock;
use crate::shard::ingress::handle::PartitionHandle;

pub(super) struct LazyQueueState(Mutex<Contents>);

struct Contents {
    handles: Arc<[Arc<PartitionHandle>]>,
    /// Whether every partition has reported since the handles were set.
    have_reported: bool,
    /// Outlives the state, so that no number is given out twice.
    clock: u64,
    state: Option<Box<State>>,
}

/// The state, under its lock.
pub(super) struct Locked<'a>(MutexGuard<'a, Contents>);

impl LazyQueueState {
    pub fn new() -> Self {
        Self(Mutex::new(Contents {
            handles: Arc::default(),
            have_reported: false,
            clock: 0,
            state: None,
        }))
    }

    #[inline]
    pub fn lock(&self) -> Locked<'_> {
        let mut contents = lock(&self.0);
        if contents.state.is_none() {
            contents.unpack();
        }
        Locked(contents)
    }

    /// `None` while it is stowed, which is when it is open and empty and has the default settings.
    pub fn lock_if_in_use(&self) -> Option<Locked<'_>> {
        Some(lock(&self.0))
            .filter(|contents| contents.state.is_some())
            .map(Locked)
    }

    /// Takes on any partitions that are new. Until its next poll, nothing is known of what one
    /// holds.
    pub fn set_handles(&self, handles: &Arc<[Arc<PartitionHandle>]>) {
        let mut contents = lock(&self.0);
        (contents.handles, contents.have_reported) = (handles.clone(), false);
        if let Some(State { sources, .. }) = contents.state.as_deref_mut() {
            sources.extend(
                handles[sources.len()..]
                    .iter()
                    .map(|handle| PartitionSource::new(handle.clone(), 0)),
            );
        }
    }
}

impl Contents {
    #[cold]
    fn unpack(&mut self) {
        let working_since = if self.have_reported { NEVER } else { 0 };
        let sources = self
            .handles
            .iter()
            .map(|handle| PartitionSource::new(handle.clone(), working_since))
            .collect();
        self.state = Some(Box::new(State {
            sources,
            clock: self.clock,
            ..State::default()
        }));
    }
}

impl Locked<'_> {
    pub fn release_if_idle(mut self) {
        if let Some(state) = self.0.state.take_if(|state| state.is_idle()) {
            (self.0.clock, self.0.have_reported) = (state.clock, true);
        }
    }
}

impl State {
    fn is_idle(&self) -> bool {
        let is_at_rest = |it: &PartitionSource| (it.rung_at, it.working_since) == (NEVER, NEVER);
        let has_settings =
            self.limits.is_some() || self.is_at_most_once || self.is_closed || self.fault.is_some();
        self.offers + self.held + self.waiting() + self.requests.len() + self.in_line.len() == 0
            && !has_settings
            && self.sources.iter().all(is_at_rest)
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        self.0
            .state
            .as_deref()
            .expect("it was unpacked when it was locked")
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        self.0
            .state
            .as_deref_mut()
            .expect("it was unpacked when it was locked")
    }
}
