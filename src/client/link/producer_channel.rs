//! A producer's channel, which buffers messages until they are confirmed.
//!
//! Each partition's messages get consecutive sequence numbers, so that the server can recognize a
//! resend.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Weak};
use std::task::Waker;

use event_listener::Event;

use super::Link;
use crate::client::confirm::{Confirm, FrameResults};
use crate::client::unexpected;
use crate::model::error::{Error, Result};
use crate::model::ids::TopicId;
use crate::model::message::Message;
use crate::model::outcome::Appended;
use crate::model::packed::{Packed, Packing};
use crate::model::routing;
use crate::model::stored::Published;
use crate::wire::{Id, Operation, Request};

/// A batch of this size becomes a block of the server's log with no further copy.
const BATCH_BYTES: usize = 32 << 10;
const BATCH_MESSAGES: u32 = 512;
/// The server remembers the offsets of at least 256 batches of a partition, and must know every one
/// that is resent.
const MAX_BATCHES: usize = 200;

pub struct ProducerChannel {
    pub topic: String,
    pub room: Arc<Event>,
    /// Whether the server has been asked to open it on this connection.
    is_open: bool,
    /// Set when the server had no memory for the channel. Nothing is sent until the next tick.
    pub is_backing_off: bool,
    /// The topic's id and partition count, as the server last reported them.
    pub topic_id: TopicId,
    pub partitions: u32,
    /// Chooses the partition of a message that has no key.
    round_robin: AtomicU32,
    /// One for each partition, by index.
    buffers: Vec<PartitionBuffer>,
    /// The partitions that have batches to send, oldest first.
    unsent: VecDeque<u32>,
    /// The sequence number that a partition's first message gets.
    first_sequence: u64,
    /// The size of all unanswered messages.
    held_bytes: usize,
    /// The part of that which has been sent.
    sent_bytes: usize,
}

/// One partition's unanswered batches, oldest first.
struct PartitionBuffer {
    next_sequence: u64,
    batches: VecDeque<PublishBatch>,
    /// How many of them have been sent on this connection.
    sent: usize,
}

struct PublishBatch {
    packed: Vec<u8>,
    count: u32,
    first_sequence: u64,
    /// Where the first message that has no answer starts.
    start: usize,
    answers: Arc<FrameResults<Appended>>,
}

impl PublishBatch {
    /// Answers each message separately. A message with no dedupe key or sequence number is a
    /// duplicate only because this client resent it, so it is not reported as one.
    fn answer_each(&self, count: u32, appended: &Appended, to_wake: &mut Vec<Waker>) {
        for (place, message) in (0..count).zip(Packed::split(&self.packed[self.start..])) {
            let has_identity = message
                .attributes()
                .is_some_and(|it| it.dedupe_key.is_some() || it.sequence.is_some());
            let alone = |it: Published| {
                let mut alone = Appended::repeat(appended.partition, it.id.offset);
                alone.repeats.retain(|_| it.duplicate && has_identity);
                alone
            };
            self.answers
                .add(1, appended.published(place).map(alone), to_wake);
        }
    }
}

impl ProducerChannel {
    pub fn new(topic: &str, partitions: u32, first_sequence: u64) -> Self {
        Self {
            topic: topic.to_owned(),
            room: Arc::default(),
            is_open: false,
            is_backing_off: false,
            topic_id: TopicId(0),
            partitions,
            round_robin: AtomicU32::new(crate::model::random_u64() as u32),
            buffers: Vec::new(),
            unsent: VecDeque::new(),
            first_sequence,
            held_bytes: 0,
            sent_bytes: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.held_bytes == 0
    }

    /// A sequence number that is higher than any that this channel has used.
    pub fn next_sequence(&self) -> u64 {
        self.buffers
            .iter()
            .map(|buffer| buffer.next_sequence)
            .fold(self.first_sequence, u64::max)
    }

    /// Adds a message to its partition's batch. Returns `None` if the window is full.
    #[inline]
    pub fn take(
        &mut self,
        message: &Message,
        packing: &Packing<'_>,
        window_bytes: usize,
        link: &Weak<Link>,
    ) -> Result<Option<Confirm<Published>>> {
        let partition = routing::partition_for(message, self.partitions, &self.round_robin)?;
        if self.buffers.len() <= partition as usize {
            let new_buffer = || PartitionBuffer {
                next_sequence: self.first_sequence,
                batches: VecDeque::new(),
                sent: 0,
            };
            self.buffers.resize_with(partition as usize + 1, new_buffer);
        }
        let buffer = &mut self.buffers[partition as usize];
        let is_all_sent = buffer.sent == buffer.batches.len();
        let fits =
            |open: &PublishBatch| open.count < BATCH_MESSAGES && open.packed.len() < BATCH_BYTES;
        let needs_batch = is_all_sent || !buffer.batches.back().is_some_and(fits);
        if self.held_bytes >= window_bytes || (needs_batch && buffer.batches.len() >= MAX_BATCHES) {
            return Ok(None);
        }
        if is_all_sent {
            self.unsent.push_back(partition);
        }
        if needs_batch {
            let first_sequence = buffer.next_sequence;
            let answers = FrameResults::new(link.clone());
            // After a full batch, the next one is likely to fill too.
            let packed = Vec::with_capacity(if is_all_sent {
                0
            } else {
                BATCH_BYTES + packing.packed_bytes()
            });
            buffer.batches.push_back(PublishBatch {
                packed,
                count: 0,
                first_sequence,
                start: 0,
                answers,
            });
        }
        let batch = buffer.batches.back_mut().expect("a batch is open");
        packing.write_to(&mut batch.packed);
        batch.count += 1;
        buffer.next_sequence += 1;
        self.held_bytes += packing.packed_bytes();
        Ok(Some(Confirm {
            answers: batch.answers.clone(),
            place: batch.count - 1,
        }))
    }

    /// Adds the frames that its credit allows. Returns whether there were any.
    pub fn fill(
        &mut self,
        id: Id,
        producer_id: u64,
        window_bytes: usize,
        out: &mut Vec<u8>,
    ) -> bool {
        let before = out.len();
        while let Some(&partition) = self
            .unsent
            .front()
            .filter(|_| self.sent_bytes < window_bytes && !self.is_backing_off)
        {
            if !std::mem::replace(&mut self.is_open, true) {
                Request::OpenProducer {
                    topic: self.topic.clone(),
                    producer: producer_id,
                }
                .put_frame(id, out);
            }
            let buffer = &mut self.buffers[partition as usize];
            let PublishBatch {
                packed,
                count,
                first_sequence,
                start,
                answers,
            } = &buffer.batches[buffer.sent];
            let sequence = first_sequence + u64::from(answers.answered());
            let count = count - answers.answered();
            Request::Publish {
                partition,
                sequence,
                count,
            }
            .put_frame_with(id, out, |out| out.extend_from_slice(&packed[*start..]));
            self.sent_bytes += packed.len() - start;
            buffer.sent += 1;
            self.unsent
                .pop_front_if(|_| buffer.sent == buffer.batches.len());
        }
        out.len() > before
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Handles the server's answer for a partition's oldest `count` messages.
    pub fn answer(
        &mut self,
        partition: u32,
        count: u32,
        outcome: Result<Appended>,
        to_wake: &mut Vec<Waker>,
    ) -> Result<()> {
        let buffer = self
            .buffers
            .get_mut(partition as usize)
            .filter(|buffer| buffer.sent > 0);
        let buffer = buffer.ok_or_else(|| unexpected("it confirms messages that were not sent"))?;
        let batch = &mut buffer.batches[0];
        let left = (batch.count - batch.answers.answered()).checked_sub(count);
        let bytes =
            match left.ok_or_else(|| unexpected("it confirms more messages than were sent"))? {
                0 => batch.packed.len() - batch.start,
                _ => Packed::split(&batch.packed[batch.start..])
                    .take(count as usize)
                    .map(|it| it.as_bytes().len())
                    .sum(),
            };
        match outcome {
            Ok(appended) if !appended.repeats.is_empty() => {
                batch.answer_each(count, &appended, to_wake)
            }
            outcome => batch.answers.add(count, outcome, to_wake),
        }
        batch.start += bytes;
        buffer.sent -= usize::from(
            buffer
                .batches
                .pop_front_if(|batch| batch.start == batch.packed.len())
                .is_some(),
        );
        self.held_bytes -= bytes;
        self.sent_bytes -= bytes;
        Ok(())
    }

    /// Marks every unanswered message to be sent again, because the channel has closed.
    pub fn rewind(&mut self) {
        self.buffers.iter_mut().for_each(|buffer| buffer.sent = 0);
        self.unsent = (0..)
            .zip(&self.buffers)
            .filter(|(_, buffer)| !buffer.batches.is_empty())
            .map(|(at, _)| at)
            .collect();
        self.is_open = false;
        self.sent_bytes = 0;
    }

    pub fn fail(&mut self, error: &Error, to_wake: &mut Vec<Waker>) {
        for PublishBatch { count, answers, .. } in self
            .buffers
            .iter_mut()
            .flat_map(|buffer| buffer.batches.drain(..))
        {
            answers.add(count - answers.answered(), Err(error.clone()), to_wake);
        }
        self.held_bytes = 0;
        self.rewind();
    }
}
