//! When the delayed messages of one extent come due.
//!
//! Only the nearest times are *listed*. Of the others it keeps a lower bound, and when that is
//! reached, the extent is scanned to list the next few. Times are measured under the current
//! [`Aging`], unless they are called *unaged*.
//!
//! Invariant: every waiting message of the extent is listed, or is not due before `unlisted_from`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::model::clock::Aging;
use crate::model::codec::{Codec, Decoded, Reader};
use crate::model::ids::Offset;
use crate::model::time::Time;

/// Stands for any later time, since [`Time::NEVER`] means that no message waits.
const LATEST: Time = Time(Time::NEVER.0 - 1);

pub struct DueTimes {
    /// Some of these messages may have been removed since.
    listed: BinaryHeap<Reverse<(Time, Offset)>>,
    unlisted_from: Time,
    /// Where the scan that is under way continues.
    scan_from: Option<Offset>,
    first_stored_at: Time,
    last_stored_at: Time,
    last_unaged: Time,
}

impl DueTimes {
    pub fn new() -> Self {
        Self {
            listed: BinaryHeap::new(),
            unlisted_from: Time::NEVER,
            scan_from: None,
            first_stored_at: Time::NEVER,
            last_stored_at: Time::ZERO,
            last_unaged: Time::ZERO,
        }
    }

    /// How many entries it has allocated.
    pub fn capacity(&self) -> usize {
        self.listed.capacity()
    }

    pub fn add(&mut self, offset: Offset, stored_at: Time, delay_ms: u64, aging: &Aging) {
        self.first_stored_at = self.first_stored_at.min(stored_at);
        self.last_stored_at = self.last_stored_at.max(stored_at);
        self.last_unaged = self.last_unaged.max(stored_at.plus_ms(delay_ms));
        self.list(offset, aging.backdate(stored_at).plus_ms(delay_ms));
    }

    pub fn list(&mut self, offset: Offset, due: Time) {
        self.listed.push(Reverse((due.min(LATEST), offset)));
    }

    /// No waiting message is due before this.
    pub fn next(&self) -> Time {
        self.first_listed().min(self.unlisted_from)
    }

    pub fn first_listed(&self) -> Time {
        self.listed.peek().map_or(Time::NEVER, |first| first.0.0)
    }

    pub fn pop_listed(&mut self) -> Option<Offset> {
        self.listed.pop().map(|first| first.0.1)
    }

    pub fn are_all_due(&self, aging: &Aging, now: Time) -> bool {
        self.last_unaged
            .0
            .saturating_sub(self.least_aging_us(aging))
            <= now.0
    }

    /// Where to continue the scan of an extent that begins at `first`. It starts one if need be.
    pub fn scan_position(&mut self, first: Offset) -> Offset {
        if self.scan_from.is_none() {
            self.unlist_all();
        }
        *self.scan_from.get_or_insert(first)
    }

    pub fn advance_scan(&mut self, to: Offset) {
        self.scan_from = Some(to);
    }

    /// Notes that every waiting message is listed.
    pub fn finish_scan(&mut self) {
        self.scan_from = None;
        self.unlisted_from = Time::NEVER;
    }

    /// Shortens the list to the `least` nearest times, and those that come by `keep_until`.
    pub fn trim(&mut self, least: usize, keep_until: Time) {
        if self.scan_from.is_some() {
            return;
        }
        let mut kept = Vec::new();
        while (kept.len() < least || self.first_listed() <= keep_until)
            && let Some(entry) = self.listed.pop()
        {
            kept.push(entry);
        }
        self.unlist_all();
        kept.shrink_to_fit();
        self.listed = kept.into();
    }

    fn unlist_all(&mut self) {
        self.unlisted_from = self.next();
        self.listed.clear();
    }

    /// Replaces the times with a bound that holds under the `new` rules.
    pub fn change_aging(&mut self, old: &Aging, new: &Aging) {
        let unaged = self.next_unaged(old);
        // The oldest message gains the most age, unless its time cannot be moved back that far.
        self.unlisted_from = match new.backdate(self.first_stored_at) {
            Time::ZERO => Time::ZERO,
            aged => Time(unaged.0.saturating_sub(self.first_stored_at.0 - aged.0)),
        };
        self.listed = BinaryHeap::new();
        self.scan_from = None;
    }

    /// The least that `aging` brings any of the messages forward by.
    fn least_aging_us(&self, aging: &Aging) -> u64 {
        let gain_us = |stored_at: Time| stored_at.0 - aging.backdate(stored_at).0;
        gain_us(self.first_stored_at).min(gain_us(self.last_stored_at))
    }

    fn next_unaged(&self, aging: &Aging) -> Time {
        Time(self.next().0.saturating_add(self.least_aging_us(aging))).min(LATEST)
    }

    /// Writes the bounds alone, unaged.
    pub fn save(&self, aging: &Aging, out: &mut Vec<u8>) {
        (self.first_stored_at, self.last_stored_at).put(out);
        (self.next_unaged(aging), self.last_unaged).put(out);
    }

    pub fn restore(input: &mut Reader<'_>, aging: &Aging) -> Decoded<Self> {
        let mut times = Self {
            first_stored_at: input.get()?,
            last_stored_at: input.get()?,
            unlisted_from: input.get()?,
            last_unaged: input.get()?,
            ..Self::new()
        };
        times.change_aging(&Aging::default(), aging);
        Ok(times)
    }
}
