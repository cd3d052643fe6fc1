//! Streams that keep the latest message of each key.

use std::time::Duration;

use tolva::{ErrorKind, GroupConfig, Message, Position, Topic, TopicConfig};

use crate::support::{Data, HOUR, ack, broker, eventually, next, publish};

fn at_once() -> TopicConfig {
    TopicConfig::compacted().compaction_lag(Duration::ZERO)
}

/// `a=1` is a message with the key `a`, and `a=` a tombstone. `=1` has no key.
fn write(topic: &Topic, entries: &str) {
    let message = |entry: &str| match entry.split_once('=').unwrap() {
        ("", value) => Message::new(value),
        (key, "") => Message::null().ordering_key(key),
        (key, value) => Message::new(value).ordering_key(key),
    };
    publish(&topic.producer(), entries.split(' ').map(message));
}

fn contents(topic: &Topic) -> String {
    let page = topic.read(0, Position::Earliest, 1000).unwrap();
    let entries = page.messages.iter().map(|it| {
        let key = String::from_utf8_lossy(it.ordering_key().unwrap_or_default());
        format!("{key}={}", String::from_utf8_lossy(it.body()))
    });
    Vec::from_iter(entries).join(" ")
}

#[track_caller]
fn await_contents(topic: &Topic, expected: &str) {
    eventually(|| contents(topic) == expected);
}

#[test]
fn latest_message_of_each_key_stays_and_so_does_one_with_no_key() {
    let topic = broker().topic("t", at_once()).unwrap();
    write(&topic, "a=1 b=1 =1 a=2 c=1 =2 b= a=3");
    await_contents(&topic, "=1 c=1 =2 b= a=3");
    write(&topic, "c=2");
    await_contents(&topic, "=1 =2 b= a=3 c=2");
}

#[test]
fn tombstone_goes_after_the_values_that_it_deletes() {
    let topic = broker()
        .topic("t", at_once().tombstone_age(Duration::from_millis(50)))
        .unwrap();
    write(&topic, "a=1 b=1 a=");
    await_contents(&topic, "b=1");
}

#[test]
fn message_stays_until_every_group_has_settled_it_and_holds_its_tombstone_back() {
    let topic = broker()
        .topic("t", at_once().tombstone_age(Duration::ZERO))
        .unwrap();
    let consumer = topic
        .group("g", GroupConfig::default().lease(HOUR))
        .unwrap()
        .consumer()
        .unwrap();
    write(&topic, "a=1");
    let held = next(&consumer);
    write(&topic, "b=1 b=2 a=");
    (0..2).for_each(|_| ack(next(&consumer)));
    await_contents(&topic, "a=1 b=2 a=");
    ack(held);
    await_contents(&topic, "b=2 a=");
    ack(next(&consumer));
    await_contents(&topic, "b=2");
}

#[test]
fn young_message_stays_until_the_lag_is_lowered() {
    let broker = broker();
    let patient = broker
        .topic("patient", at_once().compaction_lag(HOUR))
        .unwrap();
    let other = broker.topic("other", at_once()).unwrap();
    for topic in [&patient, &other] {
        write(topic, "a=1 a=2");
    }
    await_contents(&other, "a=2");
    assert_eq!(contents(&patient), "a=1 a=2");
    patient.configure(at_once()).unwrap();
    await_contents(&patient, "a=2");
}

#[test]
fn compaction_works_beside_a_capacity() {
    let topic = broker().topic("t", at_once().max_messages(3)).unwrap();
    write(&topic, "a=1 b=1 c=1 c=2");
    await_contents(&topic, "b=1 c=2");
}

#[test]
fn more_keys_than_fit_in_memory_are_compacted_and_the_disk_comes_back() {
    const KEYS: u64 = 60_000;
    let data = Data::new();
    let open = || data.builder().memory_bytes(4 << 20).open().unwrap();
    let broker = open();
    let topic = broker.topic("t", TopicConfig::stream()).unwrap();
    let message =
        |number: u64| Message::new(number.to_string()).ordering_key((number % KEYS).to_le_bytes());
    publish(&topic.producer(), (0..6 * KEYS).map(message));
    let disk_bytes = || -> u64 {
        let sizes = data
            .segments()
            .into_iter()
            .filter_map(|it| it.metadata().ok());
        sizes.map(|it| it.len()).sum()
    };
    let before = disk_bytes();
    topic.configure(at_once()).unwrap();
    eventually(|| topic.stats().unwrap().messages == KEYS);
    eventually(|| disk_bytes() < before / 3);

    broker.close().unwrap();
    let topic = open().open_topic("t").unwrap();
    let first = topic
        .read(0, Position::Earliest, 1)
        .unwrap()
        .messages
        .remove(0);
    assert_eq!(
        (first.offset(), topic.stats().unwrap().messages),
        (5 * KEYS, KEYS)
    );
}

#[test]
fn stream_takes_a_message_over_its_size_and_keeps_it_until_the_next() {
    let topic = broker()
        .topic("t", TopicConfig::stream().max_bytes(10))
        .unwrap();
    write(&topic, "a=1 b=more-than-ten-bytes");
    await_contents(&topic, "b=more-than-ten-bytes");
    write(&topic, "c=1");
    await_contents(&topic, "c=1");
}

#[test]
fn message_with_a_key_cannot_have_a_time_to_live() {
    let topic = broker().topic("t", at_once()).unwrap();
    write(&topic, "a=1");
    let expiring = Message::new("2").ttl(HOUR);
    let refusal = topic.producer().publish(expiring.clone().ordering_key("a"));
    assert_eq!(refusal.unwrap_err().kind(), ErrorKind::Invalid);
    topic.producer().publish(expiring).unwrap();
    assert_eq!(contents(&topic), "a=1 =2");
}
