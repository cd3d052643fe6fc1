//! What a load runs against: a queue, or a bare channel that shows what the same threads could do with no broker.

use std::time::Duration;

use bytes::Bytes;

use super::Load;
use crate::{Broker, Confirm, Consumer, Delivery, Durability, Message, Producer, Published, QueueConfig, Result};

/// A result that may not have come yet.
pub trait Pending {
    fn has_come(&self) -> Result<bool>;
    /// Returns whether it came in time.
    fn wait_for(&self, timeout: Duration) -> Result<bool>;
}

/// One topic.
pub trait Target: Sync {
    type Received;
    type Sent: Pending;
    type Acked: Pending;

    fn send(&self, body: Vec<u8>, key: Option<&[u8]>) -> Result<Self::Sent>;
    fn receive(&self, timeout: Duration) -> Result<Option<Self::Received>>;
    fn body(received: &Self::Received) -> &[u8];
    fn ack(received: Self::Received) -> Result<Self::Acked>;
}

pub struct Queue(Producer, Consumer);

pub fn queues(broker: &Broker, load: &Load, durability: Durability) -> Result<Vec<Queue>> {
    let open = |topic| {
        let queue = broker.queue(&format!("bench-{topic}"), QueueConfig::default().durability(durability))?;
        Ok(Queue(queue.producer(), queue.consumer()?))
    };
    (0..load.topics).map(open).collect()
}

impl Target for Queue {
    type Received = Delivery;
    type Sent = Confirm<Published>;
    type Acked = Confirm<()>;

    fn send(&self, body: Vec<u8>, key: Option<&[u8]>) -> Result<Self::Sent> {
        self.0.send(key.into_iter().fold(Message::new(body), Message::ordering_key))
    }

    fn receive(&self, timeout: Duration) -> Result<Option<Delivery>> {
        self.1.recv_timeout(timeout)
    }

    fn body(delivery: &Delivery) -> &[u8] {
        delivery.body()
    }

    fn ack(delivery: Delivery) -> Result<Self::Acked> {
        delivery.ack()
    }
}

macro_rules! pending_confirm {
    ($($outcome:ty),+) => {$(
        impl Pending for Confirm<$outcome> {
            fn has_come(&self) -> Result<bool> {
                Ok(self.try_wait().transpose()?.is_some())
            }

            fn wait_for(&self, timeout: Duration) -> Result<bool> {
                self.wait_timeout(timeout).ok();
                self.has_come()
            }
        }
    )+};
}

pending_confirm!(Published, ());

pub struct Channel(flume::Sender<Bytes>, flume::Receiver<Bytes>);

/// Each has room for what its producers may have unconfirmed.
pub fn bare_channels(load: &Load) -> Vec<Channel> {
    let capacity = load.window * load.producers.div_ceil(load.topics);
    (0..load.topics).map(|_| flume::bounded(capacity)).map(|(sender, receiver)| Channel(sender, receiver)).collect()
}

impl Target for Channel {
    type Received = Bytes;
    type Sent = ();
    type Acked = ();

    fn send(&self, body: Vec<u8>, _key: Option<&[u8]>) -> Result<()> {
        self.0.send(body.into()).expect("the channel holds its own receiver");
        Ok(())
    }

    fn receive(&self, timeout: Duration) -> Result<Option<Bytes>> {
        // Trying first spares the channel a reading of the clock, which a consumer does not pay either.
        Ok(self.1.try_recv().ok().or_else(|| self.1.recv_timeout(timeout).ok()))
    }

    fn body(body: &Bytes) -> &[u8] {
        body
    }

    fn ack(_: Bytes) -> Result<()> {
        Ok(())
    }
}

impl Pending for () {
    fn has_come(&self) -> Result<bool> {
        Ok(true)
    }

    fn wait_for(&self, _: Duration) -> Result<bool> {
        Ok(true)
    }
}
