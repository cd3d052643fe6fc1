//! The set of keys that a pass of compaction has seen, in a bounded amount of memory.
//!
//! A key is kept as 96 bits of its SipHash under a secret, so no publisher can make two keys
//! collide. The set is many tables, so that growing one of them is a short step.

use hashbrown::HashTable;
use siphasher::sip128::SipHasher13;

const TABLES: usize = 256;

pub type Fingerprint = [u32; 3];

pub struct KeySet {
    hasher: SipHasher13,
    tables: Vec<HashTable<Fingerprint>>,
    len: usize,
    memory_bytes: usize,
}

fn hash_of(fingerprint: &Fingerprint) -> u64 {
    u64::from(fingerprint[0]) << 32 | u64::from(fingerprint[1])
}

impl KeySet {
    pub fn new(secret: u64) -> Self {
        Self {
            hasher: SipHasher13::new_with_keys(secret, !secret),
            tables: vec![HashTable::new(); TABLES],
            len: 0,
            memory_bytes: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    #[inline]
    pub fn fingerprint(&self, key: &[u8]) -> Fingerprint {
        let hash = self.hasher.hash(key);
        [(hash.h1 >> 32) as u32, hash.h1 as u32, hash.h2 as u32]
    }

    #[inline]
    pub fn contains(&self, key: &Fingerprint) -> bool {
        let table = &self.tables[key[2] as usize % TABLES];
        table.find(hash_of(key), |it| it == key).is_some()
    }

    /// Adds a key that it does not have. Returns false if that would take more than `limit_bytes`.
    /// An empty set always has room.
    #[inline]
    pub fn insert(&mut self, key: Fingerprint, limit_bytes: usize) -> bool {
        let table = &mut self.tables[key[2] as usize % TABLES];
        let before = table.allocation_size();
        let must_grow = table.len() == table.capacity();
        if must_grow && self.len > 0 && self.memory_bytes + 2 * before > limit_bytes {
            return false;
        }
        table.insert_unique(hash_of(&key), key, hash_of);
        self.memory_bytes += table.allocation_size() - before;
        self.len += 1;
        true
    }

    /// It keeps its memory for the next pass.
    pub fn clear(&mut self) {
        self.tables.iter_mut().for_each(HashTable::clear);
        self.len = 0;
    }
}
