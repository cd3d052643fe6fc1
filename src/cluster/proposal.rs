//! What the primary puts in a Raft log, and the rule by which every replica accepts or skips it.
//!
//! The primary applies records before it proposes them, so each depends on all before it. Raft may
//! commit a proposal although it has refused or lost an earlier one, or although another node has
//! become the primary meanwhile. [`Fencing`] keeps such a proposal from taking effect.

use std::fmt;

use bytes::Bytes;

use crate::model::codec::{Codec, Decoded, Reader, codec_struct};
use crate::model::ids::Epoch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RaftGroupId {
    Catalog,
    Stripe(u32),
}

#[derive(Clone, PartialEq, Eq)]
pub struct Proposal {
    pub epoch: Epoch,
    /// Counts the epoch's proposals in one group. Number 0 begins the epoch, and has no records.
    pub sequence: u64,
    /// A replica applies the records only once its catalog has the entry with this index.
    pub catalog_index: u64,
    pub records: Bytes,
}

/// The proposal that a group accepts next, unless a later epoch begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fencing {
    pub epoch: Epoch,
    next_sequence: u64,
}

impl RaftGroupId {
    /// The shard that has the group, on a node with `shards` shards.
    pub fn shard(self, shards: usize) -> usize {
        match self {
            Self::Catalog => 0,
            Self::Stripe(stripe) => stripe as usize % shards,
        }
    }

    pub fn all(stripes: u32) -> impl Iterator<Item = Self> {
        std::iter::once(Self::Catalog).chain((0..stripes).map(Self::Stripe))
    }
}

impl Proposal {
    pub fn begin(epoch: Epoch) -> Self {
        Self {
            epoch,
            sequence: 0,
            catalog_index: 0,
            records: Bytes::new(),
        }
    }

    pub fn is_begin(&self) -> bool {
        self.sequence == 0
    }
}

impl Fencing {
    /// Only an epoch after `epoch` can begin.
    pub fn after(epoch: Epoch) -> Self {
        Self {
            epoch,
            next_sequence: 0,
        }
    }

    /// Returns whether the committed `proposal` takes effect.
    pub fn accept(&mut self, proposal: &Proposal) -> bool {
        let is_accepted = match proposal.is_begin() {
            true => proposal.epoch > self.epoch,
            false => proposal.epoch == self.epoch && proposal.sequence == self.next_sequence,
        };
        if is_accepted {
            self.epoch = proposal.epoch;
            self.next_sequence = proposal.sequence.saturating_add(1);
        }
        is_accepted
    }
}

impl fmt::Display for RaftGroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Catalog => f.write_str("the catalog"),
            Self::Stripe(stripe) => write!(f, "stripe {stripe}"),
        }
    }
}

/// It leaves out the records, which have users' messages.
impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "proposal {} of epoch {}", self.sequence, self.epoch.0)
    }
}

impl fmt::Debug for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Codec for RaftGroupId {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Catalog => 0u32.put(out),
            Self::Stripe(stripe) => (stripe + 1).put(out),
        }
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        let stripe = input.get::<u32>()?.checked_sub(1);
        Ok(stripe.map_or(Self::Catalog, Self::Stripe))
    }
}

codec_struct!(Proposal {
    epoch,
    sequence,
    catalog_index,
    records
});
codec_struct!(Fencing {
    epoch,
    next_sequence
});

#[cfg(test)]
mod tests {
    use super::*;

    fn accepted(proposals: &[(u32, u64)]) -> Vec<(u32, u64)> {
        let mut fencing = Fencing::default();
        let accept = |(epoch, sequence): &(u32, u64)| {
            fencing.accept(&Proposal {
                sequence: *sequence,
                ..Proposal::begin(Epoch(*epoch))
            })
        };
        proposals.iter().copied().filter(accept).collect()
    }

    #[test]
    fn nothing_after_a_gap_is_accepted_until_the_next_epoch() {
        let proposals = [(1, 0), (1, 1), (1, 3), (1, 4), (2, 0), (2, 1)];
        assert_eq!(accepted(&proposals), [(1, 0), (1, 1), (2, 0), (2, 1)]);
    }

    #[test]
    fn an_epoch_begins_once_and_fences_off_those_before_it() {
        let proposals = [(1, 0), (3, 0), (1, 1), (2, 0), (3, 1), (3, 0), (3, 2)];
        assert_eq!(accepted(&proposals), [(1, 0), (3, 0), (3, 1), (3, 2)]);
    }
}
