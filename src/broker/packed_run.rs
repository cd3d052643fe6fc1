//! Publishing messages that a client has already packed, routed and numbered. They become a block of the log as they are.

use super::Topic;
use super::admission::{self, Wait};
use super::confirm::Confirm;
use crate::model::codec::Reader;
use crate::model::error::{Error, Result};
use crate::model::limits::{self, MAX_BATCH_MESSAGES};
use crate::model::message::Sequence;
use crate::model::packed::Packed;
use crate::model::stored::Published;
use crate::shard::{BATCH_MESSAGES, Refusal, Usage};

/// Checked messages for one partition, numbered in a row. Those at its front are taken off as they are dealt with.
pub struct PackedRun {
    pub partition: u32,
    packed: Vec<u8>,
    /// Where the first message that is left starts, and its number.
    start: usize,
    first: Sequence,
}

impl PackedRun {
    pub fn new(partition: u32, first: Sequence, (count, packed): (u32, Vec<u8>)) -> Result<Self> {
        limits::check_range("the number of messages", count.into(), 1, MAX_BATCH_MESSAGES as u64)?;
        limits::check_range("the sequence number", first.number, 0, i64::MAX as u64)?;
        let mut input = Reader(&packed);
        for _ in 0..count {
            Packed::parse(&mut input)
                .map_err(|what| Error::invalid(format!("a message is malformed: {what}")))?
                .check()?;
        }
        if !input.is_empty() {
            return Err(Error::invalid(format!("there are bytes after the last of {count} messages")));
        }
        Ok(Self { partition, packed, start: 0, first })
    }

    pub fn bytes_left(&self) -> usize {
        self.packed.len().saturating_sub(self.start)
    }

    fn messages(&self) -> impl Iterator<Item = Packed<'_>> {
        Packed::split(&self.packed[self.start..])
    }

    fn head(&self) -> Packed<'_> {
        self.messages().next().expect("the run is not empty")
    }

    fn advance(&mut self, count: u32, bytes: usize) {
        (self.start, self.first) = (self.start + bytes, self.first.plus(count.into()));
    }

    /// Admits as many messages as there is room for, waiting for room for one if the topic says so. Returns how many
    /// were taken off, and what is to become of them.
    pub async fn send(&mut self, topic: &Topic) -> (u32, Result<Confirm<Published>>) {
        let refusal = match self.admit_now(topic) {
            Ok((count, confirm)) => return (count, Ok(confirm)),
            Err(refusal) => refusal,
        };
        let bytes = self.head().as_bytes().len();
        let outcome = match self.find_repeat(topic, &refusal).await.transpose() {
            Some(repeat) => repeat,
            None => match admission::insist(topic, (refusal, bytes), Wait::ForRoom, || self.admit_now(topic)).await {
                Ok((count, confirm)) => return (count, Ok(confirm)),
                Err(error) => Err(error),
            },
        };
        self.advance(1, bytes);
        (1, outcome)
    }

    async fn find_repeat(&self, topic: &Topic, refusal: &Refusal) -> Result<Option<Confirm<Published>>> {
        if !admission::may_be_repeat(topic, refusal)? {
            return Ok(None);
        }
        let (port, head) = (topic.port(self.partition)?, self.head().attributes().unwrap_or_default());
        let sequences = head.sequence.into_iter().chain([self.first]);
        admission::find_repeat(&port, head.dedupe_key.map(<[u8]>::to_vec), sequences).await
    }

    fn admit_now(&mut self, topic: &Topic) -> Result<(u32, Confirm<Published>), Refusal> {
        // A topic that is short of memory may still have room for one.
        self.admit_up_to(topic, BATCH_MESSAGES).or_else(|refusal| match refusal {
            Refusal::Memory => self.admit_up_to(topic, 1),
            refusal => Err(refusal),
        })
    }

    fn admit_up_to(&mut self, topic: &Topic, most: u32) -> Result<(u32, Confirm<Published>), Refusal> {
        let (state, port) = (topic.state(), topic.port(self.partition).map_err(Refusal::Final)?);
        let (config, gate) = (&*state.record.config, &port.gate);
        let (mut count, mut bytes, mut reserved) = (0, 0, Usage::default());
        for length in self.messages().take(most as usize).map(|message| message.as_bytes().len()) {
            match admission::reserve_with_token(config, gate, length) {
                Ok(taken) => reserved += taken,
                Err(refusal) if count == 0 => return Err(refusal),
                Err(_) => break,
            }
            (count, bytes) = (count + 1, bytes + length);
            if bytes >= port.batch_bytes {
                break;
            }
        }
        let Self { packed, start, first, .. } = self;
        let pack = || if bytes == packed.len() { std::mem::take(packed) } else { packed[*start..][..bytes].to_vec() };
        let promise = port.post_whole((bytes, Some(*first)), reserved, pack);
        let promise = promise.inspect_err(|_| admission::give_back(config, gate, reserved, count as usize))?;
        self.advance(count, bytes);
        Ok((count, Confirm::new((promise, 0))))
    }
}
