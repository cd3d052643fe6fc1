//! Feeds one group's delivery queue from one partition, and brings back what its consumers did.

use std::sync::Arc;

use super::{Collected, DeliveryQueue, Report, SourceStatus};
use crate::model::config::DeliveryMode;
use crate::model::error::Error;
use crate::model::ids::GroupId;
use crate::model::receipt::LeaseOptions;
use crate::model::time::Time;
use crate::partition::{Offer, Partition, Settlement, Stall, Turn};
use crate::shard::runtime::{DurabilityWait, Outbox, PendingReply};

/// How many offers are kept out ahead of demand, at the start and at most.
const MIN_DEPTH: usize = 32;
const MAX_DEPTH: usize = 1024;
const MAX_OFFER_BYTES: usize = 512 << 10;
/// Offers go back when none has been claimed for this long.
const IDLE_OFFERS_MS: u64 = 100;

/// Buffers that every poll reuses.
#[derive(Default)]
pub struct Scratch {
    pub settlements: Vec<Settlement>,
    pub offers: Vec<Offer>,
    pub batch: Vec<u8>,
    pub outbox: Outbox,
}

pub struct Dispatcher {
    pub queue: Arc<DeliveryQueue>,
    /// Whether a task is handing over the group's moves.
    pub is_moving: bool,
    depth: usize,
    /// Until then, consumers count as active and offers are made ahead of them.
    active_until: Time,
    /// What the last `collect` found, less any offers recalled since.
    demand: Demand,
    /// Credit to give back with the next report.
    unspent: usize,
    /// The group's arrivals when its offers were made, if they were chosen by rank.
    ranked_at: Option<u64>,
}

#[derive(Clone, Copy, Default)]
struct Demand {
    offers: usize,
    offer_bytes: usize,
    waiting: usize,
    unserved: usize,
    has_requests: bool,
    is_limited: bool,
}

/// What is left to do after a feed's turn.
pub struct Served {
    pub stall: Option<Stall>,
    pub wake_at: Time,
}

impl Dispatcher {
    pub fn new(queue: Arc<DeliveryQueue>) -> Self {
        Self {
            queue,
            is_moving: false,
            depth: MIN_DEPTH,
            active_until: Time::ZERO,
            demand: Demand::default(),
            unspent: 0,
            ranked_at: None,
        }
    }

    pub fn group(&self) -> GroupId {
        self.queue.group
    }

    /// Whether the last poll left a request waiting.
    pub fn is_asked(&self) -> bool {
        self.demand.has_requests
    }

    /// Turns claims into leases, and applies settlements.
    pub fn collect(
        &mut self,
        partition: &mut Partition,
        scratch: &mut Scratch,
        outbox: &mut Outbox,
        now: Time,
    ) {
        let Collected {
            claimed,
            resolver,
            offers,
            offer_bytes,
            waiting,
            unserved,
            has_requests,
            is_limited,
        } = self
            .queue
            .collect(partition.id().index, &mut scratch.settlements, now);
        self.demand = Demand {
            offers,
            offer_bytes,
            waiting,
            unserved,
            has_requests,
            is_limited,
        };
        partition.claim(self.group(), claimed, now);
        if claimed > 0 {
            self.depth = self.depth.max(claimed * 2).min(MAX_DEPTH);
            self.active_until = now.plus_ms(IDLE_OFFERS_MS);
        } else if now >= self.active_until {
            self.depth = MIN_DEPTH;
            self.recall(partition, now);
        }
        if let Some(resolver) = resolver {
            if partition.needs_recall(self.group(), &scratch.settlements) {
                self.recall(partition, now);
            }
            let stale = partition.settle(self.group(), &scratch.settlements, now);
            scratch.settlements.clear();
            outbox.push(
                DurabilityWait::Promised,
                PendingReply::Settled(resolver, stale),
            );
        }
    }

    pub fn recall(&mut self, partition: &mut Partition, now: Time) {
        if partition.has_offers(self.group()) {
            let (claimed, withdrawn) = self.queue.recall(partition.id().index);
            partition.claim(self.group(), claimed, now);
            partition.recall(self.group(), now);
            self.unspent += withdrawn;
            (self.demand.offers, self.demand.offer_bytes) = (0, 0);
        }
    }

    /// Answers requests, tops up offers, and reports. `fault` says why a message that is absent
    /// cannot be read.
    pub fn serve(
        &mut self,
        partition: &mut Partition,
        scratch: &mut Scratch,
        outbox: &mut Outbox,
        mut turn: Turn,
        fault: impl Fn(Stall) -> Option<Error>,
    ) -> Served {
        let (group, source) = (self.group(), partition.id().index);
        // Promoting has its own fuel, so that a flood of due messages does not keep any of them
        // from going out.
        let promoted = partition.promote(group, &mut turn.clone());
        turn.is_awaited = self.demand.has_requests || self.demand.unserved > self.demand.offers;
        let mut gave = false;
        // What is not indexed yet may outrank what is on offer.
        let indexed = partition
            .catch_up(group, &mut turn)
            .inspect_err(|_| self.recall(partition, turn.now));
        let given = indexed.and_then(|()| {
            self.answer_requests(partition, outbox, &mut turn, &mut gave)?;
            self.top_up(partition, &mut scratch.offers, &mut turn)
        });
        self.demand.has_requests &= !gave;
        gave |= !scratch.offers.is_empty();
        let status = match given {
            Err(stall) => fault(stall).map_or(SourceStatus::Working, SourceStatus::Failed),
            Ok(()) if partition.may_have_work(group) => SourceStatus::Ready,
            Ok(()) if promoted.is_err() => SourceStatus::Working,
            Ok(()) => SourceStatus::Empty,
        };
        let report = Report {
            status,
            held: partition.held(group),
            unspent: std::mem::take(&mut self.unspent),
            gave,
        };
        let throttled_until = self
            .queue
            .report(source, &mut scratch.offers, report)
            .unwrap_or(Time::NEVER);
        let idle_at = if partition.has_offers(group) {
            self.active_until
        } else {
            Time::NEVER
        };
        Served {
            stall: given.and(promoted).err(),
            wake_at: throttled_until.min(idle_at),
        }
    }

    fn answer_requests(
        &mut self,
        partition: &mut Partition,
        outbox: &mut Outbox,
        turn: &mut Turn,
        gave: &mut bool,
    ) -> Result<(), Stall> {
        let (group, source) = (self.group(), partition.id().index);
        if self.demand.has_requests {
            self.recall(partition, turn.now);
        }
        while self.demand.has_requests
            && partition.may_have_work(group)
            && let Some((request, credit)) = self.queue.take_request(source, turn.now)
        {
            let mut offers = Vec::new();
            let outcome = partition.lease(
                group,
                LeaseOptions {
                    max_messages: credit,
                    ..request.options
                },
                turn,
                &mut offers,
            );
            self.unspent += credit - offers.len();
            if offers.is_empty() {
                self.queue.put_back(request);
                return outcome;
            }
            *gave = true;
            if request.patience == crate::shard::Patience::Polling {
                self.active_until = turn.now.plus_ms(IDLE_OFFERS_MS);
            }
            let is_settled = partition.group_config(group).delivery == DeliveryMode::AtMostOnce;
            let durability = if is_settled {
                DurabilityWait::Synced
            } else {
                DurabilityWait::Nothing
            };
            outbox.push(
                durability,
                PendingReply::Answer(Box::new(self.queue.answer(request, offers, is_settled))),
            );
            outcome?;
        }
        Ok(())
    }

    fn top_up(
        &mut self,
        partition: &mut Partition,
        offers: &mut Vec<Offer>,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        let group = self.group();
        let is_active = self.demand.waiting > 0 || turn.now < self.active_until;
        if !is_active || partition.group_config(group).delivery == DeliveryMode::AtMostOnce {
            return Ok(());
        }
        // Under ranks, offers are right only until another message becomes ready.
        if (self.ranked_at.is_some() || partition.is_ranked(group))
            && self.ranked_at != Some(partition.arrivals(group))
        {
            self.recall(partition, turn.now);
            (self.depth, self.ranked_at) = (MIN_DEPTH, None);
        }
        // Under limits, an offer made early would hold credit that is wanted elsewhere.
        let is_strict = self.demand.is_limited;
        if is_strict && self.demand.offers > self.demand.unserved {
            self.recall(partition, turn.now);
        }
        let depth = if is_strict {
            self.demand.unserved
        } else {
            self.depth.max(self.demand.unserved)
        };
        let mut wanted = depth.saturating_sub(self.demand.offers);
        let room = MAX_OFFER_BYTES.saturating_sub(self.demand.offer_bytes);
        if wanted == 0 || (room == 0 && !turn.is_awaited) || !partition.may_have_work(group) {
            return Ok(());
        }
        if self.demand.is_limited {
            wanted = self
                .queue
                .take_credit(partition.id().index, wanted, turn.now);
        }
        let is_ranked = self.ranked_at.is_some() || partition.is_ranked(group);
        let outcome = partition.offer(group, (wanted, room), turn, offers);
        self.ranked_at = is_ranked.then(|| partition.arrivals(group));
        self.unspent += wanted - offers.len();
        if self.demand.offers == 0 && !offers.is_empty() && self.demand.waiting > 0 {
            self.active_until = turn.now.plus_ms(IDLE_OFFERS_MS);
        }
        outcome
    }
}
