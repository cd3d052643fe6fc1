//! What a server's connections must know of each other: who consumes from which queue, and who
//! waits for replies.
//!
//! It ends with those connections, so none of it is stored.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use event_listener::Event;

use super::arguments::Traits;
use crate::blocking::lock;
use crate::broker::Topic;
use crate::model::ids::TopicId;
use crate::model::time::Time;
use crate::server::amqp::fault::{Code, Outcome};
use crate::server::amqp::publish::replies::ReplyAddresses;

#[derive(Default)]
pub struct Registry {
    pub(in crate::server::amqp) is_routing_delayed: std::sync::atomic::AtomicBool,
    queues: Mutex<HashMap<TopicId, Usage>>,
    pub(in crate::server::amqp) replies: ReplyAddresses,
}

#[derive(Default)]
struct Usage {
    /// Oldest first.
    places: Vec<Arc<Place>>,
    is_exclusive: bool,
    /// Kept for a queue that expires.
    used_at: Option<Time>,
    watcher: Option<Arc<Place>>,
    /// It is about to be deleted for want of use, so it takes no consumer.
    is_doomed: bool,
}

/// A consumer's place at its queue.
#[derive(Default)]
pub struct Place {
    is_active: AtomicBool,
    is_alone: AtomicBool,
    is_gone: AtomicBool,
    changed: Event,
}

impl Place {
    pub fn is_alone(&self) -> bool {
        self.is_alone.load(SeqCst)
    }

    pub async fn activated(&self) {
        self.until(&self.is_active).await;
    }

    pub async fn queue_deleted(&self) {
        self.until(&self.is_gone).await;
    }

    async fn until(&self, flag: &AtomicBool) {
        while let (changed, false) = (self.changed.listen(), flag.load(SeqCst)) {
            changed.await;
        }
    }

    fn raise(&self, flag: &AtomicBool) {
        flag.store(true, SeqCst);
        self.changed.notify(usize::MAX);
    }
}

impl Usage {
    fn tell_first(&self, is_single_active: bool) {
        if let Some(first) = self.places.first() {
            first
                .is_alone
                .store(is_single_active || self.places.len() == 1, SeqCst);
            first.raise(&first.is_active);
        }
    }
}

impl Registry {
    pub(in crate::server::amqp) fn join(
        &self,
        queue: &Topic,
        is_exclusive: bool,
    ) -> Outcome<Arc<Place>> {
        let (mut queues, is_single_active) =
            (lock(&self.queues), Traits::of(queue).is_single_active());
        let usage = queues.entry(queue.id()).or_default();
        if usage.is_doomed {
            return Err(
                Code::NotFound.because(format!("there is no queue named {:?}", queue.name()))
            );
        }
        if !usage.places.is_empty() && (is_exclusive || usage.is_exclusive) {
            return Err(Code::AccessRefused
                .because(format!("queue '{}' is in exclusive use", queue.name())));
        }
        let place = Arc::new(Place {
            is_active: (!is_single_active).into(),
            ..Place::default()
        });
        usage.is_exclusive = is_exclusive;
        usage.places.push(place.clone());
        usage.tell_first(is_single_active);
        Ok(place)
    }

    /// Returns whether the queue is now to be deleted.
    pub(in crate::server::amqp) fn leave(
        &self,
        queue: &Topic,
        place: &Arc<Place>,
        now: Time,
    ) -> bool {
        let (mut queues, traits) = (lock(&self.queues), Traits::of(queue));
        let Some(usage) = queues.get_mut(&queue.id()) else {
            return false;
        };
        usage.places.retain(|other| !Arc::ptr_eq(other, place));
        usage.tell_first(traits.is_single_active());
        usage.used_at = usage.used_at.map(|_| now);
        usage.is_doomed = usage.places.is_empty() && traits.is_auto_delete();
        let is_doomed = usage.is_doomed;
        if usage.places.is_empty() && usage.used_at.is_none() && !is_doomed {
            queues.remove(&queue.id());
        }
        is_doomed
    }

    /// Notes a use of the queue. Returns how many consumers it has, or `None` if it is about to be
    /// deleted.
    pub(in crate::server::amqp) fn touch(&self, queue: &Topic, now: Time) -> Option<usize> {
        let mut queues = lock(&self.queues);
        let Some(usage) = queues.get_mut(&queue.id()) else {
            return Some(0);
        };
        usage.used_at = usage.used_at.map(|_| now);
        (!usage.is_doomed).then_some(usage.places.len())
    }

    /// Starts to note a queue's uses, unless that has begun already.
    pub(in crate::server::amqp) fn watch(&self, queue: &Topic, now: Time) -> Option<Arc<Place>> {
        let mut queues = lock(&self.queues);
        let usage = queues.entry(queue.id()).or_default();
        usage
            .used_at
            .replace(now)
            .is_none()
            .then(|| usage.watcher.insert(Arc::default()).clone())
    }

    /// When a watched queue may next expire. If that has passed, it is now to be deleted. `None` if
    /// it has been.
    pub(in crate::server::amqp) fn expiry(
        &self,
        queue: &Topic,
        idle_ms: u64,
        now: Time,
    ) -> Option<Time> {
        let mut queues = lock(&self.queues);
        let usage = queues.get_mut(&queue.id())?;
        let expiry = if usage.places.is_empty() {
            usage.used_at?
        } else {
            now
        }
        .plus_ms(idle_ms);
        usage.is_doomed |= expiry <= now;
        Some(expiry)
    }

    /// Cancels the consumers of a queue that has been deleted.
    pub(in crate::server::amqp) fn forget(&self, queue: &Topic) {
        let usage = lock(&self.queues).remove(&queue.id());
        usage
            .iter()
            .flat_map(|usage| usage.places.iter().chain(&usage.watcher))
            .for_each(|place| place.raise(&place.is_gone));
    }
}
