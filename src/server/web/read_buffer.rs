//! Charges the buffer that hyper reads into, which grows with a long head or a fast upload.
//!
//! hyper does not tell its size, so that is estimated as the most that it has had to hold: a whole
//! head, or one read of a body.

use std::io;
use std::sync::Arc;

use crate::server::memory::{Account, Charge, Pool};

/// What hyper starts with, which the connection's own charge covers.
const FIRST_BYTES: usize = 8 << 10;

pub struct ReadBuffer {
    account: Arc<Account>,
    charge: Charge,
    /// What has been read since the last head was parsed.
    unparsed_bytes: usize,
}

impl ReadBuffer {
    pub fn new(account: &Arc<Account>) -> Self {
        Self {
            account: account.clone(),
            charge: account.charge(Pool::Connections),
            unparsed_bytes: 0,
        }
    }

    /// How much of `wanted` may be read. It fails if a head has no more room.
    pub fn allowance(&self, wanted: usize) -> io::Result<usize> {
        let spare = FIRST_BYTES + self.charge.bytes() - self.unparsed_bytes;
        if wanted <= spare || self.account.admits(Pool::Connections, wanted - spare) {
            Ok(wanted)
        } else if spare > 0 {
            Ok(spare)
        } else {
            Err(io::ErrorKind::OutOfMemory.into())
        }
    }

    pub fn note_read(&mut self, bytes: usize) {
        self.unparsed_bytes += bytes;
        let grown = self.unparsed_bytes.saturating_sub(FIRST_BYTES);
        self.charge.set(grown.max(self.charge.bytes()));
    }

    pub fn note_head_parsed(&mut self) {
        self.unparsed_bytes = 0;
    }
}
