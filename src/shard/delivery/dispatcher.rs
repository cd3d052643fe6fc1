//! Serves one group from one partition: it applies settlements, answers requests and makes offers.
//!
//! Invariant: a request that the scheduler has assigned is answered or sent back in the next poll.

use std::sync::Arc;

use super::group::{GroupHandle, makes_offers};
use super::queue::{DeliveryQueue, Demand};
use super::requests::{Answer, PendingAnswer, Request, RequestQueue, RequestWait};
use super::scheduler::{Assignments, Report, Scheduler};
use super::{Availability, GroupCommand, SettlementBatch, SyncTiming};
use crate::model::config::DeliveryMode;
use crate::model::error::Error;
use crate::model::ids::{GroupId, Offset, PartitionId};
use crate::model::receipt::LeaseOptions;
use crate::model::time::Time;
use crate::partition::{Offer, Partition, Stall, Turn};
use crate::shard::persistence::loader::ReadState;
use crate::shard::replies::{DurabilityWait, PendingReply, Replies};
use crate::shard::runtime::Scratch;

/// How many offers are kept out ahead of demand, at the start and at most.
const MIN_DEPTH: usize = 32;
const MAX_DEPTH: usize = 1024;
const MAX_OFFER_BYTES: usize = 512 << 10;
/// Offers go back when none has been claimed for this long.
const IDLE_OFFERS_MS: u64 = 100;
/// A consumer is taken to be waiting at the scheduler for this long after it has asked here.
const ASSIGNED_MEMORY_MS: u64 = 1000;
/// How long a partition that has met an unreadable message is assigned no request.
const FAILED_PAUSE_MS: u64 = 100;

pub struct Dispatcher {
    group: Arc<GroupHandle>,
    queue: Arc<DeliveryQueue>,
    /// Whether a task is handing over the group's moves.
    pub is_moving: bool,
    /// The requests that this partition is to answer.
    requests: RequestQueue,
    /// Whether the last poll left a request waiting.
    is_asked: bool,
    /// Whether that was because no message could go out, and not because of a stall. It is never
    /// known for a request that waits at a scheduler.
    has_declined: bool,
    /// From other shards.
    settlements: Vec<SettlementBatch>,
    /// Only a group with several partitions or a limit has it.
    scheduling: Option<Box<Scheduling>>,

    /// What the last `collect` found, less any offers recalled since.
    demand: Demand,
    depth: usize,
    /// Until then, consumers count as active and offers are made ahead of them.
    active_until: Time,
    /// The group's arrivals when its offers were made, if they were chosen by rank.
    ranked_at: Option<u64>,
}

#[derive(Default)]
struct Scheduling {
    /// The first partition has it.
    scheduler: Option<Scheduler>,
    assignments: Assignments,
    /// The availability and the held messages that the scheduler knows of.
    reported: Option<(Availability, usize)>,
    /// When a request was last assigned here.
    assigned_at: Time,
    /// The stall on an unreadable message that the group last met, and when its pause ends.
    failed: Option<(Stall, Time)>,
    /// The message that a request last had to wait for the disk for.
    awaited: Option<Offset>,
}

impl Scheduling {
    /// Only a request shows that the next message is on disk. A poll without one would report that
    /// the partition is ready, and two groups would bring each other such polls until the read has
    /// ended. So this keeps `availability` at working until then.
    fn wait_for_read(
        &mut self,
        availability: &mut Availability,
        stall: Option<Stall>,
        reads: &ReadState,
    ) {
        self.awaited = match stall {
            Some(Stall::OnDisk(offset)) => Some(offset),
            _ => self.awaited.filter(|offset| reads.is_loading(*offset)),
        };
        if self.awaited.is_some() && *availability == Availability::Ready {
            *availability = Availability::Working;
        }
    }

    /// Only a request shows that the next message is unreadable. Without one, the partition would
    /// report that it is ready, and a waiting request would go back and forth with no end. So this
    /// keeps `availability` failed for a while, and returns until when.
    fn pause_after_fault(
        &mut self,
        availability: &mut Availability,
        stall: Option<Stall>,
        now: Time,
        fault: impl Fn(Stall) -> Option<Error>,
    ) -> Option<Time> {
        match availability {
            Availability::Failed(_) => {
                self.failed = stall.map(|stall| (stall, now.plus_ms(FAILED_PAUSE_MS)));
                None
            }
            Availability::Ready => {
                let (stall, until) = self.failed.filter(|(_, until)| now < *until)?;
                *availability = Availability::Failed(fault(stall)?);
                Some(until)
            }
            Availability::Working | Availability::Empty => None,
        }
    }
}

/// What is left to do after a group's turn.
pub struct Served {
    /// Of delivering, and of finding what has come due. Neither waits for the other.
    pub stalls: [Option<Stall>; 2],
    pub wake_at: Time,
    /// The search for messages stopped at one that there was no memory to index.
    pub ran_out_of_room: bool,
}

impl Dispatcher {
    pub fn new(group: Arc<GroupHandle>, partition: u32) -> Self {
        let queue = group.with_queue(partition, Arc::clone);
        Self {
            queue: queue.expect("a group has a queue for each partition"),
            group,
            is_moving: false,
            requests: RequestQueue::default(),
            is_asked: false,
            has_declined: false,
            settlements: Vec::new(),
            scheduling: None,
            demand: Demand::default(),
            depth: MIN_DEPTH,
            active_until: Time::ZERO,
            ranked_at: None,
        }
    }

    pub fn group(&self) -> GroupId {
        self.group.id()
    }

    pub fn is_asked(&self) -> bool {
        self.is_asked
    }

    /// Whether a consumer is about to take the messages that are waiting.
    pub fn expects_a_consumer(&self) -> bool {
        self.group.has_ready_consumer() && !self.has_declined
    }

    /// Follows a change of the partition's settings.
    pub fn configure(&mut self, partition: &Partition) {
        let config = partition.group_config(self.group());
        let partitions = partition.config().partitions;
        if partitions > 1 || config.has_flow_limit() {
            let scheduling = self.scheduling.get_or_insert_default();
            scheduling.reported = None;
            if partition.id().index == 0 {
                let is_new = scheduling.scheduler.is_none();
                let scheduler = scheduling.scheduler.get_or_insert_default();
                scheduler.configure(config, partitions);
                if is_new {
                    scheduler.requests().extend(self.requests.take_all());
                }
            }
        } else if let Some(mut scheduler) = self.scheduling.take().and_then(|it| it.scheduler) {
            let requests = self.requests.take_all();
            let requests = requests.chain(scheduler.requests().take_all());
            self.requests.extend(requests.map(|mut request| {
                request.credit = request.options.max_messages;
                request
            }));
        }
        self.queue.wake_all();
    }

    /// Takes in a command. It has its effect in the next poll.
    pub fn receive(&mut self, command: GroupCommand) {
        if let Err(reason) = self.group.check_open() {
            return command.refuse(reason);
        }
        match command {
            GroupCommand::Poll => {}
            GroupCommand::Request(request) => self.waiting_requests().push_back(request),
            GroupCommand::Assign(request) => self.accept_assignment(request),
            GroupCommand::Report(report) => self
                .scheduler()
                .expect("a topic never loses partitions")
                .receive(*report),
            GroupCommand::Settle(batch) => self.settlements.push(batch),
            GroupCommand::GiveBack(answer) => self.queue.give_back(answer),
        }
    }

    /// Turns claims into leases, and applies settlements.
    pub fn collect(&mut self, partition: &mut Partition, scratch: &mut Scratch, now: Time) {
        let collected = self.queue.collect(&mut scratch.settlements);
        self.demand = collected.demand;
        self.waiting_requests().extend(collected.requests);
        partition.claim(self.group(), collected.claimed, now);
        if collected.claimed > 0 || self.demand.was_passed_over {
            self.depth = self.depth.max(collected.claimed * 2).min(MAX_DEPTH);
            self.active_until = now.plus_ms(IDLE_OFFERS_MS);
        } else if now >= self.active_until {
            self.depth = MIN_DEPTH;
            self.recall(partition, now);
        }
        let remote = std::mem::take(&mut self.settlements);
        for mut batch in collected.settlements.into_iter().chain(remote) {
            if partition.needs_recall(self.group(), &batch.settlements) {
                self.recall(partition, now);
            }
            let stale = partition.settle(self.group(), &batch.settlements, now);
            let reply = PendingReply::Settled(batch.resolver, stale);
            let wait = match batch.sync {
                SyncTiming::Deferred => DurabilityWait::Deferred,
                SyncTiming::AtOnce => DurabilityWait::TopicDurability,
            };
            scratch.replies.push(wait, reply);
            if batch.settlements.capacity() > scratch.settlements.capacity() {
                batch.settlements.clear();
                scratch.settlements = batch.settlements;
            }
        }
    }

    pub fn recall(&mut self, partition: &mut Partition, now: Time) {
        if partition.has_offers(self.group()) {
            partition.claim(self.group(), self.queue.recall(), now);
            partition.recall(self.group(), now);
            self.demand.offers = 0;
            self.demand.offer_bytes = 0;
        }
    }

    /// Answers requests, tops up offers, and reports. `fault` says why a message that is absent
    /// cannot be read.
    pub fn serve(
        &mut self,
        partition: &mut Partition,
        scratch: &mut Scratch,
        mut turn: Turn,
        reads: &ReadState,
        fault: impl Fn(Stall) -> Option<Error>,
    ) -> Served {
        let group = self.group();
        if let Err(reason) = self.group.check_open() {
            self.fail_requests(&reason);
        }
        // Promoting has its own fuel, so that a flood of due messages does not keep any of them
        // from going out.
        let promoted = partition.promote(group, &mut turn.clone());
        self.run_scheduler(turn.now);
        turn.is_awaited = self.requests.has_live() || self.demand.waiting > self.demand.offers;
        let replies_before = scratch.replies.len();
        // What is not indexed yet may outrank what is on offer.
        let given = partition
            .catch_up(group, &mut turn)
            .inspect_err(|_| self.recall(partition, turn.now))
            .and_then(|()| self.answer_requests(partition, &mut scratch.replies, &mut turn))
            .and_then(|()| self.top_up(partition, &mut scratch.offers, &mut turn));
        let mut availability = match given.and(promoted) {
            _ if given.is_ok() && partition.may_have_work(group) => Availability::Ready,
            Err(stall) => fault(stall).map_or(Availability::Working, Availability::Failed),
            Ok(()) => Availability::Empty,
        };
        let paused_until = self.scheduling.as_mut().and_then(|it| {
            it.wait_for_read(&mut availability, given.err(), reads);
            it.pause_after_fault(&mut availability, given.err(), turn.now, fault)
        });
        self.queue.report(&mut scratch.offers, availability.clone());
        self.finish_requests(partition, availability, turn.now);
        self.is_asked =
            scratch.replies.len() == replies_before && self.waiting_requests().has_live();
        self.has_declined = self.is_asked && given.is_ok() && self.scheduling.is_none();

        let throttled_until = self.scheduler().and_then(|it| it.throttled_until());
        let idle_at = partition.has_offers(group).then_some(self.active_until);
        let overdue_at = self.waiting_requests().end_overdue(turn.now);
        let wake_times = throttled_until
            .into_iter()
            .chain(idle_at)
            .chain(paused_until);
        Served {
            stalls: [given.err(), promoted.err()],
            wake_at: wake_times.fold(overdue_at, Time::min),
            ran_out_of_room: turn.ran_out_of_room,
        }
    }

    /// Returns whether the group has no consumer here, so that it may become dormant. Whatever
    /// reaches it after that wakes it. `is_publishing` says that this poll has committed messages.
    pub fn try_sleep(&mut self, partition: &Partition, is_publishing: bool, now: Time) -> bool {
        if self.is_moving
            || now < self.active_until
            || self.requests.has_live()
            || self.waiting_requests().has_live()
        {
            return false;
        }
        // The scheduler must think that a dormant partition has messages, or it would never ask.
        // If that is untrue it costs a round trip, so it is said only when sleeping saves work.
        let needs_report = match &self.scheduling {
            None => false,
            Some(it) if it.assignments.requests > 0 => return false,
            Some(it) if it.reported == Some((Availability::Ready, 0)) => false,
            Some(it) if is_publishing && now >= it.assigned_at.plus_ms(ASSIGNED_MEMORY_MS) => true,
            Some(_) => return false,
        };
        if !self.queue.try_sleep() {
            return false;
        }
        if needs_report {
            self.finish_requests(partition, Availability::Ready, now);
        }
        self.requests.shrink();
        self.waiting_requests().shrink();
        true
    }

    /// Refuses new requests and settlements. The settlements that are here stay for a last poll.
    pub fn close(&mut self) {
        self.group.close();
        self.queue.close();
    }

    pub fn shrink(&mut self) {
        self.queue.shrink();
        self.requests.shrink();
        self.waiting_requests().shrink();
    }

    fn scheduler(&mut self) -> Option<&mut Scheduler> {
        self.scheduling.as_mut()?.scheduler.as_mut()
    }

    /// Where a consumer's request waits.
    fn waiting_requests(&mut self) -> &mut RequestQueue {
        match self
            .scheduling
            .as_mut()
            .and_then(|it| it.scheduler.as_mut())
        {
            Some(scheduler) => scheduler.requests(),
            None => &mut self.requests,
        }
    }

    fn fail_requests(&mut self, reason: &Error) {
        self.requests.fail_all(reason);
        self.waiting_requests().fail_all(reason);
    }

    fn accept_assignment(&mut self, request: Request) {
        let scheduling = self.scheduling.as_mut();
        let assignments = &mut scheduling.expect("it has made a report").assignments;
        assignments.requests += 1;
        assignments.credit += request.credit;
        self.requests.push_back(request);
    }

    fn run_scheduler(&mut self, now: Time) {
        while let Some((index, request)) = self.scheduler().and_then(|it| it.assign(now)) {
            match index {
                0 => self.accept_assignment(request),
                _ => self.send(index, GroupCommand::Assign(request)),
            }
        }
    }

    fn send(&self, index: u32, command: GroupCommand) {
        let partition = self.queue.partition();
        let target = PartitionId {
            index,
            ..partition.id()
        };
        let shared = &partition.admission().shared;
        shared.send_to(target, self.group.command(command));
    }

    fn answer_requests(
        &mut self,
        partition: &mut Partition,
        replies: &mut Replies,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        while let Some(request) = self.requests.pop_front() {
            let mut answer = Answer::default();
            let outcome = self.lease(partition, &request, turn, &mut answer);
            if answer.offers.is_empty() {
                self.requests.push_front(request);
                return outcome;
            }
            answer.may_have_more = request.has_other_sources
                || self.demand.has_unclaimed_settled
                || outcome.is_err()
                || partition.may_have_work(self.group());
            if request.wait == RequestWait::Polling {
                self.active_until = turn.now.plus_ms(IDLE_OFFERS_MS);
            }
            if let Some(scheduling) = &mut self.scheduling {
                scheduling.assignments.delivered += answer.offers.len();
            }
            let durability = if answer.are_settled {
                DurabilityWait::Synced
            } else {
                DurabilityWait::Nothing
            };
            let answer = PendingAnswer {
                request,
                answer,
                queue: self.queue.clone(),
            };
            replies.push(durability, PendingReply::Leased(Box::new(answer)));
            outcome?;
        }
        Ok(())
    }

    /// What it puts in `answer` stands even if it then stalls.
    fn lease(
        &mut self,
        partition: &mut Partition,
        request: &Request,
        turn: &mut Turn,
        answer: &mut Answer,
    ) -> Result<(), Stall> {
        if self.demand.has_unclaimed_settled {
            (answer.offers, self.demand.has_unclaimed_settled) =
                self.queue.take_unclaimed_settled(request.credit);
            answer.are_settled = true;
            return Ok(());
        }
        let group = self.group();
        self.recall(partition, turn.now);
        if !partition.may_have_work(group) {
            return Ok(());
        }
        answer.are_settled = partition.group_config(group).delivery == DeliveryMode::AtMostOnce;
        let options = LeaseOptions {
            max_messages: request.credit,
            ..request.options
        };
        partition.lease(group, options, turn, &mut answer.offers)
    }

    /// Deals with the requests that are left, and tells the scheduler what has changed.
    fn finish_requests(&mut self, partition: &Partition, availability: Availability, now: Time) {
        let group = self.group();
        let has_offers = partition.has_offers(group) || self.demand.has_unclaimed_settled;
        let availability = match availability {
            Availability::Empty if has_offers => Availability::Ready,
            availability => availability,
        };
        let Some(scheduling) = &mut self.scheduling else {
            return match availability {
                Availability::Ready if self.requests.has_live() => self.queue.notify(),
                Availability::Ready | Availability::Working => {}
                Availability::Empty => self.requests.end_non_waiting(),
                Availability::Failed(fault) => self.requests.fail_all(&fault),
            };
        };
        let is_held_counted = partition.group_config(group).max_in_flight.is_some();
        let held = usize::from(is_held_counted) * partition.leased_or_offered(group);
        let known = scheduling.reported.replace((availability.clone(), held));
        if scheduling.assignments.requests > 0 {
            scheduling.assigned_at = now;
        }
        if known != scheduling.reported || scheduling.assignments.requests > 0 {
            let report = Report {
                partition: partition.id().index,
                availability,
                held,
                assignments: std::mem::take(&mut scheduling.assignments),
                unanswered: self.requests.take_all().collect(),
            };
            match &mut scheduling.scheduler {
                Some(scheduler) => scheduler.receive(report),
                None => self.send(0, GroupCommand::Report(Box::new(report))),
            }
        }
        self.run_scheduler(now);
        if let Some(scheduler) = self.scheduler() {
            scheduler.end_unserved();
        }
        if (self.scheduling.as_ref()).is_some_and(|it| it.assignments.requests > 0) {
            self.queue.notify();
        }
    }

    fn top_up(
        &mut self,
        partition: &mut Partition,
        offers: &mut Vec<Offer>,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        let group = self.group();
        let is_active = self.demand.waiting > 0 || turn.now < self.active_until;
        if !is_active || !makes_offers(partition.group_config(group)) {
            return Ok(());
        }
        // Under ranks, offers are right only until another message becomes ready.
        if (self.ranked_at.is_some() || partition.is_ranked(group))
            && self.ranked_at != Some(partition.arrivals(group))
        {
            self.recall(partition, turn.now);
            self.depth = MIN_DEPTH;
            self.ranked_at = None;
        }
        let depth = self.depth.max(self.demand.waiting);
        let wanted = depth.saturating_sub(self.demand.offers);
        let room = MAX_OFFER_BYTES.saturating_sub(self.demand.offer_bytes);
        if wanted == 0 || (room == 0 && !turn.is_awaited) || !partition.may_have_work(group) {
            return Ok(());
        }
        let is_ranked = self.ranked_at.is_some() || partition.is_ranked(group);
        let outcome = partition.offer(group, wanted, room, turn, offers);
        self.ranked_at = is_ranked.then(|| partition.arrivals(group));
        if self.demand.offers == 0 && !offers.is_empty() && self.demand.waiting > 0 {
            self.active_until = turn.now.plus_ms(IDLE_OFFERS_MS);
        }
        outcome
    }
}

/// However a group's partition ends, everyone who waits on it is told.
impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.close();
        let reason = self.group.end_reason();
        self.fail_requests(&reason);
        let local = self.queue.collect(&mut Vec::new()).settlements;
        for batch in local.into_iter().chain(self.settlements.drain(..)) {
            batch.resolver.resolve(Err(reason.clone()));
        }
    }
}
