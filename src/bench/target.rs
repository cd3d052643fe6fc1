//! What a load runs against: a queue, or a plain channel as a baseline with no broker.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;

use super::Load;
use crate::client::{self, ClientBuilder};
use crate::{
    Broker, Confirmed, Consumer, Durability, Message, Producer, Published, QueueConfig, Result,
};

/// A result that may not have arrived yet.
pub trait Pending {
    fn is_ready(&self) -> Result<bool>;
    /// Returns whether it came in time.
    fn wait_for(&self, timeout: Duration) -> Result<bool>;
}

/// One topic.
pub trait BenchTarget: Sync {
    type Received;
    type Sent: Pending;
    type Acked: Pending;

    fn send(&self, body: Vec<u8>, key: Option<&[u8]>) -> Result<Self::Sent>;
    /// Returns once the message is confirmed.
    fn publish(&self, body: Vec<u8>, key: Option<&[u8]>) -> Result<()> {
        self.send(body, key)?.wait_for(Duration::MAX).map(drop)
    }
    fn receive(&self, timeout: Duration) -> Result<Option<Self::Received>>;
    fn body(received: &Self::Received) -> &[u8];
    fn ack(received: Self::Received) -> Result<Self::Acked>;
}

pub struct Embedded(Producer, Consumer);

pub fn queues(broker: &Broker, load: &Load, durability: Durability) -> Result<Vec<Embedded>> {
    let open = |topic| {
        let queue = broker.queue(
            &format!("bench-{topic}"),
            QueueConfig::default().durability(durability),
        )?;
        Ok(Embedded(queue.producer(), queue.consumer()?))
    };
    (0..load.topics).map(open).collect()
}

/// A temporary queue on a server, with one connection for its producers and one for its consumers.
pub struct Remote(client::Producer, client::Consumer, client::Queue);

pub fn remote_queues(
    clients: &ClientBuilder,
    load: &Load,
    durability: Durability,
) -> Result<Vec<Remote>> {
    let run = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_micros();
    let open = |topic| {
        let name = format!("bench-{run:x}-{topic}");
        let queue = clients
            .clone()
            .connect()?
            .queue(&name, QueueConfig::default().durability(durability))?;
        Ok(Remote(
            queue.producer(),
            clients.clone().connect()?.open_queue(&name)?.consumer()?,
            queue,
        ))
    };
    (0..load.topics).map(open).collect()
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.2.delete().ok();
    }
}

fn message(body: Vec<u8>, key: Option<&[u8]>) -> Message {
    key.into_iter()
        .fold(Message::new(body), Message::ordering_key)
}

/// The embedded API and the client have the same methods, so one macro serves both.
macro_rules! queue_target {
    ($target:ty, $($api:ident)::+) => {
        impl BenchTarget for $target {
            type Received = $($api)::+::Delivery;
            type Sent = $($api)::+::Confirm<Published>;
            type Acked = $($api)::+::Confirm<()>;

            fn send(&self, body: Vec<u8>, key: Option<&[u8]>) -> Result<Self::Sent> {
                self.0.send(message(body, key))
            }

            fn publish(&self, body: Vec<u8>, key: Option<&[u8]>) -> Result<()> {
                self.0.publish(message(body, key)).map(drop)
            }

            fn receive(&self, timeout: Duration) -> Result<Option<Self::Received>> {
                self.1.recv_timeout(timeout)
            }

            fn body(delivery: &Self::Received) -> &[u8] {
                delivery.body()
            }

            fn ack(delivery: Self::Received) -> Result<Self::Acked> {
                delivery.ack()
            }
        }

        impl<T: Confirmed> Pending for $($api)::+::Confirm<T> {
            fn is_ready(&self) -> Result<bool> {
                Ok(self.try_wait().transpose()?.is_some())
            }

            fn wait_for(&self, timeout: Duration) -> Result<bool> {
                self.wait_timeout(timeout).ok();
                self.is_ready()
            }
        }
    };
}

queue_target!(Embedded, crate);
queue_target!(Remote, crate::client);

pub struct Channel(flume::Sender<Bytes>, flume::Receiver<Bytes>);

/// Each has room for what its producers may have unconfirmed.
pub fn bare_channels(load: &Load) -> Vec<Channel> {
    let capacity = load.window * load.producers.div_ceil(load.topics);
    (0..load.topics)
        .map(|_| flume::bounded(capacity))
        .map(|(sender, receiver)| Channel(sender, receiver))
        .collect()
}

impl BenchTarget for Channel {
    type Received = Bytes;
    type Sent = ();
    type Acked = ();

    fn send(&self, body: Vec<u8>, _key: Option<&[u8]>) -> Result<()> {
        self.0
            .send(body.into())
            .expect("the channel holds its own receiver");
        Ok(())
    }

    fn receive(&self, timeout: Duration) -> Result<Option<Bytes>> {
        // Try first to avoid reading the clock, as a real consumer does.
        Ok(self
            .1
            .try_recv()
            .ok()
            .or_else(|| self.1.recv_timeout(timeout).ok()))
    }

    fn body(body: &Bytes) -> &[u8] {
        body
    }

    fn ack(_: Bytes) -> Result<()> {
        Ok(())
    }
}

impl Pending for () {
    fn is_ready(&self) -> Result<bool> {
        Ok(true)
    }

    fn wait_for(&self, _: Duration) -> Result<bool> {
        Ok(true)
    }
}
