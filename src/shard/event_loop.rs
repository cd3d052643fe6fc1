//! The shard's event loop: it handles commands, fires timers, and polls one ready partition at a
//! time.
//!
//! Nothing preempts it, so it yields by itself to sockets, the disk and the shard's other tasks.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, pending, select};

use super::command::{Command, PartitionCommand};
use super::persistence::log::Log;
use super::poll::poll_partition;
use super::run_queue::JournalAdmission;
use super::runtime::{PartitionRuntime, Scratch};
use super::shared::Inbox;
use super::spin::SpinPolicy;
use super::{Shard, configure};
use crate::blocking::yield_to_ready_tasks;
use crate::model::error::{Error, ErrorKind};
use crate::model::ids::PartitionId;
use crate::model::time::Time;

/// The longest that the loop runs without yielding.
const TIME_SLICE: Duration = Duration::from_micros(100);
/// The same bound in polls, for the simulator, whose clock stands still while the shard works.
const POLLS_PER_SLICE: usize = 256;
/// The most tasks that wake one another between a socket and a partition.
const WAKE_CHAIN: usize = 4;

/// Dropping it ends every partition, in a panic too.
pub struct EventLoop {
    shard: Rc<Shard>,
    scratch: Scratch,
    spin: SpinPolicy,
}

impl EventLoop {
    pub fn new(shard: Rc<Shard>) -> Self {
        let tuning = &shard.shared.tunings[shard.index];
        Self {
            spin: SpinPolicy::new(tuning.spin, tuning.is_spin_adaptive),
            shard,
            scratch: Scratch::default(),
        }
    }

    /// Returns when the broker has failed, or has been closed and all replies have gone out.
    pub async fn run(&mut self) {
        let shard = self.shard.clone();
        let mut slice_ends = shard.shared.now() + TIME_SLICE;
        let mut polls = 0;
        while shard.shared.failure().is_none() {
            let now = shard.shared.now();
            shard.local.flush();
            for command in self.inbox().drain() {
                self.handle(command);
            }
            self.fire_timers(now);
            let has_given_turn = self.give_journal_turn(now);
            let is_idle = !self.poll_next(now) && !has_given_turn;
            polls += 1;
            // The broker's time jumps when recovery sets it.
            if shard.run_queue.is_serving() {
                shard.meter.add_step(shard.shared.now() - now);
            }
            if is_idle && shard.run_queue.is_drained() && !self.has_journal_lines() {
                return self.close_storage().await;
            }
            let has_yielded = is_idle && self.wait_for_work(now).await;
            if has_yielded || now >= slice_ends || polls == POLLS_PER_SLICE {
                if !has_yielded {
                    shard.host.yield_now().await;
                }
                slice_ends = shard.shared.now() + TIME_SLICE;
                polls = 0;
            }
        }
    }

    fn inbox(&self) -> &Inbox {
        self.shard.shared.inbox(self.shard.index)
    }

    fn handle(&self, command: Command) {
        let shard = &self.shard;
        match command {
            Command::ForPartition(id, command) => {
                let mut unhandled = Some(command);
                shard.partitions.with(id, |runtime| {
                    unhandled.take().map(|it| self.pass_on(runtime, it))
                });
                if let Some(command) = unhandled {
                    command.refuse(shard.shared.end_reason("the topic"), &shard.shared);
                }
            }
            Command::Run(start) => start(shard),
            Command::Stop => self.start_closing(),
        }
    }

    /// Leaves a command where the partition's next poll finds it.
    fn pass_on(&self, runtime: &mut PartitionRuntime, command: PartitionCommand) {
        configure::take_over_if_needed(&self.shard, runtime);
        let shared = &self.shard.shared;
        let admission = runtime.handle.admission();
        match command {
            PartitionCommand::Poll => {}
            PartitionCommand::Publish(batches) => {
                if let Err(batches) = runtime.handle.accept(batches) {
                    PartitionCommand::Publish(batches).refuse(admission.end_reason(), shared);
                }
            }
            PartitionCommand::Call(operation) => runtime.operations.push(*operation),
            PartitionCommand::Group(group, command) => match runtime.dispatchers.get(group) {
                Some(dispatcher) => {
                    runtime.partition.wake_group(group);
                    dispatcher.receive(command);
                }
                None => command.refuse(shared.end_reason("the group")),
            },
            PartitionCommand::DropOldest(order) => {
                runtime.overflow.get_or_insert_default().order = Some(order);
            }

            // These are for the topic as a whole, and need no poll.
            PartitionCommand::LoadChanged { old, new } => return admission.replace_load(old, new),
            PartitionCommand::Borrow(request) => {
                let answering = request.answer(self.shard.clone(), runtime.handle.clone());
                return self.shard.host.spawn(Box::pin(answering));
            }
            PartitionCommand::Repay(loan) => return admission.accept_repayment(loan),
            PartitionCommand::LoadReport(standing) => {
                let planner = &mut runtime.overflow.get_or_insert_default().planner;
                if let Some((index, order)) = planner.receive(standing, runtime.partition.config())
                {
                    let topic = admission.topic();
                    let order = PartitionCommand::DropOldest(order);
                    shared.send_to(PartitionId { topic, index }, order);
                }
                return;
            }
            #[cfg(feature = "server")]
            PartitionCommand::Subscribers(command) => {
                let subscribers = runtime.subscribers.get_or_insert_default();
                subscribers.handle(*command, &admission.name, shared.now());
                runtime.subscribers.take_if(|it| it.is_empty());
                return;
            }
        }
        self.shard.run_queue.schedule(runtime);
    }

    fn fire_timers(&self, now: Time) {
        let run_queue = &self.shard.run_queue;
        while let Some((_, id)) = run_queue.next_timer().filter(|(time, _)| *time <= now) {
            let fire = |runtime: &mut PartitionRuntime| {
                run_queue.cancel_timer(runtime);
                run_queue.schedule(runtime);
            };
            let fired = self.shard.partitions.with(id, fire);
            fired.expect("a deleted partition has no timer");
        }
    }

    /// Returns whether any partition was ready.
    fn poll_next(&mut self, now: Time) -> bool {
        let shard = &self.shard;
        let Some(id) = shard.run_queue.pop_ready() else {
            return false;
        };
        shard.partitions.with(id, |runtime| {
            shard.run_queue.begin_poll(runtime);
            poll_partition(shard, runtime, &mut self.scratch, now);
        });
        true
    }

    fn has_journal_lines(&self) -> bool {
        self.shard.log().is_some_and(Log::has_queued)
    }

    /// Polls a partition that has waited for its publisher's share of the journal, if one may go on
    /// now. Returns whether one could.
    fn give_journal_turn(&mut self, now: Time) -> bool {
        let shard = &self.shard;
        let Some(id) = (shard.log())
            .filter(|log| log.has_queued())
            .and_then(|log| log.next_turn(shard.shared.is_disk_full(), now))
        else {
            return false;
        };
        shard.partitions.with(id, |runtime| {
            runtime.run_state.turn = JournalAdmission::Granted;
            poll_partition(shard, runtime, &mut self.scratch, now);
        });
        true
    }

    /// Returns whether it has yielded to the reactor.
    async fn wait_for_work(&mut self, now: Time) -> bool {
        if self.has_work() {
            return false;
        }
        let has_yielded = match self.spin(now).await {
            true => self.has_io(),
            false => self.sleep().await,
        };
        self.spin.record(self.shard.shared.now() - now);
        has_yielded
    }

    /// Returns whether it has yielded to the reactor.
    async fn sleep(&self) -> bool {
        let shard = &self.shard;
        let timer = match self.next_deadline() {
            Time::NEVER => Either::Right(pending()),
            time => Either::Left(shard.host.sleep(time - shard.shared.now())),
        };
        let mut work = pin!(select(
            self.inbox().recv_async(),
            select(shard.local.wake.raised(), timer)
        ));
        let mut has_yielded = false;
        let woken_by = std::future::poll_fn(|context| {
            let poll = work.poll_unpin(context);
            has_yielded |= poll.is_pending();
            poll
        });
        if let Either::Left((Ok(command), _)) = woken_by.await {
            self.handle(command);
        }
        has_yielded
    }

    /// When there will be work although nothing has woken the shard.
    fn next_deadline(&self) -> Time {
        let timer = self.shard.run_queue.next_timer();
        let turn_at = self.shard.log().map_or(Time::NEVER, Log::next_turn_at);
        timer.map_or(turn_at, |(time, _)| time.min(turn_at))
    }

    fn has_work(&self) -> bool {
        self.shard.local.wake.raised().now_or_never().is_some() || !self.inbox().is_empty()
    }

    /// Busy-waits for a moment, which saves the sender of the next command the cost of waking this
    /// thread. Sockets, the disk, the shard's other tasks and other threads all run meanwhile.
    /// Returns whether there is work.
    async fn spin(&self, since: Time) -> bool {
        let shard = &self.shard;
        let until = (since + self.spin.next_spin()).min(self.next_deadline());
        while shard.shared.now() < until {
            if self.has_io() {
                shard.host.yield_now().await;
            }
            // A task that the reactor has woken may wake another, and only the last brings work.
            for _ in 0..WAKE_CHAIN {
                let polls = shard.host.polls();
                if self.has_work() {
                    return true;
                }
                yield_to_ready_tasks().await;
                if shard.host.polls() == polls {
                    break;
                }
            }
            std::thread::yield_now();
        }
        false
    }

    /// A pass of the reactor takes two system calls, which are wasted where there is neither a disk
    /// nor a socket.
    fn has_io(&self) -> bool {
        self.shard.dir.is_some() || self.shard.has_sockets.get()
    }

    fn start_closing(&self) {
        let shard = &self.shard;
        shard.run_queue.start_closing();
        if let Some(store) = shard.store() {
            store.journal.set_paused(false);
        }
        shard.partitions.for_each(|runtime| {
            runtime.close();
            shard.run_queue.schedule(runtime);
        });
    }

    async fn close_storage(&self) {
        let shard = &self.shard;
        if let Some(store) = shard.store().filter(|_| shard.run_queue.is_serving()) {
            shard.partitions.for_each(|runtime| {
                runtime.partition.close(shard.shared.now());
                runtime.append_to_log(shard.log());
            });
            store.journal.close().await;
        }
    }
}

impl Drop for EventLoop {
    fn drop(&mut self) {
        let shard = &self.shard;
        if std::thread::panicking() {
            let cause = Error::new(ErrorKind::Failed, "a shard panicked");
            shard.shared.fail(&cause);
        }
        shard.partitions.clear();
        shard.shared.end(shard.index);
    }
}
