//! Faults that no client can cause on purpose: a panic, and a shard that stands still.

#[path = "../../../tests/server/support/frames.rs"]
#[expect(dead_code, reason = "the tests of the binary use the rest")]
mod frames;

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use self::frames::{PATIENCE, amqp, kafka, native, post, sized};
use crate::blocking::lock;
use crate::server::{FrontEnd, Listener, Server};
use crate::{Broker, DeadLetterTarget, Message, Queue, QueueConfig};

const IN_FRONT_END: &str = "panic in the front end";
const UNDER_LOCK: &str = "panic under a lock";

/// Called with every reply. A message with one of those bodies stands in for a bug.
pub fn panic_if_asked(reply: &[u8]) {
    let has = |text: &str| {
        let mut windows = reply.windows(text.len()).take(1 << 10);
        windows.any(|it| it == text.as_bytes())
    };
    assert!(!has(IN_FRONT_END), "a test has asked for this");
    if has(UNDER_LOCK) {
        let state = Mutex::new(());
        let _guard = lock(&state);
        panic!("a test has asked for this");
    }
}

struct Rig {
    server: Server,
    broker: Broker,
    queue: Queue,
    address: SocketAddr,
}

impl Rig {
    fn new(front_end: FrontEnd) -> Self {
        let broker = Broker::builder().open().unwrap();
        let queue = broker.queue("jobs", QueueConfig::default()).unwrap();
        let listener = Listener::bind(front_end, "127.0.0.1:0").unwrap();
        Self {
            address: listener.address().unwrap(),
            server: Server::start(&broker, vec![listener]).unwrap(),
            broker,
            queue,
        }
    }

    fn connect(&self, bytes: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(bytes).unwrap();
        stream
    }

    /// Sends `request`, which asks for a message with this body, and waits to be disconnected.
    fn deliver(&self, body: &'static str, request: &[u8]) {
        self.queue.producer().publish(Message::new(body)).unwrap();
        if let Err(error) = self.connect(request).read_to_end(&mut Vec::new()) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
    }
}

#[test]
fn panic_ends_only_its_connection_and_is_counted() {
    let sqs = "x-amz-target: AmazonSQS.ReceiveMessage\r\n";
    let receive = r#"{"QueueUrl": "http://localhost/000000000000/jobs", "VisibilityTimeout": 0}"#;
    let get = amqp::frame(1, 1, b"\0\x3c\0\x46\0\0\x04jobs\0");
    let cases = [
        (
            FrontEnd::Http,
            b"GET /v1/queues/jobs/messages HTTP/1.1\r\n\r\n".to_vec(),
        ),
        (FrontEnd::Sqs, post("/", sqs, receive)),
        (FrontEnd::Native, native::consume("jobs")),
        (
            FrontEnd::Amqp,
            [amqp::login("a"), amqp::consume("jobs", 1)].concat(),
        ),
        (FrontEnd::Amqp, [amqp::login("a"), get].concat()),
        (FrontEnd::Kafka, kafka::fetch("jobs")),
    ];
    for (front_end, request) in cases {
        let rig = Rig::new(front_end);
        rig.deliver(IN_FRONT_END, &request);
        // An AMQP delivery has no deadline, so only its connection's end can have returned it.
        let returned = rig.queue.consumer().unwrap().recv_timeout(PATIENCE / 2);
        assert!(returned.unwrap().is_some(), "{front_end}");
        assert_eq!(
            rig.server.connection_policy.counts.panics.load(Relaxed),
            1,
            "{front_end}"
        );
    }
}

#[test]
fn panic_in_a_consumer_deletes_the_exclusive_queue_of_its_connection() {
    let rig = Rig::new(FrontEnd::Amqp);
    let declare = amqp::frame(1, 1, b"\0\x32\0\x0a\0\0\x04mine\x04\0\0\0\0");
    let request = [amqp::login("a"), declare, amqp::consume("jobs", 1)];
    rig.deliver(IN_FRONT_END, &request.concat());
    assert_eq!(rig.broker.queues("", 10).len(), 1);
}

#[test]
fn panic_in_routing_a_delayed_message_holds_up_no_other() {
    let rig = Rig::new(FrontEnd::Amqp);
    let arguments = sized(b"\x0ex-delayed-typeS\0\0\0\x06fanout");
    let declare = [
        b"\0\x28\0\x0a\0\0\x01x\x11x-delayed-message\0",
        &arguments[..],
    ]
    .concat();
    let bind = b"\0\x32\0\x14\0\0\x04jobs\x01x\0\0\0\0\0\0";
    let delay = [b"\x20\0", &sized(b"\x07x-delayI\0\0\0\x01")[..]].concat();
    let mut request = vec![
        amqp::login("a"),
        amqp::frame(1, 1, &declare),
        amqp::frame(1, 1, bind),
    ];
    for body in [IN_FRONT_END, "sound"] {
        request.push(amqp::frame(1, 1, b"\0\x3c\0\x28\0\0\x01x\0\0"));
        request.push(amqp::header(body.len() as u64, &delay));
        request.push(amqp::frame(3, 1, body.as_bytes()));
    }
    let _stream = rig.connect(&request.concat());
    let routed = rig.queue.consumer().unwrap().recv_timeout(PATIENCE);
    assert_eq!(routed.unwrap().unwrap().body(), b"sound");
    assert!(rig.server.connection_policy.counts.panics.load(Relaxed) > 0);
}

#[test]
fn panic_in_a_move_task_fails_that_task() {
    let rig = Rig::new(FrontEnd::Sqs);
    let name = IN_FRONT_END.replace(' ', "-");
    let dead_letters = DeadLetterTarget::Queue(name.clone());
    rig.broker.queue(&name, QueueConfig::default()).unwrap();
    let source = QueueConfig::default().dead_letter(dead_letters);
    rig.broker.queue("source", source).unwrap();
    let input = format!(r#"{{"SourceArn": "arn:aws:sqs:us-east-1:000000000000:{name}"}}"#);
    let call = |action| {
        let headers = format!("x-amz-target: AmazonSQS.{action}\r\nconnection: close\r\n");
        let reply = std::io::read_to_string(rig.connect(&post("/", &headers, &input))).unwrap();
        assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
        reply
    };
    call("StartMessageMoveTask");
    let mut lists = std::iter::repeat_with(|| call("ListMessageMoveTasks"));
    let ended = lists.find(|tasks| !tasks.contains("RUNNING")).unwrap();
    assert!(
        ended.contains("FAILED") && ended.contains("internal error"),
        "{ended}"
    );
    assert_eq!(rig.server.connection_policy.counts.panics.load(Relaxed), 1);
}

#[test]
fn panic_that_interrupts_a_change_of_shared_state_stops_the_broker() {
    let rig = Rig::new(FrontEnd::Native);
    rig.deliver(UNDER_LOCK, &native::consume("jobs"));
    let stopped = crate::blocking::block_on_for(PATIENCE, rig.broker.stopped_async());
    assert!(stopped.unwrap().to_string().contains("panicked"));
}

#[test]
fn client_is_not_read_while_too_many_of_its_extends_are_unanswered() {
    const CALLS: usize = 4000;
    let rig = Rig::new(FrontEnd::Native);
    let shared = rig.broker.shared();
    let (_, home) = rig.queue.topic().layout();
    let Some(other) = (0..shared.shard_count()).find(|shard| *shard != home) else {
        return eprintln!("skipped: it takes two cores");
    };
    rig.queue.producer().publish(Message::new("m")).unwrap();
    let receipt = rig.queue.consumer().unwrap().recv().unwrap().into_receipt();
    let mut stream = rig.connect(b"TOLVA\0\x09\0\0\0\x00\x01\x01\xe0\xa7\x12\x00\x01");
    stream.write_all(&[other as u8]).unwrap();
    stream
        .write_all(&native::frame(b"\x01\x05\x04jobs\x07default"))
        .unwrap();
    native::next_frame(&mut stream);

    // To a connection, a shard that stands still is like a disk that does.
    let (resume, resumed) = flume::bounded::<()>(0);
    drop(shared.run(home, move |_| async move { Ok(resumed.recv().ok()) }));
    let extend = |id| {
        let mut frame = Vec::new();
        let settle = crate::wire::Request::Settle {
            flags: Default::default(),
            channel: 1,
            group: receipt.group,
            verdict: crate::model::receipt::Verdict::Extend { lease_ms: 60_000 },
            leases: vec![
                crate::wire::Lease {
                    partition: 0,
                    offset: receipt.offset,
                    token: receipt.token
                };
                1000
            ],
        };
        crate::wire::Operation::put_frame(&settle, id, &mut frame);
        frame
    };
    // A write that has to wait this long has been stopped. If it was only slow, the test is weaker.
    stream
        .set_write_timeout(Some(Duration::from_secs(2)))
        .unwrap();
    let frames = (2..).take(CALLS).map(extend);
    let sent = frames
        .take_while(|frame| stream.write_all(frame).is_ok())
        .count();
    drop(resume);
    assert!(sent < CALLS, "all were read");
    for _ in 0..sent {
        assert!(!native::next_frame(&mut stream).is_empty());
    }
}
