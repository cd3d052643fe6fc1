//! `tolva dlq`: listing, replaying and discarding dead letters.

use serde_json::{Value, json};

use super::resource::{Limit, Resource};
use crate::cli::config::units;
use crate::cli::output::consent::{Consent, Removed};
use crate::cli::output::table::Column;
use crate::cli::remote::{QueueOrGroup, Remote};
use crate::{Error, MessageId, Result};

const COLUMNS: &[Column] = &[
    ("ID", "/id"),
    ("FAILED", "/deadLetter/deadLetteredAtMs"),
    ("ATTEMPTS", "/deadLetter/attempts"),
    ("REASON", "/deadLetter/reason"),
    ("BODY", "/body"),
];

/// List, replay and discard the dead letters of a queue or group.
#[derive(clap::Args)]
pub struct Dlq {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show dead letters, and why each failed
    #[command(visible_alias = "peek", alias = "ls")]
    List {
        #[command(flatten)]
        source: QueueOrGroup,
        #[command(flatten)]
        limit: Limit,
    },
    /// Return dead letters to the queue or group that failed them, with fresh attempts
    Replay {
        #[command(flatten)]
        source: QueueOrGroup,
        #[command(flatten)]
        selection: SelectionArgs,
        /// No more than this many a second
        #[arg(long, value_parser = units::rate)]
        rate: Option<f64>,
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
struct SelectionArgs {
    /// Those with these ids
    ids: Vec<MessageId>,

    /// The oldest ones, up to this many
    #[arg(short = 'n', long, value_parser = units::count::<u64>)]
    count: Option<u64>,

    /// Every one
    #[arg(short, long, conflicts_with_all = ["ids", "count"])]
    all: bool,
}

impl SelectionArgs {
    /// Builds the request. An empty list of ids is an error and does not mean "all", because it may
    /// come from an empty shell substitution.
    fn request(&self, rate: Option<f64>) -> Result<Value> {
        if self.ids.is_empty() && self.count.is_none() && !self.all {
            return Err(Error::invalid(
                "say which dead letters: give their ids, --count or --all",
            ));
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
        source.open(&client)?;
        let owner = match &source.group {
            Some(group) => Resource::group(&self.remote, &client, &source.queue, group),
            None => Resource::queue(&self.remote, &client, &source.queue),
        };
        match &self.action {
            Action::List { limit, .. } => owner.browse("/dead-letters", limit, COLUMNS),
            Action::Replay {
                selection, rate, ..
            } => {
                let reply =
                    owner.call("POST", "/dead-letters/replay", &selection.request(*rate)?)?;
                owner.report_count(&reply, "replayed", "dead letter")
            }
            Action::Discard {
                selection, consent, ..
            } => owner.report_count(
                &discard(&owner, selection.request(None)?, consent)?,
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
