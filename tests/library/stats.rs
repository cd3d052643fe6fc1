//! What a queue reports about itself.

use std::time::Instant;

use tolva::{Message, Nack, QueueConfig};

use crate::support::*;

#[test]
fn every_message_is_in_exactly_one_count() {
    let (queue, producer, consumer) = jobs(QueueConfig::default().partitions(3));
    publish(
        &producer,
        (0..10)
            .map(|_| Message::new("1234"))
            .chain([Message::null().delay(HOUR)]),
    );
    ack(next(&consumer));
    nack(next(&consumer), Nack::retry().delay(HOUR));
    fail(&queue, 1);
    let _held = [next(&consumer), next(&consumer), next(&consumer)];
    let stats = queue.stats().unwrap();
    assert_eq!(
        (stats.visible, stats.in_flight, stats.delayed, stats.lag),
        (4, 3, 2, 9)
    );
    assert_eq!(
        (
            stats.acked,
            stats.retries,
            stats.dead_lettered,
            stats.dead_letters
        ),
        (1, 1, 1, 1)
    );
    assert_eq!((stats.topic.published, stats.topic.messages), (11, 9));
    assert_eq!(
        queue
            .offsets()
            .unwrap()
            .iter()
            .map(|partition| partition.lag)
            .sum::<u64>(),
        9
    );
}

#[test]
fn messages_behind_their_key_count_as_visible() {
    let (queue, producer, consumer) = jobs(QueueConfig::default());
    publish(
        &producer,
        (0..3).map(|_| Message::new("1234").ordering_key("k")),
    );
    let _held = next(&consumer);
    let stats = queue.stats().unwrap();
    assert_eq!(
        (stats.visible, stats.in_flight, stats.topic.bytes),
        (2, 1, 15)
    );
}

#[test]
fn the_oldest_visible_age_grows_until_that_message_is_leased() {
    let (queue, producer, consumer) = jobs(QueueConfig::default().partitions(2));
    let age_ms = || u128::from(queue.stats().unwrap().oldest_visible_age_ms);
    producer
        .publish(Message::new("not yet due").delay(HOUR))
        .unwrap();
    let started = Instant::now();
    producer.publish(Message::new("waiting")).unwrap();
    eventually(|| age_ms() >= MOMENT.as_millis());
    assert!(age_ms() <= started.elapsed().as_millis());
    let _held = next(&consumer);
    assert_eq!(age_ms(), 0);
}

#[test]
fn the_hottest_keys_stand_out_from_many_cold_ones() {
    let (queue, producer, _) = jobs(QueueConfig::default().partitions(2));
    let keys = (0..500).flat_map(|cold| {
        ["hot", "hot", "hot", "hot", "hot", "warm", &cold.to_string()].map(str::to_owned)
    });
    publish(&producer, keys.map(|key| Message::null().ordering_key(key)));
    let hottest = queue.stats().unwrap().topic.hottest_keys;
    assert_eq!([&hottest[0].key, &hottest[1].key], ["hot", "warm"]);
    assert!((1000..=2500).contains(&hottest[0].messages) && hottest.len() <= 10);
}
