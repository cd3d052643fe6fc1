//! Consumers and gets: starting and cancelling them, and how many deliveries each may have out.

pub(super) mod delivering;
pub(super) mod settling;
pub(super) mod streams;
pub(super) mod unacked;

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, LocalBoxFuture, abortable, select};

use self::delivering::{ConsumerTask, Route};
use self::unacked::DeliverySource;
use super::connection::channel::Channel;
use super::connection::link::{Hold, TASK_BYTES};
use super::fault::{Code, Outcome, refused};
use super::generated_name;
use super::publish::replies;
use super::topology::arguments::{Argument, Traits};
use super::topology::lifetimes;
use super::topology::queues::as_queue;
use super::topology::registry::Place;
use super::wire::fields::Put;
use super::wire::method::{Consume, id};
use crate::broker::{Queue, Topic};
use crate::model::error::{ErrorKind, Result};
use crate::model::header::HeaderValue;
use crate::model::limits::MAX_BATCH_MESSAGES;
use crate::model::receipt::LeaseOptions;
use crate::runtime::go_to_the_back;

pub struct Subscription {
    source: Rc<DeliverySource>,
    /// Direct replies come from no queue.
    place: Option<(Topic, Arc<Place>)>,
    task: AbortHandle,
    _hold: Hold,
}

impl Subscription {
    pub fn is_auto_delete(&self) -> bool {
        self.place
            .as_ref()
            .is_some_and(|(queue, _)| Traits::of(queue).is_auto_delete())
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
        let (name, _hold) = (self.queue_name(consume.queue)?, self.link.hold(TASK_BYTES)?);
        let mut source = DeliverySource {
            is_consumer: true,
            prefetch: self.prefetch.each.clone(),
            ..DeliverySource::default()
        };
        let consumer_task = |source, topic| {
            ConsumerTask::new(
                self.clone(),
                Route::Consumer(tag.clone()),
                source,
                topic,
                consume.needs_ack,
            )
        };
        let (source, place, work): (_, _, LocalBoxFuture<'static, Result<()>>) =
            if name == replies::QUEUE {
                let consumer_task = consumer_task(source, None);
                (
                    consumer_task.source.clone(),
                    None,
                    Box::pin(replies::listen(consumer_task)?),
                )
            } else {
                let topic = self.link.open_queue(&name)?;
                let queue = Queue::of(topic.clone()).ok();
                check_arguments(&consume, queue.is_none())?;
                let start = match queue {
                    Some(queue) => {
                        source.consumer = Some(queue.consumer()?);
                        None
                    }
                    None => Some(streams::start(&topic, &consume, self).await?),
                };
                let (place, consumer_task) = (
                    self.link.context.amqp.join(&topic, consume.is_exclusive)?,
                    consumer_task(source, Some(topic.clone())),
                );
                (
                    consumer_task.source.clone(),
                    Some((topic, place.clone())),
                    Box::pin(serve(consumer_task, place, start)),
                )
            };
        let (work, task) = abortable(work);
        self.consumers.borrow_mut().insert(
            tag.clone(),
            Subscription {
                source,
                place,
                task,
                _hold,
            },
        );
        if wants_answer {
            self.link
                .send(self.number, id::answer_to(id::CONSUME), |out| {
                    out.put_short(&tag)
                });
        }
        let channel = self.clone();
        self.link.context.host.spawn(Box::pin(async move {
            if let Ok(outcome) = work.await {
                channel.withdraw(&tag, outcome).await;
            }
        }));
        Ok(())
    }

    /// Cancels a consumer whose queue has been deleted or cannot be read, and tells its client.
    async fn withdraw(&self, tag: &[u8], why: Result<()>) {
        if let Some(error) = why
            .err()
            .filter(|error| !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Closed))
        {
            tracing::warn!(%error, "an AMQP consumer is cancelled");
        }
        if self.link.terms.hears_cancels {
            self.link.send(self.number, id::CANCEL, |out| {
                out.put_short(tag);
                out.push(1);
            });
        }
        self.cancel(tag).await;
    }

    /// What the consumer has been given stays with the channel.
    pub async fn cancel(&self, tag: &[u8]) {
        let Some(subscription) = self.consumers.borrow_mut().remove(tag) else {
            return;
        };
        self.stop([&subscription]).await;
        self.release(subscription).await;
    }

    /// Lets their tasks end, so that they ask for nothing that is given back next.
    pub async fn stop(&self, subscriptions: impl IntoIterator<Item = &Subscription>) {
        subscriptions
            .into_iter()
            .for_each(|subscription| subscription.task.abort());
        go_to_the_back().await;
    }

    pub async fn release(&self, subscription: Subscription) {
        let context = &self.link.context;
        match subscription.place {
            Some((queue, place)) if context.amqp.leave(&queue, &place, self.link.now()) => {
                lifetimes::retire(context, &queue).await
            }
            Some(_) => {}
            None => replies::stop_listening(self),
        }
    }

    pub async fn get(self: &Rc<Self>, name: &str, needs_ack: bool) -> Outcome<()> {
        let topic = self.link.open_queue(name)?;
        let queue = as_queue(&topic, "basic.get")?;
        let consumer = queue.consumer()?;
        self.link.context.amqp.touch(&topic, self.link.now());
        self.link.output.room_for_bulk().await;
        let leased = consumer
            .try_lease_async(LeaseOptions {
                is_endless: true,
                ..LeaseOptions::new(1)
            })
            .await?;
        if leased.is_empty() {
            self.link
                .send(self.number, id::GET_EMPTY, |out| out.put_short(""));
            return Ok(());
        }
        let route = Route::Get {
            left: queue.count_visible().await?.try_into().unwrap_or(u32::MAX),
        };
        let source = DeliverySource {
            consumer: Some(consumer),
            ..DeliverySource::default()
        };
        ConsumerTask::new(self.clone(), route, source, Some(topic), needs_ack).deliver(leased);
        Ok(())
    }

    pub fn set_prefetch(&self, prefetch: u16, is_global: bool) {
        if is_global {
            &self.prefetch.shared
        } else {
            &self.prefetch.each
        }
        .set(prefetch);
        for Subscription { source, .. } in self.consumers.borrow().values() {
            if !is_global && self.link.terms.has_live_prefetch {
                source.prefetch.set(prefetch);
            }
            source.credited.raise();
        }
    }

    /// How many more deliveries a consumer may have now. With no prefetch, it is held to the
    /// largest that there is.
    pub fn credit_of(&self, source: &DeliverySource) -> usize {
        let own = usize::from(
            Some(source.prefetch.get())
                .filter(|limit| *limit > 0)
                .unwrap_or(u16::MAX),
        );
        let shared = Some(usize::from(self.prefetch.shared.get()))
            .filter(|limit| *limit > 0)
            .unwrap_or(usize::MAX);
        let credit = own
            .saturating_sub(source.unacked.get())
            .min(shared.saturating_sub(self.prefetch.unacked.get()));
        credit.min(MAX_BATCH_MESSAGES)
    }

    /// Notes that `count` deliveries have been settled.
    pub fn credit(&self, source: &DeliverySource, count: usize) {
        if source.is_consumer {
            source.unacked.update(|unacked| unacked - count);
            self.prefetch.unacked.update(|unacked| unacked - count);
            if self.prefetch.shared.get() == 0 {
                source.credited.raise();
            } else {
                // The first to be woken is likely to get the credit, so they take turns at that.
                let consumers = self.consumers.borrow();
                let in_turn = consumers
                    .values()
                    .cycle()
                    .skip(self.delivered.get() as usize % consumers.len().max(1));
                in_turn
                    .take(consumers.len())
                    .for_each(|other| other.source.credited.raise());
            }
        }
    }
}

/// Ends only if the consumer is to be cancelled. One of a stream has the offsets to `start` at.
async fn serve(
    consumer_task: ConsumerTask,
    place: Arc<Place>,
    start: Option<Vec<u64>>,
) -> Result<()> {
    let feeding = async {
        place.activated().await;
        match start {
            Some(offsets) => streams::follow(&consumer_task, offsets).await,
            None => consumer_task.push(&place).await,
        }
    };
    select(pin!(place.queue_deleted().map(Ok)), pin!(feeding))
        .await
        .factor_first()
        .0
}

fn check_arguments(consume: &Consume<'_>, is_stream: bool) -> Outcome<()> {
    for header @ (name, value) in &consume.arguments {
        match &**name {
            "x-priority" if *value != HeaderValue::Int(0) => {
                return refused("consumer priorities are not supported");
            }
            "x-stream-offset" if !is_stream => {
                return refused("invalid arg 'x-stream-offset': this is not a stream");
            }
            "x-priority" | "x-stream-offset" | "x-cancel-on-ha-failover" => {}
            _ => Argument(header).pass_over()?,
        }
    }
    Ok(())
}
