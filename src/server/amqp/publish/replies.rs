//! Direct reply-to: a reply goes straight to the channel that waits for it, through no queue, and
//! at most once.

use crate::blocking::lock;
use crate::model::error::Result;
use crate::model::message::Message;
use crate::model::packed::Packed;
use crate::server::amqp::connection::channel::Channel;
use crate::server::amqp::connection::link::Link;
use crate::server::amqp::consume::delivering::ConsumerTask;
use crate::server::amqp::content;
use crate::server::amqp::content::Outgoing;
use crate::server::amqp::fault::{Code, Outcome, refused};
use crate::server::amqp::generated_name;
use crate::server::amqp::topology::queues::QueueCounts;
use crate::server::context::ShardContext;
use crate::server::memory::Charge;

pub const QUEUE: &str = "amq.rabbitmq.reply-to";
/// A reply beyond this many that a client has not read is refused.
const MAX_WAITING: usize = 16 << 10;

pub struct Reply {
    packed: Vec<u8>,
    _charge: Charge,
}

pub struct Sender(flume::Sender<Reply>);

impl Sender {
    /// Returns false if there is no room for it. One whose client has gone is dropped.
    pub fn send(&self, context: &ShardContext, message: &Message) -> Result<bool> {
        let (packed, mut _charge) = (content::pack(message)?, Charge::new(context));
        let has_room = self.0.len() < MAX_WAITING && _charge.try_grow(packed.len());
        Ok(has_room
            .then(|| self.0.send(Reply { packed, _charge }))
            .is_some())
    }
}

impl Link {
    /// Whoever knows an address may send to it, as only those who were sent it do.
    pub fn find_reply_address(&self, address: &str) -> Option<Sender> {
        lock(&self.context.amqp.replies)
            .get(&(self.terms.namespace.clone(), address.to_owned()))
            .cloned()
            .map(Sender)
    }

    /// A declare makes nothing here. It tells a server whether its client still waits.
    pub fn count_replies(&self, name: String) -> Outcome<QueueCounts> {
        match name == QUEUE || self.find_reply_address(&name).is_some() {
            true => Ok(QueueCounts {
                name,
                messages: 0,
                consumers: 1,
            }),
            false => Err(Code::NotFound.because(format!("no one waits for replies at '{name}'"))),
        }
    }
}

pub fn listen(consumer_task: ConsumerTask) -> Outcome<impl Future<Output = Result<()>>> {
    let Channel {
        link,
        reply_address,
        ..
    } = &*consumer_task.channel;
    if consumer_task.needs_ack || reply_address.borrow().is_some() {
        return refused(format!(
            "a channel may have one consumer of {QUEUE}, which must not ack"
        ));
    }
    let ((sender, replies), address) = (flume::unbounded(), generated_name(&format!("{QUEUE}.")));
    lock(&link.context.amqp.replies)
        .insert((link.terms.namespace.clone(), address.clone()), sender);
    reply_address.replace(Some(address));
    Ok(async move {
        let link = &consumer_task.channel.link;
        while let Ok(Reply { packed, _charge }) = replies.recv_async().await {
            link.output.room_for_bulk().await;
            link.output.push(|out| {
                consumer_task.put(out, &Outgoing::of(Packed::trusted(&packed)), false, None)
            });
        }
        Ok(())
    })
}

pub fn stop_listening(
    Channel {
        link,
        reply_address,
        ..
    }: &Channel,
) {
    if let Some(address) = reply_address.take() {
        lock(&link.context.amqp.replies).remove(&(link.terms.namespace.clone(), address));
    }
}
