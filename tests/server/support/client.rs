//! The HTTP API through an ordinary client, with shorthands for what most tests do.

use std::fmt::Display;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use ureq::http::response::Parts;
use ureq::http::{HeaderMap, Request};
use ureq::{Agent, AsSendBody, Body};

use super::{PATIENCE, Scrape, assert_mentions, eventually};

#[derive(Clone)]
pub struct Client {
    agent: Agent,
    headers: Vec<(&'static str, String)>,
    /// Shared, so that clones follow the server through a restart.
    address: Arc<Mutex<String>>,
}

#[derive(Debug)]
#[must_use]
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub json: Value,
}

impl Response {
    #[track_caller]
    pub fn ok(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.json);
        self.json
    }

    /// Asserts that it is this error, and that its message has each of `parts`.
    #[track_caller]
    pub fn fails(&self, status: u16, code: &str, parts: &[&str]) {
        assert_eq!(
            (self.status, self.json["error"]["code"].as_str()),
            (status, Some(code)),
            "{}",
            self.json
        );
        assert_mentions(self.json["error"]["message"].as_str().unwrap(), parts);
    }
}

impl Client {
    pub fn new(address: String) -> Self {
        let config = Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .timeout_global(Some(PATIENCE));
        Self {
            agent: config.build().into(),
            address: Arc::new(Mutex::new(address)),
            headers: Vec::new(),
        }
    }

    /// The same client, sending one more header.
    pub fn with(&self, name: &'static str, value: impl Display) -> Self {
        Self {
            headers: [&self.headers[..], &[(name, value.to_string())]].concat(),
            ..self.clone()
        }
    }

    pub fn address(&self) -> String {
        self.address.lock().unwrap().clone()
    }

    pub(super) fn follow(&self, address: String) {
        *self.address.lock().unwrap() = address;
    }

    fn run(
        &self,
        method: &str,
        path: &str,
        body: impl AsSendBody,
    ) -> Result<(Parts, Body), ureq::Error> {
        let request = Request::builder()
            .method(method)
            .uri(format!("http://{}{path}", self.address()));
        let request = self
            .headers
            .iter()
            .fold(request, |it, (name, value)| it.header(*name, value))
            .body(body)?;
        Ok(self.agent.run(request)?.into_parts())
    }

    pub fn try_send(
        &self,
        method: &str,
        path: &str,
        body: impl AsSendBody,
    ) -> Result<Response, ureq::Error> {
        let (head, mut body) = self.run(method, path, body)?;
        let json = serde_json::from_slice(&body.with_config().read_to_vec()?)
            .expect("every reply is JSON");
        Ok(Response {
            status: head.status.as_u16(),
            headers: head.headers,
            json,
        })
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: impl Display) -> Response {
        self.try_send(method, path, body.to_string()).unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        self.try_send("GET", path, ()).unwrap()
    }

    #[track_caller]
    pub fn scrape(&self, query: &str) -> Scrape {
        let (head, mut body) = self.run("GET", &format!("/metrics{query}"), ()).unwrap();
        let text = body.read_to_string().unwrap();
        assert_eq!(
            head.headers["content-type"], "text/plain; version=0.0.4; charset=utf-8",
            "{text}"
        );
        Scrape(text)
    }

    /// Creates or updates what `path` names.
    #[track_caller]
    pub fn create(&self, path: &str, settings: Value) -> Resource {
        self.send("PUT", path, settings).ok();
        Resource {
            client: self.clone(),
            path: path.to_owned(),
        }
    }

    #[track_caller]
    pub fn queue(&self, settings: Value) -> Resource {
        self.create("/v1/queues/jobs", settings)
    }

    /// A queue, and a topic's group with the same settings, for proving that their routes behave
    /// alike.
    pub fn queue_and_group(&self, settings: Value) -> [Resource; 2] {
        self.create("/v1/topics/events", json!({}));
        [
            self.queue(settings.clone()),
            self.create("/v1/topics/events/groups/audit", settings),
        ]
    }
}

/// A queue, a topic or a group.
#[derive(Clone)]
pub struct Resource {
    client: Client,
    pub path: String,
}

impl Resource {
    #[track_caller]
    pub fn send(&self, method: &str, route: &str, body: impl Display) -> Response {
        self.client
            .send(method, &format!("{}{route}", self.path), body)
    }

    #[track_caller]
    pub fn post(&self, route: &str, body: impl Display) -> Response {
        self.send("POST", route, body)
    }

    #[track_caller]
    pub fn get(&self, route: &str) -> Response {
        self.client.get(&format!("{}{route}", self.path))
    }

    /// Publishes a message or a batch. For a group, that is to its topic.
    #[track_caller]
    pub fn publish(&self, request: Value) -> Value {
        let topic = self.path.split("/groups/").next().unwrap();
        self.client
            .send("POST", &format!("{topic}/messages"), request)
            .ok()
    }

    #[track_caller]
    pub fn publish_all(&self, bodies: &[&str]) -> Value {
        self.publish(
            json!({"messages": Vec::from_iter(bodies.iter().map(|body| json!({"body": body})))}),
        )
    }

    #[track_caller]
    pub fn lease(&self, request: Value) -> Value {
        self.post("/lease", request).ok()
    }

    /// Leases all that can go out now.
    #[track_caller]
    pub fn lease_all(&self) -> Value {
        self.lease(json!({"maxMessages": 1000}))
    }

    /// Waits for one message.
    #[track_caller]
    pub fn lease_next(&self) -> Value {
        self.lease(json!({"waitMs": PATIENCE.as_millis() / 2}))
    }

    /// Acks, nacks, releases or extends all of a lease, and returns each status.
    #[track_caller]
    pub fn settle(&self, route: &str, leased: &Value, mut request: Value) -> Vec<Value> {
        request["receipts"] = each(&leased["messages"], "receipt").into();
        each(&self.post(route, request).ok()["results"], "status")
    }

    #[track_caller]
    pub fn ack(&self, leased: &Value) -> Vec<Value> {
        self.settle("/ack", leased, json!({}))
    }

    #[track_caller]
    pub fn stat(&self, name: &str) -> u64 {
        self.get("").ok()["stats"][name].as_u64().unwrap()
    }

    #[track_caller]
    pub fn await_stat(&self, name: &str, value: u64) {
        eventually(&format!("{name} to be {value}"), || {
            (self.stat(name) == value).then_some(())
        });
    }
}

/// One field of each object in a list.
#[track_caller]
pub fn each(list: &Value, field: &str) -> Vec<Value> {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[field].clone())
        .collect()
}

#[track_caller]
pub fn bodies(reply: &Value) -> Vec<Value> {
    each(&reply["messages"], "body")
}

/// Asserts that two exports are equal. A copy comes due later by the time that storing it took.
#[track_caller]
pub fn assert_same_export(copy: &Value, original: &Value) {
    let mut copy = copy.clone();
    let originals = original.as_array().unwrap();
    for (message, original) in copy.as_array_mut().unwrap().iter_mut().zip(originals) {
        for field in ["deliverAtMs", "expiresAtMs"] {
            if let Some((time, first)) = message[field].as_u64().zip(original[field].as_u64()) {
                assert!(time.abs_diff(first) < 30_000, "{field}: {time} and {first}");
                message[field] = first.into();
            }
        }
    }
    assert_eq!(copy, *original);
}
