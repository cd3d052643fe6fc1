use base64::prelude::*;
use serde_json::{Value, json};
use ureq::http::Request;

use super::{ADMIN, CONSUME, Expected, Fixture, NAME, Needs, PUBLISH, WATCH, user_with};
use crate::blocking::block_on;
use crate::client::Client;
use crate::model::rights::Right;
use crate::server::admin::ROUTES;
use crate::{Message, Nack, QueueConfig, Receipt, Selection};

const EVERYTHING: Needs = Needs::All(&[Right::Consume, Right::Admin]);

const TARGET: &str = "target";

fn policy() -> Value {
    json!({"pattern": "unused", "settings": {}})
}

/// Makes what a route acts on, beyond what the fixture has, and returns its id or name.
fn prepare_item(fixture: &Fixture, root: &Client, path: &str) -> String {
    let queue = fixture.broker.open_queue(NAME).unwrap();
    let target = fixture
        .broker
        .queue(TARGET, QueueConfig::default())
        .unwrap();
    if path.ends_with("/start-replay") {
        let delivery = queue.consumer().unwrap().recv().unwrap();
        delivery
            .nack_with(Nack::permanent())
            .unwrap()
            .wait()
            .unwrap();
    }
    if path.contains("{message}") {
        let delayed = Message::new("{}").delay(std::time::Duration::from_secs(3600));
        queue.producer().publish(delayed).unwrap().id.to_string()
    } else if path.contains("{task}") {
        let task = block_on(queue.start_move(Some(target.topic()), &Selection::all()));
        task.unwrap().record.id.to_string()
    } else if path.contains("{connection}") {
        let listed = root.call("GET", "/v1/connections?search=rights%20test", &Value::Null);
        listed.unwrap()["connections"][0]["id"]
            .as_str()
            .unwrap()
            .to_owned()
    } else if path.contains("{policy}") {
        root.call("PUT", "/v1/policies/some", &policy()).unwrap();
        "some".to_owned()
    } else {
        String::new()
    }
}

/// The rights that a route needs, and a valid body for it. Add every new route here.
fn expectation(method: &str, path: &str, receipt: Receipt) -> (Needs, Value) {
    let nothing = Value::Null;
    let message = json!({"body": {}});
    let receipts = json!({"receipts": [receipt]});
    let transaction = json!({"acks": [{"queue": NAME, "receipts": [receipt]}], "publishes": [{"queue": NAME, "messages": [message]}]});
    let owners = [
        "/v1/queues/{queue}",
        "/v1/topics/{topic}/groups/{group}",
        "/v1/topics/{topic}",
    ];
    let (owner, rest) = owners
        .iter()
        .find_map(|owner| Some(("OWNER", path.strip_prefix(owner)?)))
        .unwrap_or(("", path));
    match (method, &*format!("{owner}{rest}")) {
        ("GET", "/healthz" | "/readyz" | "/openapi.json" | "/" | "/console/{file}") => {
            (Needs::Nothing, nothing)
        }
        (
            "GET",
            "/v1/queues" | "/v1/topics" | "/v1/exchanges" | "/v1/transactions" | "/v1/listeners"
            | "/v1/cluster" | "/v1/server" | "/metrics" | "/v1/tasks" | "/v1/definitions"
            | "/v1/namespaces" | "/v1/me",
        ) => (Needs::Login, nothing),
        ("GET", "/v1/backup") | ("POST", "/v1/cluster/handover") => (EVERYTHING, nothing),
        ("POST", "/v1/cluster/remove") => (EVERYTHING, json!({"node": "box:1"})),

        ("GET", "OWNER" | "OWNER/offsets" | "OWNER/groups") => (Needs::AnyRight, nothing),
        ("POST", "OWNER/messages") => (PUBLISH, message),
        ("GET", "OWNER/messages" | "OWNER/dead-letters") | ("POST", "OWNER/lease") => {
            (CONSUME, nothing)
        }
        ("POST", "OWNER/ack" | "OWNER/nack" | "OWNER/release" | "OWNER/extend") => {
            (CONSUME, receipts)
        }
        ("PUT" | "DELETE", "OWNER") | ("DELETE", "OWNER/dead-letters") => (ADMIN, nothing),
        ("POST", "OWNER/purge" | "OWNER/pause" | "OWNER/resume" | "OWNER/dead-letters/replay") => {
            (ADMIN, nothing)
        }
        ("POST" | "PATCH", "OWNER") | ("POST", "OWNER/dead-letters/start-replay") => {
            (ADMIN, nothing)
        }
        ("GET", "OWNER/messages/{message}" | "OWNER/export") => (CONSUME, nothing),
        ("DELETE", "OWNER/messages/{message}") | ("POST", "OWNER/messages/{message}/make-due") => {
            (ADMIN, nothing)
        }
        ("POST", "OWNER/import") => (
            Needs::All(&[Right::Publish, Right::Admin]),
            json!({"messages": [{"body": "{}"}]}),
        ),
        ("POST", "OWNER/move") => (
            Needs::All(&[Right::Publish, Right::Consume, Right::Admin]),
            json!({"to": TARGET}),
        ),
        (
            "GET",
            "OWNER/consumers" | "/v1/connections" | "/v1/policies" | "/v1/policies/{policy}",
        ) => (WATCH, nothing),
        ("DELETE", "/v1/connections/{connection}" | "/v1/policies/{policy}") => (ADMIN, nothing),
        ("PUT", "/v1/policies/{policy}") => (ADMIN, policy()),
        ("GET", "/v1/tasks/{task}") => (WATCH, nothing),
        ("DELETE", "/v1/tasks/{task}") => (ADMIN, nothing),
        ("POST", "/v1/definitions") => (
            ADMIN,
            json!({"definitions": {"queues": [{"name": NAME, "leaseMs": 1234}]}}),
        ),
        ("POST", "OWNER/disconnect") => (ADMIN, json!({"connection": "0"})),
        ("GET", "OWNER/schemas" | "OWNER/schemas/{version}") => (Needs::AnyRight, nothing),
        ("POST", "OWNER/schemas") => (ADMIN, json!({"format": "jsonSchema", "schema": {}})),
        ("DELETE", "OWNER/schemas" | "OWNER/schemas/{version}") => (ADMIN, nothing),
        ("POST", "OWNER/seek" | "OWNER/preview/seek") => (ADMIN, json!({"to": "latest"})),
        ("POST", action) if action.contains("/preview/") => (ADMIN, nothing),

        ("GET", "/v1/exchanges/{exchange}" | "/v1/exchanges/{exchange}/bindings") => {
            (Needs::AnyRight, nothing)
        }
        ("PUT" | "POST" | "PATCH" | "DELETE", "/v1/exchanges/{exchange}") => (ADMIN, nothing),
        ("POST" | "DELETE", "/v1/exchanges/{exchange}/bindings") => {
            (Needs::Binding, json!({"queue": NAME}))
        }
        ("POST", "/v1/exchanges/{exchange}/messages") => (PUBLISH, message),
        ("POST", "/v1/exchanges/{exchange}/route") => (PUBLISH, nothing),

        ("POST", "/v1/transactions") => {
            (Needs::All(&[Right::Publish, Right::Consume]), transaction)
        }
        ("PUT", "/v1/transactions/{transaction}") => {
            (PUBLISH, json!({"publishes": transaction["publishes"]}))
        }
        ("GET", "/v1/transactions/{transaction}") => (Needs::Transaction, nothing),
        (
            "POST",
            "/v1/transactions/{transaction}/commit" | "/v1/transactions/{transaction}/rollback",
        ) => (Needs::Transaction, nothing),
        _ => panic!("{method} {path} is not covered; say here what it needs"),
    }
}

#[test]
fn every_route_serves_only_those_with_the_right() {
    let fixture = Fixture::new();
    let agent = ureq::Agent::from(
        ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .build(),
    );
    let root = Client::builder(&fixture.native.to_string()).name("rights test");
    let root = root
        .credentials("", user_with(&Right::ALL))
        .connect()
        .unwrap();
    for (number, route) in ROUTES.iter().enumerate() {
        let id = number.to_string();
        let (needs, body) = expectation(route.method.as_str(), route.path, fixture.reset(&id));
        let item = prepare_item(&fixture, &root, route.path);
        let names = [
            ("{message}", &*item),
            ("{connection}", &item),
            ("{task}", &item),
            ("{policy}", &item),
            ("{queue}", NAME),
            ("{topic}", NAME),
            ("{exchange}", NAME),
            ("{group}", "default"),
            ("{version}", "1"),
            ("{file}", "main.js"),
            ("{transaction}", &id),
        ];
        let path = names
            .iter()
            .fold(route.path.to_owned(), |path, (place, name)| {
                path.replace(place, name)
            });
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        for (credentials, expected) in needs.test_cases() {
            let mut request = Request::builder()
                .method(route.method.as_str())
                .uri(format!("http://{}{path}", fixture.http));
            if let Some((name, secret)) = &credentials {
                request = request.header(
                    "authorization",
                    format!(
                        "Basic {}",
                        BASE64_STANDARD.encode(format!("{name}:{secret}"))
                    ),
                );
            }
            let (head, mut reply) = agent
                .run(request.body(&body).unwrap())
                .unwrap()
                .into_parts();
            let reply = String::from_utf8_lossy(&reply.read_to_vec().unwrap()).into_owned();
            let context = format!("{} {path} as {credentials:?}: {reply:.300}", route.method);
            let is_stranger = expected == Expected::Hidden
                || credentials.is_none_or(|(name, _)| name == "stranger");
            let status = match expected {
                // Whoever may not see a task is told that there is none.
                Expected::Forbidden
                    if route.path.contains("{task}") && (is_stranger || route.method == "GET") =>
                {
                    404
                }
                Expected::Unauthenticated => 401,
                Expected::Forbidden => 403,
                Expected::Hidden if path.ends_with("/rollback") => 200,
                Expected::Hidden => 404,
                // This server is a lone broker.
                Expected::Served if path.starts_with("/v1/cluster/") => 409,
                // It would create what the fixture has.
                Expected::Served if route.method == "POST" && route.path.ends_with('}') => 409,
                Expected::Served => 200,
            };
            assert_eq!(head.status, status, "{context}");
            assert!(
                !is_stranger || !reply.contains(NAME) || path.contains(NAME) || body.contains(NAME),
                "{context}"
            );
        }
    }
}
