//! Three nodes on this machine, with the default settings: failovers, catching up, and a standby
//! that is dead or slow.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/server/support/nodes.rs"]
pub mod nodes;

use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tolva::client::{Client, Queue};
use tolva::{Message, QueueConfig, Result};

use self::nodes::{Node, Nodes, loopback_hosts, wait_for};
use crate::measure::{MIB, alongside, body, cpu_time, in_parallel, status_mib};
use crate::network::{ONE_QUEUE, run_bench};

const TRIES: usize = 50;

fn start(running: usize) -> Nodes {
    let mut cluster = Nodes::new(loopback_hosts(3), &[]);
    cluster.init(&[]);
    cluster.nodes[..running].iter_mut().for_each(Node::start);
    cluster.wait_until_whole();
    cluster
}

fn pipeline(queue: &Queue, message: &Message, count: u64) -> Result<()> {
    let producer = queue.producer();
    let mut last = None;
    for _ in 0..count {
        last = Some(producer.send(message)?);
    }
    last.map_or(Ok(()), |confirm| confirm.wait().map(drop))
}

/// The time from a signal to the primary until a client has its next confirm.
fn time_failovers(cluster: &mut Nodes, signal: Signal, what: &str) -> Result<()> {
    let queue = cluster.client().queue("probe", QueueConfig::default())?;
    let producer = queue.producer();
    let mut times = Vec::new();
    for _ in 0..TRIES {
        let primary = cluster.wait_until_whole();
        let node = &mut cluster.nodes[primary];
        producer.publish(body(100))?;
        let signalled = Instant::now();
        node.signal(signal);
        // The old primary may still confirm some, so this ends at the first long wait for one.
        let mut asked = signalled;
        let time = loop {
            producer.publish(body(100))?;
            if std::mem::replace(&mut asked, Instant::now()).elapsed() > Duration::from_millis(15) {
                break signalled.elapsed();
            }
        };
        times.push(time);
        node.exit_code();
        node.start();
    }
    times.sort();
    let [median, longest] = [TRIES / 2, TRIES - 1].map(|place| times[place].as_millis());
    println!("  {what}, {TRIES} times: median {median} ms, longest {longest} ms");
    Ok(())
}

pub fn failover() -> Result<()> {
    let mut cluster = start(3);
    time_failovers(&mut cluster, Signal::KILL, "kill -9")?;
    time_failovers(&mut cluster, Signal::TERM, "handover")
}

fn print_idle_load(cluster: &Nodes) {
    const IDLE: Duration = Duration::from_secs(10);
    thread::sleep(IDLE / 2);
    let cpu_times = || Vec::from_iter(cluster.nodes.iter().map(|it| cpu_time(it.process_id())));
    let before = cpu_times();
    thread::sleep(IDLE);
    for (before, after) in before.into_iter().zip(cpu_times()) {
        let percent = after.saturating_sub(before).div_duration_f64(IDLE) * 100.0;
        println!("  an idle node uses {percent:.1}% of a core");
    }
}

pub fn failover_with_many_queues() -> Result<()> {
    const QUEUES: usize = 100_000;
    let mut cluster = start(3);
    print_idle_load(&cluster);
    let client = cluster.client();
    let started = Instant::now();
    in_parallel(QUEUES, |number| {
        client.queue(&format!("queue-{number}"), QueueConfig::default())
    })?;
    println!("  {QUEUES} queues made in {:.0?}", started.elapsed());
    print_idle_load(&cluster);
    time_failovers(&mut cluster, Signal::KILL, "kill -9")
}

pub fn failover_with_a_backlog() -> Result<()> {
    const MESSAGES: u64 = 20_000_000;
    let mut cluster = start(3);
    let queue = cluster.client().queue("probe", QueueConfig::default())?;
    let started = Instant::now();
    pipeline(&queue, &body(100), MESSAGES)?;
    let rate = MESSAGES as f64 / started.elapsed().as_secs_f64();
    println!("  {MESSAGES} messages of 100 bytes published at {rate:.0} msg/s");
    time_failovers(&mut cluster, Signal::KILL, "kill -9")
}

/// Publishes flat out and purges, until `is_done`. Returns the messages a second.
fn throughput(client: &Client, is_done: impl Fn() -> bool) -> Result<f64> {
    const ROUND: u64 = 100_000;
    let queue = client.queue("load", QueueConfig::default())?;
    let started = Instant::now();
    let mut messages = 0;
    while !is_done() {
        pipeline(&queue, &body(100), ROUND)?;
        queue.purge()?;
        messages += ROUND;
    }
    Ok(messages as f64 / started.elapsed().as_secs_f64())
}

fn written_mib(node: &Node) -> u64 {
    let io = std::fs::read_to_string(format!("/proc/{}/io", node.process_id()));
    let io = io.expect("Linux has /proc");
    let bytes = io
        .lines()
        .find_map(|it| it.strip_prefix("write_bytes: ")?.parse::<u64>().ok());
    bytes.expect("the field is there") / MIB
}

pub fn catch_up() -> Result<()> {
    const BACKLOG_MIB: u64 = 5 << 10;
    const AWAY: Duration = Duration::from_secs(60);
    let mut cluster = start(2);
    let client = cluster.client();
    let backlog = client.queue("backlog", QueueConfig::default())?;
    pipeline(&backlog, &body(16 << 10), BACKLOG_MIB * 64)?;
    let started = Instant::now();
    let before = throughput(&client, || started.elapsed() > Duration::from_secs(10))?;

    let new = &mut cluster.nodes[2];
    new.start();
    let started = Instant::now();
    let during = throughput(&client, || new.role().as_deref() == Some("standby"))?;
    println!(
        "  a new node copied {BACKLOG_MIB} MiB in {:.0?}, with a peak of {} MiB; the primary took \
         {during:.0} msg/s meanwhile, and {before:.0} before",
        started.elapsed(),
        status_mib(new.process_id(), "VmHWM:"),
    );

    let away = (cluster.wait_until_whole() + 1) % 3;
    cluster.nodes[away].kill();
    let step = || {
        thread::sleep(Duration::from_millis(10));
        pipeline(&backlog, &body(1 << 10), 100)
    };
    let messages_before = backlog.stats()?.lag;
    alongside(&[&step], || {
        thread::sleep(AWAY);
        Ok(())
    })?;
    let missed_mib = (backlog.stats()?.lag - messages_before) >> 10;
    let started = Instant::now();
    cluster.nodes[away].start();
    cluster.wait_until_whole();
    // This commits only once the node has everything.
    let other = (0..3).find(|it| *it != away && Some(*it) != cluster.primary());
    cluster.nodes[other.expect("there are three")].kill();
    wait_for("a confirm", || backlog.producer().publish(body(1)).ok());
    println!(
        "  a node that was away for {AWAY:?} and missed {missed_mib} MiB caught up in {:.1?}, and \
         wrote {} MiB",
        started.elapsed(),
        written_mib(&cluster.nodes[away]),
    );
    Ok(())
}

/// The messages a second flat out, and the p99 in µs at 1,000 msg/s.
fn measure_through(primary: &Node) -> [f64; 2] {
    let run = |flags: &str| {
        let flags = format!("{ONE_QUEUE} --durability fsync --warm-up 500ms {flags}");
        run_bench(&primary.host, &flags)
    };
    let figures = [
        &run("")["msgPerSec"],
        &run("--rate 1000")["endToEndUs"]["p99"],
    ];
    figures.map(|figure| figure.as_f64().expect("the report has it"))
}

/// A slow standby is stopped for nine tenths of the time, and is never away for long enough to count
/// as unreachable. The three states take turns, so that a slow spell of the machine falls on them all.
pub fn standby_down() -> Result<()> {
    const ROUNDS: usize = 5;
    let mut runs = [Vec::new(), Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        let mut cluster = start(3);
        let primary = cluster.wait_until_whole();
        let standby = (primary + 1) % 3;
        runs[0].push(measure_through(&cluster.nodes[primary]));
        let stutter = || {
            for (signal, ms) in [(Signal::STOP, 180), (Signal::CONT, 20)] {
                cluster.nodes[standby].signal(signal);
                thread::sleep(Duration::from_millis(ms));
            }
            Ok(())
        };
        runs[1].push(alongside(&[&stutter], || {
            Ok(measure_through(&cluster.nodes[primary]))
        })?);
        cluster.nodes[standby].kill();
        runs[2].push(measure_through(&cluster.nodes[primary]));
    }
    for (state, runs) in ["all three", "a slow standby", "a dead standby"]
        .iter()
        .zip(runs)
    {
        let [rate, p99_us] = [0, 1].map(|figure| {
            let mut values = Vec::from_iter(runs.iter().map(|run| run[figure]));
            values.sort_by(f64::total_cmp);
            values[ROUNDS / 2]
        });
        println!("  with {state}: {rate:.0} msg/s, and a p99 of {p99_us:.0} µs at 1,000 msg/s");
    }
    Ok(())
}
