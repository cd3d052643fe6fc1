//! Finding the first message at or after a time, when times need not rise with offsets.
//!
//! A producer can give a message any timestamp, and the wall clock can be set back. So the index is
//! a zone map: it divides the log into a bounded number of zones, and keeps the least and greatest
//! time of each. It also keeps how far out of order a zone's times are. A search skips whole zones,
//! bisects the one that is left, and then scans only as far as that disorder makes necessary.

use crate::model::codec::{Codec, Decoded, Malformed, Reader, codec_struct};
use crate::model::config::Position;
use crate::model::ids::Offset;
use crate::model::time::WallTime;
use crate::partition::collections::offset_set::OffsetSet;
use crate::partition::{Partition, Stall, Turn};

const MAX_ZONES: usize = 64;
/// A zone takes at least this many offsets before the next begins.
const LEAST_ZONE_OFFSETS: u64 = 1024;
/// How many messages one turn of a search scans.
const SCAN_FUEL: u32 = 4096;

/// Which of a message's two times a search is about.
#[derive(Clone, Copy)]
enum TimeKind {
    /// The wall clock when this partition stored it.
    Stored,
    /// Its producer's timestamp, or else the time of its first publish.
    Event,
}

/// A summary of a sequence of times.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Bounds {
    least: WallTime,
    greatest: WallTime,
    /// No time is more than this below an earlier one.
    disorder_us: u64,
}

impl Bounds {
    const UNKNOWN: Self = Self {
        least: WallTime(0),
        greatest: WallTime(u64::MAX),
        disorder_us: u64::MAX,
    };

    fn of(time: WallTime) -> Self {
        Self {
            least: time,
            greatest: time,
            disorder_us: 0,
        }
    }

    #[inline]
    fn followed_by(self, later: Self) -> Self {
        Self {
            least: self.least.min(later.least),
            greatest: self.greatest.max(later.greatest),
            disorder_us: self
                .disorder_us
                .max(later.disorder_us)
                .max(self.greatest.0.saturating_sub(later.least.0)),
        }
    }
}

/// The offsets from `first` up to the next zone.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Zone {
    first: Offset,
    stored: Bounds,
    event: Bounds,
}

impl Zone {
    #[inline]
    fn absorb(&mut self, later: Self) {
        self.stored = self.stored.followed_by(later.stored);
        self.event = self.event.followed_by(later.event);
    }
}

/// Its zones are in offset order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TimeIndex(Vec<Zone>);

impl TimeIndex {
    /// For messages from a snapshot that has no index. Their stored times are in order, and none is
    /// after `latest`.
    pub(in crate::partition) fn unindexed(latest: WallTime) -> Self {
        let stored = Bounds {
            least: WallTime(0),
            greatest: latest,
            disorder_us: 0,
        };
        Self(vec![Zone {
            first: Offset::ZERO,
            stored,
            event: Bounds::UNKNOWN,
        }])
    }

    /// Notes the times of the newest message. Messages that share both times need only one call.
    #[inline]
    pub(in crate::partition) fn add(
        &mut self,
        offset: Offset,
        stored: WallTime,
        event: WallTime,
        retained: &OffsetSet,
    ) {
        let zone = Zone {
            first: offset,
            stored: Bounds::of(stored),
            event: Bounds::of(event),
        };
        match self.0.last_mut() {
            Some(last) if offset < last.first + LEAST_ZONE_OFFSETS => last.absorb(zone),
            _ => self.push(zone, retained),
        }
    }

    fn push(&mut self, zone: Zone, retained: &OffsetSet) {
        self.0.reserve_exact(1);
        self.0.push(zone);
        self.drop_emptied_zones(retained);
        if self.0.len() > MAX_ZONES {
            // Merging the two neighbours that span least keeps the zones about equal.
            let span = |at: &usize| self.0[at + 2].first - self.0[*at].first;
            let at = (0..self.0.len() - 2)
                .min_by_key(span)
                .expect("there are many zones");
            let later = self.0.remove(at + 1);
            self.0[at].absorb(later);
        }
    }

    fn drop_emptied_zones(&mut self, retained: &OffsetSet) {
        let emptied = retained
            .first()
            .map_or(self.0.len(), |first| self.position_of(first).unwrap_or(0));
        self.0.drain(..emptied);
    }

    pub(in crate::partition) fn shrink(&mut self, retained: &OffsetSet) {
        self.drop_emptied_zones(retained);
        self.0.shrink_to_fit();
    }

    fn position_of(&self, offset: Offset) -> Option<usize> {
        self.0
            .partition_point(|zone| zone.first <= offset)
            .checked_sub(1)
    }

    /// The bounds of the zone that holds `offset`, and where it ends.
    fn zone_of(&self, offset: Offset, kind: TimeKind) -> (Bounds, Offset) {
        let position = self.position_of(offset);
        let bounds = position.map_or(Bounds::UNKNOWN, |at| match kind {
            TimeKind::Stored => self.0[at].stored,
            TimeKind::Event => self.0[at].event,
        });
        let next = self.0.get(position.map_or(0, |at| at + 1));
        (bounds, next.map_or(Offset::LIMIT, |zone| zone.first))
    }
}

/// The search for a position's offset. It keeps its progress when it has to wait for the disk.
#[derive(Clone)]
pub struct Search {
    position: Position,
    kind: TimeKind,
    /// No message below this matches.
    from: Offset,
    /// The end of the zone that is being searched.
    zone_end: Offset,
    /// The upper bound of the bisection of that zone, which is over once `from` reaches it.
    bisect_end: Offset,
}

impl Search {
    pub fn new(position: Position) -> Self {
        Self {
            position,
            kind: TimeKind::Stored,
            from: Offset::ZERO,
            zone_end: Offset::ZERO,
            bisect_end: Offset::ZERO,
        }
    }

    /// Compares producers' timestamps, and not the times at which messages were stored.
    pub fn by_event_time(time_ms: u64) -> Self {
        Self {
            kind: TimeKind::Event,
            ..Self::new(Position::TimeMs(time_ms))
        }
    }
}

impl Partition {
    /// Takes on a snapshot's `time_index`.
    pub fn restore_time_index(&mut self, index: TimeIndex) {
        self.time_index = index;
    }

    /// The offset of a position. If no message is at or after a time, that is the end.
    pub fn locate(&mut self, search: &mut Search) -> Result<Offset, Stall> {
        match search.position {
            Position::Earliest => Ok(self.start()),
            Position::Latest => Ok(self.committed),
            Position::Offset(offset) => Ok(Offset(offset).min(self.committed)),
            Position::TimeMs(time_ms) => Ok(self
                .find_time(search, WallTime::from_ms(time_ms))?
                .map_or(self.committed, |(offset, _)| offset)),
        }
    }

    /// The first message whose time is at or after `wanted`, and that time.
    pub fn find_time(
        &mut self,
        search: &mut Search,
        wanted: WallTime,
    ) -> Result<Option<(Offset, WallTime)>, Stall> {
        let mut turn = Turn {
            now: self.logged_at,
            fuel: SCAN_FUEL,
            room: self.room,
            is_awaited: false,
        };
        while let Some(next) = self
            .retained
            .next_from(search.from)
            .filter(|next| *next < self.committed)
        {
            turn.spend()?;
            let (bounds, zone_end) = self.time_index.zone_of(next, search.kind);
            let zone_end = zone_end.min(self.committed);
            if bounds.greatest < wanted {
                search.from = zone_end;
                continue;
            }
            // A message that is earlier than this has no match before it in its zone.
            let too_early = WallTime(wanted.0.saturating_sub(bounds.disorder_us));
            if next >= search.zone_end {
                search.zone_end = zone_end;
                search.bisect_end = if too_early > bounds.least {
                    zone_end
                } else {
                    next
                };
            }
            search.from = next;
            if next < search.bisect_end {
                self.halve(search, too_early)?;
                continue;
            }
            match self.time_of(next, search.kind)? {
                time if time >= wanted => return Ok(Some((next, time))),
                _ => search.from = next.next(),
            }
        }
        Ok(None)
    }

    /// Takes one step of the bisection.
    fn halve(&mut self, search: &mut Search, too_early: WallTime) -> Result<(), Stall> {
        let middle = search.from + (search.bisect_end - search.from) / 2;
        match self
            .retained
            .next_from(middle)
            .filter(|offset| *offset < search.bisect_end)
        {
            Some(offset) if self.time_of(offset, search.kind)? < too_early => {
                search.from = offset.next()
            }
            _ => search.bisect_end = middle,
        }
        Ok(())
    }

    fn time_of(&mut self, offset: Offset, kind: TimeKind) -> Result<WallTime, Stall> {
        let block = self.ring.block(offset)?;
        Ok(match kind {
            TimeKind::Stored => block.wall_time(),
            TimeKind::Event => block
                .packed(offset)
                .attributes()
                .unwrap_or_default()
                .event_time(block.wall_time()),
        })
    }
}

codec_struct!(Bounds {
    least,
    greatest,
    disorder_us
});
codec_struct!(Zone {
    first,
    stored,
    event
});

impl Codec for TimeIndex {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        let zones: Vec<Zone> = input.get()?;
        if zones.len() > MAX_ZONES
            || !zones.is_sorted_by(|earlier, later| earlier.first < later.first)
        {
            return Err(Malformed(
                "a time index has too many zones, or zones out of order",
            ));
        }
        Ok(Self(zones))
    }
}
