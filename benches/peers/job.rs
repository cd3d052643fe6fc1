//! The jobs that every broker runs, and their measurements.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use indicatif::HumanCount;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tolva::internals::load::{self, BenchTarget, Load, Report};
use tolva::{Error, ErrorKind, Result};

use crate::Outcome;
use crate::contender::{Class, Contender};
use crate::process::Server;
use crate::wire::ANSWER_TIMEOUT;

/// The most messages that are unconfirmed, and the most that are unacked.
pub const WINDOW: usize = 1000;
const PACED_RATE: u64 = 1000;
const SMALL_SIZE: usize = 100;
const MAX_BACKLOG: u64 = 10 * WINDOW as u64;
const CONNECTIONS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    FlatOut {
        size: usize,
    },
    /// Many producers, each with a queue and a consumer of its own, that wait for every confirm.
    Connections,
    /// With Tolva's low-latency profile if it `is_tuned`, and otherwise with its defaults.
    Paced {
        is_tuned: bool,
    },
}

impl Job {
    pub fn queues(self) -> usize {
        match self {
            Self::Connections => CONNECTIONS,
            _ => 1,
        }
    }

    pub fn is_paced(self) -> bool {
        matches!(self, Self::Paced { .. })
    }

    /// Whether the README's chart shows it. Every class runs those, and the paced jobs.
    pub fn is_charted(self) -> bool {
        matches!(self, Self::FlatOut { size } if size <= 16 << 10)
    }

    pub fn runs_in(self, class: Class) -> bool {
        match self {
            Self::Paced { is_tuned: true } => class != Class::Cluster,
            _ => self.is_charted() || self.is_paced() || class == Class::Amqp,
        }
    }

    pub fn load(self, duration: Duration) -> Load {
        Load {
            producers: self.queues(),
            consumers: self.queues(),
            topics: self.queues(),
            size: match self {
                Self::FlatOut { size } => size,
                Self::Connections | Self::Paced { .. } => SMALL_SIZE,
            },
            keys: None,
            rate: self.is_paced().then_some(PACED_RATE),
            window: WINDOW,
            is_blocking: self == Self::Connections,
            warm_up: Duration::ZERO,
            duration,
        }
    }

    pub fn title(self) -> String {
        match self {
            Self::FlatOut { size } if size % 1024 == 0 => format!("{} KiB", size / 1024),
            Self::FlatOut { size } if size % 1000 == 0 => format!("{} KB", size / 1000),
            Self::FlatOut { size } => format!("{size} B"),
            Self::Connections => format!("{CONNECTIONS} producers that wait for each confirm"),
            Self::Paced { is_tuned } => format!(
                "{SMALL_SIZE} B at {} msg/s, Tolva with its {}",
                HumanCount(PACED_RATE),
                match is_tuned {
                    true => "low-latency profile",
                    false => "default settings",
                }
            ),
        }
    }
}

pub struct Measured {
    pub contender: Contender,
    pub job: Job,
    pub report: Report,
    /// From the first publish until the last message was received.
    pub cpu_us_per_message: f64,
}

pub struct Runner {
    pub duration: Duration,
    /// What is added between a cluster's nodes.
    pub node_round_trip: Option<Duration>,
    is_interrupted: Arc<AtomicBool>,
}

impl Runner {
    /// Installs a signal handler that fails the run normally, so that the server is stopped and its
    /// files are removed.
    pub fn new(duration: Duration, node_round_trip: Option<Duration>) -> Outcome<Self> {
        let is_interrupted = Arc::<AtomicBool>::default();
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, is_interrupted.clone())?;
        }
        Ok(Self {
            duration,
            node_round_trip,
            is_interrupted,
        })
    }

    pub fn steady<T>(&self, target: T) -> Steady<T> {
        Steady {
            target,
            sent: Counter::default(),
            received: Counter::default(),
            is_interrupted: self.is_interrupted.clone(),
        }
    }

    /// There is one of `targets` for each queue of the jobs.
    pub fn measure<T: BenchTarget>(
        &self,
        contender: Contender,
        jobs: &[Job],
        server: &Server,
        targets: Vec<T>,
    ) -> Outcome<Vec<Measured>> {
        let targets = Vec::from_iter(targets.into_iter().map(|it| self.steady(it)));
        let measure = |&job: &Job| {
            eprint!("{}, {}: ", contender.name(), job.title());
            // The warm-up is a run of its own, so that the CPU time below is that of a known number
            // of messages.
            Steady::run_all(&targets, job, self.duration / 6)?;
            let cpu_before = server.cpu_time();
            let report = Steady::run_all(&targets, job, self.duration)?;
            let cpu_us = server.cpu_time().saturating_sub(cpu_before).as_micros() as f64;
            eprintln!("{} msg/s", HumanCount(report.msg_per_sec));
            Ok(Measured {
                contender,
                job,
                cpu_us_per_message: cpu_us / report.acked as f64,
                report,
            })
        };
        jobs.iter().map(measure).collect()
    }
}

/// Pauses the producer while it is far ahead of the consumer. Otherwise a broker that accepts
/// faster than it delivers would spend the run building a backlog, which is not counted, and would
/// seem slower than it is.
pub struct Steady<T> {
    target: T,
    sent: Counter,
    received: Counter,
    is_interrupted: Arc<AtomicBool>,
}

/// On a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicU64);

impl<T: BenchTarget> Steady<T> {
    pub fn run(&self, job: Job, duration: Duration) -> Outcome<Report> {
        Self::run_all(std::slice::from_ref(self), job, duration)
    }

    fn run_all(targets: &[Self], job: Job, duration: Duration) -> Outcome<Report> {
        let report = load::run(&job.load(duration), targets, |_, _| ())?;
        if report.is_faultless() {
            Ok(report)
        } else {
            Err(format!("the checks failed:\n{report}").into())
        }
    }

    fn await_consumer(&self, sent: u64) -> Result<()> {
        let started = Instant::now();
        while !self.is_interrupted.load(Relaxed) {
            if sent <= self.received.0.load(Relaxed) + MAX_BACKLOG {
                return Ok(());
            }
            if started.elapsed() > ANSWER_TIMEOUT {
                return Err(Error::new(
                    ErrorKind::Timeout,
                    "the consumer has stopped receiving",
                ));
            }
            std::thread::sleep(Duration::from_micros(500));
        }
        Err(Error::new(ErrorKind::Closed, "interrupted"))
    }
}

impl<T: BenchTarget> BenchTarget for Steady<T> {
    type Received = T::Received;
    type Sent = T::Sent;
    type Acked = T::Acked;

    fn send(&self, body: Vec<u8>, key: Option<&[u8]>) -> Result<T::Sent> {
        let sent = self.sent.0.fetch_add(1, Relaxed);
        if sent.is_multiple_of(WINDOW as u64) {
            self.await_consumer(sent)?;
        }
        self.target.send(body, key)
    }

    fn receive(&self, timeout: Duration) -> Result<Option<T::Received>> {
        let received = self.target.receive(timeout)?;
        self.received
            .0
            .fetch_add(received.is_some().into(), Relaxed);
        Ok(received)
    }

    fn body(received: &T::Received) -> &[u8] {
        T::body(received)
    }

    fn ack(received: T::Received) -> Result<T::Acked> {
        T::ack(received)
    }
}
