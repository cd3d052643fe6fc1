//! `tolva connection`: listing the clients of every front end, and closing them.

use serde_json::{Value, json};

use super::resource::{Limit, fetch_pages};
use crate::Result;
use crate::cli::output::table::{Column, table};
use crate::cli::remote::Remote;
use crate::client::{Client, check_named, escape};

const COLUMNS: &[Column] = &[
    ("ID", "/id"),
    ("PROTOCOL", "/protocol"),
    ("ADDRESS", "/address"),
    ("USER", "/user"),
    ("CLIENT", "/clientName"),
    ("AGE", "/ageMs"),
    ("IN", "/publishedPerSec"),
    ("OUT", "/deliveredPerSec"),
    ("HELD", "/held"),
    ("CONSUMES", "/consumes"),
];

/// List and close client connections.
#[derive(clap::Args)]
pub struct Connection {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List connections, with the queues that they consume from and the messages that they hold
    #[command(alias = "ls")]
    List(Search),
    /// Close a connection. Its in-flight messages are redelivered to other consumers
    Close { id: String },
}

#[derive(clap::Args)]
struct Search {
    /// Show only connections whose id, protocol, address, user or client name contains this text
    #[arg(default_value = "", hide_default_value = true)]
    search: String,

    /// Show only connections that consume from this queue or topic
    #[arg(long, alias = "topic")]
    queue: Option<String>,

    /// The sort order
    #[arg(long, default_value = "age")]
    sort: Sort,

    #[command(flatten)]
    limit: Limit,
}

#[derive(Clone, Copy, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "camelCase")]
enum Sort {
    Age,
    PublishRate,
    DeliveryRate,
    Memory,
}

impl Connection {
    pub fn run(self) -> Result<()> {
        let client = self.remote.connect()?;
        match &self.action {
            Action::List(search) => search.run(&self.remote, &client),
            Action::Close { id } => {
                let path = format!("/v1/connections/{}", escape(id.trim()));
                check_named(&path)?;
                let reply = client.call("DELETE", &path, &Value::Null)?;
                self.remote
                    .report(&reply, || format!("closed connection {id}"))
            }
        }
    }
}

impl Search {
    fn run(&self, remote: &Remote, client: &Client) -> Result<()> {
        let query = json!({"search": self.search, "topic": self.queue, "sort": self.sort});
        let mut found = fetch_pages(client, "/v1", "connections", &query, self.limit.count)?;
        remote.report(&json!({"connections": found.items}), || {
            if found.items.is_empty() {
                return "there are no matching connections".to_owned();
            }
            found.items.iter_mut().for_each(abridge);
            table(COLUMNS, &found.items) + found.hint()
        })
    }
}

/// Keeps of the age its seconds, and of each source its name.
fn abridge(connection: &mut Value) {
    connection["ageMs"] = connection["ageMs"]
        .as_u64()
        .map(|ms| ms / 1000 * 1000)
        .into();
    for source in connection["consumes"].as_array_mut().into_iter().flatten() {
        let topic = source["topic"].as_str().unwrap_or_default();
        *source = match source["group"].as_str() {
            None | Some(crate::model::config::DEFAULT_GROUP) => topic.into(),
            Some(group) => format!("{topic}/{group}").into(),
        };
    }
}
