//! The outcome of a batch of publishes or settlements, and the result of each item in it.

use super::error::{Error, ErrorKind, Result};
use super::ids::{Offset, PartitionId};
use super::stored::Published;

/// What became of a batch.
#[derive(Clone, Debug)]
pub struct Appended {
    pub partition: PartitionId,
    pub first: Offset,
    /// The batch's repeats by their place in it, each with the first message's offset if that is
    /// still known.
    pub repeats: Vec<(u32, Option<Offset>)>,
    /// Where the partition starts. Only the outcome of a producer's batch in the broker has it.
    pub log_start: Option<Offset>,
}

impl Appended {
    /// A batch of one message, which repeated the one at `first`.
    pub fn repeat(partition: PartitionId, first: Offset) -> Self {
        Self {
            partition,
            first,
            repeats: vec![(0, Some(first))],
            log_start: None,
        }
    }

    /// The outcome for the message at `place` in the batch.
    #[inline]
    pub fn published(&self, place: u32) -> Result<Published> {
        match self
            .repeats
            .binary_search_by_key(&place, |(place, _)| *place)
        {
            Err(earlier_repeats) => {
                let offset = self.first + (u64::from(place) - earlier_repeats as u64);
                Ok(Published::new(self.partition, offset, false))
            }
            Ok(at) => match self.repeats[at].1 {
                Some(first) => Ok(Published::new(self.partition, first, true)),
                None => Err(Error::new(
                    ErrorKind::Conflict,
                    "the sequence number is below this producer's latest, and does not match any of \
                     its recent messages; the message was not stored",
                )),
            },
        }
    }
}

/// The value of a successful confirm: [`Published`] or `()`. The trait cannot be implemented for
/// other types.
pub trait Confirmed: Batched {}

impl Confirmed for Published {}

impl Confirmed for () {}

/// The result of one item, which is taken from its batch's outcome. It cannot be named outside the
/// crate.
pub trait Batched: Sized {
    type Batch: Send + Sync;

    fn at(batch: &Self::Batch, place: u32) -> Result<Self>;
}

impl Batched for Published {
    type Batch = Appended;

    #[inline]
    fn at(batch: &Appended, place: u32) -> Result<Self> {
        batch.published(place)
    }
}

impl Batched for () {
    /// The places of the stale settlements.
    type Batch = Vec<u32>;

    fn at(stale: &Vec<u32>, place: u32) -> Result<()> {
        if stale.binary_search(&place).is_err() {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Stale,
            "the receipt is stale: its message has been leased again or no longer exists",
        ))
    }
}

pub fn no_confirm(timeout: std::time::Duration) -> Error {
    Error::new(
        ErrorKind::Timeout,
        format!("no confirm arrived within {timeout:?}; the operation may still take effect"),
    )
}
