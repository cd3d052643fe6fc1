//! One group's unsettled messages, and what each verdict does to them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::MessageSpec;
use super::choice::Turns;
use crate::model::config::{Backoff, DeadLetterTarget, GroupConfig};
use crate::model::ids::Offset;
use crate::model::receipt::{Nack, Token, Verdict};
use crate::model::stats::GroupStats;
use crate::model::time::Time;
use crate::partition::Settlement;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Waiting { due: Time },
    Leased { until: Time },
    Failed,
    Expired,
    Replaying,
}

#[derive(Clone, Debug)]
pub struct Unsettled {
    pub spec: MessageSpec,
    pub state: State,
    pub attempts: u32,
    first_attempt_at: Time,
    /// The one good receipt.
    token: Option<Token>,
    /// The receipts that it had since the last start.
    issued: Vec<Token>,
    /// It was leased in a run, behind another message.
    follows: bool,
}

impl Unsettled {
    pub fn is_waiting(&self) -> bool {
        matches!(self.state, State::Waiting { .. })
    }

    pub fn is_leased(&self) -> bool {
        matches!(self.state, State::Leased { .. })
    }

    pub fn is_moving(&self) -> bool {
        !self.is_waiting() && !self.is_leased()
    }

    pub fn is_due(&self, now: Time) -> bool {
        matches!(self.state, State::Waiting { due } if due <= now)
    }

    /// Whether it has never been leased, nor come back from a move.
    pub fn is_untouched(&self) -> bool {
        self.token.is_none()
            && self.state
                == State::Waiting {
                    due: self.spec.due(),
                }
    }
}

#[derive(Clone, Default)]
pub struct ModelGroup {
    pub config: GroupConfig,
    pub unsettled: BTreeMap<Offset, Unsettled>,
    pub offers: VecDeque<(Offset, Token)>,
    /// Only the counters are kept here.
    pub counts: GroupStats,
    pub turns: Turns,
    /// The receipts that acked a message, and those of finished messages that did not.
    acked_with: BTreeSet<(Offset, Token)>,
    stale_receipts: BTreeSet<(Offset, Token)>,
}

impl ModelGroup {
    pub fn new(config: GroupConfig) -> Self {
        Self {
            config,
            ..Self::default()
        }
    }

    pub fn add(&mut self, offset: Offset, spec: MessageSpec) {
        let state = State::Waiting { due: spec.due() };
        let first_attempt_at = Time::ZERO;
        let unsettled = Unsettled {
            spec,
            state,
            attempts: 0,
            first_attempt_at,
            token: None,
            issued: vec![],
            follows: false,
        };
        self.unsettled.entry(offset).or_insert(unsettled);
    }

    pub fn at(&mut self, offset: Offset) -> &mut Unsettled {
        self.unsettled
            .get_mut(&offset)
            .unwrap_or_else(|| panic!("the group does not owe {offset:?}"))
    }

    /// Drops all but the messages that are on their way elsewhere. Returns how many.
    pub fn forget_all(&mut self) -> u64 {
        self.acked_with.clear();
        self.stale_receipts.clear();
        self.turns.clear();
        self.unsettled
            .extract_if(.., |_, unsettled| !unsettled.is_moving())
            .count() as u64
    }

    /// Forgets what the contract does not ask to outlive a restart.
    pub fn restart(&mut self) {
        self.offers.clear();
        self.stale_receipts.clear();
        self.turns.clear();
        self.unsettled
            .values_mut()
            .for_each(|unsettled| unsettled.issued.clear());
    }

    pub fn recall(&mut self) {
        self.offers.clear();
        self.turns.clear();
    }

    pub fn lease(&mut self, offset: Offset, token: Token, follows: bool, lease_ms: u64, now: Time) {
        let unsettled = self.at(offset);
        assert!(
            unsettled.is_waiting(),
            "{offset:?} is leased while it is {:?}",
            unsettled.state
        );
        assert_ne!(
            unsettled.token,
            Some(token),
            "a receipt of {offset:?} is issued twice"
        );
        if unsettled.attempts == 0 {
            unsettled.first_attempt_at = now;
        }
        unsettled.attempts += 1;
        unsettled.issued.push(token);
        unsettled.state = State::Leased {
            until: now.plus_ms(lease_ms),
        };
        unsettled.token = Some(token);
        unsettled.follows = follows;
    }

    /// Applies a verdict, and checks whether the partition was right to have `accepted` it.
    pub fn settle(
        &mut self,
        Settlement {
            offset,
            token,
            verdict,
        }: &Settlement,
        accepted: bool,
        now: Time,
    ) {
        let offset = *offset;
        let receipt = (offset, *token);
        let is_good = match self.unsettled.get(&offset) {
            // A follower must not overtake, and a partition that has just started cannot yet tell
            // whether it would.
            Some(unsettled)
                if unsettled.follows
                    && unsettled.is_waiting()
                    && matches!(verdict, Verdict::Extend { .. }) =>
            {
                accepted && unsettled.token == Some(*token) && self.is_first_of_key(offset)
            }
            Some(unsettled) if *verdict == Verdict::AckInTime && !unsettled.is_leased() => false,
            Some(unsettled) => unsettled.token == Some(*token) && !unsettled.is_moving(),
            None if !verdict.is_ack() || self.stale_receipts.contains(&receipt) => false,
            None if self.acked_with.contains(&receipt) => true,
            // Nothing is kept of most finished messages, and an ack of one changes nothing either
            // way.
            None => accepted,
        };
        assert_eq!(
            accepted,
            is_good,
            "{verdict:?} of {offset:?}, which is {:?}",
            self.unsettled.get(&offset)
        );
        let Some(unsettled) = self.unsettled.get_mut(&offset).filter(|_| is_good) else {
            return;
        };
        match (verdict, unsettled.is_leased()) {
            (Verdict::Ack | Verdict::AckInTime, _) => self.ack(offset),
            (Verdict::Extend { lease_ms }, _) => {
                unsettled.state = State::Leased {
                    until: now.plus_ms(*lease_ms),
                }
            }
            (Verdict::Nack(nack), true) => self.fail(offset, nack, now),
            (Verdict::Nack(nack), false) if nack.permanent => self.dead_letter_or_drop(offset),
            (Verdict::Nack(nack), false) => {
                unsettled.state = nack.delay_ms.map_or(unsettled.state, |ms| State::Waiting {
                    due: now.plus_ms(ms),
                });
            }
            (Verdict::ReleaseAfter { delay_ms }, is_leased) => {
                if is_leased {
                    self.refund_run_from(offset, *token, Time::NEVER);
                }
                self.at(offset).state = State::Waiting {
                    due: now.plus_ms(*delay_ms),
                };
            }
            (Verdict::Release | Verdict::GiveBack, true) => {
                self.refund_run_from(offset, *token, Time::NEVER)
            }
            (Verdict::Release | Verdict::GiveBack, false) => {}
        }
    }

    pub fn ack(&mut self, offset: Offset) {
        let unsettled = self.unsettled.remove(&offset).unwrap();
        self.acked_with.insert((offset, unsettled.token.unwrap()));
        self.stale_receipts.extend(
            unsettled
                .issued
                .iter()
                .filter(|it| Some(**it) != unsettled.token)
                .map(|it| (offset, *it)),
        );
        self.counts.acked += 1;
    }

    pub fn end_leases(&mut self, now: Time) {
        while let Some((_, offset)) = self.next_lease_end().filter(|(until, _)| *until <= now) {
            self.fail(
                offset,
                &Nack {
                    delay_ms: Some(0),
                    is_timeout: true,
                    ..Nack::retry()
                },
                now,
            );
        }
    }

    pub fn next_lease_end(&self) -> Option<(Time, Offset)> {
        let end = |(offset, unsettled): (&Offset, &Unsettled)| match unsettled.state {
            State::Leased { until } => Some((until, *offset)),
            _ => None,
        };
        self.unsettled.iter().filter_map(end).min()
    }

    fn fail(&mut self, offset: Offset, nack: &Nack, now: Time) {
        let Unsettled {
            attempts,
            first_attempt_at,
            token,
            ..
        } = *self.at(offset);
        self.refund_run_from(
            offset.next(),
            token.unwrap(),
            if nack.is_timeout { now } else { Time::NEVER },
        );
        let is_last = self
            .config
            .max_attempts
            .is_some_and(|limit| attempts >= limit);
        let is_late = self
            .config
            .max_retry_age_ms
            .is_some_and(|age| now >= first_attempt_at.plus_ms(age));
        if nack.permanent || is_last || is_late {
            return self.dead_letter_or_drop(offset);
        }
        let Backoff::Steps { steps_ms } = &self.config.backoff else {
            panic!("the model knows no jitter")
        };
        let step_ms = steps_ms[(attempts as usize).clamp(1, steps_ms.len()) - 1];
        self.at(offset).state = State::Waiting {
            due: now.plus_ms(nack.delay_ms.unwrap_or(step_ms)),
        };
        self.counts.retries += 1;
    }

    fn refund_run_from(&mut self, from: Offset, token: Token, spare_after: Time) {
        let is_returned = |unsettled: &Unsettled| matches!(unsettled.state, State::Leased { until } if until <= spare_after);
        for (_, unsettled) in self
            .unsettled
            .range_mut(from..)
            .filter(|(_, it)| is_returned(it) && it.token == Some(token))
        {
            unsettled.state = State::Waiting { due: Time::ZERO };
            unsettled.attempts = unsettled.attempts.saturating_sub(1);
        }
    }

    fn dead_letter_or_drop(&mut self, offset: Offset) {
        let issued = std::mem::take(&mut self.at(offset).issued);
        self.stale_receipts
            .extend(issued.into_iter().map(|token| (offset, token)));
        self.counts.dead_lettered += 1;
        self.at(offset).state = State::Failed;
        if self.config.dead_letter == DeadLetterTarget::Drop {
            self.unsettled.remove(&offset);
        }
    }

    pub fn expire(&mut self, offset: Offset, is_kept: bool) {
        let wants_it =
            self.config.dead_letter_expired && self.config.dead_letter != DeadLetterTarget::Drop;
        assert_eq!(
            is_kept, wants_it,
            "expired {offset:?} goes to the wrong place"
        );
        self.counts.expired += 1;
        let unsettled = self.skip(offset);
        if is_kept {
            self.unsettled.insert(
                offset,
                Unsettled {
                    state: State::Expired,
                    ..unsettled
                },
            );
        }
    }

    /// Takes out a message that was about to be delivered, and so may have used up its tenant's
    /// turn.
    pub fn skip(&mut self, offset: Offset) -> Unsettled {
        assert!(
            self.at(offset).is_waiting() && !self.is_offered(offset),
            "{offset:?} is taken from a consumer"
        );
        self.turns = Turns::default();
        self.unsettled.remove(&offset).unwrap()
    }

    pub fn is_offered(&self, offset: Offset) -> bool {
        self.offers.iter().any(|(offered, _)| *offered == offset)
    }

    /// All but the oldest visible age and the topic's part.
    pub fn stats(&self, committed: Offset, now: Time) -> GroupStats {
        let count = |test: &dyn Fn(&Unsettled) -> bool| {
            self.unsettled
                .range(..committed)
                .filter(|(_, it)| test(it))
                .count() as u64
        };
        GroupStats {
            visible: count(&|it| it.is_due(now)),
            in_flight: count(&Unsettled::is_leased),
            delayed: count(&|it| it.is_waiting() && !it.is_due(now)),
            moving: count(&Unsettled::is_moving),
            dead_letters: count(&|it| matches!(it.state, State::Failed | State::Expired)),
            lag: count(&|_| true),
            ..self.counts.clone()
        }
    }
}
