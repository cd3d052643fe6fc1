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
    #[command(flatten)]
    Common(Box<CommonAction<Topic>>),
    /// Show the offsets that each partition holds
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
        create: "Create a topic, or a stream with --retention limits. One that exists takes the \
                 settings that are given",
        list: "List the topics, queues included",
        show: "Show a topic's settings and stats",
        purge: "Drop every message, for every group",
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
