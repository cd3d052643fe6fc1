//! A node keeps its listening sockets when its role changes, and starts a new server on them.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use crate::Broker;
use crate::server::{FrontEnd, Listener, Server};

const RESTARTS: usize = 300;
const CLIENTS: usize = 3;
const PATIENCE: Duration = Duration::from_secs(30);

/// Makes a request on a new connection, which the server may answer or close.
fn is_left_waiting(address: SocketAddr) -> bool {
    let outcome = TcpStream::connect(address).and_then(|mut stream| {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")?;
        stream.read(&mut [0; 1024])
    });
    outcome.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

#[test]
fn client_that_connects_during_a_stop_is_answered_or_disconnected() {
    let broker = Broker::builder().open().unwrap();
    let listener = Listener::bind(FrontEnd::Http, "127.0.0.1:0").unwrap();
    let address = listener.address().unwrap();
    let start = || {
        let listeners = vec![listener.try_clone().unwrap()];
        Server::builder().start(&broker, listeners).unwrap()
    };
    let is_done = AtomicBool::new(false);
    let keep_connecting = || {
        while !is_done.load(Relaxed) {
            assert!(!is_left_waiting(address), "a connection was lost");
        }
    };
    thread::scope(|scope| {
        let clients = [(); CLIENTS].map(|()| scope.spawn(keep_connecting));
        let was_lost = (0..RESTARTS).any(|_| {
            let server = start();
            let was_lost = is_left_waiting(address);
            server.stop();
            was_lost
        });
        let _server = start();
        is_done.store(true, Relaxed);
        clients.into_iter().for_each(|it| it.join().unwrap());
        assert!(!was_lost, "a connection was lost");
    });
}
