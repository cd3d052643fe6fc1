//! HTTP itself: keep-alive, pipelining, chunks, and clients that misbehave.

use serde_json::json;

use crate::support::{RawConnection, Server, bodies, eventually};

const PUBLISH: &str = "POST /v1/queues/jobs/messages HTTP/1.1\r\n";

/// Asks leave to send a body of `bytes`.
fn announce(server: &Server, bytes: u64) -> RawConnection {
    let mut connection = RawConnection::open(server);
    connection.write(format!(
        "{PUBLISH}content-length: {bytes}\r\nexpect: 100-continue\r\n\r\n"
    ));
    connection
}

#[test]
fn health_and_readiness_answer() {
    let server = Server::start();
    for path in ["/healthz", "/readyz", "/healthz?nocache=1"] {
        assert_eq!(server.get(path).ok(), json!({"status": "ok"}));
    }
}

#[test]
fn pipelined_requests_are_answered_in_order_errors_among_them() {
    let server = Server::start();
    server.queue(json!({}));
    let pair = format!(
        "{PUBLISH}content-length: 10\r\n\r\n{{\"body\":1}}{PUBLISH}content-length: 1\r\n\r\n{{"
    );
    let mut connection = RawConnection::open(&server);
    connection.write(pair.repeat(50));
    for offset in 0..50 {
        assert_eq!(connection.response().ok()["offset"], offset);
        connection.response().fails(400, "invalid", &[]);
    }
}

#[test]
fn chunked_body_is_read_as_json_whatever_its_content_type() {
    let server = Server::start();
    let queue = server.queue(json!({}));
    let mut connection = RawConnection::open(&server);
    connection.write(format!(
        "{PUBLISH}content-type: text/plain\r\ntransfer-encoding: chunked\r\n\r\n"
    ));
    connection.write("8\r\n{\"body\":\r\n5\r\n\"hi\"}\r\n0\r\n\r\n");
    connection.response().ok();
    assert_eq!(bodies(&queue.lease_all()), ["hi"]);
}

#[test]
fn body_that_cannot_fit_is_refused_before_it_is_read() {
    let server = Server::start_with(&["--memory", "8MiB"]);
    announce(&server, 1 << 60)
        .response()
        .fails(413, "tooLarge", &["32 MiB"]);
    announce(&server, 8 << 20)
        .response()
        .fails(413, "tooLarge", &["8 MiB memory budget"]);

    let mut endless = RawConnection::open(&server);
    endless.write(format!(
        "{PUBLISH}transfer-encoding: chunked\r\n\r\nffffffff\r\n{}",
        " ".repeat(8 << 20)
    ));
    endless
        .response()
        .fails(413, "tooLarge", &["8 MiB memory budget"]);
}

#[test]
fn uploads_share_the_memory_budget_and_give_it_back() {
    let server = Server::start_with(&["--memory", "8MiB"]);
    let queue = server.queue(json!({}));
    let body = format!("{{\"body\": 1}}{}", " ".repeat(4 << 20));
    let upload = || server.try_send("POST", "/v1/queues/jobs/messages", &body);
    let mut stalled = announce(&server, 4 << 20);
    stalled.write(&body[..3 << 20]);
    eventually("its memory to be charged", || {
        (server.scrape("").value("tolva_memory_used_bytes") > 4e6).then_some(())
    });
    queue.publish_all(&["small requests go on"]);
    let mut refused = announce(&server, 4 << 20);
    assert_eq!(refused.response().status, 100);
    refused.write(" ");
    refused
        .response()
        .fails(429, "full", &["8 MiB memory budget"]);
    stalled.hang_up();
    let stored = eventually("the memory to come free", || {
        upload().ok().filter(|it| it.status != 429)
    });
    stored.ok();
}

#[test]
fn unread_replies_hold_back_large_ones_and_cost_a_lease_no_attempt() {
    let server = Server::start_with(&["--memory", "32MiB"]);
    let queue = server.queue(json!({}));
    let small = server.create("/v1/queues/small", json!({}));
    small.publish_all(&["small replies go on"]);
    // In JSON it is six times as long, which is more than sockets buffer.
    queue.publish(json!({"bodyBase64": "AAAA".repeat(1 << 20)}));
    let mut stalled = RawConnection::open(&server);
    stalled.write("GET /v1/queues/jobs/messages HTTP/1.1\r\n\r\n");
    stalled.await_reply();

    let lease = || RawConnection::begin(&server, "POST", "/v1/queues/jobs/lease", "{}");
    let peek = RawConnection::begin(&server, "GET", "/v1/queues/jobs/messages", "");
    for mut refused in [lease(), peek] {
        refused.response().fails(429, "full", &["unread replies"]);
    }
    assert_eq!(bodies(&small.lease_all()), ["small replies go on"]);
    stalled.response().ok();
    assert_eq!(lease().response().ok()["messages"][0]["attempt"], 1);
}

#[test]
fn garbage_and_half_sent_requests_harm_no_one_else() {
    let server = Server::start();
    let queue = server.queue(json!({}));
    let huge_head = format!(
        "GET /healthz HTTP/1.1\r\nx: {}\r\n\r\n",
        "x".repeat(100_000)
    );
    for (garbage, status) in [
        (&b"\x16\x03\x01\xff\0\r\n\r\n"[..], 400),
        (huge_head.as_bytes(), 431),
    ] {
        let mut connection = RawConnection::open(&server);
        connection.write(garbage);
        assert_eq!(connection.response().status, status);
    }
    let mut cut_short = RawConnection::open(&server);
    cut_short.write(format!(
        "{PUBLISH}content-length: 99\r\n\r\n{{\"body\": \"whole JSON, half a body\"}}"
    ));
    cut_short.hang_up();
    queue.publish_all(&["a"]);
    assert_eq!(bodies(&queue.lease_all()), ["a"]);
}

#[test]
fn many_long_polls_each_get_a_message_of_their_own() {
    let server = Server::start();
    let queue = server.queue(json!({}));
    let poll = |_| {
        RawConnection::begin(
            &server,
            "POST",
            "/v1/queues/jobs/lease",
            r#"{"waitMs": 60000}"#,
        )
    };
    let polls = Vec::from_iter((0..100).map(poll));
    queue.publish_all(&["work"; 100]);
    let offset = |mut poll: RawConnection| {
        poll.response().ok()["messages"][0]["offset"]
            .as_u64()
            .unwrap()
    };
    let mut offsets = Vec::from_iter(polls.into_iter().map(offset));
    offsets.sort_unstable();
    assert_eq!(offsets, Vec::from_iter(0..100));
}
