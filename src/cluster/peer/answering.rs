//! Accepts other nodes' connections, and answers their calls.
//!
//! The first shard accepts and greets. A connection then moves to the shard that its calls are for.

use std::cell::Cell;
use std::io;
use std::pin::pin;
use std::rc::Rc;

use futures_util::future::select;

use super::message::{
    Hello, HelloAnswer, MAX_FRAME_BYTES, MAX_GREETING_BYTES, Purpose, Refusal, Request, Response,
    Welcome, decode, encode,
};
use super::outbox::Outbox;
use super::{Connection, Tunnel};
use crate::cluster::formats::FormatOffer;
use crate::cluster::forwarding;
use crate::cluster::node::Node;
use crate::cluster::node_shard::NodeShard;
use crate::cluster::proposal::RaftGroupId;
use crate::cluster::raft::RaftGroup;
use crate::cluster::replica::answer_offer;
use crate::cluster::timing::within;
use crate::model::cluster::NodeId;
use crate::model::error::{Error, ErrorKind, Result};
use crate::shard::{replication, yield_if_due};

/// Anyone can connect, so only this many may be waiting to prove that they have the key. Each that
/// comes beyond that ends the oldest, and so cannot keep a real node out by waiting.
const MAX_UNAUTHENTICATED: usize = 256;

pub fn accept(first: &Rc<NodeShard>) -> Result<()> {
    let listener = first.node.config.network.listen(first.shard.host());
    let listener = listener
        .map_err(|error| Error::new(ErrorKind::Io, format!("cannot listen for peers: {error}")))?;
    let this = first.clone();
    first.spawn(async move {
        let mut waiting = std::collections::VecDeque::new();
        loop {
            let Ok(connection) = listener.accept().await else {
                this.host().sleep(this.node.timing().retry()).await;
                continue;
            };
            let (keep, evicted) = futures_channel::oneshot::channel::<()>();
            waiting.retain(|it: &futures_channel::oneshot::Sender<()>| !it.is_canceled());
            waiting.push_back(keep);
            waiting.drain(..waiting.len().saturating_sub(MAX_UNAUTHENTICATED));
            let owner = this.clone();
            this.spawn(async move {
                if let Err(error) = greet(&owner, connection, evicted).await {
                    tracing::debug!(%error, "a connection from a peer failed");
                }
            });
        }
    });
    Ok(())
}

async fn greet(
    first: &Rc<NodeShard>,
    connection: Rc<dyn Connection>,
    evicted: impl Future + Unpin,
) -> io::Result<()> {
    let node = &first.node;
    let reading = async {
        connection.authenticate().await?;
        connection.receive(MAX_GREETING_BYTES).await
    };
    let reading = within(first.host(), node.timing().failover(), reading);
    let frame = match select(pin!(reading), evicted).await {
        futures_util::future::Either::Left((Some(frame), _)) => frame?,
        _ => return Err(io::ErrorKind::TimedOut.into()),
    };
    let own = FormatOffer {
        known: node.config.formats,
        in_use: node.view().members.format,
    };
    let version = own.in_use.unwrap_or(own.known.newest);
    let checked = match Hello::decode(&frame, own).map_err(io::Error::other)? {
        Some(hello) => check(first, &hello).await.map(|()| hello),
        None => Err(Refusal::OtherFormat { version }),
    };
    let hello = match checked {
        Ok(hello) => hello,
        Err(refusal) => {
            let answer = HelloAnswer::Refused { refusal };
            return connection.send(vec![encode(&answer)]).await;
        }
    };
    let shards = node.shared.shard_count();
    let welcome = Welcome {
        cluster: node.cluster,
        node: node.id,
        stripes: node.stripes,
        shards: shards as u32,
        wall: node.shared.clock.wall_time(),
    };
    let answer = HelloAnswer::Accepted { welcome };
    connection.send(vec![encode(&answer)]).await?;
    match hello.purpose {
        Purpose::Greeting => {}
        Purpose::Calls { shard } => {
            let attach = connection.detach()?;
            node.run_on(shard as usize % shards, move |this| {
                if let Ok(connection) = attach(this.shard.host()) {
                    this.spawn(serve(this.clone(), connection, hello.caller.node));
                }
            });
        }
        Purpose::Tunnel { origin } => {
            let connection = connection.detach()?;
            node.accept_tunnel(Tunnel { origin, connection });
        }
    }
    Ok(())
}

async fn check(first: &NodeShard, hello: &Hello) -> Result<(), Refusal> {
    let node = &first.node;
    let is_new = hello.caller.cluster.is_none() && matches!(hello.purpose, Purpose::Greeting);
    if !is_new && hello.caller.cluster != Some(node.cluster) {
        return Err(Refusal::OtherCluster);
    }
    if node.view().members.removed.contains(&hello.caller.node) {
        return Err(Refusal::Removed);
    }
    if matches!(hello.purpose, Purpose::Tunnel { .. }) && !will_serve(first).await {
        return Err(Refusal::NotPrimary);
    }
    Ok(())
}

/// Waits while this node is taking over.
async fn will_serve(first: &NodeShard) -> bool {
    let node = &first.node;
    let is_settled = || node.is_serving() || node.view().wanted_leader() != Some(node.id);
    (within(
        first.host(),
        node.timing().takeover(),
        node.wait_until(is_settled),
    ))
    .await;
    node.is_serving()
}

/// What the tasks that answer one connection's calls share.
#[derive(Default)]
struct Answers {
    outbox: Outbox,
    owed: Cell<usize>,
}

/// A call runs to its end, even if the connection fails meanwhile.
async fn serve(this: Rc<NodeShard>, connection: Rc<dyn Connection>, caller: NodeId) {
    let answers = Rc::new(Answers::default());
    let receiving = async {
        loop {
            let frame = connection.receive(MAX_FRAME_BYTES).await?;
            let (number, request): (u64, Request) = decode(&frame).map_err(io::Error::other)?;
            answers.owed.update(|owed| owed + 1);
            let answers = answers.clone();
            let owner = this.clone();
            this.spawn(async move {
                let response = answer(&owner, caller, request).await;
                let response = response.unwrap_or_else(|error| Response::Failed {
                    cause: error.to_string(),
                });
                answers.outbox.push(encode(&(number, response)));
                answers.owed.update(|owed| owed - 1);
            });
        }
    };
    let keeping_alive = async {
        loop {
            this.next_tick().await;
            if answers.owed.get() > 0 && answers.outbox.is_empty() {
                answers.outbox.push(Vec::new());
            }
        }
    };
    let receiving: std::pin::Pin<&mut dyn Future<Output = io::Result<()>>> = pin!(receiving);
    let sending = pin!(answers.outbox.drain_into(&*connection));
    select(receiving, select(sending, pin!(keeping_alive))).await;
}

async fn answer(this: &Rc<NodeShard>, caller: NodeId, request: Request) -> Result<Response> {
    let node: &Node = &this.node;
    node.check_current()?;
    match request {
        Request::Status { .. } if node.view().members.removed.contains(&caller) => {
            let refusal = Refusal::Removed;
            Ok(Response::Refused { refusal })
        }
        Request::Status { peer } => {
            node.view().note_caller(peer, node.uptime());
            let status = node.status();
            Ok(Response::Status { status })
        }
        Request::Raft { call } => {
            let answer = own_group(this, call.group)?.answer(caller, call).await?;
            node.check_current().map(|()| Response::Raft { answer })
        }
        Request::Offer { stripe, manifest } => {
            own_group(this, RaftGroupId::Stripe(stripe))?;
            let wanted = answer_offer(node, &this.shard, &manifest).await?;
            Ok(Response::Wanted { wanted })
        }
        Request::Pieces { stripe, pieces } => {
            own_group(this, RaftGroupId::Stripe(stripe))?;
            for piece in pieces {
                replication::receive(&this.shard, piece).await?;
                yield_if_due().await;
            }
            Ok(Response::Done)
        }
        Request::PauseForwarding => {
            forwarding::pause(this, caller).await;
            Ok(Response::Done)
        }
    }
}

fn own_group(this: &NodeShard, id: RaftGroupId) -> Result<&RaftGroup> {
    let missing = || Error::new(ErrorKind::NotFound, format!("{id} is on another shard"));
    this.group(id).map(|group| &**group).ok_or_else(missing)
}
