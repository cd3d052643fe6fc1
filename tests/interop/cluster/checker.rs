//! Checks what the consumers of one queue see against what its producer and they have been told.
//!
//! Messages are numbered from 0, and a message's key is its number modulo [`KEYS`].

use std::collections::BTreeSet;

pub const KEYS: u64 = 5000;

/// Orders the confirms of acks and the starts of receives.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Tick(u64);

pub struct Checker {
    now: Tick,
    keys: Vec<Key>,
    is_delivered: Vec<bool>,
    /// Their publishes failed, so they may be missing, or come late.
    in_doubt: BTreeSet<u64>,
    pub redeliveries: u64,
}

#[derive(Clone, Default)]
struct Key {
    newest_delivered: Option<u64>,
    newest_acked: Option<(u64, Tick)>,
}

impl Checker {
    pub fn new() -> Self {
        Self {
            now: Tick::default(),
            keys: vec![Key::default(); KEYS as usize],
            is_delivered: Vec::new(),
            in_doubt: BTreeSet::new(),
            redeliveries: 0,
        }
    }

    pub fn tick(&mut self) -> Tick {
        self.now.0 += 1;
        self.now
    }

    pub fn note_in_doubt(&mut self, number: u64) {
        self.in_doubt.insert(number);
    }

    /// `asked` is when the receive began.
    pub fn note_delivered(&mut self, number: u64, asked: Tick) {
        let key = &mut self.keys[(number % KEYS) as usize];
        if let Some((acked, at)) = key.newest_acked {
            assert!(
                number > acked || at > asked,
                "{number} comes after the ack of {acked}"
            );
        }
        let length = self.is_delivered.len().max(number as usize + 1);
        self.is_delivered.resize(length, false);
        if std::mem::replace(&mut self.is_delivered[number as usize], true) {
            self.redeliveries += 1;
            return;
        }
        let before = key.newest_delivered.replace(number);
        assert!(
            before < Some(number),
            "{number} comes after {before:?}, of the same key"
        );
    }

    pub fn note_acked(&mut self, number: u64) {
        let now = self.tick();
        let newest = &mut self.keys[(number % KEYS) as usize].newest_acked;
        if newest.is_none_or(|(acked, _)| number > acked) {
            *newest = Some((number, now));
        }
    }

    /// Returns how many were in doubt.
    pub fn assert_none_lost(&self, sent: u64) -> usize {
        for number in (0..sent).filter(|it| !self.in_doubt.contains(it)) {
            assert_eq!(
                self.is_delivered.get(number as usize),
                Some(&true),
                "{number} is lost"
            );
        }
        self.in_doubt.len()
    }
}
