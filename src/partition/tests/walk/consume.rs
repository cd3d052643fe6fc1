//! What consumers do.

use super::Walk;
use crate::model::config::DeliveryMode;
use crate::model::ids::{GroupId, Offset};
use crate::model::receipt::{LeaseOptions, Token, Verdict};
use crate::partition::tests::model::{Candidates, Model};
use crate::partition::{Offer, Settlement};

const RECEIPTS: usize = 24;
/// Enough for any one lease of a walk to finish in a single turn.
pub const AMPLE_FUEL: u32 = 1 << 20;

impl Walk {
    pub(super) fn lease(&mut self) {
        let Some(id) = self.any_group() else { return };
        let lease_ms = self.generator.one_in(4).then(|| self.generator.span_ms());
        let max_messages = self.generator.pick(&[1, 1, 3, 8]);
        let per_key = self.generator.pick(&[1, 1, 3]);
        self.lease_from(
            id,
            LeaseOptions {
                per_key,
                lease_ms,
                ..LeaseOptions::new(max_messages)
            },
        );
    }

    fn lease_from(&mut self, id: GroupId, options: LeaseOptions) -> Vec<Offer> {
        self.recall_from(id);
        self.tick();
        let now = self.rig.now();
        let config = self.model.group(id).config.clone();
        // A lease is cut short rather than wait for the disk or for another turn.
        let is_whole =
            self.rig.turn.fuel == AMPLE_FUEL && self.has_room() && self.rig.is_resident();
        let mut candidates = self.candidates(id);
        let leased = self.rig.lease(id, options);
        let has_skipped = self.observe_skips(id);
        let mut room = options.max_messages;
        for run in leased.chunk_by(|one, next| one.token == next.token) {
            self.check_choice(id, &run[0], &mut candidates, has_skipped);
            self.check_run(id, run, options.per_key.min(room), is_whole && !has_skipped);
            room -= run.len();
            for (place, Offer { message, token, .. }) in run.iter().enumerate() {
                let lease_ms = options.lease_ms.unwrap_or(config.lease_ms);
                self.model
                    .group(id)
                    .lease(message.offset, *token, place > 0, lease_ms, now);
                self.remember(id, message.offset, *token);
            }
        }
        self.check_nothing_is_left(
            id,
            room > 0 && (is_whole || leased.is_empty()),
            leased.len(),
        );
        if config.delivery == DeliveryMode::AtMostOnce {
            leased
                .iter()
                .for_each(|offer| self.model.group(id).ack(offer.message.offset));
        }
        leased
    }

    pub(super) fn offer(&mut self) {
        let Some(id) = self.any_group() else { return };
        if self.model.group(id).config.delivery == DeliveryMode::AtMostOnce {
            return;
        }
        self.tick();
        let limit = self.generator.pick(&[1, 4]);
        let mut candidates = self.candidates(id);
        let offers = self.rig.offer(id, limit);
        let has_skipped = self.observe_skips(id);
        for offer in &offers {
            self.check_choice(id, offer, &mut candidates, has_skipped);
            self.model
                .group(id)
                .offers
                .push_back((offer.message.offset, offer.token));
        }
        self.check_nothing_is_left(id, offers.len() < limit, offers.len());
    }

    pub(super) fn claim(&mut self) {
        let Some(id) = self.any_group() else { return };
        let count = self
            .generator
            .rng
            .usize(..=self.model.group(id).offers.len());
        let now = self.rig.now();
        self.rig.partition.claim(id, count, now);
        for _ in 0..count {
            let group = self.model.group(id);
            let (offset, token) = group.offers.pop_front().unwrap();
            group.lease(offset, token, false, group.config.lease_ms, now);
            self.remember(id, offset, token);
        }
    }

    pub(super) fn recall(&mut self) {
        self.rig.recall_all();
        self.observe_recalls();
    }

    fn recall_from(&mut self, id: GroupId) {
        self.rig.partition.recall(id, self.rig.now());
        self.observe_recalls();
    }

    pub(super) fn settle(&mut self) {
        let Some(id) = self.any_group() else { return };
        let own: Vec<_> = self
            .receipts
            .iter()
            .copied()
            .filter(|(group, ..)| *group == id)
            .collect();
        let mut settlements = Vec::new();
        for _ in 0..self.generator.pick(&[1, 2, 6]).min(own.len()) {
            let newest = self.generator.pick(&[2, 6, RECEIPTS]).min(own.len());
            let (_, offset, token) = self.generator.pick(&own[own.len() - newest..]);
            settlements.push(Settlement {
                offset,
                token,
                verdict: self.generator.verdict(),
            });
        }
        self.settle_in(id, &settlements);
    }

    fn settle_in(&mut self, id: GroupId, settlements: &[Settlement]) {
        let stale = self.rig.settle(id, settlements);
        for (place, settlement) in (0..).zip(settlements) {
            self.model
                .group(id)
                .settle(settlement, !stale.contains(&place), self.rig.now());
        }
        self.model.release();
    }

    /// Consumers that ack all they get must empty every group, however little memory there is.
    pub(super) fn drain(&mut self) {
        for id in Vec::from_iter(self.model.groups.keys().copied()) {
            let config = self.model.group(id).config.clone().paused(false);
            self.set_group(id, config);
            // Each round settles a message, or gets past a lease or a delay.
            for _ in 0..self.model.group(id).unsettled.len() * 3 + 1 {
                let ack = |it: Offer| Settlement {
                    offset: it.message.offset,
                    token: it.token,
                    verdict: Verdict::Ack,
                };
                let acks = Vec::from_iter(
                    self.lease_from(id, LeaseOptions::new(50).per_key(10))
                        .into_iter()
                        .map(ack),
                );
                self.settle_in(id, &acks);
                self.finish_moves_of(id, usize::MAX);
                if self.model.group(id).unsettled.is_empty() {
                    break;
                }
                self.rig.wait_ms(if acks.is_empty() { 400 } else { 0 });
            }
            assert!(
                self.model.group(id).unsettled.is_empty(),
                "never delivered: {:?}",
                self.model.group(id).unsettled
            );
        }
    }

    fn remember(&mut self, id: GroupId, offset: Offset, token: Token) {
        self.receipts.push_back((id, offset, token));
        self.receipts
            .drain(..self.receipts.len().saturating_sub(RECEIPTS));
    }

    /// With no memory to index them, a partition may not know of a better choice.
    fn candidates(&self, id: GroupId) -> Candidates {
        if self.has_room() {
            self.model.candidates(id, self.rig.now())
        } else {
            Candidates::new()
        }
    }

    /// Returns whether the partition skipped messages. The model cannot tell when each was skipped,
    /// so it then relaxes its checks of tenants' turns and of runs.
    fn observe_skips(&mut self, id: GroupId) -> bool {
        let staying = |model: &Model| {
            model.groups[&id]
                .unsettled
                .values()
                .filter(|unsettled| !unsettled.is_moving())
                .count()
        };
        let before = staying(&self.model);
        self.observe_records();
        staying(&self.model) < before
    }

    fn check_choice(
        &mut self,
        id: GroupId,
        offer: &Offer,
        candidates: &mut Candidates,
        has_skipped: bool,
    ) {
        let offset = offer.message.offset;
        self.check_offer(id, offer);
        let group = self.model.group(id);
        assert!(
            group.is_first_of_key(offset),
            "{offset:?} overtakes {:?}",
            group.queue_of(offset).next()
        );
        group.check_order(offset, candidates);
        candidates.remove(&offset);
        if has_skipped {
            group.turns.clear();
        }
    }

    fn check_offer(&self, id: GroupId, offer: &Offer) {
        let offset = offer.message.offset;
        let now = self.rig.now();
        let unsettled = self.model.groups[&id].unsettled.get(&offset);
        assert!(
            self.model.is_deliverable(id, offset, now),
            "{offset:?} must not go out at {now:?}: {unsettled:?}"
        );
        let unsettled = unsettled.unwrap();
        assert_eq!(
            (offer.message.body(), offer.attempt),
            (unsettled.spec.body().as_bytes(), unsettled.attempts + 1)
        );
    }

    fn check_run(&self, id: GroupId, run: &[Offer], limit: usize, is_whole: bool) {
        run.iter().for_each(|offer| self.check_offer(id, offer));
        let behind = self.model.groups[&id]
            .queue_of(run[0].message.offset)
            .skip(1);
        let mut allowed = behind
            .take_while(|it| self.model.is_deliverable(id, *it, self.rig.now()))
            .take(limit - 1);
        for follower in &run[1..] {
            assert_eq!(
                Some(follower.message.offset),
                allowed.next(),
                "a run is out of order, or too long"
            );
        }
        if is_whole {
            assert_eq!(allowed.next(), None, "a run is cut short");
        }
    }

    fn check_nothing_is_left(&mut self, id: GroupId, wanted_more: bool, given: usize) {
        let left = self.model.candidates(id, self.rig.now());
        if self.has_room() {
            assert!(
                !wanted_more || left.is_empty(),
                "{left:?} could have gone out"
            );
            assert!(
                left.is_empty() || self.rig.partition.may_have_work(id),
                "a receiver would sleep on {left:?}"
            );
        } else if let Some((oldest, _)) = self
            .model
            .group(id)
            .unsettled
            .iter()
            .find(|(_, unsettled)| !unsettled.is_moving())
        {
            assert!(
                given > 0 || !left.contains_key(oldest),
                "{oldest:?} takes no memory to find, and did not go out"
            );
        }
    }
}
