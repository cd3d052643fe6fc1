//! Reads a request's body, within the size limit and the memory budget.

use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};

use crate::model::error::{Error, ErrorKind, Result};
use crate::model::limits;
use crate::server::context::ShardContext;
use crate::server::memory::Charge;

/// A body holds its memory while it arrives, so it must keep up this rate once its grace period is
/// over.
const SLOWEST_BYTES_PER_SEC: u64 = 16 << 10;
const GRACE_PERIOD: Duration = Duration::from_secs(10);

/// A declared length is checked and charged before a byte is read. A chunked body is charged as it
/// grows.
pub async fn read(
    context: &ShardContext,
    incoming: &mut Incoming,
    limit: usize,
) -> Result<(Bytes, Charge)> {
    let mut body = Vec::new();
    let mut charge = Charge::new(context);
    let started = Instant::now();
    let declared = incoming.size_hint().exact().unwrap_or(0);
    reserve(
        context,
        &mut body,
        &mut charge,
        declared.try_into().unwrap_or(usize::MAX),
        limit,
    )
    .await?;
    while !incoming.is_end_stream() {
        let allowed = GRACE_PERIOD + Duration::from_secs(body.len() as u64 / SLOWEST_BYTES_PER_SEC);
        let next = context
            .timeout(allowed.saturating_sub(started.elapsed()), incoming.frame())
            .await;
        let Some(frame) = next.ok_or_else(too_slow)? else {
            break;
        };
        let frame = frame.map_err(|error| {
            Error::invalid(format!("the request's body cannot be read: {error}"))
        })?;
        if let Some(data) = frame.data_ref() {
            reserve(context, &mut body, &mut charge, data.len(), limit).await?;
            body.extend_from_slice(data);
        }
    }
    Ok((body.into(), charge))
}

async fn reserve(
    context: &ShardContext,
    body: &mut Vec<u8>,
    charge: &mut Charge,
    more: usize,
    limit: usize,
) -> Result<()> {
    let needed = body.len() + more;
    if needed > body.capacity() {
        limits::check_size("the request", needed, limit)?;
        let capacity = needed.max(body.capacity() / 2 * 3).min(limit);
        charge.grow(context, capacity - body.capacity()).await?;
        body.reserve_exact(capacity - body.len());
    }
    Ok(())
}

fn too_slow() -> Error {
    let rate = SLOWEST_BYTES_PER_SEC >> 10;
    Error::new(
        ErrorKind::Timeout,
        format!("the request's body came too slowly; send at least {rate} KiB a second"),
    )
}
