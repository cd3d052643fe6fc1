//! Reads frames into a buffer that is charged as it grows.
//!
//! A peer holds memory for what it has sent, and not for what it declares, until it has sent enough
//! to be given the rest at once.

use std::future::poll_fn;

use super::{Charge, MemoryWait, SMALL_BYTES, TINY_BYTES};
use crate::model::error::Result;
use crate::runtime::net::{READ_BYTES, Stream};
use crate::server::context::ShardContext;

/// A request that has sent this much gets all of its memory in one step. If many kept doubling,
/// they would fill the pool with parts, and none could finish.
const WHOLE_AFTER_BYTES: usize = 1 << 20;

/// The next size of a buffer that must hold `needed` bytes now, and `whole` in the end.
pub fn next_capacity(needed: usize, whole: usize) -> usize {
    match needed >= WHOLE_AFTER_BYTES {
        true => whole,
        false => (2 * needed).max(SMALL_BYTES / 2).min(whole),
    }
}

/// Reads into `buffer`, which has the start of a frame that lacks `missing` bytes, or as much of
/// one as does not tell its length. A long frame is read to its end and no further.
///
/// Returns how much it has read, which is 0 if the peer has gone. It fails if there is no memory.
/// Cancelling it loses nothing.
pub async fn read_more(
    context: &ShardContext,
    stream: &mut Stream,
    buffer: &mut Vec<u8>,
    charge: &mut Charge,
    missing: usize,
    patience: MemoryWait,
) -> Result<usize> {
    let held = buffer.len();
    let pool = charge.pool();
    let is_long = held >= READ_BYTES
        || (held > TINY_BYTES && charge.account().read_allowance(pool) < READ_BYTES);
    if !is_long || charge.bytes() <= held {
        charge.set_for_buffer(held);
    }
    let mut spare = None;
    if is_long {
        if charge.bytes() == held {
            let whole = held + missing;
            let capacity = next_capacity(held, whole);
            Box::pin(charge.grow_to(context, capacity, whole, patience)).await?;
        }
        let most = missing.min(charge.bytes() - held);
        buffer.reserve_exact(most);
        spare = Some(most);
    }
    let account = charge.account();
    let receiving = (held > TINY_BYTES).then(|| account.receiving());
    let reading = poll_fn(|task| {
        // Memory may have run short while the connection was idle.
        let most = spare.unwrap_or_else(|| account.read_allowance(pool));
        stream.poll_read_with(task, most, |bytes| buffer.extend_from_slice(bytes))
    });
    let length = reading.await.unwrap_or(0);
    drop(receiving);
    if !is_long {
        charge.set_for_buffer(buffer.len());
    }
    Ok(length)
}
