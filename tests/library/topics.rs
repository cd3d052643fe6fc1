//! Topics, their groups and partitions, and their names.

use std::collections::BTreeSet;

use tolva::{ErrorKind, GroupConfig, Message, QueueConfig, TopicConfig};

use crate::support::*;

#[test]
fn a_new_queue_has_the_documented_settings() {
    let (queue, ..) = jobs(QueueConfig::default());
    let documented = serde_json::json!({
        "partitions": 1, "durability": "memory", "retention": "acked", "maxAgeMs": null, "maxMessages": null,
        "maxBytes": null, "overflow": "block", "tier": "default", "dedupeWindowMs": 300_000, "publishRatePerSec": null,
        "labels": {}, "countsLeased": true,
        "compactionLagMs": 60_000, "maxCompactionLagMs": null, "minDirtyRatio": 0.5, "tombstoneAgeMs": 86_400_000,
        "leaseMs": 30_000, "maxAttempts": 5, "maxRetryAgeMs": null,
        "backoff": {"initialMs": 1000, "factor": 2.0, "maxMs": 600_000, "jitter": 0.2},
        "deadLetter": "jobs.dlq", "deadLetterExpired": false, "delivery": "atLeastOnce", "order": "key",
        "maxInFlight": null, "ratePerSec": null, "paused": false, "start": "earliest",
        "deadLetterExchange": null, "deadLetterDropped": false, "maxPriority": null,
        "tenantMaxInFlight": null, "tenantRatePerSec": null,
    });
    assert_eq!(serde_json::to_value(queue.config()).unwrap(), documented);
}

#[test]
fn declaring_a_queue_again_opens_it_as_it_is() {
    let broker = broker();
    jobs_in(&broker, QueueConfig::default().max_attempts(2))
        .1
        .publish(Message::new("kept"))
        .unwrap();
    let (queue, _, consumer) = jobs_in(&broker, QueueConfig::default().max_attempts(9));
    assert_eq!(
        (queue.config().group.max_attempts, drain(&consumer)),
        (Some(2), vec!["kept".to_owned()])
    );
}

#[test]
fn every_group_gets_every_message_which_is_kept_until_the_last_has_settled_it() {
    let topic = broker().topic("events", TopicConfig::default()).unwrap();
    publish(&topic.producer(), numbered(3));
    let groups = ["billing", "mail"].map(|name| topic.group(name, GroupConfig::default()).unwrap());
    for (group, left) in groups.iter().zip([3, 0]) {
        assert_eq!(drain(&group.consumer().unwrap()), numbers(0..3));
        assert_eq!(topic.stats().unwrap().messages, left);
    }
}

#[test]
fn purging_or_deleting_one_group_leaves_the_others_their_messages() {
    let topic = broker().topic("events", TopicConfig::default()).unwrap();
    let [kept, purged, deleted] =
        ["kept", "purged", "deleted"].map(|it| topic.group(it, GroupConfig::default()).unwrap());
    publish(&topic.producer(), numbered(3));
    let orphan = deleted.consumer().unwrap();
    assert_eq!((purged.purge(), deleted.delete()), (Ok(3), Ok(())));
    assert_fails(orphan.recv(), ErrorKind::NotFound, "deleted");
    assert_eq!(drain(&kept.consumer().unwrap()), numbers(0..3));
    assert_eq!(topic.stats().unwrap().messages, 0);
}

#[test]
fn a_key_keeps_to_one_partition_and_keyless_messages_use_them_all() {
    let (_, producer, _) = jobs(QueueConfig::default().partitions(4));
    let partitions_of = |message: Message| {
        BTreeSet::from_iter((0..8).map(|_| producer.publish(&message).unwrap().partition))
    };
    assert_eq!(
        partitions_of(Message::null().ordering_key("user-7")).len(),
        1
    );
    assert_eq!(partitions_of(Message::null()).len(), 4);
    assert_eq!(
        partitions_of(Message::null().ordering_key("user-7").partition(3)),
        [3].into()
    );
}

#[test]
fn names_are_listed_in_order_and_never_meet_across_name_spaces() {
    let broker = broker();
    for name in ["c", "a", "b/../ü"] {
        broker.queue(name, QueueConfig::default()).unwrap();
    }
    broker.topic("bb", TopicConfig::stream()).unwrap();
    assert_eq!(
        Vec::from_iter(
            broker
                .queues("a", 5)
                .iter()
                .map(|queue| queue.name().to_owned())
        ),
        ["b/../ü", "c"]
    );
    assert_fails(broker.open_queue("bb"), ErrorKind::Conflict, "not a queue");
    assert_fails(
        broker.namespace("other").unwrap().open_queue("a"),
        ErrorKind::NotFound,
        "no queue",
    );
}

#[test]
fn name_space_is_checked_as_any_other_name() {
    assert_eq!(
        broker().namespace("\0").err().map(|error| error.kind()),
        Some(ErrorKind::Invalid)
    );
}

#[test]
fn slash_is_the_default_namespace() {
    let broker = broker();
    publish(
        &jobs_in(&broker.namespace("/").unwrap(), QueueConfig::default()).1,
        numbered(1),
    );
    assert_eq!(
        drain(&broker.open_queue("jobs").unwrap().consumer().unwrap()),
        ["0"]
    );
}
