//! Limits on connections, and on how long a client may say nothing.

use std::io::Read;
use std::net::TcpStream;

use serde_json::json;
use tolva::ErrorKind;

use crate::support::{PATIENCE, RawConnection, Server, eventually};

const PROBE: &str = "GET /healthz HTTP/1.1\r\n\r\n";

#[test]
fn connection_beyond_the_limit_is_told_so_and_gets_in_once_another_has_left() {
    let mut server = Server::start_with(&["--max-connections", "2"]);
    let _native = server.native().connect().unwrap();
    let mut http = RawConnection::open(&server);
    http.write(PROBE);
    http.response().ok();
    server
        .get("/healthz")
        .fails(429, "full", &["--max-connections"]);
    assert_eq!(
        server.native().connect().unwrap_err().kind(),
        ErrorKind::Full
    );
    http.hang_up();
    eventually("a seat", || server.native().connect().ok());
}

#[test]
fn silent_and_dawdling_clients_are_dropped_and_a_long_poll_is_not() {
    let mut server =
        Server::start_with(&["--handshake-timeout", "500ms", "--idle-timeout", "500ms"]);
    server.queue(json!({}));
    let mut poll = RawConnection::begin(
        &server,
        "POST",
        "/v1/queues/jobs/lease",
        r#"{"waitMs": 1200}"#,
    );
    let silent = RawConnection::open(&server);
    let mut dawdling = RawConnection::open(&server);
    dawdling.write(format!("{PROBE}GET /hea"));
    dawdling.response().ok();
    let mut native = TcpStream::connect(server.process.address("tolva")).unwrap();
    native.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(native.read(&mut [0]).unwrap(), 0);
    poll.response().ok();
    [silent, dawdling, poll]
        .into_iter()
        .for_each(RawConnection::await_close);
}
