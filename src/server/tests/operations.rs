use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use super::{ADMIN, CONSUME, Expected, Fixture, NAME, Needs, PUBLISH};
use crate::model::codec::Codec;
use crate::model::packed::Packing;
use crate::model::receipt::Verdict;
use crate::wire::{self, BrowseTarget, Head, Lease, Operation, Reply, Request};
use crate::{Cursor, ErrorKind, LeaseOptions, Message, Position, Receipt};

/// A request's id, its fields and its payload.
type Frame = (u64, Request, Vec<u8>);

/// Sequences of frames that end in the operation with this number. Add every new operation here.
fn frame_sequences(number: u8, receipt: Receipt) -> Vec<(Needs, Vec<Frame>)> {
    let topic = || NAME.to_owned();
    let group = || "default".to_owned();
    let mut packed = Vec::new();
    let mut routed = Vec::new();
    let message = Message::new("{}");
    Packing::of(&message, Default::default)
        .unwrap()
        .write_to(&mut packed);
    wire::put_message(&message, &mut routed).unwrap();
    let plain = |id, request| (id, request, Vec::new());
    let ping = || plain(2, Request::Ping);
    let producer = || {
        plain(
            1,
            Request::OpenProducer {
                topic: topic(),
                producer: 7,
            },
        )
    };
    let consumer = || {
        plain(
            1,
            Request::OpenConsumer {
                topic: topic(),
                group: group(),
            },
        )
    };
    let browse = |source| {
        (
            CONSUME,
            vec![plain(
                2,
                Request::Browse {
                    topic: topic(),
                    source,
                    max_messages: 1,
                },
            )],
        )
    };
    let transact = |acks, topics, rest| {
        vec![(
            2,
            Request::Transact {
                id: None,
                check_back: None,
                acks,
                topics,
            },
            rest,
        )]
    };
    let settle = Request::Settle {
        flags: Default::default(),
        channel: 1,
        group: receipt.group,
        verdict: Verdict::Ack,
        leases: vec![Lease::of(receipt)],
    };
    let route = Request::Route {
        exchange: topic(),
        routing_keys: vec![String::new()],
        wait_ms: 0,
    };
    match number {
        1 | 2 => vec![(Needs::Login, vec![ping()])],
        3 | 4 => {
            vec![(
                PUBLISH,
                vec![
                    producer(),
                    (
                        1,
                        Request::Publish {
                            partition: 0,
                            sequence: 0,
                            count: 1,
                        },
                        packed,
                    ),
                ],
            )]
        }
        5 => vec![(CONSUME, vec![consumer(), ping()])],
        6 => vec![(
            CONSUME,
            vec![consumer(), plain(1, Request::Credit { limit: 1 })],
        )],
        7 => vec![(
            CONSUME,
            vec![
                consumer(),
                plain(
                    2,
                    Request::Pull {
                        channel: 1,
                        options: LeaseOptions::new(1),
                        wait_ms: 0,
                    },
                ),
            ],
        )],
        8 => vec![(CONSUME, vec![consumer(), plain(2, settle)])],
        14 => vec![(Needs::Login, vec![plain(1, Request::Goodbye)])],
        9 => vec![(Needs::Login, vec![plain(1, Request::Close), ping()])],
        10 => vec![(
            ADMIN,
            vec![plain(
                2,
                Request::Call {
                    method: "POST".into(),
                    path: format!("/v1/queues/{NAME}/purge"),
                },
            )],
        )],
        11 => vec![
            browse(BrowseTarget::Unsettled {
                group: group(),
                from: Cursor::default(),
            }),
            browse(BrowseTarget::DeadLetters {
                group: group(),
                from: Cursor::default(),
            }),
            browse(BrowseTarget::Partition {
                partition: 0,
                from: Position::Earliest,
                wait_ms: 0,
            }),
        ],
        12 => vec![
            (
                CONSUME,
                transact(vec![(topic(), receipt)], Vec::new(), Vec::new()),
            ),
            (PUBLISH, transact(Vec::new(), vec![topic()], routed.clone())),
        ],
        13 => vec![(PUBLISH, vec![(2, route, routed)])],
        _ => panic!("operation {number} is not covered; say here what it needs"),
    }
}

/// Sends `frames`, and classifies the first reply that shows success or failure.
fn send_frames(
    fixture: &Fixture,
    credentials: Option<(String, String)>,
    frames: &[Frame],
) -> Expected {
    let mut socket = TcpStream::connect(fixture.native).unwrap();
    let mut bytes = wire::MAGIC.to_vec();
    let hello = Request::Hello {
        version: 1,
        heartbeat_ms: 60_000,
        namespace: String::new(),
        shard: None,
    };
    hello.put_frame_with(0, &mut bytes, |out| {
        credentials.iter().for_each(|it| it.put(out))
    });
    frames.iter().for_each(|(id, request, rest)| {
        request.put_frame_with(*id, &mut bytes, |out| out.extend(rest))
    });
    socket.write_all(&bytes).unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(30)))
        .unwrap();
    loop {
        let mut frame = vec![0; wire::LENGTH_BYTES];
        socket.read_exact(&mut frame).unwrap();
        frame.resize(wire::frame_bytes(&frame).unwrap().unwrap(), 0);
        socket.read_exact(&mut frame[wire::LENGTH_BYTES..]).unwrap();
        match Head::parse(&frame).unwrap().operation.unwrap() {
            Reply::Welcome { .. } | Reply::ProducerOpened { .. } => {}
            Reply::Failed { error } | Reply::Refused { error, .. } => match error.kind() {
                ErrorKind::Unauthenticated => return Expected::Unauthenticated,
                ErrorKind::Forbidden => return Expected::Forbidden,
                _ => panic!("{frames:?}: {error}"),
            },
            _ => return Expected::Served,
        }
    }
}

#[test]
fn every_operation_serves_only_those_with_the_right() {
    let fixture = Fixture::new();
    for number in 1..=Request::LAST {
        for (needs, frames) in frame_sequences(number, fixture.reset(&number.to_string())) {
            for (credentials, expected) in needs.test_cases() {
                assert_eq!(
                    send_frames(&fixture, credentials.clone(), &frames),
                    expected,
                    "{frames:?} as {credentials:?}"
                );
            }
        }
    }
}
