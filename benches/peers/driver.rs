//! Adapts a peer's two connections to the load generator's `BenchTarget`.
//!
//! The generator makes one call per message, and this module batches those calls on the generator's
//! threads. A peer's ack counts as soon as it is made, because AMQP cannot confirm an ack. Tolva's
//! ack counts only once it is confirmed.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tolva::internals::load::{BenchTarget, Pending};
use tolva::{Error, ErrorKind, Result};

use crate::job::WINDOW;
use crate::wire::ANSWER_TIMEOUT;

/// Half the window, so that the broker has one batch to work on while the next is made.
const PUBLISH_BATCH: usize = WINDOW / 2;
const PUBLISH_BATCH_BYTES: usize = 1 << 20;
const ACK_BATCH: usize = WINDOW / 4;

pub trait Publisher: Send {
    /// Sends them at once.
    fn publish(&mut self, bodies: &[Vec<u8>]) -> io::Result<()>;
    /// Waits up to `timeout` for confirms, and returns how many more messages are confirmed.
    fn confirms(&mut self, timeout: Duration) -> io::Result<u64>;
}

pub trait Subscriber: Send {
    /// Waits up to `timeout` for messages. No more than [`WINDOW`] are ever unacked.
    fn fetch(&mut self, timeout: Duration, bodies: &mut VecDeque<Vec<u8>>) -> io::Result<()>;
    /// Acks all that were fetched. It goes out with the next fetch.
    fn ack(&mut self) -> io::Result<()>;
}

pub struct Driver {
    outbox: Arc<Mutex<Outbox>>,
    inbox: Mutex<Inbox>,
}

struct Outbox {
    publisher: Box<dyn Publisher>,
    batch: Vec<Vec<u8>>,
    sent: u64,
    confirmed: u64,
}

struct Inbox {
    subscriber: Box<dyn Subscriber>,
    fetched: VecDeque<Vec<u8>>,
    unacked: usize,
}

pub struct Sent {
    outbox: Arc<Mutex<Outbox>>,
    number: u64,
}

impl Driver {
    pub fn new(publisher: impl Publisher + 'static, subscriber: impl Subscriber + 'static) -> Self {
        let outbox = Outbox {
            publisher: Box::new(publisher),
            batch: Vec::new(),
            sent: 0,
            confirmed: 0,
        };
        let inbox = Inbox {
            subscriber: Box::new(subscriber),
            fetched: VecDeque::new(),
            unacked: 0,
        };
        Self {
            outbox: Arc::new(Mutex::new(outbox)),
            inbox: Mutex::new(inbox),
        }
    }
}

impl Outbox {
    fn flush(&mut self) -> io::Result<()> {
        if !self.batch.is_empty() {
            self.publisher.publish(&self.batch)?;
            self.batch.clear();
        }
        Ok(())
    }

    fn await_confirm(&mut self, number: u64, timeout: Duration) -> io::Result<bool> {
        self.flush()?;
        let deadline = Instant::now() + timeout.min(ANSWER_TIMEOUT);
        while self.confirmed < number {
            match deadline.checked_duration_since(Instant::now()) {
                Some(left) => self.confirmed += self.publisher.confirms(left)?,
                None if timeout > ANSWER_TIMEOUT => {
                    return Err(io::Error::other("a publish was never confirmed"));
                }
                None => return Ok(false),
            }
        }
        Ok(true)
    }
}

impl Inbox {
    /// The generator acks each message before it asks for the next, so by now it has acked all that
    /// were fetched.
    fn refill(&mut self, timeout: Duration) -> io::Result<()> {
        self.ack_at(ACK_BATCH)?;
        self.subscriber.fetch(timeout, &mut self.fetched)?;
        self.unacked += self.fetched.len();
        if self.fetched.is_empty() {
            self.ack_at(1)
        } else {
            Ok(())
        }
    }

    fn ack_at(&mut self, least: usize) -> io::Result<()> {
        if self.unacked >= least {
            self.subscriber.ack()?;
            self.unacked = 0;
        }
        Ok(())
    }
}

impl BenchTarget for Driver {
    type Received = Vec<u8>;
    type Sent = Sent;
    type Acked = ();

    fn send(&self, body: Vec<u8>, _key: Option<&[u8]>) -> Result<Sent> {
        let mut outbox = lock(&self.outbox);
        let size = body.len();
        outbox.batch.push(body);
        outbox.sent += 1;
        if outbox.batch.len() >= PUBLISH_BATCH.min(PUBLISH_BATCH_BYTES / size) {
            outbox.flush().map_err(failed)?;
        }
        Ok(Sent {
            outbox: self.outbox.clone(),
            number: outbox.sent,
        })
    }

    fn receive(&self, timeout: Duration) -> Result<Option<Vec<u8>>> {
        let mut inbox = lock(&self.inbox);
        if inbox.fetched.is_empty() {
            inbox.refill(timeout).map_err(failed)?;
        }
        Ok(inbox.fetched.pop_front())
    }

    fn body(body: &Vec<u8>) -> &[u8] {
        body
    }

    fn ack(_: Vec<u8>) -> Result<()> {
        Ok(())
    }
}

impl Pending for Sent {
    fn is_ready(&self) -> Result<bool> {
        Ok(lock(&self.outbox).confirmed >= self.number)
    }

    fn wait_for(&self, timeout: Duration) -> Result<bool> {
        lock(&self.outbox)
            .await_confirm(self.number, timeout)
            .map_err(failed)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("only one thread uses it")
}

fn failed(error: io::Error) -> Error {
    Error::new(ErrorKind::Io, error.to_string())
}
