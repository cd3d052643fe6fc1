//! Starts and cancels consumers. Each is a [`Subscription`], with a task that writes its messages.

pub(super) mod delivering;
pub(super) mod get;
pub(super) mod settling;
pub(super) mod streams;
pub(super) mod unacked;

use std::rc::Rc;

use futures_channel::oneshot;
use futures_util::future::{AbortHandle, LocalBoxFuture, abortable};

use self::delivering::{DeliveryMethod, DeliveryWriter};
use super::connection::channel::Channel;
use super::connection::session::{MemoryHold, TASK_BYTES};
use super::fault::{Code, Outcome, refused};
use super::generated_name;
use super::publish::replies;
use super::topology::arguments::{Argument, QueueAttributes};
use super::topology::lifetimes;
use super::wire::fields::Put;
use super::wire::method::{Consume, id};
use crate::blocking::yield_to_ready_tasks;
use crate::broker::subscription::{
    CreditLimit, LeaseKind, Rules, Sharing, Subscription, SubscriptionOptions,
};
use crate::broker::{Queue, Topic};
use crate::model::config::amqp::CONSUMER_TIMEOUT;
use crate::model::error::{Error, ErrorKind};
use crate::model::header::HeaderValue;
use crate::model::ids::TopicId;

/// What a `basic.consume` has started.
pub struct ChannelConsumer {
    /// Direct replies come from no queue, and have none.
    pub subscription: Option<Rc<Subscription>>,
    pub prefetch: u16,
    pub timeout_ms: Option<u64>,
    task: AbortHandle,
    _hold: MemoryHold,
}

/// A consumer's task, which ends only if the server must cancel the consumer.
type ConsumerTask = LocalBoxFuture<'static, Error>;

impl ChannelConsumer {
    pub fn is_auto_delete(&self) -> bool {
        (self.subscription.as_ref())
            .is_some_and(|it| QueueAttributes::of(it.topic()).is_auto_delete())
    }
}

impl Channel {
    pub async fn consume(self: &Rc<Self>, consume: Consume<'_>, wants_answer: bool) -> Outcome<()> {
        let tag: Rc<[u8]> = if consume.tag.is_empty() {
            generated_name("amq.ctag-").as_bytes().into()
        } else {
            consume.tag.into()
        };
        if self.consumers.borrow().contains_key(&tag) {
            return Err(Code::NotAllowed.because(format!(
                "attempt to reuse consumer tag '{}'",
                tag.escape_ascii()
            )));
        }
        let name = self.queue_name(consume.queue)?;
        let hold = self.session.hold(TASK_BYTES)?;
        let timeout = (consume.arguments.iter()).find(|(name, _)| name == CONSUMER_TIMEOUT);
        let timeout_ms = timeout
            .map(|it| Argument(it).number(0, u64::MAX))
            .transpose()?;
        let writer = DeliveryWriter {
            timeout_ms,
            channel: self.clone(),
            method: DeliveryMethod::Deliver {
                consumer_tag: tag.clone(),
            },
        };
        let (subscription, work) = if name == replies::QUEUE {
            let work: ConsumerTask = Box::pin(replies::listen(writer, consume.needs_ack)?);
            (None, work)
        } else {
            let (subscription, work) = self.subscribe(&name, &consume, writer).await?;
            (Some(subscription), work)
        };
        let (work, task) = abortable(work);
        let consumer = ChannelConsumer {
            subscription,
            prefetch: self.prefetch.get(),
            timeout_ms,
            task,
            _hold: hold,
        };
        self.consumers.borrow_mut().insert(tag.clone(), consumer);
        if wants_answer {
            self.session
                .send(self.number, id::answer_to(id::CONSUME), |out| {
                    out.put_short(&tag)
                });
        }
        let channel = self.clone();
        self.session.supervisor.spawn(async move {
            if let Ok(cause) = work.await {
                channel.cancel_and_notify(&tag, &cause).await;
            }
        });
        Ok(())
    }

    async fn subscribe(
        &self,
        name: &str,
        consume: &Consume<'_>,
        writer: DeliveryWriter,
    ) -> Outcome<(Rc<Subscription>, ConsumerTask)> {
        let topic = self.session.vhost.open_queue(name)?;
        let queue = Queue::of(topic.clone()).ok();
        let mut options = self.subscription_options(&topic, consume.needs_ack);
        options.rules = Some(rules_for(&topic, consume, queue.is_none())?);
        if consume.needs_ack {
            options.limit = prefetch_limit(self.prefetch.get());
            options.shared_limit = Some(self.global_prefetch.clone());
        }
        let mut stream_offsets = None;
        let filter = streams::Filter::of(consume)?;
        let subscription = Rc::new(match &queue {
            Some(queue) => Subscription::to_group(queue, options)?,
            None => {
                stream_offsets = Some(streams::start(&topic, consume, self).await?);
                Subscription::to_log(&topic, options)
            }
        });
        match subscription.admitted().await {
            Err(error) if error.kind() == ErrorKind::Conflict => {
                return Err(Code::AccessRefused.because(error.to_string()));
            }
            outcome => outcome?,
        }
        let shared = subscription.clone();
        let work = async move {
            let push = async || match &mut stream_offsets {
                Some(offsets) => streams::follow(&writer, &shared, offsets, &filter).await,
                None => writer.push(&shared).await,
            };
            shared.while_active(push).await
        };
        Ok((subscription, Box::pin(work)))
    }

    /// The options of a subscription that has no rules and no limit.
    fn subscription_options(&self, topic: &Topic, needs_ack: bool) -> SubscriptionOptions {
        SubscriptionOptions {
            owner: self.session.owner.clone(),
            rules: None,
            limit: CreditLimit::None,
            shared_limit: None,
            lease_kind: match needs_ack {
                true => LeaseKind::Endless,
                false => LeaseKind::AutoAck,
            },
            // RabbitMQ defines a quorum queue's `x-delivery-count` and `x-delivery-limit` so.
            counts_every_return: QueueAttributes::of(topic).is_quorum(),
        }
    }

    /// For a consumer that cannot go on, as when its queue has been deleted.
    async fn cancel_and_notify(&self, tag: &[u8], cause: &Error) {
        if !matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::Closed) {
            tracing::warn!(error = %cause, "cancelling an AMQP consumer because of an error");
        }
        if self.session.negotiated.supports_cancel_notify {
            self.session.send(self.number, id::CANCEL, |out| {
                out.put_short(tag);
                out.push(1);
            });
        }
        self.cancel(tag).await;
    }

    /// What the consumer has been given stays with the channel.
    pub async fn cancel(&self, tag: &[u8]) {
        let Some(consumer) = self.consumers.borrow_mut().remove(tag) else {
            return;
        };
        self.stop_tasks([&consumer]).await;
        self.leave_queue(consumer).await;
    }

    /// Once it returns, these consumers ask for no message that is given back next.
    pub async fn stop_tasks(&self, consumers: impl IntoIterator<Item = &ChannelConsumer>) {
        for consumer in consumers {
            consumer.task.abort();
        }
        yield_to_ready_tasks().await;
    }

    /// Lets another consumer take over, or deletes an auto-delete queue that has no other.
    pub async fn leave_queue(&self, consumer: ChannelConsumer) {
        let deletes_if_last = consumer.is_auto_delete();
        let Some(subscription) = consumer.subscription else {
            return replies::stop_listening(self);
        };
        // In a task of its own, or a connection that ends now would leave the deletion half done.
        let (done, left) = oneshot::channel();
        self.session.supervisor.spawn(async move {
            if subscription.cancel(deletes_if_last).await {
                lifetimes::delete_unused(subscription.topic()).await;
            }
            done.send(()).ok();
        });
        left.await.ok();
    }

    /// Whether it has a consumer of `topic`, or an unacked message from a get.
    pub fn consumes(&self, topic: TopicId) -> bool {
        let consumers = self.consumers.borrow();
        let mut subscriptions = consumers.values().flat_map(|it| &it.subscription);
        subscriptions.any(|it| it.topic().id() == topic)
            || self.getters.borrow().hold_messages_of(topic)
    }

    /// 0 is no limit.
    pub fn set_prefetch(&self, prefetch: u16, is_global: bool) {
        if is_global {
            let most = (prefetch > 0).then_some(prefetch.into());
            return self.global_prefetch.set(most);
        }
        self.prefetch.set(prefetch);
        if self.session.negotiated.has_live_prefetch {
            let consumers = self.consumers.borrow();
            for subscription in consumers.values().flat_map(|it| &it.subscription) {
                if subscription.lease_kind() != LeaseKind::AutoAck {
                    subscription.set_limit(prefetch_limit(prefetch));
                }
            }
        }
    }
}

/// A consumer with no prefetch is held to the largest that the protocol has.
fn prefetch_limit(prefetch: u16) -> CreditLimit {
    CreditLimit::Unsettled(if prefetch == 0 { u16::MAX } else { prefetch }.into())
}

fn rules_for(topic: &Topic, consume: &Consume<'_>, is_stream: bool) -> Outcome<Rules> {
    let mut priority = 0;
    for header @ (name, value) in &consume.arguments {
        match (&**name, value) {
            // Each consumer of a stream gets every message, so none waits for another.
            ("x-priority", HeaderValue::Int(_)) if is_stream => {}
            ("x-priority", HeaderValue::Int(number)) => priority = *number,
            ("x-priority", _) => return Argument(header).wrong("a whole number"),
            ("x-stream-offset", _) if !is_stream => {
                return refused("invalid arg 'x-stream-offset': the queue is not a stream");
            }
            _ => {}
        }
    }
    let sharing = if consume.is_exclusive {
        Sharing::Exclusive
    } else if QueueAttributes::of(topic).is_single_active() {
        Sharing::SingleActive
    } else {
        Sharing::Shared
    };
    Ok(Rules { priority, sharing })
}
