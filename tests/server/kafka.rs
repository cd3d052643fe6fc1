//! The Kafka front end under batches and requests that no client would send. `tests/interop` has
//! the real clients.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::support::frames::kafka::{NO_PRODUCER, batch, next_response, request};
use crate::support::frames::sized;
use crate::support::{PATIENCE, Server};

/// With no key, the value `v`, and no headers.
const RECORD: &[u8] = b"\x0e\0\0\0\x01\x02v\0";

fn plain(producer: (i64, i16, i32), count: i32) -> Vec<u8> {
    batch(0, producer, count, &RECORD.repeat(count as usize))
}

struct Raw(TcpStream);

impl Raw {
    fn connect(server: &mut Server) -> Self {
        let stream = TcpStream::connect(server.process.address("kafka")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    /// What follows the correlation id.
    fn ask(&mut self, key: u8, version: u8, body: &[u8]) -> Vec<u8> {
        self.0.write_all(&request(key, version, body)).unwrap();
        next_response(&mut self.0).unwrap()
    }

    /// To partition 0 of `t`. Gives the first offset, or the error's code.
    fn produce(&mut self, batch: &[u8]) -> Result<i64, i16> {
        let head = b"\xff\xff\xff\xff\0\0\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0";
        let answer = self.ask(0, 3, &[head, &sized(batch)[..]].concat());
        match i16::from_be_bytes([answer[15], answer[16]]) {
            0 => Ok(i64::from_be_bytes(*answer[17..].first_chunk().unwrap())),
            code => Err(code),
        }
    }
}

fn start(settings: serde_json::Value) -> (Server, Raw) {
    let mut server = Server::start_with(&["--kafka", "127.0.0.1:0", "--memory", "64MiB"]);
    server.create("/v1/topics/t", settings);
    let client = Raw::connect(&mut server);
    (server, client)
}

#[test]
fn bad_batch_gets_its_error_and_stores_nothing() {
    let (_server, mut client) = start(json!({}));
    let changed = |at: usize, byte| {
        let mut bytes = plain(NO_PRODUCER, 1);
        bytes[at] = byte;
        bytes
    };
    let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    member.write_all(&[0; 1 << 20]).unwrap();
    let cases = [
        ("a false length", changed(8, 0x7f), 2),
        ("a bad checksum", changed(67, b'w'), 2),
        ("an old format", changed(16, 1), 43),
        ("a false count", batch(0, NO_PRODUCER, i32::MAX, RECORD), 87),
        (
            "a record too many",
            batch(0, NO_PRODUCER, 1, &RECORD.repeat(2)),
            87,
        ),
        ("too many records", plain(NO_PRODUCER, 120_001), 18),
        ("no records", plain(NO_PRODUCER, 0), 87),
        ("no transaction", batch(0x10, (7, 0, 0), 1, RECORD), 47),
        ("a control batch", batch(0x20, NO_PRODUCER, 1, RECORD), 87),
        ("an unknown codec", batch(7, NO_PRODUCER, 1, RECORD), 76),
        ("what is not lz4", batch(3, NO_PRODUCER, 1, RECORD), 87),
        (
            "a GiB of gzip",
            batch(1, NO_PRODUCER, 1, &member.finish().unwrap().repeat(1024)),
            10,
        ),
        (
            "snappy that claims 4 GiB",
            batch(2, NO_PRODUCER, 1, b"\xff\xff\xff\xff\x0f\0"),
            10,
        ),
        (
            "a zstd window of a GiB",
            batch(4, NO_PRODUCER, 1, b"\x28\xb5\x2f\xfd\0\xa0\x01\0\0"),
            87,
        ),
        (
            "a GiB of zstd",
            batch(
                4,
                NO_PRODUCER,
                1,
                &[
                    &b"\x28\xb5\x2f\xfd\0\x58"[..],
                    &b"\x02\0\x10\0".repeat(8192),
                ]
                .concat(),
            ),
            10,
        ),
    ];
    for (offset, (what, bytes, code)) in (0..).zip(cases) {
        assert_eq!(client.produce(&bytes), Err(code), "{what}");
        assert_eq!(
            client.produce(&plain(NO_PRODUCER, 1)),
            Ok(offset),
            "after {what}"
        );
    }
}

#[test]
fn the_largest_batch_gets_consecutive_offsets() {
    let (_server, mut client) = start(json!({}));
    assert_eq!(client.produce(&plain(NO_PRODUCER, 120_000)), Ok(0));
    assert_eq!(client.produce(&plain(NO_PRODUCER, 1)), Ok(120_000));
}

#[test]
fn request_that_cannot_be_read_closes_its_own_connection() {
    let (mut server, mut bystander) = start(json!({}));
    let requests = [
        b"\x7f\xff\xff\xff".to_vec(),
        sized(b"\0\x03\0\x01\0\0\0\x09\xff\xff\x7f\xff\xff\xff"),
        sized(b"\0\x18\0\0\0\0\0\x09\xff\xff"),
        sized(b"\0"),
    ];
    for (offset, bytes) in (0..).zip(requests) {
        let mut culprit = Raw::connect(&mut server);
        culprit.0.write_all(&bytes).unwrap();
        assert_eq!(culprit.0.read(&mut [0]).unwrap(), 0);
        assert_eq!(bystander.produce(&plain(NO_PRODUCER, 1)), Ok(offset));
    }
    assert_eq!(bystander.ask(18, 99, b"")[..2], [0, 35]);
}

#[test]
fn producer_keeps_its_turn_across_crashes() {
    let (mut server, mut client) = start(json!({}));
    assert_eq!(
        [
            client.produce(&plain((7, 1, 0), 3)),
            client.produce(&plain((7, 1, 3), 2))
        ],
        [Ok(0), Ok(3)]
    );
    // The first start reads the journal, and the second the checkpoint.
    for _ in 0..2 {
        server.crash_and_restart();
        client = Raw::connect(&mut server);
        let sent = [
            ((7, 1, 0), 3),
            ((7, 1, 3), 2),
            ((7, 1, 6), 1),
            ((7, 0, 5), 1),
        ];
        assert_eq!(
            sent.map(|(turn, count)| client.produce(&plain(turn, count))),
            [Ok(0), Ok(3), Err(45), Err(47)]
        );
    }
    assert_eq!(
        [
            client.produce(&plain((7, 1, 5), 1)),
            client.produce(&plain((7, 2, 0), 1))
        ],
        [Ok(5), Ok(6)]
    );
}

#[test]
fn batch_is_admitted_whole_or_not_at_all() {
    let (_server, mut client) = start(json!({"maxMessages": 4, "overflow": "reject"}));
    assert_eq!(
        [5, 3, 2, 1].map(|count| client.produce(&plain(NO_PRODUCER, count))),
        [Err(18), Ok(0), Err(7), Ok(3)]
    );
}

#[test]
fn batch_over_a_streams_capacity_or_over_its_rate_is_stored() {
    let by_capacity = json!({"retention": "limits", "maxMessages": 100});
    let (_server, mut client) = start(by_capacity);
    assert_eq!(
        [400, 1].map(|count| client.produce(&plain(NO_PRODUCER, count))),
        [Ok(0), Ok(400)]
    );

    // The first takes ten seconds' worth at once, and the second waits for the rest.
    let (_server, mut client) = start(json!({"publishRatePerSec": 0.1}));
    let outcomes = [61, 60, 1].map(|count| client.produce(&plain(NO_PRODUCER, count)));
    assert_eq!(outcomes, [Err(18), Ok(0), Err(7)]);
}

#[test]
fn committed_offset_survives_crashes_and_follows_a_seek() {
    let (mut server, mut client) = start(json!({"retention": "limits"}));
    client.produce(&plain(NO_PRODUCER, 5)).unwrap();
    let partition = b"\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0";
    let commit = [
        b"\0\x01g\xff\xff\xff\xff\0\0",
        &partition[..],
        &3_i64.to_be_bytes(),
        b"\0\x04note",
    ]
    .concat();
    assert!(client.ask(8, 5, &commit).ends_with(&[0, 0]));
    let committed = |server: &mut Server| {
        Raw::connect(server)
            .ask(9, 1, &[b"\0\x01g", &partition[..]].concat())
            .split_off(15)
    };
    let at = |offset: i64| [&offset.to_be_bytes()[..], b"\0\x04note\0\0"].concat();
    for _ in 0..2 {
        server.crash_and_restart();
        assert_eq!(committed(&mut server), at(3));
    }
    assert_eq!(
        server.get("/v1/topics/t/groups/kafka:g").ok()["stats"]["lag"],
        2
    );
    server
        .send(
            "POST",
            "/v1/topics/t/groups/kafka:g/seek",
            json!({"to": {"offset": 1}}),
        )
        .ok();
    assert_eq!(committed(&mut server), at(1));
}

#[test]
fn previews_count_a_committed_offset_as_a_position_that_keeps_nothing() {
    let (server, mut client) = start(json!({}));
    client.produce(&plain(NO_PRODUCER, 5)).unwrap();
    let partition = b"\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0";
    let commit = [
        b"\0\x01g\xff\xff\xff\xff\0\0",
        &partition[..],
        &2_i64.to_be_bytes(),
        b"\0\0",
    ]
    .concat();
    assert!(client.ask(8, 5, &commit).ends_with(&[0, 0]));
    let preview = |route: &str, body| {
        server
            .send("POST", &format!("/v1/topics/t/{route}"), body)
            .ok()
    };
    assert_eq!(
        preview("preview/delete", json!({}))["unsettled"],
        json!([{"group": "kafka:g", "messages": 3}])
    );
    for (route, body, messages) in [
        ("groups/kafka:g/preview/delete", json!({}), 3),
        (
            "groups/kafka:g/preview/seek",
            json!({"to": {"offset": 3}}),
            1,
        ),
        ("groups/kafka:g/preview/seek", json!({"to": "earliest"}), 0),
        (
            "groups/late/preview/settings",
            json!({"start": "latest"}),
            5,
        ),
    ] {
        assert_eq!(preview(route, body)["messages"], messages, "{route}");
    }
}

#[test]
fn batch_behind_a_refused_one_fails_too_and_a_repeat_needs_no_room() {
    let (server, mut client) = start(json!({"maxMessages": 4, "overflow": "reject"}));
    client.produce(&plain(NO_PRODUCER, 2)).unwrap();
    let first = plain((7, 0, 0), 3);
    let second = plain((7, 0, 3), 1);
    assert_eq!(
        [client.produce(&first), client.produce(&second)],
        [Err(7), Err(45)]
    );
    server.send("POST", "/v1/topics/t/purge", "").ok();
    assert_eq!(
        [&first, &second, &first].map(|batch| client.produce(batch)),
        [Ok(2), Ok(5), Ok(2)]
    );
}

#[test]
fn reader_is_moved_past_the_offsets_that_a_crash_skipped_and_may_name_a_partition_once() {
    let (mut server, mut client) = start(json!({"retention": "limits", "durability": "write"}));
    client.produce(&plain(NO_PRODUCER, 3)).unwrap();
    server.crash_and_restart();
    let head = b"\xff\xff\xff\xff\0\0\0\0\0\0\0\x01\0\x10\0\0\0";
    let from_3 = b"\0\0\0\0\0\0\0\0\0\0\0\x03\0\x10\0\0";
    let answer = Raw::connect(&mut server).ask(
        1,
        4,
        &[&head[..], b"\0\0\0\x01\0\x01t\0\0\0\x02", from_3, from_3].concat(),
    );
    let number = |at: usize, bytes: usize| {
        answer[at..][..bytes]
            .iter()
            .fold(0, |number, byte| number << 8 | u64::from(*byte))
    };
    let end = number(21, 8);
    let batch = 45;
    assert_eq!(
        [
            number(batch, 8),
            number(batch + 23, 4),
            number(batch + 57, 4)
        ],
        [3, end - 4, 0]
    );
    assert_eq!(number(batch + 61 + 4, 2), 42);
}
