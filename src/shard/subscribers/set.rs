//! The subscribers of one topic, as its home shard keeps them.
//!
//! Invariants:
//!
//! - A member with rules is in exactly one of `levels`, `standbys` and `single_active`.
//! - There are standbys only while there is a single active subscriber.
//! - A level is active if all members of all higher levels are blocked.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use futures_channel::oneshot;

use super::{Rules, Sharing, Subscriber, SubscriberCommand, SubscriberStatus, SubscriptionId};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::time::Time;

const ACTIVE_ALONE: SubscriberStatus = SubscriberStatus {
    is_active: true,
    has_peers: false,
    outranks_others: false,
};

#[derive(Default)]
pub struct Subscribers {
    members: BTreeMap<SubscriptionId, Member>,
    /// How many members have rules.
    consumers: usize,
    has_exclusive: bool,
    /// Numbers the members in the order that they joined.
    joins: u64,

    /// The members that share the messages, from the highest priority down.
    levels: BTreeMap<Reverse<i64>, Level>,
    single_active: Option<SubscriptionId>,
    /// Those that wait to be the single active one, in the order that they take over.
    standbys: BTreeMap<StandbyRank, SubscriptionId>,

    watch: Option<UseWatch>,
    is_being_deleted: bool,
}

struct Member {
    subscriber: Subscriber,
    statuses: Option<flume::Sender<Result<SubscriberStatus>>>,
    join_number: u64,
    is_blocked: bool,
}

/// The members with one priority.
#[derive(Default)]
struct Level {
    ids: BTreeSet<SubscriptionId>,
    blocked: usize,
    /// What they have all been told.
    status: Option<SubscriberStatus>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct StandbyRank {
    priority: Reverse<i64>,
    join_number: u64,
}

struct UseWatch {
    last_used_at: Time,
    _watcher: oneshot::Sender<Infallible>,
}

impl Subscribers {
    /// `topic` is the name for errors.
    pub fn handle(&mut self, command: SubscriberCommand, topic: &str, now: Time) {
        match command {
            SubscriberCommand::Join {
                subscriber,
                statuses,
            } => self.join(subscriber, statuses, topic),
            SubscriberCommand::SetBlocked { id, is_blocked } => self.set_blocked(id, is_blocked),
            SubscriberCommand::Cancel {
                id,
                deletes_if_last,
                reply,
            } => {
                let must_delete = self.cancel(id, now) && self.consumers == 0 && deletes_if_last;
                self.is_being_deleted |= reply.send(must_delete).is_ok() && must_delete;
            }
            SubscriberCommand::Leave(id) => {
                self.cancel(id, now);
                self.members.remove(&id);
            }
            SubscriberCommand::List(reply) => {
                let mut members = Vec::from_iter(self.members.values());
                members.sort_unstable_by_key(|member| member.join_number);
                let subscribers = members.iter().map(|member| member.subscriber.clone());
                reply.send(subscribers.collect()).ok();
            }
            SubscriberCommand::WatchUse(watcher) => {
                self.watch = Some(UseWatch {
                    last_used_at: now,
                    _watcher: watcher,
                });
            }
            SubscriberCommand::NoteUse(reply) => {
                self.note_use(now);
                if !self.is_being_deleted {
                    reply.send(self.consumers).ok();
                }
            }
            SubscriberCommand::CheckUnused { idle_ms, reply } => {
                let last_used_at = match &self.watch {
                    Some(watch) if self.consumers == 0 => watch.last_used_at,
                    _ => now,
                };
                let expiry = Some(last_used_at.plus_ms(idle_ms)).filter(|expiry| now < *expiry);
                self.is_being_deleted |= reply.send(expiry).is_ok() && expiry.is_none();
            }
            SubscriberCommand::CancelDeletion => self.is_being_deleted = false,
        }
        debug_assert!(self.standbys.is_empty() || self.single_active.is_some());
        debug_assert_eq!(
            self.consumers,
            self.levels.values().map(|it| it.ids.len()).sum::<usize>()
                + self.standbys.len()
                + usize::from(self.single_active.is_some())
        );
    }

    /// Whether it can be dropped with nothing lost.
    pub fn is_empty(&self) -> bool {
        self.members.is_empty() && self.watch.is_none() && !self.is_being_deleted
    }

    fn join(
        &mut self,
        subscriber: Subscriber,
        statuses: Option<flume::Sender<Result<SubscriberStatus>>>,
        topic: &str,
    ) {
        let id = subscriber.id;
        let rules = subscriber.rules;
        self.joins += 1;
        let member = Member {
            subscriber,
            statuses,
            join_number: self.joins,
            is_blocked: false,
        };
        if let Some(Err(refusal)) = rules.map(|rules| self.check_joining(rules, topic)) {
            return member.tell(Err(refusal));
        }
        self.members.insert(id, member);
        let Some(rules) = rules else { return };
        self.consumers += 1;
        self.has_exclusive = rules.sharing == Sharing::Exclusive;
        let member = &self.members[&id];
        match rules.sharing {
            Sharing::SingleActive if self.single_active.is_some() => {
                self.standbys.insert(member.standby_rank(rules), id);
                member.tell(Ok(SubscriberStatus::default()));
            }
            Sharing::SingleActive => {
                self.single_active = Some(id);
                member.tell(Ok(ACTIVE_ALONE));
            }
            Sharing::Shared | Sharing::Exclusive => {
                let level = self.levels.entry(Reverse(rules.priority)).or_default();
                let told_before = level.status;
                level.ids.insert(id);
                self.update_levels();
                // If the level's status has changed, all its members have just been told.
                let status = self.levels[&Reverse(rules.priority)].status;
                if let Some(status) = status.filter(|_| status == told_before) {
                    self.members[&id].tell(Ok(status));
                }
            }
        }
    }

    fn check_joining(&self, rules: Rules, topic: &str) -> Result<()> {
        if self.is_being_deleted {
            let message = format!("there is no queue named {topic:?}");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        if self.has_exclusive || (self.consumers > 0 && rules.sharing == Sharing::Exclusive) {
            let message = format!("queue '{topic}' is in exclusive use");
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        Ok(())
    }

    /// Returns whether the member had rules.
    fn cancel(&mut self, id: SubscriptionId, now: Time) -> bool {
        let Some(member) = self.members.get_mut(&id) else {
            return false;
        };
        let Some(rules) = member.subscriber.rules.take() else {
            return false;
        };
        self.consumers -= 1;
        self.has_exclusive = false;
        if self.single_active == Some(id) {
            self.single_active = self.standbys.pop_first().map(|(_, next)| next);
            if let Some(next) = self.single_active {
                self.members[&next].tell(Ok(ACTIVE_ALONE));
            }
        } else if rules.sharing == Sharing::SingleActive {
            self.standbys.remove(&member.standby_rank(rules));
        } else {
            let priority = Reverse(rules.priority);
            let level = self.levels.get_mut(&priority).expect("it is in a level");
            level.ids.remove(&id);
            level.blocked -= usize::from(member.is_blocked);
            if level.ids.is_empty() {
                self.levels.remove(&priority);
            }
            self.update_levels();
        }
        self.note_use(now);
        true
    }

    fn set_blocked(&mut self, id: SubscriptionId, is_blocked: bool) {
        if let Some(member) = self.members.get_mut(&id)
            && let Some(rules) = member.subscriber.rules
            && let Some(level) = self.levels.get_mut(&Reverse(rules.priority))
            && level.ids.contains(&id)
            && level.status.is_some_and(|status| status.is_active)
        {
            level.blocked -= usize::from(member.is_blocked);
            level.blocked += usize::from(is_blocked);
            member.is_blocked = is_blocked;
            self.update_levels();
        }
    }

    /// Tells the members of each level whose status has changed.
    fn update_levels(&mut self) {
        let mut is_active = true;
        let mut levels_below = self.levels.len();
        for level in self.levels.values_mut() {
            levels_below -= 1;
            let status = SubscriberStatus {
                is_active,
                has_peers: level.ids.len() > 1,
                outranks_others: levels_below > 0,
            };
            if level.status.replace(status) != Some(status) {
                for id in &level.ids {
                    let member = self.members.get_mut(id).expect("a level has members");
                    member.tell(Ok(status));
                    // An inactive member reports nothing, and may get credit meanwhile.
                    if !is_active && std::mem::take(&mut member.is_blocked) {
                        level.blocked -= 1;
                    }
                }
            }
            is_active &= level.blocked == level.ids.len();
        }
    }

    fn note_use(&mut self, now: Time) {
        if let Some(watch) = &mut self.watch {
            watch.last_used_at = now;
        }
    }
}

impl Member {
    fn tell(&self, status: Result<SubscriberStatus>) {
        if let Some(statuses) = &self.statuses {
            statuses.send(status).ok();
        }
    }

    fn standby_rank(&self, rules: Rules) -> StandbyRank {
        StandbyRank {
            priority: Reverse(rules.priority),
            join_number: self.join_number,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shard::subscribers::Owner;

    struct Joined {
        id: SubscriptionId,
        statuses: flume::Receiver<Result<SubscriberStatus>>,
        last: Option<Result<SubscriberStatus>>,
    }

    impl Joined {
        fn status(&mut self) -> Result<SubscriberStatus> {
            self.last = self.statuses.drain().last().or(self.last.take());
            self.last.clone().unwrap()
        }

        fn is_active(&mut self) -> bool {
            self.status().unwrap().is_active
        }
    }

    fn join(set: &mut Subscribers, sharing: Sharing, priority: i64) -> Joined {
        let id = SubscriptionId::random();
        let (sender, statuses) = flume::unbounded();
        let subscriber = Subscriber {
            id,
            owner: Owner::new(
                crate::model::ids::ConnectionId(std::num::NonZeroU64::MIN),
                "amqp",
                None,
                None,
            ),
            group: None,
            rules: Some(Rules { priority, sharing }),
        };
        set.join(subscriber, Some(sender), "q");
        Joined {
            id,
            statuses,
            last: None,
        }
    }

    fn send(set: &mut Subscribers, command: SubscriberCommand) {
        set.handle(command, "q", Time::ZERO);
    }

    fn check_unused(set: &mut Subscribers, now_ms: u64) -> Option<Time> {
        let (reply, mut expiry) = oneshot::channel();
        let idle_ms = 100;
        let command = SubscriberCommand::CheckUnused { idle_ms, reply };
        set.handle(command, "q", Time::from_ms(now_ms));
        expiry.try_recv().unwrap().unwrap()
    }

    #[test]
    fn lower_priority_receives_only_while_all_higher_ones_are_blocked() {
        let mut set = Subscribers::default();
        let mut low = join(&mut set, Sharing::Shared, -1);
        assert_eq!(low.status(), Ok(ACTIVE_ALONE));
        let mut high = [(); 3].map(|()| join(&mut set, Sharing::Shared, 5));
        for member in &mut high {
            assert!(!low.is_active());
            let status = member.status().unwrap();
            assert!(status.is_active && status.has_peers && status.outranks_others);
            set.set_blocked(member.id, true);
        }
        assert!(low.is_active());
        set.set_blocked(high[1].id, false);
        assert!(!low.is_active());
        send(&mut set, SubscriberCommand::Leave(high[1].id));
        assert!(low.is_active());
    }

    #[test]
    fn a_level_that_was_inactive_gets_its_turn_before_the_one_below() {
        let mut set = Subscribers::default();
        let [high, mut middle, mut low] = [9, 5, 0].map(|it| join(&mut set, Sharing::Shared, it));
        set.set_blocked(high.id, true);
        set.set_blocked(middle.id, true);
        assert!(low.is_active());
        set.set_blocked(high.id, false);
        set.set_blocked(high.id, true);
        assert!(middle.is_active() && !low.is_active());
    }

    #[test]
    fn single_active_stays_and_then_hands_over_by_priority_and_age() {
        let mut set = Subscribers::default();
        let mut members = [0, 1, 7, 7].map(|it| join(&mut set, Sharing::SingleActive, it));
        for expected in [0, 2, 3, 1] {
            assert!(members[expected].is_active());
            assert_eq!(set.single_active, Some(members[expected].id));
            send(&mut set, SubscriberCommand::Leave(members[expected].id));
        }
        assert!(set.is_empty());
    }

    #[test]
    fn exclusive_and_other_subscribers_refuse_each_other() {
        let mut set = Subscribers::default();
        for [first, second] in [
            [Sharing::Exclusive, Sharing::Shared],
            [Sharing::Shared, Sharing::Exclusive],
        ] {
            let mut holder = join(&mut set, first, 0);
            let mut refused = join(&mut set, second, 0);
            assert_eq!(refused.status().unwrap_err().kind(), ErrorKind::Conflict);
            send(&mut set, SubscriberCommand::Leave(refused.id));
            assert!(join(&mut set, second, 0).status().is_err());
            assert!(holder.is_active());
            send(&mut set, SubscriberCommand::Leave(holder.id));
        }
    }

    #[test]
    fn unused_time_runs_from_the_last_subscriber_and_then_none_may_join() {
        let mut set = Subscribers::default();
        send(&mut set, SubscriberCommand::WatchUse(oneshot::channel().0));
        let member = join(&mut set, Sharing::Shared, 0);
        assert_eq!(check_unused(&mut set, 500), Some(Time::from_ms(600)));
        set.handle(SubscriberCommand::Leave(member.id), "q", Time::from_ms(550));
        assert_eq!(check_unused(&mut set, 600), Some(Time::from_ms(650)));
        assert_eq!(check_unused(&mut set, 650), None);

        let refusal = join(&mut set, Sharing::Shared, 0).status().unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::NotFound);
        send(&mut set, SubscriberCommand::CancelDeletion);
        assert!(join(&mut set, Sharing::Shared, 0).is_active());
    }
}
