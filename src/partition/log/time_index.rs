//! Finding the first message at or after a time, when times need not rise with offsets.
//!
//! A producer can give a message any timestamp, and the wall clock can be set back. So the index is
//! a zone map: it divides the log into a bounded number of zones, and keeps the least and greatest
//! time of each. It also keeps how far out of order a zone's times are. A search skips whole zones,
//! bisects the one that is left, and then scans only as far as that disorder makes necessary.

use super::messages::MessageLog;
use crate::model::codec::{Codec, Decoded, Malformed, Reader, codec_struct};
use crate::model::config::Position;
use crate::model::ids::Offset;
use crate::model::time::WallTime;
use crate::partition::collections::offset_set::OffsetSet;
use crate::partition::{Stall, Turn};

const MAX_ZONES: usize = 64;
/// A zone takes at least this many offsets before the next begins.
const MIN_ZONE_OFFSETS: u64 = 1024;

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
    min: WallTime,
    max: WallTime,
    /// No time is more than this below an earlier one.
    disorder_us: u64,
}

impl Bounds {
    const UNKNOWN: Self = Self {
        min: WallTime(0),
        max: WallTime(u64::MAX),
        disorder_us: u64::MAX,
    };

    fn of(time: WallTime) -> Self {
        Self {
            min: time,
            max: time,
            disorder_us: 0,
        }
    }

    #[inline]
    fn followed_by(self, later: Self) -> Self {
        Self {
            min: self.min.min(later.min),
            max: self.max.max(later.max),
            disorder_us: self
                .disorder_us
                .max(later.disorder_us)
                .max(self.max.0.saturating_sub(later.min.0)),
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
    fn merge(&mut self, later: Self) {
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
            min: WallTime(0),
            max: latest,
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
            Some(last) if offset < last.first + MIN_ZONE_OFFSETS => last.merge(zone),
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
            self.0[at].merge(later);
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

    pub fn position(&self) -> Position {
        self.position
    }

    /// The first message whose time is at or after `wanted`, and that time.
    pub(in crate::partition) fn find(
        &mut self,
        wanted: WallTime,
        log: &mut MessageLog,
        turn: &mut Turn,
    ) -> Result<Option<(Offset, WallTime)>, Stall> {
        while let Some(next) = log.next_visible(self.from) {
            turn.spend()?;
            let (bounds, zone_end) = log.time_index().zone_of(next, self.kind);
            let zone_end = zone_end.min(log.committed());
            if bounds.max < wanted {
                self.from = zone_end;
                continue;
            }
            // A message that is earlier than this has no match before it in its zone.
            let too_early = WallTime(wanted.0.saturating_sub(bounds.disorder_us));
            if next >= self.zone_end {
                self.zone_end = zone_end;
                self.bisect_end = if too_early > bounds.min {
                    zone_end
                } else {
                    next
                };
            }
            self.from = next;
            if next < self.bisect_end {
                self.bisect_once(too_early, log)?;
                continue;
            }
            match self.time_of(next, log)? {
                time if time >= wanted => return Ok(Some((next, time))),
                _ => self.from = next.next(),
            }
        }
        Ok(None)
    }

    fn bisect_once(&mut self, too_early: WallTime, log: &mut MessageLog) -> Result<(), Stall> {
        let middle = self.from + (self.bisect_end - self.from) / 2;
        match log.retained().next_from(middle) {
            Some(offset) if offset < self.bisect_end && self.time_of(offset, log)? < too_early => {
                self.from = offset.next();
            }
            _ => self.bisect_end = middle,
        }
        Ok(())
    }

    fn time_of(&self, offset: Offset, log: &mut MessageLog) -> Result<WallTime, Stall> {
        let block = log.block(offset)?;
        Ok(match self.kind {
            TimeKind::Stored => block.wall_time(),
            TimeKind::Event => {
                let attributes = block.packed(offset).attributes().unwrap_or_default();
                attributes.event_time(block.wall_time())
            }
        })
    }
}

codec_struct!(Bounds {
    min,
    max,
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
