//! `tolva top`: every queue and group, with rates worked out from two readings of their counters.

mod screen;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::HumanCount;
use serde_json::{Value, json};

use self::screen::Screen;
use super::resource::{BACKLOG_COLUMNS, all, topic_path};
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
/// Press q to leave. If the output is not a terminal, it prints one reading and exits.
#[derive(clap::Args)]
pub struct Top {
    /// Show only names that contain this
    #[arg(default_value = "", hide_default_value = true)]
    filter: String,

    /// The time between readings
    #[arg(short, long, default_value = "1s", value_name = "DURATION", value_parser = units::duration)]
    interval: Duration,

    /// Print this many readings, one after another, and exit
    #[arg(short = 'n', long, value_parser = units::count::<u64>)]
    count: Option<u64>,

    #[command(flatten)]
    remote: Remote,
}

struct Sample {
    at: Instant,
    rows: Vec<Value>,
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
                    status = "OUT OF REACH; trying again".into()
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// A row for each queue, for each other topic, and for each of those topics' groups.
    fn read(&self, client: &Client, last: Option<&Sample>) -> Result<Sample> {
        let mut rows = all(client, "/v1", "queues")?;
        // A queue with more groups is shown as a topic, or their backlogs would be missing.
        rows.retain(|queue| {
            queue["stats"]["groups"]
                .as_u64()
                .is_none_or(|groups| groups == 1)
        });
        let queues: HashSet<_> = rows.iter().map(|queue| name(queue).to_owned()).collect();
        for topic in all(client, "/v1", "topics")?
            .into_iter()
            .filter(|topic| !queues.contains(name(topic)))
        {
            let groups = match all(client, &topic_path(name(&topic)), "groups") {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                groups => groups?,
            };
            for mut group in groups {
                group["name"] = format!("{}/{}", name(&topic), name(&group)).into();
                rows.push(group);
            }
            rows.push(topic);
        }
        let shown = rows.iter().filter(|row| name(row).contains(&self.filter));
        let rows = shown.map(
            |row| json!({"name": row["name"], "paused": row["paused"], "stats": row["stats"]}),
        );
        let mut reading = Sample {
            at: Instant::now(),
            rows: rows.collect(),
        };
        reading.rows.sort_by_cached_key(|row| {
            (
                Reverse(row["stats"]["lag"].as_u64().unwrap_or(0)),
                name(row).to_owned(),
            )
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
            .map(|row| (name(row), &row["stats"]))
            .collect();
        let seconds = (self.at - last.at).as_secs_f64();
        for row in &mut self.rows {
            let Some(before) = before.get(name(row)) else {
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
        table(
            &[&BACKLOG_COLUMNS[..1], RATE_COLUMNS, &BACKLOG_COLUMNS[1..]].concat(),
            &self.rows,
        )
    }
}

fn name(row: &Value) -> &str {
    row["name"].as_str().unwrap_or_default()
}
