//! The AMQP front end under frames that no client would send. `tests/interop` has the real clients.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::support::frames::amqp::{frame, header, next_payload};
use crate::support::{PATIENCE, Server, eventually};

const CONNECTION_CLOSE: [u8; 4] = [0, 10, 0, 50];
const PUBLISH: &[u8] = b"\0\x3c\0\x28\0\0\0\x04jobs\0";
const GET: &[u8] = b"\0\x3c\0\x46\0\0\x04jobs\0";

fn message(body: &[u8]) -> Vec<u8> {
    [
        frame(1, 1, PUBLISH),
        header(body.len() as u64, &[0, 0]),
        frame(3, 1, body),
    ]
    .concat()
}

struct Raw(TcpStream);

impl Raw {
    fn connect(server: &mut Server) -> Self {
        let stream = TcpStream::connect(server.process.address("amqp")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    /// With channel 1 open, in confirm mode.
    fn open(server: &mut Server) -> Self {
        let mut this = Self::connect(server);
        this.ask(b"AMQP\0\0\x09\x01");
        this.ask(&frame(
            1,
            0,
            b"\0\x0a\0\x0b\0\0\0\0\x05PLAIN\0\0\0\x04\0a\0b\x02en",
        ));
        this.ask(
            &[
                frame(1, 0, b"\0\x0a\0\x1f\0\0\0\0\x10\0\0\0"),
                frame(1, 0, b"\0\x0a\0\x28\x01/\0\0"),
            ]
            .concat(),
        );
        this.ask(&frame(1, 1, b"\0\x14\0\x0a\0"));
        assert_eq!(this.ask(&frame(1, 1, b"\0\x55\0\x0a\0")), [0, 85, 0, 11]);
        this
    }

    fn ask(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.0.write_all(bytes).unwrap();
        self.payload()
    }

    fn payload(&mut self) -> Vec<u8> {
        next_payload(&mut self.0).unwrap()
    }
}

fn start() -> Server {
    Server::start_with(&["--amqp", "127.0.0.1:0"])
}

fn confirm(tag: u64) -> Vec<u8> {
    [b"\0\x3c\0\x50", &tag.to_be_bytes()[..], &[0]].concat()
}

#[test]
fn bad_frame_closes_its_own_connection_with_its_code_and_harms_nothing_else() {
    let mut server = start();
    server.send("PUT", "/v1/queues/jobs", json!({})).ok();
    let mut bystander = Raw::open(&mut server);
    let begun = |rest: Vec<u8>| [frame(1, 1, PUBLISH), rest].concat();
    let cases: [(Vec<u8>, u16); 13] = [
        (frame(9, 1, b""), 501),
        (b"\x01\0\x01\0\0\0\0\0".to_vec(), 501),
        (b"\x01\0\x01\xff\xff\xff\xff".to_vec(), 501),
        (frame(8, 1, b""), 501),
        (frame(1, 1, b"\0\x32\0\x0a\0\0\x09cut"), 501),
        (frame(1, 1, b"\0\x32\0\x0a\0\0\x01q\0\xff\xff\xff\xff"), 501),
        (begun(header(0, b"\x20\0\0\0\0\x03\x01k?")), 501),
        (
            begun([header(1, &[0, 0]), frame(3, 1, b"long")].concat()),
            501,
        ),
        (frame(1, 0, PUBLISH), 503),
        (frame(1, 7, PUBLISH), 504),
        (frame(3, 1, b"stray"), 505),
        (begun(frame(1, 1, PUBLISH)), 505),
        (frame(1, 1, b"\0\x63\0\x01"), 540),
    ];
    for (tag, (bytes, code)) in (1..).zip(&cases) {
        let mut culprit = Raw::open(&mut server);
        assert_eq!(
            culprit.ask(bytes)[..6],
            [&CONNECTION_CLOSE[..], &code.to_be_bytes()].concat(),
            "case {tag}"
        );
        assert_eq!(culprit.0.read(&mut [0]).unwrap(), 0);
        assert_eq!(bystander.ask(&message(b"fine")), confirm(tag));
    }
    assert_eq!(
        server.send("GET", "/v1/queues/jobs", "").ok()["stats"]["visible"],
        cases.len()
    );
}

#[test]
fn another_protocol_is_told_which_one_is_spoken() {
    let mut server = start();
    let mut stranger = Raw::connect(&mut server);
    let mut told = Vec::new();
    stranger.0.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    stranger.0.read_to_end(&mut told).unwrap();
    assert_eq!(told, b"AMQP\0\0\x09\x01");
}

#[test]
fn body_that_is_too_large_closes_its_channel_before_any_of_it_is_sent() {
    let mut server = start();
    let close =
        Raw::open(&mut server).ask(&[frame(1, 1, PUBLISH), header(u64::MAX, &[0, 0])].concat());
    assert_eq!(close[..6], [0, 20, 0, 40, 1, 150]);
}

#[test]
fn ack_behind_a_blocked_publish_makes_room_for_it() {
    let mut server = start();
    server
        .send("PUT", "/v1/queues/jobs", json!({"maxMessages": 1}))
        .ok();
    let mut client = Raw::open(&mut server);
    assert_eq!(client.ask(&message(b"first")), confirm(1));
    client.ask(&frame(1, 1, GET));
    assert_eq!([client.payload(), client.payload()][1], b"first");

    assert_eq!(
        client.ask(&[message(b"second"), frame(1, 1, &confirm(1))].concat()),
        confirm(2)
    );
}

#[test]
fn publishes_of_a_client_that_hangs_up_at_once_are_stored() {
    let mut server = start();
    server.send("PUT", "/v1/queues/jobs", json!({})).ok();
    let mut client = Raw::open(&mut server);
    client
        .0
        .write_all(&message(b"last words").repeat(5000))
        .unwrap();
    client.0.shutdown(std::net::Shutdown::Write).unwrap();
    eventually("them all", || {
        (server.send("GET", "/v1/queues/jobs", "").ok()["stats"]["visible"] == 5000).then_some(())
    });
}

#[test]
fn blocked_client_that_dies_gives_its_messages_back() {
    let mut server = start();
    let jobs = server.create("/v1/queues/jobs", json!({"maxMessages": 1}));
    let mut client = Raw::open(&mut server);
    client.ask(&message(b"first"));
    client.ask(&frame(1, 1, GET));
    // Nothing is read past the second get.
    client
        .0
        .write_all(&[message(b"blocked"), frame(1, 1, GET)].concat())
        .unwrap();
    jobs.await_stat("blockedProducers", 1);
    client.0.shutdown(std::net::Shutdown::Both).unwrap();
    jobs.await_stat("visible", 1);
}

#[test]
fn commit_fails_rather_than_wait_for_room() {
    let mut server = start();
    server.create("/v1/queues/jobs", json!({"maxMessages": 1}));
    let mut client = Raw::open(&mut server);
    client.ask(&frame(1, 1, b"\0\x14\0\x28\0\0\0\0\0\0\0"));
    client.ask(&frame(1, 1, b"\0\x14\0\x0a\0"));
    client.ask(&frame(1, 1, b"\0\x5a\0\x0a"));
    let close = client.ask(
        &[
            message(b"fits"),
            message(b"does not"),
            frame(1, 1, b"\0\x5a\0\x14"),
        ]
        .concat(),
    );
    assert_eq!(close[..6], [0, 20, 0, 40, 1, 150]);
}

#[test]
fn socket_stays_open_after_close_ok_for_the_client_to_shut() {
    let mut server = start();
    let mut client = Raw::open(&mut server);
    let asked = std::time::Instant::now();
    let close = [&CONNECTION_CLOSE[..], &[0, 200, 0, 0, 0, 0, 0]].concat();
    assert_eq!(client.ask(&frame(1, 0, &close)), [0, 10, 0, 51]);
    // This client never shuts it, so the server does in the end.
    assert_eq!(client.0.read(&mut [0]).unwrap(), 0);
    assert!(asked.elapsed() > std::time::Duration::from_millis(500));
}
