//! Step 1 of a transaction: divides it among its partitions, reserves room for it, and has all of
//! them prepare their writes, or none.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::future::join_all;

use crate::broker::publish::admission;
use crate::broker::{Broker, Topic};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::PartitionId;
use crate::model::limits::{self, MAX_BATCH_BYTES};
use crate::model::message::Message;
use crate::model::receipt::Receipt;
use crate::model::rights::Right;
use crate::model::routing;
use crate::model::transaction::Transaction;
use crate::partition::{Participant, TransactionAttemptId};
use crate::shard::pack_in_steps;
use crate::shard::yield_if_due;
use crate::shard::{PartitionHandle, Refusal, Reservation, ShardRef, Wait, operation};

/// What one partition is asked to prepare.
struct Share {
    handle: ShardRef<PartitionHandle>,
    packed: Vec<u8>,
    acks: Vec<Receipt>,
    reservation: Reservation,
}

#[derive(Default)]
struct Shares {
    list: Vec<Share>,
    /// Each partition's index in the list.
    places: BTreeMap<PartitionId, u32>,
    bytes: usize,
}

pub struct PreparedWrites {
    pub participants: Vec<Participant>,
    /// For each message, the index of the participant that has it.
    pub participant_of_message: Vec<u32>,
}

pub async fn prepare_writes(
    broker: &Broker,
    attempt: TransactionAttemptId,
    transaction: Transaction,
) -> Result<PreparedWrites> {
    let mut shares = Shares::default();
    for (topic, receipt) in &transaction.acks {
        shares.add_ack(&broker.open_topic(topic)?, *receipt)?;
    }
    let mut participant_of_message = Vec::with_capacity(transaction.publishes.len());
    for (index, (topic, message)) in transaction.publishes.into_iter().enumerate() {
        let topic = broker.open_topic(&topic)?;
        yield_if_due().await;
        let with_number = |error: Error| match error.kind() {
            ErrorKind::Invalid => {
                Error::invalid(format!("message {} of the transaction: {error}", index + 1))
            }
            _ => error,
        };
        let participant = shares.add_message(&topic, &message).await;
        participant_of_message.push(participant.map_err(with_number)?);
    }

    let handles = Vec::from_iter(shares.list.iter().map(|share| share.handle.clone()));
    let preparing = shares.list.into_iter().map(|share| share.prepare(attempt));
    let participants: Result<_> = join_all(preparing).await.into_iter().collect();
    if participants.is_err() {
        join_all(handles.iter().map(|handle| drop_write(handle, attempt))).await;
    }
    Ok(PreparedWrites {
        participants: participants?,
        participant_of_message,
    })
}

/// It needs no sync, since a start drops any prepared write that no open record names.
pub fn drop_write(
    handle: &PartitionHandle,
    attempt: TransactionAttemptId,
) -> impl Future<Output = Result<()>> + use<> {
    handle.call(operation::DropWrite { attempt })
}

impl Shares {
    fn place_of(&mut self, handle: ShardRef<PartitionHandle>) -> u32 {
        *self.places.entry(handle.id()).or_insert_with(|| {
            self.list.push(Share {
                reservation: Reservation::new(handle.admission()),
                handle,
                packed: Vec::new(),
                acks: Vec::new(),
            });
            self.list.len() as u32 - 1
        })
    }

    fn add_ack(&mut self, topic: &Topic, receipt: Receipt) -> Result<()> {
        topic.require(Right::Consume)?;
        let state = topic.state();
        state
            .group_by_id(receipt.group)
            .ok_or_else(|| receipt.not_issued_by(topic.name()))?;
        let place = self.place_of(topic.handle(receipt.partition)?);
        let acks = &mut self.list[place as usize].acks;
        if !acks.contains(&receipt) {
            acks.push(receipt);
        }
        Ok(())
    }

    /// A transaction never waits for room: two that each held what the other wanted would deadlock.
    async fn add_message(&mut self, topic: &Topic, message: &Message) -> Result<u32> {
        topic.require(Right::Publish)?;
        if message
            .options
            .as_ref()
            .is_some_and(|options| options.sequence.is_some())
        {
            return Err(Error::invalid(
                "a message in a transaction cannot have a sequence; to deduplicate, give the \
                 transaction an id",
            ));
        }
        let state = topic.state_owned();
        let config = &*state.record.config;
        let admission = state.admission();
        let packing = state.pack(message)?;
        let bytes = packing.packed_bytes();
        self.bytes += bytes;
        limits::check_size("the transaction", self.bytes, MAX_BATCH_BYTES)?;
        let partition =
            routing::partition_for(message, config.partitions, admission.next_partition())?;
        let place = self.place_of(topic.handle(partition)?);
        let share = &mut self.list[place as usize];
        let take_room = || {
            admission::check_budget(admission, bytes).map_err(Refusal::Final)?;
            let need = admission::credit_to_store(config, admission, bytes)?;
            share
                .reservation
                .add(config, need.with_token(config), bytes)
        };
        admission::attempt_until_admitted(topic, Wait::Never, take_room).await?;
        pack_in_steps(&packing, &mut share.packed).await;
        Ok(place)
    }
}

impl Share {
    /// Its reservation lasts until the partition counts the messages itself.
    async fn prepare(self, attempt: TransactionAttemptId) -> Result<Participant> {
        let topic = self.handle.admission().name.to_string();
        let has_acks = !self.acks.is_empty();
        let prepare = operation::PrepareWrite {
            attempt,
            packed: Bytes::from(self.packed.into_boxed_slice()),
            acks: self.acks,
        };
        if let Some(receipt) = self.handle.call(prepare).await? {
            let cause = format!("the receipt {receipt} of {topic:?} is stale or already settled");
            let message = format!("{cause}, so the transaction was not applied");
            return Err(Error::new(ErrorKind::Stale, message));
        }
        Ok(Participant {
            topic,
            partition: self.handle.id(),
            has_acks,
        })
    }
}
