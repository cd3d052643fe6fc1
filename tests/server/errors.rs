//! A wrong request gets an error that names the cause and the fix, and changes nothing.

use serde_json::json;

use crate::support::{Server, each};

#[test]
fn malformed_json_is_refused() {
    let server = Server::start();
    let queue = server.queue(json!({}));
    let deep = format!(
        r#"{{"body": "", "headers": {{"h": {}{}}}}}"#,
        "[".repeat(10_000),
        "]".repeat(10_000)
    );
    for (body, cause) in [
        (r#"{"body": "cut short"#, "not valid JSON"),
        (r#"{"body": "a"} {"body": "b"}"#, "line 1 column 15"),
        (r#"{"body": "\ud800"}"#, "bodyBase64"),
        (r#"{"body": "a", "body": "b"}"#, "duplicate field"),
        ("body=hello", "not a JSON object"),
        (r#"["hello"]"#, "not a JSON object"),
        (&deep, "recursion limit"),
    ] {
        queue
            .post("/messages", body)
            .fails(400, "invalid", &[cause]);
    }
    let not_text = server
        .try_send("POST", "/v1/queues/jobs/messages", b"{\"body\": \"\xff\"}")
        .unwrap();
    not_text.fails(400, "invalid", &["not valid JSON"]);
    assert_eq!(queue.stat("published"), 0);
}

#[test]
fn number_in_place_of_a_choice_is_not_called_malformed() {
    let server = Server::start();
    server
        .queue(json!({}))
        .post("/seek", json!({"to": 5}))
        .fails(400, "invalid", &["to: ", "one of its choices"]);
}

#[test]
fn byte_order_mark_and_crlf_are_not_malformed() {
    let server = Server::start();
    assert_eq!(
        server
            .queue(json!({}))
            .post("/messages", "\u{feff}{\r\n\"body\": 1\r\n}\r\n")
            .ok()["offset"],
        0
    );
}

#[test]
fn unknown_field_suggests_the_nearest() {
    let server = Server::start();
    let queue = server.queue(json!({}));
    let before = queue.get("").ok();
    for (method, route, body, meant) in [
        (
            "PUT",
            "",
            json!({"leaseMs": 5, "max_attempts": 1}),
            "maxAttempts",
        ),
        ("PUT", "", json!({"backoff": {"initial": 1}}), "initialMs"),
        ("PUT", "", json!({"overflow": "rejct"}), "reject"),
        (
            "POST",
            "/messages",
            json!({"body": "", "key": "k"}),
            "orderingKey",
        ),
        ("POST", "/messages", json!({"mesages": []}), "messages"),
        (
            "POST",
            "/messages",
            json!({"messages": [{"boyd": ""}]}),
            "body",
        ),
        ("POST", "/lease", json!({"wait": 1}), "waitMs"),
        ("POST", "/ack", json!({"receipt": ""}), "receipts"),
        ("GET", "/messages?max=1", json!({}), "maxMessages"),
    ] {
        queue.send(method, route, body).fails(
            400,
            "invalid",
            &[&format!("did you mean {meant:?}?")],
        );
    }
    queue
        .post("/purge", json!({"ids": []}))
        .fails(400, "invalid", &["none is accepted here"]);
    assert_eq!(queue.get("").ok(), before);
}

#[test]
fn whatever_is_missing_says_how_to_create_it() {
    let server = Server::start();
    server.create("/v1/topics/t", json!({}));
    for (missing, route, body) in [
        ("/v1/queues/no%20such", "messages", json!({"body": ""})),
        ("/v1/topics/none", "messages", json!({"body": ""})),
        ("/v1/topics/t/groups/g", "lease", json!({})),
    ] {
        server
            .send("POST", &format!("{missing}/{route}"), body)
            .fails(404, "notFound", &[&format!("PUT {missing}")]);
    }
    assert_eq!(
        each(&server.get("/v1/topics").ok()["topics"], "name"),
        ["t"]
    );
}

#[test]
fn wrong_route_or_method_points_to_the_right_one() {
    let server = Server::start();
    server.send("POST", "/v1/queue/jobs/lease", "{}").fails(
        404,
        "notFound",
        &["\"/v1/queues/jobs/lease\"?"],
    );
    server
        .get("/queues/jobs")
        .fails(404, "notFound", &["\"/v1/queues/jobs\"?"]);
    server.send("POST", "/v1/topics/t/lease", "{}").fails(
        404,
        "notFound",
        &["\"/v1/topics/t/groups/{group}/lease\"?"],
    );
    let refusal = server.send("DELETE", "/v1/queues", "{}");
    refusal.fails(405, "methodNotAllowed", &["GET"]);
    assert_eq!(refusal.headers["allow"], "GET");
}

#[test]
fn oversized_body_is_refused_with_its_limit() {
    let server = Server::start();
    let queue = server.queue(json!({}));
    for (bytes, limit) in [((16 << 20) + 1, "16 MiB"), (32 << 20, "32 MiB")] {
        queue
            .post(
                "/messages",
                format!(r#"{{"body": "{}"}}"#, "x".repeat(bytes)),
            )
            .fails(413, "tooLarge", &[limit]);
    }
    assert_eq!(queue.stat("published"), 0);
}

#[test]
fn message_that_can_never_fit_beside_its_request_is_not_told_to_retry() {
    let server = Server::start_with(&["--memory", "8MiB"]);
    let queue = server.queue(json!({}));
    queue
        .post("/messages", json!({"body": "x".repeat(4 << 20)}))
        .fails(413, "tooLarge", &["8 MiB memory budget"]);
    queue.publish(json!({"body": "x".repeat(3 << 20)}));
}

#[test]
fn every_other_limit_is_named() {
    let server = Server::start();
    let queue = server.queue(json!({}));
    for (request, limit) in [
        (
            json!({"messages": vec![json!({"body": ""}); 1001]}),
            "the limit is 1000",
        ),
        (
            json!({"body": "", "orderingKey": "k".repeat(256)}),
            "255 bytes",
        ),
        (
            json!({"body": "", "headers": {"h": "x".repeat(2 << 20)}}),
            "2 MiB",
        ),
    ] {
        queue
            .post("/messages", request)
            .fails(413, "tooLarge", &[limit]);
    }
    for (route, request, limit) in [
        (
            "/messages",
            json!({"body": "", "delayMs": u64::MAX}),
            "365 days",
        ),
        (
            "/messages",
            json!({"body": "", "deliverAtMs": u64::MAX}),
            "365 days",
        ),
        (
            "/messages",
            json!({"body": "", "deliverAtMs": 1_u64 << 50}),
            "until deliverAtMs",
        ),
        (
            "/messages",
            json!({"body": "", "priority": 256}),
            "from 0 to 255",
        ),
        ("/lease", json!({"maxMessages": 1001}), "from 1 to 1000"),
        ("/lease", json!({"leaseMs": u64::MAX}), "12 hours"),
        ("/lease", json!({"waitMs": 60_001}), "from 0 to 60000"),
    ] {
        queue.post(route, request).fails(400, "invalid", &[limit]);
    }
    queue
        .send("PUT", "", json!({"partitions": 1025}))
        .fails(400, "invalid", &["from 1 to 1024"]);
    server
        .send("PUT", &format!("/v1/queues/{}", "n".repeat(256)), "")
        .fails(400, "invalid", &["255 bytes"]);
    server
        .get("/v1/queues?limit=0")
        .fails(400, "invalid", &["from 1 to 1000"]);
}

#[test]
fn batch_with_one_invalid_message_is_refused_whole() {
    let server = Server::start();
    let queue = server.queue(json!({}));
    for (invalid, cause) in [
        (json!({}), "exactly one of body"),
        (json!({"body": "", "bodyRef": "r"}), "exactly one of body"),
        (json!({"bodyBase64": "%%"}), "not base64"),
        (json!({"body": "", "headers": ["h"]}), "must be an object"),
        (json!({"body": "", "partition": 1}), "no partition 1"),
        (json!({"body": "", "sequence": 1}), "producerId"),
        (
            json!({"body": "", "delayMs": 1, "deliverAtMs": 1}),
            "not both",
        ),
        (json!({"body": "", "ttlMs": "soon"}), "whole number"),
        (json!({"body": "", "waitMs": 1}), "belong to the batch"),
    ] {
        let refusal = queue.post(
            "/messages",
            json!({"messages": [{"body": "fine"}, invalid]}),
        );
        refusal.fails(400, "invalid", &["messages[1]", cause]);
    }
    assert_eq!(queue.stat("published"), 0);
}

#[test]
fn wrong_receipt_settles_nothing_not_even_its_neighbours() {
    let server = Server::start();
    let [queue, group] = server.queue_and_group(json!({}));
    let [own, foreign] = [&queue, &group].map(|it| {
        it.publish_all(&["a"]);
        it.lease_all()["messages"][0]["receipt"].clone()
    });
    for (wrong, cause) in [
        (json!("nonsense"), "is not a receipt"),
        (foreign, "not issued by \"jobs\""),
    ] {
        queue.post("/ack", json!({"receipts": [own, wrong]})).fails(
            400,
            "invalid",
            &["receipts[1]", cause],
        );
    }
    assert_eq!([queue.stat("inFlight"), group.stat("inFlight")], [1, 1]);
}
