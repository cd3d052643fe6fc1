//! Topics with many groups, most of which have no consumer. Those are passed over by publishes, and
//! must be none the worse for it.

use std::time::Duration;

use tolva::{Broker, Group, GroupConfig, Message, Overflow, Topic, TopicConfig};

use crate::support::*;

const GROUPS: usize = 30;
const HOUR: Duration = Duration::from_secs(3600);

fn topic_with_groups(broker: &Broker, config: TopicConfig) -> (Topic, Vec<Group>) {
    let topic = broker.topic("events", config).unwrap();
    let group = |index| topic.group(&format!("g{index}"), GroupConfig::default());
    let groups = (0..GROUPS).map(|index| group(index).unwrap()).collect();
    (topic, groups)
}

fn publish_each(topic: &Topic, count: usize) {
    for message in numbered(count) {
        topic.producer().publish(message).unwrap();
    }
}

fn sorted(mut texts: Vec<String>) -> Vec<String> {
    texts.sort_by_key(|text| text.parse::<usize>().unwrap());
    texts
}

#[test]
fn a_message_stays_until_the_last_idle_group_has_acked_it() {
    for partitions in [1, 3] {
        let data = Data::new();
        let broker = data.open();
        let config = TopicConfig::default().partitions(partitions);
        let (topic, groups) = topic_with_groups(&broker, config.clone());
        publish_each(&topic, 100);
        for group in &groups[..GROUPS / 2] {
            assert_eq!(sorted(drain(&group.consumer().unwrap())), numbers(0..100));
        }

        let (topic, groups) = topic_with_groups(&data.restart(broker), config);
        for group in &groups[GROUPS / 2..] {
            assert_eq!(topic.stats().unwrap().messages, 100);
            assert_eq!(sorted(drain(&group.consumer().unwrap())), numbers(0..100));
        }
        assert_eq!(topic.stats().unwrap().messages, 0);
    }
}

#[test]
fn a_consumer_that_waits_on_an_idle_group_gets_the_next_message() {
    for partitions in [1, 3] {
        let config = TopicConfig::default().partitions(partitions);
        let (topic, groups) = topic_with_groups(&broker(), config);
        // These make every group idle, with nothing to deliver.
        publish(&topic.producer(), numbered(9).map(|it| it.delay(HOUR)));
        std::thread::scope(|scope| {
            for group in &groups {
                scope.spawn(|| assert_eq!(text(&next(&group.consumer().unwrap())), "due"));
            }
            topic.producer().publish(Message::new("due")).unwrap();
        });
    }
}

#[test]
fn idle_groups_count_what_was_dropped_and_keep_the_rest() {
    let config = TopicConfig::default()
        .max_messages(10)
        .overflow(Overflow::DropOldest);
    let (topic, groups) = topic_with_groups(&broker(), config);
    publish_each(&topic, 100);
    for group in &groups {
        let stats = group.stats().unwrap();
        assert_eq!((stats.dropped, stats.lag), (90, 10));
        assert_eq!(drain(&group.consumer().unwrap()), numbers(90..100));
    }
}
