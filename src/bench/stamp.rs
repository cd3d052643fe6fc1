//! The identity and times at the start of every body.

pub const STAMP_BYTES: usize = 32;

#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub producer: u32,
    pub key: u32,
    pub sequence: u64,
    /// When the send was due, and when it began, in nanoseconds from the start of the run.
    pub due_ns: u64,
    pub sent_ns: u64,
}

impl Stamp {
    #[inline]
    pub fn body(self, size: usize) -> Vec<u8> {
        let mut body = Vec::with_capacity(size);
        for word in [
            u64::from(self.producer) << 32 | u64::from(self.key),
            self.sequence,
            self.due_ns,
            self.sent_ns,
        ] {
            body.extend_from_slice(&word.to_le_bytes());
        }
        body.resize(size, self.sequence as u8);
        body
    }

    /// Reads the stamp. Returns `None` if the body is not one of this run's messages.
    #[inline]
    pub fn of(body: &[u8], size: usize) -> Option<Self> {
        let words: &[[u8; 8]; 4] = body.as_chunks().0.first_chunk()?;
        let [who, sequence, due_ns, sent_ns] = words.map(u64::from_le_bytes);
        let is_whole = body.len() == size
            && body[STAMP_BYTES..]
                .last()
                .is_none_or(|last| *last == sequence as u8);
        is_whole.then_some(Self {
            producer: (who >> 32) as u32,
            key: who as u32,
            sequence,
            due_ns,
            sent_ns,
        })
    }
}
