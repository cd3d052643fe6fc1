//! NATS JetStream: pipelined publishes to a work queue on file, and a push consumer whose acks are
//! written in batches.
//!
//! A work queue needs an ack for each message. Retention by `interest` allows cumulative acks, but
//! measured slower.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::contender::Class;
use crate::driver::{Driver, Publisher, Subscriber};
use crate::job::WINDOW;
use crate::network::Network;
use crate::process::{self, Server, free_port};
use crate::wire::{ANSWER_TIMEOUT, Wire, unexpected};

const API_TIMEOUT: Duration = Duration::from_secs(3);

fn program() -> io::Result<Command> {
    process::find(
        "nats-server",
        "install 2.10 or later, from https://nats.io/download or Debian 13",
    )
    .map(Command::new)
}

pub fn version() -> io::Result<String> {
    process::version(program()?.arg("--version"))
}

/// `sync_interval` came in 2.10.
pub fn can_sync(version: &str) -> bool {
    version
        .split('.')
        .map(|part| part.parse().unwrap_or(0))
        .ge([2, 10])
}

pub fn start(server: &Server, class: Class) -> io::Result<Driver> {
    launch(server, server.port, class, "")?;
    create_stream(server.port, 1)?;
    connect(server.port)
}

pub fn start_cluster(server: &Server, network: &Network) -> io::Result<Driver> {
    let route_ports = [free_port()?, free_port()?, free_port()?];
    let routes = json!(route_ports.map(|port| format!("nats://127.0.0.1:{port}")));
    for port in route_ports {
        network.add((Ipv4Addr::LOCALHOST, port).into())?;
    }
    for (port, route_port) in [server.port, free_port()?, free_port()?]
        .into_iter()
        .zip(route_ports)
    {
        let cluster = format!(
            "cluster {{\nname: c\nlisten: \"127.0.0.1:{route_port}\"\nroutes: {routes}\n}}\n"
        );
        launch(server, port, Class::Synced, &cluster)?;
    }
    // That fails until the nodes have found each other and have held an election.
    let started = Instant::now();
    let stream = loop {
        match create_stream(server.port, 3) {
            Err(_) if started.elapsed() < ANSWER_TIMEOUT * 3 => {
                std::thread::sleep(API_TIMEOUT / 10)
            }
            outcome => break outcome?,
        }
    };
    let leader = stream["cluster"]["leader"].as_str();
    let port = leader.and_then(|name| name.strip_prefix("node")?.parse().ok());
    connect(port.ok_or_else(|| unexpected(stream.to_string()))?)
}

/// A node is named for its port.
fn launch(server: &Server, port: u16, class: Class, more_config: &str) -> io::Result<()> {
    let sync = match class {
        Class::Unsynced => "",
        _ => "sync_interval: always",
    };
    let config = format!(
        "server_name: node{port}\nlisten: \"127.0.0.1:{port}\"\n\
         jetstream {{\nstore_dir: data{port}\n{sync}\n}}\n{more_config}"
    );
    let file = server.path(&format!("{port}.conf"));
    std::fs::write(&file, config)?;
    server.spawn(program()?.arg("--config").arg(file), port)
}

fn create_stream(port: u16, replicas: u8) -> io::Result<Value> {
    let stream = json!({
        "name": "q",
        "subjects": ["q"],
        "storage": "file",
        "retention": "workqueue",
        "num_replicas": replicas,
    });
    request(port, "STREAM.CREATE.q", &stream)
}

fn connect(port: u16) -> io::Result<Driver> {
    let subscriber = Connection::subscribed_to("d", port)?;
    let config = json!({
        "durable_name": "c",
        "deliver_subject": "d",
        "ack_policy": "explicit",
        "max_ack_pending": WINDOW,
    });
    let consumer = json!({"stream_name": "q", "config": config});
    request(port, "CONSUMER.DURABLE.CREATE.q.c", &consumer)?;
    Ok(Driver::new(
        Connection::subscribed_to("r", port)?,
        subscriber,
    ))
}

fn request(port: u16, api: &str, body: &Value) -> io::Result<Value> {
    let mut connection = Connection::subscribed_to("a", port)?;
    let body = body.to_string();
    let head = format!("PUB $JS.API.{api} a {}\r\n", body.len());
    (connection.wire).put(&[head.as_bytes(), body.as_bytes(), b"\r\n"])?;
    connection.wire.output.flush()?;
    let mut answer = Value::Null;
    connection.read(API_TIMEOUT, |body| {
        answer = serde_json::from_slice(&body)?;
        Ok(())
    })?;
    match answer.is_object() && answer["error"].is_null() {
        true => Ok(answer),
        false => Err(unexpected(format!("{api}: {answer}"))),
    }
}

struct Connection {
    wire: Wire,
    /// The ack of each message that was delivered, ready to send.
    acks: Vec<u8>,
}

impl Connection {
    fn subscribed_to(subject: &str, port: u16) -> io::Result<Self> {
        let mut wire = Wire::connect(port)?;
        let _info = wire.line()?;
        write!(
            wire.output,
            "CONNECT {}\r\nSUB {subject} 1\r\n",
            json!({"verbose": false, "pedantic": false})
        )?;
        wire.output.flush()?;
        Ok(Self {
            wire,
            acks: Vec::new(),
        })
    }

    /// Waits up to `timeout` for a message, and gives `each` the body of all that have come.
    fn read(
        &mut self,
        timeout: Duration,
        mut each: impl FnMut(Vec<u8>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut has_read = false;
        while self.wire.has_input() || !has_read && self.wire.await_input(timeout)? {
            let line = self.wire.line()?;
            let mut words = line.split_ascii_whitespace();
            match (words.next(), words.next_back().map(str::parse)) {
                (Some("MSG"), Some(Ok(length))) => {
                    if let Some(reply_subject) = words.nth(2) {
                        write!(self.acks, "PUB {reply_subject} 0\r\n\r\n")?;
                    }
                    each(self.wire.payload(length, b"\r\n")?)?;
                    has_read = true;
                }
                (Some("PING"), _) => self.wire.put(&[b"PONG\r\n"])?,
                (Some("INFO"), _) => {}
                _ => return Err(unexpected(line)),
            }
        }
        Ok(())
    }
}

impl Publisher for Connection {
    fn publish(&mut self, bodies: &[Vec<u8>]) -> io::Result<()> {
        for body in bodies {
            write!(self.wire.output, "PUB q r {}\r\n", body.len())?;
            self.wire.put(&[body, b"\r\n"])?;
        }
        self.wire.output.flush()
    }

    fn confirms(&mut self, timeout: Duration) -> io::Result<u64> {
        let mut count = 0;
        self.read(timeout, |answer| {
            count += 1;
            if str::from_utf8(&answer).is_ok_and(|it| !it.contains("\"error\"")) {
                Ok(())
            } else {
                Err(unexpected(answer))
            }
        })?;
        Ok(count)
    }
}

impl Subscriber for Connection {
    fn fetch(&mut self, timeout: Duration, bodies: &mut VecDeque<Vec<u8>>) -> io::Result<()> {
        self.read(timeout, |body| {
            bodies.push_back(body);
            Ok(())
        })
    }

    fn ack(&mut self) -> io::Result<()> {
        self.wire.put(&[&std::mem::take(&mut self.acks)])
    }
}
