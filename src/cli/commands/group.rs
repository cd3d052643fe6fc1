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

/// Manage a topic's consumer groups.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  tolva group create events audit --start latest
  tolva group seek events audit \"2h ago\"")]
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
    /// Create a group, which receives every message of its topic. If it already exists, update the
    /// settings that you give
    Create {
        #[command(flatten)]
        name: Name,
        /// Where a new group starts: earliest, latest, an offset, a time, or a relative time such
        /// as "10m ago" [default: earliest]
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
    /// Change a group's settings
    #[command(aliases = ["change", "update"])]
    Set {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        settings: GroupFlags,
    },
    /// Show a group's unsettled messages without consuming them
    Peek {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        limit: Limit,
    },
    /// Show a group's committed offset and lag in each partition
    Offsets(Name),
    /// Move a group backwards or forwards to another position
    Seek {
        #[command(flatten)]
        name: Name,
        /// The new position: earliest, latest, an offset, a time, or a relative time such as "10m
        /// ago"
        #[arg(value_parser = units::position)]
        position: Position,
        /// Seek only in this partition
        #[arg(long)]
        partition: Option<u32>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Pause delivery to a group
    Pause(Name),
    /// Resume delivery to a paused group
    Resume(Name),
    /// Drop all of a group's unsettled messages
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
