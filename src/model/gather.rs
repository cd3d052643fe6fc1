//! A gather list: encoded bytes that refer to large messages, and do not copy them.
//!
//! Copying 16 MiB into fresh memory takes about 10 ms, most of it in page faults. So an encoder
//! that cannot yield only notes where such bytes belong, and whoever writes the result copies them
//! in slices.
//!
//! Invariant: the shared parts are in order of their positions, which lie within `own`.

use bytes::Bytes;

/// A copy of this size takes about half a millisecond. A shard makes no larger one in one step.
pub const LARGE_BYTES: usize = 1 << 20;
/// Less than this is always copied. A request or a reply has too few messages for that to add up.
const MIN_SHARED_BYTES: usize = 1 << 10;

pub struct Gather {
    own: Vec<u8>,
    /// Parts are copied until `own` has this much.
    copy_limit_bytes: usize,
    shared: Vec<SharedPart>,
    shared_bytes: usize,
}

struct SharedPart {
    /// It goes before this byte of `own`.
    position: usize,
    bytes: Bytes,
}

impl From<Vec<u8>> for Gather {
    fn from(own: Vec<u8>) -> Self {
        Self {
            own,
            copy_limit_bytes: LARGE_BYTES,
            shared: Vec::new(),
            shared_bytes: 0,
        }
    }
}

impl Default for Gather {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl Gather {
    /// One that copies only small parts, for a writer that will copy them all anyway.
    pub fn sharing(own: Vec<u8>) -> Self {
        Self {
            copy_limit_bytes: 0,
            ..own.into()
        }
    }

    /// The bytes that are not shared. They may be added to and overwritten, but not removed.
    #[inline]
    pub fn own(&mut self) -> &mut Vec<u8> {
        &mut self.own
    }

    /// Makes room for as much of `bytes` as will be copied.
    pub fn reserve(&mut self, bytes: usize) {
        self.own.reserve(bytes.min(LARGE_BYTES));
    }

    /// Adds `part`, which lies within `source`. It is copied unless that would be too much.
    #[inline]
    pub fn add(&mut self, source: &Bytes, part: &[u8]) {
        if self.own.len() + part.len() < self.copy_limit_bytes || part.len() < MIN_SHARED_BYTES {
            return self.own.extend_from_slice(part);
        }
        self.shared_bytes += part.len();
        self.shared.push(SharedPart {
            position: self.own.len(),
            bytes: source.slice_ref(part),
        });
    }

    #[inline]
    pub fn total_bytes(&self) -> usize {
        self.own.len() + self.shared_bytes
    }

    /// All of it, if nothing is shared.
    #[inline]
    pub fn as_slice(&self) -> Option<&[u8]> {
        self.shared.is_empty().then_some(&self.own)
    }

    pub fn parts(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        let last = self.shared.last().map_or(0, |part| part.position);
        let pairs = self.shared.iter().flat_map(move |part| {
            let own = std::mem::replace(&mut start, part.position)..part.position;
            [&self.own[own], &part.bytes]
        });
        pairs.chain([&self.own[last..]])
    }

    pub fn into_parts(self) -> Vec<Bytes> {
        let mut own = Bytes::from(self.own);
        let mut parts = Vec::new();
        for part in self.shared.into_iter().rev() {
            parts.extend([own.split_off(part.position), part.bytes]);
        }
        parts.push(own);
        parts.reverse();
        parts
    }

    pub fn to_vec(&self) -> Vec<u8> {
        Vec::from_iter(self.parts()).concat()
    }

    /// Keeps only the first `bytes`, which come before any shared part.
    pub fn clear_after(&mut self, bytes: usize) {
        debug_assert!(self.shared.iter().all(|part| part.position >= bytes));
        self.own.truncate(bytes);
        self.shared.clear();
        self.shared_bytes = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_as_what_was_added_and_copies_only_so_much() {
        let source = Bytes::from_iter((0..2 * LARGE_BYTES).map(|at| (at % 251) as u8));
        let sizes = [5, 2 * LARGE_BYTES, LARGE_BYTES, 0, 9, LARGE_BYTES / 2 + 1];
        let mut gather = Gather::default();
        let mut expected = Vec::new();
        for bytes in sizes.repeat(2) {
            gather.add(&source, &source[..bytes]);
            expected.extend_from_slice(&source[..bytes]);
        }
        assert!(gather.own().len() < LARGE_BYTES);
        assert_eq!(gather.total_bytes(), expected.len());
        assert!(gather.to_vec() == expected);
        assert!(gather.into_parts().concat() == expected);
    }
}
