//! A producer's channel: frames are admitted in order as there is room, and answered in the same
//! order.

use std::cell::Cell;
use std::rc::Rc;

use futures_util::future::try_join;

use super::input::Payload;
use super::session::{Role, Session};
use crate::blocking::yield_to_ready_tasks;
use crate::broker::{Confirm, PackedBatch, Topic};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::message::Sequence;
use crate::model::outcome::Appended;
use crate::model::stored::Published;
use crate::server::memory::{Charge, Pool, TINY_BYTES};
use crate::server::supervisor::{Refusable, Supervisor};
use crate::shard::yield_if_due;
use crate::wire::{Id, Reply};

/// A channel's credit: it may send while it has less than this unanswered.
pub const WINDOW_BYTES: usize = 2 << 20;
/// What a frame that waits is charged beyond its messages.
const FRAME_BYTES: usize = 256;

pub struct ProducerChannel {
    producer: u64,
    frames: flume::Sender<Waiting>,
    unanswered_bytes: Rc<Cell<usize>>,
}

/// A frame that has not been admitted.
struct Waiting {
    partition: u32,
    count: u32,
    bytes: usize,
    batch: Result<PackedBatch>,
    _charge: Charge,
}

/// Messages that have not been answered.
struct Admitted {
    partition: u32,
    count: u32,
    /// The credit that their answer gives back.
    bytes: usize,
    confirm: Result<Confirm<Published>>,
}

impl ProducerChannel {
    pub fn open(session: &Rc<Session>, id: Id, topic: Topic, producer: u64) -> Result<()> {
        let (frames, waiting) = flume::unbounded();
        let (admitted, unanswered) = flume::unbounded();
        let channel = Self {
            producer,
            frames,
            unanswered_bytes: Rc::default(),
        };
        let answering = answer(
            session.clone(),
            id,
            topic.clone(),
            unanswered,
            channel.unanswered_bytes.clone(),
        );
        let supervisor = session.supervisor.clone();
        let work = async move {
            try_join(admit(&supervisor, topic, waiting, admitted), answering)
                .await
                .map(drop)
        };
        session.start(id, Role::Producer(Rc::new(channel)), work)
    }

    /// An error ends the channel. If it is `Full`, the client opens it again and resends.
    pub fn push(
        &self,
        session: &Session,
        partition: u32,
        number: u64,
        count: u32,
        packed: Result<Payload>,
    ) -> Result<()> {
        if self.unanswered_bytes.get() >= WINDOW_BYTES {
            return Err(Error::invalid(format!(
                "the channel has exceeded its credit of {WINDOW_BYTES} bytes"
            )));
        }
        let (packed, mut charge) = match packed {
            Ok(Payload { bytes, charge }) => (Ok(bytes), charge),
            Err(error) if error.kind() == ErrorKind::Full => return Err(error),
            Err(error) => (
                Err(error),
                session.supervisor.account.charge(Pool::Requests),
            ),
        };
        let bytes = packed.as_ref().map_or(0, Vec::len);
        let wanted = bytes + FRAME_BYTES;
        // A channel with nothing under way gets every chance, so that one which is blocked does not
        // stop the others on its connection.
        let is_charged = match self.unanswered_bytes.get() {
            _ if charge.bytes() > 0 => true,
            0 => bytes <= TINY_BYTES || charge.try_grow_to(wanted, wanted),
            _ => charge.try_cover(wanted),
        };
        charge.release_budget_for_topic();
        if !is_charged {
            return Err(no_memory());
        }
        let first = Sequence {
            producer: self.producer,
            number,
        };
        let batch = packed.and_then(|packed| PackedBatch::new(partition, first, count, packed));
        // Every frame takes some credit, so that empty ones cannot gather without end.
        let bytes = bytes.max(1);
        self.unanswered_bytes
            .update(|unanswered| unanswered + bytes);
        self.frames
            .send(Waiting {
                partition,
                count,
                bytes,
                batch,
                _charge: charge,
            })
            .ok();
        Ok(())
    }
}

/// Fails with `Full` if others need the memory of the frames that wait.
async fn admit(
    supervisor: &Supervisor,
    topic: Topic,
    waiting: flume::Receiver<Waiting>,
    admitted: flume::Sender<Admitted>,
) -> Result<()> {
    while let Ok(Waiting {
        partition,
        count,
        bytes,
        batch,
        _charge,
    }) = waiting.recv_async().await
    {
        let pass_on = |count, bytes, confirm| {
            drop(admitted.send(Admitted {
                partition,
                count,
                bytes,
                confirm,
            }))
        };
        match batch {
            Err(error) => pass_on(count, bytes, Err(error)),
            Ok(mut batch) => {
                while let left @ 1.. = batch.bytes_left() {
                    yield_if_due().await;
                    let sending = supervisor.await_topic(Refusable::on(&topic), batch.send(&topic));
                    let (count, confirm) = sending.await.ok_or_else(no_memory)?;
                    pass_on(count, left - batch.bytes_left(), confirm);
                }
            }
        }
    }
    Ok(())
}

async fn answer(
    session: Rc<Session>,
    id: Id,
    topic: Topic,
    unanswered: flume::Receiver<Admitted>,
    unanswered_bytes: Rc<Cell<usize>>,
) -> Result<()> {
    let mut told = 0;
    loop {
        let (partitions, _) = topic.layout();
        if std::mem::replace(&mut told, partitions) != partitions {
            session.output.send(
                id,
                &Reply::ProducerOpened {
                    topic: topic.id(),
                    partitions,
                },
            );
        }
        let Ok(Admitted {
            partition,
            count,
            bytes,
            confirm,
        }) = unanswered.recv_async().await
        else {
            return Ok(());
        };
        let reply = match async { confirm?.whole_batch().await.cloned() }.await {
            Ok(Appended { first, repeats, .. }) => Reply::Stored {
                partition,
                count,
                first,
                repeats,
            },
            Err(error)
                if error.kind() == ErrorKind::NotFound || session.broker.shared().is_stopping() =>
            {
                return Err(error);
            }
            Err(error) => Reply::Refused {
                partition,
                count,
                error,
            },
        };
        // A socket write takes some microseconds, so the delivery to a waiting consumer goes first.
        yield_to_ready_tasks().await;
        unanswered_bytes.update(|unanswered| unanswered - bytes);
        session.output.send(id, &reply);
    }
}

fn no_memory() -> Error {
    let message = "there is not enough memory for these messages; reopen the channel";
    Error::new(ErrorKind::Full, message)
}
