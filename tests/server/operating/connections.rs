use std::io::Write;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{as_user, server_with_users, text};
use crate::support::frames::{amqp, kafka};
use crate::support::{Client, PATIENCE, Server, assert_mentions, each, eventually};

fn listed(client: &Client, query: &str) -> Value {
    client.get(&format!("/v1/connections?{query}")).ok()["connections"].take()
}

fn connect(server: &mut Server, scheme: &str, requests: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(server.process.address(scheme)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(requests).unwrap();
    stream
}

#[test]
fn holder_of_a_message_is_found_and_closed() {
    let mut server = Server::start_with(&["--amqp", "127.0.0.1:0"]);
    let queue = server.queue(json!({}));
    let id = queue.publish(json!({"body": "stuck"}))["id"].take();
    let requests = [amqp::login("a"), amqp::consume("jobs", 1)].concat();
    let mut consumer = connect(&mut server, "amqp", &requests);
    amqp::read_delivery(&mut consumer).unwrap();

    let message = queue.get(&format!("/messages/{}", text(&id))).ok();
    let holder = &listed(&server, "topic=jobs")[0];
    assert_eq!(message["state"], "leased");
    assert_eq!(message["connection"], holder["id"]);
    assert_eq!(holder["protocol"], "amqp");
    assert_eq!(
        holder["address"],
        consumer.local_addr().unwrap().to_string()
    );
    assert_eq!(holder["delivered"], 1);
    assert_eq!(
        holder["consumes"],
        json!([{"topic": "jobs", "group": "default", "held": 1}])
    );
    assert_eq!(queue.stat("consumers"), 1);
    let series = r#"tolva_group_consumers{topic="jobs",group="default"}"#;
    assert_eq!(server.scrape("").value(series), 1.0);

    let path = format!("/v1/connections/{}", text(&holder["id"]));
    server.send("DELETE", &path, "").ok();
    std::io::copy(&mut consumer, &mut std::io::sink()).ok();
    queue.await_stat("consumers", 0);
    queue.await_stat("visible", 1);
    eventually("the connection to go", || {
        (listed(&server, "search=amqp") == json!([])).then_some(())
    });
    server
        .send("DELETE", &path, "")
        .fails(404, "notFound", &["no connection"]);
}

#[test]
fn every_front_end_is_listed_and_can_be_closed() {
    let flags = ["--amqp", "--kafka", "--sqs"]
        .map(|it| [it, "127.0.0.1:0"])
        .concat();
    let mut server = Server::start_with(&flags);
    server.queue(json!({}));
    let client = server.native().name("billing worker").connect().unwrap();
    let producer = client.open_queue("jobs").unwrap().producer();
    producer.publish(tolva::Message::new("a")).unwrap();
    let mut streams = [
        ("amqp", connect(&mut server, "amqp", &amqp::login("a"))),
        (
            "kafka",
            connect(&mut server, "kafka", &kafka::produce("jobs", 1)),
        ),
        ("sqs", connect(&mut server, "sqs+http", b"")),
        ("http", connect(&mut server, "http", b"")),
    ];
    let named = listed(&server, "search=BILLING");
    assert_eq!(each(&named, "clientName"), ["billing worker"]);
    assert_eq!(named[0]["published"], 1);

    for (protocol, stream) in &mut streams {
        let address = stream.local_addr().unwrap().to_string();
        let found = eventually("the connection", || {
            let all = listed(&server, "");
            all.as_array()?
                .iter()
                .find(|it| it["address"] == *address)
                .cloned()
        });
        assert_eq!(found["protocol"], *protocol);
        server
            .send(
                "DELETE",
                &format!("/v1/connections/{}", text(&found["id"])),
                "",
            )
            .ok();
        let end = std::io::copy(stream, &mut std::io::sink());
        assert!(
            !end.is_err_and(|it| it.kind() == std::io::ErrorKind::WouldBlock),
            "{protocol} stays open"
        );
    }
}

#[test]
fn pages_have_each_connection_once() {
    let mut server = Server::start_with(&["--amqp", "127.0.0.1:0"]);
    let _streams = Vec::from_iter((0..7).map(|_| connect(&mut server, "amqp", &amqp::login("a"))));
    let all = eventually("seven connections", || {
        Some(each(&listed(&server, "search=amqp"), "id")).filter(|it| it.len() == 7)
    });
    let mut paged = Vec::new();
    let mut after = Some(String::new());
    while let Some(cursor) = after {
        let page = server
            .get(&format!(
                "/v1/connections?search=amqp&limit=3&after={cursor}"
            ))
            .ok();
        paged.extend(each(&page["connections"], "id"));
        after = page["next"].as_str().map(str::to_owned);
    }
    assert_eq!(paged, all);
}

#[test]
fn failed_logins_are_slowed_and_logged_at_a_bounded_rate() {
    let (mut server, _file) = server_with_users("", &["--amqp", "127.0.0.1:0"]);
    let start = Instant::now();
    as_user(&server, "wrong")
        .get("/v1/queues")
        .fails(401, "unauthenticated", &[]);
    assert!(start.elapsed() >= Duration::from_millis(200));

    let mut streams =
        Vec::from_iter((0..200).map(|_| connect(&mut server, "amqp", &amqp::login("mallory"))));
    streams
        .iter_mut()
        .for_each(|it| _ = amqp::await_method(it, [0, 10, 0, 50]));
    let log = server.process.log();
    let lines = Vec::from_iter(log.lines().filter(|it| it.contains("a login has failed")));
    assert_mentions(lines[1], &["mallory", "127.0.0.1:", "amqp"]);
    assert!(
        lines.len() as f64 <= 6.0 + 5.0 * start.elapsed().as_secs_f64(),
        "{log}"
    );
}
