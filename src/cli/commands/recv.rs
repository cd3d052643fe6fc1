//! `tolva recv`: prints messages, and acks each one once it has been read from the output. Until
//! then its lease is renewed.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use crate::blocking::block_on;
use crate::cli::config::units;
use crate::cli::output::exit::NOTHING_RECEIVED;
use crate::cli::output::sink::Sink;
use crate::cli::output::{MessageFormat, note};
use crate::cli::remote::{QueueOrGroup, Remote};
use crate::client::Delivery;
use crate::model::receipt::Verdict;
use crate::worker::{GroupConsumer, LeaseRenewer, MIN_LEASE, Settlement};
use crate::{DeliveryMode, ErrorKind, LeaseOptions, Result};

const BATCH_MESSAGES: u64 = 100;

/// Receive messages from a queue or group, print them and ack them.
///
/// If the output is a pipe, a message is acked after the reader has read it. If the output is a
/// file, a message is acked after the file has been synced. Unread messages stay in the queue.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  tolva recv jobs --wait 30s
  tolva recv events --group audit --all --json")]
pub struct Recv {
    #[command(flatten)]
    source: QueueOrGroup,

    /// Receive up to this many messages [default: 1, or no limit with --all or --follow]
    #[arg(short = 'n', long, value_parser = units::count::<u64>)]
    count: Option<u64>,

    /// Receive messages until no more are ready
    #[arg(short, long)]
    all: bool,

    /// Keep waiting for new messages
    #[arg(short, long, conflicts_with_all = ["all", "wait"])]
    follow: bool,

    /// How long to wait for each message, such as 30s
    #[arg(short, long, default_value = "0", value_name = "DURATION", value_parser = units::duration)]
    wait: Duration,

    /// Do not print a newline after each body
    #[arg(long, conflicts_with = "json")]
    raw: bool,

    #[command(flatten)]
    remote: Remote,
}

impl Recv {
    pub fn run(self) -> Result<ExitCode> {
        let group = self.source.open(&self.remote.connect()?)?;
        let config = group.config()?;
        let consumer = group.consumer()?;
        let printer = Printer {
            sink: Sink::of_stdout()?,
            format: MessageFormat::new(self.remote.json, self.raw),
            renewer: LeaseRenewer::start(Arc::new(GroupConsumer {
                group,
                consumer: consumer.clone(),
            }))?,
            lease: Duration::from_millis(config.lease_ms).max(MIN_LEASE),
        };
        // At-most-once messages cannot be released, so they are not prefetched.
        let batch_messages = if config.delivery == DeliveryMode::AtMostOnce {
            1
        } else {
            BATCH_MESSAGES
        };
        let wanted = self
            .count
            .unwrap_or(if self.all || self.follow { u64::MAX } else { 1 });
        let wait = if self.follow {
            Duration::MAX
        } else {
            self.wait
        };
        let mut taken = 0;
        while taken < wanted {
            let most = (wanted - taken).min(batch_messages) as usize;
            let batch = consumer.lease_timeout(
                LeaseOptions::new(most).per_key(most).lease(printer.lease),
                wait,
            )?;
            taken += batch.len() as u64;
            if batch.is_empty() || !printer.print(batch)? {
                break;
            }
        }
        if taken == 0 && !self.remote.json {
            note("no message is ready");
        }
        Ok(if taken == 0 {
            NOTHING_RECEIVED.into()
        } else {
            ExitCode::SUCCESS
        })
    }
}

struct Printer {
    sink: Sink,
    format: MessageFormat,
    renewer: LeaseRenewer,
    lease: Duration,
}

impl Printer {
    /// Acks the messages that the reader takes, and releases the others. Returns false if the
    /// reader has gone.
    fn print(&self, batch: Vec<Delivery>) -> Result<bool> {
        let leases = Vec::from_iter(
            batch
                .iter()
                .map(|delivery| self.renewer.track(delivery.receipt(), self.lease)),
        );
        let mut has_reader = Ok(true);
        let mut unsynced = Vec::new();
        let mut unread = Vec::new();
        let mut acks = Vec::new();
        for (delivery, lease) in batch.into_iter().zip(leases) {
            if has_reader == Ok(true) {
                has_reader = self
                    .sink
                    .deliver(&self.format.render(&delivery, Some(delivery.attempt())));
            }
            delivery.into_receipt();
            match has_reader {
                Ok(true) if self.sink.needs_sync() => unsynced.push(lease),
                Ok(true) => acks.push(lease.settle(Verdict::Ack)),
                _ => unread.push(lease),
            }
        }
        let synced = self.sink.sync();
        if synced.is_ok() {
            acks.extend(unsynced.drain(..).map(|lease| lease.settle(Verdict::Ack)));
        }
        let releases = Vec::from_iter(
            unsynced
                .into_iter()
                .chain(unread)
                .map(|lease| lease.settle(Verdict::Release)),
        );
        if count_stale(acks)? > 0 {
            note("warning: a lease expired, so its message may be delivered again");
        }
        // Releasing a message also returns those behind it with the same key, so stale receipts are
        // expected here.
        count_stale(releases)?;
        synced.and(has_reader)
    }
}

/// Waits for every confirm, and returns how many of the receipts were stale.
fn count_stale(confirms: Vec<Settlement>) -> Result<usize> {
    confirms
        .into_iter()
        .try_fold(0, |stale, confirm| match block_on(confirm.confirmed()) {
            Err(error) if error.kind() == ErrorKind::Stale => Ok(stale + 1),
            outcome => outcome.map(|()| stale),
        })
}
