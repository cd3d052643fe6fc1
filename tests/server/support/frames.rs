//! The bytes of each protocol, written by hand, for clients that must be able to misbehave.
//!
//! The benchmarks and the server's unit tests include this file too, so it imports nothing of its
//! crate.

use std::time::Duration;

/// Far longer than anything takes. Only a test that is failing waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// An HTTP request. Each of `headers` ends in a line break.
pub fn post(path: &str, headers: &str, body: &str) -> Vec<u8> {
    [announce(path, headers, body.len()), body.into()].concat()
}

/// The head of a request with a body of `bytes`.
pub fn announce(path: &str, headers: &str, bytes: usize) -> Vec<u8> {
    format!("POST {path} HTTP/1.1\r\n{headers}content-length: {bytes}\r\n\r\n").into_bytes()
}

/// The headers of an SQS request with the name of a real user, by someone who lacks its secret.
pub fn forged_sqs_headers(user: &str) -> String {
    format!(
        "x-amz-target: AmazonSQS.SendMessage\r\nauthorization: AWS4-HMAC-SHA256 \
         Credential={user}/20270101/us-east-1/sqs/aws4_request, SignedHeaders=host, Signature=00\r\n"
    )
}

/// Text of under 128 bytes, after its length.
fn short(text: &str) -> Vec<u8> {
    [&[text.len() as u8], text.as_bytes()].concat()
}

pub fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

pub mod native {
    use std::io::Read;
    use std::net::TcpStream;

    use super::short;

    pub fn frame(content: &[u8]) -> Vec<u8> {
        [&(content.len() as u32).to_le_bytes(), content].concat()
    }

    pub fn next_frame(stream: &mut TcpStream) -> Vec<u8> {
        let mut length = [0; 4];
        stream.read_exact(&mut length).unwrap();
        let mut content = vec![0; u32::from_le_bytes(length) as usize];
        stream.read_exact(&mut content).unwrap();
        content
    }

    /// With a heartbeat of 5 minutes, as the user `a`, whose secret is its name.
    pub fn hello() -> Vec<u8> {
        [
            b"TOLVA\0",
            &frame(b"\x00\x01\x01\xe0\xa7\x12\x00\x00\x01a\x01a")[..],
        ]
        .concat()
    }

    /// A whole connection, whose consumer has credit for two million messages.
    pub fn consume(queue: &str) -> Vec<u8> {
        let open = [b"\x01\x05", &short(queue)[..], &short("default")].concat();
        [hello(), frame(&open), frame(b"\x01\x06\xff\xff\x7f")].concat()
    }
}

pub mod amqp {
    use std::io::{self, Read};
    use std::net::TcpStream;

    use super::{short, sized};

    pub const ACK: [u8; 4] = [0, 60, 0, 80];
    pub const DELIVER: [u8; 4] = [0, 60, 0, 60];

    pub fn frame(kind: u8, channel: u8, payload: &[u8]) -> Vec<u8> {
        [&[kind, 0, channel], &sized(payload)[..], &[0xce]].concat()
    }

    pub fn header(body_bytes: u64, properties: &[u8]) -> Vec<u8> {
        frame(
            2,
            1,
            &[b"\0\x3c\0\0", &body_bytes.to_be_bytes()[..], properties].concat(),
        )
    }

    /// Opens a connection with frames of 128 KiB, and channel 1 in confirm mode. The secret of
    /// `user` is its name.
    pub fn login(user: &str) -> Vec<u8> {
        let token = sized(format!("\0{user}\0{user}").as_bytes());
        [
            b"AMQP\0\0\x09\x01".to_vec(),
            frame(
                1,
                0,
                &[b"\0\x0a\0\x0b\0\0\0\0\x05PLAIN", &token[..], b"\x02en"].concat(),
            ),
            frame(1, 0, b"\0\x0a\0\x1f\0\0\0\x02\0\0\0\0"),
            frame(1, 0, b"\0\x0a\0\x28\x01/\0\0"),
            frame(1, 1, b"\0\x14\0\x0a\0"),
            frame(1, 1, b"\0\x55\0\x0a\0"),
        ]
        .concat()
    }

    pub fn consume(queue: &str, prefetch: u8) -> Vec<u8> {
        let consume = [b"\0\x3c\0\x14\0\0", &short(queue)[..], &[0; 6]].concat();
        let qos = [0, 60, 0, 10, 0, 0, 0, 0, 0, prefetch, 0];
        [frame(1, 1, &qos), frame(1, 1, &consume)].concat()
    }

    pub fn ack(tag: u64) -> Vec<u8> {
        frame(1, 1, &[&ACK[..], &tag.to_be_bytes(), &[0]].concat())
    }

    /// A mandatory message. `properties` start with their flags.
    pub fn publish(exchange: &str, key: &str, properties: &[u8], body_bytes: usize) -> Vec<u8> {
        let method = [b"\0\x3c\0\x28\0\0", &short(exchange)[..], &short(key), &[1]].concat();
        let mut frames = [frame(1, 1, &method), header(body_bytes as u64, properties)].concat();
        for part in vec![b'x'; body_bytes].chunks(120 << 10) {
            frames.extend_from_slice(&frame(3, 1, part));
        }
        frames
    }

    pub fn next_payload(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
        let mut head = [0; 7];
        stream.read_exact(&mut head)?;
        let mut payload = vec![0; u32::from_be_bytes(*head.last_chunk().unwrap()) as usize + 1];
        stream.read_exact(&mut payload)?;
        assert_eq!(payload.pop(), Some(0xce));
        Ok(payload)
    }

    /// Reads the next delivery to the end of its body.
    pub fn read_delivery(stream: &mut TcpStream) -> io::Result<()> {
        await_method(stream, DELIVER)?;
        let header = next_payload(stream)?;
        let mut left = u64::from_be_bytes(*header[4..].first_chunk().unwrap());
        while left > 0 {
            left -= next_payload(stream)?.len() as u64;
        }
        Ok(())
    }

    /// Skips frames up to the next with this class and method.
    pub fn await_method(stream: &mut TcpStream, method: [u8; 4]) -> io::Result<()> {
        while !next_payload(stream)?.starts_with(&method) {}
        Ok(())
    }
}

pub mod kafka {
    use std::io::{self, Read};
    use std::net::TcpStream;

    use super::{short, sized};

    pub const NO_PRODUCER: (i64, i16, i32) = (-1, -1, -1);

    pub fn request(key: u8, version: u8, body: &[u8]) -> Vec<u8> {
        sized(&[&[0, key, 0, version, 0, 0, 0, 9, 255, 255], body].concat())
    }

    /// What follows the correlation id.
    pub fn next_response(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
        let mut length = [0; 4];
        stream.read_exact(&mut length)?;
        let mut answer = vec![0; u32::from_be_bytes(length) as usize];
        stream.read_exact(&mut answer)?;
        Ok(answer.split_off(4))
    }

    /// Two requests, which log in as the user `a`.
    pub fn login() -> Vec<u8> {
        [
            request(17, 1, b"\0\x05PLAIN"),
            request(36, 0, &sized(b"\0a\0a")),
        ]
        .concat()
    }

    pub fn batch(codec: u8, producer: (i64, i16, i32), count: i32, records: &[u8]) -> Vec<u8> {
        let (id, epoch, sequence) = producer;
        let numbers = [
            &id.to_be_bytes()[..],
            &epoch.to_be_bytes(),
            &sequence.to_be_bytes(),
            &count.to_be_bytes(),
        ];
        let checked = [&[0, codec][..], &[0; 20], &numbers.concat(), records].concat();
        let checksum = crc_fast::crc32_iscsi(&checked).to_be_bytes();
        let content = [&b"\0\0\0\0\x02"[..], &checksum, &checked].concat();
        [&[0; 8][..], &sized(&content)].concat()
    }

    fn first_partition_of(topic: &str) -> Vec<u8> {
        [b"\0\0\0\x01\0", &short(topic)[..], b"\0\0\0\x01\0\0\0\0"].concat()
    }

    pub fn record(value: &[u8]) -> Vec<u8> {
        let record = [b"\0\0\0\x01", &varint(value.len())[..], value, &[0]].concat();
        [varint(record.len()), record].concat()
    }

    /// One record, with `acks=all` and a timeout of a minute.
    pub fn produce(topic: &str, value_bytes: usize) -> Vec<u8> {
        produce_compressed(topic, 0, &record(&vec![b'x'; value_bytes]))
    }

    /// The same, for a record that `codec` has been applied to.
    pub fn produce_compressed(topic: &str, codec: u8, record: &[u8]) -> Vec<u8> {
        let batch = batch(codec, NO_PRODUCER, 1, record);
        let head = b"\xff\xff\xff\xff\0\0\xea\x60";
        request(
            0,
            3,
            &[head, &first_partition_of(topic)[..], &sized(&batch)].concat(),
        )
    }

    /// From offset 0.
    pub fn fetch(topic: &str) -> Vec<u8> {
        let head = b"\xff\xff\xff\xff\0\0\0\0\0\0\0\x01\x01\0\0\0\0";
        let range = b"\0\0\0\0\0\0\0\0\x01\0\0\0";
        request(
            1,
            4,
            &[head, &first_partition_of(topic)[..], range].concat(),
        )
    }

    fn varint(number: usize) -> Vec<u8> {
        let mut left = 2 * number;
        let mut bytes = Vec::new();
        while left >= 0x80 {
            bytes.push(left as u8 | 0x80);
            left >>= 7;
        }
        bytes.push(left as u8);
        bytes
    }
}
