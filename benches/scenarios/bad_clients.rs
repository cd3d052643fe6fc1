//! Every kind of bad client at once, on all five front ends, beside a queue that behaves.

#[path = "../../tests/server/support/frames.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
pub mod frames;

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use tolva::client::{Client, Queue};
use tolva::{Durability, Error, ErrorKind, Overflow, QueueConfig, Result};

use self::frames::{amqp, announce, forged_sqs_headers, kafka, native, post};
use crate::measure::{Latencies, alongside, body, probe, scratch_dir};
use crate::network::{Server, raise_descriptor_limit};

const MIB: usize = 1 << 20;
const BUDGET_MIB: u64 = 512;
const WARM_UP: Duration = Duration::from_secs(5);
const MEASURED: Duration = Duration::from_secs(20);
const AS_A: &str = "authorization: Bearer a\r\n";
const LONG_POLLS: usize = 10_000;

/// Some clients that do the same. Each connects again whenever it is disconnected.
struct Kind<'a> {
    count: usize,
    address: &'a str,
    opening: Vec<u8>,
    /// Sent again and again. With none, the client stands still. None of them reads.
    repeated: Vec<u8>,
}

fn kinds(server: &Server) -> Vec<Kind<'_>> {
    let Server {
        address,
        http,
        sqs,
        amqp,
        kafka,
        ..
    } = server;
    let still = |count, address, parts: &[&[u8]]| Kind {
        count,
        address,
        opening: parts.concat(),
        repeated: Vec::new(),
    };
    let repeating = |count, address, opening, repeated| Kind {
        count,
        address,
        opening,
        repeated,
    };
    let login = || amqp::login("a");
    let part = vec![b' '; 2 * MIB];
    let forged = announce("/", &forged_sqs_headers("a"), 8 * MIB);
    let upload = announce("/v1/queues/sink/messages", AS_A, 32 * MIB);
    let peek = format!("GET /v1/queues/large/messages?maxMessages=1 HTTP/1.1\r\n{AS_A}\r\n");
    let long_frame = 32 * MIB as u32;
    let publish = |key, bytes| amqp::publish("", key, &[0, 0], bytes);
    let mut kinds = vec![
        // They ask for a message of 16 MiB, and do not read it.
        still(8, amqp, &[&login(), &amqp::consume("large", 1)]),
        still(4, address, &[&native::consume("large")]),
        still(4, http, &[peek.as_bytes()]),
        still(4, kafka, &[&kafka::login(), &kafka::fetch("large")]),
        // They begin a large request, and do not finish it.
        still(63, sqs, &[&forged, b"{"]),
        still(8, sqs, &[&forged, &part]),
        still(4, http, &[&upload, &part]),
        still(
            4,
            address,
            &[&native::hello(), &long_frame.to_le_bytes(), &part],
        ),
        still(4, amqp, &[&login(), &publish("sink", 16 * MIB)[..2 * MIB]]),
        still(
            4,
            kafka,
            &[&kafka::login(), &long_frame.to_be_bytes(), &part],
        ),
        // They cause replies without end.
        repeating(30, amqp, login(), publish("nowhere", MIB)),
        repeating(
            4,
            address,
            native::hello(),
            native::frame(b"\x01\x02").repeat(10_000),
        ),
        // They publish the largest message without end, or fill a queue in memory.
        repeating(40, amqp, login(), publish("sink", 16 * MIB)),
        repeating(40, kafka, kafka::login(), kafka::produce("sink", 16 * MIB)),
        repeating(4, amqp, login(), publish("hoard", 100_000)),
    ];
    let nonsense = Vec::from_iter((0..1000).map(|_| fastrand::u8(..)));
    kinds.extend([address, http, sqs, amqp, kafka].map(|it| still(1, it, &[&nonsense])));
    kinds
}

/// The open connections of the bad clients, or `None` once they are to stop.
struct Crowd(Mutex<Option<Vec<TcpStream>>>);

impl Crowd {
    fn run_client(&self, kind: &Kind<'_>) {
        while let Some(mut stream) = self.connect(kind.address) {
            let mut outcome = stream.write_all(&kind.opening);
            while outcome.is_ok() && self.goes_on() {
                outcome = match kind.repeated.is_empty() {
                    true => stand_still(&stream),
                    false => stream.write_all(&kind.repeated),
                };
            }
            thread::sleep(Duration::from_millis(100));
        }
    }

    fn connect(&self, address: &str) -> Option<TcpStream> {
        let stream = TcpStream::connect(address).expect("the server accepts");
        let mut open = self.0.lock().expect("no client panics");
        let open = open.as_mut()?;
        open.retain(|it| it.peer_addr().is_ok());
        open.push(stream.try_clone().expect("there are descriptors"));
        Some(stream)
    }

    fn goes_on(&self) -> bool {
        self.0.lock().expect("no client panics").is_some()
    }

    /// Also ends the writes that are blocked.
    fn stop(&self) {
        let open = self.0.lock().expect("no client panics").take();
        for stream in open.into_iter().flatten() {
            stream.shutdown(Shutdown::Both).ok();
        }
    }
}

/// Fails once the server is known to have closed the connection. A close that is queued behind
/// unread data is not known, so such a client does not come back.
fn stand_still(stream: &TcpStream) -> std::io::Result<()> {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let second = Timespec {
        tv_sec: 1,
        tv_nsec: 0,
    };
    match poll(&mut [PollFd::new(stream, PollFlags::RDHUP)], Some(&second))? {
        0 => Ok(()),
        _ => Err(std::io::ErrorKind::ConnectionReset.into()),
    }
}

/// Times a message's whole way through `queue`: its confirm, its delivery and its ack.
fn measure(queue: &Queue) -> Result<(Latencies, Vec<Error>)> {
    let producer = queue.producer();
    let consumer = queue.consumer()?;
    let round_trip = || {
        producer.publish(body(100))?;
        let missing = || Error::new(ErrorKind::Timeout, "a message was not delivered");
        consumer
            .recv_timeout(MEASURED)?
            .ok_or_else(missing)?
            .ack()?
            .wait()
    };
    let mut errors = Vec::new();
    thread::sleep(WARM_UP);
    let started = Instant::now();
    let call = || {
        errors.extend(round_trip().err());
        Ok(())
    };
    Ok((probe(|| started.elapsed() < MEASURED, call)?, errors))
}

fn measure_in_crowd(server: &Server, queue: &Queue) -> Result<(Latencies, Vec<Error>)> {
    let poll = post("/v1/queues/empty/lease", AS_A, r#"{"waitMs": 60000}"#);
    let _polls = Vec::from_iter((0..LONG_POLLS).map(|_| {
        let mut stream = TcpStream::connect(&server.http).expect("the server accepts");
        stream.write_all(&poll).ok();
        stream
    }));
    let kinds = kinds(server);
    let crowd = Crowd(Mutex::new(Some(Vec::new())));
    thread::scope(|scope| {
        for kind in &kinds {
            (0..kind.count).for_each(|_| _ = scope.spawn(|| crowd.run_client(kind)));
        }
        let measured = measure(queue);
        let metrics = server.metrics("Bearer a");
        crowd.stop();
        let is_shown = |line: &&str| {
            line.starts_with("tolva_") && (line.contains("connection") || line.contains("_memory_"))
        };
        metrics
            .lines()
            .filter(is_shown)
            .for_each(|line| println!("  {line}"));
        measured
    })
}

pub fn bad_clients() -> Result<()> {
    raise_descriptor_limit();
    let directory = scratch_dir();
    let users = directory.path().join("users.toml");
    let user =
        "[[user]]\nname = 'a'\nsecret = 'a'\npublish = ['*']\nconsume = ['*']\nadmin = ['*']";
    std::fs::write(&users, user).expect("it is new");
    let server = Server::start(&format!(
        "--sqs 127.0.0.1:0 --amqp 127.0.0.1:0 --kafka 127.0.0.1:0 --memory {BUDGET_MIB}MiB --users {}",
        users.display()
    ));
    let connect = || {
        Client::builder(&server.address)
            .credentials("a", "a")
            .connect()
    };
    let client = connect()?;
    // These never fill up, and do not fill the disk either.
    let endless = QueueConfig::default()
        .max_bytes(256 * MIB as u64)
        .overflow(Overflow::DropOldest);
    client.queue("sink", endless.clone())?;
    client.queue("empty", QueueConfig::default())?;
    client.queue(
        "hoard",
        QueueConfig::default().durability(Durability::Memory),
    )?;
    let large = client.queue("large", QueueConfig::default().max_attempts(None))?;
    (0..12).try_for_each(|_| large.producer().publish(body(16 * MIB)).map(drop))?;
    let good = connect()?.queue("good", QueueConfig::default())?;
    let flooder = client.queue("flood", endless)?.producer();
    let message = body(100);
    let flood = || match flooder.send_timeout(&message, Duration::from_millis(50)) {
        Err(error) if error.kind() != ErrorKind::Full => Err(error),
        _ => Ok(()),
    };

    let (plain, plain_errors) = alongside(&[&flood], || measure(&good))?;
    println!("  beside one flood: {plain}, {} errors", plain_errors.len());
    let (crowded, errors) = alongside(&[&flood], || measure_in_crowd(&server, &good))?;
    println!(
        "  beside that and every bad client: {crowded}, {} errors",
        errors.len()
    );
    errors
        .first()
        .inspect(|error| println!("  the first error: {error}"));
    let ratio = crowded.at(0.99).div_duration_f64(plain.at(0.99));
    println!("  its p99 is {ratio:.1} times that beside one flood, and may be 3 times");
    let shards = thread::available_parallelism().map_or(1, usize::from) as u64;
    let promise_mib = BUDGET_MIB + 64 + 16 * shards;
    println!(
        "  the server's peak RSS is {} MiB, and may be {promise_mib} MiB",
        server.peak_mib()
    );
    Ok(())
}
