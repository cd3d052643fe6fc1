//! One connection to another node, and the calls that wait for an answer on it.
//!
//! A call has no timer of its own. The link is closed, and all its calls fail, when the other node
//! owes an answer and has been silent for too long. The next call then makes a new connection, and
//! does not wait for TCP to notice that the network is back.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use event_listener::Event;
use futures_channel::oneshot;
use futures_util::future::select;

use super::message::{
    Caller, Hello, HelloAnswer, MAX_FRAME_BYTES, MAX_GREETING_BYTES, Purpose, Request, Response,
    Welcome, decode, encode,
};
use super::outbox::Outbox;
use super::{CallError, Connection};
use crate::cluster::node::{Node, NodeConfig};
use crate::cluster::timing::within;
use crate::model::cluster::NodeId;
use crate::model::codec::Malformed;
use crate::model::error::Result;
use crate::runtime::Host;

/// A large request may take this long for each byte to arrive.
const SLOWEST_BYTE: Duration = Duration::from_nanos(100);

#[derive(Default)]
pub struct Link {
    welcome: OnceCell<Welcome>,
    failure: OnceCell<CallError>,
    /// Notified when either of those is set.
    settled: Event,
    outbox: Outbox,
    calls: RefCell<BTreeMap<u64, Call>>,
    next_number: Cell<u64>,
    /// The machine's uptime.
    heard_at: Cell<Duration>,
}

/// It stays until it is answered, even if its caller has left.
struct Call {
    reply: oneshot::Sender<Response>,
    bytes: usize,
}

impl From<Malformed> for CallError {
    fn from(what: Malformed) -> Self {
        Self::Unreachable(format!("it sent an invalid frame: {what}"))
    }
}

async fn open(
    config: &NodeConfig,
    host: &Rc<dyn Host>,
    address: &str,
    hello: Hello,
) -> Result<(Rc<dyn Connection>, Welcome), CallError> {
    let timed_out = || CallError::from(io::Error::from(io::ErrorKind::TimedOut));
    // The node that is to serve a tunnel may still be taking over.
    let patience = match hello.purpose {
        Purpose::Tunnel { .. } => config.timing.takeover() + config.timing.election,
        Purpose::Greeting | Purpose::Calls { .. } => config.timing.silence(),
    };
    let connecting = config.network.connect(host, address);
    let connection = within(&**host, config.timing.silence(), connecting).await;
    let connection = connection.ok_or_else(timed_out)??;
    let greeting = async {
        connection.send(vec![hello.encode(config.formats)]).await?;
        connection.receive(MAX_GREETING_BYTES).await
    };
    let answer = within(&**host, patience, greeting).await;
    match HelloAnswer::decode(&answer.ok_or_else(timed_out)??)? {
        HelloAnswer::Accepted { welcome } => Ok((connection, welcome)),
        HelloAnswer::Refused { refusal } => Err(CallError::Refused(refusal)),
    }
}

/// Asks who is at `address`.
pub async fn greet(
    config: &NodeConfig,
    host: &Rc<dyn Host>,
    address: &str,
    caller: Caller,
) -> Result<Welcome, CallError> {
    let purpose = Purpose::Greeting;
    let (_, welcome) = open(config, host, address, Hello { caller, purpose }).await?;
    Ok(welcome)
}

/// Returns once `primary` serves, and has given the connection to its server.
pub async fn open_tunnel(
    node: &Node,
    host: &Rc<dyn Host>,
    primary: NodeId,
    origin: Bytes,
) -> Result<Rc<dyn Connection>> {
    let address = node.address_of(primary)?;
    let hello = Hello {
        caller: node.as_caller(),
        purpose: Purpose::Tunnel { origin },
    };
    let opened = open(&node.config, host, &address, hello).await;
    Ok(opened.map_err(|error| error.at(&address))?.0)
}

impl Link {
    /// Connects, and then carries calls until the connection fails.
    pub async fn run(&self, node: &Node, host: &Rc<dyn Host>, address: &str, shard: u32) {
        let hello = Hello {
            caller: node.as_caller(),
            purpose: Purpose::Calls { shard },
        };
        let failure = match open(&node.config, host, address, hello).await {
            Ok((connection, welcome)) => {
                self.welcome.get_or_init(|| welcome);
                self.settled.notify(usize::MAX);
                let sending = pin!(async { self.outbox.drain_into(&*connection).await.into() });
                let receiving = pin!(self.receive_all(node, &*connection));
                let watching = pin!(self.watch(node, &**host));
                let failing = async { select(sending, watching).await.factor_first().0 };
                select(receiving, pin!(failing)).await.factor_first().0
            }
            Err(error) => error,
        };
        self.failure.get_or_init(|| failure);
        self.settled.notify(usize::MAX);
        self.calls.take();
    }

    async fn receive_all(&self, node: &Node, connection: &dyn Connection) -> CallError {
        loop {
            if let Err(error) = self.receive(connection).await {
                return error;
            }
            self.heard_at.set(node.uptime());
        }
    }

    async fn receive(&self, connection: &dyn Connection) -> Result<(), CallError> {
        let frame = connection.receive(MAX_FRAME_BYTES).await?;
        if !frame.is_empty() {
            let (number, response): (u64, Response) = decode(&frame)?;
            if let Some(call) = self.calls.borrow_mut().remove(&number) {
                call.reply.send(response).ok();
            }
        }
        Ok(())
    }

    async fn watch(&self, node: &Node, host: &dyn Host) -> CallError {
        let timing = node.timing();
        loop {
            host.sleep(node.time_to_next_tick()).await;
            let calls = self.calls.borrow();
            let bytes: usize = calls.values().map(|call| call.bytes).sum();
            let patience = timing.silence() + SLOWEST_BYTE * bytes.try_into().unwrap_or(u32::MAX);
            if !calls.is_empty() && node.uptime() > self.heard_at.get() + patience {
                return CallError::Unreachable("it does not respond".to_owned());
            }
        }
    }

    pub async fn opened(&self) -> Result<Welcome, CallError> {
        loop {
            match (self.failure.get(), self.welcome.get()) {
                (Some(failure), _) => return Err(failure.clone()),
                (None, Some(welcome)) => return Ok(*welcome),
                (None, None) => self.settled.listen().await,
            }
        }
    }

    /// It must have [opened](Self::opened), with no await since.
    pub async fn call(&self, node: &Node, request: Request) -> Result<Response, CallError> {
        let number = self.next_number.replace(self.next_number.get() + 1);
        let frame = encode(&(number, request));
        let (reply, response) = oneshot::channel();
        let bytes = frame.len();
        if self.calls.borrow().is_empty() {
            self.heard_at.set(node.uptime());
        }
        (self.calls.borrow_mut()).insert(number, Call { reply, bytes });
        self.outbox.push(frame);
        let failure = |_| self.failure.get().expect("only that drops a call").clone();
        response.await.map_err(failure)
    }
}
