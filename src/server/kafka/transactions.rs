//! The requests of idempotent and transactional producers, apart from `Produce`.
//!
//! The engine has the transactions. This checks rights and group membership, and picks the error
//! codes.

use super::error::{ErrorCode, KafkaError, KafkaResult, as_coordinator};
use super::offsets::engine_group_name;
use super::session::{CONCURRENT_PARTITIONS, Session};
use super::wire::fields::{ByPartition, ResponseWriter};
use super::wire::request::{MemberIdentity, OffsetAndMetadata, TransactionRequest, Transactional};
use crate::broker::Topic;
use crate::broker::transactions::producers::TransactionalId;
use crate::model::error::{Error, ErrorKind};
use crate::model::limits::MAX_TRANSACTION_TIMEOUT_MS;
use crate::model::message::ProducerEpoch;
use crate::model::rights::Right;
use crate::server::random_bytes;

/// Earlier versions of a request have no code of their own for a producer that is fenced off.
fn refusal(knows_fenced: bool) -> impl Fn(Error) -> KafkaError {
    move |error| match error.kind() {
        ErrorKind::Stale if knows_fenced => ErrorCode::ProducerFenced.into(),
        ErrorKind::NotFound => ErrorCode::InvalidProducerIdMapping.into(),
        ErrorKind::Conflict => ErrorCode::InvalidTxnState.into(),
        ErrorKind::Forbidden => ErrorCode::TransactionalIdAuthorizationFailed.into(),
        ErrorKind::Invalid => ErrorCode::InvalidRequest.into(),
        _ => as_coordinator(error),
    }
}

impl Session {
    pub async fn answer_transactional(
        &self,
        request: TransactionRequest<'_>,
        out: &mut ResponseWriter,
    ) {
        let refuse = refusal(out.throttle_since(0).version >= 2);
        match request {
            TransactionRequest::Init {
                id,
                timeout_ms,
                was,
            } => {
                let started = self
                    .start_producer(id, timeout_ms, was, out.version >= 4)
                    .await;
                out.code(&started)
                    .i64(started.as_ref().map_or(-1, |it| it.id.cast_signed()))
                    .i16(started.as_ref().map_or(-1, |it| it.epoch.cast_signed()));
            }
            TransactionRequest::AddPartitions { from, partitions } => {
                let found = self.find_allowed(&partitions, Right::Publish).await;
                let is_whole = found
                    .iter()
                    .flat_map(|(_, it)| it)
                    .all(|(_, it)| it.is_ok());
                let added = match is_whole {
                    true => self.enlist(from, &found).await.map_err(refuse),
                    false => Err(ErrorCode::OperationNotAttempted.into()),
                };
                out.by_partition(found, |out, found| out.code(&found.and(added.clone())));
            }
            TransactionRequest::AddOffsets { from, group } => {
                let adding = async {
                    engine_group_name(group)?;
                    self.enlist(from, &Vec::new()).await.map_err(refuse)
                };
                out.code(&adding.await);
            }
            TransactionRequest::CommitOffsets {
                from,
                member,
                offsets,
            } => {
                let staged = self.stage_offsets(from, member, &offsets).await;
                out.by_partition(staged, |out, outcome| out.code(&outcome));
            }
            TransactionRequest::End { from, commits } => {
                let ending = async {
                    let id = TransactionalId::open(&self.broker, from.id).await?;
                    id.end(from.producer, commits).await
                };
                out.code(&ending.await.map_err(refuse));
            }
        }
    }

    /// A producer that is only idempotent gets a random id, which is unique without being stored.
    async fn start_producer(
        &self,
        id: Option<&str>,
        timeout_ms: i32,
        was: Option<ProducerEpoch>,
        knows_fenced: bool,
    ) -> KafkaResult<ProducerEpoch> {
        let Some(id) = id else {
            let id = u64::from_le_bytes(random_bytes()) >> 1;
            return Ok(ProducerEpoch { id, epoch: 0 });
        };
        let timeout_ms = u64::try_from(timeout_ms).ok();
        let timeout_ms = timeout_ms.filter(|it| (1..=MAX_TRANSACTION_TIMEOUT_MS).contains(it));
        let timeout_ms = timeout_ms.ok_or(ErrorCode::InvalidTransactionTimeout)?;
        let starting = async {
            TransactionalId::open(&self.broker, id)
                .await?
                .start(timeout_ms, was)
                .await
        };
        starting.await.map_err(refusal(knows_fenced))
    }

    async fn find_allowed<'a, T: Copy>(
        &self,
        partitions: &ByPartition<&'a str, T>,
        right: Right,
    ) -> ByPartition<&'a str, KafkaResult<(Topic, u32)>> {
        let check = async |topic: Topic, index, _| {
            topic.require(right)?;
            Ok((topic, index))
        };
        self.for_partitions(partitions, CONCURRENT_PARTITIONS, check)
            .await
    }

    /// Adds those of the partitions that were found.
    async fn enlist(
        &self,
        from: Transactional<'_>,
        found: &ByPartition<&str, KafkaResult<(Topic, u32)>>,
    ) -> crate::Result<()> {
        let partitions = found
            .iter()
            .flat_map(|(_, it)| it)
            .filter_map(|(_, it)| it.clone().ok());
        let id = TransactionalId::open(&self.broker, from.id).await?;
        id.enlist(from.producer, &Vec::from_iter(partitions)).await
    }

    /// The member is checked again once its offsets are staged. If it has lost its partitions by then,
    /// their new owner may have read the old offsets, and so these must not commit.
    async fn stage_offsets<'a>(
        &self,
        from: Transactional<'_>,
        member: MemberIdentity<'_>,
        offsets: &ByPartition<&'a str, OffsetAndMetadata<'_>>,
    ) -> ByPartition<&'a str, KafkaResult<()>> {
        let check_member = async || {
            // Older clients do not say which member they are, and count on their ids alone.
            let is_unnamed = member.generation < 0 && member.id.is_empty();
            self.may_commit(member, is_unnamed, offsets)
                .await
                .or_else(|error| match error.code {
                    // No member has its new partitions yet.
                    ErrorCode::RebalanceInProgress => Ok(()),
                    ErrorCode::StaleMemberEpoch => Err(ErrorCode::IllegalGeneration.into()),
                    _ => Err(error),
                })
        };
        let preparing = async {
            let name = engine_group_name(member.group)?;
            check_member().await?;
            let found = self.find_allowed(offsets, Right::Consume).await;
            self.enlist(from, &found).await.map_err(refusal(false))?;
            Ok(name)
        };
        let offset_group = preparing.await;
        let staged = self
            .store_offsets(&offset_group, offsets, Some(from.producer))
            .await;
        let Ok(name) = offset_group else {
            return staged;
        };
        let Err(lost) = check_member().await else {
            return staged;
        };
        let take_back = async |topic: Topic, index, _| {
            topic
                .unstage_position(&name, index, from.producer)
                .await
                .ok();
            Err(lost.clone())
        };
        self.for_partitions(offsets, CONCURRENT_PARTITIONS, take_back)
            .await
    }
}
