//! `tolva check` and `tolva repair`, on a real data directory with each of its files damaged in
//! turn.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use tempfile::TempDir;
use tolva::{
    Broker, GroupConfig, LeaseOptions, Message, MessageId, Published, QueueConfig, TopicConfig,
};

use crate::support::{PATIENCE, Server, files_in, tolva};

/// A stopped broker's files, and what it had confirmed.
struct Original {
    files: BTreeMap<String, Vec<u8>>,
    sent: BTreeMap<MessageId, Sent>,
}

struct Sent {
    topic: &'static str,
    published: Published,
    body: Vec<u8>,
    is_acked: bool,
}

fn open(directory: &Path) -> Broker {
    Broker::builder()
        .data_dir(directory.join("tolva-data"))
        .journal_bytes(64 << 10)
        .open()
        .unwrap()
}

/// Two starts, so that messages and acks lie in segments, in checkpoints and in journals.
static ORIGINAL: LazyLock<Original> = LazyLock::new(|| {
    let directory = TempDir::new().unwrap();
    let mut rng = Rng::with_seed(1);
    let mut sent = BTreeMap::new();
    for (counts, late_topic) in [([900, 500, 1], "early"), ([60, 30, 1], "late")] {
        let broker = open(directory.path());
        let jobs = broker
            .queue("jobs", QueueConfig::default().partitions(2))
            .unwrap();
        broker
            .topic("events", TopicConfig::stream())
            .unwrap()
            .group("audit", GroupConfig::default())
            .unwrap();
        broker.queue(late_topic, QueueConfig::default()).unwrap();
        for (topic, count) in ["jobs", "events", late_topic].into_iter().zip(counts) {
            let producer = broker.open_topic(topic).unwrap().producer();
            for _ in 0..count.min(10) {
                let bodies = (0..(count / 10).max(1))
                    .map(|_| vec![rng.u8(..); rng.usize(1..count.min(600) + 9)]);
                for (confirm, body) in
                    Vec::from_iter(bodies.map(|it| (producer.send(Message::new(it.clone())), it)))
                {
                    let published = confirm.unwrap().wait().unwrap();
                    sent.insert(
                        published.id,
                        Sent {
                            topic,
                            published,
                            body,
                            is_acked: false,
                        },
                    );
                }
            }
        }
        for delivery in jobs
            .consumer()
            .unwrap()
            .lease(LeaseOptions::new(40))
            .unwrap()
        {
            sent.get_mut(&delivery.id()).unwrap().is_acked = true;
            delivery.ack().unwrap().wait().unwrap();
        }
        broker.close().unwrap();
    }
    Original {
        files: files_in(&directory.path().join("tolva-data")),
        sent,
    }
});

/// A copy of the original, to be damaged.
struct Copy(TempDir);

impl Copy {
    fn new() -> Self {
        let copy = Self(TempDir::new().unwrap());
        fs::create_dir(copy.data()).unwrap();
        ORIGINAL
            .files
            .iter()
            .for_each(|(name, bytes)| fs::write(copy.data().join(name), bytes).unwrap());
        copy
    }

    fn data(&self) -> PathBuf {
        self.0.path().join("tolva-data")
    }

    fn edit(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.data().join(name)).unwrap();
        change(&mut bytes);
        fs::write(self.data().join(name), bytes).unwrap();
    }

    /// Repairs it, checks that every message is either there or listed, and returns the report.
    fn repair_and_audit(&self) -> Value {
        let before = files_in(&self.data());
        let check = tolva(self.0.path(), &["check", "--json"]);
        assert!(
            files_in(&self.data()) == before,
            "the check changed something"
        );
        let repair = tolva(self.0.path(), &["repair", "--json"]);
        repair.exits(0, &[]);
        let report = repair.json();
        check.exits(if report["sound"] == true { 0 } else { 3 }, &[]);
        assert_eq!(check.json()["losses"], report["losses"]);
        let after = files_in(&self.data());
        let kept = report["originals"]
            .as_str()
            .map(|it| self.0.path().join(it));
        let kept = kept.map(|folder| files_in(&folder)).unwrap_or_default();
        for (name, bytes) in before
            .iter()
            .filter(|(name, _)| *name != "reserve" && *name != "lock")
        {
            assert!(
                [&after, &kept]
                    .iter()
                    .any(|files| files.get(name) == Some(bytes)),
                "{name} was not kept"
            );
        }
        tolva(self.0.path(), &["check"]).exits(0, &["sound"]);
        audit(&open(self.0.path()), &report);
        report
    }
}

/// Whether `report` says `field` of the message's partition, and for a list of ranges, of its
/// offset.
fn lists(
    report: &Value,
    field: &str,
    Sent {
        topic, published, ..
    }: &Sent,
) -> bool {
    let made_up = format!(
        "recovered-{}",
        published.id.to_string().split('-').next().unwrap()
    );
    let covers = |range: &Value| {
        (range["first"].as_u64().unwrap()..=range["last"].as_u64().unwrap_or(u64::MAX))
            .contains(&published.offset)
    };
    report["losses"].as_array().unwrap().iter().any(|loss| {
        (loss["topic"] == *topic || loss["topic"] == *made_up)
            && loss["partition"] == published.partition
            && loss[field]
                .as_array()
                .map_or(loss[field] == true, |ranges| ranges.iter().any(covers))
    })
}

fn audit(broker: &Broker, report: &Value) {
    let mut delivered = BTreeSet::new();
    for topic in broker.topics("", usize::MAX) {
        let group = topic
            .groups()
            .pop()
            .unwrap_or_else(|| topic.group("audit", GroupConfig::default()).unwrap());
        let consumer = group.consumer().unwrap();
        let mut left = group.stats().unwrap().lag;
        while left > 0 {
            let deliveries = consumer
                .lease_timeout(
                    LeaseOptions::new(1000).lease(Duration::from_secs(600)),
                    PATIENCE,
                )
                .unwrap();
            assert!(
                !deliveries.is_empty(),
                "{left} messages of {} cannot be had",
                topic.name()
            );
            for delivery in deliveries {
                assert!(
                    delivery.body() == ORIGINAL.sent[&delivery.id()].body
                        && delivered.insert(delivery.id())
                );
                left -= 1;
                delivery.ack().unwrap();
            }
        }
        let producer = topic.producer();
        for partition in 0..topic.config().partitions {
            let new = producer
                .publish(Message::new("new").partition(partition))
                .unwrap();
            let neighbours = ORIGINAL
                .sent
                .range(new.id..)
                .next()
                .map(|(id, _)| id.to_string());
            let prefix = format!("{}-", new.id.to_string().rsplit_once('-').unwrap().0);
            assert!(
                neighbours.is_none_or(|id| !id.starts_with(&prefix)),
                "{} is not a new offset",
                new.id
            );
        }
        assert!(
            consumer
                .recv_timeout(PATIENCE)
                .unwrap()
                .is_some_and(|delivery| delivery.body() == b"new")
        );
    }
    for (id, sent) in &ORIGINAL.sent {
        let is_accounted_for = match (delivered.contains(id), sent.is_acked) {
            (true, true) => lists(report, "mayRepeat", sent),
            (true, false) => !lists(report, "gone", sent),
            (false, true) => true,
            (false, false) => lists(report, "gone", sent) || lists(report, "maybeGone", sent),
        };
        assert!(
            is_accounted_for,
            "{id} of {}: delivered {}, in {report}",
            sent.topic,
            delivered.contains(id)
        );
    }
}

/// `TOLVA_ROUNDS` makes the run longer.
fn damage_each_file(damage: impl Fn(&Copy, &str, &mut Rng)) {
    let mut damaged_kinds = BTreeSet::new();
    for seed in 0..std::env::var("TOLVA_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap()) {
        for (number, name) in (0..).zip(
            ORIGINAL
                .files
                .keys()
                .filter(|name| *name != "reserve" && *name != "lock"),
        ) {
            let copy = Copy::new();
            println!("round {seed}: {name}");
            damage(&copy, name, &mut Rng::with_seed(seed << 16 | number));
            if copy.repair_and_audit()["faults"]
                .as_array()
                .unwrap()
                .iter()
                .any(|fault| fault["file"] == **name)
            {
                damaged_kinds.insert(name.rsplit('.').next().unwrap());
            }
        }
    }
    assert_eq!(
        damaged_kinds,
        BTreeSet::from(["catalog", "checkpoint", "journal", "segment"])
    );
}

#[test]
fn flipped_bit_in_any_file_loses_only_what_is_listed() {
    damage_each_file(|copy, name, rng| {
        copy.edit(name, |bytes| {
            // Padding is covered by no checksum, and neither is the seal that may end a file.
            let is_data = |at: &usize| {
                bytes[*at] != 0 && !bytes[at - at % 4096..].starts_with(b"TOLVA\0\x01\0\x02")
            };
            let at = rng
                .choice(Vec::from_iter((0..bytes.len()).filter(is_data)))
                .unwrap();
            bytes[at] ^= 1 << rng.u8(..8);
        });
    });
}

#[test]
fn truncation_of_any_file_loses_only_what_is_listed() {
    damage_each_file(|copy, name, rng| {
        copy.edit(name, |bytes| {
            bytes.truncate(rng.usize(..bytes.len().saturating_sub(8192).max(1)))
        });
    });
}

#[test]
fn loss_of_any_file_loses_only_what_is_listed() {
    damage_each_file(|copy, name, _| fs::remove_file(copy.data().join(name)).unwrap());
}

#[test]
fn segments_alone_are_enough_to_keep_their_messages() {
    let copy = Copy::new();
    for name in ORIGINAL
        .files
        .keys()
        .filter(|name| !name.ends_with(".segment"))
    {
        fs::remove_file(copy.data().join(name)).unwrap();
    }
    tolva(copy.0.path(), &["repair"]).exits(
        0,
        &[
            "recovered-",
            "and up",
            "messages may be delivered again",
            "damaged/1",
        ],
    );
    let broker = open(copy.0.path());
    let kept: u64 = broker
        .queues("", usize::MAX)
        .iter()
        .map(|queue| queue.stats().unwrap().lag)
        .sum();
    assert!(kept >= 1300, "only {kept} messages were kept");
}

#[test]
fn lost_catalog_costs_names_and_no_message() {
    let copy = Copy::new();
    fs::remove_file(copy.data().join("catalog")).unwrap();
    let report = copy.repair_and_audit();
    assert_eq!(
        (&report["losses"], &report["topics"]),
        (&json!([]), &json!(4))
    );
}

#[test]
fn sound_directory_is_left_alone() {
    let copy = Copy::new();
    let unacked = ORIGINAL.sent.values().filter(|sent| !sent.is_acked).count();
    assert_eq!(
        tolva(copy.0.path(), &["repair", "--json"]).json()["messages"],
        unacked
    );
    assert!(files_in(&copy.data()) == ORIGINAL.files && !copy.data().join("damaged").exists());
}

#[test]
fn check_goes_on_after_a_fault() {
    let copy = Copy::new();
    let segments = Vec::from_iter(
        ORIGINAL
            .files
            .keys()
            .filter(|name| name.ends_with(".segment")),
    );
    segments
        .iter()
        .for_each(|name| copy.edit(name, |bytes| bytes[40] ^= 1));
    let check = tolva(copy.0.path(), &["check"]);
    check.exits(
        3,
        &[
            &format!("damaged: {} faults", segments.len()),
            "tolva repair",
            "lost: offsets",
        ],
    );
    segments
        .iter()
        .for_each(|name| check.exits(3, &[&format!("{name}, at byte 0: ")]));
}

#[test]
fn what_cannot_be_checked_is_refused_and_left_alone() {
    let newer = Copy::new();
    let server = Server::start();
    let empty = TempDir::new().unwrap();
    newer.edit("catalog", |bytes| (bytes[6], bytes[28]) = (9, !bytes[28]));
    let before = files_in(&newer.data());
    for command in ["check", "repair"] {
        tolva(newer.0.path(), &[command]).exits(1, &["format version 9", "upgrade"]);
        tolva(&server.data_dir(), &[command, "--data-dir", "."]).exits(1, &["locked"]);
        tolva(empty.path(), &[command]).exits(1, &["there is no directory", "--data-dir"]);
        tolva(empty.path(), &[command, "--data-dir", "."]).exits(1, &["contains no Tolva files"]);
    }
    assert!(
        files_in(&newer.data()) == before && fs::read_dir(empty.path()).unwrap().next().is_none()
    );
}

#[test]
fn lost_records_put_transactions_in_doubt_only_if_there_were_any() {
    for has_transaction in [false, true] {
        let copy = Copy::new();
        let broker = open(copy.0.path());
        if has_transaction {
            let timeout = std::time::Duration::from_secs(60);
            let mut producer = broker.transactional_producer("p", timeout).unwrap();
            producer.send("jobs", Message::new("aborted")).unwrap();
            producer.abort().unwrap();
        }
        broker.close().unwrap();
        let check = || tolva(copy.0.path(), &["check", "--json"]).json();
        assert_eq!(check()["transactionsInDoubt"], false);
        let files = files_in(&copy.data());
        for name in files.keys().filter(|it| it.ends_with(".checkpoint")) {
            fs::remove_file(copy.data().join(name)).unwrap();
        }
        assert_eq!(check()["transactionsInDoubt"], has_transaction);
    }
}
