//! A topic at its `maxMessages` or `maxBytes`.

use std::thread;
use std::time::Instant;

use tolva::{ErrorKind, Message, Overflow, QueueConfig};

use crate::support::*;

#[test]
fn block_holds_a_producer_until_an_ack_makes_room() {
    let (queue, producer, consumer) = jobs(QueueConfig::default().max_messages(2));
    publish(&producer, numbered(2));
    assert_fails(
        producer.try_send(Message::null()),
        ErrorKind::Full,
        "maxMessages",
    );
    assert_fails(
        producer.send_timeout(Message::null(), MOMENT),
        ErrorKind::Full,
        "maxMessages",
    );
    let blocked = thread::spawn(move || producer.publish(Message::new("2")));
    eventually(|| queue.stats().unwrap().topic.blocked_producers == 1);
    ack(next(&consumer));
    eventually(|| blocked.is_finished());
    assert_eq!(drain(&consumer), numbers(1..3));
}

#[test]
fn many_blocked_producers_all_get_through_a_small_queue() {
    let (queue, producer, consumer) = jobs(
        QueueConfig::default()
            .partitions(3)
            .max_messages(2)
            .max_bytes(5),
    );
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| publish(&producer, numbered(200)));
        }
        (0..800).for_each(|_| ack(next(&consumer)));
    });
    let stats = queue.stats().unwrap();
    assert_eq!(
        (stats.acked, stats.dropped, stats.topic.published),
        (800, 0, 800)
    );
}

#[test]
fn reject_fails_at_once_when_all_partitions_together_are_full() {
    let (queue, producer, consumer) = jobs(
        QueueConfig::default()
            .partitions(4)
            .max_messages(5)
            .overflow(Overflow::Reject),
    );
    publish(&producer, numbered(5));
    assert_fails(
        producer.send(Message::null()),
        ErrorKind::Full,
        "maxMessages",
    );
    let delivery = next(&consumer);
    assert_fails(
        producer.send(Message::null()),
        ErrorKind::Full,
        "maxMessages",
    );
    ack(delivery);
    producer.publish(Message::null()).unwrap();
    assert_eq!(queue.stats().unwrap().lag, 5);
}

#[test]
fn max_bytes_counts_bodies_and_refuses_one_that_could_never_fit() {
    let (_, producer, _) = jobs(QueueConfig::default().max_bytes(100));
    assert_fails(
        producer.send(Message::new([0; 101])),
        ErrorKind::TooLarge,
        "maxBytes",
    );
    publish(&producer, [Message::new([0; 60]), Message::new([0; 40])]);
    assert_fails(
        producer.try_send(Message::new([0; 1])),
        ErrorKind::Full,
        "maxBytes",
    );
}

#[test]
fn drop_oldest_spares_leased_messages_and_counts_the_rest() {
    let (queue, producer, consumer) = jobs(
        QueueConfig::default()
            .max_messages(3)
            .overflow(Overflow::DropOldest),
    );
    producer.publish(Message::new("leased")).unwrap();
    let leased = next(&consumer);
    publish(&producer, numbered(10));
    let stats = queue.stats().unwrap();
    assert_eq!(
        (stats.dropped, stats.topic.evicted, stats.in_flight),
        (8, 8, 1)
    );
    leased.release().unwrap().wait().unwrap();
    assert_eq!(drain(&consumer), ["leased", "8", "9"]);
}

#[test]
fn drop_oldest_does_not_let_a_busy_partition_empty_a_quiet_one() {
    let config = QueueConfig::default()
        .partitions(2)
        .max_messages(10)
        .overflow(Overflow::DropOldest);
    let (queue, producer, _) = jobs(config);
    let lags = || {
        Vec::from_iter(
            queue
                .offsets()
                .unwrap()
                .iter()
                .map(|partition| partition.lag),
        )
    };
    publish(&producer, numbered(2).map(|message| message.partition(0)));
    publish(&producer, numbered(100).map(|message| message.partition(1)));
    eventually(|| lags() == [2, 8]);
    publish(&producer, numbered(100).map(|message| message.partition(0)));
    eventually(|| lags() == [5, 5]);
}

#[test]
fn drop_oldest_keeps_the_newest_when_a_share_is_less_than_a_message() {
    let config = QueueConfig::default()
        .partitions(4)
        .overflow(Overflow::DropOldest);
    for config in [config.clone().max_messages(2), config.max_bytes(5)] {
        let (queue, producer, consumer) = jobs(config);
        for (number, partition) in (10..).zip([0, 1, 2, 3, 3, 0, 2, 1]) {
            publish(
                &producer,
                [Message::new(number.to_string()).partition(partition)],
            );
            eventually(|| queue.stats().unwrap().lag <= 2);
        }
        let mut kept = drain(&consumer);
        kept.sort();
        assert_eq!((kept, queue.stats().unwrap().dropped), (numbers(16..18), 6));
    }
}

#[test]
fn drop_oldest_passes_over_a_partition_whose_messages_are_all_leased() {
    let (queue, producer, consumer) = jobs(
        QueueConfig::default()
            .partitions(3)
            .max_messages(2)
            .overflow(Overflow::DropOldest),
    );
    publish(&producer, [Message::new("leased").partition(0)]);
    let _leased = next(&consumer);
    publish(&producer, [Message::new("older").partition(1)]);
    publish(&producer, [Message::new("newest").partition(2)]);
    eventually(|| queue.stats().unwrap().dropped == 1);
    assert_eq!(drain(&consumer), ["newest"]);
}

#[test]
fn raising_the_capacity_or_purging_frees_a_blocked_producer() {
    let (queue, producer, _) = jobs(QueueConfig::default().max_messages(1));
    producer.publish(Message::null()).unwrap();
    let ways: [&dyn Fn(); 2] = [
        &|| queue.configure(queue.config().max_messages(2)).unwrap(),
        &|| assert_eq!(queue.purge(), Ok(2)),
    ];
    for make_room in ways {
        let producer = producer.clone();
        let blocked = thread::spawn(move || producer.publish(Message::null()));
        eventually(|| queue.stats().unwrap().topic.blocked_producers == 1);
        make_room();
        eventually(|| blocked.is_finished());
        blocked.join().unwrap().unwrap();
    }
}

#[test]
fn lowering_the_capacity_drops_nothing() {
    let (queue, producer, consumer) = jobs(QueueConfig::default());
    publish(&producer, numbered(5));
    queue.configure(queue.config().max_messages(2)).unwrap();
    assert_fails(
        producer.try_send(Message::null()),
        ErrorKind::Full,
        "maxMessages",
    );
    assert_eq!(drain(&consumer), numbers(0..5));
}

#[test]
fn drop_oldest_spares_what_is_not_yet_due_and_gives_it_no_room() {
    let data = Data::new();
    let config = QueueConfig::default()
        .max_messages(2)
        .overflow(Overflow::DropOldest);
    let mut broker = data.open();
    publish(
        &jobs_in(&broker, config.clone()).1,
        (0..5).map(|_| Message::new("later").delay(HOUR)),
    );
    for _ in 0..2 {
        let (queue, producer, consumer) = jobs_in(&broker, config.clone());
        publish(&producer, numbered(3));
        eventually(|| queue.stats().unwrap().visible == 2);
        assert_eq!(
            (drain(&consumer), queue.stats().unwrap().delayed),
            (numbers(1..3), 5)
        );
        broker = data.restart(broker);
    }
}

#[test]
fn drop_oldest_counts_a_delayed_message_as_old_as_it_has_been_due() {
    let (queue, producer, consumer) = jobs(
        QueueConfig::default()
            .max_messages(2)
            .overflow(Overflow::DropOldest),
    );
    publish(
        &producer,
        [
            Message::new("newest").delay(10 * MOMENT),
            Message::new("oldest"),
            Message::new("older"),
        ],
    );
    eventually(|| queue.stats().unwrap().dropped == 1);
    assert_eq!(drain(&consumer), ["newest", "older"]);
}

#[test]
fn age_limit_counts_from_when_a_message_is_due() {
    let (queue, producer, _) = jobs(QueueConfig::default().max_age(MOMENT));
    let started = Instant::now();
    publish(
        &producer,
        [
            Message::new("later").delay(HOUR),
            Message::new("soon").delay(3 * MOMENT),
            Message::new("now"),
        ],
    );
    eventually(|| queue.stats().unwrap().expired == 2);
    assert!(started.elapsed() >= 4 * MOMENT);
    assert_eq!(queue.stats().unwrap().delayed, 1);
}
