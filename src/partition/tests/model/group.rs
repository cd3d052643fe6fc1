//! What one group owes, and what each verdict does to it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::Facts;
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
pub struct Owed {
    pub facts: Facts,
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

impl Owed {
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
                    due: self.facts.due(),
                }
    }
}

#[derive(Clone, Default)]
pub struct Group {
    pub config: GroupConfig,
    pub owed: BTreeMap<Offset, Owed>,
    pub offers: VecDeque<(Offset, Token)>,
    /// Only the counters are kept here.
    pub counts: GroupStats,
    pub turns: Turns,
    /// The receipts that acked a message, and those of finished messages that did not.
    winners: BTreeSet<(Offset, Token)>,
    losers: BTreeSet<(Offset, Token)>,
}

impl Group {
    pub fn new(config: GroupConfig) -> Self {
        Self {
            config,
            ..Self::default()
        }
    }

    pub fn add(&mut self, offset: Offset, facts: Facts) {
        let (state, first_attempt_at) = (State::Waiting { due: facts.due() }, Time::ZERO);
        let owed = Owed {
            facts,
            state,
            attempts: 0,
            first_attempt_at,
            token: None,
            issued: vec![],
            follows: false,
        };
        self.owed.entry(offset).or_insert(owed);
    }

    pub fn at(&mut self, offset: Offset) -> &mut Owed {
        self.owed
            .get_mut(&offset)
            .unwrap_or_else(|| panic!("the group does not owe {offset:?}"))
    }

    /// Drops all but the messages that are on their way elsewhere. Returns how many.
    pub fn forget_all(&mut self) -> u64 {
        (self.winners, self.losers, self.turns) = Default::default();
        self.owed
            .extract_if(.., |_, owed| !owed.is_moving())
            .count() as u64
    }

    /// Forgets what the contract does not ask to outlive a restart.
    pub fn restart(&mut self) {
        (self.offers, self.losers, self.turns) = Default::default();
        self.owed.values_mut().for_each(|owed| owed.issued.clear());
    }

    pub fn recall(&mut self) {
        (self.offers, self.turns) = Default::default();
    }

    pub fn lease(&mut self, offset: Offset, token: Token, follows: bool, lease_ms: u64, now: Time) {
        let owed = self.at(offset);
        assert!(
            owed.is_waiting(),
            "{offset:?} is leased while it is {:?}",
            owed.state
        );
        assert_ne!(
            owed.token,
            Some(token),
            "a receipt of {offset:?} is issued twice"
        );
        if owed.attempts == 0 {
            owed.first_attempt_at = now;
        }
        owed.attempts += 1;
        owed.issued.push(token);
        (owed.state, owed.token, owed.follows) = (
            State::Leased {
                until: now.plus_ms(lease_ms),
            },
            Some(token),
            follows,
        );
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
        let (offset, receipt) = (*offset, (*offset, *token));
        let is_good = match self.owed.get(&offset) {
            // A follower must not overtake, and a partition that has just started cannot yet tell
            // whether it would.
            Some(owed)
                if owed.follows
                    && owed.is_waiting()
                    && matches!(verdict, Verdict::Extend { .. }) =>
            {
                accepted && owed.token == Some(*token) && self.is_first_in_line(offset)
            }
            Some(owed) if *verdict == Verdict::AckInTime && !owed.is_leased() => false,
            Some(owed) => owed.token == Some(*token) && !owed.is_moving(),
            None if !verdict.is_ack() || self.losers.contains(&receipt) => false,
            None if self.winners.contains(&receipt) => true,
            // Nothing is kept of most finished messages, and an ack of one changes nothing either
            // way.
            None => accepted,
        };
        assert_eq!(
            accepted,
            is_good,
            "{verdict:?} of {offset:?}, which is {:?}",
            self.owed.get(&offset)
        );
        let Some(owed) = self.owed.get_mut(&offset).filter(|_| is_good) else {
            return;
        };
        match (verdict, owed.is_leased()) {
            (Verdict::Ack | Verdict::AckInTime, _) => self.ack(offset),
            (Verdict::Extend { lease_ms }, _) => {
                owed.state = State::Leased {
                    until: now.plus_ms(*lease_ms),
                }
            }
            (Verdict::Nack(nack), true) => self.fail(offset, nack, now),
            (Verdict::Nack(nack), false) if nack.permanent => self.give_up(offset),
            (Verdict::Nack(nack), false) => {
                owed.state = nack.delay_ms.map_or(owed.state, |ms| State::Waiting {
                    due: now.plus_ms(ms),
                });
            }
            (Verdict::Release, true) => self.refund_run_from(offset, *token, Time::NEVER),
            (Verdict::Release, false) => {}
        }
    }

    pub fn ack(&mut self, offset: Offset) {
        let owed = self.owed.remove(&offset).unwrap();
        self.winners.insert((offset, owed.token.unwrap()));
        self.losers.extend(
            owed.issued
                .iter()
                .filter(|it| Some(**it) != owed.token)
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
        let end = |(offset, owed): (&Offset, &Owed)| match owed.state {
            State::Leased { until } => Some((until, *offset)),
            _ => None,
        };
        self.owed.iter().filter_map(end).min()
    }

    fn fail(&mut self, offset: Offset, nack: &Nack, now: Time) {
        let Owed {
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
            .is_some_and(|most| attempts >= most);
        let is_late = self
            .config
            .max_retry_age_ms
            .is_some_and(|age| now >= first_attempt_at.plus_ms(age));
        if nack.permanent || is_last || is_late {
            return self.give_up(offset);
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
        let is_returned =
            |owed: &Owed| matches!(owed.state, State::Leased { until } if until <= spare_after);
        for (_, owed) in self
            .owed
            .range_mut(from..)
            .filter(|(_, it)| is_returned(it) && it.token == Some(token))
        {
            (owed.state, owed.attempts) = (
                State::Waiting { due: Time::ZERO },
                owed.attempts.saturating_sub(1),
            );
        }
    }

    fn give_up(&mut self, offset: Offset) {
        let issued = std::mem::take(&mut self.at(offset).issued);
        self.losers
            .extend(issued.into_iter().map(|token| (offset, token)));
        self.counts.dead_lettered += 1;
        self.at(offset).state = State::Failed;
        if self.config.dead_letter == DeadLetterTarget::Drop {
            self.owed.remove(&offset);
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
        let owed = self.skip(offset);
        if is_kept {
            self.owed.insert(
                offset,
                Owed {
                    state: State::Expired,
                    ..owed
                },
            );
        }
    }

    /// Takes out a message that was about to go out, and so may have used up its tenant's turn.
    pub fn skip(&mut self, offset: Offset) -> Owed {
        assert!(
            self.at(offset).is_waiting() && !self.is_offered(offset),
            "{offset:?} is taken from a consumer"
        );
        self.turns = Turns::default();
        self.owed.remove(&offset).unwrap()
    }

    pub fn is_offered(&self, offset: Offset) -> bool {
        self.offers.iter().any(|(offered, _)| *offered == offset)
    }

    /// All but the oldest visible age and the topic's part.
    pub fn stats(&self, committed: Offset, now: Time) -> GroupStats {
        let count = |test: &dyn Fn(&Owed) -> bool| {
            self.owed
                .range(..committed)
                .filter(|(_, it)| test(it))
                .count() as u64
        };
        GroupStats {
            visible: count(&|it| it.is_due(now)),
            in_flight: count(&Owed::is_leased),
            delayed: count(&|it| it.is_waiting() && !it.is_due(now)),
            moving: count(&Owed::is_moving),
            lag: count(&|_| true),
            ..self.counts.clone()
        }
    }
}
