//! A relay that is stopped, killed, frozen or cut off at the worst moment: between a confirm and
//! its delete.

use std::time::Duration;

use rustix::process::Signal;
use tolva::TopicConfig;
use tolva::client::Topic;

use crate::rig::{Rig, administer, bodies, logs, messages};

/// No dedupe window is the same as an outage that outlasts it: whatever is sent twice is stored
/// twice.
const NO_WINDOW: Duration = Duration::ZERO;

fn three_rows_of_one_key(dedupe_window: Duration) -> (Rig, Topic) {
    let mut rig = Rig::new();
    let events = rig.topic(
        "events",
        TopicConfig::default().dedupe_window(dedupe_window),
    );
    rig.insert(&[
        ("events", "a", "1"),
        ("events", "a", "2"),
        ("events", "a", "3"),
    ]);
    (rig, events)
}

#[test]
fn a_killed_relay_s_last_row_comes_again_only_after_the_dedupe_window_and_then_in_order() {
    for (window, expected) in [
        (Duration::from_mins(5), &["1", "2", "3"][..]),
        (NO_WINDOW, &["1", "1", "2", "3"]),
    ] {
        let (mut rig, events) = three_rows_of_one_key(window);
        let (relay, obstacle) = rig.relay_stuck_on_first_row(&[]);
        drop(relay);
        rig.end_relay_sessions();
        drop(obstacle);
        let _relay = rig.relay(&[]);
        rig.wait_until_left(&[]);
        assert_eq!(bodies(&events), expected);
        let stored = messages(&events);
        assert_eq!(
            stored[0].dedupe_key() == stored[1].dedupe_key(),
            window == NO_WINDOW
        );
    }
}

#[test]
fn losing_the_database_sends_nothing_twice() {
    let (mut rig, events) = three_rows_of_one_key(NO_WINDOW);
    let (relay, obstacle) = rig.relay_stuck_on_first_row(&[]);
    administer(&format!(
        "ALTER DATABASE {} ALLOW_CONNECTIONS false",
        rig.database
    ));
    rig.end_relay_sessions();
    drop(obstacle);
    logs(&relay, "is not currently accepting connections");
    administer(&format!(
        "ALTER DATABASE {} ALLOW_CONNECTIONS true",
        rig.database
    ));
    rig.wait_until_left(&[]);
    assert_eq!(bodies(&events), ["1", "2", "3"]);
}

#[test]
fn rows_wait_for_a_broker_that_is_down() {
    let (mut rig, events) = three_rows_of_one_key(NO_WINDOW);
    let relay = rig.relay(&[]);
    rig.wait_until_left(&[]);
    rig.server.process.signal(Signal::KILL);
    logs(&relay, "reconnecting");
    rig.insert(&[("events", "a", "4"), ("events", "a", "5")]);
    rig.server.restart();
    rig.wait_until_left(&[]);
    assert_eq!(bodies(&events), ["1", "2", "3", "4", "5"]);
}

#[test]
fn a_frozen_relay_is_replaced_and_sends_no_more_when_it_thaws() {
    let (mut rig, events) = three_rows_of_one_key(NO_WINDOW);
    let (frozen, obstacle) = rig.relay_stuck_on_first_row(&["--takeover", "1s"]);
    let second = rig.spawn_relay(&[]);
    logs(&second, "standing by");
    frozen.freeze();
    // Its delete succeeds, so it will wake to good news, with two rows still in hand.
    drop(obstacle);
    rig.wait_until_left(&[]);
    frozen.signal(Signal::CONT);
    logs(&frozen, "standing by");

    drop(second);
    rig.insert(&[("events", "a", "4")]);
    rig.wait_until_left(&[]);
    assert_eq!(bodies(&events), ["1", "2", "3", "4"]);
}

#[test]
fn a_signal_stops_it_once_what_it_has_sent_is_deleted() {
    let (mut rig, events) = three_rows_of_one_key(NO_WINDOW);
    let (mut relay, obstacle) = rig.relay_stuck_on_first_row(&[]);
    relay.signal(Signal::TERM);
    logs(&relay, "stopping");
    drop(obstacle);
    assert_eq!(relay.exit_code(), Some(0));
    rig.wait_until_left(&[2, 3]);
    assert_eq!(bodies(&events), ["1"]);
}

#[test]
fn a_stop_that_leaves_a_row_in_doubt_says_so() {
    let (mut rig, _events) = three_rows_of_one_key(NO_WINDOW);
    let (mut relay, _obstacle) = rig.relay_stuck_on_first_row(&[]);
    administer(&format!(
        "ALTER DATABASE {} ALLOW_CONNECTIONS false",
        rig.database
    ));
    rig.end_relay_sessions();
    relay.signal(Signal::INT);
    assert_eq!(relay.exit_code(), Some(4));
    logs(&relay, "stopped with 1 row sent and not deleted");
}
