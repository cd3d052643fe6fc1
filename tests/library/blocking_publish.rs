//! A blocking publish to a `memory` topic may return before its shard has run. Its result must be
//! true all the same, and whatever comes after it must see the message.

use std::collections::BTreeMap;
use std::thread;

use tolva::{Broker, Durability, ErrorKind, Message, Queue, QueueConfig, Transaction};

use crate::support::*;

const ROUNDS: usize = 2000;

fn in_memory() -> QueueConfig {
    QueueConfig::default().durability(Durability::Memory)
}

/// Runs `check` with no data directory, and with one, where offsets have to be reserved.
fn on_both_brokers(check: impl Fn(&Broker, &Queue)) {
    let data = Data::new();
    for broker in [broker(), data.open()] {
        check(&broker, &broker.queue("jobs", in_memory()).unwrap());
    }
}

#[test]
fn consumer_that_asks_afterwards_finds_the_message() {
    on_both_brokers(|_, queue| {
        let producer = queue.producer();
        let consumer = queue.consumer().unwrap();
        for message in numbered(ROUNDS) {
            let published = producer.publish(message).unwrap();
            let delivery = consumer.try_recv().unwrap().expect("it was confirmed");
            assert_eq!(delivery.id(), published.id);
            ack(delivery);
            assert!(consumer.try_recv().unwrap().is_none());
        }
    });
}

#[test]
fn stats_and_purges_count_every_confirmed_message() {
    on_both_brokers(|_, queue| {
        let producer = queue.producer();
        let publish_three = || numbered(3).for_each(|it| _ = producer.publish(it).unwrap());
        for _ in 0..ROUNDS / 4 {
            publish_three();
            assert_eq!(queue.stats().unwrap().lag, 3);
            publish_three();
            assert_eq!(queue.purge().unwrap(), 6);
        }
    });
}

#[test]
fn each_id_names_its_message_whatever_else_is_appended_meanwhile() {
    on_both_brokers(|broker, queue| {
        let producer = &queue.producer();
        let publish = |kind: &str, number: usize| {
            let body = format!("{kind} {number}");
            let message = Message::new(body.clone());
            let published = match kind {
                "sent" => producer.send(message).unwrap().wait(),
                "deduplicated" => producer.publish(message.dedupe_key(body.clone())),
                "committed" => broker
                    .transact(Transaction::new().publish("jobs", message))
                    .map(|status| status.results.into_iter().flatten().next().unwrap()),
                _ => producer.publish(message),
            };
            (published.unwrap().id.to_string(), body)
        };
        let kinds = [
            ("first", ROUNDS * 5),
            ("second", ROUNDS * 5),
            ("sent", ROUNDS / 10),
            ("deduplicated", ROUNDS / 10),
            ("committed", ROUNDS / 20),
        ];
        let confirmed: BTreeMap<_, _> = thread::scope(|scope| {
            let threads = kinds.map(|(kind, count)| {
                scope.spawn(move || Vec::from_iter((0..count).map(|it| publish(kind, it))))
            });
            (threads.into_iter().flat_map(|it| it.join().unwrap())).collect()
        });
        assert_eq!(
            confirmed.len(),
            kinds.iter().map(|(_, count)| count).sum::<usize>()
        );
        let consumer = queue.consumer().unwrap();
        let mut stored = BTreeMap::new();
        while let Some(delivery) = consumer.try_recv().unwrap() {
            stored.insert(delivery.id().to_string(), text(&delivery));
            delivery.ack().unwrap();
        }
        assert!(stored == confirmed);
    });
}

#[test]
fn message_with_a_priority_goes_ahead_as_soon_as_it_is_confirmed() {
    let (_, producer, consumer) = jobs(in_memory());
    for _ in 0..ROUNDS / 4 {
        numbered(3).for_each(|it| _ = producer.publish(it).unwrap());
        ack(next(&consumer));
        let urgent = Message::new("urgent").priority(9);
        producer.publish(urgent).unwrap();
        assert_eq!(drain(&consumer), ["urgent", "1", "2"]);
    }
}

#[test]
fn nothing_is_confirmed_after_a_delete_or_a_close_and_no_offset_is_used_twice() {
    let data = Data::new();
    let mut broker = data.open();
    let mut last = None;
    for _ in 0..5 {
        let producer = broker.queue("jobs", in_memory()).unwrap().producer();
        for message in numbered(100) {
            let offset = Some(producer.publish(message).unwrap().offset);
            assert!(offset > std::mem::replace(&mut last, offset));
        }
        broker = data.restart(broker);
        assert_fails(producer.publish(Message::null()), ErrorKind::Closed, "");
    }
    let (queue, producer, _) = jobs_in(&broker, in_memory());
    numbered(100).for_each(|it| _ = producer.publish(it).unwrap());
    queue.delete().unwrap();
    let late = producer.publish(Message::null());
    assert_fails(late, ErrorKind::NotFound, "deleted");
}

#[test]
fn duplicate_that_follows_a_confirmed_message_is_found() {
    on_both_brokers(|_, queue| {
        let producer = queue.producer();
        let keyed = || Message::new("keyed").dedupe_key("k");
        let first = producer.publish(keyed()).unwrap();
        for message in numbered(ROUNDS) {
            producer.publish(message).unwrap();
            let again = producer.publish(keyed()).unwrap();
            assert_eq!((again.id, again.duplicate), (first.id, true));
        }
        assert_eq!(queue.stats().unwrap().lag, ROUNDS as u64 + 1);
    });
}
