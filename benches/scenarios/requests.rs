//! A load of HTTP requests: one thread, and many connections that each have one request under way.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use rustix::event::epoll;

const WARM_UP: Duration = Duration::from_millis(500);
const MEASURED: Duration = Duration::from_secs(4);

/// Takes the body of a connection's last reply, and writes its next request. Returns how many
/// messages that reply has finished with.
pub type Script<'a> = Box<dyn FnMut(&[u8], &mut Vec<u8>) -> u64 + 'a>;

pub fn post(out: &mut Vec<u8>, path: &str, headers: &str, body: &[u8]) {
    write!(
        out,
        "POST {path} HTTP/1.1\r\nhost: localhost\r\n{headers}content-length: {}\r\n\r\n",
        body.len()
    )
    .ok();
    out.extend_from_slice(body);
}

/// Runs each script on a connection of its own. Returns the messages a second, and panics unless
/// every reply is a 200.
pub fn drive(address: &str, scripts: Vec<Script<'_>>) -> u64 {
    let poller = epoll::create(epoll::CreateFlags::CLOEXEC).expect("Linux has epoll");
    let mut connections = Vec::new();
    let mut request = Vec::new();
    let mut buffer = vec![0; 1 << 16];
    for (index, mut script) in (0..).zip(scripts) {
        let mut socket = TcpStream::connect(address).expect("the server accepts");
        socket.set_nodelay(true).expect("it is TCP");
        epoll::add(
            &poller,
            &socket,
            epoll::EventData::new_u64(index),
            epoll::EventFlags::IN,
        )
        .expect("it is a socket");
        script(&[], &mut request);
        socket
            .write_all(&std::mem::take(&mut request))
            .expect("the server reads");
        connections.push((socket, Vec::new(), script));
    }
    let started = Instant::now();
    let mut messages = 0;
    let mut events = Vec::with_capacity(connections.len());
    while started.elapsed() < WARM_UP + MEASURED {
        epoll::wait(&poller, rustix::buffer::spare_capacity(&mut events), None)
            .expect("no signal comes");
        let is_measured = (WARM_UP..WARM_UP + MEASURED).contains(&started.elapsed());
        for event in events.drain(..) {
            let (socket, reply, script) = &mut connections[{ event.data }.u64() as usize];
            let length = socket
                .read(&mut buffer)
                .ok()
                .filter(|length| *length > 0)
                .expect("the server answers");
            reply.extend_from_slice(&buffer[..length]);
            let Some(body) = whole_body(reply) else {
                continue;
            };
            messages += script(body, &mut request) * u64::from(is_measured);
            socket.write_all(&request).expect("the server reads");
            request.clear();
            reply.clear();
        }
    }
    messages / MEASURED.as_secs()
}

fn whole_body(reply: &[u8]) -> Option<&[u8]> {
    let (head, body) = reply.split_at(reply.windows(4).position(|it| it == b"\r\n\r\n")? + 4);
    let length: usize = str::from_utf8(head)
        .ok()?
        .split_once("content-length: ")?
        .1
        .split_once('\r')?
        .0
        .parse()
        .ok()?;
    assert!(
        head.starts_with(b"HTTP/1.1 200"),
        "{}",
        String::from_utf8_lossy(reply)
    );
    body.get(..length)
}
