//! `tolva definitions`: queues, topics, groups, exchanges, bindings, schemas and policies as a file.

use std::fmt::Write;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::resource::with_query;
use super::user::rabbitmq::{ExportedUsers, Report, take_users};
use crate::cli::lines::read_text;
use crate::cli::output::consent::Consent;
use crate::cli::output::{counted, escaped, json_text, note, print};
use crate::cli::remote::Remote;
use crate::client::Client;
use crate::{Error, ErrorKind, Result};

const PATH: &str = "/v1/definitions";

/// Export and apply queues, topics, groups, exchanges, bindings, schemas and policies as JSON.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  tolva definitions export > definitions.json
  tolva definitions apply definitions.json --dry-run")]
pub struct Definitions {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the definitions of every namespace that you can access, or only those of --namespace
    Export {
        /// Omit settings that have their default value
        #[arg(long)]
        omit_defaults: bool,
    },
    /// Create and update everything that a file defines. If any part of the file is invalid,
    /// nothing changes
    Apply(Apply),
}

#[derive(clap::Args)]
struct Apply {
    /// The definitions file, or - for standard input. A RabbitMQ export is also accepted
    file: PathBuf,

    /// Add the users from a RabbitMQ export to this users file
    #[arg(long, value_name = "FILE")]
    users: Option<PathBuf>,

    /// Show the changes without applying them
    #[arg(long)]
    dry_run: bool,

    /// Also delete everything that is not in the file, including its messages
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
        let in_file = |error: Error| match error.kind() {
            ErrorKind::Unreachable => error,
            _ if self.file.as_os_str() == "-" => error,
            kind => Error::new(kind, format!("{}: {error}", self.file.display())),
        };
        let mut text = read_text(Some(&self.file))?;
        let users = take_users(&mut text).map_err(in_file)?;
        // So that nothing changes if the users file cannot be used.
        self.write_users(users.as_ref(), true)?;
        let send = |is_dry_run: bool| {
            let request = json!({"definitions": text, "dryRun": is_dry_run, "delete": self.delete});
            client.call("POST", PATH, &request).map_err(in_file)
        };
        if self.delete && !self.dry_run && self.consent.is_needed() {
            let plan = send(true)?;
            if changes(&plan).any(|it| it["action"] == "delete") {
                note(describe(&plan));
                self.consent.ask("Make these changes")?;
            }
        }
        let mut reply = send(self.dry_run)?;
        let report = self.write_users(users.as_ref(), self.dry_run)?;
        if let Some(skipped) = reply["skipped"].as_array_mut() {
            skipped.extend(report.skipped.into_iter().map(Value::from));
        }
        if remote.json {
            reply["users"] = json!(report.written);
            return remote.report(&reply, String::new);
        }
        for skipped in reply["skipped"].as_array().into_iter().flatten() {
            note(format_args!(
                "Not imported: {}",
                escaped(skipped.as_str().unwrap_or_default(), &[])
            ));
        }
        let count = counted(reply["total"].as_u64().unwrap_or(0), "change");
        print(match (reply["total"] == 0, self.dry_run) {
            (true, _) => "there is nothing to change".to_owned(),
            (false, true) => format!("{}would make {count}", describe(&reply)),
            (false, false) => format!("{}made {count}", describe(&reply)),
        })?;
        if let Some(path) = self.users.as_deref().filter(|_| !report.written.is_empty()) {
            let users = counted(report.written.len() as u64, "user");
            print(match self.dry_run {
                true => format!("would write {users} to {}", path.display()),
                false => format!(
                    "wrote {users} to {}; send SIGHUP to a running server to reload them",
                    path.display()
                ),
            })?;
        }
        Ok(())
    }

    fn write_users(&self, users: Option<&ExportedUsers>, is_dry_run: bool) -> Result<Report> {
        let users = users.filter(|it| it.count() > 0);
        match (users, &self.users) {
            (Some(users), Some(path)) => users.write(path, is_dry_run),
            (Some(users), None) => Ok(Report {
                skipped: vec![format!(
                    "{}: use --users to add them to a users file",
                    counted(users.count() as u64, "user")
                )],
                ..Report::default()
            }),
            (None, _) => Ok(Report::default()),
        }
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
