//! The real server over the native protocol, alone and among clients that misbehave.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;
use tolva::client::Client;
use tolva::{QueueConfig, Result};

use crate::measure::{alongside, body, cpu_time, scratch_dir, status_mib};

const TOLVA: &str = env!("CARGO_BIN_EXE_tolva");
/// With a heartbeat of 5 minutes, so that no connection is dropped while it is being measured.
const HELLO: &[u8] = b"TOLVA\0\x08\0\0\0\x00\x01\x01\xe0\xa7\x12\x00\x00";

/// Runs `tolva bench network` for 3 s, and returns its report.
pub fn run_bench(address: &str, flags: &str) -> serde_json::Value {
    let flags = format!("bench network --json --duration 3s --url {address} {flags}");
    let output = Command::new(TOLVA)
        .args(flags.split_whitespace())
        .output()
        .expect("it is built");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::from_slice(&output.stdout).expect("it was asked for JSON")
}

pub struct Server {
    process: Child,
    /// Of the native protocol.
    pub address: String,
    pub http: String,
    /// Each is empty unless it was asked for.
    pub sqs: String,
    pub amqp: String,
    pub kafka: String,
    pub data: TempDir,
}

impl Server {
    pub fn start(flags: &str) -> Self {
        let data = scratch_dir();
        let mut command = Command::new(TOLVA);
        command.args(
            format!("serve --http 127.0.0.1:0 --native 127.0.0.1:0 {flags}").split_whitespace(),
        );
        let mut process = command
            .arg("--data-dir")
            .arg(data.path())
            .stderr(Stdio::piped())
            .spawn()
            .expect("it is built");
        let mut log = BufReader::new(process.stderr.take().expect("it is piped"))
            .lines()
            .map_while(|line| line.ok());
        let mut next = |scheme| {
            log.find_map(|line| Some(line.split_once(scheme)?.1.to_owned()))
                .expect("the server starts")
        };
        let (http, address) = match flags.contains("--tls-cert") {
            true => (next("https://"), format!("tolvas://{}", next("tolvas://"))),
            false => (next("http://"), next("tolva://")),
        };
        let mut optional = |flag, scheme| match flags.contains(flag) {
            true => next(scheme),
            false => String::new(),
        };
        let sqs = optional("--sqs", "sqs+http://");
        let amqp = optional("--amqp", "amqp://");
        let kafka = optional("--kafka", "kafka://");
        // A server whose log is not read could not write a warning.
        std::thread::spawn(move || log.for_each(drop));
        Self {
            process,
            address,
            http,
            sqs,
            amqp,
            kafka,
            data,
        }
    }

    pub fn status_mib(&self, field: &str) -> u64 {
        status_mib(self.process.id(), field)
    }

    pub fn cpu_time(&self) -> Duration {
        cpu_time(self.process.id())
    }

    pub fn peak_mib(&self) -> u64 {
        status_mib(self.process.id(), "VmHWM:")
    }

    /// The text of `/metrics`, or else why it was not served.
    pub fn metrics(&self, authorization: &str) -> String {
        let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
        let request = agent.get(format!("http://{}/metrics", self.http));
        let response = request.header("authorization", authorization).call();
        let text = response.and_then(|response| response.into_body().read_to_string());
        text.unwrap_or_else(|error| format!("tolva_connections is unknown: {error}"))
    }

    pub fn run_bench(&self, flags: &str) -> serde_json::Value {
        run_bench(&self.address, flags)
    }

    fn bench(&self, what: &str, flags: &str) {
        let report = self.run_bench(&format!("--warm-up 500ms {flags}"));
        let rate = &report["msgPerSec"];
        let latency = &report["endToEndUs"];
        println!(
            "  {what}: {rate} msg/s, publish to receive p50 {} µs, p99 {} µs",
            latency["p50"], latency["p99"]
        );
    }

    fn connect(&self, bytes: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).expect("the server accepts");
        stream.write_all(bytes).ok();
        stream
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

pub const ONE_QUEUE: &str = "--producers 1 --consumers 1 --topics 1";

pub fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: limit,
            maximum: limit,
        },
    )
    .expect("a limit can be raised to its maximum");
}

pub fn crowd() -> Result<()> {
    raise_descriptor_limit();
    let server = Server::start("--memory 256MiB");
    let measure = |what: &str| {
        server.bench(
            &format!("{what}, flat out"),
            &format!("{ONE_QUEUE} --durability fsync"),
        );
        server.bench(
            &format!("{what}, at 1,000 msg/s"),
            &format!("{ONE_QUEUE} --rate 1000"),
        );
        println!(
            "  {what}: the server's peak RSS is {} MiB on a 256 MiB budget",
            server.peak_mib()
        );
        Ok(())
    };
    measure("alone")?;

    let _idle = Vec::from_iter((0..10_000).map(|_| server.connect(HELLO)));
    let producer = Client::connect(&server.address)?
        .queue("q", QueueConfig::default())?
        .producer();
    (0..20_000).try_for_each(|_| producer.send(body(10_000)).map(drop))?;
    let _deaf = server.connect(
        &[
            HELLO,
            b"\x0c\0\0\0\x01\x05\x01q\x07default\x05\0\0\0\x01\x06\xff\xff\x7f",
        ]
        .concat(),
    );
    let slow = server.connect(&[HELLO, b"\0\0\0\x02"].concat());
    let trickle = || {
        std::thread::sleep(Duration::from_secs(1));
        (&slow)
            .write_all(b"x")
            .expect("its heartbeat has not run out");
        Ok(())
    };
    let babble = || {
        std::thread::sleep(Duration::from_millis(10));
        server.connect(
            &[
                HELLO,
                b"\x40\0\0\0",
                &Vec::from_iter((0..1000).map(|_| fastrand::u8(..))),
            ]
            .concat(),
        );
        Ok(())
    };
    alongside(&[&trickle, &babble], || measure("in the crowd"))
}
