//! `tolva task` and `tolva move`: replays and moves that the server runs in the background.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::dlq::SelectionArgs;
use super::resource::{self, Resource};
use crate::cli::config::units;
use crate::cli::output::table::{self, Column};
use crate::cli::output::{counted, note, progress};
use crate::cli::remote::Remote;
use crate::client::{Client, check_named, escape};
use crate::{Error, ErrorKind, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// After this long with no progress, the user is told once.
const STALL: Duration = Duration::from_secs(5);
const COLUMNS: &[Column] = &[
    ("ID", "/id"),
    ("TYPE", "/type"),
    ("STATE", "/state"),
    ("FROM", "/from"),
    ("TO", "/to"),
    ("DONE", "/done"),
    ("TOTAL", "/total"),
    ("STARTED", "/startedAtMs"),
];

/// Watch and stop background tasks (replays and moves).
///
/// Tasks run on the server, and continue after a server restart.
#[derive(clap::Args)]
pub struct Task {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List running and recently ended tasks
    #[command(alias = "ls")]
    List,
    /// Show a task
    Show { id: String },
    /// Show a task's progress until it ends
    Watch { id: String },
    /// Stop a task. Messages that were already moved are not moved back
    Stop { id: String },
}

/// Move messages from a queue to another queue or a topic.
///
/// Messages keep all of their attributes. Messages in flight are not moved. The move runs on the
/// server, so it continues if you interrupt this command.
#[derive(clap::Args)]
#[command(after_long_help = "Example:
  tolva move jobs jobs-retry --all --rate 100/s")]
pub struct Move {
    /// The source queue
    from: String,

    /// The destination queue or topic
    to: String,

    #[command(flatten)]
    selection: SelectionArgs,

    /// The maximum number of messages per second
    #[arg(long, value_parser = units::rate)]
    rate: Option<f64>,

    /// Start the task and exit without waiting
    #[arg(long)]
    background: bool,

    #[command(flatten)]
    remote: Remote,
}

impl Task {
    pub fn run(self) -> Result<()> {
        let remote = &self.remote;
        let client = remote.connect()?;
        match &self.action {
            Action::List => resource::list_unpaged(remote, &client, "tasks", COLUMNS),
            Action::Show { id } => {
                let task = call(&client, "GET", id)?;
                remote.report(&task, || table::fields(&task))
            }
            Action::Watch { id } => {
                let task = wait_for(&client, call(&client, "GET", id)?)?;
                remote.report(&task, || summary(&task))
            }
            Action::Stop { id } => {
                let task = call(&client, "DELETE", id)?;
                remote.report(&task, || summary(&task))
            }
        }
    }
}

impl Move {
    pub fn run(self) -> Result<()> {
        let client = self.remote.connect()?;
        let mut request = self.selection.request(self.rate, "messages")?;
        request["to"] = self.to.as_str().into();
        let source = Resource::queue(&self.remote, &client, &self.from);
        let task = source.call("POST", "/move", &request)?;
        if self.background {
            return report_start(&self.remote, &task);
        }
        let task = wait_for(&client, task)?;
        self.remote.report(&task, || {
            let count = counted(task["done"].as_u64().unwrap_or(0), "message");
            format!("moved {count} from {:?} to {:?}", self.from, self.to)
        })
    }
}

pub fn report_start(remote: &Remote, task: &Value) -> Result<()> {
    let id = id_of(task);
    remote.report(task, || {
        format!("started task {id}; follow it with `tolva task watch {id}`")
    })
}

/// Shows the progress, and fails unless the task finishes.
pub fn wait_for(client: &Client, mut task: Value) -> Result<Value> {
    let id = id_of(&task).to_owned();
    let bar = progress::counter(format!("task {id}"), task["total"].as_u64());
    let mut progressed_at = Some(Instant::now());
    while task["state"] == "running" {
        std::thread::sleep(POLL_INTERVAL);
        task = call(client, "GET", &id)?;
        let done = task["done"].as_u64().unwrap_or(0);
        if done > bar.position() {
            progressed_at = progressed_at.map(|_| Instant::now());
        }
        bar.set_position(done);
        if progressed_at.take_if(|it| it.elapsed() > STALL).is_some() {
            let advice = format!(
                "its destination may be full; to stop the task, run `tolva task stop {id}`"
            );
            bar.suspend(|| note(format_args!("task {id} is waiting: {advice}")));
        }
    }
    match task["state"].as_str() {
        Some("finished") => Ok(task),
        _ => Err(Error::new(ErrorKind::Io, summary(&task))),
    }
}

fn call(client: &Client, method: &str, id: &str) -> Result<Value> {
    let path = format!("/v1/tasks/{}", escape(id.trim()));
    check_named(&path)?;
    client.call(method, &path, &Value::Null)
}

fn id_of(task: &Value) -> &str {
    task["id"].as_str().unwrap_or_default()
}

fn summary(task: &Value) -> String {
    let state = task["state"].as_str().unwrap_or_default();
    let count = counted(task["done"].as_u64().unwrap_or(0), "message");
    let cause = task["error"].as_str().map(|it| format!(": {it}"));
    format!(
        "task {} has {state} after {count}{}",
        id_of(task),
        cause.unwrap_or_default()
    )
}
