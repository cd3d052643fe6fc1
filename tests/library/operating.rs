//! What an operator does to a live queue, and the trace that it leaves.

use std::thread::{self, JoinHandle};

use tolva::{
    Backoff, Consumer, Cursor, Durability, ErrorKind, GroupConfig, LeaseOptions, Message, Nack,
    Order, Position, QueueConfig, Result, Selection, TopicConfig,
};

use crate::log;
use crate::support::*;

/// Two threads that wait for a message, one in each of the two ways.
fn waiters(consumer: &Consumer) -> [JoinHandle<Result<String>>; 2] {
    let receiving = consumer.clone();
    let leasing = consumer.clone();
    let done = |delivery: tolva::Delivery| {
        let body = text(&delivery);
        delivery.ack().map(|_| body)
    };
    [
        thread::spawn(move || done(receiving.recv()?)),
        thread::spawn(move || done(leasing.lease(LeaseOptions::new(1))?.remove(0))),
    ]
}

#[track_caller]
fn outcome<T>(waiter: JoinHandle<T>) -> T {
    eventually(|| waiter.is_finished());
    waiter.join().unwrap()
}

#[test]
fn new_settings_apply_to_messages_that_are_already_there() {
    let (queue, producer, consumer) = jobs(QueueConfig::default().backoff(Backoff::none()));
    publish(
        &producer,
        numbered(2).map(|message| message.ordering_key("k")),
    );
    let first = next(&consumer);
    queue
        .configure(queue.config().order(Order::None).max_attempts(1))
        .unwrap();
    assert_eq!(drain(&consumer), ["1"]);
    nack(first, Nack::retry());
    assert_eq!(queue.stats().unwrap().dead_lettered, 1);

    producer.publish(Message::new("old")).unwrap();
    queue.configure(queue.config().max_age(MOMENT)).unwrap();
    eventually(|| queue.stats().unwrap().expired == 1);
}

#[test]
fn added_partitions_reach_old_handles_and_come_with_a_warning() {
    let queue = broker().queue("widened", QueueConfig::default()).unwrap();
    let producer = queue.producer();
    let consumer = queue.consumer().unwrap();
    queue.configure(queue.config().partitions(3)).unwrap();
    producer.publish(Message::new("new").partition(2)).unwrap();
    assert_eq!(next(&consumer).partition(), 2);
    assert!(
        log::lines_with("widened")
            .iter()
            .any(|line| line.contains("moves keys"))
    );
}

#[test]
fn fewer_partitions_and_a_change_to_or_from_memory_are_refused() {
    let data = Data::new();
    let broker = data.open();
    let (queue, ..) = jobs_in(&broker, QueueConfig::default().partitions(2));
    assert_fails(
        queue.configure(queue.config().partitions(1)),
        ErrorKind::Conflict,
        "cannot be reduced",
    );
    assert_fails(
        queue.configure(queue.config().durability(Durability::Memory)),
        ErrorKind::Conflict,
        "memory",
    );
    queue
        .configure(queue.config().durability(Durability::Write))
        .unwrap();
    let fleeting = broker
        .queue(
            "fleeting",
            QueueConfig::default().durability(Durability::Memory),
        )
        .unwrap();
    assert_fails(
        fleeting.configure(fleeting.config().durability(Durability::Fsync)),
        ErrorKind::Conflict,
        "memory",
    );
}

#[test]
fn peeking_consumes_nothing() {
    let (queue, producer, consumer) = jobs(QueueConfig::default());
    publish(&producer, numbered(3));
    assert_eq!(
        texts(&queue.peek(Cursor::default(), 2).unwrap().messages),
        numbers(0..2)
    );
    let first = next(&consumer);
    assert_eq!((text(&first), first.attempt()), ("0".to_owned(), 1));
}

#[test]
fn a_purge_takes_leased_offered_and_delayed_messages_and_counts_them() {
    let (queue, producer, consumer) = jobs(
        QueueConfig::default()
            .partitions(2)
            .backoff(Backoff::none()),
    );
    publish(
        &producer,
        numbered(9).chain([Message::new("later").delay(HOUR)]),
    );
    let leased = next(&consumer);
    assert_eq!(queue.purge(), Ok(10));
    assert_fails(leased.nack().unwrap().wait(), ErrorKind::Stale, "stale");
    assert_nothing_goes_out(&consumer);
    let stats = queue.stats().unwrap();
    assert_eq!(
        (stats.purged, stats.lag, stats.delayed, stats.topic.bytes),
        (10, 0, 0, 0)
    );
}

#[test]
fn consumers_that_wait_through_a_purge_get_what_comes_after() {
    let (queue, producer, consumer) = jobs(QueueConfig::default());
    publish(
        &producer,
        numbered(3).map(|message| message.ordering_key("k")),
    );
    let _holder = next(&consumer);
    let waiters = waiters(&consumer);
    queue.purge().unwrap();
    publish(
        &producer,
        [(); 2].map(|()| Message::new("after").ordering_key("k")),
    );
    assert_eq!(
        waiters.map(|waiter| outcome(waiter).unwrap()),
        ["after", "after"]
    );
}

#[test]
fn deleting_a_queue_tells_everyone_who_waits_on_it() {
    let (queue, producer, consumer) = jobs(QueueConfig::default().max_messages(1));
    producer.publish(Message::new("held")).unwrap();
    let held = next(&consumer);
    let waiters = waiters(&consumer);
    let blocked = thread::spawn(move || producer.publish(Message::null()));
    eventually(|| queue.stats().unwrap().topic.blocked_producers == 1);
    queue.delete().unwrap();
    waiters
        .into_iter()
        .for_each(|waiter| assert_fails(outcome(waiter), ErrorKind::NotFound, "deleted"));
    assert_fails(outcome(blocked), ErrorKind::NotFound, "deleted");
    assert_fails(held.ack(), ErrorKind::NotFound, "deleted");
}

#[test]
fn closing_the_broker_tells_everyone_who_waits_on_it() {
    let broker = broker();
    let waiters = waiters(&jobs_in(&broker, QueueConfig::default()).2);
    broker.close().unwrap();
    waiters
        .into_iter()
        .for_each(|waiter| assert_fails(outcome(waiter), ErrorKind::Closed, "closed"));
}

#[test]
fn a_queue_made_again_under_its_old_name_is_another_queue() {
    let broker = broker();
    let (old, old_producer, _) = jobs_in(&broker, QueueConfig::default());
    let old_id = old_producer
        .publish(Message::new("old").dedupe_key("k"))
        .unwrap()
        .id;
    old.delete().unwrap();
    let (_, producer, consumer) = jobs_in(&broker, QueueConfig::default());
    assert_ne!(
        producer
            .publish(Message::new("new").dedupe_key("k"))
            .unwrap()
            .id,
        old_id
    );
    assert_fails(
        old_producer.publish(Message::null()),
        ErrorKind::NotFound,
        "deleted",
    );
    assert_fails(old.delete(), ErrorKind::NotFound, "deleted");
    assert_eq!(drain(&consumer), ["new"]);
}

#[test]
fn replays_discards_purges_seeks_and_deletions_each_leave_an_audit_line() {
    let topic = broker().topic("audited", TopicConfig::default()).unwrap();
    let group = topic.group("mail", GroupConfig::default()).unwrap();
    publish(&topic.producer(), numbered(5));
    fail(&group, 3);
    group.replay(Selection::all().max_messages(1)).unwrap();
    group.discard_dead_letters(Selection::all()).unwrap();
    group.seek(Position::Earliest).unwrap();
    group.purge().unwrap();
    group.delete().unwrap();
    publish(&topic.producer(), numbered(4));
    topic.delete().unwrap();
    let expected = [
        r#"tolva::audit action="replay" topic="audited" group="mail" messages=1"#,
        r#"tolva::audit action="discard" topic="audited" group="mail" messages=2"#,
        r#"tolva::audit action="seek" topic="audited" group="mail" messages=3"#,
        r#"tolva::audit action="purge" topic="audited" group="mail" messages=3"#,
        r#"tolva::audit action="delete" topic="audited" group="mail" messages=0"#,
        r#"tolva::audit action="delete" topic="audited" messages=4"#,
    ];
    assert_eq!(log::lines_with("audited"), expected);
}
