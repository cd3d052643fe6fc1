//! Reads a connection's requests. Memory is charged for the bytes that have arrived, not for the
//! length that a request declares.

use std::sync::Arc;

use crate::model::error::Result;
use crate::model::limits;
use crate::runtime::net::Stream;
use crate::server::context::ShardContext;
use crate::server::memory::{Account, Charge, MemoryWait, Pool, read_more};

const LENGTH_BYTES: usize = 4;

pub struct RequestReader {
    stream: Stream,
    buffer: Vec<u8>,
    /// Where the next request starts.
    start: usize,
    charge: Charge,
}

impl RequestReader {
    pub fn new(account: &Arc<Account>, stream: Stream) -> Self {
        Self {
            stream,
            buffer: Vec::new(),
            start: 0,
            charge: account.charge(Pool::Requests),
        }
    }

    /// The next request, of at most `max_bytes`. `None` if the client has gone. The protocol
    /// cannot refuse a request that has not been read, so it waits for memory without limit.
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
            let Self {
                stream,
                buffer,
                charge,
                ..
            } = self;
            if read_more(
                context,
                stream,
                buffer,
                charge,
                missing,
                MemoryWait::Unbounded,
            )
            .await?
                == 0
            {
                return Ok(None);
            }
        }
    }

    fn compact(&mut self) {
        if self.start > 0 {
            self.buffer = self.buffer.split_off(std::mem::take(&mut self.start));
            self.charge.set_for_buffer(self.buffer.len());
        }
    }
}
