//! Limits that hold over all consumers and partitions: messages in flight, rates, and a pause.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use tolva::{ErrorKind, LeaseOptions, Message, Nack, QueueConfig};

use crate::support::*;

#[test]
fn max_in_flight_spans_partitions_and_a_nack_frees_its_slot() {
    let (_, producer, consumer) = jobs(QueueConfig::default().partitions(4).max_in_flight(3));
    publish(&producer, numbered(20));
    let [first, second, _third] = consumer
        .lease(LeaseOptions::new(20))
        .unwrap()
        .try_into()
        .unwrap();
    assert_nothing_goes_out(&consumer);
    ack(first);
    nack(second, Nack::retry().delay(HOUR));
    let _refill = [next(&consumer), next(&consumer)];
    assert_nothing_goes_out(&consumer);
}

#[test]
fn max_in_flight_holds_among_many_threads() {
    let (_, producer, consumer) = jobs(
        QueueConfig::default()
            .partitions(4)
            .max_in_flight(2)
            .lease(HOUR),
    );
    publish(&producer, numbered(600));
    let holding = AtomicUsize::new(0);
    let work = |_| {
        let delivery = next(&consumer);
        assert!(holding.fetch_add(1, SeqCst) < 2);
        thread::yield_now();
        holding.fetch_sub(1, SeqCst);
        delivery.ack().unwrap();
    };
    thread::scope(|scope| (0..6).for_each(|_| drop(scope.spawn(|| (0..100).for_each(work)))));
}

#[test]
fn a_delivery_rate_spans_partitions_with_a_burst_of_one_second_at_most() {
    let started = Instant::now();
    let (_, producer, consumer) = jobs(QueueConfig::default().partitions(4).rate_per_sec(200.0));
    publish(&producer, numbered(260));
    for received in 1..=260 {
        next(&consumer).ack().unwrap();
        assert!(f64::from(received) <= 200.0 * (1.0 + started.elapsed().as_secs_f64()));
    }
}

#[test]
fn lifting_a_limit_wakes_a_waiting_consumer() {
    for limited in [
        QueueConfig::default().max_in_flight(1),
        QueueConfig::default().rate_per_sec(0.001),
    ] {
        let (queue, producer, consumer) = jobs(limited.partitions(2).lease(HOUR));
        publish(&producer, numbered(2));
        let _first = next(&consumer);
        assert_nothing_goes_out(&consumer);
        let waiting = thread::spawn(move || next(&consumer).attempt());
        queue
            .configure(queue.config().max_in_flight(None).rate_per_sec(None))
            .unwrap();
        assert_eq!(waiting.join().unwrap(), 1);
    }
}

#[test]
fn a_new_limit_applies_to_messages_already_offered() {
    let (queue, producer, consumer) = jobs(QueueConfig::default().partitions(2));
    publish(&producer, numbered(50));
    let _first = next(&consumer);
    queue.configure(queue.config().max_in_flight(1)).unwrap();
    assert_nothing_goes_out(&consumer);
}

#[test]
fn a_publish_rate_slows_producers_or_refuses_those_that_will_not_wait() {
    let started = Instant::now();
    let (queue, producer, _) = jobs(
        QueueConfig::default()
            .partitions(2)
            .publish_rate_per_sec(200.0),
    );
    publish(&producer, numbered(240));
    assert!(started.elapsed() >= Duration::from_millis(200));
    queue
        .configure(queue.config().publish_rate_per_sec(0.001))
        .unwrap();
    producer.publish(Message::null()).unwrap();
    assert_fails(
        producer.try_send(Message::null()),
        ErrorKind::RateLimited,
        "publishRatePerSec",
    );
}

#[test]
fn a_paused_queue_takes_publishes_and_acks_and_hands_out_nothing() {
    let (queue, producer, consumer) = jobs(QueueConfig::default());
    publish(&producer, numbered(3));
    let first = next(&consumer);
    queue.pause().unwrap();
    assert_nothing_goes_out(&consumer);
    ack(first);
    producer.publish(Message::new("3")).unwrap();
    assert_eq!(queue.stats().unwrap().visible, 3);
    let waiting = thread::spawn(move || text(&next(&consumer)));
    queue.resume().unwrap();
    assert_eq!(waiting.join().unwrap(), "1");
}
