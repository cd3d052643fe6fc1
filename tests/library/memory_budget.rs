//! Brokers with the smallest memory budget, and more work than fits in it.

use tolva::{
    Broker, Durability, ErrorKind, GroupConfig, Message, Overflow, Position, Producer, QueueConfig,
    Selection, TopicConfig,
};

use crate::support::*;

const BUDGET: u64 = 1 << 20;

/// Publishes until the budget has no room. Returns how many messages it took.
fn fill(producer: &Producer, message: impl Fn(usize) -> Message) -> usize {
    let mut confirms = Vec::new();
    loop {
        match producer.try_send(message(confirms.len())) {
            Ok(confirm) => confirms.push(confirm),
            Err(error) if error.to_string().contains("memory budget") => break,
            Err(error) => assert_eq!(error.kind(), ErrorKind::Full),
        }
        assert!(
            confirms.len() < BUDGET as usize,
            "the budget holds nothing back"
        );
    }
    confirms
        .iter()
        .for_each(|confirm| assert!(confirm.wait().is_ok()));
    confirms.len()
}

#[track_caller]
fn assert_another_queue_goes_on(broker: &Broker) {
    let quiet = broker.queue("quiet", QueueConfig::default()).unwrap();
    publish(&quiet.producer(), numbered(20));
    assert_eq!(drain(&quiet.consumer().unwrap()), numbers(0..20));
}

#[test]
fn a_flood_is_held_back_within_the_budget_while_other_queues_go_on() {
    let broker = builder().memory_bytes(BUDGET).open().unwrap();
    let (queue, producer, consumer) = jobs_in(&broker, QueueConfig::default());
    let accepted = fill(&producer, |_| Message::new([0; 1000]));
    assert_fails(
        producer.try_send(Message::new([0; 100_000])),
        ErrorKind::Full,
        "memory budget",
    );
    assert!((BUDGET / 2..BUDGET).contains(&queue.stats().unwrap().topic.memory_bytes));
    assert_another_queue_goes_on(&broker);
    assert_eq!(drain(&consumer).len(), accepted);
    publish(&producer, [Message::new([0; 100_000])]);
}

#[test]
fn a_queue_whose_keyed_backlog_fills_the_budget_still_drains() {
    let broker = builder().memory_bytes(BUDGET).open().unwrap();
    let (_, producer, consumer) = jobs_in(&broker, QueueConfig::default());
    let accepted = fill(&producer, |number| {
        Message::null().ordering_key([(number % 200) as u8])
    });
    assert_eq!(drain(&consumer).len(), accepted);
}

#[test]
fn a_message_larger_than_the_budget_is_refused_and_not_waited_for() {
    let (_, producer, _) = jobs_in(
        &builder().memory_bytes(BUDGET).open().unwrap(),
        QueueConfig::default(),
    );
    assert_fails(
        producer.send(Message::new(vec![0; BUDGET as usize])),
        ErrorKind::TooLarge,
        "memory budget",
    );
}

#[test]
fn drop_oldest_makes_room_in_the_budget_too() {
    let broker = builder().memory_bytes(BUDGET).open().unwrap();
    let (queue, producer, consumer) = jobs_in(
        &broker,
        QueueConfig::default().overflow(Overflow::DropOldest),
    );
    publish(
        &producer,
        numbered(3000).map(|message| message.header("padding", vec![0_u8; 1000])),
    );
    let kept = drain(&consumer);
    assert_eq!(kept.last().unwrap(), "2999");
    assert_eq!(queue.stats().unwrap().dropped + kept.len() as u64, 3000);
}

#[test]
fn a_durable_backlog_may_be_many_times_the_budget() {
    let data = Data::new();
    let broker = data.builder().memory_bytes(BUDGET).open().unwrap();
    let (queue, producer, consumer) = jobs_in(
        &broker,
        QueueConfig::default().durability(Durability::Write),
    );
    publish(
        &producer,
        numbered(4000).map(|message| message.header("padding", vec![0_u8; 1000])),
    );
    assert!(queue.stats().unwrap().topic.memory_bytes < BUDGET);
    assert_eq!(drain(&consumer), numbers(0..4000));
}

#[test]
fn passing_over_a_keyed_backlog_leaves_room_for_moves_and_for_other_queues() {
    let data = Data::new();
    let broker = data.builder().memory_bytes(BUDGET).open().unwrap();
    let (queue, producer, consumer) = jobs_in(&broker, QueueConfig::default().lease(HOUR));
    publish(
        &producer,
        numbered(30_000)
            .zip((0..50).cycle())
            .map(|(message, key)| message.ordering_key([key])),
    );
    let heads = [(); 50].map(|()| next(&consumer));
    // With every key held, the search for one more message reads as far ahead as it may.
    assert_nothing_goes_out(&consumer);
    eventually(|| queue.stats().unwrap().topic.memory_bytes < BUDGET / 2);
    assert_another_queue_goes_on(&broker);

    heads.into_iter().for_each(|head| drop(head.release()));
    fail(&queue, 3);
    assert_eq!(queue.replay(Selection::all()), Ok(3));
    assert_eq!(queue.stats().unwrap().lag, 30_000);
}

#[test]
fn messages_stored_under_a_larger_budget_are_still_dead_lettered_and_replayed() {
    let data = Data::new();
    let sizes = [2 * BUDGET as usize, BUDGET as usize, 10];
    let broker = data.open();
    publish(
        &jobs_in(&broker, QueueConfig::default()).1,
        sizes.map(|size| Message::new(vec![b'x'; size])),
    );
    broker.close().unwrap();

    let broker = data.builder().memory_bytes(BUDGET).open().unwrap();
    let queue = broker.open_queue("jobs").unwrap();
    fail(&queue, 3);
    assert_eq!(queue.replay(Selection::all()), Ok(3));
    assert_eq!(
        Vec::from_iter(drain(&queue.consumer().unwrap()).iter().map(String::len)),
        sizes
    );
    assert_another_queue_goes_on(&broker);
}

/// A broker whose budget eight `memory` queues have filled.
fn full_broker(dir: &Data) -> Broker {
    let broker = dir.builder().memory_bytes(4 * BUDGET).open().unwrap();
    for number in 0..8 {
        let config = QueueConfig::default().durability(Durability::Memory);
        let queue = broker.queue(&format!("full-{number}"), config).unwrap();
        fill(&queue.producer(), |_| Message::new([0; 1000]));
    }
    let held = |number| {
        let queue = broker.open_queue(&format!("full-{number}")).unwrap();
        queue.stats().unwrap().topic.memory_bytes
    };
    // An eighth of the budget is the cache's, and index entries stop an eighth short of the rest.
    assert!((0..8).map(held).sum::<u64>() >= 4 * BUDGET / 64 * 49);
    broker
}

#[test]
fn a_new_queue_delivers_past_a_delay_and_a_held_key_although_the_budget_is_full() {
    let dir = Data::new();
    let broker = full_broker(&dir);
    let (_, producer, consumer) = jobs_in(&broker, QueueConfig::default());
    let keyed = Message::new("keyed").ordering_key("k");
    publish(
        &producer,
        [Message::new("later").delay(HOUR), keyed.clone(), keyed],
    );
    let _held = next(&consumer);
    publish(&producer, numbered(10));
    assert_eq!(drain(&consumer), numbers(0..10));
}

#[test]
fn a_backlog_that_there_is_no_memory_to_index_is_counted() {
    let dir = Data::new();
    let broker = dir.builder().memory_bytes(BUDGET).open().unwrap();
    let (_, producer, consumer) = jobs_in(&broker, QueueConfig::default());
    let shortages = || -> u64 {
        let shards = broker.stats().unwrap().shards;
        shards.iter().map(|shard| shard.index_shortages).sum()
    };
    assert_eq!(shortages(), 0);
    publish(
        &producer,
        (0..30_000).map(|number| Message::null().ordering_key([(number % 200) as u8])),
    );
    let _held = Vec::from_iter((0..200).map(|_| next(&consumer)));
    eventually(|| consumer.try_recv().unwrap().is_none() && shortages() > 0);
}

#[test]
fn a_delayed_backlog_holds_up_nothing_under_a_smaller_budget_or_in_a_new_group() {
    const DELAYED: u64 = 100_000;
    let dir = Data::new();
    let broker = dir.open();
    let topic = broker.topic("events", TopicConfig::default()).unwrap();
    let delayed = (0..DELAYED).map(|number| Message::null().delay(HOUR + MOMENT * number as u32));
    publish(&topic.producer(), delayed);
    broker.close().unwrap();

    let broker = dir.builder().memory_bytes(BUDGET).open().unwrap();
    let topic = broker.open_topic("events").unwrap();
    let group = topic
        .group("late", GroupConfig::default().start(Position::Earliest))
        .unwrap();
    publish(&topic.producer(), numbered(10));
    assert_eq!(drain(&group.consumer().unwrap()), numbers(0..10));
    assert_eq!(group.stats().unwrap().delayed, DELAYED);
}
