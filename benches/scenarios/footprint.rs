//! What a broker keeps when there is little to keep.

use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use rustix::process::{Resource, Rlimit, setrlimit};
use tolva::server::{FrontEnd, Listener, Server};
use tolva::{Broker, Message, QueueConfig, Result};

use crate::measure::{
    MIB, body, child_task, cpu_percent_over, peak_mib, pipeline, resident_mib, run_child,
    scratch_dir,
};

/// How many files end in `suffix`, and how many MiB they hold.
fn files(dir: &Path, suffix: &str) -> (usize, u64) {
    let entries = std::fs::read_dir(dir)
        .expect("the directory is there")
        .flatten();
    let chosen = entries.filter(|entry| entry.file_name().to_string_lossy().ends_with(suffix));
    let lengths = Vec::from_iter(chosen.filter_map(|entry| Some(entry.metadata().ok()?.len())));
    (lengths.len(), lengths.iter().sum::<u64>() / MIB)
}

/// 5 GiB pass through a queue, in waves that go to disk before they are consumed, while one message
/// stays unacked.
pub fn stuck_message() -> Result<()> {
    const WAVE: usize = 32 << 10;
    let dir = scratch_dir();
    let broker = Broker::builder()
        .data_dir(dir.path())
        .memory_bytes(128 * MIB)
        .open()?;
    let queue = broker.queue(
        "jobs",
        QueueConfig::default().lease(Duration::from_secs(3600)),
    )?;
    let consumer = queue.consumer()?;
    queue.producer().publish(Message::new("stuck"))?;
    let stuck = consumer.recv()?;
    for _ in 0..10 {
        pipeline(&queue, std::iter::repeat_n(&body(16 << 10), WAVE))?;
        (0..WAVE).try_for_each(|_| consumer.recv()?.ack().map(drop))?;
    }
    std::thread::sleep(Duration::from_secs(3));
    let [journals, segments, reserve, all] =
        [".journal", ".segment", "reserve", ""].map(|kind| files(dir.path(), kind));
    println!(
        "  files and MiB: {journals:?} journals, {segments:?} segments, {reserve:?} reserve, {all:?} in all"
    );
    stuck.ack()?.wait()
}

/// Runs `step` on each of `count` names, 64 at a time.
fn on_each(count: usize, step: impl AsyncFn(&str) -> Result<()>) -> Result<()> {
    let step = &step;
    let steps = stream::iter(0..count)
        .map(|at| async move { step(&format!("queue-{at}")).await })
        .buffer_unordered(64);
    tokio::runtime::Builder::new_current_thread()
        .build()
        .expect("it needs nothing")
        .block_on(steps.try_collect())
}

/// Times `/metrics` at its default limit and at its highest.
fn scrape(broker: &Broker) -> Result<()> {
    let listener = Listener::bind(FrontEnd::Http, "127.0.0.1:0")?;
    let url = listener.url();
    let _server = Server::start(broker, vec![listener])?;
    let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
    let stalls = || {
        broker
            .stats()
            .map(|stats| stats.shards.iter().map(|shard| shard.stalls).sum::<u64>())
    };
    for path in ["/metrics", "/metrics?limit=20000"] {
        let stalls_before = stalls()?;
        let started = Instant::now();
        let body = agent
            .get(format!("{url}{path}"))
            .call()
            .expect("it is served")
            .into_body();
        let bytes =
            std::io::copy(&mut body.into_reader(), &mut std::io::sink()).expect("it is sent whole");
        println!(
            "  {path}: {} KiB in {:.0?}, with {} stalls",
            bytes >> 10,
            started.elapsed(),
            stalls()? - stalls_before
        );
    }
    Ok(())
}

pub fn many_queues() -> Result<()> {
    const QUEUES: usize = 100_000;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: Some(1024),
            maximum: Some(1024),
        },
    )
    .expect("a limit can be lowered");
    let open = |dir: &Path, what: &str| {
        let started = Instant::now();
        Broker::builder()
            .data_dir(dir)
            .open()
            .inspect(|_| println!("  {what} starts in {:.0?}", started.elapsed()))
    };
    let report = |what: &str| {
        std::thread::sleep(Duration::from_secs(3));
        let cpu = cpu_percent_over(Duration::from_secs(3));
        println!(
            "  {what}: RSS {} MiB, at most {} MiB so far, {cpu:.3}% of a core",
            resident_mib(),
            peak_mib()
        );
    };
    if let Some((dir, _)) = child_task() {
        return open(&dir, "a broker with them all").map(|_broker| report("after a restart"));
    }
    let dir = scratch_dir();
    let broker = open(dir.path(), "an empty broker")?;
    let started = Instant::now();
    on_each(QUEUES, async |name| {
        broker
            .queue_async(name, QueueConfig::default())
            .await
            .map(drop)
    })?;
    println!("  {QUEUES} queues were made in {:.1?}", started.elapsed());
    report("new");
    on_each(QUEUES, async |name| {
        let queue = broker.open_queue(name)?;
        queue.producer().publish_async(body(100)).await?;
        queue.consumer()?.recv_async().await?.ack().map(drop)
    })?;
    report("each used once");
    scrape(&broker)?;
    report("after the scrapes");
    broker.close()?;
    run_child(dir.path(), QUEUES as u64);
    Ok(())
}
