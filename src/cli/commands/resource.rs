//! The actions that queues, topics and groups have in common. Each calls one route, and `--json`
//! prints its reply.

use serde_json::{Map, Value};

use crate::broker::Preview;
use crate::cli::config::units;
use crate::cli::output::consent::{Consent, Removed};
use crate::cli::output::table;
use crate::cli::output::table::{Column, table};
use crate::cli::output::{counted, note};
use crate::cli::remote::Remote;
use crate::client::{Client, check_named, escape};
use crate::limits::MAX_BATCH_MESSAGES;
use crate::{Error, ErrorKind, Result};

pub const BACKLOG_COLUMNS: &[Column] = &[
    ("NAME", "/name"),
    ("VISIBLE", "/stats/visible"),
    ("IN FLIGHT", "/stats/inFlight"),
    ("DELAYED", "/stats/delayed"),
    ("DEAD", "/stats/deadLetters"),
    ("OLDEST", "/stats/oldestVisibleAgeMs"),
    ("PAUSED", "/paused"),
];
const MESSAGE_COLUMNS: &[Column] = &[
    ("ID", "/id"),
    ("PUBLISHED", "/publishedAtMs"),
    ("KEY", "/orderingKey"),
    ("BODY", "/body"),
];

#[derive(clap::Args)]
pub struct Limit {
    /// Show up to this many
    #[arg(short = 'n', long, default_value = "20", value_parser = units::count::<usize>)]
    count: usize,
}

pub struct Resource<'a> {
    remote: &'a Remote,
    client: &'a Client,
    path: String,
    /// Such as `queue "jobs"`.
    pub label: String,
}

/// Fetches every page of the list `kind` under the path `parent`.
pub fn all(client: &Client, parent: &str, kind: &str) -> Result<Vec<Value>> {
    let mut items = Vec::new();
    let mut after = Some(String::new());
    while let Some(name) = after {
        let page = client.call(
            "GET",
            &format!("{parent}/{kind}?limit=1000&after={}", escape(&name)),
            &Value::Null,
        )?;
        items.extend(page[kind].as_array().into_iter().flatten().cloned());
        after = page["next"].as_str().map(str::to_owned);
    }
    Ok(items)
}

pub fn topic_path(name: &str) -> String {
    format!("/v1/topics/{}", escape(name))
}

pub fn list(
    remote: &Remote,
    client: &Client,
    parent: &str,
    kind: &str,
    columns: &[Column],
) -> Result<()> {
    let items = all(client, parent, kind)?;
    let text = || {
        if items.is_empty() {
            format!("there are no {kind}")
        } else {
            table(columns, &items)
        }
    };
    remote.report(&serde_json::json!({kind: items}), text)
}

impl<'a> Resource<'a> {
    pub fn queue(remote: &'a Remote, client: &'a Client, name: &str) -> Self {
        Self {
            remote,
            client,
            path: format!("/v1/queues/{}", escape(name)),
            label: format!("queue {name:?}"),
        }
    }

    pub fn topic(remote: &'a Remote, client: &'a Client, name: &str) -> Self {
        Self {
            remote,
            client,
            path: topic_path(name),
            label: format!("topic {name:?}"),
        }
    }

    pub fn group(remote: &'a Remote, client: &'a Client, topic: &str, name: &str) -> Self {
        let path = format!("{}/groups/{}", topic_path(topic), escape(name));
        Self {
            remote,
            client,
            path,
            label: format!("group {name:?} of {topic:?}"),
        }
    }

    pub fn exchange(remote: &'a Remote, client: &'a Client, name: &str) -> Self {
        Self {
            remote,
            client,
            path: format!("/v1/exchanges/{}", escape(name)),
            label: format!("exchange {name:?}"),
        }
    }

    pub fn call(&self, method: &str, route: &str, body: &Value) -> Result<Value> {
        check_named(&self.path)?;
        self.client
            .call(method, &format!("{}{route}", self.path), body)
    }

    pub fn get(&self, route: &str) -> Result<Value> {
        self.call("GET", route, &Value::Null)
    }

    pub fn create(&self, settings: Map<String, Value>) -> Result<()> {
        match self.get("") {
            Err(error) if error.kind() == ErrorKind::NotFound => self.put(settings, "created"),
            Ok(found) if settings.is_empty() => self
                .remote
                .report(&found, || format!("{} exists already", self.label)),
            found => found.and_then(|_| self.put(settings, "changed the existing")),
        }
    }

    pub fn set(&self, settings: Map<String, Value>) -> Result<()> {
        if settings.is_empty() {
            return Err(Error::invalid(
                "give a setting to change; --help lists them",
            ));
        }
        self.get("").and_then(|_| self.put(settings, "changed"))
    }

    fn put(&self, settings: Map<String, Value>, done: &str) -> Result<()> {
        let reply = self.call("PUT", "", &settings.into())?;
        for warning in reply["warnings"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
        {
            note(format_args!("warning: {warning}"));
        }
        self.remote
            .report(&reply, || format!("{done} {}", self.label))
    }

    pub fn show(&self) -> Result<()> {
        let described = self.get("")?;
        self.remote.report(&described, || {
            let mut settings = described.as_object().cloned().unwrap_or_default();
            settings.retain(|name, _| name != "name" && name != "stats");
            let settings = table::fields(&settings.into());
            let stats = table::fields(&described["stats"]);
            format!("{}\n\nSettings\n{settings}\n\nStats\n{stats}", self.label)
        })
    }

    pub fn pause(&self) -> Result<()> {
        self.remote
            .report(&self.call("POST", "/pause", &Value::Null)?, || {
                format!("paused {}", self.label)
            })
    }

    pub fn resume(&self) -> Result<()> {
        self.remote
            .report(&self.call("POST", "/resume", &Value::Null)?, || {
                format!("resumed {}", self.label)
            })
    }

    pub fn purge(&self, consent: &Consent) -> Result<()> {
        if let Some(preview) = self.preview(consent, "purge", &Value::Null)? {
            consent.ask_about(
                &preview,
                Removed::Messages,
                &format!("Purge {}", self.label),
            )?;
        }
        self.report_count(
            &self.call("POST", "/purge", &Value::Null)?,
            "purged",
            "message",
        )
    }

    pub fn delete(&self, consent: &Consent, removed: Removed) -> Result<()> {
        if let Some(preview) = self.preview(consent, "delete", &Value::Null)? {
            consent.ask_about(&preview, removed, &format!("Delete {}", self.label))?;
        }
        self.remote
            .report(&self.call("DELETE", "", &Value::Null)?, || {
                format!("deleted {}", self.label)
            })
    }

    pub fn seek(&self, consent: &Consent, request: &Value) -> Result<Value> {
        if let Some(preview) = self
            .preview(consent, "seek", request)?
            .filter(|preview| preview.messages > 0)
        {
            consent.ask_about(
                &preview,
                Removed::Messages,
                &format!("Have {} skip them", self.label),
            )?;
        }
        self.call("POST", "/seek", request)
    }

    /// Asks for confirmation if these settings would remove messages. A resource that does not
    /// exist yet has none.
    pub fn confirm_settings(
        &self,
        consent: &Consent,
        settings: &Map<String, Value>,
    ) -> Result<&Self> {
        match self.preview(consent, "settings", &settings.clone().into()) {
            Ok(Some(preview)) if preview.messages > 0 => {
                consent.ask_about(
                    &preview,
                    Removed::Messages,
                    &format!("Apply these settings to {}", self.label),
                )?;
            }
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        Ok(self)
    }

    /// Previews what `action` would remove. Returns `None` if no confirmation is needed.
    pub fn preview(
        &self,
        consent: &Consent,
        action: &str,
        request: &Value,
    ) -> Result<Option<Preview>> {
        if !consent.is_needed() {
            return Ok(None);
        }
        let reply = self.call("POST", &format!("/preview/{action}"), request)?;
        let unreadable = |error| {
            Error::new(
                ErrorKind::Io,
                format!("cannot read the server's preview: {error}"),
            )
        };
        serde_json::from_value(reply).map(Some).map_err(unreadable)
    }

    /// Prints the count in the reply's only field, which is named `done`.
    pub fn report_count(&self, reply: &Value, done: &str, noun: &str) -> Result<()> {
        let count = counted(reply[done].as_u64().unwrap_or(0), noun);
        self.remote
            .report(reply, || format!("{done} {count} of {}", self.label))
    }

    pub fn report_partitions(&self, reply: &Value, columns: &[Column]) -> Result<()> {
        self.remote.report(reply, || {
            table(
                columns,
                reply["partitions"].as_array().map_or(&[], Vec::as_slice),
            )
        })
    }

    pub fn peek(&self, limit: &Limit) -> Result<()> {
        self.browse("/messages", limit, MESSAGE_COLUMNS)
    }

    pub fn browse(&self, route: &str, limit: &Limit, columns: &[Column]) -> Result<()> {
        let mut messages = Vec::new();
        let mut after = Some(String::new());
        while let Some(query) = after.as_ref().filter(|_| messages.len() < limit.count) {
            let most = (limit.count - messages.len()).min(MAX_BATCH_MESSAGES);
            let page = self.get(&format!("{route}?maxMessages={most}{query}"))?;
            messages.extend(page["messages"].as_array().into_iter().flatten().cloned());
            after = page["next"]
                .as_str()
                .map(|next| format!("&after={}", escape(next)));
        }
        self.remote
            .report(&serde_json::json!({"messages": messages}), || {
                messages.iter_mut().for_each(describe_body);
                let rest = if after.is_some() {
                    "\nthere may be more; raise --count"
                } else {
                    ""
                };
                if messages.is_empty() {
                    "there are none".to_owned()
                } else {
                    table(columns, &messages) + rest
                }
            })
    }
}

/// Adds a printable body to a message whose body is not text.
fn describe_body(message: &mut Value) {
    if let Some(encoded) = message["bodyBase64"].as_str() {
        message["body"] = format!(
            "<{}>",
            counted(encoded.trim_end_matches('=').len() as u64 * 3 / 4, "byte")
        )
        .into();
    } else if let Some(reference) = message["bodyRef"].as_str() {
        message["body"] = format!("<at {reference}>").into();
    }
}
