//! What a message carries, when it may go out, its repeats, and the limits on it.

use std::time::{Duration, Instant, SystemTime};

use tolva::limits::{MAX_BODY_BYTES, MAX_HEADERS_BYTES};
use tolva::{ErrorKind, LeaseOptions, Message, Nack, Overflow, QueueConfig};

use crate::support::*;

#[test]
fn a_message_arrives_as_it_was_published() {
    let (_, producer, consumer) = jobs(QueueConfig::default());
    let message = Message::new([0, 255])
        .ordering_key("user-7")
        .tenant("acme")
        .priority(3)
        .header("trace", "a41f");
    let published = producer.publish(&message).unwrap();
    let delivery = next(&consumer);
    assert_eq!(
        (delivery.to_message(), delivery.id(), delivery.attempt()),
        (message, published.id, 1)
    );
    assert_eq!(published.id.to_string().parse(), Ok(published.id));
}

#[test]
fn a_body_reference_is_carried_as_text() {
    let (_, producer, consumer) = jobs(QueueConfig::default());
    producer
        .publish(Message::from_body_ref("s3://bucket/photo"))
        .unwrap();
    let delivery = next(&consumer);
    assert_eq!(
        (delivery.body_ref(), delivery.body_bytes()),
        (Some("s3://bucket/photo"), None)
    );
}

#[test]
fn pipelined_sends_are_stored_in_the_order_sent() {
    let (_, producer, consumer) = jobs(QueueConfig::default());
    let confirms = Vec::from_iter(numbered(2000).map(|message| producer.send(message).unwrap()));
    assert!(
        confirms
            .iter()
            .map(|confirm| confirm.wait().unwrap().offset)
            .eq(0..2000)
    );
    assert_eq!(drain(&consumer), numbers(0..2000));
}

#[test]
fn a_delayed_or_scheduled_message_does_not_go_out_early() {
    let (_, producer, consumer) = jobs(QueueConfig::default());
    producer
        .publish(Message::new("in an hour").delay(HOUR))
        .unwrap();
    let holds: [fn(Message) -> Message; 2] = [
        |it| it.delay(MOMENT),
        |it| it.deliver_at(SystemTime::now() + MOMENT),
    ];
    for hold in holds {
        let started = Instant::now();
        producer.publish(hold(Message::new("soon"))).unwrap();
        let delivery = next(&consumer);
        assert!(started.elapsed() >= MOMENT);
        assert_eq!(text(&delivery), "soon");
        ack(delivery);
    }
    assert_nothing_goes_out(&consumer);
}

#[test]
fn messages_expire_by_their_own_time_or_the_topics_and_are_counted() {
    for (config, ttl) in [
        (QueueConfig::default(), MOMENT),
        (QueueConfig::default().max_age(MOMENT), HOUR),
    ] {
        let (queue, producer, consumer) = jobs(config);
        producer.publish(Message::new("stale").ttl(ttl)).unwrap();
        eventually(|| queue.stats().unwrap().expired == 1);
        assert_nothing_goes_out(&consumer);
        let stats = queue.stats().unwrap();
        assert_eq!(
            (
                stats.lag,
                stats.dead_letters,
                stats.topic.messages,
                stats.topic.evicted
            ),
            (0, 0, 0, 1)
        );
    }
}

#[test]
fn a_repeated_dedupe_key_gives_the_first_id_even_after_an_ack() {
    let (queue, producer, consumer) = jobs(QueueConfig::default());
    let first = producer
        .publish(Message::new("first").dedupe_key("order-1"))
        .unwrap();
    ack(next(&consumer));
    let repeat = producer
        .publish(Message::new("second").dedupe_key("order-1"))
        .unwrap();
    assert_eq!(
        (first.duplicate, repeat.duplicate, repeat.id),
        (false, true, first.id)
    );
    assert_eq!(queue.stats().unwrap().topic.published, 1);
}

#[test]
fn a_dedupe_key_is_free_again_after_its_window() {
    let (_, producer, _) = jobs(QueueConfig::default().dedupe_window(MOMENT));
    let message = Message::new("tick").dedupe_key("k");
    let started = Instant::now();
    producer.publish(&message).unwrap();
    eventually(|| !producer.publish(&message).unwrap().duplicate);
    assert!(started.elapsed() >= MOMENT);
}

#[test]
fn repeats_meet_in_one_partition_of_many() {
    let (queue, producer, _) = jobs(QueueConfig::default().partitions(8));
    let message = |number: u8| Message::new("").dedupe_key([number]);
    publish(&producer, (0..3).flat_map(|_| (0..21).map(message)));
    assert_eq!(queue.stats().unwrap().lag, 21);
    assert!(
        queue
            .offsets()
            .unwrap()
            .iter()
            .filter(|partition| partition.lag > 0)
            .count()
            > 1
    );
}

#[test]
fn a_repeat_succeeds_on_a_full_topic() {
    for overflow in [Overflow::Block, Overflow::Reject] {
        let (_, producer, _) = jobs(QueueConfig::default().max_messages(1).overflow(overflow));
        let message = Message::new("only").dedupe_key("k");
        producer.publish(&message).unwrap();
        assert!(
            producer
                .publish_timeout(&message, PATIENCE)
                .unwrap()
                .duplicate
        );
    }
}

#[test]
fn a_resent_sequence_number_is_stored_once() {
    let (_, producer, consumer) = jobs(QueueConfig::default().partitions(4));
    publish(
        &producer,
        [0, 1, 0, 1, 2].map(|number| Message::new(number.to_string()).sequence(7, number)),
    );
    assert_eq!(drain(&consumer), numbers(0..3));
}

#[test]
fn a_message_at_every_limit_is_delivered() {
    let (_, producer, consumer) = jobs(QueueConfig::default());
    let message = Message::new(vec![7; MAX_BODY_BYTES])
        .ordering_key([1; 255])
        .dedupe_key([2; 255]);
    producer
        .publish(message.header("large", vec![3_u8; (64 << 10) - 32]))
        .unwrap();
    assert_eq!(next(&consumer).body().len(), MAX_BODY_BYTES);
    let header = vec![3_u8; MAX_HEADERS_BYTES - 32];
    producer
        .publish(Message::new("m").header("large", header.clone()))
        .unwrap();
    assert_eq!(next(&consumer).header("large"), Some(header.into()));
    producer
        .publish(Message::new("").delay(365 * 24 * HOUR))
        .unwrap();
}

#[test]
fn going_past_a_limit_names_it_and_changes_nothing() {
    use ErrorKind::{Invalid, TooLarge};
    let broker = broker();
    let (queue, producer, consumer) = jobs_in(&broker, QueueConfig::default());
    assert_fails(
        producer.send(Message::new(vec![0; MAX_BODY_BYTES + 1])),
        TooLarge,
        "16 MiB",
    );
    assert_fails(
        producer.send(Message::null().ordering_key([0; 256])),
        TooLarge,
        "255 bytes",
    );
    assert_fails(
        producer.send(Message::null().header("h", vec![0_u8; MAX_HEADERS_BYTES])),
        TooLarge,
        "2 MiB",
    );
    assert_fails(
        producer.send(Message::null().delay(366 * 24 * HOUR)),
        Invalid,
        "365 days",
    );
    assert_fails(
        producer.send(Message::null().partition(1)),
        Invalid,
        "no partition 1",
    );
    assert_fails(consumer.try_lease(LeaseOptions::new(1001)), Invalid, "1000");
    assert_fails(
        consumer.try_lease(LeaseOptions::new(1).lease(13 * HOUR)),
        Invalid,
        "12 hours",
    );
    assert_fails(
        broker.queue(&"n".repeat(256), QueueConfig::default()),
        Invalid,
        "255 bytes",
    );
    assert_fails(
        broker.queue("wide", QueueConfig::default().partitions(1025)),
        Invalid,
        "1024",
    );
    assert_fails(
        queue.configure(queue.config().lease(Duration::ZERO)),
        Invalid,
        "leaseMs",
    );
    assert_eq!(
        (
            queue.stats().unwrap().topic.published,
            broker.topics("", 10).len()
        ),
        (0, 1)
    );

    producer.publish(Message::new("held")).unwrap();
    let delivery = next(&consumer);
    assert_fails(delivery.extend(13 * HOUR), Invalid, "12 hours");
    assert_fails(
        consumer.nack_with(delivery.receipt(), Nack::retry().delay(366 * 24 * HOUR)),
        Invalid,
        "365 days",
    );
    assert_eq!(queue.stats().unwrap().in_flight, 1);
}
