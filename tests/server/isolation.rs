//! Clients that hold much memory, beside ones that hold little. The budget is a quarter of the
//! default, so that fewer bytes fill it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;
use tempfile::NamedTempFile;
use tolva::client::{Client, Queue};
use tolva::{Durability, Message, QueueConfig};

use crate::support::frames::{amqp, announce, forged_sqs_headers, kafka, native, post};
use crate::support::{PATIENCE, RawConnection, Server, assert_mentions, eventually};

const MIB: usize = 1 << 20;
const PROBE: &str = "GET /healthz HTTP/1.1\r\n\r\n";
const AS_A: &str = "authorization: Bearer a\r\n";

/// A server with every front end, and with the users `a` and `b`.
struct Rig {
    server: Server,
    client: Client,
    _users: NamedTempFile,
}

impl Rig {
    fn start(flags: &[&str]) -> Self {
        let mut users = NamedTempFile::new().unwrap();
        for name in ["a", "b"] {
            let rights = "publish = ['*']\nconsume = ['*']\nadmin = ['*']";
            writeln!(
                users,
                "[[user]]\nname = '{name}'\nsecret = '{name}'\n{rights}"
            )
            .unwrap();
        }
        let variables = [
            ("TOLVA_USERS", users.path().to_str().unwrap()),
            ("TOLVA_MEMORY", "128MiB"),
            ("TOLVA_AMQP", "127.0.0.1:0"),
            ("TOLVA_KAFKA", "127.0.0.1:0"),
            ("TOLVA_SQS", "127.0.0.1:0"),
        ];
        let mut server = Server::start_in_environment(flags, &variables);
        Self {
            client: server.native().credentials("a", "a").connect().unwrap(),
            server,
            _users: users,
        }
    }

    fn queue(&self, name: &str, messages: usize, body_bytes: usize) -> Queue {
        let queue = self.client.queue(name, QueueConfig::default()).unwrap();
        let message = Message::new(vec![b'x'; body_bytes]);
        let confirms =
            Vec::from_iter((0..messages).map(|_| queue.producer().send(&message).unwrap()));
        confirms
            .iter()
            .for_each(|confirm| _ = confirm.wait().unwrap());
        queue
    }

    fn connect(&mut self, scheme: &str, bytes: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(self.server.process.address(scheme)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(bytes).unwrap();
        stream
    }

    fn amqp(&mut self, bytes: &[u8]) -> TcpStream {
        self.connect("amqp", &[&amqp::login("a"), bytes].concat())
    }

    fn http(&self) -> crate::support::Client {
        self.server.with("authorization", "Bearer a")
    }

    fn metric(&self, name: &str) -> f64 {
        self.http().scrape("").value(name)
    }

    fn await_connection_memory(&self, mib: usize) {
        eventually("connections to hold memory", || {
            (self.metric("tolva_connection_memory_bytes") >= (mib * MIB) as f64).then_some(())
        });
    }

    /// A queue that holds one message, and has room for no other.
    fn full_queue(&self, name: &str) -> Queue {
        let config = QueueConfig::default().max_messages(1);
        let queue = self.client.queue(name, config).unwrap();
        queue.producer().publish(Message::new("m")).unwrap();
        queue
    }

    fn await_blocked_producers(&self, queue: &str, count: u64) {
        eventually("producers to block", || {
            let queue = self.http().get(&format!("/v1/queues/{queue}")).ok();
            (queue["stats"]["blockedProducers"].as_u64().unwrap() >= count).then_some(())
        });
    }

    /// Waits for the memory to lease from `queue`, for longer than a stalled client is given.
    fn wait_in_vain_for_a_lease(&self, queue: &str) {
        let path = format!("/v1/queues/{queue}/lease");
        for _ in 0..4 {
            let refusal = self.http().send("POST", &path, json!({}));
            refusal.fails(429, "full", &["unread replies"]);
        }
    }

    /// With no wait for room, and beyond the size that is never refused.
    fn assert_takes_publishes(&self) {
        for bytes in [100, 200_000] {
            let name = format!("empty-{bytes}");
            self.queue(&name, 0, 0);
            let request = json!({"body": "x".repeat(bytes), "waitMs": 0});
            self.http()
                .send("POST", &format!("/v1/queues/{name}/messages"), request)
                .ok();
        }
    }

    fn assert_within_memory_promise(&self) {
        let shards = self.http().get("/v1/server").ok()["shards"]
            .as_array()
            .unwrap()
            .len();
        let peak_mib = self.server.process.peak_mib();
        assert!(peak_mib <= 128 + 64 + 16 * shards, "it took {peak_mib} MiB");
    }
}

/// Runs `work` on each connection, all at once.
fn on_each(streams: Vec<TcpStream>, work: impl Fn(TcpStream) + Sync) {
    thread::scope(|scope| {
        for stream in streams {
            scope.spawn(|| work(stream));
        }
    });
}

#[test]
fn consumers_that_stop_reading_do_not_hold_up_one_that_reads() {
    let mut rig = Rig::start(&[]);
    rig.queue("large", 8, 8 * MIB);
    rig.queue("small", 100, 4000);
    let _stuck = [(); 8].map(|()| rig.amqp(&amqp::consume("large", 1)));
    rig.await_connection_memory(24);

    let mut healthy = rig.amqp(&amqp::consume("small", 100));
    for _ in 0..100 {
        amqp::await_method(&mut healthy, amqp::DELIVER).unwrap();
    }
    let mut fetching = rig.connect("kafka", &[kafka::login(), kafka::fetch("small")].concat());
    let [.., fetched] = [(); 3].map(|()| kafka::next_response(&mut fetching).unwrap());
    assert!(fetched.len() > 4000, "it has no record");
}

#[test]
fn consumers_that_never_read_are_closed_once_another_needs_their_memory() {
    let mut rig = Rig::start(&[]);
    rig.queue("by-amqp", 1, 13 * MIB);
    rig.queue("by-native", 1, 13 * MIB);
    let wanted = rig.queue("wanted", 1, 13 * MIB);
    let _stuck = [
        rig.amqp(&amqp::consume("by-amqp", 1)),
        rig.connect("tolva", &native::consume("by-native")),
    ];
    rig.await_connection_memory(26);
    assert_eq!(rig.metric("tolva_stalled_connections_total"), 0.0);

    let delivery = wanted.consumer().unwrap().recv_timeout(PATIENCE).unwrap();
    assert_eq!(delivery.unwrap().attempt(), 1);
    assert!(rig.metric("tolva_stalled_connections_total") >= 1.0);
    assert_mentions(&rig.server.process.log(), &["does not read its replies"]);
}

#[test]
fn consumer_that_is_closed_for_its_memory_uses_no_attempt() {
    let protocols = [
        (
            "amqp",
            [amqp::login("a"), amqp::consume("held", 1)].concat(),
        ),
        ("tolva", native::consume("held")),
    ];
    for (scheme, consume) in protocols {
        let mut rig = Rig::start(&[]);
        let held = rig.queue("held", 1, 15 * MIB);
        let wanted = rig.queue("wanted", 1, 15 * MIB);
        let _stuck = rig.connect(scheme, &consume);
        rig.await_connection_memory(15);
        for queue in [wanted, held] {
            let delivery = queue.consumer().unwrap().recv_timeout(PATIENCE).unwrap();
            assert_eq!(delivery.unwrap().attempt(), 1);
        }
    }
}

#[test]
fn consumer_that_reads_slowly_is_not_closed() {
    let mut rig = Rig::start(&[]);
    rig.queue("held", 1, 15 * MIB);
    rig.queue("wanted", 1, 15 * MIB);
    let mut slow = rig.amqp(&amqp::consume("held", 1));
    rig.await_connection_memory(15);
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            // Ten times the slowest rate that is allowed.
            for _ in (0..300).take_while(|_| !is_over.load(SeqCst)) {
                slow.read_exact(&mut [0; 13 << 10]).unwrap();
                thread::sleep(Duration::from_millis(100));
            }
        });
        rig.wait_in_vain_for_a_lease("wanted");
        is_over.store(true, SeqCst);
    });
    assert_eq!(rig.metric("tolva_stalled_connections_total"), 0.0);
}

#[test]
fn worker_that_does_not_read_is_not_closed_for_another_of_its_queue() {
    let mut rig = Rig::start(&[]);
    rig.queue("jobs", 2, 15 * MIB);
    let mut busy = rig.amqp(&amqp::consume("jobs", 1));
    rig.await_connection_memory(15);
    rig.wait_in_vain_for_a_lease("jobs");
    amqp::read_delivery(&mut busy).unwrap();
}

#[test]
fn what_busy_workers_prefetch_leaves_room_for_one_that_has_no_work() {
    let mut rig = Rig::start(&[]);
    rig.queue("jobs", 12, 8 * MIB);
    rig.queue("other", 1, 8 * MIB);
    let _busy = ["jobs", "jobs", "jobs", "jobs", "jobs", "other"].map(|queue| {
        let mut worker = rig.amqp(&amqp::consume(queue, 2));
        amqp::read_delivery(&mut worker).unwrap();
        worker
    });
    assert_eq!(rig.metric("tolva_stalled_connections_total"), 0.0);
}

/// Has `publishers` fill a queue, and a worker move all that they send to another one.
fn assert_worker_drains(config: QueueConfig, publishers: usize, body_bytes: usize) {
    let mut rig = Rig::start(&[]);
    rig.client.queue("in", config).unwrap();
    let out = rig.queue("out", 0, 0);
    let publish = amqp::publish("", "in", &[0, 0], body_bytes);
    let result = amqp::publish("", "out", &[0, 0], body_bytes);
    let streams = Vec::from_iter((0..publishers).map(|_| rig.amqp(&[])));
    thread::scope(|scope| {
        let publishing = scope.spawn(|| {
            on_each(streams, |mut stream| {
                stream.set_write_timeout(Some(4 * PATIENCE)).unwrap();
                stream.set_read_timeout(Some(4 * PATIENCE)).unwrap();
                stream.write_all(&publish).unwrap();
                amqp::await_method(&mut stream, amqp::ACK).unwrap();
            });
        });
        // If the worker fails, this stops the server, which ends the publishers' waits.
        let mut rig = rig;
        rig.await_blocked_producers("in", 1);
        let mut worker = rig.amqp(&amqp::consume("in", 1));
        for tag in 1..=publishers as u64 {
            amqp::read_delivery(&mut worker).unwrap();
            worker.write_all(&result).unwrap();
            amqp::await_method(&mut worker, amqp::ACK).unwrap();
            worker.write_all(&amqp::ack(tag)).unwrap();
        }
        assert_eq!(out.stats().unwrap().lag, publishers as u64);
        publishing.join().unwrap();
    });
}

#[test]
fn blocked_amqp_publishers_leave_memory_for_the_worker_that_drains_their_queue() {
    assert_worker_drains(QueueConfig::default().max_messages(2), 12, 6 * MIB);
    assert_worker_drains(QueueConfig::default().max_messages(2), 100, MIB);
}

#[test]
fn amqp_publishers_that_have_filled_the_budget_leave_memory_for_their_worker() {
    let config = QueueConfig::default().durability(Durability::Memory);
    assert_worker_drains(config, 120, MIB);
}

/// Each call of `block` has a publish of 15 MiB wait for the queue `full`. The first leaves no room
/// for another in the pool, and the second takes the overdraft.
fn assert_blocked_publishers_give_way<T>(mut block: impl FnMut(&mut Rig) -> T) {
    let mut rig = Rig::start(&[]);
    rig.full_queue("full");
    rig.queue("empty", 0, 0);
    let _blocked = [1, 2].map(|count| {
        let publisher = block(&mut rig);
        rig.await_blocked_producers("full", count);
        publisher
    });
    let started = Instant::now();
    let mut other = rig.amqp(&amqp::publish("", "empty", &[0, 0], 15 * MIB));
    amqp::await_method(&mut other, amqp::ACK).unwrap();
    assert!(started.elapsed() < PATIENCE, "it waited for their timeout");
}

#[test]
fn blocked_http_publishers_give_way_to_one_that_has_room() {
    let body = json!({"body": "x".repeat(15 * MIB), "waitMs": 60_000}).to_string();
    let request = post("/v1/queues/full/messages", AS_A, &body);
    assert_blocked_publishers_give_way(|rig| rig.connect("http", &request));
}

#[test]
fn blocked_native_publishers_give_way_to_one_that_has_room() {
    assert_blocked_publishers_give_way(|rig| {
        let client = rig.server.native().credentials("a", "a").connect().unwrap();
        let producer = client.open_queue("full").unwrap().producer();
        let confirm = producer.send(Message::new(vec![b'x'; 15 * MIB])).unwrap();
        (producer, confirm)
    });
}

#[test]
fn blocked_kafka_producers_give_way_to_one_that_has_room() {
    let requests = [kafka::login(), kafka::produce("full", 15 * MIB)].concat();
    assert_blocked_publishers_give_way(|rig| rig.connect("kafka", &requests));
}

#[test]
fn amqp_publisher_is_nacked_once_many_full_queues_leave_no_memory_for_another() {
    const NACK: [u8; 4] = [0, 60, 0, 120];
    let mut rig = Rig::start(&[]);
    let mut blocked = Vec::new();
    while !rig.server.process.log().contains("refusing a publish") {
        assert!(blocked.len() < 9, "they take more than the budget");
        let name = format!("full-{}", blocked.len());
        let queue = rig.full_queue(&name);
        let publisher = rig.amqp(&amqp::publish("", &name, &[0, 0], 12 * MIB));
        rig.await_blocked_producers(&name, 1);
        blocked.push((queue, publisher));
    }
    let mut nacks = 0;
    for (queue, mut publisher) in blocked {
        queue.purge().unwrap();
        let mut methods = std::iter::repeat_with(|| amqp::next_payload(&mut publisher).unwrap());
        let answer = methods.find(|it| it.starts_with(&amqp::ACK) || it.starts_with(&NACK));
        let is_nacked = answer.unwrap().starts_with(&NACK);
        assert_eq!(queue.stats().unwrap().lag, u64::from(!is_nacked));
        nacks += usize::from(is_nacked);
    }
    assert!(nacks > 0);
}

#[test]
fn publishers_that_never_read_their_returns_leave_memory_for_others() {
    let mut rig = Rig::start(&[]);
    let unroutable = amqp::publish("", "nowhere", &[0, 0], MIB);
    let streams = Vec::from_iter((0..12).map(|_| rig.amqp(&[])));
    let clones = Vec::from_iter(streams.iter().map(|it| it.try_clone().unwrap()));
    on_each(clones, |mut stream| {
        // A write that times out only ends the flood sooner.
        stream.set_write_timeout(Some(PATIENCE / 30)).unwrap();
        (0..50).try_for_each(|_| stream.write_all(&unroutable)).ok();
    });
    rig.assert_takes_publishes();
    rig.assert_within_memory_promise();
}

#[test]
fn forged_sqs_uploads_hold_little_and_are_closed_when_they_stall() {
    let mut rig = Rig::start(&[]);
    let head = announce("/", &forged_sqs_headers("a"), 8 * MIB);
    let one_byte = [&head[..], b"{"].concat();
    let _begun = Vec::from_iter((0..63).map(|_| rig.connect("sqs+http", &one_byte)));
    rig.assert_takes_publishes();
    assert!(rig.metric("tolva_memory_used_bytes") < (16 * MIB) as f64);

    // These fill the pool of senders who are not known yet, which no other request needs.
    let most = [head, vec![b' '; 2 * MIB]].concat();
    let _stalled = [(); 3].map(|()| rig.connect("sqs+http", &most));
    rig.queue("large", 1, 15 * MIB);
    eventually("a stalled upload to be closed", || {
        rig.connect("sqs+http", &most).read_exact(&mut [0]).ok();
        (rig.metric("tolva_stalled_connections_total") > 0.0).then_some(())
    });
}

#[test]
fn amqp_publishers_of_the_largest_message_wait_their_turn() {
    let mut rig = Rig::start(&[]);
    let queue = rig.queue("large", 0, 0);
    let publish = amqp::publish("", "large", &[0, 0], 16 * MIB);
    on_each(
        Vec::from_iter((0..12).map(|_| rig.amqp(&[]))),
        |mut stream| {
            stream.write_all(&publish).unwrap();
            amqp::await_method(&mut stream, amqp::ACK).unwrap();
        },
    );
    assert_eq!(queue.stats().unwrap().lag, 12);
}

#[test]
fn kafka_producers_of_the_largest_message_wait_their_turn() {
    let mut rig = Rig::start(&[]);
    let queue = rig.queue("large", 0, 0);
    let produce = kafka::produce("large", 16 * MIB);
    let streams = Vec::from_iter((0..12).map(|_| rig.connect("kafka", &kafka::login())));
    on_each(streams, |mut stream| {
        stream.write_all(&produce).unwrap();
        for _ in 0..3 {
            kafka::next_response(&mut stream).unwrap();
        }
    });
    assert_eq!(queue.stats().unwrap().lag, 12);
}

#[test]
fn long_polls_beyond_their_memory_are_refused_and_other_clients_still_connect() {
    let rig = Rig::start(&["--memory", "4MiB"]);
    rig.queue("empty", 0, 0);
    let poll = post("/v1/queues/empty/lease", AS_A, r#"{"waitMs": 60000}"#);
    // The first 256 connections are not charged, and about 50 more fit.
    let polls = Vec::from_iter((0..320).map(|_| {
        let mut connection = RawConnection::open(&rig.server);
        connection.write([PROBE.as_bytes(), &poll].concat());
        connection.response().ok();
        connection
    }));
    let mut polls = polls.into_iter();
    let mut last = polls.next_back().unwrap();
    last.response()
        .fails(429, "full", &["another long poll", "--memory"]);
    last.await_close();
    assert!(rig.metric("tolva_connection_memory_bytes") > MIB as f64);
    rig.queue("other", 1, 100);
}

#[test]
fn connections_beyond_their_memory_are_refused_until_some_close() {
    let server = Server::start_with(&["--memory", "4MiB"]);
    let connect = || {
        let mut connection = RawConnection::open(&server);
        connection.write(PROBE);
        (connection.response(), connection)
    };
    let mut admitted = Vec::new();
    let refusal = loop {
        match connect() {
            (response, connection) if response.status == 200 => admitted.push(connection),
            (response, _) => break response,
        }
        assert!(admitted.len() < 400, "they take more than the budget");
    };
    refusal.fails(
        429,
        "full",
        &["no memory for another connection", "--memory"],
    );
    assert!(admitted.len() > 256);
    admitted.into_iter().for_each(RawConnection::hang_up);
    eventually("room for a connection", || {
        (connect().0.status == 200).then_some(())
    });
}

#[test]
fn delayed_exchange_blocks_only_the_user_who_has_reached_its_limit() {
    let mut rig = Rig::start(&["--amqp-delayed-size", "100KiB"]);
    let queue = rig.queue("jobs", 0, 0);
    let declare = b"\0\x28\0\x0a\0\0\x01x\x11x-delayed-message\x02\0\0\0\x1a\x0ex-delayed-typeS\0\0\0\x06fanout";
    let bind = b"\0\x32\0\x14\0\0\x04jobs\x01x\0\0\0\0\0\0";
    let delayed = |delay_ms: u32, body_bytes| {
        let properties = [
            &b"\x20\0\0\0\0\x0d\x07x-delayI"[..],
            &delay_ms.to_be_bytes(),
        ];
        amqp::publish("x", "", &properties.concat(), body_bytes)
    };
    let publish = |stream: &mut TcpStream, bytes: Vec<u8>| {
        stream.write_all(&bytes).unwrap();
        amqp::await_method(stream, amqp::ACK).unwrap();
    };
    let mut hoarder = rig.amqp(&[amqp::frame(1, 1, declare), amqp::frame(1, 1, bind)].concat());
    publish(&mut hoarder, delayed(3_600_000, 110_000));
    hoarder.write_all(&delayed(3_600_000, 10)).unwrap();
    eventually("the log to name the user", || {
        let log = rig.server.process.log();
        (log.contains("--amqp-delayed-size") && log.contains(r#"user="a""#)).then_some(())
    });
    assert!(rig.metric("tolva_amqp_delayed_fill_ratio") > 1.0);
    assert_eq!(rig.metric("tolva_amqp_delayed_messages"), 1.0);

    // The other user has a limit of its own, and its messages make room as they fall due.
    let mut other = rig.connect("amqp", &amqp::login("b"));
    (0..3).for_each(|_| publish(&mut other, delayed(1, 110_000)));
    eventually("them to arrive", || {
        (queue.stats().unwrap().lag == 3).then_some(())
    });

    rig.server.crash_and_restart();
    assert!(rig.metric("tolva_amqp_delayed_fill_ratio") > 1.0);
}
