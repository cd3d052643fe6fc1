//! `tolva bench`: what it counts, writes and leaves behind. Nothing here depends on the machine's
//! speed.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Server, assert_mentions, tolva};

/// Exactly 200 messages fall due.
const SHORT_RUN: &str =
    "bench --producers 2 --consumers 2 --rate 1000 --duration 200ms --warm-up 0s";

fn arguments(flags: &str) -> Vec<&str> {
    SHORT_RUN.split(' ').chain(flags.split(' ')).collect()
}

#[track_caller]
fn faultless_report(directory: &Path, flags: &str) -> Value {
    let ran = tolva(directory, &arguments(&format!("{flags} --json")));
    ran.exits(0, &[]);
    let report = ran.json();
    for (field, count) in [
        ("published", 200),
        ("acked", 200),
        ("lost", 0),
        ("duplicates", 0),
        ("outOfOrder", 0),
    ] {
        assert_eq!(report[field], count, "{field} with {flags}");
    }
    report
}

#[test]
fn embedded_run_accounts_for_every_message_and_leaves_no_files() {
    let directory = TempDir::new().unwrap();
    for flags in ["--keys 10", "--durability fsync", "--baseline flume"] {
        faultless_report(directory.path(), flags);
    }
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

#[test]
fn network_run_accounts_for_every_message_and_deletes_its_queues() {
    let mut server = Server::start();
    let url = server.process.address("tolva");
    faultless_report(
        &server.data_dir(),
        &format!("network --url {url} --durability write --keys 10"),
    );
    assert_eq!(server.get("/v1/queues").ok()["queues"], json!([]));
}

#[test]
fn histogram_log_reads_back_as_the_reported_latencies() {
    let directory = TempDir::new().unwrap();
    let report = faultless_report(directory.path(), "--hdr-log run.hlog");
    let log = std::fs::read(directory.path().join("run.hlog")).unwrap();
    let mut tags = Vec::new();
    for entry in IntervalLogIterator::new(&log) {
        let LogEntry::Interval(interval) = entry.unwrap() else {
            continue;
        };
        let encoded = BASE64_STANDARD
            .decode(interval.encoded_histogram())
            .unwrap();
        let histogram: Histogram<u64> = Deserializer::new().deserialize(&mut &encoded[..]).unwrap();
        let tag = interval.tag().unwrap().as_str();
        assert_eq!(
            (histogram.len(), interval.duration().as_millis()),
            (200, 200),
            "{tag}"
        );
        assert_eq!(
            report[format!("{tag}Us")]["p99"],
            histogram.value_at_quantile(0.99) as f64 / 1000.0,
            "{tag}"
        );
        tags.push(tag);
    }
    assert_eq!(
        tags,
        ["publish", "confirm", "receive", "endToEnd", "scheduled"]
    );
}

#[test]
fn plot_has_a_curve_for_each_latency() {
    let directory = TempDir::new().unwrap();
    faultless_report(directory.path(), "--plot run.svg");
    let svg = std::fs::read_to_string(directory.path().join("run.svg")).unwrap();
    assert_mentions(
        &svg,
        &["<svg ", ">99.9%<", ">publish to receive<", "</svg>"],
    );
    assert_eq!(svg.matches("<polyline").count(), 5);
}

#[test]
fn file_that_cannot_be_written_fails_the_run_but_keeps_its_table() {
    let directory = TempDir::new().unwrap();
    tolva(directory.path(), &arguments("--plot missing/run.svg")).exits(
        1,
        &[
            "200 published, 200 acked",
            "cannot write to missing/run.svg",
            "choose another --plot",
        ],
    );
}

#[test]
fn body_too_small_for_its_identity_is_refused() {
    let directory = TempDir::new().unwrap();
    tolva(directory.path(), &arguments("--size 8")).exits(2, &["--size", "32"]);
}

#[test]
fn flag_of_the_other_mode_is_refused() {
    let directory = TempDir::new().unwrap();
    tolva(directory.path(), &arguments("--shard 0")).exits(2, &["--shard", "bench network"]);
    tolva(directory.path(), &arguments("network --cores 0")).exits(2, &["--cores", "tolva serve"]);
}
