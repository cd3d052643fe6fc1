//! Reads a request's body, within the size limit and the memory budget.

use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};

use crate::model::error::{Error, ErrorKind, Result};
use crate::model::limits;
use crate::server::memory::{Charge, MemoryWait, Pool, next_capacity};
use crate::server::supervisor::Supervisor;

/// A body holds its memory while it arrives, so it must keep up this rate once its grace period is
/// over.
const SLOWEST_BYTES_PER_SEC: u64 = 16 << 10;
const GRACE_PERIOD: Duration = Duration::from_secs(10);

/// A declared length is checked before a byte is read. The body is charged to `pool` as it comes.
pub async fn read(
    supervisor: &Supervisor,
    incoming: &mut Incoming,
    pool: Pool,
    limit: usize,
) -> Result<(Bytes, Charge)> {
    let Supervisor {
        context, account, ..
    } = supervisor;
    let mut body = Vec::new();
    let mut charge = account.charge(pool);
    let started = Instant::now();
    let declared = incoming.size_hint().exact();
    let declared = declared.map(|bytes| bytes.try_into().unwrap_or(usize::MAX));
    limits::check_size("the request", declared.unwrap_or(0), limit)?;
    charge.check_possible(declared.unwrap_or(0))?;
    while !incoming.is_end_stream() {
        let allowed = GRACE_PERIOD + Duration::from_secs(body.len() as u64 / SLOWEST_BYTES_PER_SEC);
        let receiving = account.receiving();
        let next = context
            .timeout(allowed.saturating_sub(started.elapsed()), incoming.frame())
            .await;
        drop(receiving);
        let Some(frame) = next.ok_or_else(too_slow)? else {
            break;
        };
        let frame = frame.map_err(|error| {
            Error::invalid(format!("the request's body cannot be read: {error}"))
        })?;
        let Some(data) = frame.data_ref() else {
            continue;
        };
        let needed = body.len() + data.len();
        if needed > body.capacity() {
            limits::check_size("the request", needed, limit)?;
            let whole = declared.unwrap_or(needed.max(body.capacity() / 2 * 3).min(limit));
            let capacity = next_capacity(needed, whole);
            charge
                .grow_to(context, capacity, whole, MemoryWait::Bounded)
                .await?;
            body.reserve_exact(capacity - body.len());
        }
        body.extend_from_slice(data);
    }
    Ok((body.into(), charge))
}

fn too_slow() -> Error {
    let rate = SLOWEST_BYTES_PER_SEC >> 10;
    Error::new(
        ErrorKind::Timeout,
        format!("the request's body arrived too slowly; send at least {rate} KiB a second"),
    )
}
