//! Producing. A batch is stored whole or not at all, at consecutive offsets.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use super::error::{ErrorCode, KafkaError, KafkaResult, no_transactions};
use super::min_in_sync::WantedCopies;
use super::session::{PendingProduce, Session};
use super::wire::compression::Codec;
use super::wire::fields::ResponseWriter;
use super::wire::records::RecordBatch;
use super::wire::request::Produce;
use crate::broker::{Confirm, Topic};
use crate::model::error::Error;
use crate::model::limits::{MAX_BODY_BYTES, MAX_WAIT_MS};
use crate::model::message::EpochSequence;
use crate::model::rights::Right;
use crate::model::stored::Published;
use crate::model::time::Time;
use crate::server::memory::{Charge, Pool};
use crate::server::random_bytes;
use crate::server::supervisor::Refusable;
use crate::shard::yield_if_due;

/// The size limit of a batch's decompressed records: the largest body, plus its key and headers.
pub const MAX_RECORDS_BYTES: usize = MAX_BODY_BYTES + (256 << 10);
const ALL_REPLICAS: i16 = -1;
const MAX_REJECTED_BATCHES: usize = 4096;

/// One producer's sequence of batches for one partition.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SequenceKey {
    producer: u64,
    topic_hash: u32,
    partition: i32,
}

/// What the batches of one request have in common.
struct Terms {
    /// How long they may wait for room.
    until: Time,
    acks: i16,
}

struct Admitted {
    confirm: Confirm<Published>,
    copies: Option<WantedCopies>,
}

/// The last rejected batch of each idempotent producer on a connection. The batches that were
/// pipelined behind it must fail too, and a partition cannot enforce that for a producer that it
/// has not seen yet.
#[derive(Default)]
pub struct RejectedBatches(RefCell<BTreeMap<SequenceKey, EpochSequence>>);

impl RejectedBatches {
    fn record(&self, key: SequenceKey, batch: EpochSequence) {
        let mut refused = self.0.borrow_mut();
        if refused.len() == MAX_REJECTED_BATCHES {
            refused.pop_first();
        }
        refused.insert(key, batch);
    }

    fn check(&self, key: SequenceKey, batch: EpochSequence) -> KafkaResult<()> {
        let mut refused = self.0.borrow_mut();
        match refused.get(&key) {
            Some(refused) if refused.epoch == batch.epoch && refused.sequence < batch.sequence => {
                Err(ErrorCode::OutOfOrderSequenceNumber
                    .with_message("the batch before this one was refused"))
            }
            _ => {
                refused.remove(&key);
                Ok(())
            }
        }
    }
}

impl Session {
    /// Producer ids are random, so they are unique without being stored.
    pub fn init_producer(&self, is_transactional: bool, out: &mut ResponseWriter) {
        let id = if is_transactional {
            Err(no_transactions())
        } else {
            Ok(i64::from_le_bytes(random_bytes()) & i64::MAX)
        };
        out.throttle_since(0)
            .code(&id)
            .i64(*id.as_ref().unwrap_or(&-1))
            .i16(if id.is_ok() { 0 } else { -1 });
    }

    /// Admits the batches. The returned future waits for their confirms and builds the response.
    pub async fn produce(
        &self,
        Produce {
            is_transactional,
            acks,
            timeout_ms,
            batches,
        }: Produce<'_>,
        mut out: ResponseWriter,
    ) -> PendingProduce {
        let timeout = Duration::from_millis((timeout_ms.max(0) as u64).clamp(1000, MAX_WAIT_MS));
        let mut terms = Terms {
            until: self.broker.shared().now() + timeout,
            acks,
        };
        let mut admitted = Vec::with_capacity(batches.len());
        for (name, partitions) in batches {
            let mut confirms = Vec::with_capacity(partitions.len());
            for (index, batch) in partitions {
                let confirm = match acks {
                    _ if is_transactional => Err(no_transactions()),
                    -1..=1 => self.admit(name, index, batch, &mut terms).await,
                    _ => Err(ErrorCode::InvalidRequiredAcks.into()),
                };
                confirms.push((index, confirm));
                yield_if_due().await;
            }
            admitted.push((name.to_owned(), confirms));
        }
        Box::pin(async move {
            let mut stored = Vec::with_capacity(admitted.len());
            for (name, confirms) in admitted {
                let mut offsets = Vec::with_capacity(confirms.len());
                for (index, confirm) in confirms {
                    offsets.push((index, first_offset(confirm).await));
                }
                stored.push((name, offsets));
            }
            // With `acks=0` there is no response, so an error can only be reported by closing the
            // connection.
            if acks == 0 {
                let error = stored
                    .into_iter()
                    .flat_map(|(_, offsets)| offsets)
                    .find_map(|(_, offset)| offset.err());
                return error.map_or(Ok(None), |error| {
                    Err(Error::invalid(format!(
                        "a produce with acks=0 failed: {error:?}"
                    )))
                });
            }
            out.by_partition(stored, |out, offset| {
                out.code(&offset)
                    .i64(*offset.as_ref().unwrap_or(&-1))
                    .since(2, |out| out.i64(-1));
                out.since(5, |out| out.i64(-1))
                    .since(8, |out| out.empty_list().message(&offset))
            });
            out.throttle_since(1);
            Ok(Some(out))
        })
    }

    async fn admit(
        &self,
        name: &str,
        index: i32,
        bytes: &[u8],
        terms: &mut Terms,
    ) -> KafkaResult<Admitted> {
        let batch = RecordBatch::parse(bytes)?;
        let storing = async {
            let (topic, index) = self.partition(name, index)?;
            self.store(topic, index, &batch, terms).await
        };
        let Some(sequence) = batch.sequence else {
            return storing.await;
        };
        let key = SequenceKey {
            producer: sequence.producer,
            topic_hash: crc_fast::crc32_iscsi(name.as_bytes()),
            partition: index,
        };
        self.rejected_batches.check(key, sequence)?;
        storing
            .await
            .inspect_err(|_| self.rejected_batches.record(key, sequence))
    }

    async fn store(
        &self,
        topic: Topic,
        index: u32,
        batch: &RecordBatch<'_>,
        terms: &mut Terms,
    ) -> KafkaResult<Admitted> {
        topic.require(Right::Publish)?;
        let copies = match terms.acks {
            ALL_REPLICAS => WantedCopies::of(&self.context, &topic, index)?,
            _ => None,
        };
        let mut charge = self.supervisor.account.charge(Pool::Work);
        let records = match batch.codec {
            Some(codec) => Cow::Owned(self.decompress(codec, batch.records, &mut charge).await?),
            None if batch.records.len() > MAX_RECORDS_BYTES => return Err(too_large()),
            None => Cow::Borrowed(batch.records),
        };
        charge
            .grow(&self.context, batch.packed_bytes(&records))
            .await?;
        let mut packed = Vec::with_capacity(batch.packed_bytes(&records));
        batch.pack(&records, &mut packed).await?;
        packed.shrink_to_fit();
        self.supervisor.activity.count_published(batch.count);
        drop(records);
        charge.set(packed.len());
        // With `acks=0`, a client does not send a refused batch again.
        let refusable = match terms.acks {
            0 => Refusable::AsLastResort,
            _ => Refusable::on(&topic),
        };
        let appending = topic.append(index, packed, batch.sequence);
        let admitting = self.supervisor.await_topic(refusable, appending);
        let now = self.broker.shared().now();
        let admitted = self.context.wait(terms.until - now, admitting).await;
        let confirm = admitted.flatten().ok_or_else(|| {
            // The request keeps its memory until all of its batches have been answered.
            terms.until = now;
            ErrorCode::RequestTimedOut.with_message("the topic has no room yet")
        })??;
        Ok(Admitted { confirm, copies })
    }

    async fn decompress(
        &self,
        codec: Codec,
        compressed: &[u8],
        charge: &mut Charge,
    ) -> KafkaResult<Vec<u8>> {
        let corrupt = |error| {
            ErrorCode::CorruptMessage.with_message(format!(
                "a batch cannot be expanded with {codec:?}: {error}"
            ))
        };
        let mut working = self.supervisor.account.charge(Pool::Work);
        working
            .grow(&self.context, codec.working_bytes(compressed))
            .await?;
        let mut decompressor = codec.decompressor(compressed).map_err(corrupt)?;
        let mut records = Vec::new();
        loop {
            let before = records.len();
            let step = decompressor.step_bytes().map_err(corrupt)?;
            if before + step > MAX_RECORDS_BYTES {
                return Err(too_large());
            }
            if before + step > records.capacity() {
                let grown = (before + step).max(2 * before).min(MAX_RECORDS_BYTES);
                charge
                    .grow(&self.context, grown - records.capacity())
                    .await?;
                records.reserve_exact(grown - before);
            }
            if !decompressor.step(&mut records).await.map_err(corrupt)? {
                return Ok(records);
            }
            yield_if_due().await;
        }
    }
}

fn too_large() -> KafkaError {
    ErrorCode::MessageTooLarge.with_message("a batch's records are over 16 MiB; send fewer at once")
}

async fn first_offset(admitted: KafkaResult<Admitted>) -> KafkaResult<i64> {
    let Admitted { confirm, copies } = admitted?;
    let published = match confirm.await {
        // Clients take the usual code for this error to mean that nothing was stored.
        Err(error) if error.kind() == crate::ErrorKind::OutcomeUnknown => {
            return Err(ErrorCode::RequestTimedOut.with_message(error.to_string()));
        }
        outcome => outcome?,
    };
    if let Some(copies) = copies {
        copies.wait().await?;
    }
    Ok(published.offset.cast_signed())
}
