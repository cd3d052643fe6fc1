//! Searches by time, and downtime that is counted after a start.

use std::time::{Duration, UNIX_EPOCH};

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

use super::rig::{GROUP, Rig};
use crate::model::clock::{ClockState, EXPIRY_PAUSE};
use crate::model::config::{GroupConfig, Position, TopicConfig};
use crate::model::ids::{GroupId, Offset};
use crate::model::message::Message;
use crate::model::property;
use crate::model::receipt::{LeaseOptions, Nack, Verdict};
use crate::model::time::{ClockReading, WallOffset, WallTime};
use crate::partition::StoredPosition;
use crate::partition::{GroupSpec, Search};

const DAY: Duration = Duration::from_secs(86_400);

fn stream() -> Rig {
    Rig::new(
        1,
        TopicConfig::stream().max_age(None),
        GroupConfig::default(),
    )
}

fn stamped(time_ms: u64) -> Message {
    Message::null().timestamp(UNIX_EPOCH + Duration::from_millis(time_ms))
}

fn first_at(rig: &mut Rig, time_ms: u64) -> Option<u64> {
    let mut search = Search::by_event_time(time_ms);
    let found = rig.run_to_completion(|partition, _| {
        partition.find_time(&mut search, WallTime::from_ms(time_ms))
    });
    found.map(|(offset, _)| offset.0)
}

/// Times that rise by 3 ms with each message, plus up to `jitter_ms`. A few are far out of order.
fn any_times(count: usize, jitter_ms: u64) -> impl Strategy<Value = Vec<u64>> {
    let outlier = option::weighted(0.0002, 0..2_000_000_u64);
    vec((0..=jitter_ms, outlier), count).prop_map(|parts| {
        let numbered = (0..).zip(parts);
        let times = numbered.map(|(at, (jitter, outlier))| outlier.unwrap_or(at * 3 + jitter));
        times.collect()
    })
}

fn check_searches(count: usize, jitter_ms: u64) {
    // Each search is for the time of some message, or for a millisecond later.
    let searches = vec((0..count, 0..2_u64), 30);
    let cases = (searches, 0..2000_u64, any_times(count, jitter_ms));
    property::check(1, cases, |(searches, start, times)| {
        let mut rig = stream();
        for batch in times.chunks(700) {
            rig.publish(batch.iter().copied().map(stamped));
        }
        rig.run_to_completion(|partition, turn| partition.trim(Offset(start), turn.now));
        rig.checkpoint(true);
        rig.restart();
        for (at, later_ms) in searches {
            let wanted = times[at] + later_ms;
            let expected = (start..count as u64).find(|offset| times[*offset as usize] >= wanted);
            assert_eq!(first_at(&mut rig, wanted), expected, "at {wanted}");
        }
        assert_eq!(first_at(&mut rig, 9_000_000), None);
    });
}

#[test]
fn search_finds_the_first_timestamp_at_or_after_a_time_in_any_order() {
    // The longer log has more zones than the index may keep, so some are merged.
    for count in [3000, 70_000] {
        for jitter_ms in [0, 50, 1_000_000] {
            check_searches(count, jitter_ms);
        }
    }
}

#[test]
fn search_of_ordered_times_reads_only_a_few_blocks() {
    let mut rig = stream();
    for batch in 0..1000 {
        rig.publish((0..10).map(|place| stamped(batch * 10 + place)));
    }
    rig.checkpoint(true);
    rig.restart();
    assert_eq!(first_at(&mut rig, 7777), Some(7777));
    let resident = (0..1000)
        .filter(|batch| rig.partition.blocks().find(Offset(batch * 10)).is_some())
        .count();
    assert!(resident <= 12, "{resident} blocks were read");
}

#[test]
fn search_by_stored_time_skips_nothing_after_the_clock_was_set_back() {
    let mut rig = stream();
    for step_ms in [0, 5000, -5000, -4000] {
        rig.partition.set_clock(ClockReading {
            time: rig.now(),
            wall_offset: WallOffset(step_ms * 1000),
        });
        rig.publish([Message::null()]);
    }
    let mut search = Search::new(Position::TimeMs(rig.now().0 / 1000 + 1));
    assert_eq!(
        rig.run_to_completion(|partition, _| partition.locate(&mut search)),
        Offset(1)
    );
}

#[test]
fn long_stop_ages_what_is_older_than_it_once_the_pause_is_over() {
    let mut rig = Rig::new(
        1,
        TopicConfig::default().max_age(7 * DAY),
        GroupConfig::default(),
    );
    rig.wait_ms(30 * DAY.as_millis() as u64);
    let mut clock = ClockState::default();
    clock.start(WallTime(rig.now().0));
    rig.publish([Message::new("leased"), Message::new("retried")]);
    let leased = rig.lease(GROUP, LeaseOptions::new(2).lease(DAY / 2));
    rig.settle_one(
        &leased[1],
        Verdict::Nack(Nack::retry().delay(2 * DAY).into()),
    );
    rig.publish([
        Message::new("due").delay(2 * DAY),
        Message::new("later").delay(4 * DAY),
        Message::null().ttl(DAY),
    ]);

    rig.restart();
    clock.start(WallTime((rig.now() + 3 * DAY).0));
    rig.turn.now = clock.latest().time;
    rig.partition.set_aging(&clock.aging());
    rig.publish([Message::new("new").delay(DAY / 24).ttl(DAY)]);
    rig.tick();
    assert_eq!(rig.partition.retained().len(), 6);

    rig.turn.now = rig.now() + EXPIRY_PAUSE;
    clock.observe(ClockReading {
        time: rig.now(),
        ..clock.latest()
    });
    rig.partition.change_aging(&clock.aging(), rig.now());
    rig.tick();
    let due = rig.lease(GROUP, LeaseOptions::new(10));
    assert_eq!(
        Vec::from_iter(due.iter().map(|it| it.message.body())),
        [&b"leased"[..], b"retried", b"due"]
    );
    let stats = rig.stats(GROUP);
    assert_eq!((stats.delayed, stats.expired), (2, 1));
}

#[test]
fn position_is_forgotten_only_when_it_is_both_old_and_outside_the_log() {
    let mut rig = stream();
    rig.publish((0..10).map(stamped));
    rig.run_to_completion(|partition, turn| partition.trim(Offset(7), turn.now));
    for (offset, is_outside) in [(-1, true), (2, true), (7, false), (10, false), (11, true)] {
        rig.partition
            .set_position(GROUP, StoredPosition::new(offset, ""), rig.now());
        rig.wait_ms(999);
        assert!(!rig.partition.forget_stale_position(GROUP, 1000, rig.now()));
        rig.wait_ms(1);
        assert_eq!(
            rig.partition.forget_stale_position(GROUP, 1000, rig.now()),
            is_outside,
            "{offset}"
        );
        assert_eq!(rig.partition.position(GROUP).is_none(), is_outside);
    }
}

#[test]
fn group_that_becomes_a_position_keeps_its_backlog_until_it_has_read_it() {
    let mut rig = Rig::queue(Default::default());
    let reader = GroupSpec {
        id: GroupId(2),
        ..rig.groups[0].clone()
    };
    rig.groups.push(reader.clone());
    rig.configure();
    rig.publish((0..10).map(stamped));
    rig.groups[1].is_position = true;
    rig.configure();
    rig.publish((10..15).map(stamped));
    let retained = |rig: &Rig| {
        Vec::from_iter(
            rig.partition
                .retained()
                .iter_from(Offset::ZERO)
                .map(|it| it.0),
        )
    };

    for _ in 0..15 {
        let lease = rig.next().unwrap();
        assert!(rig.settle_one(&lease, Verdict::Ack));
    }
    rig.checkpoint(true);
    rig.restart();
    assert_eq!(retained(&rig), Vec::from_iter(0..10));
    for offset in [-2, 4, 12] {
        rig.partition
            .set_position(reader.id, StoredPosition::new(offset, ""), rig.now());
        assert_eq!(
            retained(&rig),
            Vec::from_iter(offset.max(0).cast_unsigned()..10)
        );
    }
}

#[test]
fn last_message_is_found_across_a_gap_in_the_offsets() {
    let mut rig = stream();
    assert_eq!(rig.partition.retained().last_below(Offset::LIMIT), None);
    rig.publish((0..10).map(stamped));
    rig.partition.skip_past_unknown_end(Offset(1 << 50));
    let last_below = |end| rig.partition.retained().last_below(Offset(end));
    assert_eq!(
        [0, 4, 1 << 50].map(last_below),
        [None, Some(Offset(3)), Some(Offset(9))]
    );
}
