//! Direct reply-to: a reply goes straight to the channel that waits for it, through no queue, and
//! at most once.

use std::rc::Rc;
use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;

use crate::model::error::{Error, ErrorKind, Result};
use crate::model::message::Message;
use crate::server::amqp::connection::channel::Channel;
use crate::server::amqp::consume::delivering::DeliveryWriter;
use crate::server::amqp::content;
use crate::server::amqp::content::Outgoing;
use crate::server::amqp::fault::{Code, Outcome, refused};
use crate::server::amqp::generated_name;
use crate::server::amqp::topology::VirtualHost;
use crate::server::amqp::topology::queues::QueueCounts;
use crate::server::context::ShardContext;
use crate::server::memory::{Account, Charge, Pool};

pub const QUEUE: &str = "amq.rabbitmq.reply-to";
/// A reply beyond this many that a client has not read is refused.
const MAX_WAITING: usize = 16 << 10;

struct Reply {
    packed: Bytes,
    _charge: Charge,
}

/// By namespace and address. A reply finds its way in a snapshot, with no lock.
#[derive(Default)]
pub struct ReplyAddresses(ArcSwap<rpds::HashTrieMapSync<(String, String), Sender>>);

#[derive(Clone)]
pub struct Sender {
    /// The shard of the channel that waits.
    shard: usize,
    /// The account of its connection, which a reply is charged to.
    account: Arc<Account>,
    replies: flume::Sender<Reply>,
}

impl Sender {
    /// Returns false if there is no room for it. One whose client has gone is dropped.
    pub async fn send(&self, context: &Rc<ShardContext>, message: &Message) -> Result<bool> {
        let packed = content::pack(message).await?;
        if self.replies.len() >= MAX_WAITING || !self.account.has_room_for_reply(packed.len()) {
            return Ok(false);
        }
        let replies = self.replies.clone();
        let account = self.account.clone();
        context.run_on(self.shard, move |_| {
            let mut _charge = account.charge(Pool::Replies);
            _charge.set(packed.len());
            replies.send(Reply { packed, _charge }).ok();
        });
        Ok(true)
    }
}

/// Empties its channel when it ends, since a charge must be dropped on its own shard.
struct Receiver(flume::Receiver<Reply>);

impl Drop for Receiver {
    fn drop(&mut self) {
        self.0.drain().for_each(drop);
    }
}

impl VirtualHost {
    /// Whoever knows an address may send to it, as only those who were sent it do.
    pub fn find_reply_address(&self, address: &str) -> Option<Sender> {
        let key = (
            self.broker.access().namespace().to_string(),
            address.to_owned(),
        );
        self.context
            .amqp
            .reply_addresses
            .0
            .load()
            .get(&key)
            .cloned()
    }

    /// A declare makes nothing here. It tells a server whether its client still waits.
    pub fn count_replies(&self, name: String) -> Outcome<QueueCounts> {
        match name == QUEUE || self.find_reply_address(&name).is_some() {
            true => Ok(QueueCounts {
                name,
                messages: 0,
                consumers: 1,
            }),
            false => {
                Err(Code::NotFound
                    .because(format!("no consumer is waiting for replies at '{name}'")))
            }
        }
    }
}

/// Gives the channel a reply address. The future writes its replies, until it is dropped.
pub fn listen(writer: DeliveryWriter, needs_ack: bool) -> Outcome<impl Future<Output = Error>> {
    let session = &writer.channel.session;
    let reply_address = &writer.channel.reply_address;
    if needs_ack || reply_address.borrow().is_some() {
        return refused(format!(
            "a channel can have only one consumer of {QUEUE}, and that consumer must use no-ack \
             mode"
        ));
    }
    let (sender, replies) = flume::unbounded();
    let sender = Sender {
        shard: session.context.shard,
        account: session.supervisor.account.clone(),
        replies: sender,
    };
    let replies = Receiver(replies);
    let address = generated_name(&format!("{QUEUE}."));
    let key = (session.negotiated.namespace.clone(), address.clone());
    let addresses = &session.context.amqp.reply_addresses.0;
    addresses.rcu(|known| known.insert(key.clone(), sender.clone()));
    reply_address.replace(Some(address));
    Ok(async move {
        let output = &writer.channel.session.output;
        let replies = &replies;
        while let Ok(Reply { packed, _charge }) = replies.0.recv_async().await {
            output.await_writable().await;
            output.push_gathered(|out| {
                writer.put(out, &Outgoing::of(&packed), "", false);
            });
        }
        Error::new(ErrorKind::Closed, "the reply address has been removed")
    })
}

pub fn stop_listening(channel: &Channel) {
    if let Some(address) = channel.reply_address.take() {
        let session = &channel.session;
        let key = (session.negotiated.namespace.clone(), address);
        let addresses = &session.context.amqp.reply_addresses.0;
        addresses.rcu(|known| known.remove(&key));
    }
}
