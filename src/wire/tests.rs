//! Tests the example frames in `docs/reference/protocol.md`, and a round trip of every operation.

use super::*;
use crate::model::ids::Epoch;
use crate::model::receipt::Token;
use crate::{ErrorKind, Nack, Position};

fn frame(id: Id, operation: &impl Operation) -> Vec<u8> {
    let mut out = Vec::new();
    operation.put_frame(id, &mut out);
    out
}

fn requests() -> Vec<Request> {
    let lease = Lease {
        partition: 1,
        offset: Offset(300),
        token: Token {
            epoch: Epoch(2),
            serial: 9,
        },
    };
    let nack = Verdict::Nack(Box::new(Nack::permanent().reason("no")));
    let source = BrowseTarget::Partition {
        partition: 1,
        from: Position::TimeMs(5),
        wait_ms: 7,
    };
    vec![
        Request::Hello {
            version: 1,
            heartbeat_ms: 5000,
            namespace: String::new(),
            shard: None,
        },
        Request::Ping,
        Request::OpenProducer {
            topic: "jobs".into(),
            producer: u64::MAX,
        },
        Request::Publish {
            partition: 0,
            sequence: 1,
            count: 2,
        },
        Request::OpenConsumer {
            topic: "jobs".into(),
            group: "default".into(),
        },
        Request::Credit { limit: 1000 },
        Request::Pull {
            channel: 2,
            options: LeaseOptions::new(5).per_key(2),
            wait_ms: 1,
        },
        Request::Settle {
            flags: Flags(MAY_DEFER_SYNC),
            channel: 2,
            group: GroupId(4),
            verdict: nack,
            leases: vec![lease],
        },
        Request::Close,
        Request::Call {
            method: "GET".into(),
            path: "/healthz".into(),
        },
        Request::Browse {
            topic: "jobs".into(),
            source,
            max_messages: 3,
        },
        Request::Transact {
            id: Some("t".into()),
            check_back: Some(CheckBack::default()),
            acks: vec![("in".into(), lease.receipt(GroupId(4)))],
            topics: vec!["out".into()],
        },
        Request::Route {
            exchange: "orders".into(),
            routing_keys: vec!["eu.paid".into()],
            wait_ms: 9,
        },
        Request::Goodbye,
    ]
}

fn replies() -> Vec<Reply> {
    let error = Error::new(ErrorKind::Full, "no room");
    let topic = TopicId(7);
    vec![
        Reply::Welcome {
            version: 1,
            heartbeat_ms: 5000,
            window_bytes: 1 << 20,
        },
        Reply::Heartbeat,
        Reply::Failed {
            error: error.clone(),
        },
        Reply::Elsewhere {
            url: "tolva://other:7681".into(),
        },
        Reply::ProducerOpened {
            topic,
            partitions: 3,
        },
        Reply::Stored {
            partition: 1,
            count: 3,
            first: Offset(9),
            repeats: vec![(0, None), (2, Some(Offset(4)))],
        },
        Reply::Refused {
            partition: 1,
            count: 3,
            error,
        },
        Reply::Deliver {
            channel: 2,
            topic,
            group: GroupId(4),
            are_settled: true,
        },
        Reply::Settled { stale: vec![1] },
        Reply::Done,
        Reply::Page {
            topic,
            next: Some(Cursor::default()),
        },
    ]
}

fn check_numbering_and_round_trip<T: Operation + PartialEq + std::fmt::Debug>(operations: Vec<T>) {
    assert_eq!(operations.len(), usize::from(T::LAST));
    for (number, operation) in (1..).zip(operations) {
        let bytes = frame(5, &operation);
        assert_eq!(
            (bytes[5], frame_bytes(&bytes)),
            (number, Ok(Some(bytes.len())))
        );
        let is_settle = bytes == frame(5, &requests()[7]);
        let required_bytes = bytes.len() - usize::from(is_settle);
        assert!((0..required_bytes).all(|cut| Head::<T>::parse(&bytes[..cut]).is_err()));
        let longer = [&bytes[..], b"a later field"].concat();
        assert_eq!(
            Head::parse(&longer),
            Ok(Head {
                id: 5,
                operation: Some(operation),
                rest_at: bytes.len()
            })
        );
    }
}

#[test]
fn every_operation_keeps_its_number_and_survives_a_round_trip() {
    check_numbering_and_round_trip(requests());
    check_numbering_and_round_trip(replies());
}

#[test]
fn later_operation_keeps_its_id() {
    assert_eq!(
        Head::<Request>::parse(&[3, 0, 0, 0, 9, 200, 1]),
        Ok(Head {
            id: 9,
            operation: None,
            rest_at: 5
        })
    );
}

#[test]
fn bytes_are_as_specified() {
    let requests = requests();
    assert_eq!(
        frame(0, &requests[0]),
        b"\x07\0\0\0\x00\x01\x01\x88\x27\x00\x00"
    );
    assert_eq!(
        frame(3, &requests[7]),
        b"\x12\0\0\0\x03\x08\x02\x04\x01\x01\x00\x01\x02no\x01\x01\xac\x02\x02\x09\x01"
    );
}

#[test]
fn settlement_needs_no_flags() {
    let bytes = b"\x11\0\0\0\x03\x08\x02\x04\x01\x01\x00\x01\x02no\x01\x01\xac\x02\x02\x09";
    let settle = Head::<Request>::parse(bytes).unwrap().operation.unwrap();
    assert!(matches!(
        settle,
        Request::Settle {
            flags: Flags(0),
            ..
        }
    ));
    assert_eq!(frame(3, &settle), bytes);
}
