//! Passes a whole connection on to the primary, byte for byte. A failover closes it.

use std::future::{pending, poll_fn};
use std::io;
use std::pin::pin;
use std::rc::Rc;

use futures_util::AsyncWriteExt;
use futures_util::future::select;

use super::{NodeServer, Upstream};
use crate::runtime::net::Stream;
use crate::server::connection_policy::ConnectionPermit;
use crate::server::listener::FrontEnd;
use crate::server::memory::Pool;
use crate::server::supervisor::Supervisor;

/// The most that waits in each direction. An idle connection has no buffer.
const CHUNK_BYTES: usize = 64 << 10;
/// What a tunnel takes beyond the connection that it serves: its TLS session, and one chunk.
pub(super) const TUNNEL_BYTES: usize = CHUNK_BYTES + (16 << 10);

/// Has `serve` go on if this node is the primary, or if the client is to be refused.
pub async fn serve_or_relay<F: Future<Output = ()>>(
    front_end: FrontEnd,
    supervisor: Rc<Supervisor>,
    stream: Stream,
    mut permit: ConnectionPermit,
    serve: fn(Rc<Supervisor>, Stream, ConnectionPermit) -> F,
) {
    let cluster = supervisor.context.cluster.as_ref();
    if let Some(cluster) = cluster.filter(|_| permit.check().is_ok()) {
        match Box::pin(cluster.reach_primary(&supervisor, front_end)).await {
            Ok(None) => {}
            Ok(Some(upstream)) => {
                return Box::pin(relay(cluster, &supervisor, stream, upstream, Vec::new())).await;
            }
            Err(error) => permit.refuse(error),
        }
    }
    serve(supervisor, stream, permit).await;
}

/// `received` is what has been read from the client already.
pub async fn relay(
    cluster: &NodeServer,
    supervisor: &Supervisor,
    client: Stream,
    upstream: Upstream,
    received: Vec<u8>,
) {
    let context = &supervisor.context;
    let mut charge = supervisor.account.charge(Pool::Connections);
    charge.set(TUNNEL_BYTES);
    // The primary may hold back a publisher for any time, and may still answer a client that has
    // only stopped sending.
    let requests = pin!(async {
        let mut to = upstream.stream.clone();
        let sending = async {
            send(&mut to, received).await?;
            while let Some(chunk) = receive(client.clone()).await? {
                send(&mut to, chunk).await?;
            }
            io::Result::Ok(())
        };
        sending.await.ok();
        to.close().await.ok();
        pending::<()>().await
    });
    let replies = pin!(async {
        let mut to = client.clone();
        let patience = context.connection_policy.idle_timeout;
        while let Some(chunk) = receive(upstream.stream.clone()).await? {
            let sent = context.timeout(patience, send(&mut to, chunk)).await;
            sent.ok_or(io::ErrorKind::TimedOut)??;
        }
        to.close().await
    });
    let deposed = pin!(cluster.node.wait_until_deposed(upstream.primary));
    let relaying = select(select(replies, requests), deposed);
    context.until_stopped(supervisor.run(relaying)).await;
}

async fn send(to: &mut Stream, chunk: Vec<u8>) -> io::Result<()> {
    to.write_all(&chunk).await?;
    to.flush().await
}

/// `None` at the end of the stream.
async fn receive(mut from: Stream) -> io::Result<Option<Vec<u8>>> {
    let mut chunk = Vec::new();
    poll_fn(|task| from.poll_read_with(task, CHUNK_BYTES, |it| chunk.extend(it))).await?;
    crate::shard::yield_if_due().await;
    Ok(Some(chunk).filter(|it| !it.is_empty()))
}
