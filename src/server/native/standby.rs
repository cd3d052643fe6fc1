//! What a node of a cluster does with a client's hello.
//!
//! A standby relays the connection. But a client that has other addresses asks to be refused, and
//! then finds the primary by itself. So no node needs to know how clients reach the others.

use std::pin::pin;
use std::time::Duration;

use futures_util::AsyncWriteExt;
use futures_util::future::{Either, pending, select};

use super::Hello;
use super::input::Input;
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::net::Stream;
use crate::server::cluster::{NodeServer, relay};
use crate::server::context::ShardContext;
use crate::server::listener::FrontEnd;
use crate::server::supervisor::Supervisor;
use crate::wire::{self, Operation, Reply};

/// Returns the hello if this node is the primary, and `None` when a relayed connection has ended.
pub async fn pass_on(
    cluster: &NodeServer,
    supervisor: &Supervisor,
    stream: &Stream,
    input: &mut Input,
    hello: Hello,
) -> Result<Option<Hello>> {
    let reaching = pin!(cluster.reach_primary(supervisor, FrontEnd::Native));
    let waiting = pin!(keep_waiting(
        &supervisor.context,
        stream.clone(),
        hello.flags
    ));
    let upstream = match select(reaching, waiting).await {
        Either::Left((upstream, _)) => upstream?,
        Either::Right(_) => return Ok(None),
    };
    let Some(upstream) = upstream else {
        return Ok(Some(hello));
    };
    if hello.flags & wire::WANTS_PRIMARY != 0 {
        let message = "this node is a standby; another node is the primary";
        return Err(Error::new(ErrorKind::NotPrimary, message));
    }
    input.put_back();
    let received = [&wire::MAGIC[..], &input.take_unread()].concat();
    relay(cluster, supervisor, stream.clone(), upstream, received).await;
    Ok(None)
}

/// Shows that this node is alive during a failover. Returns if the client has gone. The few bytes
/// always fit in the socket's buffer, so a cancelled write leaves no half frame.
async fn keep_waiting(context: &ShardContext, mut stream: Stream, flags: u8) {
    if flags & wire::WANTS_KEEPALIVES == 0 {
        return pending().await;
    }
    let mut heartbeat = Vec::new();
    Reply::Heartbeat.put_frame(0, &mut heartbeat);
    loop {
        let interval = Duration::from_millis(wire::KEEPALIVE_MS);
        context.host.sleep(interval).await;
        if stream.write_all(&heartbeat).await.is_err() || stream.flush().await.is_err() {
            return;
        }
    }
}
