//! `tolva dlq`: listing, replaying and discarding dead letters.

use serde_json::{Value, json};

use super::resource::{Limit, Resource};
use super::task;
use crate::cli::config::units;
use crate::cli::output::consent::{Consent, Removed};
use crate::cli::output::table::Column;
use crate::cli::remote::{QueueOrGroup, Remote};
use crate::{Error, ErrorKind, MessageId, Result};

const COLUMNS: &[Column] = &[
    ("ID", "/id"),
    ("FAILED", "/deadLetter/deadLetteredAtMs"),
    ("ATTEMPTS", "/deadLetter/attempts"),
    ("REASON", "/deadLetter/reason"),
    ("BODY", "/body"),
];

/// List, replay and discard the dead letters of a queue or group.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  tolva dlq list jobs
  tolva dlq replay jobs --all --rate 50/s")]
pub struct Dlq {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List dead letters, with the reason for each failure
    #[command(visible_alias = "peek", alias = "ls")]
    List {
        #[command(flatten)]
        source: QueueOrGroup,
        #[command(flatten)]
        limit: Limit,
    },
    /// Send dead letters back to the queue or group where they failed, and reset their attempt
    /// counts
    Replay {
        #[command(flatten)]
        source: QueueOrGroup,
        #[command(flatten)]
        selection: SelectionArgs,
        /// The maximum number of messages per second
        #[arg(long, value_parser = units::rate)]
        rate: Option<f64>,
        /// The queue to replay from, if a dead-letter exchange routes to several queues
        #[arg(long, value_name = "QUEUE")]
        from: Option<String>,
        /// Start the task and exit without waiting. Use `tolva task` to watch or stop it
        #[arg(long)]
        background: bool,
    },
    /// Delete dead letters permanently
    Discard {
        #[command(flatten)]
        source: QueueOrGroup,
        #[command(flatten)]
        selection: SelectionArgs,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct SelectionArgs {
    /// Select the messages with these ids
    ids: Vec<MessageId>,

    /// Select up to this many of the oldest messages
    #[arg(short = 'n', long, value_parser = units::count::<u64>)]
    count: Option<u64>,

    /// Select all messages
    #[arg(short, long, conflicts_with_all = ["ids", "count"])]
    all: bool,
}

impl SelectionArgs {
    /// Builds the request. An empty list of ids is an error and does not mean "all", because it may
    /// come from an empty shell substitution.
    pub fn request(&self, rate: Option<f64>, noun: &str) -> Result<Value> {
        if self.ids.is_empty() && self.count.is_none() && !self.all {
            return Err(Error::invalid(format!(
                "no {noun} were selected; give their ids, or use --count or --all"
            )));
        }
        let ids = Some(&self.ids).filter(|ids| !ids.is_empty());
        Ok(json!({"ids": ids, "maxMessages": self.count, "ratePerSec": rate}))
    }
}

impl Dlq {
    pub fn run(self) -> Result<()> {
        let client = self.remote.connect()?;
        let (Action::List { source, .. }
        | Action::Replay { source, .. }
        | Action::Discard { source, .. }) = &self.action;
        let owner = Resource::consumed(&self.remote, &client, source)?;
        match &self.action {
            Action::List { limit, .. } => {
                owner.browse("/dead-letters", &Value::Null, limit, COLUMNS)
            }
            Action::Replay {
                selection,
                rate,
                from,
                background,
                ..
            } => {
                let mut request = selection.request(*rate, "dead letters")?;
                request["from"] = json!(from);
                let started = match owner.call("POST", "/dead-letters/start-replay", &request) {
                    // No queue holds dead letters, so there is nothing for a task to do.
                    Err(error)
                        if error.kind() == ErrorKind::Conflict
                            && owner.get("")?["stats"]["deadLetters"] == 0
                            && !background =>
                    {
                        return owner.report_count(
                            &json!({"replayed": 0}),
                            "replayed",
                            "dead letter",
                        );
                    }
                    started => started?,
                };
                if *background {
                    return task::report_start(&self.remote, &started);
                }
                let reply = json!({"replayed": task::wait_for(&client, started)?["done"]});
                owner.report_count(&reply, "replayed", "dead letter")
            }
            Action::Discard {
                selection, consent, ..
            } => owner.report_count(
                &discard(&owner, selection.request(None, "dead letters")?, consent)?,
                "discarded",
                "dead letter",
            ),
        }
    }
}

/// If the user is asked to confirm, it discards no more than the count that was shown. Dead letters
/// that arrive in the meantime are kept.
fn discard(owner: &Resource, mut request: Value, consent: &Consent) -> Result<Value> {
    if let Some(preview) = owner.preview(consent, "discard", &request)? {
        if preview.messages == 0 {
            return Ok(json!({"discarded": 0}));
        }
        consent.ask_about(
            &preview,
            Removed::DeadLetters,
            &format!("Discard them from {}", owner.label),
        )?;
        request["maxMessages"] = preview.messages.into();
    }
    owner.call("DELETE", "/dead-letters", &request)
}
