//! An operator's requests on a large broker: lists among many queues and connections, and the export
//! and import of a deep queue.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use tolva::client::Client;
use tolva::{Durability, QueueConfig, Result};

use crate::bad_clients::frames::amqp;
use crate::cluster::nodes::{Nodes, binary, loopback_hosts};
use crate::measure::{body, in_parallel, probe, scratch_dir};
use crate::network::{Server, raise_descriptor_limit};

const QUEUES: usize = 100_000;
const CONNECTIONS: usize = 10_000;
const REPEATS: usize = 5;
const REQUESTS: [&str; 9] = [
    "queues?search=99999",
    "queues?sort=depth",
    "queues?sort=age",
    "queues?sort=deadLetters&allNamespaces=true",
    "namespaces",
    "connections",
    "connections?sort=deliveryRate",
    "connections?search=nobody",
    "connections?topic=queue-7",
];

pub fn lists() -> Result<()> {
    raise_descriptor_limit();
    println!("  a lone broker");
    let server = Server::start("--amqp 127.0.0.1:0");
    let client = Client::connect(&server.address)?;
    time_lists(&client, std::slice::from_ref(&server.amqp), &server.http)?;
    drop((client, server));

    println!("  through a standby");
    let mut cluster = Nodes::new(loopback_hosts(3), &[]);
    for node in &mut cluster.nodes {
        node.flags.push(format!("--amqp={}:5672", node.host));
    }
    cluster.init(&[]);
    let primary = cluster.start_all();
    let standbys = [1, 2].map(|step| &cluster.nodes[(primary + step) % 3]);
    let addresses = standbys.map(|it| format!("{}:5672", it.host));
    time_lists(&cluster.client(), &addresses, &standbys[0].http())
}

/// Every tenth queue has two messages, and a consumer that holds one.
fn time_lists(client: &Client, amqp_addresses: &[String], http: &str) -> Result<()> {
    in_parallel(QUEUES, |number| {
        let queue = client.queue(&format!("queue-{number}"), QueueConfig::default())?;
        let count = if number < CONNECTIONS { 2 } else { 0 };
        (0..count).try_for_each(|_| queue.producer().publish(body(100)).map(drop))
    })?;
    let connect = |number: usize| {
        let address = &amqp_addresses[number % amqp_addresses.len()];
        let mut stream = TcpStream::connect(address).expect("the server accepts");
        let requests = [
            amqp::login("a"),
            amqp::consume(&format!("queue-{number}"), 1),
        ];
        stream
            .write_all(&requests.concat())
            .expect("the server reads");
        amqp::read_delivery(&mut stream).expect("the server delivers");
        stream
    };
    let _consumers = Vec::from_iter((0..CONNECTIONS).map(connect));
    let in_memory = QueueConfig::default().durability(Durability::Memory);
    let neighbour = client.queue("quiet", in_memory)?.producer();
    let measure = |what: &str, request: &(dyn Fn() + Sync)| {
        let time = |_| {
            let started = Instant::now();
            request();
            started.elapsed().as_millis()
        };
        std::thread::scope(|scope| {
            let asking = scope.spawn(|| (0..REPEATS).map(time).max());
            let latencies = probe(
                || !asking.is_finished(),
                || neighbour.publish(body(100)).map(drop),
            )?;
            let longest_ms = asking.join().expect("it is answered").unwrap_or(0);
            println!("    {what}: at most {longest_ms} ms; the neighbour: {latencies}");
            Ok(())
        })
    };
    measure("nothing", &|| {
        std::thread::sleep(Duration::from_millis(200))
    })?;
    REQUESTS.iter().try_for_each(|path| {
        measure(path, &|| {
            let reply = ureq::get(format!("http://{http}/v1/{path}")).call();
            reply
                .expect("it is valid")
                .into_body()
                .read_to_vec()
                .expect("it is whole");
        })
    })
}

pub fn export() -> Result<()> {
    const MESSAGES: usize = 1_000_000;
    let server = Server::start("");
    let client = Client::connect(&server.address)?;
    let producer = client.queue("original", QueueConfig::default())?.producer();
    client.queue("copy", QueueConfig::default())?;
    let mut last = None;
    for number in 0..MESSAGES {
        let message = tolva::Message::new(format!("{number:0100}")).header("number", number as i64);
        last = Some(producer.send(message.ordering_key(format!("key-{}", number % 1000)))?);
    }
    last.map_or(Ok(()), |confirm| confirm.wait().map(drop))?;

    let directory = scratch_dir();
    for words in [
        "export original -o original",
        "import copy original",
        "export copy -o copy",
    ] {
        let mut command = Command::new(binary());
        command
            .args(words.split(' '))
            .args(["--url", &server.address]);
        let started = Instant::now();
        let output = command.current_dir(&directory).output().expect("it starts");
        assert!(output.status.success(), "{output:?}");
        println!("  {words}: {:.1?}", started.elapsed());
    }
    let [original, copy] =
        ["original", "copy"].map(|name| messages_in(&directory.path().join(name)));
    let same = original
        .zip(copy)
        .filter(|(one, other)| one == other)
        .count();
    println!(
        "  {same} of {MESSAGES} messages are the same; the server's peak RSS is {} MiB",
        server.peak_mib()
    );
    assert_eq!(same, MESSAGES);
    Ok(())
}

fn messages_in(path: &Path) -> impl Iterator<Item = Value> + use<> {
    let lines = BufReader::new(File::open(path).expect("it was exported")).lines();
    lines.map(|line| serde_json::from_str(&line.expect("it is text")).expect("it is JSON"))
}
