//! `tolva topic`: creating, changing and inspecting topics.

use super::resource::Resource;
use super::topic_actions::{CommonAction, Help, TopicKind};
use crate::Result;
use crate::cli::config::flags::TopicFlags;
use crate::cli::output::table::Column;
use crate::cli::remote::Remote;
use crate::client::Client;

const OFFSET_COLUMNS: &[Column] = &[
    ("PARTITION", "/partition"),
    ("START", "/start"),
    ("END", "/end"),
];

/// Manage topics and streams.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  tolva topic create events --retention limits --max-age 30d --partitions 4
  tolva topic offsets events")]
pub struct Topic {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    #[command(flatten)]
    Common(Box<CommonAction<Topic>>),
    /// Show the start and end offset of each partition
    Offsets { topic: String },
}

impl TopicKind for Topic {
    type Flags = TopicFlags;

    const VALUE_NAME: &str = "TOPIC";
    const COLLECTION: &str = "topics";
    const COLUMNS: &[Column] = &[
        ("NAME", "/name"),
        ("PARTITIONS", "/partitions"),
        ("MESSAGES", "/stats/messages"),
        ("SIZE", "/stats/bytes"),
        ("RETENTION", "/retention"),
        ("DURABILITY", "/durability"),
    ];
    const HELP: Help = Help {
        create: "Create a topic, or a stream with --retention limits. If it already exists, update \
                 the settings that you give",
        list: "List the topics, including queues",
        show: "Show a topic's settings and stats",
        purge: "Drop all messages, for every group",
        delete: "Delete a topic, its groups and its messages",
    };

    fn resource<'a>(remote: &'a Remote, client: &'a Client, name: &str) -> Resource<'a> {
        Resource::topic(remote, client, name)
    }
}

impl Topic {
    pub fn run(self) -> Result<()> {
        let client = self.remote.connect()?;
        match &self.action {
            Action::Common(action) => action.run(&self.remote, &client),
            Action::Offsets { topic } => {
                let topic = Resource::topic(&self.remote, &client, topic);
                topic.report_partitions(&topic.get("/offsets")?, OFFSET_COLUMNS)
            }
        }
    }
}
