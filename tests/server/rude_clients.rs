//! Clients that send nonsense, dawdle or never read, written from the bytes in
//! `docs/reference/protocol.md`.

use std::io::{Read, Write};
use std::net::TcpStream;

use tolva::client::Queue;
use tolva::{Message, QueueConfig};

use crate::support::frames::native::{frame, next_frame};
use crate::support::{PATIENCE, Server, assert_mentions, eventually};

/// With a heartbeat of 100 ms, and of 5 s.
const BRISK_HELLO: &[u8] = b"TOLVA\0\x06\0\0\0\x00\x01\x01\x64\x00\x00";
const HELLO: &[u8] = b"TOLVA\0\x07\0\0\0\x00\x01\x01\x88\x27\x00\x00";

fn connect(server: &mut Server, first_bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(server.process.address("tolva")).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(first_bytes).unwrap();
    stream
}

fn text_until_closed(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    if let Err(error) = stream.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn jobs(server: &mut Server) -> Queue {
    server
        .native()
        .connect()
        .unwrap()
        .queue("jobs", QueueConfig::default().max_attempts(None))
        .unwrap()
}

fn assert_serves(queue: &Queue) {
    queue.producer().publish(Message::new("fine")).unwrap();
    queue
        .consumer()
        .unwrap()
        .recv()
        .unwrap()
        .ack()
        .unwrap()
        .wait()
        .unwrap();
}

#[test]
fn client_written_from_the_specification_can_publish() {
    let mut server = Server::start();
    let queue = jobs(&mut server);
    let frames = [
        HELLO,
        &frame(b"\x01\x03\x04jobs\x2a"),
        &frame(b"\x01\x04\x00\x00\x01\x09\0\0\0\0\0\0hi"),
    ]
    .concat();
    for repeats in [&b"\x00"[..], b"\x01\x00\x01\x00"] {
        let mut stream = connect(&mut server, &frames);
        assert_eq!(
            [0, 1].map(|_| next_frame(&mut stream)[..2].to_vec()),
            [[0, 1], [1, 5]]
        );
        assert_eq!(next_frame(&mut stream)[5..], *repeats);
    }
    assert_eq!(
        (
            queue.consumer().unwrap().recv().unwrap().body(),
            queue.stats().unwrap().lag
        ),
        (&b"hi"[..], 1)
    );
}

#[test]
fn nonsense_is_named_and_ends_only_its_own_connection() {
    let mut server = Server::start();
    let queue = jobs(&mut server);
    for (bytes, cause) in [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "native protocol"),
        (
            [b"TOLVA\0", &frame(b"\x00\x02")[..]].concat(),
            "must start with a hello",
        ),
        ([HELLO, b"\xff\xff\xff\xff"].concat(), "limit of 33 MiB"),
        (
            [HELLO, &frame(b"\x01\x03\x7fshort")].concat(),
            "cannot be read",
        ),
    ] {
        assert_mentions(&text_until_closed(connect(&mut server, &bytes)), &[cause]);
    }
    assert_serves(&queue);
}

#[test]
fn unknown_operation_and_forged_message_are_refused_and_the_connection_goes_on() {
    let mut server = Server::start();
    let queue = jobs(&mut server);
    let with_an_audience = b"\x01\x04\x00\x00\x01\x0e\0\0\0\x08\0\0\x03\0\0\0\x0b\x01\x01";
    let frames = [
        HELLO,
        &frame(b"\x01\x03\x04jobs\x2a"),
        &frame(with_an_audience),
        &frame(b"\x02\xf0"),
    ];
    let mut stream = connect(&mut server, &frames.concat());
    let replies = Vec::from_iter((0..4).flat_map(|_| next_frame(&mut stream)));
    assert_mentions(
        &String::from_utf8_lossy(&replies),
        &["does not support the operation", "tags 1 to 8 or 14"],
    );
    stream.write_all(&frame(b"\x03\x02")).unwrap();
    assert_eq!(
        (next_frame(&mut stream), queue.stats().unwrap().lag),
        (vec![3, 10], 0)
    );
}

#[test]
fn random_frames_harm_no_one_else() {
    let mut server = Server::start();
    let mut rng = fastrand::Rng::with_seed(1);
    let queue = jobs(&mut server);
    server.create("/v1/queues/q", serde_json::json!({}));
    let opening = [
        HELLO,
        &frame(b"\x01\x03\x01q\x2a"),
        &frame(b"\x02\x05\x01q\x07default"),
    ]
    .concat();
    for _ in 0..300 {
        let mut stream = connect(&mut server, &opening);
        for _ in 0..10 {
            let mut content = vec![rng.u8(..4), rng.u8(2..13)];
            let small = rng.bool();
            content.extend(
                (0..rng.usize(8..40)).map(|_| if small { rng.u8(..3) } else { rng.u8(..) }),
            );
            stream.write_all(&frame(&content)).ok();
        }
    }
    assert_serves(&queue);
}

#[test]
fn client_that_trickles_a_long_frame_is_dropped() {
    let mut server = Server::start();
    let mut stream = connect(&mut server, &[BRISK_HELLO, b"\0\0\0\x02"].concat());
    eventually("the server to hang up", || stream.write_all(b"x").err());
}

#[test]
fn client_that_never_reads_gets_a_bounded_share_and_loses_it() {
    let mut server = Server::start();
    let queue = jobs(&mut server);
    let confirms = Vec::from_iter((0..1000).map(|_| {
        queue
            .producer()
            .send(Message::new(vec![0; 40_000]))
            .unwrap()
    }));
    confirms[999].wait().unwrap();
    let frames = [
        BRISK_HELLO,
        &frame(b"\x01\x05\x04jobs\x07default"),
        &frame(b"\x01\x06\xff\xff\x7f"),
    ];
    let mut stream = connect(&mut server, &frames.concat());
    let lost = eventually("its leases to return", || {
        stream.write_all(&frame(b"\x00\x02")).ok();
        Some(queue.stats().unwrap())
            .filter(|stats| stats.retries > 0 && stats.in_flight == 0)
            .map(|stats| stats.retries)
    });
    assert!(lost < 500, "it was sent {lost} messages");
}
