//! `tolva group`: creating, changing, seeking and inspecting a topic's groups.

use serde_json::json;

use super::resource::{self, BACKLOG_COLUMNS, Limit, Resource, topic_path};
use crate::cli::config::flags::{GroupFlags, patch};
use crate::cli::config::units;
use crate::cli::output::consent::{Consent, Removed};
use crate::cli::output::table::Column;
use crate::cli::remote::Remote;
use crate::{Position, Result};

const OFFSET_COLUMNS: &[Column] = &[
    ("PARTITION", "/partition"),
    ("COMMITTED", "/committed"),
    ("END", "/end"),
    ("LAG", "/lag"),
];

/// Create, list, change and rewind a topic's groups.
#[derive(clap::Args)]
pub struct Group {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
struct Name {
    topic: String,
    group: String,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a group, which gets every message of its topic. One that exists takes the settings
    /// that are given
    Create {
        #[command(flatten)]
        name: Name,
        /// Where a new group starts: earliest, latest, an offset, a time, or as in "10m ago"
        /// [default: earliest]
        #[arg(long, value_name = "POSITION", value_parser = units::position)]
        start: Option<Position>,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        settings: GroupFlags,
    },
    /// List a topic's groups and their backlogs
    #[command(alias = "ls")]
    List { topic: String },
    /// Show a group's settings and stats
    Show(Name),
    /// Change the settings that are given
    #[command(aliases = ["change", "update"])]
    Set {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        settings: GroupFlags,
    },
    /// Show the messages that it has yet to settle, without taking them
    Peek {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        limit: Limit,
    },
    /// Show how far it has come in each partition
    Offsets(Name),
    /// Have it start over somewhere else, back or forward
    Seek {
        #[command(flatten)]
        name: Name,
        /// earliest, latest, an offset, a time, or as in "10m ago"
        #[arg(value_parser = units::position)]
        position: Position,
        /// In this partition alone
        #[arg(long)]
        partition: Option<u32>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Hand out no messages
    Pause(Name),
    /// End a pause
    Resume(Name),
    /// Drop every message that it has yet to settle
    Purge {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete a group
    #[command(alias = "rm")]
    Delete {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Group {
    pub fn run(self) -> Result<()> {
        let client = self.remote.connect()?;
        let named = |name: &Name| Resource::group(&self.remote, &client, &name.topic, &name.group);
        match &self.action {
            Action::Create {
                name,
                start,
                consent,
                settings,
            } => {
                let start = start.map(|start| ("start".to_owned(), json!(start)));
                let settings = patch(settings).into_iter().chain(start).collect();
                named(name)
                    .confirm_settings(consent, &settings)?
                    .create(settings)
            }
            Action::List { topic } => resource::list(
                &self.remote,
                &client,
                &topic_path(topic),
                "groups",
                BACKLOG_COLUMNS,
            ),
            Action::Show(name) => named(name).show(),
            Action::Set { name, settings } => named(name).set(patch(settings)),
            Action::Peek { name, limit } => named(name).peek(limit),
            Action::Offsets(name) => {
                named(name).report_partitions(&named(name).get("/offsets")?, OFFSET_COLUMNS)
            }
            Action::Seek {
                name,
                position,
                partition,
                consent,
            } => {
                let reply =
                    named(name).seek(consent, &json!({"to": position, "partition": partition}))?;
                named(name).report_partitions(&reply, OFFSET_COLUMNS)
            }
            Action::Pause(name) => named(name).pause(),
            Action::Resume(name) => named(name).resume(),
            Action::Purge { name, consent } => named(name).purge(consent),
            Action::Delete { name, consent } => named(name).delete(consent, Removed::Messages),
        }
    }
}
