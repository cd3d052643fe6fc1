//! Requests that take one reply and no channel: the routes of the [`admin`] layer, and the
//! transactions, exchange publishes and reads that carry messages in binary form.

use std::rc::Rc;

use super::input::Payload;
use super::session::Session;
use crate::broker::Topic;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::gather::Gather;
use crate::model::ids::Offset;
use crate::model::limits::MAX_BATCH_BYTES;
use crate::model::message::Message;
use crate::model::page::{Cursor, MessagePage};
use crate::model::transaction::{CheckBack, Transaction};
use crate::server::memory::{Charge, MemoryWait};
use crate::server::supervisor::Supervisor;
use crate::server::waiting::checked_wait;
use crate::server::{admin, routing};
use crate::wire::{self, BrowseTarget, Id, Reply};

/// Runs the route that `method` and `target` name. The target is a path, and maybe a query.
pub async fn call(
    session: Rc<Session>,
    id: Id,
    method: String,
    target: String,
    body: Payload,
) -> Result<()> {
    session.output.await_writable().await;
    let method = method
        .parse()
        .map_err(|_| Error::invalid("the method must be one of GET, PUT, POST and DELETE"))?;
    let (path, query) = target.split_once('?').unwrap_or((&target, ""));
    let (route, names) = admin::find(&method, path).map_err(|no_route| no_route.to_error())?;
    let call = admin::Call {
        context: &session.context,
        broker: &session.broker,
        supervisor: &session.supervisor,
        route,
        names,
        query,
        body: body.bytes.into(),
        shown_bytes: Default::default(),
    };
    let bytes = match call.run().await? {
        admin::Reply::Json(json) if json.len() <= MAX_BATCH_BYTES => json,
        admin::Reply::File { text, .. } => text.into(),
        admin::Reply::Json(_) | admin::Reply::Stream { .. } => {
            return Err(Error::new(
                ErrorKind::TooLarge,
                "the reply is a stream, or is larger than 32 MiB; make this request over HTTP",
            ));
        }
    };
    session
        .output
        .send_with(id, &Reply::Done, |out| out.add(&bytes, &bytes));
    Ok(())
}

pub async fn transact(
    session: Rc<Session>,
    id: Id,
    mut transaction: Transaction,
    check_back: Option<CheckBack>,
    topics: Vec<String>,
    rest: Payload,
) -> Result<()> {
    let (publishes, _charge) = unpack(topics, rest)?;
    transaction.publishes.extend(publishes);
    let receipts = Vec::from_iter(transaction.acks.iter().map(|(_, receipt)| *receipt));
    let status = match check_back {
        Some(check_back) => {
            session
                .broker
                .prepare_async(transaction, check_back)
                .await?
        }
        None => session.broker.transact_async(transaction).await?,
    };
    session.forget_leases(&receipts);
    session.output.send_with(id, &Reply::Done, |out| {
        serde_json::to_writer(out.own(), &status).expect("a status is plain data")
    });
    Ok(())
}

pub async fn route(
    session: Rc<Session>,
    id: Id,
    exchange: String,
    routing_keys: Vec<String>,
    wait_ms: u64,
    packed: Payload,
) -> Result<()> {
    let broker = &session.broker;
    let wait = checked_wait(wait_ms)?;
    let (messages, _charge) = unpack(routing_keys, packed)?;
    let results = routing::publish(&session.supervisor, broker, &exchange, messages, wait).await?;
    // A shutdown interrupts the wait for room. Fail the whole call, so that the client sees a
    // stopping server and can send again.
    if broker.shared().is_stopping() && results.iter().any(Result::is_err) {
        return Err(broker.shared().stop_reason());
    }
    session.output.send_with(id, &Reply::Done, |out| {
        out.own().extend(admin::routed_json(results))
    });
    Ok(())
}

/// Pairs each message of a frame with its name from the frame's fields: a topic or a routing key.
fn unpack(names: Vec<String>, packed: Payload) -> Result<(Vec<(String, Message)>, Charge)> {
    let Payload { bytes, mut charge } = packed;
    let messages = wire::read_messages(&bytes.into())?;
    if messages.len() != names.len() {
        let given = messages.len();
        let listed = names.len();
        return Err(Error::invalid(format!(
            "the frame contains {given} messages, but its fields list {listed}"
        )));
    }
    charge.release_budget_for_topic();
    Ok((names.into_iter().zip(messages).collect(), charge))
}

pub async fn browse(
    session: Rc<Session>,
    id: Id,
    topic: Topic,
    source: BrowseTarget,
    max_messages: u32,
) -> Result<()> {
    session.output.await_writable().await;
    let MessagePage { messages, next } =
        read_page(&session.supervisor, &topic, &source, max_messages as usize).await?;
    // Dead letters are in another topic than the one that was asked for.
    let topic = messages
        .first()
        .map_or_else(|| topic.id(), |message| message.partition.topic);
    let put = |out: &mut Gather| {
        messages
            .iter()
            .for_each(|message| wire::put_stored(message, out))
    };
    session
        .output
        .send_with(id, &Reply::Page { topic, next }, put);
    Ok(())
}

async fn read_page(
    supervisor: &Supervisor,
    topic: &Topic,
    source: &BrowseTarget,
    most: usize,
) -> Result<MessagePage> {
    match *source {
        BrowseTarget::Unsettled { ref group, from } => {
            let peek = async |most| topic.open_group(group)?.peek_async(from, most).await;
            supervisor
                .fetch_page(most, MemoryWait::Bounded, peek, |it| &it.messages)
                .await
        }
        BrowseTarget::DeadLetters { ref group, from } => {
            let list = async |most| {
                topic
                    .open_group(group)?
                    .dead_letters_async(from, most)
                    .await
            };
            supervisor
                .fetch_page(most, MemoryWait::Bounded, list, |it| &it.messages)
                .await
        }
        BrowseTarget::Partition {
            partition,
            from,
            wait_ms,
        } => {
            let page = supervisor
                .read(topic, partition, from, most, checked_wait(wait_ms)?)
                .await?;
            Ok(MessagePage {
                messages: page.messages,
                next: Some(Cursor {
                    partition,
                    offset: Offset(page.next_offset),
                }),
            })
        }
    }
}
