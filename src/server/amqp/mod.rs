//! The AMQP 0-9-1 front end, which answers as RabbitMQ does.
//!
//! A connection has one task that reads, confirms, writes and sends heartbeats, and one more for
//! each consumer.

mod connection;
mod consume;
pub(crate) mod content;
mod fault;
pub(super) mod management;
mod publish;
mod topology;
pub(crate) mod wire;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::sync::Mutex;

use base64::prelude::*;
use futures_util::FutureExt;
use futures_util::future::select_all;

use self::connection::handshake::Handshake;
use self::connection::input::Input;
use self::connection::session::{Session, put_connection_close};
use self::connection::{Connection, End};
pub(super) use self::content::envelope_names_user;
use self::fault::{Code, Fault};
use self::publish::blocked::BlockedBodies;
pub use self::publish::holding::{HeldTotals, totals as held_totals};
use self::publish::replies::ReplyAddresses;
pub(super) use self::topology::json;
pub(super) use self::topology::lifetimes::{
    delete_transient, is_transient, resume, watch_expiring_queues,
};
use self::wire::frame::PROTOCOL_HEADER;
use self::wire::method::id;
use super::connection_policy::ConnectionPermit;
use super::output::{Output, READ_AFTER_WRITE_FAILURE};
use super::supervisor::Supervisor;
use crate::broker::subscription::Disconnect;
use crate::model::ids::{ConnectionId, TopicId};
use crate::runtime::net::Stream;

/// What all of a server's AMQP connections share.
#[derive(Default)]
pub struct SharedState {
    /// The holding queues whose delayed messages a task is routing.
    routed_queues: Mutex<BTreeSet<TopicId>>,
    reply_addresses: ReplyAddresses,
    blocked_bodies: BlockedBodies,
    rates: management::Rates,
}

/// One shard's open connections.
#[derive(Default)]
pub struct OpenConnections(RefCell<BTreeMap<ConnectionId, Weak<Connection>>>);

pub(super) async fn serve(supervisor: Rc<Supervisor>, stream: Stream, permit: ConnectionPermit) {
    let context = &supervisor.context;
    let mut input = Input::new(&supervisor, stream.clone());
    let refusal = Output::new(&supervisor, Vec::new());
    let handshake = async {
        if !input.read_protocol_header().await {
            refusal.push(|out| out.extend_from_slice(PROTOCOL_HEADER));
            return Err(None);
        }
        let handshake = Handshake {
            supervisor: &supervisor,
            stream: stream.clone(),
            input: &mut input,
        };
        handshake.run(&permit).await
    };
    let timeout = context.connection_policy.handshake_timeout;
    match context.wait(timeout, Box::pin(handshake)).await {
        Some(Ok(negotiated)) => {
            let connection = Connection::open(Session::new(&supervisor, negotiated));
            Box::pin(run(connection, input, stream)).await
        }
        Some(Err(fault)) => {
            fault.inspect(|fault| refusal.push(|out| put_connection_close(fault, out)));
            refusal.close_gracefully(stream).await;
        }
        None => {}
    }
}

async fn run(connection: Rc<Connection>, mut input: Input, stream: Stream) {
    let session = &connection.session;
    let forced = |why: &str| End::Fault(Code::ConnectionForced.because(why));
    let end = {
        let reading = pin!(async {
            let reading = connection.read(&mut input);
            let end = session.context.until_stopped(reading).await;
            session.flush_settlements();
            session.confirms.drain().await;
            end.unwrap_or_else(|| forced("the server is stopping"))
        });
        let confirming = pin!(session.confirms.answer(session).map(End::Fault));
        let writing = pin!(async {
            session.output.write(stream.clone()).await;
            session.context.host.sleep(READ_AFTER_WRITE_FAILURE).await;
            End::Lost
        });
        let watching = pin!(session.run_heartbeats().map(|()| End::Lost));
        let deadlines = pin!(connection.enforce_ack_deadlines().map(|()| End::Lost));
        let revoked = session.negotiated.caller.clone().revoked();
        let revoked = pin!(revoked.map(|()| forced("the user has been changed or removed")));
        let closed = session.owner.closed();
        let closed = pin!(closed.map(|()| forced("an operator has closed the connection")));
        let tasks: [std::pin::Pin<&mut dyn Future<Output = End>>; _] = [
            reading, confirming, writing, watching, deadlines, revoked, closed,
        ];
        let ended = session.supervisor.run(select_all(tasks)).await;
        ended.map_or(End::Lost, |(end, ..)| end)
    };
    let disconnect = match &end {
        End::Closed => Disconnect::Clean,
        End::Fault(fault) if fault.code == Code::ConnectionForced => Disconnect::Clean,
        End::Fault(_) | End::Lost => session.supervisor.unclean_disconnect(),
    };
    connection.close(disconnect).await;
    session.context.flush_outboxes();
    match end {
        End::Closed => {
            session.send(0, id::CLOSE_OK, |_| ());
            // Some clients report an error if the socket ends before they have handled that.
            return session.output.await_client_close(stream).await;
        }
        End::Fault(fault) => {
            tracing::debug!(cause = fault.cause, "an AMQP connection ended early");
            session.output.push(|out| put_connection_close(&fault, out));
        }
        End::Lost => return,
    }
    session.output.close_gracefully(stream).await;
}

/// A name that nobody can guess.
fn generated_name(prefix: &str) -> String {
    format!(
        "{prefix}{}",
        BASE64_URL_SAFE_NO_PAD.encode(super::random_bytes::<16>())
    )
}
