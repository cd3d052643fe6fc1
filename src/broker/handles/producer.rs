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
use crate::model::gather::LARGE_BYTES;
use crate::model::message::{Body, Message};
use crate::model::packed::Packing;
use crate::model::rights::Right;
use crate::model::routing;
use crate::model::stored::Published;
use crate::shard::{
    Credit, LargeMessage, PartitionHandle, Posted, Refusal, ShardRef, Wait, current_shard,
};

/// Publishes to one topic or queue.
///
/// The `send` methods return as soon as the broker accepts the message. They return a [`Confirm`]
/// that you can wait on later. Consecutive sends share one write and one sync. The `publish`
/// methods send the message and then wait for the confirm.
///
/// Messages that one thread sends to one partition are stored in the order in which they were sent.
/// Each method takes a [`Message`] or a reference to a message.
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

    /// Sends a message without waiting for its confirm. If the topic is full and its `overflow`
    /// setting blocks publishers, the call waits for space.
    #[inline]
    pub fn send(&self, message: impl Borrow<Message>) -> Result<Confirm<Published>> {
        let message = message.borrow();
        self.admit_now(message)
            .or_else(|_| block_on(self.admit(message, Wait::ForRoom)))
    }

    /// Sends a message if the topic can accept it immediately. Otherwise, the call fails with
    /// [`ErrorKind::Full`] or [`ErrorKind::RateLimited`].
    pub fn try_send(&self, message: impl Borrow<Message>) -> Result<Confirm<Published>> {
        block_on(self.try_send_async(message))
    }

    /// The async form of [`send`](Self::send). If the call is cancelled, the message has not been
    /// accepted.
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

    /// Checks that the topic would accept `message` if there were space for it. Use this method to
    /// validate a whole batch before you send any of its messages.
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

    /// A blocking publish. It may be confirmed at once, and otherwise it `wait`s. `send` is for a
    /// message that is not admitted at the first attempt.
    #[inline]
    fn publish_or(
        &self,
        message: &Message,
        send: impl FnOnce(&Message) -> Result<Confirm<Published>>,
        wait: impl FnOnce(&Confirm<Published>) -> Result<Published>,
    ) -> Result<Published> {
        if message.is_plain() && current_shard().is_none() {
            let posted = self.with_room(message, |handle, packing, reserved| {
                handle.post_and_confirm(&packing, reserved)
            });
            match posted {
                Ok(Posted::Confirmed(published)) => return Ok(published),
                Ok(Posted::Pending(entry)) => return wait(&Confirm::new(entry)),
                Err(_) => {}
            }
        }
        wait(&send(message)?)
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

    /// Whether copying `message` in one step would hold up the calling shard.
    #[inline]
    pub(crate) fn needs_steps(message: &Message) -> bool {
        matches!(&message.body, Body::Bytes(body) if body.len() >= LARGE_BYTES)
            && current_shard().is_some()
    }

    #[inline]
    pub(crate) fn admit_now(&self, message: &Message) -> Result<Confirm<Published>, Refusal> {
        self.with_room(message, |handle, packing, reserved| {
            handle.post(&packing, reserved).map(Confirm::new)
        })
    }

    /// Checks `message`, reserves its room in the topic, and passes it on to `post`.
    #[inline]
    fn with_room<'a, T>(
        &self,
        message: &'a Message,
        post: impl FnOnce(&Arc<PartitionHandle>, Packing<'a>, Credit) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        self.topic.require(Right::Publish).map_err(Refusal::Final)?;
        let state = self.topic.state();
        let config = &*state.record.config;
        let handle = self.handle_for(&state, message).map_err(Refusal::Final)?;
        let admission = handle.admission();
        let packing = state.pack(message).map_err(Refusal::Final)?;
        let _section = CriticalSection::enter();
        let reserved = admission::reserve(config, admission, packing.packed_bytes())?;
        post(handle, packing, reserved).inspect_err(|_| admission.unreserve(reserved))
    }

    async fn admit(&self, message: &Message, wait: Wait) -> Result<Confirm<Published>> {
        if Self::needs_steps(message) {
            return Box::pin(self.admit_in_steps(message, wait)).await;
        }
        let refusal = match self.admit_now(message) {
            Ok(confirm) => return Ok(confirm),
            Err(refusal) => refusal,
        };
        if let Some(repeat) = self.duplicate_despite(&refusal, message).await? {
            return Ok(repeat);
        }
        admission::wait_for_capacity(&self.topic, refusal, wait, || self.admit_now(message)).await
    }

    async fn admit_in_steps(&self, message: &Message, wait: Wait) -> Result<Confirm<Published>> {
        let attempt = || {
            self.with_room(message, |handle, packing, reserved| {
                LargeMessage::admit(ShardRef::new(handle), packing, reserved)
            })
        };
        let admitted = match attempt() {
            Ok(admitted) => admitted,
            Err(refusal) => match self.duplicate_despite(&refusal, message).await? {
                Some(repeat) => return Ok(repeat),
                None => admission::wait_for_capacity(&self.topic, refusal, wait, attempt).await?,
            },
        };
        let posted = admitted.post().await.map(Confirm::new);
        posted.map_err(|refusal| refusal.explain(self.topic.state().admission()))
    }

    async fn duplicate_despite(
        &self,
        refusal: &Refusal,
        message: &Message,
    ) -> Result<Option<Confirm<Published>>> {
        match admission::may_be_duplicate(&self.topic, refusal)? {
            true => self.find_duplicate(message).await,
            false => Ok(None),
        }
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
            .filter(|it| it.imported.as_ref().is_none_or(|it| it.origin.is_none()))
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
    use futures_util::FutureExt;

    use crate::blocking::block_on;
    use crate::runtime::has_used_time_slice;
    use crate::{Broker, Message, QueueConfig, TopicConfig};

    #[test]
    fn shard_yields_within_a_large_publish_and_cancelling_it_leaves_nothing() {
        let broker = Broker::builder().open().unwrap();
        let config = QueueConfig::default().max_messages(1);
        let queue = broker.queue("q", config).unwrap();
        for shard in 0..broker.shared().shard_count() {
            let producer = queue.producer();
            let on_shard = broker.shared().run(shard, async move |_| {
                let used_mib = || producer.topic.broker().shared().budget.used() >> 20;
                let message = Message::new(vec![7; 16 << 20]);
                let mut sending = Box::pin(producer.send_async(&message));
                // Another shard may first have to borrow the topic's room.
                while used_mib() < 16 {
                    while !has_used_time_slice() {}
                    assert!(sending.as_mut().now_or_never().is_none());
                    crate::shard::yield_if_due().await;
                }
                drop(sending);
                assert!(used_mib() < 8);
                producer.send_async(&message).await?.await
            });
            block_on(on_shard).unwrap();
            assert_eq!(queue.purge().unwrap(), 1);
            while broker.shared().budget.used() >> 20 >= 8 {
                std::thread::yield_now();
            }
        }
    }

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
