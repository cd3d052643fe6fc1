//! Producing. A batch is stored whole or not at all, at consecutive offsets.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use super::configs::ProduceRules;
use super::error::{ErrorCode, KafkaResult};
use super::min_in_sync::ReplicaWait;
use super::session::{PendingProduce, Session};
use super::wire::batch::RecordBatch;
use super::wire::fields::ResponseWriter;
use super::wire::request::Produce;
use crate::broker::{Confirm, Topic};
use crate::model::error::{Error, ErrorKind};
use crate::model::limits::MAX_WAIT_MS;
use crate::model::message::EpochSequence;
use crate::model::rights::Right;
use crate::model::stored::Published;
use crate::model::time::Time;
use crate::server::memory::Pool;
use crate::server::supervisor::Refusable;
use crate::shard::yield_if_due;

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
struct ProduceOptions {
    /// How long they may wait for room.
    until: Time,
    acks: i16,
}

struct Admitted {
    confirm: Confirm<Published>,
    copies: Option<ReplicaWait>,
    append_ms: Option<i64>,
}

/// What a response says of a batch. Each number is -1 if there is none.
struct Stored {
    offset: i64,
    append_ms: i64,
    log_start: i64,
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
                    .with_message("the previous batch was rejected"))
            }
            _ => {
                refused.remove(&key);
                Ok(())
            }
        }
    }
}

impl Session {
    /// Admits the batches. The returned future waits for their confirms and builds the response.
    pub async fn produce(
        &self,
        Produce {
            acks,
            timeout_ms,
            batches,
        }: Produce<'_>,
        mut out: ResponseWriter,
    ) -> PendingProduce {
        let timeout = Duration::from_millis((timeout_ms.max(0) as u64).clamp(1000, MAX_WAIT_MS));
        let mut terms = ProduceOptions {
            until: self.broker.shared().now() + timeout,
            acks,
        };
        let mut admitted = Vec::with_capacity(batches.len());
        for (name, partitions) in batches {
            let mut confirms = Vec::with_capacity(partitions.len());
            for (index, batch) in partitions {
                let confirm = match acks {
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
                    offsets.push((index, await_stored(confirm).await));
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
                        "a produce request with acks=0 failed: {error:?}"
                    )))
                });
            }
            out.by_partition(stored, |out, stored| {
                let field = |pick: fn(&Stored) -> i64| stored.as_ref().map_or(-1, pick);
                out.code(&stored)
                    .i64(field(|it| it.offset))
                    .since(2, |out| out.i64(field(|it| it.append_ms)))
                    .since(5, |out| out.i64(field(|it| it.log_start)))
                    .since(8, |out| out.empty_list().message(&stored))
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
        terms: &mut ProduceOptions,
    ) -> KafkaResult<Admitted> {
        let batch = RecordBatch::parse(bytes)?;
        let storing = async {
            let (topic, index) = self.partition(name.into(), index)?;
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
        terms: &mut ProduceOptions,
    ) -> KafkaResult<Admitted> {
        topic.require(Right::Publish)?;
        let rules = ProduceRules::of(&topic.shared_config());
        let copies = match terms.acks {
            ALL_REPLICAS => ReplicaWait::of(&self.context, &topic, index, rules.min_in_sync)?,
            _ => None,
        };
        let append_ms = rules.is_append_time.then(|| self.wall_ms());
        let mut charge = self.supervisor.account.charge(Pool::Work);
        let converted = self
            .convert(&topic, batch, &rules, append_ms, &mut charge)
            .await?;
        self.supervisor.activity.count_published(batch.count);
        // With `acks=0`, a client does not send a refused batch again.
        let refusable = match terms.acks {
            0 => Refusable::AsLastResort,
            _ => Refusable::on(&topic),
        };
        let appending = topic.append(index, converted);
        let admitting = self.supervisor.await_topic(refusable, appending);
        let now = self.broker.shared().now();
        let admitted = self.context.wait(terms.until - now, admitting).await;
        let confirm = admitted.flatten().ok_or_else(|| {
            // The request keeps its memory until all of its batches have been answered.
            terms.until = now;
            ErrorCode::RequestTimedOut.with_message("timed out waiting for space in the topic")
        })?;
        let confirm = confirm.map_err(|error| match error.kind() {
            ErrorKind::TooLarge => batch.too_large(error.to_string()),
            _ => error.into(),
        })?;
        Ok(Admitted {
            confirm,
            copies,
            append_ms,
        })
    }
}

async fn await_stored(admitted: KafkaResult<Admitted>) -> KafkaResult<Stored> {
    let Admitted {
        confirm,
        copies,
        append_ms,
    } = admitted?;
    let appended = match confirm.whole_batch().await {
        // Clients take the usual code for this error to mean that nothing was stored.
        Err(error) if error.kind() == ErrorKind::OutcomeUnknown => {
            return Err(ErrorCode::RequestTimedOut.with_message(error.to_string()));
        }
        outcome => outcome?,
    };
    if let Some(copies) = copies {
        copies.wait().await?;
    }
    Ok(Stored {
        offset: appended.published(0)?.offset.cast_signed(),
        append_ms: append_ms.unwrap_or(-1),
        log_start: appended.log_start.map_or(-1, |it| it.0.cast_signed()),
    })
}
