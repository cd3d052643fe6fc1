//! A segment that is missing, short, damaged or unreadable concerns only its own partition, and
//! loses nothing once it is put back.

use std::fs;
use std::io::Read;
use std::path::PathBuf;

use futures_util::FutureExt;
use tolva::{Broker, Consumer, Error, ErrorKind, LeaseOptions, Message, Queue, QueueConfig};

use crate::support::{Data, HOUR, PATIENCE, ack, drain, eventually, next, publish, text};

/// They fill several frames of one segment, and more than one journal file.
const MESSAGES: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Missing,
    Short,
    FlippedByte,
    /// A directory is in the file's place, so the system refuses to read, write or delete it.
    Unreadable,
}

const FAULTS: [Fault; 4] = [
    Fault::Missing,
    Fault::Short,
    Fault::FlippedByte,
    Fault::Unreadable,
];

/// The one segment of the first partition of `jobs`, and a good copy of it.
struct Segment {
    path: PathBuf,
    bytes: Vec<u8>,
}

impl Segment {
    fn name(&self) -> &str {
        self.path.file_name().unwrap().to_str().unwrap()
    }

    fn suffer(&self, fault: Fault) {
        let middle = self.bytes.len() / 2;
        match fault {
            Fault::Missing => fs::remove_file(&self.path).unwrap(),
            Fault::Short => fs::write(&self.path, &self.bytes[..middle]).unwrap(),
            Fault::FlippedByte => {
                let mut bytes = self.bytes.clone();
                // A space is part of a body, and so is not padding.
                let space = bytes[middle..].iter().position(|it| *it == b' ');
                bytes[middle + space.unwrap()] ^= 1;
                fs::write(&self.path, bytes).unwrap();
            }
            Fault::Unreadable => {
                fs::remove_file(&self.path).unwrap();
                fs::create_dir(&self.path).unwrap();
            }
        }
    }

    fn put_back(&self) {
        fs::remove_dir(&self.path).ok();
        fs::write(&self.path, &self.bytes).unwrap();
    }
}

fn bodies(numbers: std::ops::Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("{number:1000}")).collect()
}

fn fill(queue: &Queue, numbers: std::ops::Range<usize>) {
    let messages = bodies(numbers).into_iter();
    publish(
        &queue.producer(),
        messages.map(|it| Message::new(it).partition(0)),
    );
}

/// A stopped broker whose queues `jobs` and `other` have all their messages in segments.
fn stopped_broker(partitions: u32) -> (Data, Segment) {
    let data = Data::new();
    let broker = data.open();
    let config = QueueConfig::default().partitions(partitions);
    fill(&broker.queue("jobs", config).unwrap(), 0..MESSAGES);
    let broker = data.restart(broker);
    let [path] = data.segments().try_into().unwrap();
    let other = broker.queue("other", QueueConfig::default()).unwrap();
    fill(&other, 0..MESSAGES);
    data.restart(broker).close().unwrap();
    let bytes = fs::read(&path).unwrap();
    (data, Segment { path, bytes })
}

fn await_fenced(queue: &Queue, partitions: u64) {
    eventually(|| queue.stats().unwrap().topic.fenced_partitions == partitions);
}

/// Acks messages until a lease fails. Returns their bodies, and the error.
fn drain_to_fault(consumer: &Consumer) -> (Vec<String>, Error) {
    let mut received = Vec::new();
    loop {
        match consumer.try_lease(LeaseOptions::new(1000)) {
            Ok(deliveries) => {
                assert!(!deliveries.is_empty(), "no lease failed");
                received.extend(deliveries.iter().map(|it| text(it)));
                deliveries.into_iter().for_each(ack);
            }
            Err(error) => return (received, error),
        }
    }
}

fn drain_queue(broker: &Broker, name: &str) -> Vec<String> {
    drain(&broker.open_queue(name).unwrap().consumer().unwrap())
}

#[test]
fn a_bad_segment_fences_off_its_partition_until_it_is_put_back() {
    for fault in FAULTS {
        println!("{fault:?}");
        let (data, segment) = stopped_broker(1);
        segment.suffer(fault);
        let broker = data.open();
        let jobs = broker.open_queue("jobs").unwrap();
        if fault != Fault::FlippedByte {
            assert_eq!(jobs.topic().stats().unwrap().fenced_partitions, 1);
        }
        let consumer = jobs.consumer().unwrap();
        let (mut received, error) = drain_to_fault(&consumer);
        let (kind, fix) = match fault {
            Fault::Unreadable => (ErrorKind::Io, "Check the disk"),
            _ => (ErrorKind::Damaged, "tolva repair"),
        };
        assert_eq!(error.kind(), kind);
        for part in ["partition 0 of \"jobs\" is fenced off", segment.name(), fix] {
            assert!(error.to_string().contains(part), "{error}");
        }
        let stats = jobs.stats().unwrap();
        assert_eq!(stats.lag as usize, MESSAGES - received.len());
        assert_eq!(stats.topic.fenced_partitions, 1);
        assert_eq!(drain_queue(&broker, "other"), bodies(0..MESSAGES));

        // If a checkpoint added these to the bad file, the good copy would not have them.
        fill(&jobs, MESSAGES..5 * MESSAGES);
        segment.put_back();
        await_fenced(&jobs, 0);
        let broker = match fault {
            Fault::Short => data.restart(broker),
            _ => broker,
        };
        received.extend(drain_queue(&broker, "jobs"));
        assert!(received == bodies(0..5 * MESSAGES));
    }
}

#[test]
fn a_checkpoint_that_cannot_append_to_a_segment_starts_a_new_one() {
    for fault in [Fault::Missing, Fault::Short, Fault::Unreadable] {
        println!("{fault:?}");
        let (data, segment) = stopped_broker(1);
        let broker = data.open();
        let jobs = broker.open_queue("jobs").unwrap();
        segment.suffer(fault);
        fill(&jobs, MESSAGES..5 * MESSAGES);
        eventually(|| jobs.topic().stats().unwrap().fenced_partitions == 1);

        let broker = data.restart(broker);
        broker.close().unwrap();
        segment.put_back();
        assert!(drain_queue(&data.open(), "jobs") == bodies(0..5 * MESSAGES));
    }
}

#[test]
fn a_compaction_that_meets_a_bad_segment_waits_for_it_to_be_put_back() {
    let (data, segment) = stopped_broker(1);
    let broker = data.open();
    let jobs = broker.open_queue("jobs").unwrap();
    let consumer = jobs.consumer().unwrap();
    let mut leased = Vec::new();
    while leased.len() < MESSAGES {
        leased.extend(consumer.lease(LeaseOptions::new(1000).lease(HOUR)).unwrap());
    }
    segment.suffer(Fault::Short);
    let last = leased.pop().unwrap();
    leased.into_iter().for_each(ack);
    await_fenced(&jobs, 1);

    segment.put_back();
    eventually(|| !segment.path.exists());
    last.release().unwrap().wait().unwrap();
    let broker = data.restart(broker);
    assert_eq!(drain_queue(&broker, "jobs"), bodies(MESSAGES - 1..MESSAGES));
}

#[test]
fn a_waiting_consumer_is_served_by_the_partitions_that_are_not_fenced_off() {
    let (data, segment) = stopped_broker(2);
    segment.suffer(Fault::Missing);
    let jobs = data.open().open_queue("jobs").unwrap();
    let consumer = jobs.consumer().unwrap();
    let mut waiting = Box::pin(consumer.lease_async(LeaseOptions::new(1)));
    assert!((&mut waiting).now_or_never().is_none());
    // This request comes after the one that waits, so the scheduler has seen both.
    assert_eq!(drain_to_fault(&consumer).1.kind(), ErrorKind::Damaged);

    publish(&jobs.producer(), [Message::new("served").partition(1)]);
    let mut outcome = None;
    eventually(|| {
        outcome = (&mut waiting).now_or_never();
        outcome.is_some()
    });
    assert_eq!(text(&outcome.unwrap().unwrap()[0]), "served");

    segment.put_back();
    let first = consumer.recv_timeout(PATIENCE).unwrap().unwrap();
    assert_eq!([text(&first)], *bodies(0..1));
}

#[test]
fn a_purge_lifts_the_fence_even_if_the_file_cannot_be_deleted() {
    let (data, segment) = stopped_broker(1);
    segment.suffer(Fault::Unreadable);
    let broker = data.open();
    let jobs = broker.open_queue("jobs").unwrap();
    assert_eq!(jobs.purge().unwrap() as usize, MESSAGES);
    await_fenced(&jobs, 0);
    let is_deletion = |line: &String| line.contains("could not be deleted");
    eventually(|| {
        crate::log::lines_with(segment.name())
            .iter()
            .any(is_deletion)
    });
    fill(&jobs, 0..1);
    let jobs = data.restart(broker).open_queue("jobs").unwrap();
    assert_eq!([text(&next(&jobs.consumer().unwrap()))], *bodies(0..1));
}

#[test]
fn a_backup_has_all_that_can_be_read_and_says_what_it_left_out() {
    for fault in FAULTS {
        println!("{fault:?}");
        let (data, segment) = stopped_broker(1);
        let broker = data.open();
        segment.suffer(fault);
        let mut backup = broker.backup().unwrap();
        let mut archive = Vec::new();
        backup.read_to_end(&mut archive).unwrap();
        let [omission] = backup.omissions() else {
            panic!("{:?}", backup.omissions());
        };
        assert_eq!(omission.file, segment.name());
        let whole_bytes = segment.bytes.len() as u64;
        match fault {
            Fault::Missing | Fault::Unreadable => assert_eq!(omission.bytes, whole_bytes),
            Fault::Short => assert!((whole_bytes / 2..whole_bytes).contains(&omission.bytes)),
            Fault::FlippedByte => assert!((1..whole_bytes / 2).contains(&omission.bytes)),
        }
        let stats = broker.open_topic("jobs").unwrap().stats().unwrap();
        assert_eq!(stats.fenced_partitions, 1);

        let restored = Data::new();
        tolva::restore(&archive[..], restored.path(), drop).unwrap();
        let broker = restored.open();
        assert_eq!(drain_queue(&broker, "other"), bodies(0..MESSAGES));
        let jobs = broker.open_queue("jobs").unwrap();
        let (mut received, _) = drain_to_fault(&jobs.consumer().unwrap());
        fs::write(restored.path().join(segment.name()), &segment.bytes).unwrap();
        await_fenced(&jobs, 0);
        received.extend(drain_queue(&broker, "jobs"));
        assert!(received == bodies(0..MESSAGES));
    }
}
