//! `tolva queue`: creating, changing and inspecting queues.

use super::resource::{BACKLOG_COLUMNS, Limit, Resource};
use super::topic_actions::{CommonAction, Help, TopicKind};
use crate::Result;
use crate::cli::config::flags::QueueFlags;
use crate::cli::output::table::Column;
use crate::cli::remote::Remote;
use crate::client::Client;

/// Manage queues.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  tolva queue create jobs --max-attempts 3
  tolva queue set jobs --lease 2min --backoff 5s,1m,1h
  tolva queue list --sort depth")]
pub struct Queue {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    #[command(flatten)]
    Common(Box<CommonAction<Queue>>),
    /// Show messages without consuming them
    Peek {
        queue: String,
        #[command(flatten)]
        limit: Limit,
    },
    /// Pause delivery. The queue still accepts publishes
    Pause { queue: String },
    /// Resume delivery from a paused queue
    Resume { queue: String },
}

impl TopicKind for Queue {
    type Flags = QueueFlags;

    const VALUE_NAME: &str = "QUEUE";
    const COLLECTION: &str = "queues";
    const COLUMNS: &[Column] = BACKLOG_COLUMNS;
    const HELP: Help = Help {
        create: "Create a queue. If it already exists, update the settings that you give",
        list: "List the queues and their backlogs",
        show: "Show a queue's settings and stats",
        purge: "Drop all messages, including those in flight",
        delete: "Delete a queue, its messages and any other groups of its topic. Its dead-letter \
                 queue is kept",
    };

    fn resource<'a>(remote: &'a Remote, client: &'a Client, name: &str) -> Resource<'a> {
        Resource::queue(remote, client, name)
    }
}

impl Queue {
    pub fn run(self) -> Result<()> {
        let client = self.remote.connect()?;
        let named = |queue| Resource::queue(&self.remote, &client, queue);
        match &self.action {
            Action::Common(action) => action.run(&self.remote, &client),
            Action::Peek { queue, limit } => named(queue).peek(limit),
            Action::Pause { queue } => named(queue).pause(),
            Action::Resume { queue } => named(queue).resume(),
        }
    }
}
