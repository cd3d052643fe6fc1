//! The native front end: the binary protocol of [`crate::wire`].
//!
//! A connection has one task that reads, writes and sends heartbeats, and one more for each channel
//! and each call that has to wait. The reader never waits for a topic, so an ack is never held up
//! behind a blocked publish.

mod calls;
mod consuming;
mod input;
mod publishing;
mod session;
#[cfg(feature = "cluster")]
mod standby;

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{Either, select};

use self::input::{Frame, Input};
use self::session::{End, Session};
use super::connection_policy::{Caller, ConnectionPermit};
use super::context::ShardContext;
use super::output::Output;
use super::supervisor::Supervisor;
use crate::model::codec::{Codec, Reader};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::gather::Gather;
use crate::model::limits;
use crate::runtime::net::Stream;
use crate::wire::{self, Id, Operation, Reply, Request};

const MIN_HEARTBEAT_MS: u64 = 100;
const MAX_HEARTBEAT_MS: u64 = 300_000;

/// What the handshake has negotiated.
#[derive(Clone)]
struct Negotiated {
    caller: Caller,
    namespace: String,
    client_name: String,
    heartbeat: Duration,
    wants_keepalives: bool,
    /// Whether the connection may still move to the shard of the first topic that it opens.
    may_move: bool,
}

/// What goes with a connection to another shard.
struct MigrationState {
    permit: ConnectionPermit,
    negotiated: Negotiated,
    unread: Vec<u8>,
    unsent: Vec<u8>,
}

pub async fn serve(supervisor: Rc<Supervisor>, stream: Stream, permit: ConnectionPermit) {
    let context = supervisor.context.clone();
    let mut input = Input::new(&supervisor.account, stream.clone(), Vec::new());
    let reading = async {
        permit.check()?;
        Hello::read(&context, &mut input).await
    };
    let timeout = context.connection_policy.handshake_timeout;
    let hello = context.wait(timeout, reading).await;
    #[cfg(feature = "cluster")]
    let hello = match (&context.cluster, hello) {
        (Some(cluster), Some(Ok(hello))) => {
            let passing = standby::pass_on(cluster, &supervisor, &stream, &mut input, hello);
            Box::pin(passing).await.transpose()
        }
        (_, hello) => hello,
    };
    let mut unsent = Vec::new();
    let welcomed = match hello {
        Some(Ok(hello)) => Some(welcome(&supervisor, hello, &mut unsent).await),
        Some(Err(error)) => Some(Err(error)),
        None => None,
    };
    match welcomed {
        Some(Ok((negotiated, shard))) => move_to(
            shard,
            &supervisor,
            stream,
            MigrationState {
                permit,
                negotiated,
                unread: input.take_unread(),
                unsent,
            },
        ),
        Some(Err(error)) => {
            let output = Output::new(&supervisor, Vec::new());
            output.send(0, &Reply::Failed { error });
            output.close_gracefully(stream).await;
        }
        None => {}
    }
}

/// A client's first frame.
struct Hello {
    heartbeat_ms: u64,
    namespace: String,
    shard: Option<u32>,
    name: String,
    secret: String,
    flags: u8,
    client_name: String,
}

impl Hello {
    async fn read(context: &ShardContext, input: &mut Input) -> Result<Self> {
        input.expect_magic().await?;
        let Frame { head, rest } = input.first(context).await?;
        let Some(Request::Hello {
            version: 1..,
            heartbeat_ms,
            namespace,
            shard,
        }) = head.operation
        else {
            return Err(Error::invalid(
                "a connection must start with a hello frame of version 1 or later",
            ));
        };
        limits::check_namespace(&namespace)?;
        let rest = rest?;
        let mut rest = Reader(&rest.bytes);
        let (name, secret) = rest.get().unwrap_or_default();
        Ok(Self {
            heartbeat_ms,
            namespace,
            shard,
            name,
            secret,
            flags: rest.get().unwrap_or(0),
            client_name: rest.get().unwrap_or_default(),
        })
    }
}

/// Logs the client in. Returns the shard that the connection belongs on.
async fn welcome(
    supervisor: &Supervisor,
    hello: Hello,
    unsent: &mut Vec<u8>,
) -> Result<(Negotiated, usize)> {
    let Hello {
        heartbeat_ms,
        namespace,
        shard,
        name,
        secret,
        flags,
        client_name,
    } = hello;
    let context = &supervisor.context;
    let wants_keepalives = flags & wire::WANTS_KEEPALIVES != 0;
    let name = Some(&*name).filter(|it| !it.is_empty());
    let credentials = (!secret.is_empty()).then_some((name, secret.as_bytes()));
    let caller = supervisor.log_in(credentials).await?;
    caller
        .handle(&context.broker)
        .within(&namespace)
        .access()
        .require_entry()?;
    let shards = context.broker.shared().shard_count() as u64;
    limits::check_range("the shard", shard.unwrap_or(0).into(), 0, shards - 1)?;
    let heartbeat_ms = heartbeat_ms.clamp(MIN_HEARTBEAT_MS, MAX_HEARTBEAT_MS);
    let may_move = shard.is_none();
    let shard = shard.unwrap_or(context.shard as u32);
    let window_bytes = publishing::WINDOW_BYTES as u64;
    Reply::Welcome {
        version: wire::VERSION,
        heartbeat_ms,
        window_bytes,
    }
    .put_frame_with(0, unsent, |out| {
        if wants_keepalives {
            wire::KEEPALIVE_MS.put(out);
        }
    });
    Ok((
        Negotiated {
            caller,
            namespace,
            client_name,
            heartbeat: Duration::from_millis(heartbeat_ms),
            wants_keepalives,
            may_move,
        },
        shard as usize,
    ))
}

fn move_to(shard: usize, from: &Supervisor, stream: Stream, migration: MigrationState) {
    let own_bytes = migration.permit.own_bytes();
    let identity = from.activity.identity;
    from.context
        .move_connection(shard, stream, identity, own_bytes, |supervisor, stream| {
            Box::pin(run(supervisor, stream, migration))
        });
}

async fn run(
    supervisor: Rc<Supervisor>,
    stream: Stream,
    MigrationState {
        permit,
        negotiated,
        unread,
        unsent,
    }: MigrationState,
) {
    let context = supervisor.context.clone();
    let session = Session::new(&supervisor, unsent, negotiated.clone());
    let mut input = Input::new(&supervisor.account, stream.clone(), unread);
    let activity = input.activity();
    let end = {
        let reading = pin!(session.read(&mut input));
        let writing = pin!(session.output.write(stream.clone()));
        let watching = pin!(session.run_heartbeats(&activity));
        let keeping_alive = pin!(session.send_keepalives());
        let watching = select(watching, keeping_alive);
        let aborted = pin!(session.aborted());
        let revoked = pin!(negotiated.caller.clone().revoked());
        let lost = select(select(writing, revoked), select(watching, aborted));
        match context
            .until_stopped(supervisor.run(select(reading, lost)))
            .await
        {
            Some(Some(Either::Left((end, _)))) => end,
            Some(_) => End::Lost,
            None => End::Stopping,
        }
    };
    session.finish(&end);
    match end {
        End::Move { shard } => {
            let negotiated = Negotiated {
                may_move: false,
                ..negotiated
            };
            let unread = input.take_unread();
            move_to(
                shard,
                &supervisor,
                stream,
                MigrationState {
                    permit,
                    negotiated,
                    unread,
                    unsent: session.output.take_unsent(),
                },
            );
        }
        End::Fault(error) if error.kind() != ErrorKind::Unreachable => {
            tracing::debug!(%error, "a native connection ended early");
            session.output.send(0, &Reply::Failed { error });
            session.output.close_gracefully(stream).await;
        }
        End::Stopping => session.output.close_gracefully(stream).await,
        End::Fault(_) | End::Lost => {}
    }
}

impl Output {
    fn send(&self, id: Id, reply: &Reply) {
        self.send_with(id, reply, |_| ());
    }

    fn send_with(&self, id: Id, reply: &Reply, put_rest: impl FnOnce(&mut Gather)) {
        self.push_gathered(|out| reply.gather_frame(id, out, put_rest));
    }
}
