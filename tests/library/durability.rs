//! What outlives a restart.

use std::time::{Duration, Instant};

use tolva::{
    Backoff, DeliveryMode, Durability, ErrorKind, GroupConfig, LeaseOptions, Message, Nack,
    Position, QueueConfig, Selection, TopicConfig,
};

use crate::support::*;

/// Runs a test under each durability that keeps messages.
fn each_durability(test: impl Fn(Data, QueueConfig)) {
    for durability in [Durability::Write, Durability::Fsync] {
        test(
            Data::new(),
            QueueConfig::default().durability(durability).lease(HOUR),
        );
    }
}

#[test]
fn the_default_durability_follows_from_having_a_data_directory() {
    let data = Data::new();
    let default_in = |broker| {
        jobs_in(&broker, QueueConfig::default())
            .0
            .config()
            .topic
            .durability
    };
    assert_eq!(
        [data.open(), broker()].map(default_in),
        [Some(Durability::Fsync), Some(Durability::Memory)]
    );
    let durable = TopicConfig::default().durability(Durability::Write);
    assert_fails(
        broker().topic("events", durable),
        ErrorKind::Invalid,
        "no data directory",
    );
}

#[test]
fn exactly_the_unacked_messages_come_back() {
    each_durability(|data, config| {
        let broker = data.open();
        let (_, producer, consumer) = jobs_in(&broker, config.clone());
        publish(
            &producer,
            numbered(3000).map(|message| message.header("padding", vec![0_u8; 200])),
        );
        for delivery in consumer.lease(LeaseOptions::new(1000)).unwrap() {
            delivery.ack().unwrap();
        }
        let (queue, producer, consumer) = jobs_in(&data.restart(broker), config);
        assert_eq!(queue.stats().unwrap().acked, 1000);
        assert_eq!(drain(&consumer), numbers(1000..3000));
        assert_eq!(producer.publish(Message::null()).unwrap().offset, 3000);
    });
}

#[test]
fn a_lease_goes_on_holding_its_key_and_its_receipt_stays_good() {
    each_durability(|data, config| {
        let broker = data.open();
        let (_, producer, consumer) = jobs_in(&broker, config.clone());
        publish(
            &producer,
            numbered(2).map(|message| message.ordering_key("k")),
        );
        let receipt = next(&consumer).into_receipt();
        let (_, _, consumer) = jobs_in(&data.restart(broker), config);
        assert_nothing_goes_out(&consumer);
        consumer.ack(receipt).unwrap().wait().unwrap();
        assert_eq!(drain(&consumer), ["1"]);
    });
}

#[test]
fn attempts_add_up_over_restarts_and_a_lease_still_runs_out_on_time() {
    each_durability(|data, config| {
        let broker = data.open();
        let config = config.backoff(Backoff::none());
        let (_, producer, consumer) = jobs_in(&broker, config.clone());
        producer.publish(Message::new("flaky")).unwrap();
        nack(next(&consumer), Nack::retry());
        let started = Instant::now();
        let old = consumer
            .lease(LeaseOptions::new(1).lease(5 * MOMENT))
            .unwrap()
            .remove(0)
            .into_receipt();
        let (_, _, consumer) = jobs_in(&data.restart(broker), config);
        let third = next(&consumer);
        assert!(
            started.elapsed() >= 5 * MOMENT - Duration::from_millis(5),
            "but for the wall clock's drift"
        );
        assert_eq!(third.attempt(), 3);
        assert_fails(consumer.ack(old).unwrap().wait(), ErrorKind::Stale, "stale");
    });
}

#[test]
fn a_dedupe_key_outlives_its_message_and_two_restarts() {
    each_durability(|data, config| {
        let broker = data.open();
        let message = Message::new("once").dedupe_key("order-1");
        let (_, producer, consumer) = jobs_in(&broker, config.clone());
        let first = producer.publish(&message).unwrap();
        ack(next(&consumer));
        let (_, producer, _) = jobs_in(&data.restart(data.restart(broker)), config);
        let repeat = producer.publish(&message).unwrap();
        assert_eq!((repeat.id, repeat.duplicate), (first.id, true));
    });
}

#[test]
fn a_delay_of_300_days_and_a_backoff_are_still_waited_out() {
    each_durability(|data, config| {
        let broker = data.open();
        let (_, producer, consumer) = jobs_in(&broker, config.clone());
        // They are large, so that they go to a segment and take several reads to count.
        let large = Message::new(vec![0; 100_000]);
        publish(
            &producer,
            [large.clone()]
                .into_iter()
                .chain(vec![large.delay(300 * 24 * HOUR); 20]),
        );
        nack(next(&consumer), Nack::retry().delay(HOUR));
        let (queue, _, consumer) = jobs_in(&data.restart(broker), config);
        let stats = queue.stats().unwrap();
        assert_eq!((stats.delayed, stats.visible), (21, 0));
        assert_nothing_goes_out(&consumer);
    });
}

#[test]
fn dead_letters_come_back_and_can_be_replayed() {
    each_durability(|data, config| {
        let broker = data.open();
        let (_, producer, consumer) = jobs_in(&broker, config.clone());
        let id = producer.publish(Message::new("poison")).unwrap().id;
        // The broker stops with the move under way.
        nack(next(&consumer), Nack::permanent());
        let broker = data.restart(broker);
        let queue = broker.open_queue("jobs").unwrap();
        eventually(|| queue.stats().unwrap().moving == 0);
        assert_eq!(queue.replay(Selection::all()).unwrap(), 1);
        let (queue, _, consumer) = jobs_in(&data.restart(broker), config);
        assert_eq!(next(&consumer).id(), id);
        let stats = queue.stats().unwrap();
        assert_eq!(
            (stats.lag, stats.dead_letters, stats.dead_lettered),
            (1, 0, 1)
        );
    });
}

#[test]
fn a_message_delivered_at_most_once_does_not_come_back() {
    each_durability(|data, config| {
        let broker = data.open();
        let (_, producer, consumer) =
            jobs_in(&broker, config.clone().delivery(DeliveryMode::AtMostOnce));
        publish(&producer, numbered(2));
        next(&consumer).into_receipt();
        let (queue, _, consumer) = jobs_in(&data.restart(broker), config);
        assert_eq!(
            (queue.stats().unwrap().lag, drain(&consumer)),
            (1, numbers(1..2))
        );
    });
}

#[test]
fn settings_purges_and_deletions_stand() {
    let data = Data::new();
    let broker = data.open();
    let (queue, producer, _) = jobs_in(&broker, QueueConfig::default());
    publish(&producer, numbered(3));
    queue.purge().unwrap();
    queue
        .configure(queue.config().partitions(3).max_attempts(None).paused(true))
        .unwrap();
    broker
        .queue("gone", QueueConfig::default())
        .unwrap()
        .delete()
        .unwrap();
    let config = queue.config();
    let broker = data.restart(broker);
    let [queue] = broker.queues("", 10).try_into().unwrap();
    let stats = queue.stats().unwrap();
    assert_eq!((queue.config(), stats.lag, stats.purged), (config, 0, 3));
}

#[test]
fn a_memory_topic_comes_back_empty_and_gives_no_id_twice() {
    let data = Data::new();
    let config = QueueConfig::default().durability(Durability::Memory);
    let broker = data.open();
    let before = jobs_in(&broker, config)
        .1
        .publish(Message::new("lost"))
        .unwrap();
    let queue = data.restart(broker).open_queue("jobs").unwrap();
    assert!(
        queue
            .producer()
            .publish(Message::new("new"))
            .unwrap()
            .offset
            > before.offset
    );
    assert_eq!(drain(&queue.consumer().unwrap()), ["new"]);
}

#[test]
fn closing_confirms_what_was_admitted_and_refuses_the_rest() {
    let data = Data::new();
    let broker = data.open();
    let (_, producer, consumer) = jobs_in(&broker, QueueConfig::default());
    let confirms = Vec::from_iter(numbered(500).map(|message| producer.send(message).unwrap()));
    let (_, _, reopened) = jobs_in(&data.restart(broker), QueueConfig::default());
    assert!(confirms.iter().all(|confirm| confirm.wait().is_ok()));
    assert_fails(producer.send(Message::null()), ErrorKind::Closed, "closed");
    assert_fails(consumer.recv(), ErrorKind::Closed, "closed");
    assert_eq!(drain(&reopened), numbers(0..500));
}

#[test]
fn a_data_directory_serves_one_broker_at_a_time() {
    let data = Data::new();
    let first = data.open();
    assert_eq!(data.builder().open().unwrap_err().kind(), ErrorKind::Locked);
    drop(first);
    data.builder().open().unwrap();
}

#[test]
fn deleting_the_last_group_that_needs_a_backlog_frees_its_files() {
    let data = Data::new();
    let broker = data.open();
    let topic = broker.topic("events", TopicConfig::default()).unwrap();
    topic.group("abandoned", GroupConfig::default()).unwrap();
    publish(
        &topic.producer(),
        (0..100).map(|_| Message::new(vec![0; 1000])),
    );

    let topic = data.restart(broker).open_topic("events").unwrap();
    topic
        .group("current", GroupConfig::default().start(Position::Latest))
        .unwrap();
    assert!(data.segment_files() > 0);
    topic.open_group("abandoned").unwrap().delete().unwrap();
    eventually(|| data.segment_files() == 0);
}

#[test]
fn journal_grows_only_so_far_while_large_messages_pass_through_and_loses_none() {
    const UNACKED: usize = 20;
    const MESSAGES: usize = 1500;
    let data = Data::new();
    let broker = data.open();
    let config = QueueConfig::default().lease(HOUR);
    let (_, producer, consumer) = jobs_in(&broker, config.clone());
    let mut receipts = std::collections::VecDeque::new();
    let mut most_journals = 0;
    for message in numbered(MESSAGES) {
        let message = message.header("padding", vec![0_u8; 12 << 10]);
        producer.publish(message).unwrap();
        receipts.push_back(next(&consumer).into_receipt());
        if receipts.len() > UNACKED {
            consumer.ack(receipts.pop_front().unwrap()).unwrap();
        }
        most_journals = most_journals.max(data.files("journal").len());
    }
    // The other shard has one. Without postponed checkpoints, this one would have five at most.
    assert!((8..=20).contains(&most_journals), "{most_journals}");
    eventually(|| data.files("journal").len() <= 5);

    let (_, _, consumer) = jobs_in(&data.restart(broker), config);
    for receipt in receipts {
        let release = consumer.release(receipt).unwrap();
        release.wait().unwrap();
    }
    assert_eq!(drain(&consumer), numbers(MESSAGES - UNACKED..MESSAGES));
}
