//! A routed request, as its handler sees it.

use std::borrow::Cow;
use std::cell::Cell;
use std::rc::Rc;

use bytes::Bytes;
use hyper::Method;
use percent_encoding::utf8_percent_encode;
use serde::de::DeserializeOwned;

use super::handlers::message::MessageOut;
use super::input;
use super::reply::Reply;
use super::routes::Route;
use crate::broker::{Broker, Exchange, Group, Queue, Topic};
use crate::model::error::{Error, ErrorKind, Result};
use crate::server::context::ShardContext;
use crate::server::listener::FrontEnd;
use crate::server::offload;
use crate::server::supervisor::Supervisor;
use crate::server::web::RESERVED;

/// The parameters in a path. A parameter that the route does not have is empty.
#[derive(Clone, Default)]
pub struct PathNames<'a> {
    /// The name of the topic or queue.
    pub topic: Cow<'a, str>,
    pub group: Cow<'a, str>,
    pub exchange: Cow<'a, str>,
    pub transaction: Cow<'a, str>,
    /// The id of a message, a connection or a task, or the name of a policy.
    pub item: Cow<'a, str>,
    pub version: Cow<'a, str>,
    pub file: Cow<'a, str>,
    pub is_queue: bool,
}

/// A request that a front end has routed and authenticated.
pub struct Call<'a> {
    pub context: &'a Rc<ShardContext>,
    /// Restricted to the caller, and in its namespace.
    pub broker: &'a Broker,
    pub supervisor: &'a Supervisor,
    pub route: &'static Route,
    pub names: PathNames<'a>,
    pub query: &'a str,
    pub body: Bytes,
    /// The size of the messages in its reply.
    pub shown_bytes: Cell<usize>,
}

impl Call<'_> {
    /// Runs the route's handler. Any route takes `namespace` in its query string.
    pub async fn run(&self) -> Result<Reply> {
        if !self.query.contains("namespace") {
            return self.run_handler().await;
        }
        let mut broker = self.broker.clone();
        let mut rest = Vec::new();
        for part in self.query.split('&') {
            match form_urlencoded::parse(part.as_bytes()).next() {
                Some((name, namespace)) if name == "namespace" => {
                    broker = broker.namespace(&namespace)?
                }
                _ => rest.push(part),
            }
        }
        broker.access().require_entry()?;
        let call = Call {
            broker: &broker,
            names: self.names.clone(),
            query: &rest.join("&"),
            body: self.body.clone(),
            shown_bytes: Cell::new(0),
            ..*self
        };
        call.run_handler().await
    }

    async fn run_handler(&self) -> Result<Reply> {
        let activity = &self.supervisor.activity;
        // A native connection has said who it is, and where.
        if activity.identity.front_end == FrontEnd::Http && !self.route.is_public() {
            activity.note_login(self.broker);
        }
        (self.route.handler)(self).await
    }

    /// Parses the query string of a GET, or the body of any other method. Input in the wrong place
    /// is an error. If it were ignored, a discard with misplaced `ids` would delete every dead
    /// letter.
    pub(super) async fn input<T: DeserializeOwned + Send + 'static>(&self) -> Result<T> {
        let misplaced = |here, there| {
            let Route { method, path, .. } = self.route;
            Err(Error::invalid(format!(
                "{method} {path} takes no {here}; put its fields in the {there}"
            )))
        };
        match self.route.method {
            Method::GET if !matches!(self.body.trim_ascii(), b"" | b"{}") => {
                misplaced("body", "query string")
            }
            Method::GET => input::from_query(self.query),
            _ if !self.query.is_empty() => misplaced("query string", "JSON body"),
            _ => offload::read(&self.body, |body| input::from_json(body)).await,
        }
    }

    /// Messages for the reply. Their size decides whether the shard encodes it.
    pub(super) fn show(&self, messages: Vec<impl Into<MessageOut>>) -> Vec<MessageOut> {
        let shown = Vec::from_iter(messages.into_iter().map(Into::into));
        let bytes: usize = shown.iter().map(MessageOut::stored_bytes).sum();
        self.shown_bytes.update(|shown| shown + bytes);
        shown
    }

    pub(super) fn queue(&self) -> Result<Queue> {
        self.queue_named(&self.names.topic)
    }

    pub(super) fn exchange(&self) -> Result<Exchange> {
        let name = &self.names.exchange;
        self.broker
            .open_exchange(name)
            .map_err(|error| add_create_hint(error, &["exchanges", name]))
    }

    /// The topic, or the queue's topic.
    pub(super) fn topic(&self) -> Result<Topic> {
        self.topic_named(&self.names)
    }

    /// The group, or the queue's one group.
    pub(super) fn group(&self) -> Result<Group> {
        self.group_named(&self.names)
    }

    fn queue_named(&self, name: &str) -> Result<Queue> {
        self.broker
            .open_queue(name)
            .map_err(|error| add_create_hint(error, &["queues", name]))
    }

    pub(super) fn topic_named(&self, names: &PathNames<'_>) -> Result<Topic> {
        if names.is_queue {
            return Ok(self.queue_named(&names.topic)?.topic().clone());
        }
        self.broker
            .open_topic(&names.topic)
            .map_err(|error| add_create_hint(error, &["topics", &names.topic]))
    }

    pub(super) fn group_named(&self, names: &PathNames<'_>) -> Result<Group> {
        if names.is_queue {
            return Ok(Group::clone(&*self.queue_named(&names.topic)?));
        }
        self.topic_named(names)?
            .open_group(&names.group)
            .map_err(|error| {
                add_create_hint(error, &["topics", &names.topic, "groups", &names.group])
            })
    }
}

/// Adds to a "not found" error the request that would create the missing resource.
fn add_create_hint(error: Error, segments: &[&str]) -> Error {
    if error.kind() != ErrorKind::NotFound {
        return error;
    }
    let path = Vec::from_iter(
        segments
            .iter()
            .map(|segment| utf8_percent_encode(segment, RESERVED).to_string()),
    );
    Error::new(
        ErrorKind::NotFound,
        format!("{error}; create it with PUT /v1/{}", path.join("/")),
    )
}
