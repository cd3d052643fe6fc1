//! Applies the server's frames to the link's state.

use bytes::Bytes;

use super::{Answer, LinkState};
use crate::client::link::consumer_channel::Leased;
use crate::client::unexpected;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::{GroupId, PartitionId, TopicId};
use crate::model::outcome::Appended;
use crate::model::receipt::Receipt;
use crate::wire::{self, Head, Id, Reply};

/// A frame that has been parsed before the state is locked.
pub struct Incoming {
    id: Id,
    operation: Option<Reply>,
    rest: Bytes,
    leased: Vec<Leased>,
}

impl Incoming {
    pub fn new(Head { id, operation, .. }: Head<Reply>, rest: Bytes) -> Result<Self> {
        let leased = match operation {
            Some(Reply::Deliver {
                topic,
                group,
                are_settled,
                ..
            }) => read_leased(topic, group, are_settled, &rest)?,
            _ => Vec::new(),
        };
        Ok(Self {
            id,
            operation,
            rest,
            leased,
        })
    }
}

impl LinkState {
    /// An error ends the connection.
    pub fn receive(
        &mut self,
        Incoming {
            id,
            operation,
            rest,
            leased,
        }: Incoming,
    ) -> Result<()> {
        match operation {
            _ if self.is_closed() => return self.check_usable(),
            None | Some(Reply::Heartbeat | Reply::Welcome { .. }) => {}
            Some(Reply::Failed { error }) if id == 0 => return Err(error),
            Some(Reply::Failed { error }) => {
                match self
                    .producers
                    .get_mut(&id)
                    .filter(|_| error.kind() == ErrorKind::Full)
                {
                    Some(producer) => {
                        producer.rewind();
                        producer.is_backing_off = true;
                    }
                    None => self.fail(id, &error),
                }
            }
            Some(Reply::Elsewhere { url }) => {
                self.fail(
                    id,
                    &Error::new(
                        ErrorKind::Unsupported,
                        format!("this request is served by {url}; connect to that address"),
                    ),
                );
            }
            Some(Reply::ProducerOpened { topic, partitions }) => {
                if let Some(producer) = self.producers.get_mut(&id) {
                    producer.topic_id = topic;
                    producer.partitions = partitions.max(1);
                }
            }
            Some(Reply::Stored {
                partition: index,
                count,
                first,
                repeats,
            }) => {
                let stored = |topic| {
                    Ok(Appended {
                        log_start: None,
                        partition: PartitionId { topic, index },
                        first,
                        repeats,
                    })
                };
                self.confirm(id, index, count, stored)?;
            }
            Some(Reply::Refused {
                partition,
                count,
                error,
            }) => self.confirm(id, partition, count, |_| Err(error))?,
            Some(Reply::Deliver { channel, .. }) => self.deliver(id, channel, leased),
            Some(Reply::Settled { stale }) => {
                self.receive_settled(id, stale);
            }
            Some(reply @ (Reply::Done | Reply::Page { .. })) => {
                self.calls
                    .remove(&id)
                    .and_then(|call| call.answer.send(Ok(Answer::Frame(reply, rest))).ok());
            }
        }
        if self.progress.total_listeners() > 0 {
            self.wakes.events.push((self.progress.clone(), usize::MAX));
        }
        Ok(())
    }

    fn confirm(
        &mut self,
        id: Id,
        partition: u32,
        count: u32,
        outcome: impl FnOnce(TopicId) -> Result<Appended>,
    ) -> Result<()> {
        let Some(producer) = self.producers.get_mut(&id) else {
            return Ok(());
        };
        producer.answer(
            partition,
            count,
            outcome(producer.topic_id),
            &mut self.wakes.wakers,
        )?;
        if producer.has_unsent() {
            self.dirty_channels.insert(id);
        }
        self.wakes.events.push((producer.room.clone(), usize::MAX));
        Ok(())
    }

    fn deliver(&mut self, id: Id, channel: Id, leased: Vec<Leased>) {
        if let Some(consumer) = self.consumers.get_mut(&id) {
            consumer.accept_pushed(leased);
            self.wakes
                .events
                .push((consumer.arrival.clone(), consumer.fetched.len()));
        } else if let Some(call) = self.calls.remove(&id) {
            call.answer.send(Ok(Answer::Leased(channel, leased))).ok();
        } else {
            self.give_back(channel, leased);
        }
    }
}

fn read_leased(
    topic: TopicId,
    group: GroupId,
    is_settled: bool,
    rest: &Bytes,
) -> Result<Vec<Leased>> {
    let leased = wire::read_leased(topic, rest)
        .map_err(unexpected)?
        .into_iter()
        .map(|((token, attempt), message)| {
            let receipt = Receipt {
                group,
                partition: message.partition.index,
                offset: message.offset,
                token,
            };
            Leased {
                message,
                receipt,
                attempt,
                is_settled,
            }
        });
    Ok(leased.collect())
}
