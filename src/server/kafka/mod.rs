//! The Kafka front end: the broker that serves leads every partition and coordinates every group.
//!
//! A connection's requests are answered in order. Produce requests are pipelined, so that many
//! share one sync. Any other request is answered before the next is handled.

mod brokers;
mod configs;
mod consumer_groups;
mod conversion;
mod coordinator;
pub(crate) mod error;
mod fetch;
mod group_admin;
mod groups;
mod input;
mod list_offsets;
mod login;
mod metadata;
mod min_in_sync;
mod offsets;
mod produce;
pub(crate) mod scram;
mod session;
mod topics;
mod transactions;
pub(crate) mod wire;

use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{Either, select};

pub(super) use self::brokers::Settings;
pub(super) use self::coordinator::Coordinator;
use self::input::RequestReader;
pub use self::offsets::expire_offsets;
use self::session::Session;
use super::connection_policy::ConnectionPermit;
use super::output::Output;
use super::supervisor::Supervisor;
use crate::runtime::net::Stream;

pub(super) async fn serve(supervisor: Rc<Supervisor>, stream: Stream, permit: ConnectionPermit) {
    // The protocol has no way to say that there are too many connections.
    if permit.check().is_err() {
        return;
    }
    let context = &supervisor.context;
    let mut input = RequestReader::new(&supervisor.account, stream.clone());
    let output = Output::new(&supervisor, Vec::new());
    let conversation = async {
        let login = login::admit(&supervisor, &mut input, &output);
        let Some(caller) = context
            .wait(context.connection_policy.handshake_timeout, login)
            .await
            .transpose()?
            .flatten()
        else {
            return Ok(());
        };
        let session = Session::new(&supervisor, caller.handle(&context.broker));
        match select(
            pin!(session.run(&mut input, &output)),
            pin!(caller.revoked()),
        )
        .await
        {
            Either::Left((outcome, _)) => outcome,
            Either::Right(_) => Ok::<(), crate::Error>(()),
        }
    };
    // A client with `acks=0` may disconnect before all its requests are read, so keep reading for a
    // moment.
    let writing = async {
        output.write(stream.clone()).await;
        context
            .host
            .sleep(super::output::READ_AFTER_WRITE_FAILURE)
            .await;
    };
    match supervisor
        .run(select(Box::pin(conversation), pin!(writing)))
        .await
    {
        None => return,
        Some(Either::Left((Err(error), _))) => {
            tracing::info!(%error, "closing a Kafka connection because of an error")
        }
        Some(_) => {}
    }
    output.close_gracefully(stream).await;
}
