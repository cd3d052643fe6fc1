//! Loads of other shapes than one plain queue: TLS, many busy queues, and a wide fanout.

use std::collections::VecDeque;
use std::time::Instant;

use futures_util::{TryStreamExt, stream::FuturesUnordered};
use tolva::client::{Client, Queue};
use tolva::{Binding, ExchangeConfig, ExchangeKind, QueueConfig, Result};

use crate::measure::{body, median, scratch_dir};
use crate::network::{ONE_QUEUE, Server};

const ROUNDS: usize = 3;
const DELIVERIES: usize = 1_000_000;
/// The most messages that are unconfirmed, counting each copy of a fanout.
const WINDOW: usize = 10_000;

pub fn tls() -> Result<()> {
    let files = scratch_dir();
    let cert = files.path().join("cert.pem");
    let key = files.path().join("key.pem");
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]);
    let made = made.expect("the name is valid");
    std::fs::write(&cert, made.cert.pem()).expect("the directory is new");
    std::fs::write(&key, made.signing_key.serialize_pem()).expect("the directory is new");

    let plain = Server::start("");
    let encrypted = Server::start(&format!(
        "--tls-cert {} --tls-key {}",
        cert.display(),
        key.display()
    ));
    for size in ["100", "16KiB"] {
        let flags = format!("--warm-up 500ms --durability fsync --size {size} {ONE_QUEUE}");
        let rate = |report: serde_json::Value| report["msgPerSec"].as_f64().expect("it is there");
        let mut without = Vec::new();
        let mut with = Vec::new();
        for _ in 0..ROUNDS {
            without.push(rate(plain.run_bench(&flags)));
            let flags = format!("{flags} --ca-file {}", cert.display());
            with.push(rate(encrypted.run_bench(&flags)));
        }
        let without = median(without);
        let with = median(with);
        let ratio = with / without;
        println!("  size {size}: {without:.0} msg/s without TLS, {with:.0} with it ({ratio:.2})");
    }
    Ok(())
}

/// One thread sends to the queues in turn.
pub fn busy_queues() -> Result<()> {
    for count in [1, 1000] {
        measure(&format!("{count} queues"), count, |_, queues| {
            let producers = Vec::from_iter(queues.iter().map(Queue::producer));
            let message = body(100);
            let mut unconfirmed = VecDeque::new();
            for producer in producers.iter().cycle().take(DELIVERIES) {
                unconfirmed.push_back(producer.send(&message)?);
                if unconfirmed.len() == WINDOW {
                    unconfirmed.pop_front().expect("it is full").wait()?;
                }
            }
            unconfirmed.iter().try_for_each(|it| it.wait().map(drop))
        })?;
    }
    Ok(())
}

/// One thread publishes batches to a fanout exchange.
pub fn wide_fanout() -> Result<()> {
    const QUEUES: usize = 100;
    const BATCH: usize = WINDOW / QUEUES;
    measure("a fanout to 100 queues", QUEUES, |client, queues| {
        let exchange = client.exchange("all", ExchangeConfig::new(ExchangeKind::Fanout))?;
        for queue in queues {
            exchange.bind(Binding::topic(queue.name()))?;
        }
        for _ in 0..DELIVERIES / WINDOW {
            let results = exchange.publish_batch(&vec![("", body(100)); BATCH])?;
            results.into_iter().try_for_each(|it| it.map(drop))?;
        }
        Ok(())
    })
}

/// Times `publish`, until one other thread has received and acked all the deliveries. The queues
/// are `fsync`, and each thread has a connection of its own.
fn measure(
    title: &str,
    count: usize,
    publish: impl Fn(&Client, &[Queue]) -> Result<()> + Sync,
) -> Result<()> {
    let mut rates = Vec::new();
    let mut cpu_us = Vec::new();
    for _ in 0..ROUNDS {
        let server = Server::start("");
        let sender = Client::connect(&server.address)?;
        let receiver = Client::connect(&server.address)?;
        let mut queues = Vec::new();
        let mut consumers = Vec::new();
        for name in (0..count).map(|number| format!("q{number}")) {
            queues.push(sender.queue(&name, QueueConfig::default())?);
            consumers.push(receiver.open_queue(&name)?.consumer()?);
        }
        let drain = async |consumer: &tolva::client::Consumer| {
            for _ in 1..DELIVERIES / count {
                consumer.recv_async().await?.ack()?;
            }
            consumer.recv_async().await?.ack()?.await
        };
        let draining = FuturesUnordered::from_iter(consumers.iter().map(drain));
        let runtime = tokio::runtime::Builder::new_current_thread().build();
        let runtime = runtime.expect("it needs no driver");

        let started = Instant::now();
        let cpu_before = server.cpu_time();
        std::thread::scope(|scope| {
            scope.spawn(|| publish(&sender, &queues).expect("publishing succeeds"));
            runtime.block_on(draining.try_collect::<()>())
        })?;
        rates.push(DELIVERIES as f64 / started.elapsed().as_secs_f64());
        let cpu_time = server.cpu_time().saturating_sub(cpu_before);
        cpu_us.push(cpu_time.as_secs_f64() * 1e6 / DELIVERIES as f64);
    }
    println!(
        "  {title}: {:.0} deliveries a second, {:.2} µs of the server's CPU for each",
        median(rates),
        median(cpu_us)
    );
    Ok(())
}
