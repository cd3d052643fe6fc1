//! Getting room in a topic: taking it, waiting for it, and saying why there is none.

use crate::broker::Topic;
use crate::broker::handles::confirm::Confirm;
use crate::model::config::TopicConfig;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::message::Sequence;
use crate::model::packed::FRAMING_BYTES;
use crate::model::stored::Published;
use crate::shard::{
    BatchEntry, Credit, Load, PartitionHandle, Promise, Refusal, RoomWaiter, ShardRef,
    TopicAdmission, Wait, operation,
};

/// Goes on after a first `refusal`, with another `attempt` whenever there may be room.
pub async fn wait_for_capacity<T>(
    topic: &Topic,
    mut refusal: Refusal,
    wait: Wait,
    mut attempt: impl FnMut() -> Result<T, Refusal>,
) -> Result<T> {
    let admission = ShardRef::new(topic.state().admission());
    let mut waiter = RoomWaiter::new(admission.as_arc(), wait);
    loop {
        waiter
            .before_retry(refusal, &topic.shared_config())
            .await
            .map_err(|refusal| refusal.explain(&admission))?;
        refusal = match attempt() {
            Ok(admitted) => return Ok(admitted),
            Err(refusal) => refusal,
        };
    }
}

/// Makes an `attempt`, and waits for capacity if it is refused.
pub async fn attempt_until_admitted<T>(
    topic: &Topic,
    wait: Wait,
    mut attempt: impl FnMut() -> Result<T, Refusal>,
) -> Result<T> {
    match attempt() {
        Ok(admitted) => Ok(admitted),
        Err(refusal) => wait_for_capacity(topic, refusal, wait, attempt).await,
    }
}

/// Whether the message was refused for want of room. A repeat takes none, so it succeeds even then.
pub fn may_be_duplicate(topic: &Topic, refusal: &Refusal) -> Result<bool> {
    topic.state().admission().check_open()?;
    Ok(!matches!(refusal, Refusal::Final(error) if error.kind() != ErrorKind::DiskFull))
}

pub async fn find_duplicate(
    handle: &PartitionHandle,
    dedupe_key: Option<Vec<u8>>,
    sequences: impl IntoIterator<Item = Sequence>,
) -> Result<Option<Confirm<Published>>> {
    let sequences = Vec::from_iter(sequences);
    let repeat = handle.call(operation::FindDuplicate {
        dedupe_key,
        sequences,
    });
    Ok(repeat.await?.map(|appended| {
        let batch = Promise::ready(appended);
        Confirm::new(BatchEntry { batch, place: 0 })
    }))
}

/// Takes room for one message, and its share of the publish rate.
#[inline]
pub fn reserve(
    config: &TopicConfig,
    admission: &TopicAdmission,
    packed_bytes: usize,
) -> Result<Credit, Refusal> {
    check_budget(admission, packed_bytes).map_err(Refusal::Final)?;
    let need = credit_to_store(config, admission, packed_bytes)?;
    admission.reserve(config, need.with_token(config))
}

/// What one message takes of the topic's capacity. It fails if the topic could never store it, or
/// cannot for want of disk space.
#[inline]
pub fn credit_to_store(
    config: &TopicConfig,
    admission: &TopicAdmission,
    packed_bytes: usize,
) -> Result<Credit, Refusal> {
    check_capacity(config, admission, packed_bytes).map_err(Refusal::Final)?;
    if config.is_durable() {
        admission.check_disk_space().map_err(Refusal::Final)?;
    }
    let load = Load {
        messages: 1,
        bytes: size_of_packed(packed_bytes),
    };
    Ok(Credit::to_store(config, load))
}

fn size_of_packed(packed_bytes: usize) -> u64 {
    (packed_bytes - FRAMING_BYTES) as u64
}

/// Refuses a message that even an empty topic would have no room for.
#[inline]
pub fn check_capacity(
    config: &TopicConfig,
    admission: &TopicAdmission,
    packed_bytes: usize,
) -> Result<()> {
    match config.max_bytes {
        Some(most) if size_of_packed(packed_bytes) > most && !config.keeps_oversized() => {
            Err(too_large(
                packed_bytes,
                format!(
                    "but {:?} holds at most {most} bytes (maxBytes)",
                    admission.name
                ),
            ))
        }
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
            "which is too large for a memory budget of {} bytes; raise the budget",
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
