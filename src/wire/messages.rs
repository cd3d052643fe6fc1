//! Messages on their way to a client: where each lies, its lease if it has one, and then its packed form as stored.

use bytes::Bytes;

use crate::model::codec::{Codec, Decoded, Reader};
use crate::model::ids::{PartitionId, TopicId};
use crate::model::packed::Packed;
use crate::model::receipt::Token;
use crate::model::stored::StoredMessage;

pub fn put_stored(message: &StoredMessage, out: &mut Vec<u8>) {
    ((message.partition.index, message.offset), message.stored_at).put(out);
    out.extend_from_slice(&message.bytes);
}

pub fn put_leased(message: &StoredMessage, token: Token, attempt: u32, out: &mut Vec<u8>) {
    (token, attempt).put(out);
    put_stored(message, out);
}

/// The messages share the memory of `rest`.
pub fn read_stored(topic: TopicId, rest: &Bytes) -> Decoded<Vec<StoredMessage>> {
    read_all(rest, |input| get_stored(topic, rest, input))
}

/// Each message with its token and attempt.
pub fn read_leased(topic: TopicId, rest: &Bytes) -> Decoded<Vec<((Token, u32), StoredMessage)>> {
    read_all(rest, |input| Ok((input.get()?, get_stored(topic, rest, input)?)))
}

fn read_all<T>(rest: &[u8], mut get: impl FnMut(&mut Reader<'_>) -> Decoded<T>) -> Decoded<Vec<T>> {
    let mut input = Reader(rest);
    std::iter::from_fn(|| (!input.is_empty()).then(|| get(&mut input))).collect()
}

fn get_stored(topic: TopicId, rest: &Bytes, input: &mut Reader<'_>) -> Decoded<StoredMessage> {
    let ((index, offset), stored_at) = input.get()?;
    let bytes = rest.slice_ref(Packed::parse(input)?.as_bytes());
    Ok(StoredMessage { bytes, partition: PartitionId { topic, index }, offset, stored_at })
}
