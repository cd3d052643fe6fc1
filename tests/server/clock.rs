//! A server whose wall clock is set, under libfaketime. Its steady clock, and the machine's clocks,
//! are left alone.

use std::process::Command;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::support::{Resource, Server, bodies, each, eventually};

const DAY_MS: u64 = 86_400_000;
const RIGHT: &str = "+0d";
const TEN_YEARS_AHEAD: &str = "+3650d";
const LEAP_METRIC: &str = "tolva_clock_leap_seconds";

struct Faked {
    server: Server,
    directory: TempDir,
}

impl Faked {
    /// `offset` is libfaketime's, such as `+2h`.
    fn start(offset: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let file = directory.path().join("offset");
        std::fs::write(&file, offset).unwrap();
        // The library is loaded directly, since killing `faketime` would leave its child running.
        let found = Command::new("faketime")
            .args(["-m", "now", "printenv", "LD_PRELOAD"])
            .output();
        let library = String::from_utf8(found.expect("faketime is installed").stdout).unwrap();
        let variables = [
            ("LD_PRELOAD", library.trim()),
            ("FAKETIME_TIMESTAMP_FILE", file.to_str().unwrap()),
            ("FAKETIME_NO_CACHE", "1"),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
            // Or each killed server would leave shared memory behind.
            ("FAKETIME_DISABLE_SHM", "1"),
        ];
        Self {
            server: Server::start_in_environment(&[], &variables),
            directory,
        }
    }

    fn set_clock(&self, offset: &str) {
        let new = self.directory.path().join("new");
        std::fs::write(&new, offset).unwrap();
        std::fs::rename(new, self.directory.path().join("offset")).unwrap();
    }

    fn crash_and_restart_at(&mut self, offset: &str) {
        self.server.process.signal(Signal::KILL);
        self.server.process.exit_code();
        self.set_clock(offset);
        self.server.restart();
    }

    /// A queue with an age limit of 4 days and a default stream, each with 200 messages.
    fn fill(&self) -> [Resource; 2] {
        let queue = self.server.queue(json!({"maxAgeMs": 4 * DAY_MS}));
        let stream = self.server.create(
            "/v1/topics/events",
            json!({"retention": "limits", "maxAgeMs": 7 * DAY_MS}),
        );
        queue.publish_all(&["x"; 200]);
        stream.publish_all(&["x"; 200]);
        [queue, stream]
    }

    fn await_leap(&self, is_pausing: bool) {
        eventually("the leap to show", || {
            ((self.server.scrape("").value(LEAP_METRIC) > 0.0) == is_pausing).then_some(())
        });
    }

    /// How many days ahead of the real time a new message is stamped.
    fn days_ahead(&self) -> i64 {
        let probe = self.server.create("/v1/queues/probe", json!({}));
        probe.publish_all(&["x"]);
        let leased = probe.lease_next();
        probe.ack(&leased);
        let stamp_ms = leased["messages"][0]["publishedAtMs"].as_i64().unwrap();
        (stamp_ms - unix_ms() as i64 + 60_000).div_euclid(DAY_MS as i64)
    }
}

fn unix_ms() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_millis() as u64
}

fn in_1970() -> String {
    format!("-{}d", unix_ms() / DAY_MS - 1)
}

#[test]
#[ignore = "it needs faketime"]
fn messages_published_after_a_correction_survive_a_restart() {
    let mut faked = Faked::start(&in_1970());
    faked.set_clock(RIGHT);
    let [queue, stream] = faked.fill();
    queue.publish(json!({"body": "later", "delayMs": 3_600_000}));
    assert_eq!(faked.days_ahead(), 0);

    faked.crash_and_restart_at(RIGHT);
    assert_eq!(
        (
            queue.stat("visible"),
            queue.stat("delayed"),
            stream.stat("messages")
        ),
        (200, 1, 200)
    );
    assert!(queue.stat("oldestVisibleAgeMs") < DAY_MS);
    assert_eq!(bodies(&queue.lease_all()).len(), 200);
    assert_eq!(faked.days_ahead(), 0);
}

#[test]
#[ignore = "it needs faketime"]
fn start_with_the_clock_ahead_deletes_nothing_and_the_time_comes_back() {
    let mut faked = Faked::start(RIGHT);
    let [queue, stream] = faked.fill();
    let held = faked
        .server
        .create("/v1/queues/held", json!({"leaseMs": 3_600_000}));
    held.publish_all(&["leased"]);
    held.lease_next();
    held.publish(json!({"body": "later", "delayMs": 3_600_000}));
    let stamps = || {
        each(
            &stream.get("/messages?from=earliest").ok()["messages"],
            "publishedAtMs",
        )
    };
    let first_stamps = stamps();

    for (offset, days_ahead) in [(TEN_YEARS_AHEAD, 3650), (TEN_YEARS_AHEAD, 3650), (RIGHT, 0)] {
        faked.crash_and_restart_at(offset);
        faked.await_leap(days_ahead > 0);
        assert_eq!(
            faked.server.process.log().contains("jumped forward"),
            days_ahead > 0
        );
        assert_eq!(faked.days_ahead(), days_ahead);
        assert_eq!((queue.stat("visible"), stream.stat("messages")), (200, 200));
        assert_eq!((held.stat("inFlight"), held.stat("delayed")), (1, 1));
        assert_eq!(stamps(), first_stamps);
    }
}

#[test]
#[ignore = "it needs faketime"]
fn leap_while_running_pauses_expiry_until_the_clock_comes_back() {
    let faked = Faked::start(RIGHT);
    let queue = faked.server.queue(json!({}));
    let started = Instant::now();
    queue.publish(json!({"body": "due", "delayMs": 1500}));
    faked.set_clock(TEN_YEARS_AHEAD);
    faked.await_leap(true);
    assert!(faked.server.process.log().contains("jumped forward"));

    let brief = faked
        .server
        .create("/v1/queues/brief", json!({"maxAgeMs": 1}));
    brief.publish_all(&["kept"]);
    assert_eq!(bodies(&queue.lease_next()), ["due"]);
    assert!(started.elapsed() >= Duration::from_millis(1500));
    assert_eq!(brief.stat("visible"), 1);

    faked.set_clock(RIGHT);
    brief.await_stat("expired", 1);
    faked.await_leap(false);
    assert_eq!(faked.days_ahead(), 0);
}

#[test]
#[ignore = "it needs faketime"]
fn stop_of_some_hours_counts_towards_ages_and_delays() {
    let mut faked = Faked::start(RIGHT);
    let queue = faked.server.queue(json!({}));
    queue.publish(json!({"body": "expired", "ttlMs": 3_600_000}));
    queue.publish(json!({"body": "due", "delayMs": 3_600_000}));
    faked.crash_and_restart_at("+2h");
    assert_eq!(bodies(&queue.lease_all()), ["due"]);
    faked.await_leap(false);
}
