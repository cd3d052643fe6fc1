//! `tolva top`: every queue and group, with rates worked out from two readings of their counters.

mod screen;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::HumanCount;
use serde_json::{Value, json};

use self::screen::Screen;
use super::namespace;
use super::resource::{BACKLOG_COLUMNS, NAMESPACE_COLUMN, fetch_pages, topic_path};
use crate::cli::config::units;
use crate::cli::output::table::{Column, table};
use crate::cli::output::{json_line, write};
use crate::cli::remote::Remote;
use crate::client::Client;
use crate::{ErrorKind, Result};

const MIN_INTERVAL: Duration = Duration::from_millis(50);
/// Each rate, and the counter that it comes from.
const RATES: [(&str, &str); 3] = [
    ("publishedPerSec", "published"),
    ("ackedPerSec", "acked"),
    ("retriesPerSec", "retries"),
];
const RATE_COLUMNS: &[Column] = &[
    ("IN/S", "/publishedPerSec"),
    ("ACKED/S", "/ackedPerSec"),
    ("RETRIED/S", "/retriesPerSec"),
];

/// Watch the backlog and rates of every queue and group, largest backlog first.
///
/// Press q to quit. If the output is not a terminal, the command prints one sample and exits.
#[derive(clap::Args)]
pub struct Top {
    /// Show only names that contain this text
    #[arg(default_value = "", hide_default_value = true)]
    filter: String,

    /// Show every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// The time between samples
    #[arg(short, long, default_value = "1s", value_name = "DURATION", value_parser = units::duration)]
    interval: Duration,

    /// Print this many samples and exit
    #[arg(short = 'n', long, value_parser = units::count::<u64>)]
    count: Option<u64>,

    #[command(flatten)]
    remote: Remote,
}

struct Sample {
    at: Instant,
    rows: Vec<Value>,
    shows_namespaces: bool,
}

impl Top {
    pub fn run(self) -> Result<()> {
        let client = self
            .remote
            .connect_with(|client| client.patience(Duration::from_secs(1)))?;
        let mut last = self.read(&client, None)?;
        let interval = self.interval.max(MIN_INTERVAL);
        if self.count.is_none() && !self.remote.json && io::stdout().is_terminal() {
            return self.watch(&client, last, interval);
        }
        for _ in 0..self.count.unwrap_or(1) {
            std::thread::sleep(interval);
            last = self.read(&client, Some(&last))?;
            let text = if self.remote.json {
                json_line(&json!({"rows": last.rows}))
            } else {
                last.table()
            };
            if !write((text + "\n").as_bytes())? {
                break;
            }
        }
        Ok(())
    }

    fn watch(&self, client: &Client, mut last: Sample, interval: Duration) -> Result<()> {
        let screen = Screen::enter()?;
        let mut status = last.totals();
        while screen.show(
            &format!("{}   {status}", self.remote.url()?),
            &last.table(),
            interval,
        )? {
            match self.read(client, Some(&last)) {
                Ok(reading) => {
                    status = reading.totals();
                    last = reading;
                }
                Err(error) if error.kind() == ErrorKind::Unreachable => {
                    status = "SERVER UNREACHABLE; retrying".into()
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// A row for each queue, for each other topic, and for each of those topics' groups.
    fn read(&self, client: &Client, last: Option<&Sample>) -> Result<Sample> {
        let all = |parent: &str, kind, query: &Value| {
            fetch_pages(client, parent, kind, query, usize::MAX).map(|it| it.items)
        };
        let scope = json!({"allNamespaces": self.all_namespaces});
        let mut rows = all("/v1", "queues", &scope)?;
        // A queue with more groups is shown as a topic, or their backlogs would be missing.
        rows.retain(|queue| {
            queue["stats"]["groups"]
                .as_u64()
                .is_none_or(|groups| groups == 1)
        });
        let queues: HashSet<_> = rows.iter().map(key).collect();
        for topic in all("/v1", "topics", &scope)?
            .into_iter()
            .filter(|topic| !queues.contains(&key(topic)))
        {
            let (namespace, _) = key(&topic);
            let within = json!({"namespace": namespace});
            let groups = match all(&topic_path(name(&topic)), "groups", &within) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                groups => groups?,
            };
            for mut group in groups {
                group["name"] = format!("{}/{}", name(&topic), name(&group)).into();
                group["namespace"] = topic["namespace"].clone();
                rows.push(group);
            }
            rows.push(topic);
        }
        let shown = rows.iter().filter(|row| name(row).contains(&self.filter));
        let rows = shown.map(
            |row| json!({"namespace": row["namespace"], "name": row["name"], "paused": row["paused"], "stats": row["stats"]}),
        );
        let mut reading = Sample {
            at: Instant::now(),
            rows: rows.collect(),
            shows_namespaces: self.all_namespaces,
        };
        reading.rows.sort_by_cached_key(|row| {
            (Reverse(row["stats"]["lag"].as_u64().unwrap_or(0)), key(row))
        });
        last.inspect(|last| reading.add_rates(last));
        Ok(reading)
    }
}

impl Sample {
    fn add_rates(&mut self, last: &Self) {
        let before: HashMap<_, _> = last
            .rows
            .iter()
            .map(|row| (key(row), &row["stats"]))
            .collect();
        let seconds = (self.at - last.at).as_secs_f64();
        for row in &mut self.rows {
            let Some(before) = before.get(&key(row)) else {
                continue;
            };
            for (rate, counter) in RATES {
                let growth = row["stats"][counter].as_u64().zip(before[counter].as_u64());
                row[rate] = growth
                    .map(|(now, then)| (now.saturating_sub(then) as f64 / seconds).round() as u64)
                    .into();
            }
        }
    }

    fn totals(&self) -> String {
        let sum = |pointer| {
            HumanCount(
                self.rows
                    .iter()
                    .filter_map(|row| row.pointer(pointer)?.as_u64())
                    .sum(),
            )
        };
        format!(
            "in {}/s   acked {}/s   backlog {}",
            sum("/publishedPerSec"),
            sum("/ackedPerSec"),
            sum("/stats/lag")
        )
    }

    fn table(&self) -> String {
        let namespace = self.shows_namespaces.then_some(NAMESPACE_COLUMN);
        let columns = [
            namespace.as_slice(),
            &BACKLOG_COLUMNS[..1],
            RATE_COLUMNS,
            &BACKLOG_COLUMNS[1..],
        ];
        let mut rows = self.rows.clone();
        for row in &mut rows {
            row["namespace"] = namespace::shown(&row["namespace"]).into();
        }
        table(&columns.concat(), &rows)
    }
}

/// The namespace and the name.
fn key(row: &Value) -> (String, String) {
    let namespace = row["namespace"].as_str().unwrap_or_default();
    (namespace.to_owned(), name(row).to_owned())
}

fn name(row: &Value) -> &str {
    row["name"].as_str().unwrap_or_default()
}
