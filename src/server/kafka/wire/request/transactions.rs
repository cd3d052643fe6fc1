//! The requests of idempotent and transactional producers.

use super::groups::{self, MemberIdentity, OffsetAndMetadata};
use crate::model::codec::Decoded;
use crate::model::message::ProducerEpoch;
use crate::server::kafka::wire::fields::{ByPartition, FieldReader};

pub enum TransactionRequest<'a> {
    Init {
        id: Option<&'a str>,
        timeout_ms: i32,
        was: Option<ProducerEpoch>,
    },
    AddPartitions {
        from: Transactional<'a>,
        partitions: ByPartition<&'a str, ()>,
    },
    AddOffsets {
        from: Transactional<'a>,
        group: &'a str,
    },
    CommitOffsets {
        from: Transactional<'a>,
        member: MemberIdentity<'a>,
        offsets: ByPartition<&'a str, OffsetAndMetadata<'a>>,
    },
    End {
        from: Transactional<'a>,
        commits: bool,
    },
}

/// The producer that a request claims to come from.
#[derive(Clone, Copy)]
pub struct Transactional<'a> {
    pub id: &'a str,
    pub producer: ProducerEpoch,
}

/// A negative number becomes one that no producer has.
fn producer(it: &mut FieldReader<'_>) -> Decoded<ProducerEpoch> {
    Ok(ProducerEpoch {
        id: it.i64()?.cast_unsigned(),
        epoch: it.i16()?.cast_unsigned(),
    })
}

fn transactional<'a>(it: &mut FieldReader<'a>) -> Decoded<Transactional<'a>> {
    Ok(Transactional {
        id: it.text()?,
        producer: producer(it)?,
    })
}

pub fn init<'a>(it: &mut FieldReader<'a>) -> Decoded<TransactionRequest<'a>> {
    Ok(TransactionRequest::Init {
        id: it.nullable_text()?,
        timeout_ms: it.i32()?,
        was: it.since(3, producer)?.filter(|it| it.id.cast_signed() >= 0),
    })
}

pub fn add_partitions<'a>(it: &mut FieldReader<'a>) -> Decoded<TransactionRequest<'a>> {
    Ok(TransactionRequest::AddPartitions {
        from: transactional(it)?,
        partitions: it.partitions()?.unwrap_or_default(),
    })
}

pub fn add_offsets<'a>(it: &mut FieldReader<'a>) -> Decoded<TransactionRequest<'a>> {
    Ok(TransactionRequest::AddOffsets {
        from: transactional(it)?,
        group: it.text()?,
    })
}

pub fn offset_commit<'a>(it: &mut FieldReader<'a>) -> Decoded<TransactionRequest<'a>> {
    let id = it.text()?;
    let group = it.text()?;
    let producer = producer(it)?;
    Ok(TransactionRequest::CommitOffsets {
        from: Transactional { id, producer },
        member: MemberIdentity {
            group,
            generation: it.since(3, FieldReader::i32)?.unwrap_or(-1),
            id: it.since(3, FieldReader::text)?.unwrap_or_default(),
            instance: it.since(3, FieldReader::nullable_text)?.flatten(),
        },
        offsets: groups::offsets(it, 2)?,
    })
}

pub fn end<'a>(it: &mut FieldReader<'a>) -> Decoded<TransactionRequest<'a>> {
    Ok(TransactionRequest::End {
        from: transactional(it)?,
        commits: it.bool()?,
    })
}
