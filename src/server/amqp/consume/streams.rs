//! Consuming a stream: each consumer reads the topic for itself, from where `x-stream-offset` says.

use std::convert::Infallible;
use std::rc::Rc;

use futures_util::future::select_all;

use super::delivering::DeliveryWriter;
use super::unacked::TaggedDelivery;
use crate::broker::Topic;
use crate::broker::subscription::Subscription;
use crate::model::config::Position;
use crate::model::error::Result;
use crate::model::header::HeaderValue;
use crate::model::ids::Offset;
use crate::model::stats::PartitionOffsets;
use crate::model::stored::StoredMessage;
use crate::model::time::Time;
use crate::server::amqp::connection::channel::Channel;
use crate::server::amqp::content::Outgoing;
use crate::server::amqp::fault::{Outcome, refused};
use crate::server::amqp::topology::arguments::Argument;
use crate::server::amqp::wire::method::Consume;
use crate::server::memory::MemoryWait;

const OFFSET: &str = "x-stream-offset";

/// Which of a stream's messages a consumer wants, by their header `x-stream-filter-value`.
#[derive(Default)]
pub struct Filter {
    /// With none, it wants every message.
    values: Vec<String>,
    wants_unfiltered: bool,
}

impl Filter {
    pub fn of(consume: &Consume<'_>) -> Outcome<Self> {
        let mut filter = Self::default();
        for header @ (name, value) in &consume.arguments {
            match (&**name, value) {
                ("x-stream-filter", HeaderValue::Text(one)) => filter.values.push(one.clone()),
                ("x-stream-filter", HeaderValue::List(many)) => {
                    let texts = many.iter().filter_map(HeaderValue::as_str);
                    filter.values.extend(texts.map(str::to_owned));
                }
                ("x-stream-filter", _) => return Argument(header).wrong("a string or an array"),
                ("x-stream-match-unfiltered", _) => filter.wants_unfiltered = *value == true.into(),
                _ => {}
            }
        }
        filter.values.sort_unstable();
        Ok(filter)
    }

    fn accepts(&self, message: &StoredMessage) -> bool {
        self.values.is_empty()
            || match message.header("x-stream-filter-value") {
                Some(HeaderValue::Text(value)) => self.values.binary_search(&value).is_ok(),
                _ => self.wants_unfiltered,
            }
    }
}

/// The offset to start at in each partition.
pub async fn start(topic: &Topic, consume: &Consume<'_>, channel: &Channel) -> Outcome<Vec<u64>> {
    if !consume.needs_ack || channel.prefetch.get() == 0 {
        return refused("a stream consumer must use manual acks and set a prefetch count");
    }
    let argument = consume
        .arguments
        .iter()
        .find(|(name, _)| name == OFFSET)
        .map(Argument);
    let mut starts = Vec::new();
    for PartitionOffsets {
        partition,
        start,
        end,
        ..
    } in topic.offsets_async().await?
    {
        let position = match argument.as_ref().map(|argument| (argument, &argument.0.1)) {
            None => Position::Latest,
            Some((argument, HeaderValue::Int(_))) => match argument.number(0, u64::MAX)? {
                secs if consume.is_offset_a_time => Position::TimeMs(secs.saturating_mul(1000)),
                offset => Position::Offset(offset.min(end)),
            },
            Some((argument, _)) => match argument.text()? {
                "first" => Position::Earliest,
                "last" => {
                    let last = topic.last_offset_below(partition, Offset(end)).await?;
                    Position::Offset(last.map_or(end, |last| last.0))
                }
                "next" => Position::Latest,
                _ => Position::TimeMs(
                    channel
                        .session
                        .broker
                        .shared()
                        .clock
                        .wall_time()
                        .as_ms()
                        .saturating_sub(argument.interval()?.as_millis() as u64),
                ),
            },
        };
        starts.push(match position {
            // These need no read, which would fail if the partition is fenced off.
            Position::Earliest => start,
            Position::Offset(offset) => offset.max(start),
            _ => {
                let page = topic.read_async(partition, position, 1).await?;
                (page.messages.first()).map_or(page.next_offset, |first| first.offset())
            }
        });
    }
    Ok(starts)
}

/// Sends each partition's messages from its offset on. It ends only on an error.
pub async fn follow(
    writer: &DeliveryWriter,
    subscription: &Rc<Subscription>,
    offsets: &mut Vec<u64>,
    filter: &Filter,
) -> Result<Infallible> {
    let session = &writer.channel.session;
    let topic = subscription.topic();
    let is_durable = topic.shared_config().is_durable();
    loop {
        let mut is_idle = true;
        for (partition, offset) in (0..).zip(offsets.iter_mut()) {
            let writable = || session.output.await_writable();
            let credit = subscription.await_credit(writable).await;
            let from = Position::Offset(*offset);
            let read = async |most| topic.read_async(partition, from, most).await;
            let page = (session.supervisor)
                .fetch_page(credit, MemoryWait::Unbounded, read, |it| &it.messages);
            let mut messages = match page.await {
                // The other partitions go on.
                Err(error) if subscription.is_fence(&error) => continue,
                page => page?.messages,
            };
            is_idle &= messages.is_empty();
            messages.truncate(subscription.credit());
            *offset = messages.last().map_or(*offset, |last| last.offset() + 1);
            messages.retain(|message| filter.accepts(message));
            subscription.spend_credit(messages.len());
            session.output.push_gathered(|out| {
                for message in &messages {
                    let outgoing = Outgoing {
                        is_durable,
                        count: Some((OFFSET, message.offset())),
                        ..Outgoing::of(&message.bytes)
                    };
                    writer.channel.unacked.borrow_mut().add(TaggedDelivery {
                        tag: writer.put(out, &outgoing, topic.name(), false),
                        subscription: subscription.clone(),
                        receipt: None,
                        deadline: Time::NEVER,
                    });
                }
            });
        }
        if is_idle {
            let tails = (0..).zip(offsets.iter()).map(async |(partition, at)| {
                match topic.tail_async(partition, Position::Offset(*at), 1).await {
                    Err(error) if subscription.is_fence(&error) => {
                        subscription.pause_for_fence().await;
                        Ok(())
                    }
                    tail => tail.map(drop),
                }
            });
            select_all(tails.map(Box::pin)).await.0?;
        }
        // Partitions may have been added.
        offsets.resize(topic.layout().0 as usize, 0);
    }
}
