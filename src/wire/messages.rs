//! Encodes messages in frames. A message for a client has its partition and offset, its lease if it
//! has one, and then its packed form.

use std::time::SystemTime;

use bytes::Bytes;

use crate::model::codec::{Codec, Decoded, Reader};
use crate::model::error::{Error, Result};
use crate::model::gather::Gather;
use crate::model::ids::{PartitionId, TopicId};
use crate::model::limits::{self, MAX_BATCH_MESSAGES};
use crate::model::message::Message;
use crate::model::packed::{Packed, Packing};
use crate::model::receipt::Token;
use crate::model::stored::StoredMessage;
use crate::model::time::Time;

/// A message for the server to route: its chosen partition if it has one, and its packed form.
pub fn put_message(message: &Message, out: &mut Vec<u8>) -> Result<()> {
    let packing = Packing::of(message, || SystemTime::now().into())?;
    message
        .options
        .as_ref()
        .and_then(|options| options.partition)
        .put(out);
    packing.write_to(out);
    Ok(())
}

/// The bodies share the memory of `rest`.
pub fn read_messages(rest: &Bytes) -> Result<Vec<Message>> {
    let mut input = Reader(rest);
    let mut messages = Vec::new();
    while !input.is_empty() {
        limits::check_range(
            "the number of messages",
            messages.len() as u64 + 1,
            1,
            MAX_BATCH_MESSAGES as u64,
        )?;
        let parsed = input
            .get::<Option<u32>>()
            .and_then(|partition| Ok((partition, Packed::parse(&mut input)?)));
        let (partition, packed) =
            parsed.map_err(|what| Error::invalid(format!("a message is malformed: {what}")))?;
        packed.check()?;
        messages.push(
            partition
                .into_iter()
                .fold(packed.unpack(rest), Message::partition),
        );
    }
    Ok(messages)
}

pub fn put_stored(message: &StoredMessage, out: &mut Gather) {
    ((message.partition.index, message.offset), message.wall_time).put(out.own());
    out.add(&message.bytes, &message.bytes);
}

pub fn put_leased(message: &StoredMessage, token: Token, attempt: u32, out: &mut Gather) {
    (token, attempt).put(out.own());
    put_stored(message, out);
}

/// The messages share the memory of `rest`.
pub fn read_stored(topic: TopicId, rest: &Bytes) -> Decoded<Vec<StoredMessage>> {
    read_all(rest, |input| get_stored(topic, rest, input))
}

/// Each message with its token and attempt.
pub fn read_leased(topic: TopicId, rest: &Bytes) -> Decoded<Vec<((Token, u32), StoredMessage)>> {
    read_all(rest, |input| {
        Ok((input.get()?, get_stored(topic, rest, input)?))
    })
}

fn read_all<T>(rest: &[u8], mut get: impl FnMut(&mut Reader<'_>) -> Decoded<T>) -> Decoded<Vec<T>> {
    let mut input = Reader(rest);
    std::iter::from_fn(|| (!input.is_empty()).then(|| get(&mut input))).collect()
}

fn get_stored(topic: TopicId, rest: &Bytes, input: &mut Reader<'_>) -> Decoded<StoredMessage> {
    let ((index, offset), wall_time) = input.get()?;
    let bytes = rest.slice_ref(Packed::parse(input)?.as_bytes());
    Ok(StoredMessage {
        bytes,
        partition: PartitionId { topic, index },
        offset,
        stored_at: Time::ZERO,
        wall_time,
    })
}
