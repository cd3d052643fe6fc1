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

use base64::prelude::*;
use futures_util::FutureExt;
use futures_util::future::select_all;

use self::connection::handshake::Handshake;
use self::connection::input::Input;
use self::connection::link::{Link, put_connection_close};
use self::connection::{Connection, End};
use self::fault::{Code, Fault};
pub use self::publish::delayed::count as count_delayed;
pub(super) use self::topology::lifetimes::{resume, sweep};
pub(super) use self::topology::registry::Registry;
use self::wire::frame::GREETING;
use self::wire::method::id;
use super::connection_policy::ConnectionPermit;
use super::context::ShardContext;
use super::output::{LAST_WORDS, Output};
use crate::broker::Disconnect;
use crate::runtime::net::Stream;

pub(super) async fn serve(context: Rc<ShardContext>, stream: Stream, permit: ConnectionPermit) {
    let (mut input, farewell) = (
        Input::new(&context, stream.clone()),
        Output::new(&context, Vec::new()),
    );
    let handshake = async {
        if !input.is_greeted().await {
            farewell.push(|out| out.extend_from_slice(GREETING));
            return Err(None);
        }
        Handshake {
            context: &context,
            stream: stream.clone(),
            input: &mut input,
        }
        .run(&permit)
        .await
    };
    match context
        .wait(
            context.connection_policy.handshake_timeout,
            Box::pin(handshake),
        )
        .await
    {
        Some(Ok(terms)) => {
            Box::pin(run(
                Connection::new(Link::new(context, terms)),
                input,
                stream,
            ))
            .await
        }
        Some(Err(fault)) => {
            fault.inspect(|fault| farewell.push(|out| put_connection_close(fault, out)));
            farewell.say_farewell(stream).await;
        }
        None => {}
    }
}

async fn run(connection: Connection, mut input: Input, stream: Stream) {
    let (link, forced) = (&connection.link, |why: &str| {
        End::Fault(Code::ConnectionForced.because(why))
    });
    let end = {
        let reading = async {
            let reading = link
                .context
                .until_stopped(connection.read(&mut input))
                .await;
            link.flush_settlements();
            link.confirms.drain().await;
            reading.unwrap_or_else(|| forced("the server is stopping"))
        };
        let writing = link
            .output
            .write(stream.clone())
            .then(|()| link.context.host.sleep(LAST_WORDS));
        let (reading, confirming) = (
            pin!(reading),
            pin!(link.confirms.answer(link).map(End::Fault)),
        );
        let (writing, watching) = (
            pin!(writing.map(|()| End::Lost)),
            pin!(link.keep_time().map(|()| End::Lost)),
        );
        let revoked = pin!(
            link.terms
                .caller
                .clone()
                .revoked()
                .map(|()| forced("the user has been changed or removed"))
        );
        let tasks: [std::pin::Pin<&mut dyn Future<Output = End>>; _] =
            [reading, confirming, writing, watching, revoked];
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
