//! What a connection's channels and tasks share: what was negotiated, its output, and whether it is
//! blocked.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::BufMut;
use futures_util::future::join_all;

use super::channel::Channel;
use super::handshake::{FRAMER, Negotiated};
use crate::broker::subscription::Owner;
use crate::broker::{Broker, Group};
use crate::model::ids::GroupId;
use crate::runtime::Signal;
use crate::server::amqp::fault::{Code, Fault, Outcome};
use crate::server::amqp::publish::confirms::Confirms;
use crate::server::amqp::publish::holding::HoldingQueue;
use crate::server::amqp::topology::VirtualHost;
use crate::server::amqp::wire::fields::Put;
use crate::server::amqp::wire::frame::{Framer, HEARTBEAT};
use crate::server::amqp::wire::method::id;
use crate::server::context::ShardContext;
use crate::server::memory::{Charge, Pool};
use crate::server::output::Output;
use crate::server::settlements::PendingSettlements;
use crate::server::supervisor::{BLOCKED_AFTER, Supervisor};

const PROBE_GAP: Duration = Duration::from_secs(1);
/// What a channel or a consumer is charged.
pub const TASK_BYTES: usize = 2 << 10;
/// The connection gives back what it has charged and no longer holds, once that is this much.
const SLACK_BYTES: usize = 32 << 10;

pub struct Session {
    pub context: Rc<ShardContext>,
    pub supervisor: Rc<Supervisor>,
    /// Restricted to the user, in the virtual host's namespace.
    pub broker: Broker,
    pub negotiated: Negotiated,
    pub owner: Arc<Owner>,
    pub vhost: VirtualHost,
    pub output: Output,
    pub confirms: Confirms,
    pub holding_queue: HoldingQueue,
    pub requeues: PendingSettlements,
    /// The channel whose acks have gathered, and not been passed on yet.
    pub unflushed: RefCell<Option<Rc<Channel>>>,
    /// The queues whose messages it may have made dead letters of, since its last round trip.
    pub failed_in: RefCell<BTreeMap<GroupId, Group>>,
    /// Raised when a delivery must be acked sooner than any other on its channel.
    pub ack_deadline_set: Signal,
    /// Whether anything has come since the last heartbeat check.
    pub has_received: Cell<bool>,
    is_blocked: Cell<bool>,
    blocking: Signal,
    held: RefCell<(usize, Charge)>,
}

/// Memory that a connection holds beyond one read.
pub struct MemoryHold {
    session: Rc<Session>,
    bytes: usize,
}

impl Session {
    pub fn new(supervisor: &Rc<Supervisor>, negotiated: Negotiated) -> Rc<Self> {
        let context = supervisor.context.clone();
        let broker = negotiated
            .caller
            .handle(&context.broker)
            .within(&negotiated.namespace);
        Rc::new(Self {
            owner: supervisor.activity.new_owner(&broker),
            vhost: VirtualHost::new(&context, broker.clone()),
            broker,
            output: Output::new(supervisor, Vec::new()),
            requeues: PendingSettlements::new(supervisor),
            supervisor: supervisor.clone(),
            held: RefCell::new((0, supervisor.account.charge(Pool::State))),
            context,
            negotiated,
            failed_in: RefCell::default(),
            ack_deadline_set: Signal::default(),
            confirms: Confirms::default(),
            holding_queue: HoldingQueue::default(),
            unflushed: RefCell::default(),
            has_received: Cell::new(false),
            is_blocked: Cell::new(false),
            blocking: Signal::default(),
        })
    }

    pub fn framer(&self, channel: u16) -> Framer {
        Framer {
            channel,
            max_bytes: self.negotiated.max_frame_bytes,
        }
    }

    pub fn send(&self, channel: u16, method: u32, put_arguments: impl FnOnce(&mut Vec<u8>)) {
        self.output
            .push(|out| self.framer(channel).method(out, method, put_arguments));
    }

    pub fn flush_settlements(&self) {
        self.unflushed
            .take()
            .inspect(|channel| channel.flush_settlements());
    }

    /// Waits until the dead letters that its settlements have made are in their queues, or for a
    /// second if one of those is full.
    pub async fn await_dead_letters(&self) {
        let queues = self.failed_in.take();
        if !queues.is_empty() {
            self.context.flush_outboxes();
            // It fails only if the queue or the broker has gone.
            join_all(queues.values().map(Group::await_arrivals)).await;
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.is_blocked.get()
    }

    pub async fn blocked(&self) {
        while !self.is_blocked() {
            self.blocking.raised().await;
        }
    }

    /// Waits for room on a publisher's behalf, and tells it if that takes a while.
    pub async fn await_room<T>(&self, reason: &str, room: impl Future<Output = T>) -> T {
        self.flush_settlements();
        let mut room = pin!(room);
        if let Some(outcome) = self.context.timeout(BLOCKED_AFTER, &mut room).await {
            return outcome;
        }
        self.announce(true, |out| {
            out.put_short(&reason[..reason.floor_char_boundary(255)])
        });
        self.blocking.raise();
        let outcome = room.await;
        self.unblock();
        outcome
    }

    /// Must follow an [`Self::await_room`] that has been cancelled.
    pub fn unblock(&self) {
        if self.is_blocked() {
            self.announce(false, |_| ());
        }
    }

    fn announce(&self, is_blocked: bool, put_reason: impl FnOnce(&mut Vec<u8>)) {
        self.is_blocked.set(is_blocked);
        if self.negotiated.supports_blocked {
            self.send(
                0,
                if is_blocked {
                    id::BLOCKED
                } else {
                    id::UNBLOCKED
                },
                put_reason,
            );
        }
    }

    /// Never returns. While a connection is not read, only a write that fails can show that its
    /// client has gone.
    pub async fn probe(&self) {
        loop {
            self.context.host.sleep(PROBE_GAP).await;
            self.send_heartbeat();
        }
    }

    fn send_heartbeat(&self) {
        if self.output.unsent_bytes() == 0 {
            self.output.push(|out| out.extend_from_slice(HEARTBEAT));
        }
    }

    /// Sends heartbeats. Returns when the client has gone quiet, or has stopped reading.
    pub async fn run_heartbeats(&self) {
        let timeout = self.context.connection_policy.idle_timeout;
        let tick = self
            .negotiated
            .heartbeat
            .map_or(timeout, |heartbeat| heartbeat.min(timeout))
            / 2;
        let mut silent = Duration::ZERO;
        let mut stuck = Duration::ZERO;
        while stuck < timeout
            && self
                .negotiated
                .heartbeat
                .is_none_or(|heartbeat| silent <= 2 * heartbeat)
        {
            let backlog = self.output.mark_backlog();
            self.context.host.sleep(tick).await;
            // A client that is held back, or is working through a backlog of replies, may not be
            // read meanwhile.
            let may_be_unread = self.is_blocked()
                || self.supervisor.account.is_waiting()
                || self.requeues.are_too_many()
                || !self.output.is_writable();
            silent = if self.has_received.take() || may_be_unread {
                Duration::ZERO
            } else {
                silent + tick
            };
            stuck = if backlog.is_some_and(|mark| !self.output.has_moved_since(mark)) {
                stuck + tick
            } else {
                Duration::ZERO
            };
            self.negotiated.heartbeat.inspect(|_| self.send_heartbeat());
        }
    }

    pub fn hold(self: &Rc<Self>, bytes: usize) -> Outcome<MemoryHold> {
        let (held, charge) = &mut *self.held.borrow_mut();
        if !charge.try_cover(*held + bytes) {
            let total = self.broker.shared().budget.total() >> 20;
            let cause = format!(
                "the connection holds {held} bytes, and has reached its share of the {total} MiB \
                 memory budget"
            );
            return Err(Code::ResourceError.because(format!(
                "{cause}; send less data at once, or raise the budget"
            )));
        }
        *held += bytes;
        Ok(MemoryHold {
            session: self.clone(),
            bytes,
        })
    }
}

impl Drop for MemoryHold {
    fn drop(&mut self) {
        let (held, charge) = &mut *self.session.held.borrow_mut();
        *held -= self.bytes;
        if charge.bytes() > *held + SLACK_BYTES {
            charge.set(*held);
        }
    }
}

/// The arguments of a connection's or a channel's close.
pub fn put_close(fault: &Fault, out: &mut Vec<u8>) {
    let text = format!("{} - {}", fault.code.name(), fault.cause);
    out.put_u16(fault.code as u16);
    out.put_short(&text[..text.floor_char_boundary(255)]);
    out.put_u32(fault.method);
}

pub fn put_connection_close(fault: &Fault, out: &mut Vec<u8>) {
    FRAMER.method(out, id::CLOSE, |out| put_close(fault, out));
}
