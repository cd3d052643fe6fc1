//! Publishing over a connection.

use std::borrow::Borrow;
use std::fmt;
use std::time::SystemTime;

use super::link::ChannelHandle;
use super::{Client, Confirm};
use crate::blocking::block_on;
use crate::handle_methods::producer_methods;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::message::Message;
use crate::model::packed::Packing;
use crate::model::stored::Published;

/// Publishes to one topic or queue.
///
/// The client has a window for each topic, which holds the messages that are not yet confirmed. The
/// `send` methods return as soon as the message is in this window. They return a [`Confirm`] that
/// you can wait on later. The `publish` methods send the message and then wait for the confirm.
///
/// If a full topic blocks publishers, confirms are delayed and the window fills up. If a full topic
/// rejects messages, the confirms fail. Messages that one thread sends to one partition are stored
/// once each, in the order in which they were sent.
#[derive(Clone)]
pub struct Producer {
    client: Client,
    channel: ChannelHandle,
}

// `send_timeout`, and `publish` in all its forms.
producer_methods!();

impl Producer {
    fn publish_or(
        &self,
        message: &Message,
        send: impl FnOnce(&Message) -> Result<Confirm<Published>>,
        wait: impl FnOnce(&Confirm<Published>) -> Result<Published>,
    ) -> Result<Published> {
        wait(&send(message)?)
    }

    pub(super) fn new(client: Client, topic: &str, partitions: u32) -> Self {
        let channel = client.link().state().open_producer(topic, partitions);
        Self { client, channel }
    }

    #[cfg(feature = "cli")]
    pub(crate) fn is_connected(&self) -> bool {
        self.client.link().state().is_connected()
    }

    /// Adds a message to the window for sending. If the window is full, the call waits for space.
    #[inline]
    pub fn send(&self, message: impl Borrow<Message>) -> Result<Confirm<Published>> {
        self.try_enqueue(message.borrow())
            .transpose()
            .unwrap_or_else(|| block_on(self.send_async(message)))
    }

    /// Adds a message to the window for sending. If the window is full, the call fails with
    /// [`ErrorKind::Full`].
    pub fn try_send(&self, message: impl Borrow<Message>) -> Result<Confirm<Published>> {
        let advice = "too many messages are waiting to be confirmed; the topic may be full, or the \
                      server may be unreachable";
        self.try_enqueue(message.borrow())?
            .ok_or_else(|| Error::new(ErrorKind::Full, advice))
    }

    /// The async form of [`send`](Self::send). If the call is cancelled, the message has not been
    /// added to the window.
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
