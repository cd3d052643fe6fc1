//! Giving up on a message, and what can be done with it afterwards.

use std::time::{Duration, Instant};

use tolva::{
    Backoff, Cursor, DeadLetterTarget, ErrorKind, GroupConfig, Message, Nack, Position,
    QueueConfig, Selection, TopicConfig,
};

use crate::support::*;

#[test]
fn the_last_attempt_makes_a_dead_letter_that_keeps_its_message_and_tells_its_story() {
    let broker = broker();
    let (queue, producer, consumer) = jobs_in(
        &broker,
        QueueConfig::default()
            .max_attempts(3)
            .backoff(Backoff::none()),
    );
    let message = Message::new("poison")
        .ordering_key("k")
        .header("trace", "a41f");
    let id = producer.publish(&message).unwrap().id;
    (1..=3).for_each(|attempt| {
        nack(
            next(&consumer),
            Nack::retry().reason(format!("failure {attempt}")),
        )
    });
    assert_nothing_goes_out(&consumer);
    eventually(|| queue.stats().unwrap().moving == 0);

    let [letter] = dead_letters(&queue).try_into().unwrap();
    let story = letter.dead_letter().unwrap();
    assert_eq!((letter.id(), letter.to_message()), (id, message));
    assert_eq!(
        (
            &*story.source,
            &*story.group,
            &*story.reason,
            story.attempts
        ),
        ("jobs", "default", "failure 3", 3)
    );
    assert!(
        [
            letter.published_at(),
            story.first_attempt_at.unwrap(),
            story.dead_lettered_at
        ]
        .is_sorted()
    );
    let config = broker.open_queue("jobs.dlq").unwrap().config();
    assert_eq!(
        (config.topic.max_age_ms, config.group.max_attempts),
        (None, None)
    );
}

#[test]
fn a_failure_past_the_retry_age_is_the_last() {
    let config = QueueConfig::default()
        .max_attempts(None)
        .max_retry_age(MOMENT)
        .lease(MOMENT);
    let (queue, producer, consumer) = jobs(config);
    producer.publish(Message::new("slow")).unwrap();
    let _held = next(&consumer);
    eventually(|| dead_letters(&queue).len() == 1);
    let story = dead_letters(&queue)[0].dead_letter().unwrap();
    assert_eq!((&*story.reason, story.attempts), ("the lease expired", 1));
}

#[test]
fn with_no_dead_letter_queue_a_failed_message_is_dropped_and_counted() {
    let broker = broker();
    let (queue, producer, _) = jobs_in(
        &broker,
        QueueConfig::default().dead_letter(DeadLetterTarget::Drop),
    );
    producer.publish(Message::new("poison")).unwrap();
    fail(&queue, 1);
    let stats = queue.stats().unwrap();
    assert_eq!(
        (
            stats.dead_lettered,
            stats.dead_letters,
            stats.lag,
            broker.topics("", 10).len()
        ),
        (1, 0, 0, 1)
    );
}

#[test]
fn an_expired_message_is_dead_lettered_where_the_group_asks_and_does_not_expire_again() {
    let (queue, producer, consumer) = jobs(QueueConfig::default().dead_letter_expired(true));
    producer
        .publish(Message::new("stale").ttl(Duration::from_millis(1)))
        .unwrap();
    eventually(|| dead_letters(&queue).len() == 1);
    assert_eq!(
        dead_letters(&queue)[0].dead_letter().unwrap().reason,
        "expired"
    );
    assert_eq!(queue.replay(Selection::all()), Ok(1));
    assert_eq!(
        (drain(&consumer), queue.stats().unwrap().expired),
        (vec!["stale".to_owned()], 1)
    );
}

#[test]
fn a_replay_keeps_the_id_has_fresh_attempts_and_goes_behind_its_key() {
    let (queue, producer, consumer) = jobs(QueueConfig::default());
    let id = producer
        .publish(Message::new("failed").ordering_key("k").dedupe_key("d"))
        .unwrap()
        .id;
    producer
        .publish(Message::new("pending").ordering_key("k"))
        .unwrap();
    fail(&queue, 1);
    assert_eq!(
        [(); 2].map(|()| queue.replay(Selection::all()).unwrap()),
        [1, 0]
    );
    ack(next(&consumer));
    let replayed = next(&consumer);
    assert_eq!(
        (replayed.id(), replayed.attempt(), replayed.dead_letter()),
        (id, 1, None)
    );
    let stats = queue.stats().unwrap();
    assert_eq!((stats.dead_letters, stats.dead_lettered), (0, 1));
}

#[test]
fn a_replay_goes_to_the_group_that_failed_it_alone() {
    let broker = broker();
    let topic = broker.topic("events", TopicConfig::stream()).unwrap();
    let [billing, mail] =
        ["billing", "mail"].map(|name| topic.group(name, GroupConfig::default()).unwrap());
    topic.producer().publish(Message::new("event")).unwrap();
    fail(&billing, 1);
    assert_eq!(
        broker
            .open_queue("events.billing.dlq")
            .unwrap()
            .stats()
            .unwrap()
            .visible,
        1
    );
    assert_eq!(billing.replay(Selection::all()), Ok(1));

    let late = topic.group("late", GroupConfig::default()).unwrap();
    for group in [billing, mail, late] {
        assert_eq!(drain(&group.consumer().unwrap()), ["event"], "{group:?}");
    }
    assert_eq!(
        texts(&topic.read(0, Position::Earliest, 10).unwrap().messages),
        ["event"]
    );
}

#[test]
fn queues_that_share_a_dead_letter_queue_each_see_their_own() {
    let broker = broker();
    let [one, other] = ["one", "other"].map(|name| {
        let queue = broker
            .queue(name, QueueConfig::default().dead_letter("failed"))
            .unwrap();
        queue.producer().publish(Message::new(name)).unwrap();
        fail(&queue, 1);
        queue
    });
    assert_eq!(texts(&dead_letters(&other)), ["other"]);
    assert_eq!(other.discard_dead_letters(Selection::all()), Ok(1));
    assert_eq!(texts(&dead_letters(&one)), ["one"]);
}

#[test]
fn dead_letters_are_paged_and_can_be_chosen_by_id_or_by_count() {
    let (queue, producer, consumer) = jobs(QueueConfig::default());
    publish(&producer, numbered(6));
    fail(&queue, 6);
    let first = queue.dead_letters(Cursor::default(), 4).unwrap();
    let last = queue.dead_letters(first.next.unwrap(), 4).unwrap();
    assert_eq!(
        (texts(&first.messages), texts(&last.messages), last.next),
        (numbers(0..4), numbers(4..6), None)
    );

    assert_eq!(queue.replay(Selection::ids([last.messages[0].id()])), Ok(1));
    assert_eq!(
        queue.discard_dead_letters(Selection::ids([first.messages[1].id()])),
        Ok(1)
    );
    assert_eq!(queue.replay(Selection::all().max_messages(2)), Ok(2));
    assert_eq!(drain(&consumer), ["4", "0", "2"]);
    assert_eq!(texts(&dead_letters(&queue)), ["3", "5"]);
}

#[test]
fn a_replay_at_a_rate_takes_its_time() {
    let (queue, producer, _) = jobs(QueueConfig::default().partitions(2));
    publish(&producer, numbered(15));
    fail(&queue, 15);
    let started = Instant::now();
    assert_eq!(queue.replay(Selection::all().rate_per_sec(50.0)), Ok(15));
    assert!(started.elapsed() >= Duration::from_millis(200));
    assert_eq!(queue.stats().unwrap().visible, 15);
}

#[test]
fn a_full_dead_letter_queue_loses_nothing_and_holds_up_no_other_message() {
    let broker = broker();
    let failed = broker
        .queue("failed", QueueConfig::default().max_messages(1))
        .unwrap();
    let (queue, producer, consumer) = jobs_in(
        &broker,
        QueueConfig::default()
            .dead_letter("failed")
            .max_in_flight(1),
    );
    publish(
        &producer,
        numbered(3).map(|message| message.ordering_key("k")),
    );
    fail(&queue, 1);
    nack(next(&consumer), Nack::permanent());
    assert_eq!(drain(&consumer), ["2"]);
    let stats = queue.stats().unwrap();
    assert_eq!(
        (stats.moving, stats.in_flight, stats.dead_letters),
        (1, 0, 2)
    );

    let undertaker = failed.consumer().unwrap();
    ack(next(&undertaker));
    assert_eq!(text(&next(&undertaker)), "1");
}

#[test]
fn a_queue_cannot_be_its_own_dead_letter_queue() {
    assert_fails(
        broker().queue("jobs", QueueConfig::default().dead_letter("jobs")),
        ErrorKind::Invalid,
        "its own",
    );
}

#[test]
fn a_topic_that_is_not_a_queue_is_refused_as_a_dead_letter_queue() {
    let broker = broker();
    let (queue, ..) = jobs_in(&broker, QueueConfig::default().dead_letter("later"));
    for name in ["events", "new.dlq", "later"] {
        broker.topic(name, TopicConfig::default()).unwrap();
    }
    assert_fails(
        queue.configure(queue.config().dead_letter("events")),
        ErrorKind::Conflict,
        "set deadLetter to the name of a queue",
    );
    assert_fails(
        broker.queue("new", QueueConfig::default()),
        ErrorKind::Conflict,
        "\"new.dlq\" is a topic",
    );
    // A topic that took the name afterwards does not stand in the way of other changes.
    assert_eq!(queue.configure(queue.config().max_in_flight(1)), Ok(()));
}

#[test]
fn a_dead_letter_queue_may_have_a_long_name_but_no_control_character_in_it() {
    let broker = broker();
    let long = "n".repeat(300);
    let make = |name: String| broker.queue(&name, QueueConfig::default());
    assert!(make(format!("{long}.dlq")).is_ok());
    assert_fails(
        make(format!("{long}\n.dlq")),
        ErrorKind::Invalid,
        "control character",
    );
    assert_fails(
        make(format!("{long}{long}.dlq")),
        ErrorKind::Invalid,
        "255 bytes",
    );
}
