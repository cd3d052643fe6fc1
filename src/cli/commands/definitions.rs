//! `tolva definitions`: queues, topics, groups, exchanges, bindings, schemas and policies as a file.

use std::fmt::Write;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::resource::with_query;
use crate::cli::lines::read_text;
use crate::cli::output::consent::Consent;
use crate::cli::output::{counted, json_text, note, print};
use crate::cli::remote::Remote;
use crate::client::Client;
use crate::{Error, ErrorKind, Result};

const PATH: &str = "/v1/definitions";

/// Export and apply queues, topics, groups, exchanges, bindings, schemas and policies as JSON.
#[derive(clap::Args)]
pub struct Definitions {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the definitions of every namespace that the user may enter, or of --namespace
    Export {
        /// Leave out the settings that have their default
        #[arg(long)]
        omit_defaults: bool,
    },
    /// Create and change what a file describes. Nothing changes if any part of it is invalid
    Apply(Apply),
}

#[derive(clap::Args)]
struct Apply {
    /// The file, or - for standard input
    file: PathBuf,

    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Also delete what the file does not have, with its messages
    #[arg(long)]
    delete: bool,

    #[command(flatten)]
    consent: Consent,
}

impl Definitions {
    pub fn run(self) -> Result<()> {
        let client = self.remote.connect()?;
        match &self.action {
            Action::Export { omit_defaults } => {
                let is_all = self.remote.login.namespace.is_none();
                let query = json!({"allNamespaces": is_all, "omitDefaults": omit_defaults});
                let file = client.call("GET", &with_query(PATH, &query), &Value::Null)?;
                self.remote.report(&file, || json_text(&file))
            }
            Action::Apply(apply) => apply.run(&self.remote, &client),
        }
    }
}

impl Apply {
    fn run(&self, remote: &Remote, client: &Client) -> Result<()> {
        let text = read_text(Some(&self.file))?;
        let send = |is_dry_run: bool| {
            let request = json!({"definitions": text, "dryRun": is_dry_run, "delete": self.delete});
            client
                .call("POST", PATH, &request)
                .map_err(|error| match error.kind() {
                    ErrorKind::Unreachable => error,
                    _ if self.file.as_os_str() == "-" => error,
                    kind => Error::new(kind, format!("{}: {error}", self.file.display())),
                })
        };
        if self.delete && !self.dry_run && self.consent.is_needed() {
            let plan = send(true)?;
            if changes(&plan).any(|it| it["action"] == "delete") {
                note(describe(&plan));
                self.consent.ask("Make these changes")?;
            }
        }
        let reply = send(self.dry_run)?;
        if remote.json {
            return remote.report(&reply, String::new);
        }
        let count = counted(reply["total"].as_u64().unwrap_or(0), "change");
        print(match (reply["total"] == 0, self.dry_run) {
            (true, _) => "there is nothing to change".to_owned(),
            (false, true) => format!("{}would make {count}", describe(&reply)),
            (false, false) => format!("{}made {count}", describe(&reply)),
        })
    }
}

fn changes(reply: &Value) -> impl Iterator<Item = &Value> {
    reply["changes"].as_array().into_iter().flatten()
}

/// A line for each change, and one for each of its settings.
fn describe(reply: &Value) -> String {
    let mut lines = String::new();
    for change in changes(reply) {
        let text = |field: &str| change[field].as_str().unwrap_or_default();
        lines += &format!("{} {} {:?}", text("action"), text("kind"), text("name"));
        if !text("part").is_empty() {
            write!(lines, ", {}", text("part")).ok();
        }
        if !text("namespace").is_empty() {
            write!(lines, " in namespace {:?}", text("namespace")).ok();
        }
        if let Some(count) = change["messages"].as_u64().filter(|it| *it > 0) {
            write!(lines, ", with {}", counted(count, "message")).ok();
        }
        lines.push('\n');
        for (name, setting) in change["settings"].as_object().into_iter().flatten() {
            writeln!(lines, "  {name}: {} -> {}", setting["from"], setting["to"]).ok();
        }
    }
    lines
}
