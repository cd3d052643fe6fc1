//! The AMQP 0-9-1 front end, which answers as RabbitMQ does.
//!
//! A connection has one task that reads, confirms, writes and keeps time, and one more for each
//! consumer.

mod connection;
mod consume;
pub(crate) mod content;
mod fault;
mod publish;
mod topology;
pub(crate) mod wire;

use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::AtomicBool;

use base64::prelude::*;
use futures_util::FutureExt;
use futures_util::future::select_all;

use self::connection::handshake::Handshake;
use self::connection::input::Input;
use self::connection::link::{Link, put_connection_close};
use self::connection::{Connection, End};
use self::fault::{Code, Fault};
pub use self::publish::delayed::count as count_delayed;
use self::publish::replies::ReplyAddresses;
pub(super) use self::topology::lifetimes::{resume, sweep};
use self::wire::frame::GREETING;
use self::wire::method::id;
use super::connection_policy::ConnectionPermit;
use super::context::ShardContext;
use super::output::{LAST_WORDS, Output};
use crate::broker::subscription::Disconnect;
use crate::runtime::net::Stream;

/// What all of a server's AMQP connections share.
#[derive(Default)]
pub struct ServerWide {
    /// Whether a shard has started the task that routes delayed messages.
    is_routing_delayed: AtomicBool,
    reply_addresses: ReplyAddresses,
}

pub(super) async fn serve(context: Rc<ShardContext>, stream: Stream, permit: ConnectionPermit) {
    let mut input = Input::new(&context, stream.clone());
    let refusal = Output::new(&context, Vec::new());
    let handshake = async {
        if !input.is_greeted().await {
            refusal.push(|out| out.extend_from_slice(GREETING));
            return Err(None);
        }
        let handshake = Handshake {
            context: &context,
            stream: stream.clone(),
            input: &mut input,
        };
        handshake.run(&permit).await
    };
    let timeout = context.connection_policy.handshake_timeout;
    match context.wait(timeout, Box::pin(handshake)).await {
        Some(Ok(terms)) => {
            let connection = Connection::new(Link::new(context, terms, &stream.peer()));
            Box::pin(run(connection, input, stream)).await
        }
        Some(Err(fault)) => {
            fault.inspect(|fault| refusal.push(|out| put_connection_close(fault, out)));
            refusal.say_farewell(stream).await;
        }
        None => {}
    }
}

async fn run(connection: Connection, mut input: Input, stream: Stream) {
    let link = &connection.link;
    let forced = |why: &str| End::Fault(Code::ConnectionForced.because(why));
    let end = {
        let reading = pin!(async {
            let reading = connection.read(&mut input);
            let end = link.context.until_stopped(reading).await;
            link.flush_settlements();
            link.confirms.drain().await;
            end.unwrap_or_else(|| forced("the server is stopping"))
        });
        let confirming = pin!(link.confirms.answer(link).map(End::Fault));
        let writing = pin!(async {
            link.output.write(stream.clone()).await;
            link.context.host.sleep(LAST_WORDS).await;
            End::Lost
        });
        let watching = pin!(link.keep_time().map(|()| End::Lost));
        let revoked = link.terms.caller.clone().revoked();
        let revoked = pin!(revoked.map(|()| forced("the user has been changed or removed")));
        let closed = link.owner.closed();
        let closed = pin!(closed.map(|()| forced("an operator has closed the connection")));
        let tasks: [std::pin::Pin<&mut dyn Future<Output = End>>; _] =
            [reading, confirming, writing, watching, revoked, closed];
        select_all(tasks).await.0
    };
    let disconnect = match &end {
        End::Closed => Disconnect::Clean,
        End::Fault(fault) if fault.code == Code::ConnectionForced => Disconnect::Clean,
        End::Fault(_) | End::Lost => Disconnect::Lost,
    };
    connection.close(disconnect).await;
    match end {
        End::Closed => link.send(0, id::CLOSE_OK, |_| ()),
        End::Fault(fault) => {
            tracing::debug!(cause = fault.cause, "an AMQP connection ended early");
            link.output.push(|out| put_connection_close(&fault, out));
        }
        End::Lost => return,
    }
    link.output.say_farewell(stream).await;
}

/// A name that nobody can guess.
fn generated_name(prefix: &str) -> String {
    format!(
        "{prefix}{}",
        BASE64_URL_SAFE_NO_PAD.encode(super::random_bytes::<16>())
    )
}
