//! An AMQP 0-9-1 client: pipelined publishes under confirms, and a consumer with a prefetch.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::Duration;

use crate::contender::Class;
use crate::driver::{Driver, Publisher, Subscriber};
use crate::job::WINDOW;
use crate::wire::{Wire, unexpected};

/// A class and a method in it.
type Method = [u8; 4];

const CONNECTION_START: Method = [0, 10, 0, 10];
const CONNECTION_START_OK: Method = [0, 10, 0, 11];
const CONNECTION_TUNE: Method = [0, 10, 0, 30];
const CONNECTION_TUNE_OK: Method = [0, 10, 0, 31];
const CONNECTION_OPEN: Method = [0, 10, 0, 40];
const CHANNEL_OPEN: Method = [0, 20, 0, 10];
const QUEUE_DECLARE: Method = [0, 50, 0, 10];
const BASIC_QOS: Method = [0, 60, 0, 10];
const BASIC_CONSUME: Method = [0, 60, 0, 20];
const BASIC_PUBLISH: Method = [0, 60, 0, 40];
const BASIC_DELIVER: Method = [0, 60, 0, 60];
const BASIC_ACK: Method = [0, 60, 0, 80];
const CONFIRM_SELECT: Method = [0, 85, 0, 10];

const METHOD_FRAME: u8 = 1;
const HEADER_FRAME: u8 = 2;
const BODY_FRAME: u8 = 3;
const FRAME_END: &[u8] = &[0xce];

// Encoded arguments. A short string has a one-byte length prefix, and a long string or a table has
// a four-byte one.
const RESERVED: &[u8] = &[0, 0];
const EMPTY_STRING: &[u8] = &[0];
const EMPTY_TABLE: &[u8] = &[0; 4];
const NO_FLAGS: &[u8] = &[0];
const CONSUMER: &[u8] = b"\x01c";

/// The version that the server reports in its handshake.
pub fn version(port: u16) -> io::Result<String> {
    const KEY: &[u8] = b"\x07versionS\0\0\0";
    let (_, greeting) = Connection::greeted(port, Class::Unsynced)?;
    let value = greeting
        .windows(KEY.len())
        .position(|key| key == KEY)
        .and_then(|start| {
            let (length, rest) = greeting[start + KEY.len()..].split_first()?;
            str::from_utf8(rest.get(..usize::from(*length))?).ok()
        });
    value
        .map(str::to_owned)
        .ok_or_else(|| unexpected(&greeting))
}

pub fn connect(port: u16, class: Class, queue_type: &str) -> io::Result<Driver> {
    Ok(connect_many(port, class, queue_type, 1)?.remove(0))
}

/// Makes `count` queues, each with a connection for its producer and one for its consumer.
pub fn connect_many(
    port: u16,
    class: Class,
    queue_type: &str,
    count: usize,
) -> io::Result<Vec<Driver>> {
    let name = |number| format!("\x03q{number:02}");
    (0..count)
        .map(|number| connect_to(port, class, queue_type, name(number).as_bytes()))
        .collect()
}

/// `queue` is an encoded short string.
fn connect_to(port: u16, class: Class, queue_type: &str, queue: &[u8]) -> io::Result<Driver> {
    let mut publisher = Connection::open(port, class)?;
    publisher.queue = queue.to_vec();
    let kind = long(queue_type.as_bytes());
    let durable = &[0b10];
    let arguments = long(&[&b"\x0cx-queue-typeS"[..], &kind].concat());
    publisher.call(QUEUE_DECLARE, &[RESERVED, queue, durable, &arguments])?;
    publisher.call(CONFIRM_SELECT, &[NO_FLAGS])?;
    let mut subscriber = Connection::open(port, class)?;
    subscriber.call(
        BASIC_QOS,
        &[
            &0_u32.to_be_bytes(),
            &(WINDOW as u16).to_be_bytes(),
            NO_FLAGS,
        ],
    )?;
    subscriber.call(
        BASIC_CONSUME,
        &[RESERVED, queue, CONSUMER, NO_FLAGS, EMPTY_TABLE],
    )?;
    Ok(Driver::new(publisher, subscriber))
}

fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

struct Connection {
    wire: Wire,
    class: Class,
    channel: u8,
    /// Where it publishes.
    queue: Vec<u8>,
    /// The delivery tag of the latest confirm or delivery.
    tag: u64,
    acked: u64,
    /// The last frame that was read.
    payload: Vec<u8>,
}

impl Connection {
    fn greeted(port: u16, class: Class) -> io::Result<(Self, Vec<u8>)> {
        let mut this = Self {
            wire: Wire::connect(port)?,
            class,
            channel: 0,
            queue: Vec::new(),
            tag: 0,
            acked: 0,
            payload: Vec::new(),
        };
        this.wire.put(&[b"AMQP\x00\x00\x09\x01"])?;
        this.answer(CONNECTION_START)
            .map(<[u8]>::to_vec)
            .map(|greeting| (this, greeting))
    }

    fn open(port: u16, class: Class) -> io::Result<Self> {
        let (mut this, _) = Self::greeted(port, class)?;
        this.put_method(
            CONNECTION_START_OK,
            &[
                EMPTY_TABLE,
                b"\x05PLAIN",
                &long(b"\0guest\0guest"),
                b"\x05en_US",
            ],
        )?;
        let limits = this.answer(CONNECTION_TUNE)?.to_vec();
        let no_heartbeat = &[0, 0];
        this.put_method(CONNECTION_TUNE_OK, &[&limits[..6], no_heartbeat])?;
        this.call(CONNECTION_OPEN, &[b"\x01/", EMPTY_STRING, NO_FLAGS])?;
        this.channel = 1;
        this.call(CHANNEL_OPEN, &[EMPTY_STRING])?;
        Ok(this)
    }

    fn put_frame(&mut self, kind: u8, head: &[u8], rest: &[&[u8]]) -> io::Result<()> {
        let length = head.len() + rest.iter().map(|part| part.len()).sum::<usize>();
        self.wire.put(&[
            &[kind, 0, self.channel],
            &(length as u32).to_be_bytes(),
            head,
        ])?;
        self.wire.put(rest)?;
        self.wire.put(&[FRAME_END])
    }

    fn put_method(&mut self, method: Method, arguments: &[&[u8]]) -> io::Result<()> {
        self.put_frame(METHOD_FRAME, &method, arguments)
    }

    fn frame(&mut self, expected: u8) -> io::Result<&[u8]> {
        let [kind, _, _, length @ ..] = self.wire.array::<7>()?;
        self.wire.read_payload(
            &mut self.payload,
            u32::from_be_bytes(length) as usize,
            FRAME_END,
        )?;
        if kind == expected {
            Ok(&self.payload)
        } else {
            Err(unexpected(&self.payload))
        }
    }

    /// The arguments of the next frame, which must be `method`.
    fn answer(&mut self, method: Method) -> io::Result<&[u8]> {
        self.wire.output.flush()?;
        let frame = self.frame(METHOD_FRAME)?;
        frame.strip_prefix(&method).ok_or_else(|| unexpected(frame))
    }

    /// Sends a method and waits for its reply, which always has the next method number.
    fn call(&mut self, mut method: Method, arguments: &[&[u8]]) -> io::Result<()> {
        self.put_method(method, arguments)?;
        method[3] += 1;
        self.answer(method).map(drop)
    }

    /// Reads a `method` whose delivery tag is at `offset` in its arguments.
    fn read_tag(&mut self, method: Method, offset: usize) -> io::Result<()> {
        let arguments = self.answer(method)?;
        let tag = arguments
            .get(offset..)
            .and_then(<[u8]>::first_chunk)
            .ok_or_else(|| unexpected(arguments))?;
        self.tag = u64::from_be_bytes(*tag).max(self.tag);
        Ok(())
    }
}

impl Publisher for Connection {
    /// A body takes one frame, since the largest here is under RabbitMQ's limit of 128 KiB.
    fn publish(&mut self, bodies: &[Vec<u8>]) -> io::Result<()> {
        let basic_class = &[0, 60];
        let has_delivery_mode = &[0x10, 0];
        let delivery_mode = &[if self.class == Class::Unsynced { 1 } else { 2 }];
        let queue = self.queue.clone();
        for body in bodies {
            let size = &(body.len() as u64).to_be_bytes();
            self.put_method(BASIC_PUBLISH, &[RESERVED, EMPTY_STRING, &queue, NO_FLAGS])?;
            self.put_frame(
                HEADER_FRAME,
                basic_class,
                &[RESERVED, size, has_delivery_mode, delivery_mode],
            )?;
            self.put_frame(BODY_FRAME, body, &[])?;
        }
        self.wire.output.flush()
    }

    /// A queue confirms in order, so a tag also confirms all earlier ones.
    fn confirms(&mut self, timeout: Duration) -> io::Result<u64> {
        let before = self.tag;
        let mut has_input = self.wire.await_input(timeout)?;
        while has_input {
            self.read_tag(BASIC_ACK, 0)?;
            has_input = self.wire.has_input();
        }
        Ok(self.tag - before)
    }
}

impl Subscriber for Connection {
    fn fetch(&mut self, timeout: Duration, bodies: &mut VecDeque<Vec<u8>>) -> io::Result<()> {
        let mut has_input = self.wire.await_input(timeout)?;
        while has_input {
            self.read_tag(BASIC_DELIVER, CONSUMER.len())?;
            self.frame(HEADER_FRAME)?;
            bodies.push_back(self.frame(BODY_FRAME)?.to_vec());
            has_input = self.wire.has_input();
        }
        Ok(())
    }

    fn ack(&mut self) -> io::Result<()> {
        let fetched = std::mem::replace(&mut self.acked, self.tag) + 1..=self.tag;
        let multiple = &[1];
        match self.class {
            Class::Amqp | Class::Cluster => fetched
                .into_iter()
                .try_for_each(|tag| self.put_method(BASIC_ACK, &[&tag.to_be_bytes(), NO_FLAGS])),
            Class::Synced | Class::Unsynced => {
                self.put_method(BASIC_ACK, &[&self.tag.to_be_bytes(), multiple])
            }
        }
    }
}
