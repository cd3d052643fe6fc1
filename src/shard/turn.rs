//! The shard's loop: take in commands, visit the partitions that are ready in turn, and let I/O happen.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, pending, select};

use super::Shard;
use super::feed::Scratch;
use super::shared::{Command, Inbox};
use crate::model::error::{Error, ErrorKind};
use crate::model::ids::PartitionId;
use crate::model::time::Time;
use crate::runtime::{Load, go_to_the_back};

/// The longest that the loop keeps the core from sockets, timers and the disk.
const TURN: Duration = Duration::from_micros(100);
/// The same bound in visits, for a clock that stands still while the shard works.
const TURN_VISITS: usize = 256;
/// The most tasks that wake one another between a socket and a partition.
const WAKE_CHAIN: usize = 4;

/// Ends every partition when the loop ends, by a panic too.
struct Teardown(Rc<Shard>);

impl Drop for Teardown {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.shared.fail(&Error::new(ErrorKind::Failed, "a shard panicked"));
        }
        drop(self.0.slots.take());
        self.0.shared.end(self.0.index);
    }
}

impl Shard {
    pub(super) async fn turn_loop(self: Rc<Self>) {
        let (_teardown, inbox) = (Teardown(self.clone()), self.shared.inbox(self.index));
        let mut scratch = Scratch::default();
        let (mut turn_ends, mut visits) = (self.shared.now() + TURN, 0);
        while self.shared.failure().is_none() {
            let now = self.shared.now();
            inbox.drain().for_each(|command| self.obey(command));
            self.fire_timers(now);
            let is_idle = !self.visit_next(&mut scratch, now);
            visits += 1;
            self.note_step(now);
            if is_idle && self.is_drained() {
                return self.stop_storage().await;
            }
            let has_paused = is_idle && self.wait_for_work(inbox, now).await;
            if has_paused || now >= turn_ends || visits == TURN_VISITS {
                if !has_paused {
                    self.host.yield_now().await;
                }
                (turn_ends, visits) = (self.shared.now() + TURN, 0);
            }
        }
    }

    /// The broker's time is set during recovery, which is no work.
    fn note_step(&self, started: Time) {
        if self.agenda.borrow().is_serving {
            self.load.update(|load| load + Load::of_step(self.shared.now() - started));
        }
    }

    fn obey(self: &Rc<Self>, command: Command) {
        match command {
            Command::Visit(id) => drop(self.slots.borrow_mut().get_mut(&id).map(|slot| self.schedule(slot))),
            Command::Call(id, errand) => drop(self.touch(id, |slot| slot.errands.push(errand))),
            Command::Run(start) => start(self),
            Command::Stop => self.begin_closing(),
        }
    }

    fn fire_timers(&self, now: Time) {
        while let Some((_, id)) = self.pop_timer(now) {
            if let Some(slot) = self.slots.borrow_mut().get_mut(&id) {
                slot.timer = Time::NEVER;
                self.schedule(slot);
            }
        }
    }

    fn pop_timer(&self, now: Time) -> Option<(Time, PartitionId)> {
        let timers = &mut self.agenda.borrow_mut().timers;
        if timers.first()?.0 <= now { timers.pop_first() } else { None }
    }

    /// Returns whether any partition was ready.
    fn visit_next(self: &Rc<Self>, scratch: &mut Scratch, now: Time) -> bool {
        let mut agenda = self.agenda.borrow_mut();
        let next = if agenda.is_serving { agenda.ready.pop_front() } else { None };
        drop(agenda);
        let Some(id) = next else { return false };
        if let Some(slot) = self.slots.borrow_mut().get_mut(&id) {
            slot.is_scheduled = false;
            self.visit(slot, scratch, now);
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
        let next_timer = Some(self.next_timer()).filter(|at| *at != Time::NEVER).map(|at| at - self.shared.now());
        let timer = next_timer.map_or(Either::Left(pending()), |span| Either::Right(self.sleep(span)));
        let mut work = pin!(select(inbox.recv_async(), select(self.wake.raised(), timer)));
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

    /// Looks for work for a moment, which spares whoever brings it the cost of a wake. Sockets, the disk, the shard's
    /// other tasks and other threads all have their turn meanwhile. Returns whether there is work.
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

    /// A pass of the reactor takes two system calls, which are wasted where there is neither a disk nor a socket.
    fn has_io(&self) -> bool {
        self.dir.is_some() || self.has_sockets.get()
    }

    fn next_timer(&self) -> Time {
        self.agenda.borrow().timers.first().map_or(Time::NEVER, |(at, _)| *at)
    }

    fn begin_closing(&self) {
        self.agenda.borrow_mut().is_closing = true;
        self.store().inspect(|store| store.journal.set_held(false));
        for slot in self.slots.borrow_mut().values_mut() {
            slot.close_edges();
            self.schedule(slot);
        }
    }

    /// Whether the shard is closing, and has answered all that it was given.
    fn is_drained(&self) -> bool {
        let agenda = self.agenda.borrow();
        agenda.is_closing && (agenda.on_journal.is_empty() || !agenda.is_serving)
    }
}
