//! An open channel: its state, and what each method that has an answer does to it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::BufMut;
use futures_util::future::join_all;

use super::session::{MemoryHold, Session, TASK_BYTES};
use crate::broker::subscription::{Disconnect, SharedLimit};
use crate::model::time::Time;
use crate::server::amqp::consume::ChannelConsumer;
use crate::server::amqp::consume::get::Getters;
use crate::server::amqp::consume::unacked::{TaggedDelivery, Unacked};
use crate::server::amqp::fault::{Code, Outcome, refused};
use crate::server::amqp::publish::incoming::Incoming;
use crate::server::amqp::publish::{Publish, replies};
use crate::server::amqp::topology::queues::{QueueCounts, strip_line_ends};
use crate::server::amqp::wire::fields::Put;
use crate::server::amqp::wire::frame::Framer;
use crate::server::amqp::wire::method::{Bind, Call, SettleAction};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Plain,
    Confirms {
        published: u64,
    },
    Transactions,
}

pub struct Channel {
    pub session: Rc<Session>,
    pub number: u16,
    pub mode: Cell<Mode>,
    pub incoming: RefCell<Incoming>,
    pub uncommitted: RefCell<Vec<(Publish, MemoryHold)>>,

    pub consumers: RefCell<BTreeMap<Rc<[u8]>, ChannelConsumer>>,
    pub getters: RefCell<Getters>,
    /// For each consumer that is started from now on. 0 is no limit.
    pub prefetch: Cell<u16>,
    /// For all its consumers together.
    pub global_prefetch: Rc<SharedLimit>,
    /// The tag of the latest delivery.
    pub delivered: Cell<u64>,
    pub unacked: RefCell<Unacked>,
    /// No unacked delivery has an earlier deadline.
    pub ack_deadline: Cell<Time>,
    /// Settlements that have not been passed on yet.
    pub settled: RefCell<Vec<(TaggedDelivery, SettleAction)>>,
    /// Where direct replies come to, while it has a consumer of them.
    pub reply_address: RefCell<Option<String>>,

    /// What an empty name stands for.
    last_queue: RefCell<Option<String>>,
    _hold: MemoryHold,
}

/// The arguments of an answer.
type Answer = Vec<u8>;

impl Channel {
    pub fn open(session: &Rc<Session>, number: u16) -> Outcome<Rc<Self>> {
        Ok(Rc::new(Self {
            session: session.clone(),
            number,
            mode: Cell::default(),
            incoming: RefCell::default(),
            uncommitted: RefCell::default(),
            consumers: RefCell::default(),
            getters: RefCell::default(),
            prefetch: Cell::new(0),
            global_prefetch: Rc::default(),
            delivered: Cell::new(0),
            unacked: Unacked::new(&session.broker).into(),
            ack_deadline: Cell::new(Time::NEVER),
            settled: RefCell::default(),
            reply_address: RefCell::default(),
            last_queue: RefCell::default(),
            _hold: session.hold(TASK_BYTES)?,
        }))
    }

    pub fn framer(&self) -> Framer {
        self.session.framer(self.number)
    }

    /// Returns the answer, unless it has been sent already.
    pub async fn call(
        self: &Rc<Self>,
        call: Call<'_>,
        wants_answer: bool,
    ) -> Outcome<Option<Answer>> {
        let vhost = &self.session.vhost;
        let mut answer = Answer::new();
        let unsupported = |what: &str| Err(Code::NotImplemented.because(what));
        match call {
            Call::DeclareExchange {
                declared,
                kind,
                is_internal,
            } => {
                vhost.declare_exchange(declared, kind, is_internal).await?;
            }
            Call::DeleteExchange { name, if_unused } => {
                vhost.delete_exchange(name, if_unused).await?
            }
            Call::DeclareQueue {
                mut declared,
                is_exclusive,
            } => {
                let last = (declared.is_passive && declared.name.is_empty())
                    .then(|| self.last_queue.borrow().clone());
                let last = last.flatten();
                declared.name = last.as_deref().unwrap_or(declared.name);
                let QueueCounts {
                    name,
                    messages,
                    consumers,
                } = match declared.name.starts_with(replies::QUEUE) {
                    true => vhost.count_replies(declared.name.to_owned())?,
                    false => vhost.declare_queue(declared, is_exclusive).await?,
                };
                answer.put_short(&name);
                [messages, consumers]
                    .into_iter()
                    .for_each(|count| answer.put_u32(count));
                self.last_queue.replace(Some(name));
            }
            Call::PurgeQueue { name } => {
                answer.put_u32(vhost.purge_queue(&self.queue_name(name)?).await?)
            }
            Call::DeleteQueue {
                name,
                if_unused,
                if_empty,
            } => {
                answer.put_u32(
                    vhost
                        .delete_queue(&self.queue_name(name)?, if_unused, if_empty)
                        .await?,
                );
            }
            Call::Bind(bind) if bind.is_to_queue && bind.destination.is_empty() => {
                let queue = &self.queue_name("")?;
                let routing_key = if bind.routing_key.is_empty() {
                    queue
                } else {
                    bind.routing_key
                };
                vhost
                    .bind(Bind {
                        destination: queue,
                        routing_key,
                        ..bind
                    })
                    .await?;
            }
            Call::Bind(bind) => vhost.bind(bind).await?,

            Call::Qos {
                prefetch_size: 1.., ..
            } => return unsupported("prefetch_size must be 0"),
            Call::Qos {
                prefetch,
                is_global,
                ..
            } => self.set_prefetch(prefetch, is_global),
            Call::Consume(consume) => {
                return self.consume(consume, wants_answer).await.map(|()| None);
            }
            Call::Cancel { tag } => {
                self.cancel(tag).await;
                answer.put_short(tag);
            }
            Call::Get { queue, needs_ack } => {
                return self
                    .get(&self.queue_name(queue)?, needs_ack)
                    .await
                    .map(|()| None);
            }
            Call::Recover { requeues: false } => {
                return unsupported("basic.recover with requeue=false is not supported");
            }
            // A client that recovers after each failure must not go round for ever.
            Call::Recover { requeues: true } => self.requeue_all(Disconnect::Lost),

            Call::SelectConfirms => match self.mode.get() {
                Mode::Transactions => return refused("cannot switch from tx to confirm mode"),
                Mode::Plain => self.mode.set(Mode::Confirms { published: 0 }),
                Mode::Confirms { .. } => {}
            },
            Call::SelectTransactions => match self.mode.get() {
                Mode::Confirms { .. } => return refused("cannot switch from confirm to tx mode"),
                Mode::Plain | Mode::Transactions => self.mode.set(Mode::Transactions),
            },
            Call::Commit => self.commit().await?,
            Call::Rollback => self.check_transactional().map(|()| self.roll_back())?,

            Call::Flow { is_active: false } => {
                return unsupported(
                    "channel.flow with active=false is not supported; cancel the channel's \
                     consumers instead",
                );
            }
            Call::Flow { is_active: true } => answer.push(1),
            Call::AccessRequest => answer.put_u16(1),
            Call::Nothing => {}
        }
        Ok(wants_answer.then_some(answer))
    }

    pub fn queue_name(&self, given: &str) -> Outcome<String> {
        let name = if given.is_empty() {
            self.last_queue.borrow().clone()
        } else {
            Some(strip_line_ends(given))
        };
        name.ok_or_else(|| {
            Code::NotFound
                .because("no queue name was given, and no queue has been declared on this channel")
        })
    }

    /// Ends its consumers, and gives back what they hold.
    pub async fn close(&self, disconnect: Disconnect) {
        self.session.flush_settlements();
        let consumers = self.consumers.take();
        self.stop_tasks(consumers.values()).await;
        // A queue that deletes itself goes first, so that a requeue dead-letters nothing from it.
        // The others come last, so that a consumer which takes over finds the messages in their
        // places.
        let (auto_delete, others): (Vec<_>, Vec<_>) = consumers
            .into_values()
            .partition(ChannelConsumer::is_auto_delete);
        join_all(auto_delete.into_iter().map(|it| self.leave_queue(it))).await;
        self.roll_back();
        self.requeue_all(disconnect);
        join_all(others.into_iter().map(|it| self.leave_queue(it))).await;
    }
}
