//! `tolva queue`: making, changing and looking at queues.

use super::resource::{self, BACKLOG_COLUMNS, Limit, Resource};
use crate::Result;
use crate::cli::config::flags::{QueueFlags, patch};
use crate::cli::output::consent::{Consent, Removed};
use crate::cli::remote::Remote;

/// Create, list, change and empty queues.
#[derive(clap::Args)]
pub struct Queue {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a queue. One that exists takes the settings that are given
    Create {
        queue: String,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        settings: QueueFlags,
    },
    /// List the queues and their backlogs
    #[command(alias = "ls")]
    List,
    /// Show a queue's settings and stats
    Show { queue: String },
    /// Change the settings that are given
    #[command(aliases = ["change", "update"])]
    Set {
        queue: String,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        settings: QueueFlags,
    },
    /// Show messages without taking them
    Peek {
        queue: String,
        #[command(flatten)]
        limit: Limit,
    },
    /// Hand out no messages; publishing goes on
    Pause { queue: String },
    /// End a pause
    Resume { queue: String },
    /// Drop every message, leased ones too
    Purge {
        queue: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete a queue and its messages, with any other groups of its topic. Its dead-letter queue
    /// stays
    #[command(alias = "rm")]
    Delete {
        queue: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Queue {
    pub fn run(self) -> Result<()> {
        let client = self.remote.connect()?;
        let named = |queue| Resource::queue(&self.remote, &client, queue);
        match &self.action {
            Action::Create {
                queue,
                consent,
                settings,
            } => named(queue)
                .confirm_settings(consent, &patch(settings))?
                .create(patch(settings)),
            Action::List => {
                resource::list(&self.remote, &client, ("/v1", "queues"), BACKLOG_COLUMNS)
            }
            Action::Show { queue } => named(queue).show(),
            Action::Set {
                queue,
                consent,
                settings,
            } => named(queue)
                .confirm_settings(consent, &patch(settings))?
                .set(patch(settings)),
            Action::Peek { queue, limit } => named(queue).peek(limit),
            Action::Pause { queue } => named(queue).pause(),
            Action::Resume { queue } => named(queue).resume(),
            Action::Purge { queue, consent } => named(queue).purge(consent),
            Action::Delete { queue, consent } => named(queue).delete(consent, Removed::Messages),
        }
    }
}
