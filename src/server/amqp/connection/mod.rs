//! An open connection: its frames go to their channels, one at a time and in order.
//!
//! The exception is an ack behind a publish that is blocked. It goes first, since it may be what
//! makes the room.

mod ack_deadlines;
pub(super) mod channel;
pub(super) mod handshake;
pub(super) mod input;
pub(super) mod session;

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{Either, join_all, select};
use hashbrown::HashMap;

use self::channel::Channel;
use self::input::Input;
use self::session::{Session, put_close};
use super::fault::{Code, Fault, Outcome};
use super::publish::Received;
use super::publish::incoming::{Growth, unexpected_frame};
use super::topology::lifetimes;
use super::wire::frame::{Frame, Kind};
use super::wire::method::{Method, id};
use crate::broker::subscription::Disconnect;
use crate::model::ids::TopicId;
use crate::server::memory::Pool;

/// How many frames are handled before the task yields.
const TURN_FRAMES: u32 = 1536;
/// How long a blocked publish may still find room after its client has gone.
const PUBLISH_AFTER_CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

pub enum End {
    /// The client asked for it.
    Closed,
    Fault(Fault),
    Lost,
}

pub struct Connection {
    pub session: Rc<Session>,
    /// `None` for one that the server has closed, until the client agrees.
    channels: RefCell<HashMap<u16, Option<Rc<Channel>>, foldhash::fast::FixedState>>,
    /// Whether it is waiting in the middle of a frame's work.
    is_busy: Cell<bool>,
}

/// What is left to do for a frame, which may have to wait.
enum Work {
    Publish(Rc<Channel>, Received),
    /// A part of a body that needs more memory.
    Part(Rc<Channel>, Frame, Growth),
    Method(Frame),
}

impl Connection {
    /// It is among its shard's open connections until it is dropped.
    pub fn open(session: Rc<Session>) -> Rc<Self> {
        let this = Rc::new(Self {
            session,
            channels: RefCell::default(),
            is_busy: Cell::new(false),
        });
        let all = &this.session.context.amqp_connections.0;
        (all.borrow_mut()).insert(this.session.owner.id, Rc::downgrade(&this));
        this
    }

    pub fn open_channels(&self) -> Vec<Rc<Channel>> {
        self.channels.borrow().values().flatten().cloned().collect()
    }

    pub async fn read(&self, input: &mut Input) -> End {
        let session = &self.session;
        loop {
            for _ in 0..TURN_FRAMES {
                match input.next() {
                    Err(what) => return End::Fault(what.into()),
                    Ok(Some(frame)) => {
                        if let Err(end) = self.handle(frame, input).await {
                            return end;
                        }
                    }
                    Ok(None) => {
                        session.flush_settlements();
                        session.output.await_not_backed_up().await;
                        session.requeues.await_room().await;
                        let account = &session.supervisor.account;
                        let has_partial_body = account.held(Pool::Requests) > 0;
                        let _receiving = has_partial_body.then(|| account.receiving());
                        if !input.read().await {
                            return End::Lost;
                        }
                        session.has_received.set(true);
                    }
                }
            }
            session.flush_settlements();
            if session.confirms.are_too_many() {
                session.confirms.drain().await;
            }
            session.context.host.yield_now().await;
        }
    }

    #[inline]
    async fn handle(&self, frame: Frame, input: &mut Input) -> Result<(), End> {
        let number = frame.channel;
        let method = if frame.kind == Kind::Method {
            frame.method()
        } else {
            id::PUBLISH
        };
        if (number, method) == (0, id::CLOSE) {
            return Err(End::Closed);
        }
        // It renews a token that would expire. A secret here never does, so there is nothing to change.
        if (number, method) == (0, id::UPDATE_SECRET) {
            self.session.send(0, id::UPDATE_SECRET_OK, |_| ());
            return Ok(());
        }
        let outcome = match self.start(frame) {
            Ok(None) => return Ok(()),
            Ok(Some(work)) => {
                self.is_busy.set(true);
                match select(pin!(self.finish(work)), pin!(self.read_ahead(input))).await {
                    Either::Left((outcome, _)) => outcome,
                    Either::Right(_) => return Err(End::Lost),
                }
            }
            Err(fault) => Err(fault),
        };
        match outcome.map_err(|fault| fault.answering(method)) {
            Err(fault) if fault.ends_connection() => return Err(End::Fault(fault)),
            Err(fault) => Box::pin(self.fail(number, fault)).await,
            Ok(()) => {}
        }
        self.is_busy.set(false);
        Ok(())
    }

    /// Does all that a frame needs which cannot wait.
    #[inline]
    fn start(&self, frame: Frame) -> Outcome<Option<Work>> {
        let channels = self.channels.borrow();
        let channel = match (frame.kind, channels.get(&frame.channel)) {
            (Kind::Heartbeat, _) if frame.channel == 0 => return Ok(None),
            (Kind::Heartbeat, _) => {
                return Err(Code::FrameError.because("a heartbeat must be sent on channel 0"));
            }
            (_, Some(Some(channel))) => channel,
            (Kind::Method, _) => return Ok(Some(Work::Method(frame))),
            (_, Some(None)) => return Ok(None),
            (_, None) => return Err(not_open(frame.channel)),
        };
        if frame.kind != Kind::Method {
            if let Some(growth) = channel.incoming.borrow().growth_for(&frame) {
                return Ok(Some(Work::Part(channel.clone(), frame, growth)));
            }
            return Ok(channel
                .add_frame(frame)?
                .map(|received| Work::Publish(channel.clone(), received)));
        }
        if channel.incoming.borrow().is_in_progress() {
            return Err(unexpected_frame());
        }
        if !matches!(
            frame.method(),
            id::PUBLISH | id::ACK | id::NACK | id::REJECT
        ) {
            return Ok(Some(Work::Method(frame)));
        }
        match Method::parse(&frame.payload)? {
            Method::Settle(settle) => channel.settle(settle)?,
            Method::Publish {
                exchange,
                routing_key,
                is_mandatory,
                is_immediate: false,
            } => {
                channel
                    .incoming
                    .borrow_mut()
                    .begin(exchange, routing_key, is_mandatory);
            }
            _ => {
                return Err(Code::NotImplemented.because(
                    "immediate=true is not supported; set the message's expiration to 0 instead",
                ));
            }
        }
        Ok(None)
    }

    #[inline]
    async fn finish(&self, work: Work) -> Outcome<()> {
        let (channel, received) = match work {
            Work::Method(frame) => return Box::pin(self.answer(frame)).await,
            Work::Publish(channel, received) => (channel, received),
            Work::Part(channel, frame, growth) => {
                Box::pin(channel.grow_body(growth, |topic| self.consumes(topic))).await?;
                let Some(received) = channel.add_frame(frame)? else {
                    return Ok(());
                };
                (channel, received)
            }
        };
        match received {
            Received::Routed(publish) => channel.send(publish).await.map(drop),
            Received::Unrouted(unrouted) => Box::pin(channel.route_and_send(*unrouted)).await,
        }
    }

    fn consumes(&self, topic: TopicId) -> bool {
        let channels = self.channels.borrow();
        channels.values().flatten().any(|it| it.consumes(topic))
    }

    /// A method with an answer comes after all that was sent before it has taken effect.
    async fn answer(&self, frame: Frame) -> Outcome<()> {
        let session = &self.session;
        let number = frame.channel;
        let id = frame.method();
        let method = Method::parse(&frame.payload)?;
        let slot = self.channels.borrow().get(&number).cloned();
        session.flush_settlements();
        session.confirms.drain().await;
        session.await_dead_letters().await;
        session.output.await_not_backed_up().await;
        let answer = match (method, slot) {
            (Method::Unknown, _) => {
                return Err(Code::NotImplemented.because("the server does not support this method"));
            }
            (_, _) if number == 0 => {
                return Err(Code::CommandInvalid.because("this method is not allowed on channel 0"));
            }
            (Method::ChannelOpen, None) if number > session.negotiated.max_channel => {
                return Err(Code::NotAllowed.because(format!(
                    "channel {number} exceeds the negotiated channel_max"
                )));
            }
            (Method::ChannelOpen, None) => {
                self.channels
                    .borrow_mut()
                    .insert(number, Some(Channel::open(session, number)?));
                Some(vec![0; 4])
            }
            // Both sides may close at once, and then each answers the other.
            (Method::ChannelCloseOk, None | Some(None)) => {
                self.channels.borrow_mut().remove(&number).and(None)
            }
            (Method::ChannelClose, Some(None)) => Some(Vec::new()),
            (_, Some(None)) => None,
            (_, None) => return Err(not_open(number)),
            (Method::ChannelOpen, _) => {
                return Err(Code::ChannelError.because(format!("channel {number} is already open")));
            }
            (Method::ChannelClose, Some(Some(channel))) => {
                channel.close(Disconnect::Clean).await;
                self.channels.borrow_mut().remove(&number);
                Some(Vec::new())
            }
            (Method::Call { call, wants_answer }, Some(Some(channel))) => {
                channel.call(call, wants_answer).await?
            }
            _ => {
                return Err(
                    Code::CommandInvalid.because("this method is not allowed on an open channel")
                );
            }
        };
        // A commit, a recover or a close may have made more.
        session.await_dead_letters().await;
        session.context.flush_outboxes();
        answer.inspect(|answer| {
            session.send(number, id::answer_to(id), |out| {
                out.extend_from_slice(answer)
            })
        });
        Ok(())
    }

    /// While a publish is blocked, finds the settlements behind it. Ends only if the client has
    /// gone.
    async fn read_ahead(&self, input: &mut Input) {
        loop {
            self.session.blocked().await;
            let frame = match input.can_read_ahead().then(|| input.next_from_socket()) {
                Some(Ok(Some(frame))) => frame,
                Some(Ok(None)) => {
                    self.session.flush_settlements();
                    if input.read().await {
                        continue;
                    }
                    return self
                        .session
                        .context
                        .host
                        .sleep(PUBLISH_AFTER_CLOSE_TIMEOUT)
                        .await;
                }
                // Other frames wait behind the publish, and so does an error.
                _ => {
                    self.session.flush_settlements();
                    input.pause();
                    return self.session.probe().await;
                }
            };
            let channel = self
                .channels
                .borrow()
                .get(&frame.channel)
                .cloned()
                .flatten();
            let is_done = match (frame.kind, channel, Method::parse(&frame.payload)) {
                (Kind::Method, Some(channel), Ok(Method::Settle(settle))) => {
                    channel.settle(settle).is_ok()
                }
                (kind, ..) => kind == Kind::Heartbeat,
            };
            if !is_done {
                input.defer(frame);
            }
        }
    }

    async fn fail(&self, number: u16, fault: Fault) {
        self.is_busy.set(true);
        self.session.confirms.drain().await;
        let channel = self.channels.borrow().get(&number).cloned().flatten();
        if let Some(channel) = channel {
            channel.close(Disconnect::Lost).await;
        }
        self.channels.borrow_mut().insert(number, None);
        self.session
            .send(number, id::CHANNEL_CLOSE, |out| put_close(&fault, out));
    }

    /// Closes every channel, and deletes the queues that were the connection's alone.
    pub async fn close(&self, disconnect: Disconnect) {
        let channels = self.channels.take();
        let queues = self.session.vhost.take_exclusive_queues();
        join_all(
            channels
                .values()
                .flatten()
                .map(|channel| channel.close(disconnect)),
        )
        .await;
        join_all(queues.iter().map(lifetimes::delete_unused)).await;
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let all = &self.session.context.amqp_connections.0;
        all.borrow_mut().remove(&self.session.owner.id);
    }
}

fn not_open(number: u16) -> Fault {
    Code::ChannelError.because(format!("channel {number} is not open"))
}
