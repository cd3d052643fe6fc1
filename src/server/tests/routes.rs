use base64::prelude::*;
use serde_json::{Value, json};
use ureq::http::Request;

use super::{ADMIN, CONSUME, Expected, Fixture, NAME, Needs, PUBLISH};
use crate::Receipt;
use crate::model::rights::Right;
use crate::server::admin::ROUTES;

const EVERYTHING: Needs = Needs::All(&[Right::Consume, Right::Admin]);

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
            | "/v1/cluster" | "/v1/server" | "/metrics",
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
        ("GET", "OWNER/consumers") => (ADMIN, nothing),
        ("POST", "OWNER/disconnect") => (ADMIN, json!({"connection": "0"})),
        ("GET", "OWNER/schemas" | "OWNER/schemas/{version}") => (Needs::AnyRight, nothing),
        ("POST", "OWNER/schemas") => (ADMIN, json!({"format": "jsonSchema", "schema": {}})),
        ("DELETE", "OWNER/schemas" | "OWNER/schemas/{version}") => (ADMIN, nothing),
        ("POST", "OWNER/seek" | "OWNER/preview/seek") => (ADMIN, json!({"to": "latest"})),
        ("POST", action) if action.contains("/preview/") => (ADMIN, nothing),

        ("GET", "/v1/exchanges/{exchange}" | "/v1/exchanges/{exchange}/bindings") => {
            (Needs::AnyRight, nothing)
        }
        ("PUT" | "DELETE", "/v1/exchanges/{exchange}") => (ADMIN, nothing),
        ("POST" | "DELETE", "/v1/exchanges/{exchange}/bindings") => (ADMIN, json!({"queue": NAME})),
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
    for (number, route) in ROUTES.iter().enumerate() {
        let id = number.to_string();
        let (needs, body) = expectation(route.method.as_str(), route.path, fixture.reset(&id));
        let names = [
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
            let status = match expected {
                Expected::Unauthenticated => 401,
                Expected::Forbidden => 403,
                Expected::Hidden if path.ends_with("/rollback") => 200,
                Expected::Hidden => 404,
                // This server is a lone broker.
                Expected::Served if path.starts_with("/v1/cluster/") => 409,
                Expected::Served => 200,
            };
            assert_eq!(head.status, status, "{context}");
            let is_stranger = expected == Expected::Hidden
                || credentials.is_none_or(|(name, _)| name == "stranger");
            assert!(
                !is_stranger || !reply.contains(NAME) || path.contains(NAME) || body.contains(NAME),
                "{context}"
            );
        }
    }
}
