//! `tolva queue`: creating, changing and inspecting queues.

use super::resource::{BACKLOG_COLUMNS, Limit, Resource};
use super::topic_actions::{CommonAction, Help, TopicKind};
use crate::Result;
use crate::cli::config::flags::QueueFlags;
use crate::cli::output::table::Column;
use crate::cli::remote::Remote;
use crate::client::Client;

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
    #[command(flatten)]
    Common(Box<CommonAction<Queue>>),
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
}

impl TopicKind for Queue {
    type Flags = QueueFlags;

    const VALUE_NAME: &str = "QUEUE";
    const COLLECTION: &str = "queues";
    const COLUMNS: &[Column] = BACKLOG_COLUMNS;
    const HELP: Help = Help {
        create: "Create a queue. One that exists takes the settings that are given",
        list: "List the queues and their backlogs",
        show: "Show a queue's settings and stats",
        purge: "Drop every message, leased ones too",
        delete: "Delete a queue and its messages, with any other groups of its topic. Its \
                 dead-letter queue stays",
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
