//! The jobs that every broker runs, and their measurements.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use indicatif::HumanCount;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tolva::internals::load::{self, BenchTarget, Load, Report};
use tolva::{Error, ErrorKind, Result};

use crate::Outcome;
use crate::contender::Contender;
use crate::process::Server;
use crate::wire::ANSWER_TIMEOUT;

/// The most messages that are unconfirmed, and the most that are unacked.
pub const WINDOW: usize = 1000;
const PACED_RATE: u64 = 1000;
const PACED_SIZE: usize = 100;
const MAX_BACKLOG: u64 = 10 * WINDOW as u64;

#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    FlatOut { size: usize },
    Paced,
}

impl Job {
    pub fn load(self, duration: Duration) -> Load {
        let (size, rate) = match self {
            Self::FlatOut { size } => (size, None),
            Self::Paced => (PACED_SIZE, Some(PACED_RATE)),
        };
        let warm_up = Duration::ZERO;
        Load {
            producers: 1,
            consumers: 1,
            topics: 1,
            size,
            keys: None,
            rate,
            window: WINDOW,
            warm_up,
            duration,
        }
    }

    pub fn title(self) -> String {
        match self {
            Self::FlatOut { size } if size % 1024 == 0 => format!("{} KiB", size / 1024),
            Self::FlatOut { size } => format!("{size} B"),
            Self::Paced => format!("{PACED_SIZE} B at {} msg/s", HumanCount(PACED_RATE)),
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

    pub fn measure(
        &self,
        contender: Contender,
        jobs: &[Job],
        server: &Server,
        target: impl BenchTarget,
    ) -> Outcome<Vec<Measured>> {
        let target = self.steady(target);
        let measure = |&job: &Job| {
            eprint!("{}, {}: ", contender.name(), job.title());
            // The warm-up is a run of its own, so that the CPU time below is that of a known number
            // of messages.
            target.run(job, self.duration / 6)?;
            let cpu_before = server.cpu_time();
            let report = target.run(job, self.duration)?;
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
        let report = load::run(&job.load(duration), std::slice::from_ref(self), |_, _| ())?;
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
