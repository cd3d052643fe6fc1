//! The real server's resident memory, against what it charges and what it promises.

use std::time::Duration;

use tolva::client::Client;
use tolva::{
    Binding, Durability, ExchangeConfig, ExchangeKind, GroupConfig, Overflow, QueueConfig, Result,
    Schema, TopicConfig,
};

use crate::measure::{MIB, body, in_parallel};
use crate::network::Server;

/// Fills and purges `memory` queues in turn, which lie on alternate shards.
pub fn refill() -> Result<()> {
    let server = Server::start("--cores 0,1");
    let client = Client::connect(&server.address)?;
    let config = QueueConfig::default()
        .durability(Durability::Memory)
        .overflow(Overflow::Reject);
    for (index, body_bytes) in [1000, 1000, 20_000, 20_000, 100, 100]
        .into_iter()
        .enumerate()
    {
        let queue = client.queue(&format!("q{index}"), config.clone())?;
        let producer = queue.producer();
        let message = body(body_bytes);
        loop {
            for _ in 0..MIB as usize / body_bytes {
                producer.send(&message)?;
            }
            if producer.publish(&message).is_err() {
                break;
            }
        }
        queue.purge()?;
    }
    println!(
        "  peak RSS {} MiB on a 512 MiB budget",
        server.status_mib("VmHWM:")
    );
    std::thread::sleep(Duration::from_secs(5));
    println!(
        "  {} MiB five seconds after the last purge",
        server.status_mib("VmRSS:")
    );
    Ok(())
}

/// What each kind of thing in the catalog takes, and what it is charged.
pub fn catalog() -> Result<()> {
    let measure = |what: &str,
                   count: usize,
                   create: &(dyn Fn(&Client, usize) -> Result<()> + Sync)| {
        let server = Server::start("--cores 0,1");
        let client = Client::connect(&server.address)?;
        let read = || {
            let charged = charged_bytes(&server);
            Result::Ok([server.status_mib("RssAnon:") * MIB, charged])
        };
        // The first half takes up the part of the catalog that is not charged.
        in_parallel(count, |index| create(&client, index))?;
        let before = read()?;
        in_parallel(count, |index| create(&client, count + index))?;
        let after = read()?;
        let [taken, charged] = [0, 1].map(|at| after[at].saturating_sub(before[at]) / count as u64);
        println!("  {what}: takes {taken} bytes, and is charged {charged}");
        Result::Ok(())
    };
    measure("a queue of 1,024 partitions", 30, &|client, index| {
        let config = QueueConfig::default().partitions(1024);
        client.queue(&format!("q{index}"), config).map(drop)
    })?;
    measure("a group of 256 partitions", 100, &|client, index| {
        let topic = client.topic("t", TopicConfig::default().partitions(256))?;
        topic
            .group(&index.to_string(), GroupConfig::default())
            .map(drop)
    })?;
    measure("a binding of 50 words", 2000, &|client, index| {
        client.topic("t", TopicConfig::default())?;
        let exchange = client.exchange("x", ExchangeConfig::new(ExchangeKind::Topic))?;
        let pattern = index.to_string() + &".a".repeat(49);
        exchange.bind(Binding::topic("t").key(pattern)).map(drop)
    })?;
    let properties = (0..100).map(|it| format!(r#""p{it}": {{"type": "string"}}"#));
    let schema = format!(
        r#"{{"properties": {{{}}}}}"#,
        Vec::from_iter(properties).join(",")
    );
    measure("a JSON Schema of 100 properties", 300, &|client, index| {
        let topic = client.topic(&format!("t{index}"), TopicConfig::default())?;
        topic.add_schema(Schema::json_schema(&schema)).map(drop)
    })
}

fn charged_bytes(server: &Server) -> u64 {
    let request = ureq::get(format!("http://{}/v1/server", server.http));
    let reply = request.call().and_then(|it| it.into_body().read_to_vec());
    let stats: serde_json::Value =
        serde_json::from_slice(&reply.expect("the server answers")).expect("it is JSON");
    stats["memory"]["usedBytes"].as_u64().expect("it is there")
}
