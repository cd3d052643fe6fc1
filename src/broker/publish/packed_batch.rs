//! Publishing messages that a client has already packed, routed and numbered. They become a block
//! of the log as they are, unless the topic has a schema.

use super::admission;
use crate::broker::Topic;
use crate::broker::handles::confirm::Confirm;
use crate::critical::CriticalSection;
use crate::model::codec::Reader;
use crate::model::error::{Error, Result};
use crate::model::limits::{self, MAX_BATCH_MESSAGES};
use crate::model::message::{Numbering, Sequence};
use crate::model::packed::Packed;
use crate::model::rights::Right;
use crate::model::stored::Published;
use crate::runtime::has_used_time_slice;
use crate::shard::{BATCH_MESSAGES, Credit, Refusal, Wait, WholeBatch};

/// Checked messages for one partition, numbered in a row. Those at its front are taken off as they
/// are dealt with.
pub struct PackedBatch {
    pub partition: u32,
    packed: Vec<u8>,
    /// Where the first message that is left starts, and its number.
    start: usize,
    first: Sequence,
    names_a_version: bool,
    has_ttl: bool,
}

impl PackedBatch {
    pub fn new(partition: u32, first: Sequence, count: u32, packed: Vec<u8>) -> Result<Self> {
        limits::check_range(
            "the number of messages",
            count.into(),
            1,
            MAX_BATCH_MESSAGES as u64,
        )?;
        limits::check_range("the sequence number", first.number, 0, i64::MAX as u64)?;
        let mut input = Reader(&packed);
        let mut names_a_version = false;
        let mut has_ttl = false;
        for _ in 0..count {
            let message = Packed::parse(&mut input)
                .map_err(|what| Error::invalid(format!("a message is malformed: {what}")))?;
            message.check()?;
            if let Some(attributes) = message.attributes() {
                names_a_version |= attributes.schema_version.is_some();
                has_ttl |= attributes.ttl_ms.is_some();
            }
        }
        if !input.is_empty() {
            return Err(Error::invalid(format!(
                "there is unexpected data after the last of {count} messages"
            )));
        }
        Ok(Self {
            partition,
            packed,
            start: 0,
            first,
            names_a_version,
            has_ttl,
        })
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
        self.start += bytes;
        self.first = self.first.plus(count.into());
    }

    /// Admits as many messages as there is room for, waiting for room for one if the topic says so.
    /// Returns how many were taken off, and what is to become of them.
    pub async fn send(&mut self, topic: &Topic) -> (u32, Result<Confirm<Published>>) {
        if let Err(error) = topic.require(Right::Publish) {
            let count = self.messages().count() as u32;
            self.advance(count, self.bytes_left());
            return (count, Err(error));
        }
        let refusal = match self.admit_now(topic) {
            Ok((count, confirm)) => return (count, Ok(confirm)),
            Err(refusal) => refusal,
        };
        let bytes = self.head().as_bytes().len();
        let outcome = match self.find_duplicate(topic, &refusal).await.transpose() {
            Some(repeat) => repeat,
            None => {
                match admission::wait_for_capacity(topic, refusal, Wait::ForRoom, || {
                    self.admit_now(topic)
                })
                .await
                {
                    Ok((count, confirm)) => return (count, Ok(confirm)),
                    Err(error) => Err(error),
                }
            }
        };
        self.advance(1, bytes);
        (1, outcome)
    }

    async fn find_duplicate(
        &self,
        topic: &Topic,
        refusal: &Refusal,
    ) -> Result<Option<Confirm<Published>>> {
        if !admission::may_be_duplicate(topic, refusal)? {
            // A message that is sent again may have been stored before the schema changed.
            let handle = topic
                .handle(self.partition)
                .ok()
                .filter(|_| topic.has_schema());
            return if let Some(handle) = handle {
                admission::find_duplicate(&handle, None, [self.first]).await
            } else {
                Ok(None)
            };
        }
        let handle = topic.handle(self.partition)?;
        let head = self.head().attributes().unwrap_or_default();
        let sequences = head.sequence.into_iter().chain([self.first]);
        admission::find_duplicate(&handle, head.dedupe_key.map(<[u8]>::to_vec), sequences).await
    }

    fn admit_now(&mut self, topic: &Topic) -> Result<(u32, Confirm<Published>), Refusal> {
        // A topic that is short of memory may still have room for one.
        self.admit_up_to(topic, BATCH_MESSAGES)
            .or_else(|refusal| match refusal {
                Refusal::Memory { .. } => self.admit_up_to(topic, 1),
                refusal => Err(refusal),
            })
    }

    fn admit_up_to(
        &mut self,
        topic: &Topic,
        most: u32,
    ) -> Result<(u32, Confirm<Published>), Refusal> {
        let state = topic.state();
        let handle = state.handle(self.partition).map_err(Refusal::Final)?;
        let config = &*state.record.config;
        let admission = handle.admission();
        let _section = CriticalSection::enter();
        let mut count = 0;
        let mut bytes = 0;
        let mut reserved = Credit::default();
        let is_checked = state.has_schema()
            || self.names_a_version
            || (self.has_ttl && !config.allows_ttl_with_key());
        // Each message gains its schema version, so the block is then a copy.
        let mut stamped = Vec::new();
        for message in self.messages().take(most as usize) {
            let taken = match is_checked {
                false => admission::reserve(config, admission, message.as_bytes().len()),
                true => state
                    .pack_again(message)
                    .map_err(Refusal::Final)
                    .and_then(|packing| {
                        let taken = admission::reserve(config, admission, packing.packed_bytes());
                        taken.inspect(|_| packing.write_to(&mut stamped))
                    }),
            };
            match taken {
                Ok(taken) => reserved += taken,
                Err(refusal) if count == 0 => return Err(refusal),
                Err(_) => break,
            }
            count += 1;
            bytes += message.as_bytes().len();
            if bytes >= handle.batch_bytes() || (is_checked && has_used_time_slice()) {
                break;
            }
        }
        let Self {
            packed,
            start,
            first,
            ..
        } = self;
        let block_bytes = if is_checked { stamped.len() } else { bytes };
        let pack = || match is_checked {
            true => stamped.into_boxed_slice().into_vec(),
            false if bytes == packed.len() => std::mem::take(packed),
            false => packed[*start..][..bytes].to_vec(),
        };
        let whole = WholeBatch {
            bytes: block_bytes,
            numbering: Numbering::From(*first),
            reserved,
        };
        let entry = handle
            .post_whole(whole, pack)
            .inspect_err(|_| admission.unreserve(reserved))?;
        self.advance(count, bytes);
        Ok((count, Confirm::new(entry)))
    }
}
