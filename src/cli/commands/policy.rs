//! `tolva policy`: settings that apply by a pattern of names.

use serde_json::json;

use super::resource::{self, Resource};
use crate::Result;
use crate::cli::config::flags::{QueueFlags, patch};
use crate::cli::output::table::{self, Column};
use crate::cli::remote::Remote;

const COLUMNS: &[Column] = &[
    ("NAME", "/name"),
    ("PATTERN", "/pattern"),
    ("APPLIES TO", "/appliesTo"),
    ("RABBITMQ", "/rabbitmq"),
    ("PRIORITY", "/priority"),
    ("SETTINGS", "/settings"),
];

/// Manage policies, which apply settings to every queue whose name matches a pattern.
///
/// A policy also applies to matching queues that are created later.
#[derive(clap::Args)]
#[command(after_long_help = "Example:
  tolva policy set retries 'orders.*' --max-attempts 10")]
pub struct Policy {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create or replace a policy. Its settings override a queue's own settings
    #[command(alias = "create")]
    Set {
        name: String,
        /// The names that the policy applies to, such as 'orders.*'. A * matches any sequence of
        /// characters
        pattern: String,
        /// Apply the policy to topics instead of queues
        #[arg(long)]
        topics: bool,
        /// If several policies match a name, only the policy with the highest priority applies
        #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
        priority: i32,
        #[command(flatten)]
        settings: Box<QueueFlags>,
    },
    /// List the policies
    #[command(alias = "ls")]
    List,
    /// Show a policy
    Show { name: String },
    /// Delete a policy, so that it no longer overrides the queues' own settings
    #[command(alias = "rm")]
    Delete { name: String },
}

impl Policy {
    pub fn run(self) -> Result<()> {
        let remote = &self.remote;
        let client = remote.connect()?;
        let named = |name| Resource::policy(remote, &client, name);
        match &self.action {
            Action::Set {
                name,
                pattern,
                topics,
                priority,
                settings,
            } => {
                let policy = json!({
                    "pattern": pattern,
                    "appliesTo": if *topics { "topics" } else { "queues" },
                    "priority": priority,
                    "settings": patch(settings),
                });
                remote.report(&named(name).call("PUT", "", &policy)?, || {
                    format!("set policy {name:?}")
                })
            }
            Action::List => resource::list_unpaged(remote, &client, "policies", COLUMNS),
            Action::Show { name } => {
                let policy = named(name).get("")?;
                remote.report(&policy, || table::fields(&policy))
            }
            Action::Delete { name } => {
                let reply = named(name).call("DELETE", "", &json!(null))?;
                remote.report(&reply, || format!("deleted policy {name:?}"))
            }
        }
    }
}
