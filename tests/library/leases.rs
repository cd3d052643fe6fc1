//! Holding a message, and each way of letting it go.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use tolva::{Backoff, DeliveryMode, ErrorKind, LeaseOptions, Message, Nack, QueueConfig, Receipt};

use crate::support::*;

#[test]
fn consumers_on_many_threads_share_the_messages_and_none_comes_twice() {
    let (queue, producer, consumer) = jobs(QueueConfig::default().partitions(4).lease(HOUR));
    let take = || {
        let delivery = next(&consumer);
        let body = text(&delivery);
        delivery.ack().unwrap();
        body
    };
    let received: BTreeSet<String> = thread::scope(|scope| {
        let takers = [(); 8].map(|()| scope.spawn(|| Vec::from_iter((0..500).map(|_| take()))));
        publish(&producer, numbered(4000));
        takers
            .into_iter()
            .flat_map(|taker| taker.join().unwrap())
            .collect()
    });
    assert_eq!(received.len(), 4000);
    let stats = queue.stats().unwrap();
    assert_eq!((stats.acked, stats.lag, stats.retries), (4000, 0, 0));
}

#[test]
fn receiving_from_an_empty_queue_gives_nothing_at_once_or_after_the_timeout() {
    let (_, _, consumer) = jobs(QueueConfig::default());
    assert!(consumer.try_recv().unwrap().is_none());
    let started = Instant::now();
    assert!(consumer.recv_timeout(MOMENT).unwrap().is_none());
    assert!(
        consumer
            .lease_timeout(LeaseOptions::new(5), MOMENT)
            .unwrap()
            .is_empty()
    );
    assert!(started.elapsed() >= 2 * MOMENT);
}

#[test]
fn one_lease_gathers_from_every_partition() {
    let (_, producer, consumer) = jobs(QueueConfig::default().partitions(4));
    publish(&producer, numbered(12));
    let first = consumer.lease(LeaseOptions::new(10)).unwrap();
    assert_eq!(
        (
            first.len(),
            consumer.lease(LeaseOptions::new(10)).unwrap().len()
        ),
        (10, 2)
    );
}

#[test]
fn a_nack_waits_out_the_backoff_and_uses_an_attempt() {
    let (queue, producer, consumer) =
        jobs(QueueConfig::default().backoff(Backoff::steps([MOMENT, HOUR])));
    let id = producer.publish(Message::new("flaky")).unwrap().id;
    let first = next(&consumer);
    let started = Instant::now();
    first.nack().unwrap();
    let second = next(&consumer);
    assert!(started.elapsed() >= MOMENT);
    assert_eq!((second.id(), second.attempt()), (id, 2));
    nack(second, Nack::retry());
    assert_nothing_goes_out(&consumer);
    let stats = queue.stats().unwrap();
    assert_eq!((stats.delayed, stats.in_flight, stats.retries), (1, 0, 2));
}

#[test]
fn a_nacks_own_delay_replaces_the_backoff() {
    let (_, producer, consumer) = jobs(QueueConfig::default().backoff(Backoff::steps([HOUR])));
    producer.publish(Message::new("flaky")).unwrap();
    nack(next(&consumer), Nack::retry().delay(Duration::ZERO));
    assert_eq!(next(&consumer).attempt(), 2);
}

#[test]
fn a_release_uses_no_attempt() {
    let (_, producer, consumer) = jobs(QueueConfig::default().max_attempts(1));
    producer.publish(Message::new("not mine")).unwrap();
    for _ in 0..3 {
        let delivery = next(&consumer);
        assert_eq!(delivery.attempt(), 1);
        delivery.release().unwrap();
    }
}

#[test]
fn a_delivery_dropped_in_a_panic_is_a_nack() {
    let (_, producer, consumer) = jobs(QueueConfig::default().lease(HOUR).backoff(Backoff::none()));
    producer.publish(Message::new("poison")).unwrap();
    let delivery = next(&consumer);
    let worker = thread::spawn(move || panic!("cannot handle {delivery:?}"));
    assert!(worker.join().is_err());
    assert_eq!(next(&consumer).attempt(), 2);
}

#[test]
fn an_expired_lease_is_redelivered_with_no_backoff_and_its_receipt_goes_stale() {
    let (queue, producer, consumer) = jobs(QueueConfig::default().backoff(Backoff::steps([HOUR])));
    producer.publish(Message::new("slow")).unwrap();
    let started = Instant::now();
    let old = consumer
        .lease(LeaseOptions::new(1).lease(MOMENT))
        .unwrap()
        .remove(0)
        .into_receipt();
    let second = next(&consumer);
    assert!(started.elapsed() >= MOMENT);
    assert_eq!(second.attempt(), 2);
    for confirm in [
        consumer.ack(old),
        consumer.nack_with(old, Nack::permanent()),
        consumer.release(old),
        consumer.extend(old, HOUR),
    ] {
        assert_fails(confirm.unwrap().wait(), ErrorKind::Stale, "stale");
    }
    assert_eq!(queue.stats().unwrap().in_flight, 1);
    ack(second);
    assert_fails(consumer.ack(old).unwrap().wait(), ErrorKind::Stale, "stale");
}

#[test]
fn a_receipt_outlives_its_lease_until_the_message_is_leased_again() {
    let (queue, producer, consumer) = jobs(QueueConfig::default().lease(MOMENT));
    producer.publish(Message::new("slow")).unwrap();
    let late = next(&consumer);
    eventually(|| queue.stats().unwrap().retries == 1);
    ack(late);
    assert_nothing_goes_out(&consumer);
}

#[test]
fn an_extended_lease_outlasts_one_that_began_with_it() {
    let (queue, producer, consumer) = jobs(QueueConfig::default().lease(MOMENT));
    publish(&producer, numbered(2));
    let both = consumer.lease(LeaseOptions::new(2)).unwrap();
    both[0].extend(HOUR).unwrap().wait().unwrap();
    eventually(|| queue.stats().unwrap().visible == 1);
    assert_eq!(
        (queue.stats().unwrap().in_flight, text(&next(&consumer))),
        (1, "1".to_owned())
    );
}

#[test]
fn a_receipt_works_as_text_and_acking_twice_is_harmless() {
    let (queue, producer, consumer) = jobs(QueueConfig::default());
    producer.publish(Message::new("once")).unwrap();
    let receipt: Receipt = next(&consumer).into_receipt().to_string().parse().unwrap();
    (0..2).for_each(|_| consumer.ack(receipt).unwrap().wait().unwrap());
    assert_eq!(queue.stats().unwrap().acked, 1);
}

#[test]
fn a_receipt_of_another_queue_is_refused() {
    let broker = broker();
    let (_, producer, consumer) = jobs_in(&broker, QueueConfig::default());
    producer.publish(Message::new("mine")).unwrap();
    let other = broker
        .queue("other", QueueConfig::default())
        .unwrap()
        .consumer()
        .unwrap();
    assert_fails(
        other.ack(next(&consumer).receipt()),
        ErrorKind::Invalid,
        "not issued by",
    );
}

#[test]
fn a_message_waiting_for_a_consumer_has_not_started_its_lease() {
    let (queue, producer, consumer) = jobs(QueueConfig::default().lease(MOMENT).max_attempts(1));
    publish(&producer, numbered(10));
    // Receiving one has the rest offered ahead, and its lease running out shows that theirs would
    // have too.
    next(&consumer).into_receipt();
    eventually(|| queue.stats().unwrap().dead_lettered > 0);
    let stats = queue.stats().unwrap();
    assert_eq!(
        (stats.dead_lettered, stats.visible, stats.in_flight),
        (1, 9, 0)
    );
    assert_eq!(next(&consumer).attempt(), 1);
}

#[test]
fn at_most_once_settles_a_message_before_it_is_delivered() {
    let (queue, producer, consumer) =
        jobs(QueueConfig::default().delivery(DeliveryMode::AtMostOnce));
    publish(&producer, numbered(2));
    let first = next(&consumer);
    let stats = queue.stats().unwrap();
    assert_eq!((stats.acked, stats.in_flight, stats.visible), (1, 0, 1));
    drop(first);
    assert_eq!(drain(&consumer), ["1"]);
}
