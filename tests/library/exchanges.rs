//! Exchanges on a real broker. What matches what is tested beside the router.

use std::time::Duration;

use tempfile::TempDir;
use tolva::ExchangeKind::{Direct, Fanout, Headers, Topic};
use tolva::{
    Binding, Broker, Cursor, ErrorKind, Exchange, ExchangeConfig, ExchangeKind, HeaderTest,
    Message, Overflow, QueueConfig, Routed, Selection,
};

use crate::support::{
    Data, MOMENT, PATIENCE, ack, assert_fails, broker, builder, dead_letters, drain, eventually,
    fail, jobs_in, next, texts,
};

/// An exchange named `x`, with a queue for each name and key.
fn wired(broker: &Broker, kind: ExchangeKind, bindings: &[(&str, &str)]) -> Exchange {
    let exchange = broker.exchange("x", ExchangeConfig::new(kind)).unwrap();
    for (queue, key) in bindings {
        broker.queue(queue, QueueConfig::default()).unwrap();
        exchange.bind(Binding::topic(*queue).key(*key)).unwrap();
    }
    exchange
}

fn held(broker: &Broker, queue: &str) -> Vec<String> {
    texts(
        &broker
            .open_queue(queue)
            .unwrap()
            .peek(Cursor::default(), 100)
            .unwrap()
            .messages,
    )
}

fn topics(copies: &[Routed]) -> Vec<&str> {
    copies.iter().map(|copy| copy.topic.as_str()).collect()
}

fn wiring(broker: &Broker) -> Vec<(String, ExchangeConfig, Vec<Binding>)> {
    let described = |it: &Exchange| {
        (
            it.name().to_owned(),
            it.config().unwrap(),
            it.bindings(None, 10_000).unwrap(),
        )
    };
    broker.exchanges("", 100).iter().map(described).collect()
}

#[test]
fn message_reaches_each_matching_queue_once() {
    let broker = broker();
    let exchange = wired(
        &broker,
        Topic,
        &[
            ("all", "#"),
            ("all", "eu.*"),
            ("eu", "eu.#"),
            ("us", "us.#"),
        ],
    );
    let copies = exchange.publish("eu.paid", Message::new("first")).unwrap();
    assert_eq!(topics(&copies), ["all", "eu"]);
    assert_eq!(
        next(&broker.open_queue("eu").unwrap().consumer().unwrap()).id(),
        copies[1].published.id
    );

    assert_eq!(exchange.route("us", &Message::null()).unwrap().len(), 2);
    assert_eq!(
        (held(&broker, "all"), held(&broker, "us")),
        (vec!["first".to_owned()], vec![])
    );
}

#[test]
fn exchange_and_routing_key_stay_with_a_message_through_dead_lettering_and_replay() {
    let broker = broker();
    let (jobs, producer, consumer) = jobs_in(&broker, QueueConfig::default());
    wired(&broker, Fanout, &[("jobs", "")]);
    let front = broker
        .exchange("front", ExchangeConfig::new(Fanout))
        .unwrap();
    front.bind(Binding::exchange("x")).unwrap();
    front.publish("a.b", Message::new("m")).unwrap();
    fail(&jobs, 1);
    assert_eq!(dead_letters(&jobs)[0].routing_key(), Some("a.b"));
    jobs.replay(Selection::all()).unwrap();
    let replayed = next(&consumer);
    assert_eq!(
        (replayed.exchange(), replayed.routing_key()),
        (Some("front"), Some("a.b"))
    );

    producer.publish(replayed.to_message()).unwrap();
    assert_eq!(next(&consumer).exchange(), None);
}

#[test]
fn unroutable_message_is_an_error_until_an_alternate_takes_it() {
    let broker = broker();
    let spare = wired(&broker, Fanout, &[("rest", "")]);
    let main = broker
        .exchange("main", ExchangeConfig::new(Direct))
        .unwrap();
    assert_fails(
        main.publish("lost", Message::new("m")),
        ErrorKind::Unroutable,
        "routing key is \"lost\"",
    );
    main.configure(ExchangeConfig::new(Direct).alternate("x"))
        .unwrap();
    assert_eq!(
        topics(&main.publish("lost", Message::new("m")).unwrap()),
        ["rest"]
    );
    spare.delete().unwrap();
    assert_fails(
        main.publish("lost", Message::new("m")),
        ErrorKind::Unroutable,
        "alternate",
    );
}

#[test]
fn full_queue_fails_its_own_copy_and_a_dedupe_key_makes_the_retry_harmless() {
    for overflow in [Overflow::Reject, Overflow::Block] {
        let broker = broker();
        let (_, _, consumer) = jobs_in(
            &broker,
            QueueConfig::default().max_messages(1).overflow(overflow),
        );
        let exchange = wired(&broker, Fanout, &[("jobs", ""), ("roomy", "")]);
        exchange.publish("", Message::new("first")).unwrap();
        let second = || Message::new("second").dedupe_key("2");
        assert_fails(
            exchange.try_publish("", second()),
            ErrorKind::Full,
            "1 of the 2 target topics stored the message",
        );
        assert_fails(
            exchange.send_timeout("", second(), MOMENT).unwrap().wait(),
            ErrorKind::Full,
            "\"jobs\" is full",
        );

        ack(next(&consumer));
        let copies = exchange
            .publish_timeout("", second(), Duration::MAX)
            .unwrap();
        assert_eq!(
            Vec::from_iter(copies.iter().map(|copy| copy.published.duplicate)),
            [false, true]
        );
        assert_eq!(held(&broker, "roomy"), ["first", "second"]);
    }
}

#[test]
fn blocked_copy_holds_up_no_other_and_ends_when_its_queue_has_room_or_goes() {
    let broker = broker();
    let (jobs, producer, consumer) = jobs_in(&broker, QueueConfig::default().max_messages(1));
    let exchange = wired(&broker, Fanout, &[("jobs", ""), ("roomy", "")]);
    let roomy = broker.open_queue("roomy").unwrap().consumer().unwrap();
    producer.publish(Message::new("filler")).unwrap();
    let publish_until = |unblock: &dyn Fn()| {
        std::thread::scope(|scope| {
            let publishing =
                scope.spawn(|| exchange.publish_timeout("", Message::new("m"), PATIENCE));
            ack(next(&roomy));
            unblock();
            publishing.join().unwrap().unwrap()
        })
    };
    assert_eq!(
        topics(&publish_until(&|| ack(next(&consumer)))),
        ["jobs", "roomy"]
    );
    assert_eq!(
        topics(&publish_until(&|| jobs.delete().unwrap())),
        ["roomy"]
    );
}

#[test]
fn mistakes_are_named_and_change_nothing() {
    let broker = broker();
    broker
        .queue("small", QueueConfig::default().max_bytes(50))
        .unwrap();
    let exchange = wired(&broker, Direct, &[("large", ""), ("small", "")]);
    let before = wiring(&broker);
    let long = "k".repeat(256);
    assert_fails(
        exchange.publish("", Message::new([0; 99])),
        ErrorKind::TooLarge,
        "for \"small\"",
    );
    assert_fails(
        exchange.publish(&long, Message::null()),
        ErrorKind::TooLarge,
        "routing key",
    );
    assert_fails(
        exchange.bind(Binding::topic("large").key(long)),
        ErrorKind::TooLarge,
        "255 bytes",
    );
    assert_fails(
        exchange.bind(Binding::topic("x")),
        ErrorKind::NotFound,
        "no topic or queue named \"x\"",
    );
    assert_fails(
        exchange.bind(Binding::exchange("large")),
        ErrorKind::NotFound,
        "no exchange named",
    );
    assert_fails(
        exchange.bind(Binding::topic("large").header("h", 1)),
        ErrorKind::Invalid,
        "by headers",
    );
    assert_fails(
        exchange.configure(ExchangeConfig::new(Topic)),
        ErrorKind::Conflict,
        "type \"direct\"",
    );
    assert_fails(
        broker.exchange("", ExchangeConfig::default()),
        ErrorKind::Invalid,
        "name is empty",
    );
    assert_fails(
        broker.namespace("other").unwrap().open_exchange("x"),
        ErrorKind::NotFound,
        "no exchange named",
    );
    assert_eq!((wiring(&broker), held(&broker, "large")), (before, vec![]));

    exchange.delete().unwrap();
    assert_fails(
        exchange.publish("", Message::null()),
        ErrorKind::NotFound,
        "no exchange named",
    );
    assert_fails(
        exchange.configure(ExchangeConfig::default()),
        ErrorKind::NotFound,
        "no exchange named",
    );
}

#[test]
fn bindings_go_with_their_target_and_do_not_come_back_with_its_name() {
    let data = Data::new();
    let broker = data.open();
    let exchange = wired(
        &broker,
        Direct,
        &[("gone", "a"), ("gone", "b"), ("kept", "a")],
    );
    let inner = broker.exchange("inner", ExchangeConfig::default()).unwrap();
    exchange.bind(Binding::exchange("inner")).unwrap();
    inner.bind(Binding::topic("kept")).unwrap();
    inner.delete().unwrap();
    broker.open_queue("gone").unwrap().delete().unwrap();
    broker.queue("gone", QueueConfig::default()).unwrap();
    broker.exchange("inner", ExchangeConfig::default()).unwrap();

    let left = wiring(&broker);
    assert_eq!(
        (&left[0].2, &left[1].2),
        (&vec![], &vec![Binding::topic("kept").key("a")])
    );
    assert_eq!(wiring(&data.restart(broker)), left);
}

#[test]
fn wiring_of_each_name_space_survives_restarts_and_a_restore() {
    let data = Data::new();
    let broker = data.open();
    wired(&broker, Topic, &[("jobs", "a.#")])
        .publish("a.b", Message::new("m"))
        .unwrap();
    let other = wired(
        &broker.namespace("other").unwrap(),
        Headers,
        &[("jobs", "")],
    );
    let binding = Binding::exchange("x")
        .header("a", 1)
        .header("b", "1")
        .header("c", HeaderTest::Present)
        .match_any();
    assert_eq!(
        [other.bind(binding.clone()), other.bind(binding)],
        [Ok(true), Ok(false)]
    );
    assert_eq!(
        [(); 2].map(|()| other.unbind(Binding::topic("jobs"))),
        [Ok(true), Ok(false)]
    );
    other
        .configure(ExchangeConfig::new(Headers).alternate("spare"))
        .unwrap();
    let both = |broker: &Broker| [wiring(broker), wiring(&broker.namespace("other").unwrap())];
    let before = both(&broker);
    let elsewhere = TempDir::new().unwrap();
    tolva::restore(broker.backup().unwrap(), elsewhere.path(), drop).unwrap();

    let restored = builder()
        .data_dir(elsewhere.path())
        .journal_bytes(256 << 10)
        .open()
        .unwrap();
    for broker in [restored, data.restart(data.restart(broker))] {
        assert_eq!(both(&broker), before);
        broker
            .open_exchange("x")
            .unwrap()
            .publish("a", Message::new("n"))
            .unwrap();
        let consumer = broker.open_queue("jobs").unwrap().consumer().unwrap();
        let first = next(&consumer);
        assert_eq!(
            (first.routing_key(), drain(&consumer)),
            (Some("a.b"), vec!["n".to_owned()])
        );
    }
}

#[tokio::test]
async fn compaction_of_the_catalog_keeps_the_bindings_that_are_left() {
    let data = Data::new();
    let broker = data.open();
    let exchange = wired(&broker, Headers, &[("jobs", "")]);
    let bulky = |number: u32| {
        Binding::topic("jobs")
            .header("n", number)
            .header("bulk", "b".repeat(4000))
    };
    exchange.bind_async(bulky(0)).await.unwrap();
    // One at a time, so that what is live at a compaction, and so when the next is due, does not
    // hang on batching.
    for number in 1..200 {
        assert_eq!(exchange.bind_async(bulky(number)).await, Ok(true));
        assert_eq!(exchange.unbind_async(bulky(number)).await, Ok(true));
    }
    exchange.bind_async(bulky(7)).await.unwrap();
    assert!(data.catalog_bytes() < 1 << 20);

    let confirm = exchange.send_async("", Message::null()).await.unwrap();
    assert_eq!(topics(&confirm.await.unwrap()), ["jobs"]);
    let exchange = data.restart(broker).open_exchange("x").unwrap();
    assert_eq!(
        exchange
            .bindings(Some(&Binding::topic("jobs")), 10)
            .unwrap(),
        [bulky(0), bulky(7)]
    );
}

#[test]
fn catalog_that_cannot_be_rewritten_goes_on_growing_and_is_rewritten_later() {
    let data = Data::new();
    let broker = data.open();
    let exchange = wired(&broker, Headers, &[("jobs", "")]);
    let bulky = Binding::topic("jobs").header("bulk", "b".repeat(4000));
    let bind_and_unbind = || {
        assert_eq!(exchange.bind(bulky.clone()), Ok(true));
        assert_eq!(exchange.unbind(bulky.clone()), Ok(true));
    };
    let obstacle = data.path().join("catalog.new");
    std::fs::create_dir(&obstacle).unwrap();
    (0..200).for_each(|_| bind_and_unbind());
    assert!(data.catalog_bytes() > 1 << 20);

    std::fs::remove_dir(&obstacle).unwrap();
    bind_and_unbind();
    eventually(|| data.catalog_bytes() < 1 << 20);
    data.restart(broker).open_exchange("x").unwrap();
}

#[test]
fn exchanges_that_delete_themselves_go_in_a_chain_and_stay_gone() {
    let data = Data::new();
    let broker = data.open();
    let queue = broker.queue("q", QueueConfig::default()).unwrap();
    let brief = |name| {
        broker
            .exchange(name, ExchangeConfig::new(Fanout).auto_delete(true))
            .unwrap()
    };
    brief("near").bind(Binding::topic("q")).unwrap();
    brief("far").bind(Binding::exchange("near")).unwrap();
    assert!(!brief("unused").unbind(Binding::topic("q")).unwrap());
    queue.delete().unwrap();
    let names = |broker: &Broker| {
        Vec::from_iter(
            broker
                .exchanges("", 9)
                .iter()
                .map(|it| it.name().to_owned()),
        )
    };
    assert_eq!(names(&broker), ["unused"]);
    broker.close().unwrap();
    assert_eq!(names(&data.open()), ["unused"]);
}

#[test]
fn fanouts_beyond_their_share_of_the_journal_store_every_copy_in_order() {
    let data = Data::new();
    let broker = data.open();
    let names = Vec::from_iter((0..60).map(|index| format!("q{index}")));
    let bindings = Vec::from_iter(names.iter().map(|name| (name.as_str(), "")));
    let exchange = wired(&broker, Fanout, &bindings);
    let quiet = broker.queue("quiet", QueueConfig::default()).unwrap();
    // A thread is a publisher, and one with little traffic makes the shares of the others small.
    let publish_quietly = || {
        let publish = || quiet.producer().publish(Message::new("ping")).unwrap();
        std::thread::scope(|scope| scope.spawn(publish).join().unwrap());
    };
    let bodies = Vec::from_iter((0..4).map(|index| index.to_string().repeat(64 << 10)));
    let mut confirms = Vec::new();
    for body in &bodies {
        publish_quietly();
        confirms.push(exchange.send("", Message::new(body.clone())).unwrap());
    }
    broker.open_queue("q59").unwrap().delete().unwrap();

    let broker = data.restart(broker);
    for confirm in confirms {
        assert!(confirm.wait().unwrap().len() >= 59);
    }
    for name in &names[..59] {
        assert!(held(&broker, name) == bodies, "{name}");
    }
}
