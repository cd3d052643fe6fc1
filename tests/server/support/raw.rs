//! HTTP written by hand, for what a well-behaved client would not do.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};

use super::client::Response;
use super::{Client, PATIENCE};

pub struct RawConnection(BufReader<TcpStream>);

impl RawConnection {
    pub fn open(client: &Client) -> Self {
        let stream = TcpStream::connect(client.address()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    /// Returns once the server has the request, by sending it in one write behind another that is
    /// answered at once.
    pub fn begin(client: &Client, method: &str, path: &str, body: &str) -> Self {
        let mut connection = Self::open(client);
        let length = body.len();
        connection.write(format!(
            "GET /healthz HTTP/1.1\r\n\r\n{method} {path} HTTP/1.1\r\ncontent-length: {length}\r\n\r\n{body}"
        ));
        connection.response().ok();
        connection
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    /// Waits for the start of a reply, and leaves the rest unread.
    pub fn await_reply(&mut self) {
        self.0.fill_buf().unwrap();
    }

    pub fn response(&mut self) -> Response {
        let mut lines = self
            .0
            .by_ref()
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty());
        let status = lines
            .next()
            .expect("the server has hung up")
            .split(' ')
            .nth(1)
            .unwrap()
            .parse()
            .unwrap();
        let header = |line: String| {
            line.split_once(": ")
                .map(|(name, it)| (name.parse().unwrap(), it.parse().unwrap()))
        };
        let mut response = Response {
            status,
            headers: lines.filter_map(header).collect(),
            json: Default::default(),
        };
        let length = response
            .headers
            .get("content-length")
            .map_or(0, |it| it.to_str().unwrap().parse().unwrap());
        let mut body = vec![0; length];
        self.0.read_exact(&mut body).unwrap();
        response.json = serde_json::from_slice(&body).unwrap_or_default();
        response
    }

    /// Waits for the server to close it, with no more said.
    pub fn await_close(mut self) {
        match self.0.read(&mut [0]) {
            Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset),
            Ok(length) => assert_eq!(length, 0),
        }
    }

    /// A mere drop may not do it: a child that another test has just forked shares the descriptor.
    pub fn hang_up(self) {
        self.0.get_ref().shutdown(Shutdown::Both).unwrap();
    }
}
