//! NATS JetStream: pipelined publishes to a work queue on file, and a push consumer whose acks are
//! written in batches.
//!
//! A work queue needs an ack for each message. Retention by `interest` allows cumulative acks, but
//! measured slower.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::contender::Class;
use crate::driver::{Driver, Publisher, Subscriber};
use crate::job::WINDOW;
use crate::process::{self, Server};
use crate::wire::{ANSWER_TIMEOUT, Wire, unexpected};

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
    let sync = if class == Class::Synced {
        "sync_interval: always"
    } else {
        ""
    };
    let config = format!(
        "listen: \"127.0.0.1:{}\"\njetstream {{\nstore_dir: data\n{sync}\n}}\n",
        server.port
    );
    std::fs::write(server.path("nats.conf"), config)?;
    server.spawn(program()?.args(["--config", "nats.conf"]), server.port)?;
    let mut publisher = Connection::subscribed_to("r", server.port)?;
    let stream =
        json!({"name": "q", "subjects": ["q"], "storage": "file", "retention": "workqueue"});
    publisher.request("STREAM.CREATE.q", &stream)?;
    let subscriber = Connection::subscribed_to("d", server.port)?;
    let config = json!({"durable_name": "c", "deliver_subject": "d", "ack_policy": "explicit", "max_ack_pending": WINDOW});
    publisher.request(
        "CONSUMER.DURABLE.CREATE.q.c",
        &json!({"stream_name": "q", "config": config}),
    )?;
    Ok(Driver::new(publisher, subscriber))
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

    fn request(&mut self, api: &str, body: &Value) -> io::Result<()> {
        let body = body.to_string();
        write!(
            self.wire.output,
            "PUB $JS.API.{api} r {}\r\n{body}\r\n",
            body.len()
        )?;
        match self.confirms(ANSWER_TIMEOUT)? {
            0 => Err(unexpected(format!("no answer to {api}"))),
            _ => Ok(()),
        }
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
