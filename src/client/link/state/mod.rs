//! A client's unanswered requests. After a reconnect, exactly these are sent again.

mod consuming;
mod receiving;

pub use receiving::Incoming;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::Shutdown;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

use bytes::Bytes;
use event_listener::Event;

use self::consuming::SettleBatch;
use super::consumer_channel::{ConsumerChannel, Leased};
use super::producer_channel::ProducerChannel;
use super::transport::Transport;
use super::writer::{FlushState, WritePermit};
use super::{ChannelHandle, Link, closed};
use crate::client::Confirm;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::message::Message;
use crate::model::packed::Packing;
use crate::model::stored::Published;
use crate::wire::{Id, Operation, Reply, Request};

/// How often the channels that no handle holds are closed.
const CLEANUP_INTERVAL: Duration = Duration::from_secs(10);

/// What the client and the server agreed on in the handshake.
#[derive(Clone, Copy, Default)]
pub struct Negotiated {
    pub heartbeat: Duration,
    pub window_bytes: usize,
}

#[derive(Default)]
enum ConnectionStatus {
    #[default]
    Connecting,
    Connected(Arc<Transport>),
    /// Still connecting, but calls no longer wait for it.
    GivenUp(Error),
    Closed,
}

pub enum Answer {
    Frame(Reply, Bytes),
    /// Messages that were leased on this channel.
    Leased(Id, Vec<Leased>),
}

struct Call {
    /// Kept if it may be sent again.
    frame: Option<Vec<u8>>,
    is_repeatable: bool,
    /// The consumer's channel that must be open first.
    channel: Option<Id>,
    answer: flume::Sender<Result<Answer>>,
}

/// The tasks and threads to wake once the state's lock is released.
#[derive(Default)]
pub struct PendingWakes {
    wakers: Vec<Waker>,
    events: Vec<(Arc<Event>, usize)>,
}

impl PendingWakes {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.wakers.is_empty() && self.events.is_empty()
    }

    pub fn fire(self) {
        self.events
            .into_iter()
            .for_each(|(event, count)| _ = event.notify(count));
        self.wakers.into_iter().for_each(Waker::wake);
    }
}

#[derive(Default)]
pub struct LinkState {
    link: Weak<Link>,
    status: ConnectionStatus,
    negotiated: Negotiated,
    pub permit: Option<WritePermit>,
    pub flush_state: FlushState,
    pub wakes: PendingWakes,
    /// Notifies a closing client of each answer.
    pub progress: Arc<Event>,
    pub times_given_up: u64,

    /// Frames that are ready to send.
    out: Vec<u8>,
    /// The channels that may have more frames to send.
    dirty_channels: BTreeSet<Id>,
    /// The approximate size of everything that is waiting to be sent.
    pub pending_bytes: usize,

    last_id: Id,
    /// Channel ids by topic and group. A producer's channel has no group.
    channels: HashMap<(String, Option<String>), Id>,
    producers: BTreeMap<Id, ProducerChannel>,
    consumers: BTreeMap<Id, ConsumerChannel>,
    calls: BTreeMap<Id, Call>,
    /// The open batch of settlements of each channel. Once framed, a batch moves to `settling`.
    unframed_settlements: BTreeMap<Id, SettleBatch>,
    settling: BTreeMap<Id, SettleBatch>,

    /// Identifies this client to every partition. Sequence numbers under it must never start over.
    producer_id: u64,
    first_sequence: u64,
    prefetch: usize,
    next_ping: Option<Instant>,
    next_cleanup: Option<Instant>,
}

impl LinkState {
    pub fn new(link: Weak<Link>, prefetch: usize) -> Self {
        Self {
            link,
            prefetch,
            producer_id: crate::model::random_u64(),
            ..Self::default()
        }
    }

    #[inline]
    pub fn check_usable(&self) -> Result<()> {
        match &self.status {
            ConnectionStatus::Connecting | ConnectionStatus::Connected(_) => Ok(()),
            ConnectionStatus::GivenUp(cause) => Err(cause.clone()),
            ConnectionStatus::Closed => Err(closed()),
        }
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.status, ConnectionStatus::Closed)
    }

    pub fn is_current(&self, transport: &Arc<Transport>) -> bool {
        matches!(&self.status, ConnectionStatus::Connected(current) if Arc::ptr_eq(current, transport))
    }

    pub fn is_all_confirmed(&self) -> bool {
        self.unframed_settlements.is_empty()
            && self.settling.is_empty()
            && self.producers.values().all(ProducerChannel::is_empty)
    }

    fn next_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }

    fn channel_id(&mut self, topic: &str, group: Option<&str>) -> Id {
        let fresh = self.next_id();
        *self
            .channels
            .entry((topic.to_owned(), group.map(str::to_owned)))
            .or_insert(fresh)
    }

    pub fn open_producer(&mut self, topic: &str, partitions: u32) -> ChannelHandle {
        let id = self.channel_id(topic, None);
        let producer = self
            .producers
            .entry(id)
            .or_insert_with(|| ProducerChannel::new(topic, partitions, self.first_sequence));
        producer.partitions = producer.partitions.max(partitions);
        ChannelHandle {
            id,
            event: producer.room.clone(),
        }
    }

    #[inline]
    pub fn publish(
        &mut self,
        id: Id,
        message: &Message,
        packing: &Packing<'_>,
    ) -> Result<Option<Confirm<Published>>> {
        self.check_usable()?;
        let producer = self
            .producers
            .get_mut(&id)
            .expect("a handle keeps its channel");
        if !producer.has_unsent() {
            self.dirty_channels.insert(id);
        }
        let confirm = producer.take(message, packing, self.negotiated.window_bytes, &self.link)?;
        self.pending_bytes += confirm.as_ref().map_or(0, |_| packing.packed_bytes());
        Ok(confirm)
    }

    pub fn call(
        &mut self,
        request: &Request,
        rest: &[u8],
        is_repeatable: bool,
    ) -> Result<(Id, flume::Receiver<Result<Answer>>)> {
        self.check_usable()?;
        let id = self.next_id();
        let (answer, receiver) = flume::bounded(1);
        let mut frame = Vec::new();
        request.put_frame_with(id, &mut frame, |out| out.extend_from_slice(rest));
        let channel = if let Request::Pull { channel, .. } = request {
            Some(*channel)
        } else {
            None
        };
        self.enqueue(channel, &frame);
        // A call that is made while disconnected has not been sent, so it is safe to send after the
        // reconnect.
        let is_kept = is_repeatable || !self.is_connected();
        self.calls.insert(
            id,
            Call {
                frame: is_kept.then_some(frame),
                is_repeatable,
                channel,
                answer,
            },
        );
        Ok((id, receiver))
    }

    fn enqueue(&mut self, channel: Option<Id>, frame: &[u8]) {
        if let Some((id, consumer)) =
            channel.and_then(|id| Some((id, self.consumers.get_mut(&id)?)))
        {
            consumer.open(id, &mut self.out);
        }
        self.out.extend_from_slice(frame);
    }

    pub fn cancel(&mut self, id: Id) {
        if self.calls.remove(&id).is_some() {
            Request::Close.put_frame(id, &mut self.out);
        }
    }

    #[inline]
    pub fn has_unsent(&self) -> bool {
        !self.dirty_channels.is_empty() || !self.out.is_empty()
    }

    /// Moves all that may be sent into `out`.
    pub fn fill(&mut self, out: &mut Vec<u8>) {
        let dirty_channels = std::mem::take(&mut self.dirty_channels);
        for &id in &dirty_channels {
            self.frame_settlements(id);
            if let Some(consumer) = self
                .consumers
                .get_mut(&id)
                .filter(|consumer| consumer.wants_credit())
            {
                consumer.set_credit(id, &mut self.out);
            }
        }
        out.append(&mut self.out);
        for id in dirty_channels {
            let has_sent = self
                .producers
                .get_mut(&id)
                .is_some_and(|it| it.fill(id, self.producer_id, self.negotiated.window_bytes, out));
            self.flush_state.expects_reply |= has_sent;
        }
        self.pending_bytes = 0;
    }

    pub fn tick(&mut self, now: Instant) {
        for (id, producer) in self
            .producers
            .iter_mut()
            .filter(|(_, producer)| producer.is_backing_off)
        {
            producer.is_backing_off = false;
            self.dirty_channels.insert(*id);
        }
        self.tick_consumers();
        let is_due = |next: &mut Option<Instant>, every| {
            let is_due = next.take_if(|next| *next <= now).is_some();
            next.get_or_insert(now + every);
            is_due
        };
        if is_due(&mut self.next_ping, self.negotiated.heartbeat / 2)
            && !std::mem::take(&mut self.flush_state.has_written)
            && self.permit.is_some()
        {
            Request::Ping.put_frame(0, &mut self.out);
        }
        if is_due(&mut self.next_cleanup, CLEANUP_INTERVAL) {
            self.close_unused_channels();
        }
    }

    fn close_unused_channels(&mut self) {
        let is_settled = self.unframed_settlements.is_empty() && self.settling.is_empty();
        self.channels.retain(|_, id| {
            let is_unused = |event: &Arc<Event>| Arc::strong_count(event) == 1;
            let producer = self
                .producers
                .get(id)
                .filter(|it| is_unused(&it.room) && it.is_empty());
            let consumer = self
                .consumers
                .get(id)
                .filter(|it| is_unused(&it.arrival) && it.fetched.is_empty() && is_settled);
            if producer.is_none() && consumer.is_none() {
                return true;
            }
            self.first_sequence = self
                .producers
                .remove(id)
                .map_or(0, |it| it.next_sequence())
                .max(self.first_sequence);
            self.consumers.remove(id);
            Request::Close.put_frame(*id, &mut self.out);
            false
        });
    }

    pub fn is_connected(&self) -> bool {
        matches!(self.status, ConnectionStatus::Connected(_))
    }

    /// Switches to a new connection, and resends every unanswered request.
    pub fn connect(&mut self, transport: Arc<Transport>, negotiated: Negotiated) -> Result<()> {
        if self.is_closed() {
            return Err(closed());
        }
        self.permit = Some(WritePermit::new(transport.clone()));
        self.status = ConnectionStatus::Connected(transport);
        self.negotiated = negotiated;
        self.out.clear();
        self.producers
            .values_mut()
            .for_each(ProducerChannel::rewind);
        self.consumers
            .values_mut()
            .for_each(ConsumerChannel::closed);
        self.dirty_channels.extend(self.channels.values());
        self.resend_settlements();
        let mut calls = std::mem::take(&mut self.calls);
        for call in calls.values_mut() {
            call.frame
                .iter()
                .for_each(|frame| self.enqueue(call.channel, frame));
            call.frame.take_if(|_| !call.is_repeatable);
        }
        self.calls = calls;
        Ok(())
    }

    pub fn disconnect(&mut self, cause: &Error) {
        if self.is_closed() {
            return;
        }
        self.status = ConnectionStatus::Connecting;
        self.permit = None;
        let in_doubt = Error::new(
            ErrorKind::Unreachable,
            format!("{cause}. The call may or may not have taken effect"),
        );
        for (_, call) in self.calls.extract_if(.., |_, call| call.frame.is_none()) {
            call.answer.send(Err(in_doubt.clone())).ok();
        }
        // A running server has already taken the prefetched messages back. One that was killed and
        // restarted would wait for their leases to expire.
        self.release_fetched();
    }

    pub fn give_up(&mut self, cause: &Error) {
        if matches!(self.status, ConnectionStatus::Connecting) {
            self.fail_all(cause);
            self.status = ConnectionStatus::GivenUp(cause.clone());
            self.times_given_up += 1;
        }
    }

    /// Closes the link, and fails every pending operation with `cause`.
    pub fn close(&mut self, cause: &Error) {
        if let ConnectionStatus::Connected(transport) =
            std::mem::replace(&mut self.status, ConnectionStatus::Closed)
        {
            transport.socket.shutdown(Shutdown::Both).ok();
        }
        self.permit = None;
        self.fail_all(cause);
    }

    fn fail_all(&mut self, cause: &Error) {
        Vec::from_iter(self.unframed_settlements.keys().copied())
            .into_iter()
            .for_each(|id| self.frame_settlements(id));
        let ids = self
            .channels
            .values()
            .chain(self.calls.keys())
            .chain(self.settling.keys());
        Vec::from_iter(ids.copied())
            .into_iter()
            .for_each(|id| self.fail(id, cause));
        self.wakes.events.push((self.progress.clone(), usize::MAX));
    }

    /// Fails the channel, call or settlement that has this id.
    fn fail(&mut self, id: Id, error: &Error) {
        if let Some(producer) = self.producers.get_mut(&id) {
            producer.fail(error, &mut self.wakes.wakers);
            self.wakes.events.push((producer.room.clone(), usize::MAX));
        } else if let Some(consumer) = self.consumers.get_mut(&id) {
            consumer.closed();
            consumer.take_releasable();
            consumer.failures += 1;
            consumer.last_error = Some(error.clone());
            self.wakes
                .events
                .push((consumer.arrival.clone(), usize::MAX));
        } else if let Some(call) = self.calls.remove(&id) {
            call.answer.send(Err(error.clone())).ok();
        } else if let Some(settling) = self.settling.remove(&id) {
            settling.answer(Err(error.clone()), &mut self.wakes.wakers);
        }
    }
}
