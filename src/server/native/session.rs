//! One connection's channels and calls, and what each frame does to them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, abortable, select};

use super::consuming::{self, Pull};
use super::input::{Frame, Input};
use super::publishing::ProducerChannel;
use super::{Negotiated, calls};
use crate::broker::subscription::{CreditLimit, Disconnect, Owner, Subscription};
use crate::broker::{Broker, Topic};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::receipt::Receipt;
use crate::model::transaction::Transaction;
use crate::runtime::Signal;
use crate::server::context::ShardContext;
use crate::server::memory::{Charge, Pool};
use crate::server::output::Output;
use crate::server::settlements::PendingSettlements;
use crate::server::supervisor::Supervisor;
use crate::wire::{Head, Id, KEEPALIVE_MS, MISSED_HEARTBEATS, Reply, Request};

/// What a channel or a waiting call is charged.
const TASK_BYTES: usize = 2 << 10;
/// The connection gives back what its ended tasks were charged, once that is this much.
const SLACK_BYTES: usize = 16 << 10;
/// Reading stops after this many frames if the client reads none of their replies.
const UNANSWERED_FRAMES: u32 = 16 << 10;
/// How many frames are handled before the task yields.
const TURN_FRAMES: u32 = 128;

pub enum End {
    Move { shard: usize },
    Fault(Error),
    Lost,
    Stopping,
}

#[derive(Clone)]
pub enum Role {
    Producer(Rc<ProducerChannel>),
    Consumer(Rc<Subscription>),
    Call,
}

/// A channel or a call. Dropping it ends its task.
struct ChannelTask {
    role: Role,
    abort: AbortHandle,
}

impl Drop for ChannelTask {
    fn drop(&mut self) {
        self.abort.abort();
        // Its client can still settle the leases by receipt, on another channel.
        if let Role::Consumer(subscription) = &self.role {
            subscription.keep_leases_on_drop();
        }
    }
}

pub struct Session {
    pub context: Rc<ShardContext>,
    /// In the connection's namespace.
    pub broker: Broker,
    pub output: Output,
    pub supervisor: Rc<Supervisor>,
    pub owner: Arc<Owner>,
    negotiated: Negotiated,
    tasks: RefCell<BTreeMap<Id, ChannelTask>>,
    /// For `tasks`.
    charge: RefCell<Charge>,
    settlements: PendingSettlements,
    abort: Signal,
    /// Why the latest consumer could not open, for the calls that were sent behind it.
    refused: RefCell<Option<(Id, Error)>>,
}

impl Session {
    pub fn new(supervisor: &Rc<Supervisor>, unsent: Vec<u8>, negotiated: Negotiated) -> Rc<Self> {
        let context = supervisor.context.clone();
        let broker = negotiated
            .caller
            .handle(&context.broker)
            .within(&negotiated.namespace);
        supervisor
            .activity
            .note_client_name(&negotiated.client_name);
        let charge = RefCell::new(supervisor.account.charge(Pool::State));
        Rc::new(Self {
            owner: supervisor.activity.new_owner(&broker),
            context,
            broker,
            refused: RefCell::default(),
            output: Output::new(supervisor, unsent),
            supervisor: supervisor.clone(),
            settlements: PendingSettlements::new(supervisor),
            negotiated,
            tasks: RefCell::default(),
            charge,
            abort: Signal::default(),
        })
    }

    pub async fn read(self: &Rc<Self>, input: &mut Input) -> End {
        let mut may_move = self.negotiated.may_move;
        let mut unanswered = 0;
        loop {
            for _ in 0..TURN_FRAMES {
                let frame = match input.next(&self.context).await {
                    Ok(frame) => frame,
                    Err(error) => return End::Fault(error),
                };
                if let Some(
                    Request::OpenProducer { topic, .. } | Request::OpenConsumer { topic, .. },
                ) = &frame.head.operation
                    && std::mem::take(&mut may_move)
                    && let Some(shard) = self.better_shard_for(topic)
                {
                    input.put_back();
                    return End::Move { shard };
                }
                let id = frame.head.id;
                if let Err(error) = self.handle(frame) {
                    self.fail(id, error);
                }
                self.settlements.await_room().await;
                self.output.await_not_backed_up().await;
            }
            unanswered = if self.output.is_writable() {
                0
            } else {
                unanswered + TURN_FRAMES
            };
            if unanswered >= UNANSWERED_FRAMES {
                self.output.await_writable().await;
            }
            self.context.host.yield_now().await;
        }
    }

    /// On its partition's own shard, a connection makes no hop between cores.
    fn better_shard_for(&self, topic: &str) -> Option<usize> {
        let (1, shard) = self.broker.open_topic(topic).ok()?.layout() else {
            return None;
        };
        (shard != self.context.shard && self.tasks.borrow().is_empty()).then_some(shard)
    }

    fn handle(
        self: &Rc<Self>,
        Frame {
            head: Head { id, operation, .. },
            rest,
        }: Frame,
    ) -> Result<()> {
        let unknown = || {
            Error::new(
                ErrorKind::Unsupported,
                "this server does not support the operation; upgrade the server",
            )
        };
        match operation.ok_or_else(unknown)? {
            Request::Hello { .. } => {
                return Err(Error::invalid(
                    "the connection has already sent a hello frame",
                ));
            }
            Request::Ping if id == 0 => {}
            Request::Ping => self.output.send(id, &Reply::Done),
            Request::Close => self.close(id),
            Request::Goodbye => {
                self.release_leases();
                self.output.send(id, &Reply::Done);
            }
            Request::OpenProducer { topic, producer } => {
                ProducerChannel::open(self, id, self.topic(&topic)?, producer)?
            }
            Request::OpenConsumer { topic, group } => {
                let opened = self
                    .topic(&topic)
                    .and_then(|it| consuming::open(self, id, &it.open_group(&group)?));
                self.refused
                    .replace(opened.clone().err().map(|error| (id, error)));
                opened?;
            }
            // These two may have been sent before the client heard that their channel had failed.
            Request::Publish {
                partition,
                sequence,
                count,
            } => {
                if let Some(Role::Producer(channel)) = self.role(id) {
                    self.supervisor.activity.count_published(count as usize);
                    channel.push(self, partition, sequence, count, rest)?;
                }
            }
            Request::Credit { limit } => {
                if let Some(Role::Consumer(subscription)) = self.role(id) {
                    subscription.set_limit(CreditLimit::Total(limit));
                }
            }
            Request::Pull {
                channel,
                options,
                wait_ms,
            } => {
                let pull = Pull {
                    id,
                    channel,
                    options,
                    wait_ms,
                };
                let pulling = consuming::pull(self.clone(), self.subscription(channel)?, pull);
                self.start(id, Role::Call, pulling)?;
            }
            Request::Settle {
                channel,
                group,
                verdict,
                leases,
                flags,
            } => {
                let subscription = self.subscription(channel)?;
                let settling = consuming::settle(&subscription, group, &verdict, &leases, flags)?;
                self.answer_settlement(id, leases.len(), settling);
            }
            Request::Call { method, path } => self.start(
                id,
                Role::Call,
                calls::call(self.clone(), id, method, path, rest?),
            )?,
            Request::Transact {
                id: name,
                check_back,
                acks,
                topics,
            } => {
                let transaction = Transaction {
                    id: name,
                    acks,
                    ..Transaction::new()
                };
                self.start(
                    id,
                    Role::Call,
                    calls::transact(self.clone(), id, transaction, check_back, topics, rest?),
                )?;
            }
            Request::Route {
                exchange,
                routing_keys,
                wait_ms,
            } => {
                self.start(
                    id,
                    Role::Call,
                    calls::route(self.clone(), id, exchange, routing_keys, wait_ms, rest?),
                )?;
            }
            Request::Browse {
                topic,
                source,
                max_messages,
            } => {
                self.start(
                    id,
                    Role::Call,
                    calls::browse(self.clone(), id, self.topic(&topic)?, source, max_messages),
                )?;
            }
        }
        Ok(())
    }

    fn topic(&self, name: &str) -> Result<Topic> {
        self.broker.open_topic(name)
    }

    fn role(&self, id: Id) -> Option<Role> {
        self.tasks.borrow().get(&id).map(|task| task.role.clone())
    }

    fn subscription(&self, id: Id) -> Result<Rc<Subscription>> {
        let Some(Role::Consumer(subscription)) = self.role(id) else {
            let cause = self
                .refused
                .borrow()
                .clone()
                .filter(|(refused, _)| *refused == id)
                .map(|(_, error)| error);
            let closed = || {
                Error::new(
                    ErrorKind::NotFound,
                    "the consumer's channel is not open; its group may have been deleted",
                )
            };
            return Err(cause.unwrap_or_else(closed));
        };
        Ok(subscription)
    }

    /// For a client that is about to close its connection.
    fn release_leases(&self) {
        for task in self.tasks.borrow().values() {
            if let Role::Consumer(subscription) = &task.role {
                subscription.set_limit(CreditLimit::Total(0));
                subscription.requeue_all(Disconnect::Clean);
            }
        }
    }

    /// For leases that a transaction has taken over.
    pub fn forget_leases(&self, receipts: &[Receipt]) {
        for task in self
            .tasks
            .borrow()
            .values()
            .filter(|_| !receipts.is_empty())
        {
            if let Role::Consumer(subscription) = &task.role {
                subscription.forget(receipts);
            }
        }
    }

    /// Runs `work` under `id`, in place of whatever had that id. An error that it ends with goes to
    /// the client.
    pub fn start(
        self: &Rc<Self>,
        id: Id,
        role: Role,
        work: impl Future<Output = Result<()>> + 'static,
    ) -> Result<()> {
        let wanted = (self.tasks.borrow().len() + 1) * TASK_BYTES;
        if !self.charge.borrow_mut().try_cover(wanted) {
            let advice = "there is no memory for more channels and calls on this connection; close some, or raise the budget";
            return Err(Error::new(ErrorKind::Full, advice));
        }
        let session = self.clone();
        let (work, abort) = abortable(work.map(move |outcome| match outcome {
            Ok(()) => session.close(id),
            Err(error) => session.fail(id, error),
        }));
        self.tasks
            .borrow_mut()
            .insert(id, ChannelTask { role, abort });
        self.supervisor.spawn(work.map(drop));
        Ok(())
    }

    /// It is never refused for want of memory, since it is what frees memory. Cancelling it drops
    /// only the reply.
    fn answer_settlement(
        self: &Rc<Self>,
        id: Id,
        leases: usize,
        settling: impl Future<Output = Result<Reply>> + 'static,
    ) {
        let (abort, registration) = AbortHandle::new_pair();
        let role = Role::Call;
        self.tasks
            .borrow_mut()
            .insert(id, ChannelTask { role, abort });
        let session = Rc::downgrade(self);
        self.settlements.spawn(leases, async move {
            let outcome = settling.await;
            let is_wanted = !registration.handle().is_aborted();
            match (session.upgrade().filter(|_| is_wanted), outcome) {
                (Some(session), Ok(reply)) => {
                    session.output.send(id, &reply);
                    session.close(id);
                }
                (Some(session), Err(error)) => session.fail(id, error),
                (None, _) => {}
            }
        });
    }

    fn close(&self, id: Id) {
        self.tasks.borrow_mut().remove(&id);
        let needed = self.tasks.borrow().len() * TASK_BYTES;
        let mut charge = self.charge.borrow_mut();
        if charge.bytes() > needed + SLACK_BYTES {
            charge.set(needed);
        }
    }

    /// A broker that is stopping cannot say what became of an operation. The client learns that
    /// from the next one.
    fn fail(&self, id: Id, error: Error) {
        self.close(id);
        if self.broker.shared().is_stopping() {
            self.abort.raise()
        } else {
            self.output.send(id, &Reply::Failed { error })
        }
    }

    /// Returns when the broker or an operator has ended the connection.
    pub async fn aborted(&self) {
        select(self.abort.raised(), pin!(self.owner.closed())).await;
    }

    /// Lets a client with several addresses notice within a second that this server has gone. The
    /// server's own patience with the client stays as it was.
    pub async fn send_keepalives(&self) {
        if !self.negotiated.wants_keepalives {
            return std::future::pending().await;
        }
        let interval = Duration::from_millis(KEEPALIVE_MS / 2);
        loop {
            let sent = self.output.sent_bytes();
            self.context.host.sleep(interval).await;
            if self.output.sent_bytes() == sent && self.output.is_writable() {
                self.output.send(0, &Reply::Heartbeat);
            }
        }
    }

    /// Sends heartbeats. Returns when the client has gone quiet, or has stopped reading.
    pub async fn run_heartbeats(&self, activity: &Cell<u64>) {
        let mut silent = 0;
        let mut stuck = 0;
        while silent < MISSED_HEARTBEATS && stuck < MISSED_HEARTBEATS {
            let activity_before = activity.get();
            let sent = self.output.sent_bytes();
            let backlog = self.output.mark_backlog();
            self.context.host.sleep(self.negotiated.heartbeat).await;
            let has_sent = self.output.sent_bytes() > sent;
            let is_draining = backlog.map(|mark| self.output.has_moved_since(mark));
            // A client is not read while it waits for memory or for the disk, and may not be while
            // it works through a backlog of replies.
            silent = if activity.get() > activity_before
                || self.supervisor.account.is_waiting()
                || self.settlements.are_too_many()
                || (is_draining == Some(true) && !self.output.is_writable())
            {
                0
            } else {
                silent + 1
            };
            stuck = if is_draining == Some(false) {
                stuck + 1
            } else {
                0
            };
            if !has_sent {
                self.output.send(0, &Reply::Heartbeat);
            }
        }
    }

    /// Ends every task, and returns the connection's leases. A stopping server leaves them running,
    /// since their client is still at work on them and will settle them after the restart.
    pub fn finish(&self, end: &End) {
        for task in self.tasks.take().into_values() {
            if let Role::Consumer(subscription) = &task.role
                && !matches!(end, End::Stopping)
            {
                subscription.requeue_all(self.supervisor.unclean_disconnect());
            }
        }
    }
}
