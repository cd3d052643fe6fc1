//! `tolva message`: finding one message, and cancelling it or making it due.

use serde_json::{Value, json};

use super::resource::{Limit, Resource, UNSETTLED_COLUMNS};
use crate::cli::output::table;
use crate::cli::remote::{QueueOrGroup, Remote};
use crate::{MessageId, Result};

/// Find, inspect or cancel a message, or end its delay.
#[derive(clap::Args)]
pub struct Message {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show a message, with its state, consumer, attempts and last failure
    Show(Target),
    /// Remove a message permanently. A consumer that is already processing it is not interrupted
    Cancel(Target),
    /// End a message's delay or backoff now
    MakeDue(Target),
    /// Find unsettled messages by ordering key or header
    Search {
        #[command(flatten)]
        source: QueueOrGroup,
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        limit: Limit,
    },
}

#[derive(clap::Args)]
struct Target {
    #[command(flatten)]
    source: QueueOrGroup,

    /// The message's id
    id: MessageId,
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
struct Filter {
    /// Match messages that have this ordering key
    #[arg(short, long)]
    key: Option<String>,

    /// Match messages that have this header, or this header with this value
    #[arg(short = 'H', long, value_name = "NAME[=VALUE]")]
    header: Option<String>,
}

impl Filter {
    fn query(&self) -> Value {
        let pair = self.header.as_deref().and_then(|it| it.split_once('='));
        let name = pair.map(|(name, _)| name).or(self.header.as_deref());
        let value = pair.map(|(_, value)| value);
        json!({"orderingKey": self.key, "header": name, "headerValue": value})
    }
}

impl Message {
    pub fn run(self) -> Result<()> {
        let remote = &self.remote;
        let client = remote.connect()?;
        let call = |method, Target { source, id }: &Target, route| {
            let path = format!("/messages/{id}{route}");
            Resource::consumed(remote, &client, source)?.call(method, &path, &Value::Null)
        };
        match &self.action {
            Action::Show(target) => {
                let message = call("GET", target, "")?;
                remote.report(&message, || {
                    format!("message {}\n{}", target.id, details(&message))
                })
            }
            Action::Cancel(target) => remote.report(&call("DELETE", target, "")?, || {
                format!("cancelled message {}", target.id)
            }),
            Action::MakeDue(target) => remote.report(&call("POST", target, "/make-due")?, || {
                format!("message {} is due", target.id)
            }),
            Action::Search {
                source,
                filter,
                limit,
            } => {
                let owner = Resource::consumed(remote, &client, source)?;
                owner.browse("/messages", &filter.query(), limit, UNSETTLED_COLUMNS)
            }
        }
    }
}

/// Headers are shown as JSON, because their names are not the names of fields.
fn details(message: &Value) -> String {
    let mut fields = message.as_object().cloned().unwrap_or_default();
    fields.retain(|name, value| name != "id" && !value.is_null());
    if let Some(headers) = fields.get_mut("headers") {
        *headers = headers.to_string().into();
    }
    table::fields(&fields.into())
}
