//! The actions that queues, topics and groups have in common. Each calls one route, and `--json`
//! prints its reply.

use serde_json::{Map, Value};

use crate::broker::Preview;
use crate::cli::config::units;
use crate::cli::output::consent::{Consent, Removed};
use crate::cli::output::table;
use crate::cli::output::table::{Column, table};
use crate::cli::output::{counted, note};
use crate::cli::remote::{QueueOrGroup, Remote};
use crate::client::{self, Client, check_named, escape};
use crate::limits::{MAX_BATCH_MESSAGES, MAX_PAGE_ITEMS};
use crate::{Error, ErrorKind, Result};

pub const NAMESPACE_COLUMN: Column = ("NAMESPACE", "/namespace");
pub const BACKLOG_COLUMNS: &[Column] = &[
    ("NAME", "/name"),
    ("VISIBLE", "/stats/visible"),
    ("IN FLIGHT", "/stats/inFlight"),
    ("DELAYED", "/stats/delayed"),
    ("DEAD", "/stats/deadLetters"),
    ("OLDEST", "/stats/oldestVisibleAgeMs"),
    ("CONSUMERS", "/stats/consumers"),
    ("PAUSED", "/paused"),
];
pub const UNSETTLED_COLUMNS: &[Column] = &[
    ("ID", "/id"),
    ("STATE", "/state"),
    ("ATTEMPTS", "/attempts"),
    ("PUBLISHED", "/publishedAtMs"),
    ("KEY", "/orderingKey"),
    ("BODY", "/body"),
];

#[derive(clap::Args)]
pub struct Limit {
    /// The maximum number of results to show
    #[arg(short = 'n', long, default_value = "20", value_parser = units::count::<usize>)]
    pub count: usize,
}

pub struct Resource<'a> {
    remote: &'a Remote,
    client: &'a Client,
    path: String,
    /// Such as `queue "jobs"`.
    pub label: String,
}

/// The start of a list.
pub struct Listed {
    pub items: Vec<Value>,
    has_more: bool,
}

impl Listed {
    /// What follows the table.
    pub fn hint(&self) -> &'static str {
        if self.has_more {
            "\nthere may be more results; raise --count to see them"
        } else {
            ""
        }
    }
}

/// Adds an object's fields to a path as its query string. Those that are `null` are left out.
pub fn with_query(path: &str, query: &Value) -> String {
    let fields = query.as_object().into_iter().flatten();
    let pairs = fields
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| {
            let text = value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned);
            format!("{name}={}", escape(&text))
        });
    format!("{path}?{}", Vec::from_iter(pairs).join("&"))
}

/// Follows `next` until there are `most` items. `get` is given how many are wanted, and the cursor.
fn follow_pages(
    field: &str,
    most: usize,
    get: impl Fn(usize, Option<&str>) -> Result<Value>,
) -> Result<Listed> {
    let mut items = Vec::new();
    let mut after = None;
    loop {
        let mut page = get(most - items.len(), after.as_deref())?;
        items.append(page[field].as_array_mut().unwrap_or(&mut Vec::new()));
        after = page["next"].as_str().map(str::to_owned);
        if after.is_none() || items.len() >= most {
            let has_more = after.is_some();
            return Ok(Listed { items, has_more });
        }
    }
}

/// Fetches up to `most` items of the list `kind` under the path `parent`.
pub fn fetch_pages(
    client: &Client,
    parent: &str,
    kind: &str,
    query: &Value,
    most: usize,
) -> Result<Listed> {
    follow_pages(kind, most, |wanted, after| {
        let mut query = query.clone();
        query["limit"] = wanted.min(MAX_PAGE_ITEMS).into();
        query["after"] = after.into();
        client.call(
            "GET",
            &with_query(&format!("{parent}/{kind}"), &query),
            &Value::Null,
        )
    })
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
    let found = fetch_pages(client, parent, kind, &Value::Null, usize::MAX)?;
    report_list(remote, kind, columns, found)
}

/// For a list under `/v1` that comes whole, and takes no cursor.
pub fn list_unpaged(
    remote: &Remote,
    client: &Client,
    kind: &str,
    columns: &[Column],
) -> Result<()> {
    let get = |_, _: Option<&str>| client.call("GET", &format!("/v1/{kind}"), &Value::Null);
    report_list(remote, kind, columns, follow_pages(kind, usize::MAX, get)?)
}

pub fn report_list(
    remote: &Remote,
    kind: &str,
    columns: &[Column],
    mut found: Listed,
) -> Result<()> {
    remote.report(&serde_json::json!({kind: found.items}), || {
        if found.items.is_empty() {
            return format!("there are no {kind}");
        }
        for item in &mut found.items {
            item["namespace"] = super::namespace::shown(&item["namespace"]).into();
        }
        table(columns, &found.items) + found.hint()
    })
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

    pub fn policy(remote: &'a Remote, client: &'a Client, name: &str) -> Self {
        Self {
            remote,
            client,
            path: format!("/v1/policies/{}", escape(name)),
            label: format!("policy {name:?}"),
        }
    }

    /// Fails if there is no such queue or group.
    pub fn consumed(remote: &'a Remote, client: &'a Client, source: &QueueOrGroup) -> Result<Self> {
        source.open(client)?;
        Ok(match &source.group {
            Some(group) => Self::group(remote, client, &source.queue, group),
            None => Self::queue(remote, client, &source.queue),
        })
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
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.store("PUT", settings, "created")
            }
            Ok(found) if settings.is_empty() => self
                .remote
                .report(&found, || format!("{} already exists", self.label)),
            found => found.and_then(|_| self.store("PUT", settings, "changed the existing")),
        }
    }

    pub fn set(&self, mut settings: Map<String, Value>) -> Result<()> {
        if settings.is_empty() {
            return Err(Error::invalid(
                "give at least one setting to change; --help lists the settings",
            ));
        }
        settings
            .get_mut("backoff")
            .into_iter()
            .for_each(client::replace_backoff);
        self.get("")
            .and_then(|_| self.store("PATCH", settings, "changed"))
    }

    fn store(&self, method: &str, settings: Map<String, Value>, done: &str) -> Result<()> {
        let reply = self.call(method, "", &settings.into())?;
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
                &format!("Skip these messages in {}", self.label),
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
            Ok(Some(preview)) if preview.messages > 0 || preview.compactable_messages > 0 => {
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
            .report(reply, || format!("{done} {count} from {}", self.label))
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
        self.browse("/messages", &Value::Null, limit, UNSETTLED_COLUMNS)
    }

    pub fn browse(
        &self,
        route: &str,
        filter: &Value,
        limit: &Limit,
        columns: &[Column],
    ) -> Result<()> {
        let mut found = follow_pages("messages", limit.count, |wanted, after| {
            let mut query = filter.clone();
            query["maxMessages"] = wanted.min(MAX_BATCH_MESSAGES).into();
            query["after"] = after.into();
            self.get(&with_query(route, &query))
        })?;
        self.remote
            .report(&serde_json::json!({"messages": found.items}), || {
                if found.items.is_empty() {
                    return "there are no messages to show".to_owned();
                }
                found.items.iter_mut().for_each(describe_body);
                table(columns, &found.items) + found.hint()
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
