//! How long one request with much to do keeps its shard from serving a neighbour.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use base64::prelude::*;
use tolva::client::Client;
use tolva::{
    Binding, Durability, ErrorKind, ExchangeConfig, ExchangeKind, Message, QueueConfig, Result,
    TopicConfig,
};

use crate::bad_clients::frames::{amqp, kafka, sized};
use crate::measure::{body, in_parallel, probe};
use crate::network::Server;

const TOPICS: usize = 50_000;
const PATTERNS: usize = 2000;
const REPEATS: usize = 5;
const LARGEST_BYTES: usize = 16 << 20;

pub fn long_requests() -> Result<()> {
    let server =
        Server::start("--cores 1 --sqs 127.0.0.1:0 --amqp 127.0.0.1:0 --kafka 127.0.0.1:0");
    let client = Client::connect(&server.address)?;
    let in_memory = QueueConfig::default().durability(Durability::Memory);
    let neighbour = Client::connect(&server.address)?.queue("quiet", in_memory)?;
    let measure = |what: &str, request: &(dyn Fn() + Sync)| {
        let producer = neighbour.producer();
        let started = Instant::now();
        let latencies = std::thread::scope(|scope| {
            let asking = scope.spawn(|| (0..REPEATS).for_each(|_| request()));
            probe(
                || !asking.is_finished(),
                || producer.publish(body(100)).map(drop),
            )
        })?;
        let each_ms = started.elapsed().as_millis() / REPEATS as u128;
        println!("  {what}, {each_ms} ms each; the neighbour: {latencies}");
        Result::Ok(())
    };
    measure("nothing", &|| {
        std::thread::sleep(Duration::from_millis(200))
    })?;

    client.topic("t", TopicConfig::stream())?;
    for (records, code) in [(2_000_000, 10), (120_000, 0)] {
        let request = produce_request(records);
        measure(&format!("a gzip Kafka batch of {records} records"), &|| {
            assert_eq!(ask_kafka(&server, 0, 3, &request)[19..21], [0, code]);
        })?;
    }
    largest_messages(&server, &client, measure)?;

    let exchange = client.exchange("x", ExchangeConfig::new(ExchangeKind::Topic))?;
    in_parallel(PATTERNS, |index| {
        exchange.bind(Binding::topic("t").key(near_match(index)))
    })?;
    let key = "a.".repeat(120) + "end";
    measure(&format!("a route through {PATTERNS} near matches"), &|| {
        let unroutable = exchange.publish(&key, Message::new(""));
        assert!(unroutable.is_err_and(|it| it.kind() == ErrorKind::Unroutable));
    })?;

    in_parallel(TOPICS, |index| {
        client.topic(&format!("t{index}"), TopicConfig::default())
    })?;
    measure(&format!("Kafka's list of {TOPICS} topics"), &|| {
        assert!(ask_kafka(&server, 3, 1, &[0xff; 4]).len() > TOPICS * 30);
    })?;
    measure("the same of its groups", &|| {
        drop(ask_kafka(&server, 16, 0, &[]))
    })?;
    measure("a page of queues among them", &|| {
        let request = ureq::get(format!("http://{}/v1/queues?limit=1000", server.http));
        request.call().expect("it is valid");
    })
}

/// The bits of `index` choose between `#` and `*`, so that each pattern has nodes of its own.
fn near_match(index: usize) -> String {
    let wildcard = |bit: usize| {
        if index >> (bit % 11) & 1 == 1 {
            "#.a."
        } else {
            "*.#."
        }
    };
    String::from_iter((0..22).map(wildcard)) + "miss"
}

/// Publishes the largest message through each front end, and then takes it out through each.
fn largest_messages(
    server: &Server,
    client: &Client,
    measure: impl Fn(&str, &(dyn Fn() + Sync)) -> Result<()>,
) -> Result<()> {
    let queue = client.queue("large", QueueConfig::default())?;
    let post = |url: &str, target: &str, json: &str| {
        let request = ureq::post(format!("http://{url}")).header("x-amz-target", target);
        let reply = request.content_type("application/json").send(json);
        let mut reply = reply.expect("it is valid").into_body().into_reader();
        std::io::copy(&mut reply, &mut std::io::sink()).expect("the server answers") as usize
    };
    let connect = |address: &str, request: &[u8]| {
        let mut stream = TcpStream::connect(address).expect("the server accepts");
        stream.write_all(request).expect("the server reads");
        stream
    };
    let over_kafka = |request: &[u8]| {
        kafka::next_response(&mut connect(&server.kafka, request)).expect("the server answers")
    };
    let url = format!("{}/v1/queues/large", server.http);

    let binary = BASE64_STANDARD.encode(vec![0xff; LARGEST_BYTES]);
    for (field, text) in [("bodyBase64", binary), ("body", "x".repeat(LARGEST_BYTES))] {
        let json = format!(r#"{{"{field}": "{text}"}}"#);
        measure(&format!("an HTTP publish of 16 MiB as {field}"), &|| {
            post(&format!("{url}/messages"), "", &json);
        })?;
    }
    let largest = body(LARGEST_BYTES);
    measure("a native publish of 16 MiB", &|| {
        queue.producer().publish(&largest).expect("it fits");
    })?;
    let request = [
        amqp::login("a"),
        amqp::publish("", "large", &[0; 2], LARGEST_BYTES),
    ]
    .concat();
    measure("an AMQP publish of 16 MiB", &|| {
        amqp::await_method(&mut connect(&server.amqp, &request), amqp::ACK).expect("it fits");
    })?;
    let request = kafka::produce("large", LARGEST_BYTES);
    measure("a Kafka produce of 16 MiB", &|| {
        assert_eq!(over_kafka(&request)[19..21], [0, 0]);
    })?;

    measure("a Kafka fetch of 16 MiB", &|| {
        assert!(over_kafka(&kafka::fetch("large")).len() > LARGEST_BYTES);
    })?;
    measure("an HTTP lease of 16 MiB", &|| {
        assert!(post(&format!("{url}/lease"), "", r#"{"leaseMs": 999000}"#) > LARGEST_BYTES);
    })?;
    let receive =
        r#"{"QueueUrl": "http://localhost/000000000000/large", "VisibilityTimeout": 999}"#;
    measure("an SQS receive of 16 MiB", &|| {
        assert!(post(&server.sqs, "AmazonSQS.ReceiveMessage", receive) > LARGEST_BYTES);
    })?;
    let request = [amqp::login("a"), amqp::consume("large", 1)].concat();
    measure("an AMQP delivery of 16 MiB", &|| {
        let mut stream = connect(&server.amqp, &request).take(LARGEST_BYTES as u64);
        std::io::copy(&mut stream, &mut std::io::sink()).expect("the server delivers");
    })?;
    let consumer = queue.consumer()?;
    measure("a native delivery of 16 MiB", &|| {
        let delivery = consumer.recv().expect("the server delivers");
        delivery.ack().expect("it is leased");
    })?;
    drop(consumer);
    queue.delete()
}

/// Returns the response, from its correlation id on.
fn ask_kafka(server: &Server, key: u8, version: u8, request: &[u8]) -> Vec<u8> {
    let mut stream = TcpStream::connect(&server.kafka).expect("the server accepts");
    let frame = sized(&[&[0, key, 0, version, 0, 0, 0, 1, 255, 255], request].concat());
    stream.write_all(&frame).expect("the server reads");
    let mut length = [0; 4];
    stream.read_exact(&mut length).expect("the server answers");
    let mut response = vec![0; u32::from_be_bytes(length) as usize];
    stream
        .read_exact(&mut response)
        .expect("the server answers");
    response
}

/// Empty records, for partition 0 of `t`.
fn produce_request(records: u32) -> Vec<u8> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    let empty_record = b"\x0c\0\0\0\x01\x01\0";
    gzip.write_all(&empty_record.repeat(records as usize))
        .expect("it is in memory");
    let compressed = gzip.finish().expect("it is in memory");
    let no_producer = [0xff; 14];
    let checked = [
        &[0, 1][..],
        &[0; 20],
        &no_producer,
        &records.to_be_bytes(),
        &compressed,
    ]
    .concat();
    let checksum = crc_fast::crc32_iscsi(&checked).to_be_bytes();
    let batch = [
        &[0; 8][..],
        &sized(&[&b"\0\0\0\0\x02"[..], &checksum, &checked].concat()),
    ]
    .concat();
    let head = b"\xff\xff\xff\xff\0\0\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0";
    [head, &sized(&batch)[..]].concat()
}
