//! The publishes of a connection that are not confirmed yet. They are answered in order, with one
//! frame for each batch.

use std::cell::RefCell;
use std::collections::VecDeque;

use bytes::BufMut;
use event_listener::Event;
use smallvec::SmallVec;

use crate::broker::Confirm;
use crate::model::error::ErrorKind;
use crate::model::stored::Published;
use crate::runtime::Signal;
use crate::server::amqp::connection::session::Session;
use crate::server::amqp::fault::Fault;
use crate::server::amqp::wire::method::id;

/// With this many ranges unanswered, the connection is not read.
const MAX_RANGES: usize = 4096;

pub type Copies = SmallVec<[Confirm<Published>; 1]>;

#[derive(Default)]
pub struct Confirms {
    ranges: RefCell<VecDeque<ConfirmRange>>,
    work: Signal,
    drained: Event,
}

/// Consecutive publishes that have the same outcome.
pub struct ConfirmRange {
    pub channel: u16,
    /// The first one's number, or 0 on a channel that wants no confirms.
    pub first: u64,
    pub count: u64,
    pub copies: Copies,
    pub is_refused: bool,
}

impl ConfirmRange {
    fn is_continued_by(&self, next: &Self) -> bool {
        (self.channel, self.is_refused, self.copies.len())
            == (next.channel, next.is_refused, next.copies.len())
            && next.first
                == if self.first == 0 {
                    0
                } else {
                    self.first + self.count
                }
            && self
                .copies
                .iter()
                .zip(&next.copies)
                .all(|(one, other)| one.shares_batch_with(other))
    }
}

impl Confirms {
    #[inline]
    pub fn add(&self, range: ConfirmRange) {
        let mut ranges = self.ranges.borrow_mut();
        match ranges
            .back_mut()
            .filter(|last| last.is_continued_by(&range))
        {
            Some(last) => last.count += range.count,
            None => {
                ranges.push_back(range);
                self.work.raise();
            }
        }
    }

    /// How many of a channel's publishes wait for their confirms.
    pub fn count_of(&self, channel: u16) -> u64 {
        let ranges = self.ranges.borrow();
        let waiting = ranges
            .iter()
            .filter(|it| it.channel == channel && it.first > 0);
        waiting.map(|it| it.count).sum()
    }

    pub fn are_too_many(&self) -> bool {
        self.ranges.borrow().len() >= MAX_RANGES
    }

    /// After this, whatever the connection has published is stored, and seen by what it does next.
    pub async fn drain(&self) {
        while !self.ranges.borrow().is_empty() {
            self.drained.listen().await;
        }
    }

    /// Runs until a message is lost whose publisher could not be told so in any other way.
    pub async fn answer(&self, session: &Session) -> Fault {
        loop {
            let oldest = self
                .ranges
                .borrow()
                .front()
                .map(|range| range.copies.clone());
            let Some(copies) = oldest else {
                self.drained.notify(usize::MAX);
                self.work.raised().await;
                continue;
            };
            let mut failure = None;
            for copy in &copies {
                // A copy for a queue that has been deleted does not fail the publish.
                failure = failure.or(copy
                    .whole_batch()
                    .await
                    .err()
                    .filter(|it| it.kind() != ErrorKind::NotFound));
            }
            let ConfirmRange {
                channel,
                first,
                count,
                is_refused,
                ..
            } = self.ranges.borrow_mut().pop_front().expect("it was there");
            match failure {
                // A broker that is stopping cannot say what became of a message.
                Some(error) if first == 0 || session.broker.shared().is_stopping() => {
                    return error.into();
                }
                _ if first == 0 => {}
                _ => session.send(
                    channel,
                    if is_refused || failure.is_some() {
                        id::NACK
                    } else {
                        id::ACK
                    },
                    |out| {
                        out.put_u64(first + count - 1);
                        out.push((count > 1).into());
                    },
                ),
            }
        }
    }
}
