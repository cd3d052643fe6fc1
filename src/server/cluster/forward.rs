//! Passes HTTP requests on to the primary, one at a time and unchanged, so that signatures hold.
//!
//! The client's connection outlives a failover, and its next request goes to the new primary.
//!
//! Invariant: no request is sent twice.

use std::cell::Cell;
use std::fmt::Display;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::AsyncWrite;
use futures_util::future::select;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::rt::ReadBufCursor;
use hyper::{Request, Response};

use super::relay::TUNNEL_BYTES;
use super::{NodeServer, Upstream};
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::net::Stream;
use crate::server::context::ShardContext;
use crate::server::listener::FrontEnd;
use crate::server::memory::Pool;
use crate::server::supervisor::Supervisor;

const BUFFER_BYTES: usize = 64 << 10;
const LAST_ANSWER: Duration = Duration::from_secs(1);

/// One client's tunnel, which is opened at its first request.
#[derive(Default)]
pub struct Forwarder(Cell<Option<SendRequest<Incoming>>>);

pub enum Forwarded {
    /// This node is the primary.
    Local(Request<Incoming>),
    Answered(Response<Incoming>),
}

impl Forwarder {
    pub async fn forward(
        &self,
        cluster: &Arc<NodeServer>,
        supervisor: &Rc<Supervisor>,
        front_end: FrontEnd,
        mut request: Request<Incoming>,
    ) -> Result<Forwarded> {
        let permit = cluster.node.forwarding.permit().await;
        let timing = cluster.node.timing();
        let started = Instant::now();
        let mut idle = self.0.take().filter(|_| !permit.has_waited);
        loop {
            let is_new = idle.is_none();
            let mut sender = match idle.take() {
                Some(sender) => sender,
                None => match cluster.reach_primary(supervisor, front_end).await? {
                    Some(upstream) => start(cluster, supervisor, upstream).await?,
                    None => return Ok(Forwarded::Local(request)),
                },
            };
            // A tunnel that has closed hands the request back.
            sender.ready().await.ok();
            let sent = unless_stopped(&supervisor.context, sender.try_send_request(request)).await;
            let mut failure = match sent.ok_or_else(|| outcome_unknown(&"this node is stopping"))? {
                Ok(response) => {
                    self.0.set(Some(sender));
                    return Ok(Forwarded::Answered(response));
                }
                Err(failure) => failure,
            };
            request = match failure.take_message() {
                Some(unsent) if !is_new => unsent,
                // The primary changed just after the tunnel had opened.
                Some(unsent) if started.elapsed() < timing.failover() => {
                    supervisor.context.host.sleep(timing.retry() / 4).await;
                    unsent
                }
                Some(_) => return Err(cluster.node.no_primary()),
                None => return Err(outcome_unknown(failure.error())),
            };
        }
    }
}

/// A node that stops gives the primary a moment to answer, and does not wait for a long poll.
async fn unless_stopped<T>(context: &ShardContext, answer: impl Future<Output = T>) -> Option<T> {
    let mut answer = pin!(answer);
    match context.until_stopped(answer.as_mut()).await {
        None => context.timeout(LAST_ANSWER, answer).await,
        answered => answered,
    }
}

fn outcome_unknown(cause: &dyn Display) -> Error {
    let message = format!(
        "the primary did not respond ({cause}); the request may or may not have taken effect"
    );
    Error::new(ErrorKind::OutcomeUnknown, message)
}

/// Starts the task that drives the tunnel. It ends when the sender is dropped.
async fn start(
    cluster: &Arc<NodeServer>,
    supervisor: &Rc<Supervisor>,
    upstream: Upstream,
) -> Result<SendRequest<Incoming>> {
    let mut builder = http1::Builder::new();
    let handshake = builder
        .max_buf_size(BUFFER_BYTES)
        .handshake(Io(upstream.stream));
    let (sender, connection) = handshake.await.map_err(|_| cluster.node.no_primary())?;
    let mut charge = supervisor.account.charge(Pool::Connections);
    charge.set(TUNNEL_BYTES);
    let node = cluster.node.clone();
    supervisor.spawn(async move {
        select(connection, pin!(node.wait_until_deposed(upstream.primary))).await;
        drop(charge);
    });
    Ok(sender)
}

/// Adapts a stream to hyper's I/O traits.
struct Io(Stream);

impl hyper::rt::Read for Io {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        mut cursor: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        let most = cursor.remaining();
        let read = (self.0).poll_read_with(context, most, |it| cursor.put_slice(it));
        read.map_ok(drop)
    }
}

impl hyper::rt::Write for Io {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_close(context)
    }
}
