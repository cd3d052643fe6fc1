//! Getting room in a topic: taking it, waiting for it, and saying why there is none.

use std::pin::pin;
use std::sync::Arc;

use futures_util::future::select;

use crate::broker::Topic;
use crate::broker::directory::TopicState;
use crate::broker::handles::confirm::Confirm;
use crate::model::config::{Overflow, TopicConfig};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::message::Sequence;
use crate::model::packed::FRAMING_BYTES;
use crate::model::stored::Published;
use crate::shard::operation;
use crate::shard::{PartitionHandle, Promise, Refusal, TopicAdmission, Usage, disk_full};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Never,
    ForRoom,
}

/// Room taken from a topic's admission control, until a partition counts the messages itself.
pub struct Room(Arc<TopicAdmission>, Usage);

impl Room {
    pub fn at(admission: &Arc<TopicAdmission>) -> Self {
        Self(admission.clone(), Usage::default())
    }

    pub fn add(&mut self, taken: Usage) {
        self.1 += taken;
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.0.replace(self.1, Usage::default());
    }
}

/// Takes room and memory for one message, or says why there is none.
pub fn take_room_now(state: &TopicState, bytes: usize) -> Result<Usage> {
    let (config, admission) = (&state.record.config, state.admission());
    let reserved = reserve_with_token(config, admission, bytes)
        .map_err(|refusal| explain(refusal, admission))?;
    if admission.try_charge(bytes) {
        return Ok(Usage {
            memory: bytes,
            ..reserved
        });
    }
    give_back(config, admission, reserved, 1);
    starve(state, bytes);
    Err(explain(Refusal::Memory, admission))
}

/// Goes on after the first `refusal` of a message of `bytes`, with another `attempt` whenever there
/// may be room.
pub async fn wait_for_capacity<T>(
    topic: &Topic,
    (mut refusal, bytes): (Refusal, usize),
    wait: Wait,
    mut attempt: impl FnMut() -> Result<T, Refusal>,
) -> Result<T> {
    let admission = topic.state().admission().clone();
    let blocked = admission.block();
    loop {
        let state = topic.state_owned();
        if let Refusal::Memory = refusal {
            starve(&state, bytes);
        }
        if wait == Wait::Never || !is_worth_waiting(&refusal, &state.record.config) {
            return Err(explain(refusal, &admission));
        }
        let room = blocked.listen();
        refusal = match attempt() {
            Ok(admitted) => return Ok(admitted),
            Err(refusal) => refusal,
        };
        state.handles[0].check_exists()?;
        match refusal {
            Refusal::Rate { until } => drop(
                select(
                    room,
                    pin!(admission.shared.sleep(until - admission.shared.now())),
                )
                .await,
            ),
            Refusal::Memory if admission.starved_of() == 0 => {}
            _ if is_worth_waiting(&refusal, &topic.state().record.config) => room.await,
            _ => {}
        }
    }
}

/// Whether the message was refused for want of room. A repeat takes none, so it succeeds even then.
pub fn may_be_repeat(topic: &Topic, refusal: &Refusal) -> Result<bool> {
    topic.state().handles[0].check_exists()?;
    Ok(!matches!(refusal, Refusal::Final(error) if error.kind() != ErrorKind::DiskFull))
}

pub async fn find_repeat(
    handle: &PartitionHandle,
    dedupe_key: Option<Vec<u8>>,
    sequences: impl IntoIterator<Item = Sequence>,
) -> Result<Option<Confirm<Published>>> {
    let sequences = Vec::from_iter(sequences);
    let repeat = handle.call(operation::FindRepeat {
        dedupe_key,
        sequences,
    });
    Ok(repeat
        .await?
        .map(|appended| Confirm::new((Promise::ready(appended), 0))))
}

/// Takes room for one message, and its share of the publish rate.
#[inline]
pub fn reserve_with_token(
    config: &TopicConfig,
    admission: &TopicAdmission,
    packed_bytes: usize,
) -> Result<Usage, Refusal> {
    if config.publish_rate_per_sec.is_none() {
        return reserve(config, admission, packed_bytes);
    }
    // The token comes first: room that was taken and given back for want of one would wake no one.
    admission.take_token()?;
    reserve(config, admission, packed_bytes).inspect_err(|_| admission.refund_tokens(1))
}

/// Undoes [`reserve_with_token`] for `messages`.
pub fn give_back(
    config: &TopicConfig,
    admission: &TopicAdmission,
    reserved: Usage,
    messages: usize,
) {
    admission.unreserve(reserved);
    if config.publish_rate_per_sec.is_some() {
        admission.refund_tokens(messages);
    }
}

fn size_of_packed(packed_bytes: usize) -> u64 {
    (packed_bytes - FRAMING_BYTES) as u64
}

/// Takes room under the topic's capacity for one message.
#[inline]
pub fn reserve(
    config: &TopicConfig,
    admission: &TopicAdmission,
    packed_bytes: usize,
) -> Result<Usage, Refusal> {
    check_budget(admission, packed_bytes).map_err(Refusal::Final)?;
    reserve_whatever_the_budget(config, admission, packed_bytes)
}

#[inline]
pub fn reserve_whatever_the_budget(
    config: &TopicConfig,
    admission: &TopicAdmission,
    packed_bytes: usize,
) -> Result<Usage, Refusal> {
    check_capacity(config, admission, packed_bytes).map_err(Refusal::Final)?;
    if config.is_durable() && admission.shared.is_disk_full() {
        return Err(Refusal::Final(disk_full()));
    }
    if config.overflow == Overflow::DropOldest {
        Ok(Usage::default())
    } else {
        admission.reserve(config, size_of_packed(packed_bytes))
    }
}

/// Refuses a message that even an empty topic would have no room for.
#[inline]
pub fn check_capacity(
    config: &TopicConfig,
    admission: &TopicAdmission,
    packed_bytes: usize,
) -> Result<()> {
    match config.max_bytes {
        Some(most) if size_of_packed(packed_bytes) > most => Err(too_large(
            packed_bytes,
            format!("and {:?} holds at most {most} (maxBytes)", admission.name),
        )),
        _ => Ok(()),
    }
}

/// Refuses a message that even an idle broker would have no memory for.
#[inline]
pub fn check_budget(admission: &TopicAdmission, packed_bytes: usize) -> Result<()> {
    let budget = &admission.shared.budget;
    if packed_bytes <= budget.largest_charge() {
        return Ok(());
    }
    Err(too_large(
        packed_bytes,
        format!(
            "too much for a memory budget of {} bytes; raise the budget",
            budget.total()
        ),
    ))
}

fn too_large(packed_bytes: usize, limit: String) -> Error {
    Error::new(
        ErrorKind::TooLarge,
        format!(
            "the message is {} bytes, {limit}",
            size_of_packed(packed_bytes)
        ),
    )
}

/// Has the topic's partitions free what memory they can, by a checkpoint or by dropping their
/// oldest.
pub fn starve(state: &TopicState, wanted_bytes: usize) {
    if state.admission().note_starved(wanted_bytes) {
        state.handles.iter().for_each(|handle| handle.notify());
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

fn explain(refusal: Refusal, admission: &TopicAdmission) -> Error {
    let full = |why: String| {
        Error::new(
            ErrorKind::Full,
            format!("{:?} is full: {why}", admission.name),
        )
    };
    match refusal {
        Refusal::Final(error) => error,
        Refusal::MaxMessages(most) => full(format!(
            "it holds {most} messages; consume some, or raise maxMessages"
        )),
        Refusal::MaxBytes(most) => full(format!(
            "it holds at most {most} bytes; consume some, or raise maxBytes"
        )),
        Refusal::Memory => {
            let budget = admission.shared.budget.total() >> 20;
            full(format!(
                "it has its share of the {budget} MiB memory budget; consume some, or raise the budget"
            ))
        }
        Refusal::Backlog => {
            full("it is still storing what it was sent; try again shortly".to_owned())
        }
        Refusal::Rate { .. } => {
            let message = format!(
                "{:?} has reached its publishRatePerSec; slow down, or raise it",
                admission.name
            );
            Error::new(ErrorKind::RateLimited, message)
        }
    }
}
