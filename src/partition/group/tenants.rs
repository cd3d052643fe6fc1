//! Holds each tenant of a group to a number of leases, and to a rate by a token bucket.
//!
//! A tenant that is at a limit has its lanes paused in the schedule, so the others go on. Messages
//! with no tenant have no limit. None of this is durable: the leases are counted by the ack state,
//! and every bucket is full after a start.

use std::collections::{BTreeMap, BTreeSet};

use super::ack_state::AckState;
use crate::model::config::GroupConfig;
use crate::model::rate::Bucket;
use crate::model::time::Time;
use crate::partition::lane::TenantHash;

/// Full buckets are looked for whenever their number has doubled, from this many on.
const FIRST_PRUNE_BUCKETS: usize = 64;
/// What an entry for a tenant takes.
const BUCKET_BYTES: usize = 64;

pub struct TenantLimits {
    max_in_flight: Option<u32>,
    rate_per_sec: Option<f64>,
    /// A tenant with none has a full one.
    buckets: BTreeMap<TenantHash, Bucket>,
    buckets_after_prune: usize,
    /// The messages of the lease that is being filled, which the ack state does not count yet.
    unrecorded: BTreeMap<TenantHash, u32>,
    /// The tenants that were refused for their rate, by when each has a token again.
    refills: BTreeSet<(Time, TenantHash)>,
    /// Those that were refused for their leases.
    at_capacity: BTreeSet<TenantHash>,
    /// Those of them that were refused with unrecorded leases, which may never have been made.
    to_recheck: Vec<TenantHash>,
}

impl TenantLimits {
    pub fn of(config: &GroupConfig) -> Option<Self> {
        config.has_tenant_limit().then(|| Self {
            max_in_flight: config.tenant_max_in_flight,
            rate_per_sec: config.tenant_rate_per_sec,
            buckets: BTreeMap::new(),
            buckets_after_prune: 0,
            unrecorded: BTreeMap::new(),
            refills: BTreeSet::new(),
            at_capacity: BTreeSet::new(),
            to_recheck: Vec::new(),
        })
    }

    /// Whether the tenant may have one more lease now.
    pub fn allows(&mut self, tenant: TenantHash, ack_state: &AckState, now: Time) -> bool {
        let unrecorded = self.unrecorded.get(&tenant).copied().unwrap_or(0);
        let leased = ack_state.leased_of(tenant) + unrecorded;
        if self.max_in_flight.is_some_and(|most| leased >= most) {
            self.at_capacity.insert(tenant);
            return false;
        }
        match self.buckets.get_mut(&tenant).map(|it| it.take(0, now)) {
            Some(Err(refill_at)) => {
                self.refills.insert((refill_at, tenant));
                false
            }
            Some(Ok(_)) | None => true,
        }
    }

    /// Counts a lease that it [allows](Self::allows).
    pub fn charge(&mut self, tenant: TenantHash, now: Time) {
        *self.unrecorded.entry(tenant).or_default() += 1;
        let Some(rate) = self.rate_per_sec else {
            return;
        };
        if self.buckets.len() >= FIRST_PRUNE_BUCKETS.max(2 * self.buckets_after_prune) {
            self.buckets.retain(|_, bucket| !bucket.is_full(now));
            self.buckets_after_prune = self.buckets.len();
        }
        let bucket = self.buckets.entry(tenant).or_insert(Bucket::new(rate));
        let taken = bucket.take(1, now);
        debug_assert_eq!(taken, Ok(1));
    }

    /// Called when the charged leases are recorded.
    pub fn note_recorded(&mut self) {
        let charged = std::mem::take(&mut self.unrecorded).into_keys();
        self.to_recheck
            .extend(charged.filter(|it| self.at_capacity.contains(it)));
    }

    pub fn next_refill(&self) -> Time {
        self.refills.first().map_or(Time::NEVER, |(at, _)| *at)
    }

    /// The refused tenants that may be allowed by now. Each must be asked about again.
    pub fn take_candidates(&mut self, ack_state: &mut AckState, now: Time) -> Vec<TenantHash> {
        let mut candidates = std::mem::take(&mut self.to_recheck);
        if !self.at_capacity.is_empty() {
            match ack_state.take_freed_tenants() {
                Some(freed) => candidates.extend(freed),
                None => candidates.extend(&self.at_capacity),
            }
        }
        candidates.retain(|it| self.at_capacity.remove(it));
        while self.next_refill() <= now
            && let Some((_, tenant)) = self.refills.pop_first()
        {
            candidates.push(tenant);
        }
        candidates
    }

    pub fn memory_bytes(&self) -> usize {
        (self.buckets.len() + self.refills.len() + self.at_capacity.len()) * BUCKET_BYTES
    }
}
