//! Shares a group's requests among its partitions, and holds them to the group's limits.
//!
//! It runs on the topic's home shard, and does no I/O. Each partition reports when it starts or
//! stops having messages. The scheduler assigns requests to those that have, in turn, and a
//! partition answers the consumer directly. What a partition cannot answer comes back with its next
//! report.
//!
//! Invariant: `in_flight` is what the partitions last reported as held, and the credit of all
//! requests that are assigned. It never grows past `maxInFlight`.

use std::collections::VecDeque;

use super::Availability;
use super::requests::{Request, RequestQueue};
use crate::model::config::GroupConfig;
use crate::model::rate::Bucket;
use crate::model::time::Time;

/// The most requests that one partition is assigned at once.
const MAX_WINDOW: usize = 256;

#[derive(Default)]
pub struct Scheduler {
    requests: RequestQueue,
    partitions: Vec<PartitionView>,
    /// The partitions that can take another request, in the order of their turns.
    ready: VecDeque<u32>,
    max_in_flight: Option<usize>,
    in_flight: usize,
    rate: Option<Bucket>,
    /// When the rate next lets a message through, if a request is waiting for that.
    throttled_until: Option<Time>,
    /// How many partitions have yet to make their first report.
    unreported: usize,
    /// How many last reported that they have nothing.
    empty: usize,
}

struct PartitionView {
    availability: Option<Availability>,
    held: usize,
    assigned: usize,
    /// How many requests it may have at once. As in TCP's slow start, this grows while all are
    /// answered, so that one message does not send many requests there and back.
    window: usize,
    is_ready: bool,
}

pub struct Report {
    pub partition: u32,
    pub(super) availability: Availability,
    /// Its messages that are leased, if the group has a `maxInFlight`.
    pub held: usize,
    pub assignments: Assignments,
    pub unanswered: Vec<Request>,
}

/// What a partition has been assigned since its last report.
#[derive(Clone, Copy, Default)]
pub struct Assignments {
    pub requests: usize,
    pub credit: usize,
    /// How much of the credit it used.
    pub delivered: usize,
}

impl Scheduler {
    pub fn configure(&mut self, config: &GroupConfig, partitions: u32) {
        self.max_in_flight = config.max_in_flight.map(|most| most as usize);
        self.rate = Bucket::reconfigured(self.rate, config.rate_per_sec);
        self.unreported += partitions as usize - self.partitions.len();
        self.partitions
            .resize_with(partitions as usize, || PartitionView {
                availability: None,
                held: 0,
                assigned: 0,
                window: 1,
                is_ready: false,
            });
    }

    pub fn requests(&mut self) -> &mut RequestQueue {
        &mut self.requests
    }

    pub fn throttled_until(&self) -> Option<Time> {
        self.throttled_until
    }

    pub fn receive(&mut self, report: Report) {
        let Assignments {
            requests,
            credit,
            delivered,
        } = report.assignments;
        let partition = &mut self.partitions[report.partition as usize];
        self.unreported -= usize::from(partition.availability.is_none());
        self.empty -= usize::from(partition.availability == Some(Availability::Empty));
        self.empty += usize::from(report.availability == Availability::Empty);
        partition.availability = Some(report.availability);
        self.in_flight = self.in_flight + report.held - partition.held - credit;
        partition.held = report.held;
        partition.assigned -= requests;
        partition.window = if report.unanswered.is_empty() {
            (partition.window + requests).min(MAX_WINDOW)
        } else {
            1
        };
        if let Some(rate) = &mut self.rate {
            rate.refund(credit - delivered);
        }
        for request in report.unanswered.into_iter().rev() {
            self.requests.push_front(request);
        }
        self.update_ready(report.partition);
    }

    /// The next request that a partition should answer, and that partition.
    pub fn assign(&mut self, now: Time) -> Option<(u32, Request)> {
        self.throttled_until = None;
        let index = *self.ready.front()?;
        let mut request = self.requests.pop_front()?;
        request.credit = self.take_credit(request.options.max_messages, now);
        if request.credit == 0 {
            self.requests.push_front(request);
            return None;
        }
        request.has_other_sources = self.partitions.len() - self.empty > 1;
        self.ready.pop_front();
        let partition = &mut self.partitions[index as usize];
        partition.is_ready = false;
        partition.assigned += 1;
        self.update_ready(index);
        Some((index, request))
    }

    /// Ends the requests that will get nothing, once all that could be assigned have been. While
    /// some partition is not fenced off, those that wait go on waiting for its messages.
    pub fn end_unserved(&mut self) {
        let fault = self
            .partitions
            .iter()
            .find_map(|it| match &it.availability {
                Some(Availability::Failed(fault)) if self.ready.is_empty() => Some(fault),
                _ => None,
            });
        if fault.is_none() && !self.requests.has_non_waiting() {
            return;
        }
        if self.partitions.iter().any(PartitionView::will_report) {
            return;
        }
        let has_failed =
            |it: &PartitionView| matches!(it.availability, Some(Availability::Failed(_)));
        match fault {
            Some(fault) if self.partitions.iter().all(has_failed) => self.requests.fail_all(fault),
            Some(fault) => self.requests.fail_non_waiting(fault),
            None => self.requests.end_non_waiting(),
        }
    }

    fn take_credit(&mut self, wanted: usize, now: Time) -> usize {
        let mut credit = match self.max_in_flight {
            None => wanted,
            Some(_) if self.unreported > 0 => 0,
            // The limit may have been lowered.
            Some(most) => wanted.min(most.saturating_sub(self.in_flight)),
        };
        if let Some(rate) = self.rate.as_mut().filter(|_| credit > 0) {
            credit = rate
                .take(credit, now)
                .inspect_err(|until| self.throttled_until = Some(*until))
                .unwrap_or(0);
        }
        self.in_flight += credit;
        credit
    }

    /// Adds a partition to `ready` or removes it, as its state now says.
    fn update_ready(&mut self, index: u32) {
        let partition = &mut self.partitions[index as usize];
        let can_take_more = partition.availability == Some(Availability::Ready)
            && partition.assigned < partition.window;
        match (partition.is_ready, can_take_more) {
            (false, true) => self.ready.push_back(index),
            (true, false) => self.ready.retain(|other| *other != index),
            _ => {}
        }
        partition.is_ready = can_take_more;
    }
}

impl PartitionView {
    fn will_report(&self) -> bool {
        self.assigned > 0 || matches!(self.availability, None | Some(Availability::Working))
    }
}

#[cfg(test)]
mod tests {
    use futures_channel::oneshot;

    use super::*;
    use crate::model::receipt::LeaseOptions;
    use crate::shard::delivery::RequestWait;
    use crate::shard::delivery::requests::Answer;

    type Reply = oneshot::Receiver<crate::Result<Answer>>;

    fn scheduler(config: GroupConfig, partitions: u32) -> Scheduler {
        let mut scheduler = Scheduler::default();
        scheduler.configure(&config, partitions);
        scheduler
    }

    fn report(partition: u32, availability: Availability) -> Report {
        Report {
            partition,
            availability,
            held: 0,
            assignments: Assignments::default(),
            unanswered: Vec::new(),
        }
    }

    fn ask(scheduler: &mut Scheduler, messages: usize, wait: RequestWait) -> Reply {
        let (request, reply) = Request::new(LeaseOptions::new(messages), wait);
        scheduler.requests().push_back(request);
        reply
    }

    /// Each assignment's partition and credit.
    fn assign_all(scheduler: &mut Scheduler) -> Vec<(u32, usize)> {
        let assigned = std::iter::from_fn(|| scheduler.assign(Time::ZERO));
        assigned.map(|(at, request)| (at, request.credit)).collect()
    }

    #[test]
    fn one_ready_partition_is_sent_one_of_many_waiting_requests() {
        let mut scheduler = scheduler(GroupConfig::default(), 2);
        let _replies = [(); 100].map(|()| ask(&mut scheduler, 10, RequestWait::Unlimited));
        scheduler.receive(report(1, Availability::Ready));
        assert_eq!(assign_all(&mut scheduler), [(1, 10)]);
    }

    #[test]
    fn no_credit_is_given_until_every_partition_has_said_what_it_holds() {
        let mut scheduler = scheduler(GroupConfig::default().max_in_flight(5), 2);
        let _reply = ask(&mut scheduler, 10, RequestWait::Unlimited);
        scheduler.receive(report(0, Availability::Ready));
        assert_eq!(assign_all(&mut scheduler), []);
        scheduler.receive(Report {
            held: 3,
            ..report(1, Availability::Empty)
        });
        assert_eq!(assign_all(&mut scheduler), [(0, 2)]);
    }

    #[test]
    fn a_request_that_does_not_wait_outlasts_a_partition_that_is_still_reading() {
        let mut scheduler = scheduler(GroupConfig::default(), 1);
        let mut reply = ask(&mut scheduler, 1, RequestWait::None);
        scheduler.receive(report(0, Availability::Working));
        scheduler.end_unserved();
        assert!(matches!(reply.try_recv(), Ok(None)));
        scheduler.receive(report(0, Availability::Empty));
        scheduler.end_unserved();
        assert!(reply.try_recv().is_err());
    }
}
