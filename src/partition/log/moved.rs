//! The index of the messages that came from another queue: dead letters, replays, and those that an
//! operator has moved or imported.
//!
//! Their ids do not say where they are, and a group's count of dead letters must leave out those of
//! other groups that share the queue. Offsets are not taken out as messages go, but in bulk.

use std::collections::BTreeMap;

use crate::model::codec::{Reader, codec_struct};
use crate::model::ids::{GroupId, Offset};
use crate::model::packed::Attributes;
use crate::model::stored::DeadLetter;
use crate::partition::collections::offset_set::OffsetSet;

/// It prunes after this many additions for each source, so that pruning costs each one little.
const ADDITIONS_PER_SOURCE: usize = 16;
const MIN_ADDITIONS: usize = 4096;
/// What an entry of `dead_letters` takes, apart from its offsets.
const SOURCE_BYTES: usize = 96;

#[derive(Default)]
pub struct MovedIndex {
    saved: MovedOffsets,
    additions: usize,
}

/// The durable part.
#[derive(Default)]
pub struct MovedOffsets {
    all: OffsetSet,
    /// By the group that gave them up.
    dead_letters: BTreeMap<GroupId, OffsetSet>,
    /// Format 1 had no index, so any message below this may have been moved.
    unindexed_until: Offset,
}

codec_struct!(MovedOffsets {
    all,
    dead_letters,
    unindexed_until
});

impl MovedIndex {
    pub const EMPTY: Self = Self {
        saved: MovedOffsets {
            all: OffsetSet::EMPTY,
            dead_letters: BTreeMap::new(),
            unindexed_until: Offset::ZERO,
        },
        additions: 0,
    };

    pub fn add(&mut self, offset: Offset, attributes: &Attributes<'_>, retained: &OffsetSet) {
        let sources = self.saved.dead_letters.len();
        if self.additions >= MIN_ADDITIONS.max(sources * ADDITIONS_PER_SOURCE) {
            self.prune(retained);
        }
        self.additions += 1;
        self.saved.all.insert_range(offset..offset.next());
        let letter = attributes
            .dead_letter
            .map(|it| Reader(it).get::<DeadLetter>());
        if let Some(Ok(DeadLetter {
            home: (_, source), ..
        })) = letter
        {
            let letters = self.saved.dead_letters.entry(source).or_default();
            letters.insert_range(offset..offset.next());
        }
    }

    pub fn prune(&mut self, retained: &OffsetSet) {
        self.saved = self.save(retained);
        self.additions = 0;
    }

    /// The first of the `open` messages from `from` on that may have been moved.
    pub fn next_from(&self, mut from: Offset, open: &OffsetSet) -> Option<Offset> {
        loop {
            let next_open = open.next_from(from)?;
            if next_open < self.saved.unindexed_until {
                return Some(next_open);
            }
            from = self.saved.all.next_from(next_open)?;
            if from == next_open {
                return Some(from);
            }
        }
    }

    /// How many of the `open` messages are each group's dead letters, or only those of `source`.
    /// Unindexed messages count for each of the `senders`, which have ever moved one here.
    pub fn count_dead_letters(
        &self,
        open: &OffsetSet,
        source: Option<GroupId>,
        senders: impl Iterator<Item = GroupId>,
    ) -> BTreeMap<GroupId, u64> {
        let mut counts = BTreeMap::new();
        let unindexed = open.count_in(Offset::ZERO..self.saved.unindexed_until);
        if unindexed > 0 {
            counts.extend(senders.map(|sender| (sender, unindexed)));
        }
        let wanted = source.map_or(GroupId(0)..=GroupId(u64::MAX), |it| it..=it);
        for (source, letters) in self.saved.dead_letters.range(wanted) {
            *counts.entry(*source).or_default() += letters.count_common(open);
        }
        counts
    }

    pub fn is_empty(&self) -> bool {
        self.saved.all.is_empty() && self.saved.unindexed_until == Offset::ZERO
    }

    pub fn memory_bytes(&self) -> usize {
        let sources = self.saved.dead_letters.len();
        2 * self.saved.all.max_memory_bytes() + sources * SOURCE_BYTES
    }

    /// It has only what is `retained`, so that equal states give equal bytes.
    pub fn save(&self, retained: &OffsetSet) -> MovedOffsets {
        let by_source = self.saved.dead_letters.iter();
        let by_source = by_source.map(|(source, it)| (*source, it.intersection(retained)));
        let until = self.saved.unindexed_until;
        let has_unindexed = retained.first().is_some_and(|first| first < until);
        MovedOffsets {
            all: self.saved.all.intersection(retained),
            dead_letters: by_source.filter(|(_, it)| !it.is_empty()).collect(),
            unindexed_until: if has_unindexed { until } else { Offset::ZERO },
        }
    }

    pub fn restore(&mut self, saved: MovedOffsets) {
        self.saved = saved;
    }

    /// For a partition that has taken moves, and whose checkpoint may have no index.
    pub fn set_unindexed_until(&mut self, end: Offset) {
        self.saved.unindexed_until = end;
    }
}

impl MovedOffsets {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty() && self.unindexed_until == Offset::ZERO
    }
}
