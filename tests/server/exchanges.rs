//! Exchanges over HTTP and through the native client, also while the server is killed and its
//! catalog is damaged.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use rustix::process::Signal;
use serde_json::{Value, json};
use tolva::client::Client;
use tolva::{
    Binding, ErrorKind, ExchangeConfig, ExchangeKind, HeaderTest, Message, Position, QueueConfig,
    TopicConfig,
};

use crate::support::{Resource, Server, bodies, each, eventually, tolva};

/// An exchange named `x`, and the queue `jobs` bound to it.
fn wired(server: &Server, kind: &str, key: &str, settings: Value) -> (Resource, Resource) {
    let exchange = server.create("/v1/exchanges/x", json!({"type": kind}));
    let jobs = server.queue(settings);
    assert_eq!(
        exchange
            .post("/bindings", json!({"queue": "jobs", "key": key}))
            .ok(),
        json!({"created": true})
    );
    (exchange, jobs)
}

fn codes(reply: &Value) -> Vec<Value> {
    each(&each(&reply["results"], "error").into(), "code")
}

#[test]
fn message_goes_through_an_exchange_and_says_so() {
    let server = Server::start();
    let (exchange, jobs) = wired(&server, "topic", "*.paid", json!({}));
    let reply = exchange.publish(json!({"routingKey": "eu.paid", "body": "m"}));
    let leased = &jobs.lease_all()["messages"][0];
    let copy = json!({"topic": "jobs", "id": leased["id"], "partition": 0, "offset": 0, "duplicate": false});
    assert_eq!(reply, json!({"routed": [copy]}));
    assert_eq!(
        (&leased["exchange"], &leased["routingKey"]),
        (&json!("x"), &json!("eu.paid"))
    );

    assert_eq!(
        exchange
            .post("/route", json!({"routingKey": "us.paid"}))
            .ok(),
        json!({"topics": ["jobs"]})
    );
    exchange
        .post("/messages", json!({"routingKey": "paid", "body": "m"}))
        .fails(422, "unroutable", &["\"paid\""]);
    assert_eq!(jobs.stat("published"), 1);
}

#[test]
fn exchanges_and_bindings_are_listed_changed_and_deleted() {
    let server = Server::start();
    let (exchange, _) = wired(&server, "headers", "", json!({}));
    let binding =
        json!({"exchange": "x", "key": "", "headers": {"a": 1, "b": null}, "match": "any"});
    assert_eq!(
        [(); 2].map(|()| exchange.post("/bindings", &binding).ok()["created"].take()),
        [true, false]
    );
    let described = json!({"name": "x", "type": "headers", "alternate": "y", "hashHeader": null, "autoDelete": false, "labels": {}, "stats": {"bindings": 2}});
    assert_eq!(
        exchange.send("PUT", "", json!({"alternate": "y"})).ok(),
        described
    );
    assert_eq!(
        server.get("/v1/exchanges").ok(),
        json!({"exchanges": [described], "next": null})
    );

    let first = exchange.get("/bindings?limit=1").ok();
    assert_eq!(
        first["bindings"],
        json!([{"topic": "jobs", "key": "", "match": "all"}])
    );
    let second = exchange
        .get(&format!(
            "/bindings?limit=1&after={}",
            first["next"].as_str().unwrap()
        ))
        .ok();
    assert_eq!(second, json!({"bindings": [binding], "next": null}));
    assert_eq!(
        [(); 2].map(|()| exchange.send("DELETE", "/bindings", &binding).ok()["deleted"].take()),
        [true, false]
    );
    exchange.send("DELETE", "", "").ok();
    exchange.post("/messages", json!({"body": "m"})).fails(
        404,
        "notFound",
        &["PUT /v1/exchanges/x"],
    );
}

#[test]
fn mistakes_are_named() {
    let server = Server::start();
    let (exchange, jobs) = wired(&server, "headers", "", json!({}));
    let cases = [
        ("PUT", "", json!({"type": "fanot"}), 400, "fanout"),
        ("PUT", "", json!({"alternat": "y"}), 400, "alternate"),
        (
            "PUT",
            "",
            json!({"type": "topic"}),
            409,
            "cannot be changed",
        ),
        (
            "POST",
            "/bindings",
            json!({"key": "k"}),
            400,
            "exactly one of",
        ),
        (
            "POST",
            "/bindings",
            json!({"queue": "jobs", "exchange": "x"}),
            400,
            "exactly one of",
        ),
        (
            "POST",
            "/bindings",
            json!({"queue": "nope"}),
            404,
            "create it before binding",
        ),
        (
            "POST",
            "/bindings",
            json!({"queue": "jobs", "headers": {"a": 1.5}}),
            400,
            "a whole number",
        ),
        (
            "POST",
            "/bindings",
            json!({"queue": "jobs", "headers": {"a": "v".repeat(5000)}}),
            413,
            "4 KiB",
        ),
        ("GET", "/bindings?after=x", json!({}), 400, "not a cursor"),
        (
            "POST",
            "/messages",
            json!({"routingKey": "k".repeat(256), "body": ""}),
            413,
            "routing key",
        ),
        (
            "POST",
            "/messages",
            json!({"messages": [{"body": ""}, {"body": "", "partition": 1}]}),
            400,
            "messages[1]",
        ),
    ];
    for (method, route, body, status, words) in cases {
        let reply = exchange.send(method, route, body);
        assert!(
            reply.status == status && reply.json.to_string().contains(words),
            "{reply:?}"
        );
    }
    jobs.post("/messages", json!({"routingKey": "k", "body": ""}))
        .fails(400, "invalid", &["/v1/exchanges"]);
    assert_eq!((jobs.stat("published"), exchange.stat("bindings")), (0, 1));
}

#[test]
fn batch_goes_on_past_an_unroutable_message_and_stops_at_a_full_queue() {
    let server = Server::start();
    let (exchange, jobs) = wired(&server, "direct", "j", json!({"maxMessages": 1}));
    let other = server.create("/v1/queues/other", json!({}));
    exchange
        .post("/bindings", json!({"queue": "other", "key": "o"}))
        .ok();
    let messages = ["lost", "j", "j", "o"].map(|key| json!({"routingKey": key, "body": key}));
    let reply = exchange.publish(json!({"messages": messages, "waitMs": 20}));
    assert_eq!(
        codes(&reply),
        [
            json!("unroutable"),
            Value::Null,
            json!("full"),
            json!("full")
        ]
    );
    assert_eq!(
        (bodies(&jobs.lease_all()), other.stat("published")),
        (vec![json!("j")], 0)
    );
    exchange
        .post(
            "/messages",
            json!({"routingKey": "j", "body": "", "waitMs": 0}),
        )
        .fails(429, "full", &["\"jobs\""]);
}

#[test]
fn client_binds_and_publishes() {
    let mut server = Server::start();
    let client = server.native().namespace("own").connect().unwrap();
    let jobs = client
        .queue("jobs", QueueConfig::default().partitions(2).max_messages(3))
        .unwrap();
    let exchange = client
        .exchange("a/b", ExchangeConfig::new(ExchangeKind::Headers))
        .unwrap();
    let binding = Binding::topic("jobs")
        .header("n", 1)
        .header("trace", HeaderTest::Present);
    assert_eq!(
        (
            exchange.bind(binding.clone()),
            exchange.bindings(None, usize::MAX)
        ),
        (Ok(true), Ok(vec![binding.clone()]))
    );
    assert_eq!(
        client.exchanges("", 10).unwrap()[0].config().unwrap().kind,
        ExchangeKind::Headers
    );
    assert_eq!(server.get("/v1/exchanges").ok()["exchanges"], json!([]));

    let fitting = || {
        Message::new(vec![7; 200_000])
            .header("n", 1)
            .header("trace", "t")
            .partition(1)
    };
    let copies = exchange.publish("key", fitting()).unwrap();
    let delivery = jobs.consumer().unwrap().recv().unwrap();
    assert_eq!(
        (delivery.id(), delivery.partition(), delivery.body().len()),
        (copies[0].published.id, 1, 200_000)
    );
    assert_eq!(
        (delivery.exchange(), delivery.routing_key()),
        (Some("a/b"), Some("key"))
    );

    let results = exchange
        .publish_batch(&[("", fitting()), ("", Message::null()), ("", fitting())])
        .unwrap();
    let kinds = Vec::from_iter(
        results
            .into_iter()
            .map(|result| result.err().map(|error| error.kind())),
    );
    assert_eq!(kinds, [None, Some(ErrorKind::Unroutable), None]);
    assert_eq!(
        exchange.try_publish("", fitting()).unwrap_err().kind(),
        ErrorKind::Full
    );
    assert_eq!(
        (exchange.unbind(binding), exchange.delete()),
        (Ok(true), Ok(()))
    );
    assert_eq!(
        exchange.publish("", fitting()).unwrap_err().kind(),
        ErrorKind::NotFound
    );
}

#[test]
fn kills_lose_no_binding_and_a_resend_stores_each_copy_once() {
    let mut server = Server::start_with(&["--unix", "t.sock"]);
    let client = Client::connect(&format!(
        "unix:{}",
        server.data_dir().with_file_name("t.sock").display()
    ))
    .unwrap();
    let exchange = client
        .exchange("x", ExchangeConfig::new(ExchangeKind::Fanout))
        .unwrap();
    let topics = ["a", "b", "c"].map(|name| client.topic(name, TopicConfig::stream()).unwrap());
    topics
        .iter()
        .for_each(|topic| assert!(exchange.bind(Binding::topic(topic.name())).unwrap()));
    let confirmed = AtomicUsize::new(0);
    let is_over = AtomicBool::new(false);

    std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in (0..900)
                .take_while(|_| !is_over.load(SeqCst))
                .map(|number| number.to_string())
            {
                assert_eq!(
                    exchange
                        .publish("", Message::new(&number).dedupe_key(&number))
                        .unwrap()
                        .len(),
                    3
                );
                confirmed.fetch_add(1, SeqCst);
            }
        });
        for round in 1..=3 {
            eventually("more confirms", || {
                (confirmed.load(SeqCst) >= 20 * round).then_some(())
            });
            let binding = json!({"topic": "a", "key": round.to_string()});
            server
                .send("POST", "/v1/exchanges/x/bindings", binding)
                .ok();
            server.crash_and_restart();
        }
        is_over.store(true, SeqCst);
    });
    assert_eq!(server.get("/v1/exchanges/x").ok()["stats"]["bindings"], 6);
    let expected =
        Vec::from_iter((0..confirmed.into_inner()).map(|number| number.to_string().into_bytes()));
    for topic in topics {
        let stored = topic.read(0, Position::Earliest, 1000).unwrap().messages;
        assert_eq!(
            Vec::from_iter(stored.iter().map(|message| message.body())),
            expected
        );
    }
}

#[test]
fn publish_with_no_dedupe_key_is_left_in_doubt_and_not_sent_again() {
    let mut server = Server::start();
    let (_, jobs) = wired(&server, "fanout", "", json!({"maxMessages": 1}));
    jobs.publish_all(&["filler"]);
    let exchange = server
        .native()
        .connect()
        .unwrap()
        .open_exchange("x")
        .unwrap();
    std::thread::scope(|scope| {
        let publishing = scope.spawn(|| exchange.publish("", Message::new("m")));
        jobs.await_stat("blockedProducers", 1);
        server.process.signal(Signal::KILL);
        let error = publishing.join().unwrap().unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unreachable && error.to_string().contains("may not have"),
            "{error:?}"
        );
    });
}

#[test]
fn repair_keeps_bindings_but_those_to_a_name_that_is_lost() {
    let mut server = Server::start();
    let (exchange, _) = wired(&server, "fanout", "", json!({}));
    server.create("/v1/queues/unlucky", json!({}));
    exchange.post("/bindings", json!({"queue": "unlucky"})).ok();
    server.process.signal(Signal::TERM);
    server.process.exit_code();
    let catalog = server.data_dir().join("catalog");
    let home = server.data_dir().with_file_name("");
    tolva(&home, &["check"]).exits(0, &[]);

    let mut bytes = std::fs::read(&catalog).unwrap();
    let at = bytes
        .windows(7)
        .position(|window| window == b"unlucky")
        .unwrap();
    bytes[at] ^= 1;
    std::fs::write(catalog, bytes).unwrap();
    tolva(&home, &["check"]).exits(3, &["bindings may also be lost"]);
    tolva(&home, &["repair"]).exits(0, &[]);
    server.restart();
    assert_eq!(
        each(&exchange.get("/bindings").ok()["bindings"], "topic"),
        ["jobs"]
    );
}
