//! Reads a connection's requests. Memory is charged for the bytes that have arrived, not for the
//! length that a request declares.

use std::future::poll_fn;

use crate::model::error::Result;
use crate::model::limits;
use crate::runtime::net::{READ_BYTES, Stream};
use crate::server::context::ShardContext;
use crate::server::memory::{Charge, SMALL_BYTES};

const LENGTH_BYTES: usize = 4;

pub struct RequestReader {
    stream: Stream,
    buffer: Vec<u8>,
    /// Where the next request starts.
    start: usize,
    charge: Charge,
}

impl RequestReader {
    pub fn new(context: &ShardContext, stream: Stream) -> Self {
        Self {
            stream,
            buffer: Vec::new(),
            start: 0,
            charge: Charge::new(context),
        }
    }

    /// The next request, of at most `max_bytes`. `None` if the client has gone.
    pub async fn next(
        &mut self,
        context: &ShardContext,
        max_bytes: usize,
    ) -> Result<Option<&[u8]>> {
        loop {
            let unread = &self.buffer[self.start..];
            let length = unread
                .first_chunk()
                .map_or(0, |length| u32::from_be_bytes(*length) as usize);
            limits::check_size("the request", length, max_bytes)?;
            let missing = (LENGTH_BYTES + length).saturating_sub(unread.len());
            if missing == 0 {
                self.start += LENGTH_BYTES + length;
                return Ok(Some(&self.buffer[self.start - length..self.start]));
            }
            self.compact();
            let most = self.make_room(context, missing).await?;
            let Self { stream, buffer, .. } = self;
            let reading = poll_fn(|context| {
                stream.poll_read_with(context, most, |it| buffer.extend_from_slice(it))
            });
            if !matches!(reading.await, Ok(1..)) {
                return Ok(None);
            }
        }
    }

    fn compact(&mut self) {
        if self.start > 0 {
            self.buffer = self.buffer.split_off(std::mem::take(&mut self.start));
            self.charge.release();
        }
    }

    /// Returns how much may be read. A long request is read to its end and no further, in a buffer
    /// that keeps doubling.
    async fn make_room(&mut self, context: &ShardContext, missing: usize) -> Result<usize> {
        let held = self.buffer.len();
        if held < SMALL_BYTES {
            return Ok(SMALL_BYTES);
        }
        if held == self.buffer.capacity() || self.charge.bytes() == 0 {
            let more = missing.min(held.max(READ_BYTES));
            self.charge
                .grow(context, (held + more).saturating_sub(self.charge.bytes()))
                .await?;
            self.buffer.reserve_exact(more);
        }
        Ok(missing.min(self.buffer.capacity() - held))
    }
}
