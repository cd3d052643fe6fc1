//! Transactions through HTTP, the client and the command line, and through `kill -9`.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use tolva::client::Client;
use tolva::{
    CheckBack, ErrorKind, LeaseOptions, Message, Position, QueueConfig, TopicConfig, Transaction,
};

use crate::support::{Server, bodies, each, eventually, tolva};

#[test]
fn http_runs_a_transaction_once_and_refuses_a_settled_receipt() {
    let server = Server::start();
    let input = server.create("/v1/queues/in", json!({}));
    let output = server.create("/v1/queues/out", json!({}));
    input.publish_all(&["order"]);
    let acks =
        json!([{"queue": "in", "receipts": each(&input.lease_all()["messages"], "receipt")}]);
    let mut request =
        json!({"acks": acks, "publishes": [{"topic": "out", "messages": [{"body": "invoice"}]}]});
    request["transactionId"] = "t/1".into();
    let run = |request: &serde_json::Value| server.send("POST", "/v1/transactions", request);
    let first = run(&request).ok();
    let again = run(&request).ok();
    assert_eq!(
        (&first["state"], &again["duplicate"], &again["results"]),
        (&json!("committed"), &json!(true), &first["results"])
    );
    assert_eq!(
        server.get("/v1/transactions/t%2F1").ok()["results"][0]["offset"],
        0
    );
    request["transactionId"] = "t/2".into();
    run(&request).fails(409, "stale", &["was not applied"]);
    assert_eq!(
        (input.stat("lag"), bodies(&output.lease_all())),
        (0, vec![json!("invoice")])
    );

    run(&json!({"publishes": [{"queue": "nope", "messages": []}]})).fails(
        404,
        "notFound",
        &["publishes[0]", "PUT /v1/queues/nope"],
    );
    run(&json!({"publishes": [{"queue": "out", "messages": [{}]}]})).fails(
        400,
        "invalid",
        &["publishes[0]: messages[0]"],
    );
    run(&json!({"acks": [{"topic": "in", "receipts": []}]})).fails(
        400,
        "invalid",
        &["a topic and a group"],
    );
}

#[test]
fn commands_prepare_list_and_decide_across_a_kill() {
    let mut server = Server::start();
    let output = server.create("/v1/queues/out", json!({}));
    let directory = tempfile::tempdir().unwrap();
    let content = json!({"publishes": [{"queue": "out", "messages": [{"body": "hello"}]}]});
    std::fs::write(
        directory.path().join("t.json"),
        format!("\u{feff}{content}\r\n"),
    )
    .unwrap();
    let run = |server: &Server, words: &[&str]| {
        tolva(
            directory.path(),
            &[
                &[
                    "transaction",
                    "--url",
                    &format!("http://{}", server.address()),
                ],
                words,
            ]
            .concat(),
        )
    };
    for id in ["keep", "drop"] {
        assert_eq!(
            run(
                &server,
                &["prepare", id, "t.json", "--timeout", "1h", "--json"]
            )
            .json()["state"],
            "prepared"
        );
    }
    server.crash_and_restart();
    assert_eq!(
        each(
            &run(&server, &["list", "--json"]).json()["transactions"],
            "transactionId"
        ),
        ["drop", "keep"]
    );
    assert_eq!(server.get("/v1/transactions?limit=1").ok()["next"], "drop");
    assert_eq!(output.stat("lag"), 0);
    run(&server, &["commit", "keep"]).exits(0, &["committed, with 1 message"]);
    run(&server, &["rollback", "drop"]).exits(0, &["rolled back"]);
    run(&server, &["run", "t.json", "--id", "keep"]).exits(0, &["already committed"]);
    assert_eq!(output.stat("lag"), 1);
}

#[test]
fn command_keeps_a_json_body_as_it_is_written_and_refuses_a_repeated_list() {
    let server = Server::start();
    let directory = tempfile::tempdir().unwrap();
    let output = server.create("/v1/queues/out", json!({}));
    let run = |content: String| {
        std::fs::write(directory.path().join("t.json"), content).unwrap();
        tolva(
            directory.path(),
            &[
                "transaction",
                "--url",
                &format!("http://{}", server.address()),
                "run",
                "t.json",
            ],
        )
    };
    let body = r#"{"z":1.10,"id":123456789012345678901234567890}"#;
    let list = format!(r#""publishes":[{{"queue":"out","messages":[{{"body":{body}}}]}}]"#);
    run(format!("{{{list},{list}}}")).exits(2, &["duplicate field `publishes`"]);
    run(format!("{{{list}}}")).exits(0, &["committed"]);
    assert_eq!(each(&output.lease_all()["messages"], "body"), [body]);
}

#[test]
fn schema_is_the_same_in_any_line_ends_and_has_no_place_on_a_check_back_queue() {
    let mut server = Server::start();
    let client = server.native().connect().unwrap();
    client.queue("out", QueueConfig::default()).unwrap();
    let add = |text| {
        client
            .open_topic("out")
            .unwrap()
            .add_schema(tolva::Schema::json_schema(text))
            .unwrap()
    };
    assert_eq!(
        [
            add("{\n\"type\": \"object\"\n}"),
            add("{\r\n\r\n\"type\": \"object\"\r\n}\r\n")
        ],
        [1, 1]
    );
    server
        .send(
            "PUT",
            "/v1/transactions/t",
            json!({"checkBackQueue": "out"}),
        )
        .fails(400, "invalid", &["has a schema"]);
    let publishes = json!([{"queue": "out", "messages": [{"body": {}}, {"body": 1}]}]);
    server
        .send("POST", "/v1/transactions", json!({"publishes": publishes}))
        .fails(400, "invalid", &["message 2 "]);
}

#[test]
fn client_carries_whole_messages_and_a_pinned_lease_outlives_its_connection() {
    let mut server = Server::start();
    let client = server.native().connect().unwrap();
    let queue = client.queue("jobs", QueueConfig::default()).unwrap();
    queue.producer().publish(Message::new("first")).unwrap();
    let receipt = queue
        .consumer()
        .unwrap()
        .lease(LeaseOptions::new(1))
        .unwrap()
        .remove(0)
        .into_receipt();
    let message = Message::null()
        .ordering_key([0xff])
        .header("h", vec![1, 2])
        .header("h", 3)
        .priority(4);
    let transaction = Transaction::new()
        .id("p")
        .ack("jobs", receipt)
        .publish("jobs", message.clone());
    client.prepare(transaction, CheckBack::default()).unwrap();
    client.close().unwrap();

    let client = server.native().connect().unwrap();
    assert_eq!(
        client.prepared_transactions("", 10).unwrap(),
        [client.transaction_status("p").unwrap()]
    );
    let id = client.commit("p").unwrap().results[0].unwrap().id;
    let unsettled = client
        .open_queue("jobs")
        .unwrap()
        .peek(Default::default(), 10)
        .unwrap()
        .messages;
    assert_eq!(
        Vec::from_iter(unsettled.iter().map(|it| (it.id(), it.to_message()))),
        [(id, message)]
    );
    assert_eq!(
        client.rollback("p").unwrap_err().kind(),
        ErrorKind::Conflict
    );
}

#[test]
fn consume_transform_produce_is_exactly_once_through_kills() {
    const COUNT: u32 = 300;
    let mut server = Server::start_with(&["--unix", "t.sock"]);
    let client = Client::connect(&format!(
        "unix:{}",
        server.data_dir().with_file_name("t.sock").display()
    ))
    .unwrap();
    let config = QueueConfig::default()
        .lease(Duration::from_millis(500))
        .max_attempts(None);
    let input = client.queue("in", config).unwrap();
    let output = client.topic("out", TopicConfig::stream()).unwrap();
    let confirms = Vec::from_iter((0..COUNT).map(|number| {
        input
            .producer()
            .send(Message::new(number.to_le_bytes()))
            .unwrap()
    }));
    confirms
        .iter()
        .for_each(|confirm| _ = confirm.wait().unwrap());

    let work = || {
        while input.stats().unwrap().lag > 0 {
            for delivery in input
                .consumer()
                .unwrap()
                .lease_timeout(LeaseOptions::new(1), Duration::from_millis(50))
                .unwrap()
            {
                let copy = Transaction::new().publish("out", delivery.to_message());
                if let Err(error) = client.transact(copy.ack("in", delivery.into_receipt())) {
                    assert!(
                        matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::Stale),
                        "{error}"
                    );
                }
            }
        }
    };
    std::thread::scope(|scope| {
        (0..4).for_each(|_| drop(scope.spawn(work)));
        for done in [30, 100, 170] {
            eventually("progress", || {
                (output.stats().unwrap().messages >= done).then_some(())
            });
            server.crash_and_restart();
        }
    });
    let copies = eventually("the last copy", || {
        Some(output.read(0, Position::Earliest, 1000).unwrap().messages)
            .filter(|it| it.len() >= COUNT as usize)
    });
    assert_eq!(
        (
            copies.len(),
            BTreeSet::from_iter(copies.iter().map(|it| it.body())).len()
        ),
        (COUNT as usize, COUNT as usize)
    );
}
