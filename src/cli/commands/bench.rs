//! `tolva bench`: the flags of a load, and how its report is shown.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ValueEnum};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use serde::Serialize;

use crate::bench::{self, BenchTarget, Load, Report, STAMP_BYTES};
use crate::cli::config::settings::Cores;
use crate::cli::config::units;
use crate::cli::print;
use crate::cli::remote::Remote;
use crate::client::ClientBuilder;
use crate::{Broker, Durability, Error, ErrorKind, Result, limits};

const MAX_THREADS: u64 = 4096;
const MAX_KEYS: u64 = 100_000_000;
const MAX_WINDOW: u64 = 1_000_000;
const MAX_SPAN_MS: u64 = 24 * 3_600_000;

/// Measure throughput and latency, and check that every message arrives once and in order.
///
/// Each message is sent, received and acked with separate calls, and is counted only after it has
/// been confirmed, received and acked. The command fails if any message is lost, duplicated or
/// delivered out of order.
#[derive(Args)]
#[command(after_long_help = "Examples:
  tolva bench embedded --durability fsync --duration 30s
  tolva bench network --rate 10k --size 1KiB")]
pub struct Bench {
    /// Where the broker runs.
    #[arg(default_value = "embedded")]
    mode: Mode,
    #[command(flatten)]
    remote: Remote,
    /// Keep every connection on this shard (`network` mode only) [default: each connection moves to
    /// its topic's shard]
    #[arg(long, value_name = "N")]
    shard: Option<u32>,
    /// The number of publishing threads.
    #[arg(long, value_name = "N", default_value = "16", value_parser = units::count::<usize>)]
    producers: usize,
    /// The number of threads that receive and ack.
    #[arg(long, value_name = "N", default_value = "32", value_parser = units::count::<usize>)]
    consumers: usize,
    /// The number of queues. It is capped at the number of producers or consumers, whichever is
    /// lower.
    #[arg(long, value_name = "N", default_value = "8", value_parser = units::count::<usize>)]
    topics: usize,
    /// The size of each message body, at least 32 bytes.
    #[arg(long, default_value = "100", value_parser = units::size)]
    size: u64,
    /// Spread the messages over this many ordering keys.
    #[arg(long, value_name = "N", value_parser = units::count::<usize>)]
    keys: Option<usize>,
    /// The durability level, which decides when a publish is confirmed.
    #[arg(long, default_value = "memory", value_parser = ["memory", "write", "fsync"], ignore_case = true)]
    durability: String,
    /// The total messages per second across all producers, sent on a fixed schedule [default: as
    /// fast as possible]
    #[arg(long, value_name = "N", value_parser = |text: &str| units::count::<u64>(text.trim_end_matches("/s")))]
    rate: Option<u64>,
    /// The maximum number of unconfirmed messages per producer.
    #[arg(long, value_name = "N", default_value = "1000", value_parser = units::count::<usize>)]
    window: usize,
    /// Use the blocking `publish` call, which waits for each confirm, instead of `send`.
    #[arg(long, conflicts_with = "window")]
    blocking: bool,
    /// How long to measure.
    #[arg(long, default_value = "5s", value_parser = units::duration)]
    duration: Duration,
    /// How long to run before measuring.
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = units::duration)]
    warm_up: Duration,
    /// Measure a baseline instead of the broker, with the same threads, bodies and checks.
    #[arg(long, conflicts_with_all = ["compare", "keys"])]
    baseline: Option<Baseline>,
    /// Also run the flume baseline, and report the ratio of the two rates.
    #[arg(long)]
    compare: bool,
    /// Run one shard on each of these cores (`embedded` mode only) [default: all]
    #[arg(long, value_name = "0,1")]
    cores: Option<Cores>,
    /// Where a durable run stores its data. The run creates a temporary directory here and deletes
    /// it afterwards.
    #[arg(long, value_name = "DIR", default_value = ".")]
    data_dir: PathBuf,
    /// Write the latencies to an HdrHistogram log, in nanoseconds, with one tagged interval for
    /// each kind of latency.
    #[arg(long, value_name = "FILE")]
    hdr_log: Option<PathBuf>,
    /// Write an SVG plot of latency by percentile.
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    /// Run the broker in this process, through the library.
    Embedded,
    /// Connect to a running server over the native protocol. The run opens two connections per
    /// topic, and deletes its topics afterwards.
    Network,
}

#[derive(Clone, Copy, ValueEnum)]
enum Baseline {
    /// One bounded in-memory channel per topic.
    Flume,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct BenchOutput {
    #[serde(flatten)]
    report: Report,
    #[serde(skip_serializing_if = "Option::is_none")]
    baseline: Option<Report>,
}

impl Bench {
    pub fn run(self) -> Result<()> {
        self.check_mode()?;
        let load = self.load()?;
        // A channel does not order messages across its receivers, so the baseline uses no keys.
        let on_flume = || {
            measure(
                "flume",
                &Load {
                    keys: None,
                    ..load.clone()
                },
                &bench::bare_channels(&load),
            )
        };
        let report = match (self.baseline, self.mode) {
            (Some(Baseline::Flume), _) => on_flume()?,
            (None, Mode::Embedded) => self.on_embedded(&load)?,
            (None, Mode::Network) => self.on_network(&load)?,
        };
        let outcome = BenchOutput {
            report,
            baseline: self.compare.then(on_flume).transpose()?,
        };
        print(if self.remote.json {
            serde_json::to_string(&outcome).expect("a report is plain data")
        } else {
            outcome.table()
        })?;
        if let Some(path) = &self.hdr_log {
            save("--hdr-log", path, bench::interval_log(&outcome.report))?;
        }
        if let Some(path) = &self.plot {
            save("--plot", path, bench::percentile_plot(&outcome.report))?;
        }
        if !outcome.report.is_faultless() {
            return Err(Error::new(
                ErrorKind::Failed,
                "messages were lost, repeated or out of order",
            ));
        }
        Ok(())
    }

    /// Rejects flags that have no effect in this mode. Ignoring one would measure a different load
    /// than the user asked for.
    fn check_mode(&self) -> Result<()> {
        match self.mode {
            Mode::Embedded if self.shard.is_some() => Err(Error::invalid(
                "--shard applies only to `tolva bench network`",
            )),
            Mode::Network if self.cores.is_some() => Err(Error::invalid(
                "--cores applies only to `tolva bench embedded`; pass it to `tolva serve` instead",
            )),
            _ => Ok(()),
        }
    }

    fn load(&self) -> Result<Load> {
        let Self {
            producers,
            consumers,
            keys,
            rate,
            window,
            warm_up,
            duration,
            ..
        } = *self;
        limits::check_range("--producers", producers as u64, 1, MAX_THREADS)?;
        limits::check_range("--consumers", consumers as u64, 1, MAX_THREADS)?;
        limits::check_range(
            "--size",
            self.size,
            STAMP_BYTES as u64,
            limits::MAX_BODY_BYTES as u64,
        )?;
        limits::check_range("--keys", keys.unwrap_or(1) as u64, 1, MAX_KEYS)?;
        limits::check_range("--window", window as u64, 1, MAX_WINDOW)?;
        limits::check_range(
            "--duration in milliseconds",
            duration.as_millis() as u64,
            1,
            MAX_SPAN_MS,
        )?;
        limits::check_range(
            "--warm-up in milliseconds",
            warm_up.as_millis() as u64,
            0,
            MAX_SPAN_MS,
        )?;
        let topics = self.topics.min(producers).min(consumers);
        let size = self.size as usize;
        Ok(Load {
            producers,
            consumers,
            topics,
            size,
            keys,
            rate,
            window,
            is_blocking: self.blocking,
            warm_up,
            duration,
        })
    }

    fn durability(&self) -> Durability {
        serde_json::from_value(self.durability.to_lowercase().into()).expect("clap checked it")
    }

    fn on_network(&self, load: &Load) -> Result<Report> {
        let clients = self.shard.into_iter().fold(
            self.remote
                .login
                .client_of(&self.remote.native_url()?)?
                .prefetch(load.window),
            ClientBuilder::shard,
        );
        measure(
            "tolva",
            load,
            &bench::remote_queues(&clients, load, self.durability())?,
        )
    }

    fn on_embedded(&self, load: &Load) -> Result<Report> {
        let durability = self.durability();
        let data = (durability != Durability::Memory)
            .then(|| self.scratch_dir())
            .transpose()?;
        let builder = data.iter().fold(Broker::builder(), |builder, data| {
            builder.data_dir(data.path())
        });
        let broker = self
            .cores
            .iter()
            .fold(builder, |builder, Cores(cores)| {
                builder.cores(cores.clone())
            })
            .open()?;
        let report = measure("tolva", load, &bench::queues(&broker, load, durability)?);
        broker.close().and(report)
    }

    /// Avoids the system's temporary directory, which may be in memory, where a sync costs nothing.
    fn scratch_dir(&self) -> Result<tempfile::TempDir> {
        let parent = &self.data_dir;
        let made = std::fs::create_dir_all(parent)
            .and_then(|()| tempfile::TempDir::with_prefix_in("tolva-bench-", parent));
        made.map_err(|error| unwritable("--data-dir", parent, error))
    }
}

fn save(flag: &str, path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    std::fs::write(path, content).map_err(|error| unwritable(flag, path, error))
}

fn unwritable(flag: &str, path: &Path, error: std::io::Error) -> Error {
    Error::new(
        ErrorKind::Io,
        format!(
            "cannot write to {}: {error}; choose another {flag}",
            path.display()
        ),
    )
}

/// The bar goes to standard error, and only if that is a terminal.
fn measure(name: &'static str, load: &Load, targets: &[impl BenchTarget]) -> Result<Report> {
    let style =
        ProgressStyle::with_template("{prefix} {bar:40} {msg}").expect("the template is valid");
    let bar = ProgressBar::new((load.warm_up + load.duration).as_millis() as u64)
        .with_style(style)
        .with_prefix(name);
    let report = bench::run(load, targets, |elapsed, received| {
        let phase = if elapsed < load.warm_up {
            "warming up"
        } else {
            "measuring"
        };
        bar.set_position(elapsed.as_millis() as u64);
        bar.set_message(format!("{phase}: {} received", HumanCount(received)));
    });
    bar.finish_and_clear();
    report
}

impl BenchOutput {
    fn table(&self) -> String {
        let Self {
            report,
            baseline: Some(baseline),
        } = self
        else {
            return self.report.to_string();
        };
        let ratio = report.msg_per_sec as f64 / baseline.msg_per_sec.max(1) as f64;
        format!(
            "Tolva: {report}\n\nBare flume channels: {baseline}\n\nTolva reached {ratio:.2} of the channels' rate."
        )
    }
}
