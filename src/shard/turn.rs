//! The shard's loop: take in commands, poll the partitions that are ready in turn, and let I/O
//! happen.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, pending, select};

use super::Shard;
use super::delivery::dispatcher::Scratch;
use super::shared::{Command, Inbox};
use crate::model::error::{Error, ErrorKind};
use crate::model::ids::PartitionId;
use crate::model::time::Time;
use crate::runtime::{Load, go_to_the_back};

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
            inbox.drain().for_each(|command| self.obey(command));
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
            self.load
                .update(|load| load + Load::of_step(self.shared.now() - started));
        }
    }

    fn obey(self: &Rc<Self>, command: Command) {
        match command {
            Command::Poll(id) => drop(
                self.runtimes
                    .borrow_mut()
                    .get_mut(&id)
                    .map(|runtime| self.schedule(runtime)),
            ),
            Command::Call(id, operation) => {
                self.touch(id, |runtime| runtime.operations.push(*operation));
            }
            Command::Run(start) => start(self),
            Command::Stop => self.begin_closing(),
        }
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
        if self.wake.raised().now_or_never().is_some() || !inbox.is_empty() {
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
            select(self.wake.raised(), timer)
        ));
        let mut has_paused = false;
        let woken_by = std::future::poll_fn(|context| {
            let poll = work.poll_unpin(context);
            has_paused |= poll.is_pending();
            poll
        });
        if let Either::Left((Ok(command), _)) = woken_by.await {
            self.obey(command);
        }
        has_paused
    }

    /// Looks for work for a moment, which spares whoever brings it the cost of a wake. Sockets, the
    /// disk, the shard's other tasks and other threads all have their turn meanwhile. Returns
    /// whether there is work.
    async fn spin(&self, inbox: &Inbox, since: Time) -> bool {
        let until = (since + self.shared.tunings[self.index].spin).min(self.next_timer());
        let has_work = || !inbox.is_empty() || self.wake.raised().now_or_never().is_some();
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
            runtime.close_edges();
            self.schedule(runtime);
        }
    }

    /// Whether the shard is closing, and has answered all that it was given.
    fn is_drained(&self) -> bool {
        let run_queue = self.run_queue.borrow();
        run_queue.is_closing && (run_queue.on_journal.is_empty() || !run_queue.is_serving)
    }
}
