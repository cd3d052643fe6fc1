//! The embedded producer.

use std::borrow::Borrow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::confirm::Confirm;
use crate::blocking::block_on;
use crate::broker::Topic;
use crate::broker::directory::TopicState;
use crate::broker::publish::admission;
use crate::critical::CriticalSection;
use crate::handle_methods::producer_methods;
#[cfg(doc)]
use crate::model::error::ErrorKind;
use crate::model::error::Result;
use crate::model::message::Message;
use crate::model::rights::Right;
use crate::model::routing;
use crate::model::stored::Published;
use crate::shard::{PartitionHandle, Refusal, Wait};

/// Publishes to one topic or queue.
///
/// A `send` returns as soon as the message is admitted, and gives a [`Confirm`] to wait on later.
/// Consecutive sends share one write and one sync. A `publish` sends and then waits for the
/// confirm. Messages that one thread sends to one partition are stored in that order. Each call
/// takes a [`Message`] or a reference to one.
#[derive(Clone, Debug)]
pub struct Producer {
    topic: Topic,
    next_partition: Arc<AtomicU32>,
}

// `send_timeout`, and `publish` in all its forms.
producer_methods!();

impl Producer {
    pub(in crate::broker) fn new(topic: Topic) -> Self {
        let next_partition = match topic.state() {
            state if state.handles.len() == 1 => 0,
            state => state
                .admission()
                .next_partition()
                .fetch_add(1, Ordering::Relaxed),
        };
        Self {
            topic,
            next_partition: Arc::new(next_partition.into()),
        }
    }

    /// Admits a message, waiting for room if the topic's `overflow` says so.
    #[inline]
    pub fn send(&self, message: impl Borrow<Message>) -> Result<Confirm<Published>> {
        let message = message.borrow();
        self.admit_now(message)
            .or_else(|_| block_on(self.admit(message, Wait::ForRoom)))
    }

    /// Admits a message, or fails with [`ErrorKind::Full`] or [`ErrorKind::RateLimited`] if it
    /// would have to wait.
    pub fn try_send(&self, message: impl Borrow<Message>) -> Result<Confirm<Published>> {
        block_on(self.try_send_async(message))
    }

    /// The async form of [`send`](Self::send). If it is cancelled, the message has not been
    /// admitted.
    pub async fn send_async(&self, message: impl Borrow<Message>) -> Result<Confirm<Published>> {
        self.admit(message.borrow(), Wait::ForRoom).await
    }

    /// The async form of [`try_send`](Self::try_send). It waits only if the topic is full, to check
    /// whether the message is a duplicate.
    pub async fn try_send_async(
        &self,
        message: impl Borrow<Message>,
    ) -> Result<Confirm<Published>> {
        self.admit(message.borrow(), Wait::Never).await
    }

    /// Checks that the topic would accept `message` if it had room. Use it to validate a whole
    /// batch before sending any of it.
    pub fn check(&self, message: &Message) -> Result<()> {
        self.topic.require(Right::Publish)?;
        let state = self.topic.state();
        routing::partition_for(message, state.handles.len() as u32, &AtomicU32::new(0))?;
        let packing = state.pack(message)?;
        admission::check_budget(state.admission(), packing.packed_bytes())?;
        admission::check_capacity(
            &state.record.config,
            state.admission(),
            packing.packed_bytes(),
        )
    }

    #[cfg(feature = "server")]
    pub(crate) fn topic(&self) -> &Topic {
        &self.topic
    }

    fn handle_for<'a>(
        &self,
        state: &'a TopicState,
        message: &Message,
    ) -> Result<&'a Arc<PartitionHandle>> {
        Ok(&state.handles[routing::partition_for(
            message,
            state.handles.len() as u32,
            &self.next_partition,
        )? as usize])
    }

    #[inline]
    pub(crate) fn admit_now(&self, message: &Message) -> Result<Confirm<Published>, Refusal> {
        self.topic.require(Right::Publish).map_err(Refusal::Final)?;
        let state = self.topic.state();
        let config = &*state.record.config;
        let handle = self.handle_for(&state, message).map_err(Refusal::Final)?;
        let admission = handle.admission();
        let packing = state.pack(message).map_err(Refusal::Final)?;
        let _section = CriticalSection::enter();
        let reserved = admission::reserve(config, admission, packing.packed_bytes())?;
        handle
            .post(&packing, reserved)
            .map(Confirm::new)
            .inspect_err(|_| admission.unreserve(reserved))
    }

    async fn admit(&self, message: &Message, wait: Wait) -> Result<Confirm<Published>> {
        let refusal = match self.admit_now(message) {
            Ok(confirm) => return Ok(confirm),
            Err(refusal) => refusal,
        };
        if admission::may_be_duplicate(&self.topic, &refusal)?
            && let Some(repeat) = self.find_duplicate(message).await?
        {
            return Ok(repeat);
        }
        admission::wait_for_capacity(&self.topic, refusal, wait, || self.admit_now(message)).await
    }

    /// If `message` is a duplicate of a stored one, returns its confirm.
    pub(crate) async fn find_duplicate(
        &self,
        message: &Message,
    ) -> Result<Option<Confirm<Published>>> {
        self.topic.require(Right::Publish)?;
        let Some(options) = message
            .options
            .as_ref()
            .filter(|it| it.dedupe_key.is_some() || it.sequence.is_some())
        else {
            return Ok(None);
        };
        let state = self.topic.state_owned();
        admission::find_duplicate(
            self.handle_for(&state, message)?,
            options.dedupe_key.clone(),
            options.sequence,
        )
        .await
    }
}

#[cfg(test)]
mod tests {
    use crate::{Broker, Message, TopicConfig};

    #[test]
    fn producers_of_one_message_each_spread_over_the_partitions() {
        let topic = Broker::builder()
            .open()
            .unwrap()
            .topic("t", TopicConfig::default().partitions(3))
            .unwrap();
        let partitions = [(); 4].map(|()| {
            topic
                .producer()
                .publish(Message::new("m"))
                .unwrap()
                .partition
        });
        assert_eq!(partitions, [0, 1, 2, 0]);
    }
}
