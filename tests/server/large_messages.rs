//! Messages that are large enough to be copied in slices, and parsed or encoded on a helper thread.

use std::io::Write;
use std::net::TcpStream;

use base64::prelude::*;
use serde_json::json;
use tolva::Message;

use crate::support::frames::{amqp, kafka};
use crate::support::{PATIENCE, Server};

/// No two slices of it are alike, and it is not text.
fn body() -> Vec<u8> {
    Vec::from_iter((0..600_001_u32).flat_map(u32::to_le_bytes))
}

fn start() -> Server {
    let any_port = "127.0.0.1:0";
    Server::start_with(&["--amqp", any_port, "--kafka", any_port, "--sqs", any_port])
}

fn connect(server: &mut Server, scheme: &str, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(server.process.address(scheme)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes).unwrap();
    stream
}

#[test]
fn each_way_in_stores_the_same_bytes_in_the_journal_and_in_segments() {
    let mut server = start();
    let body = body();
    let encoded = BASE64_STANDARD.encode(&body);
    let jobs = server.queue(json!({}));
    let record = kafka::record(&body);
    let snappy = snap::raw::Encoder::new().compress_vec(&record).unwrap();
    let zstd = zstd::bulk::compress(&record, 1).unwrap();
    for (codec, record) in [(0, record), (2, snappy), (4, zstd)] {
        let request = kafka::produce_compressed("jobs", codec, &record);
        kafka::next_response(&mut connect(&mut server, "kafka", &request)).unwrap();
    }
    let batch = json!([{"body": "small"}, {"bodyBase64": encoded}]);
    jobs.publish(json!({"messages": batch}));
    let transaction = json!({"publishes": [{"queue": "jobs", "messages": batch}]});
    server.send("POST", "/v1/transactions", transaction).ok();

    // The first start reads the journal, and writes segments for the second.
    for _ in 0..2 {
        server.crash_and_restart();
        let mut is_same = Vec::new();
        let mut page = Some(server.get("/v1/queues/jobs/messages").ok());
        while let Some(this) = page {
            let messages = this["messages"].as_array().unwrap().iter();
            is_same.extend(messages.map(|it| it["bodyBase64"] == encoded.as_str()));
            let next = |after| server.get(&format!("/v1/queues/jobs/messages?after={after}"));
            page = this["next"].as_str().map(|after| next(after).ok());
        }
        assert_eq!(is_same, [true, true, true, false, true, false, true]);
    }
}

#[test]
fn each_way_out_gives_the_same_bytes_in_order() {
    let mut server = start();
    let body = body();
    let bodies = [&body[..], b"small", &body];
    server.queue(json!({}));
    let client = server.native().connect().unwrap();
    let queue = client.open_queue("jobs").unwrap();
    let publish = |body: &[u8]| {
        _ = queue
            .producer()
            .publish(Message::new(body.to_vec()))
            .unwrap()
    };

    publish(&body);
    let mut stream = connect(&mut server, "kafka", &kafka::fetch("jobs"));
    let fetched = kafka::next_response(&mut stream).unwrap();
    assert!(fetched.ends_with(&kafka::record(&body)));

    let sqs = crate::support::Client::new(server.process.address("sqs+http"));
    let receive =
        json!({"QueueUrl": "http://localhost/000000000000/jobs", "VisibilityTimeout": 999});
    let sqs = sqs.with("x-amz-target", "AmazonSQS.ReceiveMessage");
    let received = sqs.send("POST", "/", receive).ok();
    assert!(received["Messages"][0]["Body"] == BASE64_STANDARD.encode(&body));

    bodies.into_iter().for_each(publish);
    let consumer = queue.consumer().unwrap();
    for body in bodies {
        let delivery = consumer.recv_timeout(PATIENCE).unwrap().unwrap();
        assert!(delivery.body() == body);
        delivery.ack().unwrap().wait().unwrap();
    }

    let pushed = client.queue("pushed", Default::default()).unwrap();
    for body in bodies {
        pushed
            .producer()
            .publish(Message::new(body.to_vec()))
            .unwrap();
    }
    let request = [amqp::login("a"), amqp::consume("pushed", 3)].concat();
    let mut stream = connect(&mut server, "amqp", &request);
    for body in bodies {
        amqp::await_method(&mut stream, amqp::DELIVER).unwrap();
        let _header = amqp::next_payload(&mut stream).unwrap();
        let mut delivered = Vec::new();
        while delivered.len() < body.len() {
            delivered.extend(amqp::next_payload(&mut stream).unwrap());
        }
        assert!(delivered == body);
    }
}
