//! Schemas on a real broker. What fits what, and what may follow what, is tested beside the
//! checkers.

use futures_util::future::join_all;
use tempfile::TempDir;
use tolva::{
    Binding, Broker, CheckBack, Compatibility, ErrorKind, ExchangeConfig, ExchangeKind, Message,
    QueueConfig, Schema, Selection, Topic, Transaction,
};

use crate::support::{
    Data, ack, assert_fails, broker, builder, dead_letters, drain, fail, jobs, jobs_in, next,
};

const GOOD: &str = r#"{"id": 1}"#;

fn requiring(name: &str) -> Schema {
    Schema::json_schema(format!(r#"{{"type": "object", "required": ["{name}"]}}"#))
}

fn regardless(name: &str) -> Schema {
    requiring(name).compatibility(Compatibility::None)
}

fn numbers(topic: &Topic) -> Vec<u32> {
    topic.schemas().iter().map(|it| it.version).collect()
}

#[test]
fn body_that_fits_is_stamped_and_any_other_is_refused() {
    let (queue, producer, consumer) = jobs(QueueConfig::default());
    producer.publish(Message::new("before")).unwrap();
    assert_eq!(queue.topic().add_schema(requiring("id")), Ok(1));

    let misfit =
        "the body does not match schema version 1 of \"jobs\": at /id: this property is required";
    assert_fails(
        producer.send(Message::new("{}")),
        ErrorKind::Invalid,
        misfit,
    );
    assert_fails(
        producer.try_publish(Message::new("{}")),
        ErrorKind::Invalid,
        misfit,
    );
    assert_fails(
        producer.check(&Message::new("{}")),
        ErrorKind::Invalid,
        misfit,
    );
    for bodiless in [Message::null(), Message::from_body_ref(GOOD)] {
        assert_fails(
            producer.publish(bodiless),
            ErrorKind::Invalid,
            "send the body itself",
        );
    }
    let message = Message::new(GOOD).ordering_key("k").header("h", 1);
    producer.publish(&message).unwrap();
    let before = next(&consumer);
    let after = next(&consumer);
    assert_eq!(
        (
            before.schema_version(),
            after.schema_version(),
            after.to_message()
        ),
        (None, Some(1), message)
    );
    assert_eq!(queue.topic().stats().unwrap().published, 2);
}

#[test]
fn producer_may_name_any_version_that_its_body_fits() {
    let (queue, producer, consumer) = jobs(QueueConfig::default());
    let named = |version| producer.publish(Message::new(GOOD).schema_version(version));
    assert_fails(named(1), ErrorKind::Invalid, "it has no schema");
    queue.topic().add_schema(requiring("id")).unwrap();
    queue.topic().add_schema(regardless("name")).unwrap();
    assert_fails(
        producer.publish(Message::new(GOOD)),
        ErrorKind::Invalid,
        "version 2",
    );
    assert_fails(named(2), ErrorKind::Invalid, "at /name");
    assert_fails(named(3), ErrorKind::Invalid, "the newest version is 2");
    named(1).unwrap();
    assert_eq!(next(&consumer).schema_version(), Some(1));
    queue.topic().delete_schema(1).unwrap();
    assert_fails(named(1), ErrorKind::Invalid, "no schema version 1");
}

#[test]
fn versions_count_up_and_are_never_reused() {
    let (queue, producer, _) = jobs(QueueConfig::default());
    let topic = queue.topic();
    assert_eq!(
        [(); 2].map(|()| topic.add_schema(requiring("id")).unwrap()),
        [1, 1]
    );
    assert_fails(
        topic.add_schema(requiring("name")),
        ErrorKind::Conflict,
        "not backward compatible with version 1",
    );
    assert_fails(
        topic.add_schema(Schema::avro("{")),
        ErrorKind::Invalid,
        "cannot be used as Avro",
    );
    assert_fails(
        topic.delete_schema(2),
        ErrorKind::NotFound,
        "no schema version 2",
    );
    assert_eq!(topic.schema(1).unwrap().schema, requiring("id"));

    topic.delete_schemas().unwrap();
    producer.publish(Message::new("anything")).unwrap();
    assert!((2..=65).all(|number| topic.add_schema(regardless(&number.to_string())) == Ok(number)));
    assert_fails(
        topic.add_schema(regardless("id")),
        ErrorKind::TooLarge,
        "limit of 64 schema versions",
    );
    queue.delete().unwrap();
    assert_fails(
        topic.add_schema(regardless("65")),
        ErrorKind::NotFound,
        "deleted",
    );
}

#[tokio::test]
async fn of_two_versions_that_race_the_later_is_compared_with_the_earlier() {
    let (queue, ..) = jobs(QueueConfig::default());
    let added =
        join_all(["a", "b", "c"].map(|name| queue.topic().add_schema_async(requiring(name)))).await;
    let outcomes = Vec::from_iter(
        added
            .into_iter()
            .map(|added| added.map_err(|error| error.kind())),
    );
    assert_eq!(
        outcomes
            .iter()
            .filter(|it| **it == Err(ErrorKind::Conflict))
            .count(),
        2,
        "{outcomes:?}"
    );
    assert_eq!(numbers(queue.topic()), [1]);
}

#[test]
fn moves_and_replays_bypass_schemas() {
    let broker = broker();
    let (queue, producer, consumer) = jobs_in(&broker, QueueConfig::default());
    broker
        .queue("jobs.dlq", QueueConfig::default())
        .unwrap()
        .topic()
        .add_schema(requiring("other"))
        .unwrap();
    queue.topic().add_schema(requiring("id")).unwrap();
    producer.publish(Message::new(GOOD)).unwrap();
    fail(&queue, 1);
    assert_eq!(dead_letters(&queue)[0].schema_version(), Some(1));

    queue.topic().add_schema(regardless("name")).unwrap();
    assert_eq!(queue.replay(Selection::all()), Ok(1));
    assert_eq!(next(&consumer).schema_version(), Some(1));
}

#[test]
fn transactions_and_exchanges_are_checked_too() {
    let broker = broker();
    let (queue, _, consumer) = jobs_in(&broker, QueueConfig::default());
    queue.topic().add_schema(requiring("id")).unwrap();
    let exchange = broker
        .exchange("x", ExchangeConfig::new(ExchangeKind::Fanout))
        .unwrap();
    exchange.bind(Binding::topic("jobs")).unwrap();
    let one = || Transaction::new().publish("jobs", Message::new(GOOD));

    assert_fails(
        broker.transact(one().publish("jobs", Message::new("{}"))),
        ErrorKind::Invalid,
        "at /id",
    );
    assert_fails(
        exchange.publish("", Message::new("{}")),
        ErrorKind::Invalid,
        "at /id",
    );
    assert!(drain(&consumer).is_empty());

    broker.transact(one()).unwrap();
    exchange.publish("", Message::new(GOOD)).unwrap();
    broker.prepare(one().id("t"), CheckBack::default()).unwrap();
    queue.topic().add_schema(regardless("name")).unwrap();
    broker.commit("t").unwrap();
    for delivery in [(); 3].map(|()| next(&consumer)) {
        assert_eq!(delivery.schema_version(), Some(1));
        ack(delivery);
    }
}

#[test]
fn schemas_outlast_restarts_compaction_and_a_restore() {
    let assert_kept = |broker: &Broker| {
        let (queue, producer, consumer) = jobs_in(broker, QueueConfig::default());
        assert_eq!(
            (
                numbers(queue.topic()),
                queue.topic().schema(1).unwrap().schema
            ),
            (vec![1], requiring("id"))
        );
        assert_fails(
            producer.publish(Message::new("{}")),
            ErrorKind::Invalid,
            "at /id",
        );
        let delivery = next(&consumer);
        assert_eq!(delivery.schema_version(), Some(1));
        delivery.release().unwrap().wait().unwrap();
    };
    let data = Data::new();
    let broker = data.open();
    let (queue, producer, _) = jobs_in(&broker, QueueConfig::default());
    queue.topic().add_schema(requiring("id")).unwrap();
    producer.publish(Message::new(GOOD)).unwrap();
    // Together these are more than the catalog's file may grow by.
    for _ in 0..8 {
        let large = queue
            .topic()
            .add_schema(regardless(&"n".repeat(200_000)))
            .unwrap();
        queue.topic().delete_schema(large).unwrap();
    }
    queue.configure(queue.config().max_attempts(9)).unwrap();

    let directory = TempDir::new().unwrap();
    tolva::restore(broker.backup().unwrap(), directory.path(), |_| ()).unwrap();
    let restored = builder()
        .data_dir(directory.path())
        .journal_bytes(256 << 10)
        .open()
        .unwrap();
    for broker in [data.restart(data.restart(broker)), restored] {
        assert_kept(&broker);
        assert_eq!(
            broker
                .open_topic("jobs")
                .unwrap()
                .add_schema(regardless("name")),
            Ok(10)
        );
    }
}
