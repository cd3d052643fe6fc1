//! Tolva against Redis streams, NATS JetStream and RabbitMQ, one at a time on loopback, at the same
//! jobs.
//!
//! ```text
//! cargo bench --features internals --bench peers
//! cargo bench --features internals --bench peers -- --peers tolva,redis --jobs 100B --duration 1s
//! cargo bench --features internals --bench peers -- --costs
//! cargo bench --features internals --bench peers -- --classes amqp,cluster
//! ```
//!
//! Each queue has one producer and one consumer, which are the threads of `tolva bench`, with its
//! checks.

mod amqp;
mod chart;
mod contender;
mod costs;
mod driver;
mod job;
mod nats;
mod network;
mod process;
mod rabbitmq;
mod redis;
mod tables;
mod tolva_cluster;
mod wire;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::contender::{Broker, CONTENDERS, Class, Contender};
use crate::job::{Job, Measured, Runner};

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

const JOBS: [(&str, Job); 7] = [
    ("100B", Job::FlatOut { size: 100 }),
    ("1KiB", Job::FlatOut { size: 1 << 10 }),
    ("16KiB", Job::FlatOut { size: 16 << 10 }),
    ("120KB", Job::FlatOut { size: 120_000 }),
    ("connections", Job::Connections),
    ("light", Job::Paced { is_tuned: false }),
    ("latency", Job::Paced { is_tuned: true }),
];

/// Compare Tolva with the peers that are on PATH.
#[derive(Parser)]
struct Options {
    /// The brokers to run.
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "tolva,redis,nats,rabbitmq"
    )]
    peers: Vec<Broker>,
    /// Sizes to run flat out, 32 producers that wait for each confirm, and 1,000 msg/s with Tolva's
    /// default settings and with its low-latency profile.
    #[arg(long, value_delimiter = ',', default_values = JOBS.map(|(name, _)| name), value_parser = job_parser())]
    jobs: Vec<Job>,
    /// Whether a broker syncs before it confirms, the brokers that speak AMQP under one client, and
    /// clusters of three nodes.
    #[arg(long, value_delimiter = ',', default_value = "synced,unsynced,amqp")]
    classes: Vec<Class>,
    /// How long to measure each job.
    #[arg(long, default_value = "3s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Adds this to each round trip between a cluster's nodes. It needs unshare, ip and nft.
    #[arg(long, value_parser = humantime::parse_duration)]
    node_round_trip: Option<Duration>,
    /// Where to draw the chart [default: docs/reference/peers.svg, unless something was left out]
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Give Tolva's own CPU time and allocations for each message instead.
    #[arg(long, conflicts_with_all = ["peers", "jobs", "classes", "chart"])]
    costs: bool,
    /// `cargo bench` passes this, and `cargo test` does not.
    #[arg(long, hide = true)]
    bench: bool,
}

fn job_parser() -> impl TypedValueParser<Value = Job> {
    let named = |name: String| {
        JOBS.iter()
            .find(|job| job.0 == name)
            .expect("clap checked it")
            .1
    };
    PossibleValuesParser::new(JOBS.map(|(name, _)| name)).map(named)
}

fn main() -> ExitCode {
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    match Options::parse().compare() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

impl Options {
    fn compare(&self) -> Outcome<()> {
        if self.node_round_trip.is_some() {
            network::enter_own_namespace()?;
        }
        let runner = Runner::new(self.duration, self.node_round_trip)?;
        if self.costs {
            return costs::print(&runner);
        }
        let mut contenders = CONTENDERS.to_vec();
        contenders.retain(|it| self.peers.contains(&it.broker) && self.classes.contains(&it.class));
        let alone = CONTENDERS.iter().filter(|it| it.class != Class::Cluster);
        let is_whole = alone.eq(&contenders) && self.jobs.len() == JOBS.len();
        let mut versions = Vec::new();
        for &broker in &self.peers {
            let version = broker
                .version()
                .map_err(|error| format!("{error}; or leave it out of --peers"))?;
            if broker == Broker::Nats && !nats::can_sync(&version) {
                println!(
                    "NATS {version} cannot sync before it confirms, so it has no synced rows.\n"
                );
                contenders.retain(|it| it.broker != broker || it.class == Class::Unsynced);
            }
            versions.push(format!("{} {version}", broker.name()));
        }
        let results = self.measure(&contenders, &runner)?;
        let cores = std::thread::available_parallelism()?;
        let caption = format!(
            "{}. One producer and one consumer, sharing {cores} cores with the broker.",
            versions.join(", ")
        );
        println!("{caption} Each figure is of {:?}.", self.duration);
        tables::print(&results, &self.classes, &self.jobs);
        let readme_chart = is_whole
            .then(|| concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/peers.svg").into());
        if let Some(path) = self.chart.clone().or(readme_chart) {
            std::fs::write(
                &path,
                chart::draw(&results, &self.classes, &self.jobs, &caption)?,
            )?;
            eprintln!("\nThe chart is in {}", path.display());
        }
        Ok(())
    }

    fn measure(&self, contenders: &[Contender], runner: &Runner) -> Outcome<Vec<Measured>> {
        let mut results = Vec::new();
        for contender in contenders {
            let mut jobs = self.jobs.clone();
            jobs.retain(|job| job.runs_in(contender.class));
            for jobs in jobs.chunk_by(|a, b| a.is_charted() && b.is_charted()) {
                results.extend(contender.measure(jobs, runner)?);
            }
        }
        Ok(results)
    }
}
