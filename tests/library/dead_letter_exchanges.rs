//! Dead letters that go through an exchange, and the capacity that counts only waiting messages.

use tolva::{
    Binding, Broker, Cursor, DeadLetterExchange, ErrorKind, ExchangeConfig, ExchangeKind, Message,
    Nack, Overflow, Queue, QueueConfig,
};

use crate::support::{Data, MOMENT, assert_fails, broker, eventually, jobs, jobs_in, next, texts};

fn through(exchange: &str) -> QueueConfig {
    QueueConfig::default().dead_letter_exchange(DeadLetterExchange::new(exchange))
}

fn bound(broker: &Broker, name: &str, config: QueueConfig) -> Queue {
    let queue = broker.queue(name, config).unwrap();
    broker
        .exchange("failed", ExchangeConfig::new(ExchangeKind::Fanout))
        .unwrap()
        .bind(Binding::topic(name))
        .unwrap();
    queue
}

fn held(queue: &Queue) -> Vec<String> {
    texts(&queue.peek(Cursor::default(), 100).unwrap().messages)
}

#[test]
fn each_target_gets_each_letter_once_though_one_is_full_across_a_restart() {
    let data = Data::new();
    let broker = data.open();
    let roomy = bound(&broker, "roomy", QueueConfig::default());
    let _ = bound(&broker, "tight", QueueConfig::default().max_messages(1));
    let (_, producer, consumer) = jobs_in(&broker, through("failed"));
    for body in ["a", "b", "c"] {
        producer.publish(Message::new(body)).unwrap();
        next(&consumer)
            .nack_with(Nack::permanent())
            .unwrap()
            .wait()
            .unwrap();
    }
    eventually(|| held(&roomy).len() >= 2);
    broker.close().unwrap();

    let broker = data.open();
    let tight = broker.open_queue("tight").unwrap().consumer().unwrap();
    for body in ["a", "b", "c"] {
        let letter = next(&tight);
        assert_eq!(
            (letter.body(), letter.exchange(), letter.routing_key()),
            (body.as_bytes(), Some("failed"), Some("jobs"))
        );
        letter.ack().unwrap();
    }
    eventually(|| broker.open_queue("jobs").unwrap().stats().unwrap().lag == 0);
    assert_eq!(held(&broker.open_queue("roomy").unwrap()), ["a", "b", "c"]);
}

#[test]
fn loop_of_expiries_ends_and_a_loop_of_rejections_goes_on() {
    let broker = broker();
    let brief = bound(
        &broker,
        "brief",
        through("failed").max_age(MOMENT).dead_letter_expired(true),
    );
    brief.producer().publish(Message::new("m")).unwrap();
    eventually(|| brief.stats().unwrap().lag == 0);
    assert_eq!(brief.stats().unwrap().expired, 1);

    let (_, producer, consumer) = jobs_in(&broker, through(""));
    let id = producer.publish(Message::new("m")).unwrap().id;
    for _ in 0..3 {
        let delivery = next(&consumer);
        assert_eq!((delivery.id(), delivery.attempt()), (id, 1));
        delivery.nack_with(Nack::permanent()).unwrap();
    }
}

#[test]
fn leased_messages_leave_room_and_those_dropped_are_dead_lettered() {
    let broker = broker();
    let spill = bound(&broker, "spill", QueueConfig::default());
    let config = through("failed")
        .max_messages(2)
        .overflow(Overflow::DropOldest)
        .dead_letter_dropped(true);
    assert_fails(
        broker.queue("jobs", config.clone()),
        ErrorKind::Invalid,
        "countsLeased",
    );
    let (queue, producer, consumer) = jobs_in(&broker, config.counts_leased(false));
    producer.publish(Message::new("leased")).unwrap();
    let _leased = next(&consumer);
    ["a", "b", "c", "d"]
        .into_iter()
        .for_each(|body| _ = producer.publish(Message::new(body)).unwrap());
    eventually(|| held(&spill).len() == 2);
    assert_eq!(
        [held(&spill), held(&queue)],
        [vec!["a", "b"], vec!["leased", "c", "d"]]
    );
    assert_eq!(queue.stats().unwrap().dropped, 2);
}

#[test]
fn group_has_a_dead_letter_queue_or_an_exchange() {
    assert_fails(
        broker().queue("jobs", through("failed").dead_letter("other")),
        ErrorKind::Invalid,
        "set one to null",
    );
}

#[test]
fn priorities_above_the_most_are_equal() {
    let (_, producer, consumer) = jobs(QueueConfig::default().max_priority(2));
    [1, 2, 9].into_iter().for_each(|priority| {
        _ = producer
            .publish(Message::new("m").priority(priority))
            .unwrap()
    });
    assert_eq!(
        [(); 3].map(|()| next(&consumer)).map(|it| it.priority()),
        [2, 9, 1]
    );
}

#[test]
fn letter_that_can_never_fit_one_target_holds_nothing_up() {
    let broker = broker();
    let targets = [
        bound(&broker, "any", QueueConfig::default()),
        bound(&broker, "small", QueueConfig::default().max_bytes(500)),
    ];
    let (queue, producer, consumer) = jobs_in(&broker, through("failed"));
    for body in ["x".repeat(2000), "y".to_owned()] {
        producer.publish(Message::new(body)).unwrap();
        next(&consumer)
            .nack_with(Nack::permanent())
            .unwrap()
            .wait()
            .unwrap();
    }
    queue.delete().unwrap();
    assert_eq!(targets.map(|target| held(&target).len()), [2, 1]);
}

#[test]
fn a_target_that_gains_partitions_while_a_letter_waits_for_another_gets_it_once() {
    let broker = broker();
    let growing = bound(&broker, "growing", QueueConfig::default());
    let full = bound(&broker, "full", QueueConfig::default().max_messages(1));
    full.producer().publish(Message::new("first")).unwrap();
    let (source, producer, consumer) = jobs_in(&broker, through("failed").partitions(2));
    producer.publish(Message::new("m").partition(1)).unwrap();
    next(&consumer).nack_with(Nack::permanent()).unwrap();
    eventually(|| held(&growing) == ["m"]);

    growing.configure(growing.config().partitions(2)).unwrap();
    // The move can now end, and its last try goes to the target that has it already.
    broker
        .open_exchange("failed")
        .unwrap()
        .unbind(Binding::topic("full"))
        .unwrap();
    eventually(|| source.stats().unwrap().moving == 0);
    assert_eq!(held(&growing), ["m"]);
}

#[test]
fn letters_go_to_the_default_queue_once_the_exchange_is_taken_away() {
    let broker = broker();
    let (queue, producer, consumer) = jobs_in(&broker, through("failed"));
    let mut config = queue.config();
    config.group.dead_letter_exchange = None;
    queue.configure(config).unwrap();
    producer.publish(Message::new("m")).unwrap();
    next(&consumer)
        .nack_with(Nack::permanent())
        .unwrap()
        .wait()
        .unwrap();
    eventually(|| queue.stats().unwrap().dead_letters == 1);
}
