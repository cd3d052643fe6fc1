//! `tolva topic`: making, changing and looking at topics.

use super::resource::{self, Resource};
use crate::Result;
use crate::cli::config::flags::{TopicFlags, patch};
use crate::cli::output::consent::{Consent, Removed};
use crate::cli::output::table::Column;
use crate::cli::remote::Remote;

const COLUMNS: &[Column] = &[
    ("NAME", "/name"),
    ("PARTITIONS", "/partitions"),
    ("MESSAGES", "/stats/messages"),
    ("SIZE", "/stats/bytes"),
    ("RETENTION", "/retention"),
    ("DURABILITY", "/durability"),
];
const OFFSET_COLUMNS: &[Column] = &[
    ("PARTITION", "/partition"),
    ("START", "/start"),
    ("END", "/end"),
];

/// Create, list, change and empty topics and streams.
#[derive(clap::Args)]
pub struct Topic {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a topic, or a stream with --retention limits. One that exists takes the settings that
    /// are given
    Create {
        topic: String,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        settings: TopicFlags,
    },
    /// List the topics, queues included
    #[command(alias = "ls")]
    List,
    /// Show a topic's settings and stats
    Show { topic: String },
    /// Change the settings that are given
    #[command(aliases = ["change", "update"])]
    Set {
        topic: String,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        settings: TopicFlags,
    },
    /// Show the offsets that each partition holds
    Offsets { topic: String },
    /// Drop every message, for every group
    Purge {
        topic: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete a topic, its groups and its messages
    #[command(alias = "rm")]
    Delete {
        topic: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Topic {
    pub fn run(self) -> Result<()> {
        let client = self.remote.connect()?;
        let named = |topic| Resource::topic(&self.remote, &client, topic);
        match &self.action {
            Action::Create {
                topic,
                consent,
                settings,
            } => named(topic)
                .confirm_settings(consent, &patch(settings))?
                .create(patch(settings)),
            Action::List => resource::list(&self.remote, &client, ("/v1", "topics"), COLUMNS),
            Action::Show { topic } => named(topic).show(),
            Action::Set {
                topic,
                consent,
                settings,
            } => named(topic)
                .confirm_settings(consent, &patch(settings))?
                .set(patch(settings)),
            Action::Offsets { topic } => {
                named(topic).report_partitions(&named(topic).get("/offsets")?, OFFSET_COLUMNS)
            }
            Action::Purge { topic, consent } => named(topic).purge(consent),
            Action::Delete { topic, consent } => named(topic).delete(consent, Removed::Messages),
        }
    }
}
