//! Backing up a running broker, and restoring it elsewhere.

use std::io::Read;

use tempfile::TempDir;
use tolva::{
    Broker, Durability, ErrorKind, Message, Progress, Published, QueueConfig, TopicConfig,
};

use crate::support::{Data, broker, builder, jobs_in, publish};

#[test]
fn backup_is_of_the_instant_that_it_was_asked_for() {
    let data = Data::new();
    let original = data.open();
    let (jobs, producer, consumer) = jobs_in(&original, QueueConfig::default());
    let cache = original
        .queue(
            "cache",
            QueueConfig::default().durability(Durability::Memory),
        )
        .unwrap();
    publish(&cache.producer(), [Message::new("fleeting")]);
    publish(
        &producer,
        (0..40).map(|number| Message::new(vec![number; 100_000])),
    );
    consumer.recv().unwrap().ack().unwrap().wait().unwrap();

    let mut backup = original.backup().unwrap();
    let mut archive = Vec::new();
    publish(&producer, (0..20).map(|_| Message::new(vec![0; 100_000])));
    jobs.delete().unwrap();
    backup.read_to_end(&mut archive).unwrap();
    assert_eq!(backup.progress().done_bytes, backup.progress().total_bytes);

    let directory = TempDir::new().unwrap();
    let mut last = Progress::default();
    let on_progress = |progress: Progress| {
        assert!(std::mem::replace(&mut last, progress).done_bytes <= progress.done_bytes)
    };
    tolva::restore(&archive[..], directory.path(), on_progress).unwrap();
    assert_eq!(last, backup.progress());
    let restored = builder()
        .data_dir(directory.path())
        .journal_bytes(256 << 10)
        .open()
        .unwrap();
    let (jobs, _, consumer) = jobs_in(&restored, QueueConfig::default());
    assert_eq!(
        (
            jobs.stats().unwrap().lag,
            restored.open_queue("cache").unwrap().stats().unwrap().lag
        ),
        (39, 0)
    );
    for number in 1..40 {
        let delivery = consumer.recv().unwrap();
        assert!(delivery.body() == [number; 100_000]);
        delivery.ack().unwrap();
    }
}

#[test]
fn backups_are_few_at_a_time_and_end_with_their_broker() {
    let data = Data::new();
    let original = data.open();
    publish(
        &jobs_in(&original, QueueConfig::default()).1,
        (0..40).map(|_| Message::new(vec![0; 100_000])),
    );
    let mut backups = Vec::from_iter((0..4).map(|_| original.backup().unwrap()));
    assert_eq!(original.backup().unwrap_err().kind(), ErrorKind::Full);
    original.close().unwrap();
    assert!(
        backups[0]
            .read_to_end(&mut Vec::new())
            .unwrap_err()
            .to_string()
            .contains("closed")
    );
}

#[test]
fn broker_in_memory_has_nothing_to_back_up() {
    assert_eq!(broker().backup().unwrap_err().kind(), ErrorKind::Conflict);
}

#[test]
fn no_restore_gives_out_an_id_or_an_offset_again() {
    /// Publishes to a partition that the backup has, to one that is added later, and to a topic
    /// that is.
    fn publish_everywhere(broker: &Broker) -> [Published; 3] {
        let events = broker.topic("events", TopicConfig::stream()).unwrap();
        events.configure(events.config().partitions(2)).unwrap();
        let [old, added] = [0, 1].map(|partition| {
            events
                .producer()
                .publish(Message::null().partition(partition))
                .unwrap()
        });
        [
            old,
            added,
            jobs_in(broker, QueueConfig::default())
                .1
                .publish(Message::null())
                .unwrap(),
        ]
    }

    let data = Data::new();
    let original = data.open();
    original
        .topic("events", TopicConfig::stream())
        .unwrap()
        .producer()
        .publish(Message::null())
        .unwrap();
    let mut archive = Vec::new();
    original
        .backup()
        .unwrap()
        .read_to_end(&mut archive)
        .unwrap();
    let mut before = publish_everywhere(&original);
    for _ in 0..2 {
        let directory = TempDir::new().unwrap();
        tolva::restore(&archive[..], directory.path(), drop).unwrap();
        let open = || {
            builder()
                .data_dir(directory.path())
                .journal_bytes(256 << 10)
                .open()
                .unwrap()
        };
        let after = publish_everywhere(&open());
        assert!(
            after[0].offset > before[0].offset
                && after[1].offset > before[1].offset
                && after[2].id != before[2].id
        );
        assert!(after[0].offset < 1 << 53, "JSON readers would round it");

        // Only the first start skips.
        before = publish_everywhere(&open());
        assert_eq!(
            [before[0].offset, before[1].offset],
            [after[0].offset + 1, after[1].offset + 1]
        );
    }
}
