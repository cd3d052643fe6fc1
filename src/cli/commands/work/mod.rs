//! `tolva work`: a [`Worker`] whose handler is a command.

mod child;

use std::ffi::OsString;
use std::io;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;
use tracing::level_filters::LevelFilter;

use self::child::Children;
use super::serve::stop_signals;
use crate::cli::config::units;
use crate::cli::output::logging::{LogFormat, start_logging};
use crate::cli::output::{json_line, note, print};
use crate::cli::remote::{QueueOrGroup, Remote};
use crate::{Error, ErrorKind, Failure, Job, Result, Worker};

/// Run a command for each message, and ack the message if the command succeeds.
///
/// The command receives the message body on standard input. Its environment includes
/// TOLVA_MESSAGE_ID, TOLVA_ATTEMPT, TOLVA_ORDERING_KEY and TOLVA_HEADERS. Exit code 0 acks the
/// message, and exit code 65 dead-letters it. After any other exit code, the message is retried.
///
/// On SIGINT or SIGTERM, the worker stops taking messages and waits for the running commands. A
/// second signal sends SIGTERM to those commands, and a third sends SIGKILL.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  tolva work jobs -- ./handle-job.sh
  tolva work jobs --concurrency 4 -- sh -c 'optipng \"$(cat)\"'")]
pub struct Work {
    #[command(flatten)]
    source: QueueOrGroup,

    /// How many commands to run in parallel
    #[arg(short, long, default_value = "1", value_name = "N", value_parser = units::count::<usize>)]
    concurrency: usize,

    /// The exit codes that dead-letter a message without retrying it
    #[arg(
        long,
        default_value = "65",
        value_name = "CODES",
        value_delimiter = ','
    )]
    #[arg(value_parser = clap::value_parser!(i32).range(1..256))]
    permanent: Vec<i32>,

    /// Pause after this many consecutive retryable failures. Use 0 to never pause
    #[arg(long, default_value = "10", value_name = "N")]
    breaker: u32,

    /// How long the --breaker pause lasts. The worker then tries a single message
    #[arg(long, default_value = "5s", value_name = "DURATION", value_parser = units::duration)]
    breaker_pause: Duration,

    /// Exit when no command has run for this long
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    until_idle: Option<Duration>,

    #[command(flatten)]
    remote: Remote,

    /// The command and its arguments, after --. For a pipeline, use sh -c '...'
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Work {
    pub fn run(self) -> Result<()> {
        child::check_runnable(&self.command[0]).map_err(|error| self.cannot_run(&error))?;
        let group = self.source.open(&self.remote.connect()?)?;
        let breaker = Some(self.breaker).filter(|failures| *failures > 0);
        let worker = group
            .worker()
            .concurrency(self.concurrency)
            .breaker(breaker, self.breaker_pause);
        let children = Arc::new(Children::new());
        start_logging(LevelFilter::INFO, LogFormat::Text);
        stop_on_signals(worker.clone(), children.clone())?;
        self.until_idle
            .inspect(|idle| stop_when_idle(worker.clone(), children.clone(), *idle));

        let fatal = OnceLock::new();
        worker.run(|job| {
            self.handle(&job, &children).unwrap_or_else(|error| {
                // Every other message would fail in the same way.
                fatal.get_or_init(|| error);
                worker.stop();
                Err(Failure::untried())
            })
        })?;
        fatal.into_inner().map_or(Ok(()), Err)
    }

    /// The outer error means that the command cannot be run at all.
    fn handle(&self, job: &Job, children: &Children) -> Result<Result<(), Failure>> {
        let program = &self.command[0];
        let started = Instant::now();
        let status = match children.run(|| child::command(self, job)) {
            Ok(status) => status,
            Err(error) if error.kind() == io::ErrorKind::ArgumentListTooLong => {
                return Ok(Err(Failure::permanent(
                    "its headers are too large for a command's environment",
                )));
            }
            Err(error) => return Err(self.cannot_run(&error)),
        };
        let id = job.id();
        let attempt = job.attempt();
        let reason = format!("{} ended with {status}", program.display());
        let (name, outcome) = match status.code() {
            Some(0) => ("acked", Ok(())),
            Some(code) if self.permanent.contains(&code) => {
                ("rejected", Err(Failure::permanent(&reason)))
            }
            _ => ("failed", Err(Failure::transient(&reason))),
        };
        if self.remote.json {
            let code = status.code();
            let ms = started.elapsed().as_millis();
            let line = json!({"id": id, "attempt": attempt, "outcome": name, "exitCode": code, "durationMs": ms});
            // The work is done, and must not be repeated because logging failed.
            print(json_line(&line)).unwrap_or_else(note);
        } else if outcome.is_err() {
            note(format_args!(
                "message {id} {name} at attempt {attempt}: {reason}"
            ));
        }
        Ok(outcome)
    }

    fn cannot_run(&self, error: &io::Error) -> Error {
        let (kind, advice) = match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::OutOfMemory => {
                (ErrorKind::Io, "lower --concurrency")
            }
            _ => (
                ErrorKind::Invalid,
                "give a program and its arguments, or sh -c '...' for a pipeline",
            ),
        };
        Error::new(
            kind,
            format!("cannot run {:?}: {error}; {advice}", self.command[0]),
        )
    }
}

fn stop_on_signals(worker: Worker, children: Arc<Children>) -> Result<()> {
    let mut signals = stop_signals()?;
    thread::spawn(move || {
        let mut signals = signals.forever();
        signals.next();
        worker.stop();
        if children.idle_for().is_none() {
            note(
                "stopping after the running commands finish; send the signal again to terminate \
                 them",
            );
        }
        signals.next();
        children.signal(Signal::TERM);
        signals.next();
        children.signal(Signal::KILL);
        std::process::exit(1);
    });
    Ok(())
}

fn stop_when_idle(worker: Worker, children: Arc<Children>, limit: Duration) {
    // A shorter limit could expire before the next message arrives.
    let limit = limit.max(Duration::from_millis(100));
    thread::spawn(move || {
        while let Some(left) = limit.checked_sub(children.idle_for().unwrap_or_default()) {
            thread::sleep(left);
        }
        worker.stop();
    });
}
