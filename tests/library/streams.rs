//! Topics that keep what has been read.

use std::thread;
use std::time::{Duration, SystemTime};

use tolva::{ErrorKind, GroupConfig, Message, Position, Retention, Topic, TopicConfig};

use crate::support::*;

fn stream_of(count: usize, config: TopicConfig) -> Topic {
    let topic = broker().topic("events", config).unwrap();
    publish(&topic.producer(), numbered(count));
    topic
}

fn read(topic: &Topic, from: Position) -> Vec<String> {
    texts(&topic.read(0, from, 1000).unwrap().messages)
}

#[test]
fn a_stream_is_read_by_offset_whether_or_not_it_has_been_acked() {
    let topic = stream_of(10, TopicConfig::stream());
    drain(
        &topic
            .group("reader", GroupConfig::default())
            .unwrap()
            .consumer()
            .unwrap(),
    );
    let page = topic.read(0, Position::Offset(3), 4).unwrap();
    assert_eq!(
        (texts(&page.messages), page.next_offset),
        (numbers(3..7), 7)
    );
    assert_eq!(
        (
            read(&topic, Position::Earliest),
            read(&topic, Position::Latest)
        ),
        (numbers(0..10), vec![])
    );
    assert_fails(
        topic.read(1, Position::Earliest, 1),
        ErrorKind::Invalid,
        "no partition 1",
    );
}

#[test]
fn a_stream_on_disk_is_read_by_time_and_by_offset_after_a_restart() {
    let data = Data::new();
    let broker = data.open();
    let topic = broker.topic("events", TopicConfig::stream()).unwrap();
    let mut messages = numbered(1000).map(|message| message.header("padding", vec![0_u8; 1000]));
    publish(&topic.producer(), messages.by_ref().take(700));
    let between =
        topic.read(0, Position::Offset(699), 1).unwrap().messages[0].published_at() + MOMENT;
    eventually(|| SystemTime::now() > between + MOMENT);
    publish(&topic.producer(), messages);

    let topic = data.restart(broker).open_topic("events").unwrap();
    assert_eq!(read(&topic, between.into()), numbers(700..1000));
    assert_eq!(read(&topic, Position::Offset(123)), numbers(123..1000));
    assert!(read(&topic, (between + HOUR).into()).is_empty());
}

#[test]
fn tailing_waits_for_the_next_message() {
    let topic = stream_of(2, TopicConfig::stream());
    assert_eq!(
        topic
            .tail_timeout(0, Position::Latest, 10, MOMENT)
            .unwrap()
            .next_offset,
        2
    );
    thread::scope(|scope| {
        let tail = scope.spawn(|| {
            topic
                .tail_timeout(0, Position::Offset(2), 10, PATIENCE)
                .unwrap()
        });
        topic.producer().publish(Message::new("news")).unwrap();
        assert_eq!(texts(&tail.join().unwrap().messages), ["news"]);
    });
}

#[test]
fn a_group_starts_where_it_is_told() {
    let topic = stream_of(4, TopicConfig::stream());
    let starts = [
        (Position::Earliest, 0),
        (Position::Offset(2), 2),
        (Position::Latest, 4),
        (Position::TimeMs(1), 0),
    ];
    let groups = starts.map(|(at, first)| {
        (
            topic.group(&format!("{at:?}"), GroupConfig::default().start(at)),
            first,
        )
    });
    topic.producer().publish(Message::new("4")).unwrap();
    for (group, first) in groups {
        assert_eq!(
            drain(&group.unwrap().consumer().unwrap()),
            numbers(first..5)
        );
    }
}

#[test]
fn a_seek_goes_back_or_forward_and_ends_the_groups_leases() {
    let topic = stream_of(6, TopicConfig::stream());
    let group = topic.group("reader", GroupConfig::default()).unwrap();
    let consumer = group.consumer().unwrap();
    group.seek(Position::Offset(4)).unwrap();
    let held = next(&consumer);
    assert_eq!(
        (text(&held), group.offsets().unwrap()[0].committed),
        ("4".to_owned(), 4)
    );
    group.seek(Position::Offset(1)).unwrap();
    assert_fails(held.ack().unwrap().wait(), ErrorKind::Stale, "stale");
    assert_eq!(drain(&consumer), numbers(1..6));
}

#[test]
fn a_seek_by_time_that_must_read_the_disk_leaves_a_busy_consumer_nothing_from_before() {
    let data = Data::new();
    let broker = data.open();
    let topic = broker.topic("events", TopicConfig::stream()).unwrap();
    publish(
        &topic.producer(),
        numbered(2000).map(|message| message.header("padding", vec![0_u8; 2000])),
    );

    let group = data
        .restart(broker)
        .open_topic("events")
        .unwrap()
        .group("reader", GroupConfig::default())
        .unwrap();
    let consumer = group.consumer().unwrap();
    ack(next(&consumer));
    group.seek((SystemTime::now() + HOUR).into()).unwrap();
    assert_nothing_goes_out(&consumer);
}

#[test]
fn a_stream_keeps_the_newest_that_fit_and_counts_what_a_group_missed() {
    let topic = stream_of(0, TopicConfig::stream().max_messages(3));
    let slow = topic.group("slow", GroupConfig::default()).unwrap();
    publish(&topic.producer(), numbered(10));
    assert_eq!(read(&topic, Position::Offset(0)), numbers(7..10));
    let offsets = topic.offsets().unwrap()[0];
    assert_eq!(
        (offsets.start, offsets.end, slow.stats().unwrap().dropped),
        (7, 10, 7)
    );
}

#[test]
fn old_messages_leave_a_stream_and_their_offsets_are_not_used_again() {
    let topic = stream_of(3, TopicConfig::stream().max_age(Duration::from_millis(1)));
    eventually(|| topic.stats().unwrap().evicted == 3);
    assert!(read(&topic, Position::Earliest).is_empty());
    assert_eq!(topic.producer().publish(Message::null()).unwrap().offset, 3);
}

#[test]
fn a_stream_changed_to_keep_only_unacked_messages_lets_the_rest_go() {
    let topic = stream_of(3, TopicConfig::stream());
    let consumer = topic
        .group("reader", GroupConfig::default())
        .unwrap()
        .consumer()
        .unwrap();
    ack(next(&consumer));
    let mut config = topic.config();
    config.retention = Retention::Acked;
    topic.configure(config).unwrap();
    assert_eq!(read(&topic, Position::Earliest), numbers(1..3));
}
