//! Publishing.

use std::borrow::Borrow;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::select;

use super::blocking::{block_on, block_on_for};
use super::confirm::Confirm;
use super::directory::TopicState;
use super::{Topic, routing};
use crate::model::config::{Overflow, TopicConfig};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::message::Message;
use crate::model::packed::{Attributes, Packing};
use crate::model::stored::Published;
use crate::shard::{Call, Gate, Need, Port, Promise, Refusal, Usage, disk_full};

/// Publishes to one topic or queue.
///
/// A `send` returns once the message is admitted, with a [`Confirm`] to wait on later; many sends in a row share one
/// write and one sync. A `publish` is a send and that wait. Messages that one thread sends to one partition are stored
/// in that order. Each call takes a [`Message`] or a reference to one.
#[derive(Clone, Debug)]
pub struct Producer {
    topic: Topic,
    turn: Arc<AtomicU32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Wait {
    Never,
    ForRoom,
}

impl Producer {
    pub(super) fn new(topic: Topic) -> Self {
        let turn = topic.state().first_turn.fetch_add(1, Ordering::Relaxed);
        Self { topic, turn: Arc::new(turn.into()) }
    }

    /// Admits a message, waiting for room if the topic's `overflow` says so.
    #[inline]
    pub fn send(&self, message: impl Borrow<Message>) -> Result<Confirm<Published>> {
        let message = message.borrow();
        self.admit_now(message).or_else(|_| block_on(self.admit(message, Wait::ForRoom)))
    }

    /// Admits a message, or fails with [`ErrorKind::Full`] or [`ErrorKind::RateLimited`] if it would have to wait.
    pub fn try_send(&self, message: impl Borrow<Message>) -> Result<Confirm<Published>> {
        block_on(self.try_send_async(message))
    }

    /// Admits a message, or fails as [`try_send`](Self::try_send) does if there is still no room after `timeout`.
    pub fn send_timeout(&self, message: impl Borrow<Message>, timeout: Duration) -> Result<Confirm<Published>> {
        let message = message.borrow();
        block_on_for(timeout, self.admit(message, Wait::ForRoom)).unwrap_or_else(|| self.try_send(message))
    }

    /// The async form of [`send`](Self::send). If it is cancelled, the message has not been admitted.
    pub async fn send_async(&self, message: impl Borrow<Message>) -> Result<Confirm<Published>> {
        self.admit(message.borrow(), Wait::ForRoom).await
    }

    /// The async form of [`try_send`](Self::try_send). It waits only to ask a full topic whether the message is a repeat.
    pub async fn try_send_async(&self, message: impl Borrow<Message>) -> Result<Confirm<Published>> {
        self.admit(message.borrow(), Wait::Never).await
    }

    /// Returns once the message is as safe as the topic promises.
    pub fn publish(&self, message: impl Borrow<Message>) -> Result<Published> {
        self.send(message)?.wait()
    }

    /// Publishes without waiting for room. It still waits for the confirm.
    pub fn try_publish(&self, message: impl Borrow<Message>) -> Result<Published> {
        self.try_send(message)?.wait()
    }

    /// Publishes within `timeout`. After [`ErrorKind::Timeout`] the message was admitted, and may yet be stored.
    pub fn publish_timeout(&self, message: impl Borrow<Message>, timeout: Duration) -> Result<Published> {
        let started = Instant::now();
        self.send_timeout(message, timeout)?.wait_timeout(timeout.saturating_sub(started.elapsed()))
    }

    /// The async form of [`publish`](Self::publish). If it is cancelled, the message is stored whole or not at all.
    pub async fn publish_async(&self, message: impl Borrow<Message>) -> Result<Published> {
        self.send_async(message).await?.await
    }

    /// Whether the topic would accept `message` if it had room. A batch is checked this way before any of it is sent.
    pub fn check(&self, message: &Message) -> Result<()> {
        let state = self.topic.state();
        routing::partition_for(message, state.ports.len() as u32, &AtomicU32::new(0))?;
        let packing = Packing::of(message, || state.gate().shared.wall_time())?;
        check_budget(state.gate(), &packing)?;
        check_capacity(&state.record.config, state.gate(), &packing)
    }

    fn port_for<'a>(&self, state: &'a TopicState, message: &Message) -> Result<&'a Arc<Port>> {
        Ok(&state.ports[routing::partition_for(message, state.ports.len() as u32, &self.turn)? as usize])
    }

    #[inline]
    fn admit_now(&self, message: &Message) -> Result<Confirm<Published>, Refusal> {
        let state = self.topic.state();
        let (config, port) = (&*state.record.config, self.port_for(&state, message).map_err(Refusal::Final)?);
        let gate = &port.gate;
        let packing = Packing::of(message, || gate.shared.wall_time()).map_err(Refusal::Final)?;
        let post = || {
            let reserved = reserve(config, gate, &packing)?;
            port.post(&packing, reserved).map(Confirm::new).inspect_err(|_| gate.unreserve(reserved))
        };
        if config.publish_rate_per_sec.is_none() {
            return post();
        }
        // The token comes first: room that was taken and given back for want of one would wake no one.
        gate.take_token()?;
        post().inspect_err(|_| gate.refund_token())
    }

    async fn admit(&self, message: &Message, wait: Wait) -> Result<Confirm<Published>> {
        let mut refusal = match self.admit_now(message) {
            Ok(confirm) => return Ok(confirm),
            Err(refusal) => refusal,
        };
        self.topic.state().ports[0].check_exists()?;
        let is_hopeless = matches!(&refusal, Refusal::Final(error) if error.kind() != ErrorKind::DiskFull);
        if !is_hopeless && let Some(repeat) = self.find_repeat(message).await? {
            return Ok(repeat);
        }
        let gate = self.topic.state().gate().clone();
        let blocked = gate.block();
        loop {
            let state = self.topic.state_owned();
            if let Refusal::Memory = refusal {
                starve(&state, Packing::of(message, || gate.shared.wall_time())?.packed_bytes());
            }
            if wait == Wait::Never || !is_worth_waiting(&refusal, &state.record.config) {
                return Err(explain(refusal, &gate));
            }
            let room = blocked.listen();
            refusal = match self.admit_now(message) {
                Ok(confirm) => return Ok(confirm),
                Err(refusal) => refusal,
            };
            state.ports[0].check_exists()?;
            match refusal {
                Refusal::Rate { until } => drop(select(room, pin!(gate.shared.sleep(until - gate.shared.now()))).await),
                Refusal::Memory if gate.starved_of() == 0 => {}
                _ if is_worth_waiting(&refusal, &self.topic.state().record.config) => room.await,
                _ => {}
            }
        }
    }

    /// A repeat takes no room, so it succeeds even when the topic has none.
    pub(crate) async fn find_repeat(&self, message: &Message) -> Result<Option<Confirm<Published>>> {
        let state = self.topic.state_owned();
        let identity = message.options.as_ref().map(|options| (options.dedupe_key.clone(), options.sequence));
        let Some((dedupe_key, sequence)) = identity.filter(|identity| *identity != (None, None)) else {
            return Ok(None);
        };
        let repeat = self.port_for(&state, message)?.call(
            Call { need: Need::Promised, ..Call::default() },
            move |partition, now| {
                Ok(partition.repeat_of(
                    &Attributes { dedupe_key: dedupe_key.as_deref(), sequence, ..Attributes::default() },
                    now,
                ))
            },
        );
        Ok(repeat.await?.map(|appended| Confirm::new((Promise::ready(appended), 0))))
    }
}

/// Takes room under the topic's capacity for one message.
#[inline]
pub(super) fn reserve(config: &TopicConfig, gate: &Gate, message: &Packing<'_>) -> Result<Usage, Refusal> {
    check_budget(gate, message).map_err(Refusal::Final)?;
    reserve_whatever_the_budget(config, gate, message)
}

#[inline]
pub(super) fn reserve_whatever_the_budget(
    config: &TopicConfig,
    gate: &Gate,
    message: &Packing<'_>,
) -> Result<Usage, Refusal> {
    check_capacity(config, gate, message).map_err(Refusal::Final)?;
    if config.is_durable() && gate.shared.is_disk_full() {
        return Err(Refusal::Final(disk_full()));
    }
    if config.overflow == Overflow::DropOldest { Ok(Usage::default()) } else { gate.reserve(config, message.size()) }
}

/// Refuses a message that even an empty topic would have no room for.
#[inline]
fn check_capacity(config: &TopicConfig, gate: &Gate, message: &Packing<'_>) -> Result<()> {
    match config.max_bytes {
        Some(most) if message.size() > most => {
            Err(too_large(message, format!("and {:?} holds at most {most} (maxBytes)", gate.name)))
        }
        _ => Ok(()),
    }
}

/// Refuses a message that even an idle broker would have no memory for.
#[inline]
fn check_budget(gate: &Gate, message: &Packing<'_>) -> Result<()> {
    let budget = &gate.shared.budget;
    if message.packed_bytes() <= budget.largest_charge() {
        return Ok(());
    }
    Err(too_large(message, format!("too much for a memory budget of {} bytes; raise the budget", budget.total())))
}

fn too_large(message: &Packing<'_>, limit: String) -> Error {
    Error::new(ErrorKind::TooLarge, format!("the message is {} bytes, {limit}", message.size()))
}

/// Has the topic's partitions free what memory they can, by a checkpoint or by dropping their oldest.
pub(super) fn starve(state: &TopicState, wanted_bytes: usize) {
    if state.gate().note_starved(wanted_bytes) {
        state.ports.iter().for_each(|port| port.ring());
    }
}

fn is_worth_waiting(refusal: &Refusal, config: &TopicConfig) -> bool {
    match refusal {
        Refusal::Final(_) => false,
        Refusal::Backlog => true,
        // A checkpoint is about to make room, so the topic is busy and not full.
        Refusal::Memory if config.is_durable() => true,
        _ => config.overflow != Overflow::Reject,
    }
}

fn explain(refusal: Refusal, gate: &Gate) -> Error {
    let full = |why: String| Error::new(ErrorKind::Full, format!("{:?} is full: {why}", gate.name));
    match refusal {
        Refusal::Final(error) => error,
        Refusal::MaxMessages(most) => full(format!("it holds {most} messages; consume some, or raise maxMessages")),
        Refusal::MaxBytes(most) => full(format!("it holds at most {most} bytes; consume some, or raise maxBytes")),
        Refusal::Memory => {
            let budget = gate.shared.budget.total() >> 20;
            full(format!("it has its share of the {budget} MiB memory budget; consume some, or raise the budget"))
        }
        Refusal::Backlog => full("it is still storing what it was sent; try again shortly".to_owned()),
        Refusal::Rate { .. } => {
            let message = format!("{:?} has reached its publishRatePerSec; slow down, or raise it", gate.name);
            Error::new(ErrorKind::RateLimited, message)
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{Broker, Message, TopicConfig};

    #[test]
    fn producers_of_one_message_each_spread_over_the_partitions() {
        let topic = Broker::builder().open().unwrap().topic("t", TopicConfig::default().partitions(3)).unwrap();
        let partitions = [(); 4].map(|()| topic.producer().publish(Message::new("m")).unwrap().partition);
        assert_eq!(partitions, [0, 1, 2, 0]);
    }
}
