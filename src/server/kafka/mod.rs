//! The Kafka front end: one broker, which leads every partition and coordinates every group.
//!
//! A connection's requests are answered in order. Produce requests are pipelined, so that many
//! share one sync. Any other request is answered before the next is handled.

mod configs;
mod coordinator;
mod description;
pub(crate) mod error;
mod fetch;
mod groups;
mod input;
mod login;
mod metadata;
mod offsets;
mod produce;
mod session;
mod topics;
pub(crate) mod wire;

use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{Either, select};

pub(super) use self::coordinator::Coordinator;
use self::input::RequestReader;
pub(super) use self::metadata::Settings;
pub use self::offsets::expire_offsets;
use self::session::Session;
use super::connection_policy::ConnectionPermit;
use super::context::ShardContext;
use super::output::Output;
use crate::runtime::net::Stream;

pub(super) async fn serve(context: Rc<ShardContext>, stream: Stream, permit: ConnectionPermit) {
    // The protocol has no way to say that there are too many connections.
    if permit.check().is_err() {
        return;
    }
    let mut input = RequestReader::new(&context, stream.clone());
    let output = Output::new(&context, Vec::new());
    let conversation = async {
        let login = login::admit(&context, &mut input, &output);
        let Some(caller) = context
            .wait(context.connection_policy.handshake_timeout, login)
            .await
            .transpose()?
            .flatten()
        else {
            return Ok(());
        };
        let session = Session::new(
            context.clone(),
            caller.handle(&context.broker),
            stream.peer(),
        );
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
    if let Either::Left((Err(error), _)) = select(Box::pin(conversation), pin!(writing)).await {
        tracing::info!(%error, "a Kafka connection is closed");
    }
    output.close_gracefully(stream).await;
}
