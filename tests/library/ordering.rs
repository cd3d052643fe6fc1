//! Which message goes out next.

use std::sync::Mutex;
use std::thread;

use tolva::{Backoff, ErrorKind, LeaseOptions, Message, Nack, Order, QueueConfig};

use crate::support::*;

/// Each body's first letter is its key.
fn keyed<const N: usize>(bodies: [&str; N]) -> [Message; N] {
    bodies.map(|body| Message::new(body).ordering_key(&body[..1]))
}

#[test]
fn a_keys_next_message_waits_for_the_one_before_to_be_acked_or_dead_lettered() {
    let (_, producer, consumer) = jobs(QueueConfig::default());
    publish(&producer, keyed(["a1", "a2", "a3", "b1"]));
    let a1 = next(&consumer);
    let b1 = next(&consumer);
    assert_eq!([text(&a1), text(&b1)], ["a1", "b1"]);
    assert_nothing_goes_out(&consumer);
    ack(a1);
    nack(next(&consumer), Nack::permanent());
    assert_eq!(text(&next(&consumer)), "a3");
}

#[test]
fn a_retrying_or_delayed_message_holds_its_own_key_and_nothing_else() {
    let (_, producer, consumer) = jobs(QueueConfig::default());
    publish(
        &producer,
        [
            Message::new("a0").ordering_key("a"),
            Message::new("b0").ordering_key("b").delay(HOUR),
        ],
    );
    nack(next(&consumer), Nack::retry().delay(HOUR));
    publish(
        &producer,
        (0..5000)
            .flat_map(|_| keyed(["a", "b"]))
            .chain(keyed(["c1"])),
    );
    assert_eq!(drain(&consumer), ["c1"]);
}

#[test]
fn keys_keep_their_order_through_retries_on_many_threads() {
    const KEYS: usize = 20;
    let config = QueueConfig::default()
        .partitions(4)
        .lease(HOUR)
        .backoff(Backoff::none());
    let (_, producer, consumer) = jobs(config);
    let done = Mutex::new([0; KEYS]);
    let finish_one = || loop {
        let delivery = next(&consumer);
        let number: usize = text(&delivery).parse().unwrap();
        if !number.is_multiple_of(7) || delivery.attempt() > 1 {
            let count = &mut done.lock().unwrap()[number % KEYS];
            assert_eq!(number / KEYS, *count);
            *count += 1;
            break delivery.ack().unwrap();
        }
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..500).for_each(|_| drop(finish_one())));
        }
        publish(
            &producer,
            numbered(2000)
                .zip(0..)
                .map(|(it, number)| it.ordering_key([(number % KEYS) as u8])),
        );
    });
    assert_eq!(done.into_inner().unwrap(), [100; KEYS]);
}

#[test]
fn when_one_of_a_run_fails_those_after_it_go_back_without_using_an_attempt() {
    let (_, producer, consumer) = jobs(QueueConfig::default().backoff(Backoff::none()));
    publish(&producer, keyed(["a1", "a2", "a3", "a4"]));
    let lease_run = || consumer.lease(LeaseOptions::new(10).per_key(3)).unwrap();
    let [a1, a2, _a3] = lease_run().try_into().unwrap();
    ack(a1);
    nack(a2, Nack::retry());
    let again = Vec::from_iter(
        lease_run()
            .iter()
            .map(|it| format!("{} #{}", text(it), it.attempt())),
    );
    assert_eq!(again, ["a2 #2", "a3 #1", "a4 #1"]);
}

#[test]
fn total_order_hands_out_one_message_at_a_time() {
    let (_, producer, consumer) = jobs(QueueConfig::default().order(Order::Total));
    publish(
        &producer,
        [
            Message::new("first"),
            Message::new("second").priority(9).ordering_key("k"),
        ],
    );
    let first = next(&consumer);
    assert_eq!(text(&first), "first");
    assert_nothing_goes_out(&consumer);
    ack(first);
    assert_eq!(drain(&consumer), ["second"]);
}

#[test]
fn total_order_needs_one_partition() {
    let config = QueueConfig::default().order(Order::Total);
    assert_fails(
        broker().queue("wide", config.clone().partitions(2)),
        ErrorKind::Invalid,
        "one partition",
    );
    let (queue, ..) = jobs(config.clone());
    assert_fails(
        queue.configure(config.partitions(2)),
        ErrorKind::Invalid,
        "one partition",
    );
}

#[test]
fn with_no_order_a_key_holds_nothing_back() {
    let (_, producer, consumer) = jobs(QueueConfig::default().order(Order::None));
    publish(&producer, keyed(["a1", "a2", "a3"]));
    assert_eq!(consumer.lease(LeaseOptions::new(10)).unwrap().len(), 3);
}

#[test]
fn higher_priorities_go_first_but_never_before_their_key() {
    let (_, producer, consumer) = jobs(QueueConfig::default());
    let priorities = [0, 255, 1, 9];
    publish(
        &producer,
        keyed(["a1", "a2", "b1", "c1"])
            .into_iter()
            .zip(priorities)
            .map(|(it, p)| it.priority(p)),
    );
    assert_eq!(drain(&consumer), ["c1", "b1", "a1", "a2"]);
}

#[test]
fn an_urgent_message_passes_those_already_offered_to_a_busy_consumer() {
    let (_, producer, consumer) = jobs(QueueConfig::default());
    publish(&producer, numbered(100));
    ack(next(&consumer));
    producer
        .publish(Message::new("urgent").priority(1))
        .unwrap();
    assert_eq!(text(&next(&consumer)), "urgent");
}

#[test]
fn tenants_are_served_in_turn_each_oldest_first() {
    let (_, producer, consumer) = jobs(QueueConfig::default());
    publish(
        &producer,
        numbered(5000).map(|message| message.tenant("large")),
    );
    ack(next(&consumer));
    publish(
        &producer,
        ["x", "y"].map(|body| Message::new(body).tenant("small")),
    );
    let deliveries = [(); 5].map(|()| next(&consumer));
    assert_eq!(
        deliveries.each_ref().map(|it| text(it)),
        ["x", "1", "y", "2", "3"]
    );
}
