//! Publishing over a connection.

use std::borrow::Borrow;
use std::fmt;
use std::time::{Duration, Instant, SystemTime};

use super::link::ChannelHandle;
use super::{Client, Confirm};
use crate::blocking::{block_on, block_on_for};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::message::Message;
use crate::model::packed::Packing;
use crate::model::stored::Published;

/// Publishes to one topic or queue.
///
/// A `send` returns once the message is in the client's window for the topic, with a [`Confirm`] to
/// wait on later. A `publish` is a send and that wait. A topic that blocks holds confirms back
/// until the window fills, and one that rejects fails them. Messages that one thread sends to one
/// partition are stored in that order, and none twice.
#[derive(Clone)]
pub struct Producer {
    client: Client,
    channel: ChannelHandle,
}

impl Producer {
    pub(super) fn new(client: Client, topic: &str, partitions: u32) -> Self {
        let channel = client.link().state().open_producer(topic, partitions);
        Self { client, channel }
    }

    /// Takes a message, waiting while the window is full.
    #[inline]
    pub fn send(&self, message: impl Borrow<Message>) -> Result<Confirm<Published>> {
        self.try_enqueue(message.borrow())
            .transpose()
            .unwrap_or_else(|| block_on(self.send_async(message)))
    }

    /// Takes a message, or fails with [`ErrorKind::Full`] if the window is full.
    pub fn try_send(&self, message: impl Borrow<Message>) -> Result<Confirm<Published>> {
        let advice = "too much is waiting to be confirmed; the topic may be full, or the server out of reach";
        self.try_enqueue(message.borrow())?
            .ok_or_else(|| Error::new(ErrorKind::Full, advice))
    }

    /// Takes a message, or fails as [`try_send`](Self::try_send) does if the window is still full
    /// after `timeout`.
    pub fn send_timeout(
        &self,
        message: impl Borrow<Message>,
        timeout: Duration,
    ) -> Result<Confirm<Published>> {
        block_on_for(timeout, self.send_async(message.borrow()))
            .unwrap_or_else(|| self.try_send(message))
    }

    /// The async form of [`send`](Self::send). If it is cancelled, the message has not been taken.
    pub async fn send_async(&self, message: impl Borrow<Message>) -> Result<Confirm<Published>> {
        let mut room = None;
        loop {
            if let Some(confirm) = self.try_enqueue(message.borrow())? {
                return Ok(confirm);
            }
            match room.take() {
                None => room = Some(self.channel.event.listen()),
                Some(room) => room.await,
            }
        }
    }

    /// Returns once the message is as safe as the topic promises.
    pub fn publish(&self, message: impl Borrow<Message>) -> Result<Published> {
        self.send(message)?.wait()
    }

    /// Publishes without waiting for the window. It still waits for the confirm.
    pub fn try_publish(&self, message: impl Borrow<Message>) -> Result<Published> {
        self.try_send(message)?.wait()
    }

    /// Publishes within `timeout`. After [`ErrorKind::Timeout`] the message may yet be stored.
    pub fn publish_timeout(
        &self,
        message: impl Borrow<Message>,
        timeout: Duration,
    ) -> Result<Published> {
        let started = Instant::now();
        self.send_timeout(message, timeout)?
            .wait_timeout(timeout.saturating_sub(started.elapsed()))
    }

    /// The async form of [`publish`](Self::publish). If it is cancelled, the message is stored
    /// whole or not at all.
    pub async fn publish_async(&self, message: impl Borrow<Message>) -> Result<Published> {
        self.send_async(message).await?.await
    }

    /// `None` if the window is full.
    #[inline]
    fn try_enqueue(&self, message: &Message) -> Result<Option<Confirm<Published>>> {
        let packing = Packing::of(message, || SystemTime::now().into())?;
        self.client
            .link()
            .change(|state| state.publish(self.channel.id, message, &packing))
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").finish_non_exhaustive()
    }
}
