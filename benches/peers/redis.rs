//! Redis streams: a pipelined XADD for each message, and a consumer group that reads, acks and
//! trims in batches.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::process::Command;
use std::time::Duration;

use crate::contender::Class;
use crate::driver::{Driver, Publisher, Subscriber};
use crate::job::WINDOW;
use crate::process::{self, Server};
use crate::wire::{Wire, unexpected};

fn program() -> io::Result<Command> {
    process::find(
        "redis-server",
        "install the package redis-server, from conda-forge or Debian",
    )
    .map(Command::new)
}

pub fn version() -> io::Result<String> {
    process::version(program()?.arg("--version"))
}

pub fn start(server: &Server, class: Class) -> io::Result<Driver> {
    let mut command = program()?;
    // Snapshots and rewrites of the log are off, which spares Redis their forks.
    command.args([
        "--bind",
        "127.0.0.1",
        "--port",
        &server.port.to_string(),
        "--save",
        "",
    ]);
    if class == Class::Synced {
        command.args([
            "--appendonly",
            "yes",
            "--appendfsync",
            "always",
            "--auto-aof-rewrite-percentage",
            "0",
        ]);
    }
    server.spawn(&mut command, server.port)?;
    let mut wire = Wire::connect(server.port)?;
    put_command(
        &mut wire,
        &[b"XGROUP", b"CREATE", b"q", b"g", b"0", b"MKSTREAM"],
    )?;
    wire.output.flush()?;
    reply(&mut wire)?;
    let reader = Reader {
        wire: Wire::connect(server.port)?,
        unacked: Vec::new(),
        is_reading: false,
    };
    Ok(Driver::new(Adder { wire, class }, reader))
}

fn put_command(wire: &mut Wire, words: &[&[u8]]) -> io::Result<()> {
    write!(wire.output, "*{}\r\n", words.len())?;
    for word in words {
        write!(wire.output, "${}\r\n", word.len())?;
        wire.put(&[word, b"\r\n"])?;
    }
    Ok(())
}

enum Reply {
    /// A status or a count.
    Done,
    Text(Vec<u8>),
    /// This many replies follow.
    Array(usize),
}

fn reply(wire: &mut Wire) -> io::Result<Reply> {
    let line = wire.line()?;
    match line
        .split_at_checked(1)
        .map(|(kind, rest)| (kind, rest.parse()))
    {
        Some(("+" | ":", _)) => Ok(Reply::Done),
        Some(("$", Ok(length))) => wire.payload(length, b"\r\n").map(Reply::Text),
        Some(("*", Ok(length))) => Ok(Reply::Array(length)),
        _ => Err(unexpected(line)),
    }
}

/// The next text, at whatever depth of arrays.
fn text(wire: &mut Wire) -> io::Result<Vec<u8>> {
    loop {
        if let Reply::Text(text) = reply(wire)? {
            return Ok(text);
        }
    }
}

struct Adder {
    wire: Wire,
    class: Class,
}

impl Publisher for Adder {
    fn publish(&mut self, bodies: &[Vec<u8>]) -> io::Result<()> {
        // Redis syncs after each read of the socket, which may be only 16 KiB. A transaction makes
        // that once a batch.
        let is_transaction = self.class == Class::Synced && bodies.len() > 1;
        if is_transaction {
            put_command(&mut self.wire, &[b"MULTI"])?;
        }
        for body in bodies {
            write!(
                self.wire.output,
                "*5\r\n$4\r\nXADD\r\n$1\r\nq\r\n$1\r\n*\r\n$1\r\nb\r\n${}\r\n",
                body.len()
            )?;
            self.wire.put(&[body, b"\r\n"])?;
        }
        if is_transaction {
            put_command(&mut self.wire, &[b"EXEC"])?;
        }
        self.wire.output.flush()
    }

    /// A message's id is its confirm.
    fn confirms(&mut self, timeout: Duration) -> io::Result<u64> {
        let mut ids = 0;
        let mut has_input = self.wire.await_input(timeout)?;
        while has_input {
            ids += u64::from(matches!(reply(&mut self.wire)?, Reply::Text(_)));
            has_input = self.wire.has_input();
        }
        Ok(ids)
    }
}

struct Reader {
    wire: Wire,
    unacked: Vec<Vec<u8>>,
    /// Whether an XREADGROUP is unanswered.
    is_reading: bool,
}

impl Reader {
    /// The rest of `[[stream, [[id, [field, body]], ...]]]`.
    fn read_entries(&mut self, bodies: &mut VecDeque<Vec<u8>>) -> io::Result<()> {
        let _stream = text(&mut self.wire)?;
        let Reply::Array(entries) = reply(&mut self.wire)? else {
            return Err(unexpected("no list of entries"));
        };
        for _ in 0..entries {
            self.unacked.push(text(&mut self.wire)?);
            let _field = text(&mut self.wire)?;
            bodies.push_back(text(&mut self.wire)?);
        }
        Ok(())
    }
}

impl Subscriber for Reader {
    fn fetch(&mut self, timeout: Duration, bodies: &mut VecDeque<Vec<u8>>) -> io::Result<()> {
        if !self.is_reading {
            let read = format!(
                "XREADGROUP GROUP g c COUNT {} BLOCK 0 STREAMS q >",
                WINDOW - self.unacked.len()
            );
            put_command(
                &mut self.wire,
                &Vec::from_iter(read.split(' ').map(str::as_bytes)),
            )?;
            self.is_reading = true;
        }
        while self.is_reading && self.wire.await_input(timeout)? {
            if let Reply::Array(_) = reply(&mut self.wire)? {
                self.read_entries(bodies)?;
                self.is_reading = false;
            }
        }
        Ok(())
    }

    /// Trimming frees whole blocks of acked entries, which costs Redis less than deleting each.
    fn ack(&mut self) -> io::Result<()> {
        let ids = std::mem::take(&mut self.unacked);
        let Some(last) = ids.last() else {
            return Ok(());
        };
        let ack = [&b"XACK"[..], b"q", b"g"]
            .into_iter()
            .chain(ids.iter().map(Vec::as_slice));
        put_command(&mut self.wire, &Vec::from_iter(ack))?;
        put_command(&mut self.wire, &[b"XTRIM", b"q", b"MINID", b"~", last])
    }
}
