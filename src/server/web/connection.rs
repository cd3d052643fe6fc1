//! One connection, from its first request to its close.

use std::convert::Infallible;
use std::error::Error;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::{Either, select};
use futures_util::stream::FuturesUnordered;
use futures_util::{AsyncWrite, AsyncWriteExt, FutureExt, StreamExt};
use hyper::body::{Body, Incoming};
use hyper::header::USER_AGENT;
use hyper::rt::ReadBufCursor;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};

use super::Connection;
use super::read_buffer::ReadBuffer;
use super::watchdog::Watchdog;
use crate::runtime::Host;
use crate::runtime::Task;
use crate::runtime::net::{Peer, Stream};
use crate::server::connection_policy::ConnectionPermit;
use crate::server::supervisor::Supervisor;

/// The size of a connection's buffer, which also limits a request's headers.
const BUFFER_BYTES: usize = 64 << 10;
const LINGER: Duration = Duration::from_secs(5);
/// A reply holds memory until it is read, so a client that reads nothing for this long is
/// disconnected.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);

/// Serves a connection. When the client disconnects, hyper drops the running handler, which cancels
/// a long poll.
pub async fn serve<B>(
    supervisor: Rc<Supervisor>,
    mut stream: Stream,
    permit: ConnectionPermit,
    answer: impl AsyncFn(&Connection, Request<Incoming>) -> Response<B>,
) where
    B: Body<Error: Into<Box<dyn Error + Send + Sync>>> + 'static,
{
    let shared = Connection {
        supervisor,
        watchdog: Watchdog::new(),
        permit,
        is_verified: false.into(),
        #[cfg(feature = "cluster")]
        forwarder: Default::default(),
    };
    let Connection {
        supervisor,
        watchdog,
        ..
    } = &shared;
    let context = &supervisor.context;
    supervisor.note_http();
    let service = service_fn(|request: Request<Incoming>| {
        if supervisor.activity.client().name.is_none()
            && let Some(Ok(name)) = request.headers().get(USER_AGENT).map(|it| it.to_str())
        {
            supervisor.activity.note_client_name(name);
        }
        watchdog
            .handling(answer(&shared, request))
            .map(Ok::<_, Infallible>)
    });
    let outcome = {
        let mut http = http1::Builder::new();
        http.max_buf_size(BUFFER_BYTES)
            .max_header_size(BUFFER_BYTES);
        let io = Io {
            socket: Socket {
                stream: &mut stream,
                buffer: ReadBuffer::new(&supervisor.account),
            },
            start_timer: &|| Box::pin(until_unread(context.host.clone(), supervisor.peer.clone())),
            write_timer: None,
            watchdog,
        };
        let mut connection = pin!(http.serve_connection(io, service));
        // The watchdog has its own waker, so that a busy connection does not poll it for every
        // request.
        let mut watching = FuturesUnordered::from_iter([watchdog.run(context)]);
        let serving = select(connection.as_mut(), watching.next());
        match context.until_stopped(supervisor.run(serving)).await {
            Some(Some(Either::Left((outcome, _)))) => outcome,
            Some(_) => return,
            None => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        }
    };
    if let Err(error) = outcome {
        tracing::debug!(%error, "an HTTP connection ended early");
    }
    // Its request has been read, and its memory is needed now.
    if supervisor.was_long_poll_refused() {
        return;
    }
    // Drain the input first. Closing with unread bytes resets the connection, and a client that is
    // still sending would never see the error response.
    let linger = async {
        stream.close().await?;
        futures_util::io::copy(stream, &mut futures_util::io::sink()).await
    };
    context.wait(LINGER, Box::pin(linger)).await;
}

/// Returns once `peer` has read nothing for [`WRITE_TIMEOUT`].
async fn until_unread(host: Rc<dyn Host>, peer: Peer) {
    loop {
        let delivered_bytes = peer.delivered_bytes();
        host.sleep(WRITE_TIMEOUT).await;
        if peer.delivered_bytes() <= delivered_bytes {
            return;
        }
    }
}

/// Adapts a stream to hyper's I/O traits.
struct Io<'a, S> {
    socket: S,
    start_timer: &'a dyn Fn() -> Task,
    /// Starts when a write first has to wait.
    write_timer: Option<Task>,
    watchdog: &'a Watchdog,
}

struct Socket<'a> {
    stream: &'a mut Stream,
    buffer: ReadBuffer,
}

impl<S> Io<'_, S> {
    fn time_out(
        &mut self,
        write: Poll<io::Result<usize>>,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        if write.is_pending() {
            ready!(
                self.write_timer
                    .get_or_insert_with(self.start_timer)
                    .poll_unpin(context)
            );
        }
        self.write_timer = None;
        self.watchdog.note_written();
        if write.is_ready() {
            write
        } else {
            Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
        }
    }
}

impl hyper::rt::Read for Io<'_, Socket<'_>> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        mut cursor: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        if self.watchdog.is_handling() {
            self.socket.buffer.note_head_parsed();
        }
        let Socket { stream, buffer } = &mut self.socket;
        let most = buffer.allowance(cursor.remaining())?;
        let length = ready!(stream.poll_read_with(context, most, |it| cursor.put_slice(it)))?;
        buffer.note_read(length);
        self.watchdog.note_read();
        Poll::Ready(Ok(()))
    }
}

impl hyper::rt::Write for Io<'_, Socket<'_>> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.socket.buffer.note_head_parsed();
        let write = Pin::new(&mut *self.socket.stream).poll_write(context, bytes);
        self.time_out(write, context)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.socket.buffer.note_head_parsed();
        let write = Pin::new(&mut *self.socket.stream).poll_write_vectored(context, slices);
        self.time_out(write, context)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        // With TLS, the last bytes of a reply wait here for the client to read.
        match Pin::new(&mut *self.socket.stream).poll_flush(context) {
            Poll::Pending => self.time_out(Poll::Pending, context).map_ok(drop),
            flushed => flushed,
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.socket.stream).poll_close(context)
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    #[test]
    fn write_fails_only_once_its_timeout_has_passed() {
        let context = &mut Context::from_waker(Waker::noop());
        let mut running = Io {
            socket: (),
            start_timer: &|| Box::pin(std::future::pending()),
            write_timer: None,
            watchdog: &Watchdog::new(),
        };
        assert!(running.time_out(Poll::Pending, context).is_pending());
        assert!(
            matches!(
                running.time_out(Poll::Ready(Ok(1)), context),
                Poll::Ready(Ok(1))
            ) && running.write_timer.is_none()
        );

        let mut expired = Io {
            socket: (),
            start_timer: &|| Box::pin(async {}),
            write_timer: None,
            watchdog: &Watchdog::new(),
        };
        assert!(matches!(
            expired.time_out(Poll::Ready(Ok(1)), context),
            Poll::Ready(Ok(1))
        ));
        assert!(matches!(
            expired.time_out(Poll::Pending, context),
            Poll::Ready(Err(_))
        ));
    }
}
