//! What a workload's task holds: a handle to the running broker, and the [`World`].

use std::ops::Deref;
use std::rc::Rc;

use super::world::World;
use crate::runtime::Host;
use crate::{Broker, Result};

/// The longest wait before a step that failed is tried again.
const RETRY_US: u64 = 50_000;

#[derive(Clone)]
pub struct Client {
    world: Rc<World>,
    pub broker: Broker,
    pub phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// Producers and consumers work while faults are injected.
    Faults,
    /// The last run has no faults. Consumers ack everything, so that the topics become empty.
    Drain,
}

impl Deref for Client {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Client {
    pub fn new(world: Rc<World>, broker: Broker, phase: Phase) -> Self {
        Self {
            world,
            broker,
            phase,
        }
    }

    /// Runs `task` as another client.
    pub fn spawn(&self, task: impl AsyncFnOnce(&Self) + 'static) {
        let client = self.clone();
        self.sim.spawn(Box::pin(async move { task(&client).await }));
    }

    /// Has another client repeat `step` until the run ends.
    pub fn spawn_loop(&self, mut step: impl AsyncFnMut(&Self) -> Result<()> + 'static) {
        self.spawn(async move |client| {
            loop {
                client.retry(&mut step).await;
            }
        });
    }

    /// Repeats `step` for as long as it fails with an allowed error.
    pub async fn retry<T>(&self, mut step: impl AsyncFnMut(&Self) -> Result<T>) -> T {
        loop {
            match self.allowed_errors.check(step(self).await) {
                Some(output) => return output,
                None => self.sim.sleep_up_to(RETRY_US).await,
            }
        }
    }

    /// Waits until `condition` holds three times in a row. It is for a condition that reads two
    /// queues one after the other, and so can miss a message that is moving between them.
    pub async fn wait_until_stable(&self, condition: impl AsyncFn() -> Result<bool>) -> Result<()> {
        let mut streak = 0;
        while streak < 3 {
            self.sim.sleep_up_to(50_000).await;
            streak = if condition().await? { streak + 1 } else { 0 };
        }
        Ok(())
    }
}
