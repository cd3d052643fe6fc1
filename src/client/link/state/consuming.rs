//! What consumers do to the state: wait, take, pull and settle.

use std::sync::Arc;
use std::task::Waker;

use super::{Answer, State, Status};
use crate::client::confirm::{Answers, Confirm};
use crate::client::link::Channel;
use crate::client::link::inlet::{Inlet, Leased};
use crate::client::link::writer::ENOUGH_BYTES;
use crate::model::error::Result;
use crate::model::ids::GroupId;
use crate::model::limits::MAX_BATCH_MESSAGES;
use crate::model::receipt::{LeaseOptions, Receipt, Verdict};
use crate::wire::{Id, Lease, Operation, Request};

/// About what a lease takes in a frame.
const LEASE_BYTES: usize = 12;

/// Settlements in a row that share a verdict, and so a frame.
pub struct Settling {
    channel: Id,
    group: GroupId,
    verdict: Verdict,
    leases: Vec<Lease>,
    answers: Arc<Answers<Vec<u32>>>,
}

impl Settling {
    pub fn answer(self, stale: Result<Vec<u32>>, to_wake: &mut Vec<Waker>) {
        self.answers.add(self.leases.len() as u32, stale, to_wake);
    }
}

impl State {
    pub fn inlet_for(&mut self, topic: &str, group: &str) -> Channel {
        let id = self.channel_id(topic, Some(group));
        let inlet = self
            .inlets
            .entry(id)
            .or_insert_with(|| Inlet::new((topic.into(), group.into()), self.prefetch));
        Channel {
            id,
            event: inlet.arrival.clone(),
        }
    }

    #[inline]
    fn inlet(&mut self, id: Id) -> &mut Inlet {
        self.inlets
            .get_mut(&id)
            .expect("a handle keeps its channel")
    }

    #[inline]
    pub fn take_pushed(&mut self, id: Id) -> Option<Leased> {
        let inlet = self.inlet(id);
        let leased = inlet.take();
        if leased.is_some() && inlet.waiting == 0 && inlet.wants_credit() {
            self.ask_for_more(id);
        }
        leased
    }

    /// The server idles while credit waits, so a good step of it is not held back to gather more.
    fn ask_for_more(&mut self, id: Id) {
        self.stirred.insert(id);
        if self.inlet(id).is_deep() {
            self.gathered_bytes = ENOUGH_BYTES;
        }
    }

    /// Returns how often the channel has failed so far.
    pub fn start_waiting(&mut self, id: Id) -> Result<u64> {
        self.check_usable()?;
        let inlet = self.inlet(id);
        inlet.waiting += 1;
        Ok(inlet.failures.0)
    }

    pub fn stop_waiting(&mut self, id: Id) {
        self.inlet(id).waiting -= 1;
    }

    /// For a receiver that began to wait after this many `failures`.
    pub fn take_awaited(&mut self, id: Id, failures: u64) -> Result<Option<Leased>> {
        let inlet = self.inlet(id);
        if let Some(leased) = inlet.take() {
            return Ok(Some(leased));
        }
        if let Some(error) = inlet
            .failures
            .1
            .as_ref()
            .filter(|_| inlet.failures.0 > failures)
        {
            return Err(error.clone());
        }
        if inlet.wants_credit() {
            self.ask_for_more(id);
        }
        Ok(None)
    }

    pub fn pull(
        &mut self,
        channel: Id,
        options: LeaseOptions,
        wait_ms: u64,
    ) -> Result<(Id, flume::Receiver<Result<Answer>>)> {
        // What was fetched ahead is older, and has not the lease that is asked for.
        self.shed(channel);
        self.frame_settlements(channel);
        let inlet = self.inlet(channel);
        if inlet.fetched.is_empty() {
            return self.call(
                &Request::Pull {
                    channel,
                    options,
                    wait_ms,
                },
                &[],
                true,
            );
        }
        let (answer, receiver) = flume::bounded(1);
        let settled = inlet
            .fetched
            .drain(..options.max_messages.min(inlet.fetched.len()))
            .collect();
        answer.send(Ok(Answer::Leased(channel, settled))).ok();
        Ok((self.next_id(), receiver))
    }

    #[inline]
    pub fn settle(
        &mut self,
        channel: Id,
        receipt: Receipt,
        verdict: Verdict,
    ) -> Result<Confirm<()>> {
        self.check_usable()?;
        let fits = |it: &Settling| {
            it.verdict == verdict
                && it.group == receipt.group
                && it.leases.len() < MAX_BATCH_MESSAGES
        };
        if !self.gathering.get(&channel).is_some_and(fits) {
            self.frame_settlements(channel);
            let answers = Answers::new(self.link.clone());
            self.gathering.insert(
                channel,
                Settling {
                    channel,
                    group: receipt.group,
                    verdict,
                    leases: Vec::new(),
                    answers,
                },
            );
            self.stirred.insert(channel);
        }
        let settling = self.gathering.get_mut(&channel).expect("one is gathering");
        settling.leases.push(Lease::of(receipt));
        self.gathered_bytes += LEASE_BYTES;
        Ok(Confirm {
            answers: settling.answers.clone(),
            place: settling.leases.len() as u32 - 1,
        })
    }

    pub(super) fn frame_settlements(&mut self, channel: Id) {
        if let Some(settling) = self.gathering.remove(&channel) {
            let id = self.next_id();
            self.send_settlements(id, settling);
        }
    }

    fn send_settlements(&mut self, id: Id, settling: Settling) {
        let Settling {
            channel,
            group,
            ref verdict,
            ref leases,
            ..
        } = settling;
        self.enqueue(Some(channel), &[]);
        Request::Settle {
            channel,
            group,
            verdict: verdict.clone(),
            leases: leases.clone(),
        }
        .put_frame(id, &mut self.out);
        self.settling.insert(id, settling);
        self.pace.expects_reply = true;
    }

    pub(super) fn resend_settlements(&mut self) {
        std::mem::take(&mut self.settling)
            .into_iter()
            .for_each(|(id, settling)| self.send_settlements(id, settling));
    }

    /// For messages that came for no one. Those that are settled already wait for the next
    /// receiver.
    pub fn give_back(&mut self, channel: Id, leased: Vec<Leased>) {
        for leased in leased {
            match self.inlets.get_mut(&channel) {
                Some(inlet) if leased.is_settled => {
                    inlet.fetched.push_back(leased);
                    self.wakes
                        .events
                        .push((inlet.arrival.clone(), inlet.fetched.len()));
                }
                Some(_) => drop(self.settle(channel, leased.receipt, Verdict::Release)),
                None => {}
            }
        }
    }

    /// Lowers the channel's credit first, or what goes back would be pushed again.
    fn shed(&mut self, id: Id) {
        let Some(inlet) = self.inlets.get_mut(&id) else {
            return;
        };
        let surplus = inlet.shed();
        inlet.set_credit(id, &mut self.out);
        self.give_back(id, surplus);
    }

    pub(super) fn tick_inlets(&mut self) {
        let with_surplus = self
            .inlets
            .iter_mut()
            .filter_map(|(id, inlet)| inlet.tick().then_some(*id));
        Vec::from_iter(with_surplus)
            .into_iter()
            .for_each(|id| self.shed(id));
    }

    pub fn release_fetched(&mut self) {
        Vec::from_iter(self.inlets.keys().copied())
            .into_iter()
            .for_each(|id| self.shed(id));
    }

    /// Returns whether pushed messages may still be on their way.
    pub fn stop_fetching(&mut self) -> bool {
        self.inlets
            .values_mut()
            .for_each(|inlet| inlet.prefetch = 0);
        self.release_fetched();
        matches!(self.status, Status::Connected(_)) && self.inlets.values().any(Inlet::is_open)
    }
}
