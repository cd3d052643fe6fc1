//! How long one request with much to do keeps its shard from serving a neighbour.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use tolva::client::Client;
use tolva::{
    Binding, Durability, ErrorKind, ExchangeConfig, ExchangeKind, Message, QueueConfig, Result,
    TopicConfig,
};

use crate::measure::{body, in_parallel, probe};
use crate::network::Server;

const TOPICS: usize = 50_000;
const PATTERNS: usize = 2000;
const REPEATS: usize = 5;

pub fn long_requests() -> Result<()> {
    let server = Server::start("--cores 1 --kafka 127.0.0.1:0");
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
    let producer = client.open_topic("t")?.producer();
    let largest = body(16 << 20);
    measure("a native publish of 16 MiB", &|| {
        producer.publish(&largest).expect("it is within the limit");
    })?;
    let json = format!(r#"{{"body": "{}"}}"#, "x".repeat(16 << 20));
    measure("an HTTP publish of 16 MiB", &|| {
        let request = ureq::post(format!("http://{}/v1/topics/t/messages", server.http));
        request
            .content_type("application/json")
            .send(&json)
            .expect("it is valid");
    })?;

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

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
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
