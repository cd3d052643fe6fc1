//! The shard's loop: take in commands, poll the partitions that are ready in turn, and let I/O
//! happen.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, pending, select};

use super::Shard;
use super::command::{Command, PartitionCommand};
use super::runtime::{PartitionRuntime, Scratch};
use super::shared::Inbox;
use crate::model::error::{Error, ErrorKind};
use crate::model::ids::PartitionId;
use crate::model::time::Time;
use crate::runtime::{BusyTime, go_to_the_back};

/// The longest that the loop keeps the core from sockets, timers and the disk.
const TURN: Duration = Duration::from_micros(100);
/// The same bound in polls, for a clock that stands still while the shard works.
const TURN_POLLS: usize = 256;
/// The most tasks that wake one another between a socket and a partition.
const WAKE_CHAIN: usize = 4;

/// Ends every partition when the loop ends, by a panic too.
struct Teardown(Rc<Shard>);

impl Drop for Teardown {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0
                .shared
                .fail(&Error::new(ErrorKind::Failed, "a shard panicked"));
        }
        drop(self.0.runtimes.take());
        self.0.shared.end(self.0.index);
    }
}

impl Shard {
    pub(super) async fn turn_loop(self: Rc<Self>) {
        let (_teardown, inbox) = (Teardown(self.clone()), self.shared.inbox(self.index));
        let mut scratch = Scratch::default();
        let (mut turn_ends, mut polls) = (self.shared.now() + TURN, 0);
        while self.shared.failure().is_none() {
            let now = self.shared.now();
            self.local.flush();
            inbox.drain().for_each(|command| self.handle(command));
            self.fire_timers(now);
            let is_idle = !self.poll_next(&mut scratch, now);
            polls += 1;
            self.note_step(now);
            if is_idle && self.is_drained() {
                return self.stop_storage().await;
            }
            let has_paused = is_idle && self.wait_for_work(inbox, now).await;
            if has_paused || now >= turn_ends || polls == TURN_POLLS {
                if !has_paused {
                    self.host.yield_now().await;
                }
                (turn_ends, polls) = (self.shared.now() + TURN, 0);
            }
        }
    }

    /// The broker's time is set during recovery, which is no work.
    fn note_step(&self, started: Time) {
        if self.run_queue.borrow().is_serving {
            self.busy_time
                .update(|time| time + BusyTime::of_step(self.shared.now() - started));
        }
    }

    fn handle(self: &Rc<Self>, command: Command) {
        match command {
            Command::ForPartition(id, command) => match self.runtimes.borrow_mut().get_mut(&id) {
                Some(runtime) => self.pass_on(runtime, command),
                None => command.refuse(self.shared.end_reason("the topic"), &self.shared),
            },
            Command::Run(start) => start(self),
            Command::Stop => self.begin_closing(),
        }
    }

    fn pass_on(self: &Rc<Self>, runtime: &mut PartitionRuntime, command: PartitionCommand) {
        let admission = runtime.handle.admission();
        match command {
            PartitionCommand::Poll => {}
            PartitionCommand::Publish(batches) => {
                if let Err(batches) = runtime.handle.accept(batches) {
                    PartitionCommand::Publish(batches).refuse(admission.end_reason(), &self.shared);
                }
            }
            PartitionCommand::Call(operation) => runtime.operations.push(*operation),
            PartitionCommand::Group(group, command) => {
                match runtime
                    .dispatchers
                    .iter_mut()
                    .find(|it| it.group() == group)
                {
                    Some(dispatcher) => dispatcher.receive(command),
                    None => command.refuse(self.shared.end_reason("the group")),
                }
            }
            PartitionCommand::DropOldest(order) => {
                runtime.overflow.get_or_insert_default().order = Some(order);
            }

            // These are for the topic, and give the partition nothing to do.
            PartitionCommand::LoadChanged { old, new } => return admission.replace_load(old, new),
            PartitionCommand::Borrow(request) => {
                let answering = request.answer(self.clone(), runtime.handle.clone());
                return self.host.spawn(Box::pin(answering));
            }
            PartitionCommand::Repay(loan) => return admission.accept_repayment(loan),
            #[cfg(feature = "server")]
            PartitionCommand::Subscribers(command) => {
                let subscribers = runtime.subscribers.get_or_insert_default();
                subscribers.handle(*command, &admission.name, self.shared.now());
                runtime.subscribers.take_if(|it| it.is_empty());
                return;
            }
            PartitionCommand::Standing(standing) => {
                let planner = &mut runtime.overflow.get_or_insert_default().planner;
                if let Some((index, order)) = planner.receive(standing, runtime.partition.config())
                {
                    let topic = admission.topic();
                    let order = PartitionCommand::DropOldest(order);
                    self.shared.send_to(PartitionId { topic, index }, order);
                }
                return;
            }
        }
        self.schedule(runtime);
    }

    fn fire_timers(&self, now: Time) {
        while let Some((_, id)) = self.pop_timer(now) {
            if let Some(runtime) = self.runtimes.borrow_mut().get_mut(&id) {
                runtime.timer = Time::NEVER;
                self.schedule(runtime);
            }
        }
    }

    fn pop_timer(&self, now: Time) -> Option<(Time, PartitionId)> {
        let timers = &mut self.run_queue.borrow_mut().timers;
        if timers.first()?.0 <= now {
            timers.pop_first()
        } else {
            None
        }
    }

    /// Returns whether any partition was ready.
    fn poll_next(self: &Rc<Self>, scratch: &mut Scratch, now: Time) -> bool {
        let mut run_queue = self.run_queue.borrow_mut();
        let next = if run_queue.is_serving {
            run_queue.ready.pop_front()
        } else {
            None
        };
        drop(run_queue);
        let Some(id) = next else { return false };
        if let Some(runtime) = self.runtimes.borrow_mut().get_mut(&id) {
            runtime.is_scheduled = false;
            self.poll(runtime, scratch, now);
        }
        true
    }

    /// Returns whether it really waited, which gave everything else its turn.
    async fn wait_for_work(self: &Rc<Self>, inbox: &Inbox, now: Time) -> bool {
        if self.local.wake.raised().now_or_never().is_some() || !inbox.is_empty() {
            return false;
        }
        if self.spin(inbox, now).await {
            return self.has_io();
        }
        let next_timer = Some(self.next_timer())
            .filter(|at| *at != Time::NEVER)
            .map(|at| at - self.shared.now());
        let timer = next_timer.map_or(Either::Left(pending()), |span| {
            Either::Right(self.sleep(span))
        });
        let mut work = pin!(select(
            inbox.recv_async(),
            select(self.local.wake.raised(), timer)
        ));
        let mut has_paused = false;
        let woken_by = std::future::poll_fn(|context| {
            let poll = work.poll_unpin(context);
            has_paused |= poll.is_pending();
            poll
        });
        if let Either::Left((Ok(command), _)) = woken_by.await {
            self.handle(command);
        }
        has_paused
    }

    /// Looks for work for a moment, which spares whoever brings it the cost of a wake. Sockets, the
    /// disk, the shard's other tasks and other threads all have their turn meanwhile. Returns
    /// whether there is work.
    async fn spin(&self, inbox: &Inbox, since: Time) -> bool {
        let until = (since + self.shared.tunings[self.index].spin).min(self.next_timer());
        let has_work = || !inbox.is_empty() || self.local.wake.raised().now_or_never().is_some();
        while self.shared.now() < until {
            if self.has_io() {
                self.host.yield_now().await;
            }
            // What the reactor has woken may wake more, and only the last of them brings the work.
            for _ in 0..WAKE_CHAIN {
                let polls = self.host.polls();
                if has_work() {
                    return true;
                }
                go_to_the_back().await;
                if self.host.polls() == polls {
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
        self.dir.is_some() || self.has_sockets.get()
    }

    fn next_timer(&self) -> Time {
        self.run_queue
            .borrow()
            .timers
            .first()
            .map_or(Time::NEVER, |(at, _)| *at)
    }

    fn begin_closing(&self) {
        self.run_queue.borrow_mut().is_closing = true;
        self.store().inspect(|store| store.journal.set_held(false));
        for runtime in self.runtimes.borrow_mut().values_mut() {
            runtime.close();
            self.schedule(runtime);
        }
    }

    /// Whether the shard is closing, and has answered all that it was given.
    fn is_drained(&self) -> bool {
        let run_queue = self.run_queue.borrow();
        run_queue.is_closing && (run_queue.on_journal.is_empty() || !run_queue.is_serving)
    }
}
