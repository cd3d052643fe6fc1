//! The requests that write and read records.

use super::Request;
use crate::model::codec::Decoded;
use crate::partition::Isolation;
use crate::server::kafka::wire::fields::{ByPartition, FieldReader, TopicRef};

pub struct Produce<'a> {
    pub acks: i16,
    pub timeout_ms: i32,
    pub batches: ByPartition<&'a str, &'a [u8]>,
}

pub struct Fetch<'a> {
    pub max_wait_ms: i32,
    pub min_bytes: i32,
    pub max_bytes: i32,
    pub isolation: Isolation,
    pub has_session: bool,
    pub wanted: ByPartition<TopicRef<'a>, FetchRange>,
}

#[derive(Clone, Copy)]
pub struct FetchRange {
    pub offset: i64,
    pub max_bytes: i32,
}

pub fn produce<'a>(it: &mut FieldReader<'a>) -> Decoded<Produce<'a>> {
    // Each batch says whether it is transactional, and its partition knows the transaction.
    let _transactional_id = it.since(3, FieldReader::nullable_text)?;
    Ok(Produce {
        acks: it.i16()?,
        timeout_ms: it.i32()?,
        batches: it.by_partition(FieldReader::bytes)?,
    })
}

fn isolation(it: &mut FieldReader<'_>) -> Decoded<Isolation> {
    Ok(match it.i8()? {
        0 => Isolation::Uncommitted,
        _ => Isolation::Committed,
    })
}

pub fn fetch<'a>(it: &mut FieldReader<'a>) -> Decoded<Fetch<'a>> {
    let _replica = (it.version < 15).then(|| it.i32()).transpose()?;
    let max_wait_ms = it.i32()?;
    let min_bytes = it.i32()?;
    let max_bytes = it.i32()?;
    let isolation = isolation(it)?;
    let session = it.since(7, |it| Ok((it.i32()?, it.i32()?)))?;
    let partition = |it: &mut FieldReader<'a>| {
        let index = it.i32()?;
        let _leader_epoch = it.since(9, FieldReader::i32)?;
        let offset = it.i64()?;
        let _last_fetched_epoch = it.since(12, FieldReader::i32)?;
        let _log_start = it.since(5, FieldReader::i64)?;
        let max_bytes = it.i32()?;
        Ok((index, FetchRange { offset, max_bytes }))
    };
    let wanted = it.structs(|it| {
        let topic = match it.version {
            ..13 => TopicRef::Name(it.text()?),
            _ => TopicRef::Id(it.uuid()?),
        };
        Ok((topic, it.structs(partition)?))
    })?;
    Ok(Fetch {
        max_wait_ms,
        min_bytes,
        max_bytes,
        isolation,
        has_session: session.is_some_and(|(id, epoch)| id != 0 && epoch > 0),
        wanted,
    })
}

pub fn list_offsets<'a>(it: &mut FieldReader<'a>) -> Decoded<Request<'a>> {
    let _replica = it.i32()?;
    Ok(Request::ListOffsets {
        isolation: it.since(2, isolation)?.unwrap_or(Isolation::Uncommitted),
        wanted: it.by_partition(|it| it.since(4, FieldReader::i32).and_then(|_| it.i64()))?,
    })
}
