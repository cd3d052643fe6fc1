//! What a `dropOldest` queue drops when messages come back to it from their consumers.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{join, select};

use super::regressions::check_many_schedules;
use crate::runtime::Host;
use crate::{
    Backoff, Consumer, Delivery, LeaseOptions, Message, Overflow, Queue, QueueConfig, Result,
};

fn short_queue(limit: u64) -> QueueConfig {
    QueueConfig::default()
        .max_messages(limit)
        .counts_leased(false)
        .overflow(Overflow::DropOldest)
        .backoff(Backoff::none())
        .max_attempts(1000)
}

async fn publish(queue: &Queue) -> Result<()> {
    let message = Message::new("message");
    queue.producer().publish_async(message).await.map(drop)
}

/// Unlike `recv`, this always waits with a request at the broker, as a front end does.
async fn lease_one(consumer: &Consumer) -> Result<Delivery> {
    Ok(consumer.lease_async(LeaseOptions::new(1)).await?.remove(0))
}

#[test]
fn a_message_whose_lease_runs_out_goes_to_a_waiting_consumer() {
    // The lease is longer than the grace period that the message had when it was published.
    const LEASE: Duration = Duration::from_secs(3);
    check_many_schedules(async |sim, broker| {
        let config = short_queue(0).lease(LEASE).partitions(sim.pick(&[1, 3]));
        let queue = broker.queue_async("queue", config).await?;
        let consumer = queue.consumer()?;
        let _ready = queue.add_ready_consumer();
        let (abandoned, published) = join(lease_one(&consumer), publish(&queue)).await;
        published?;
        abandoned?.into_receipt();
        assert_eq!(lease_one(&consumer).await?.attempt(), 2);
        Ok(())
    });
}

/// The consumer is like a subscriber with credit to spare, which is between two requests.
#[test]
fn a_requeued_message_is_kept_for_a_consumer_that_was_ready_already() {
    check_many_schedules(async |sim, broker| {
        let queue = broker.queue_async("queue", short_queue(0)).await?;
        let consumer = queue.consumer()?;
        let _ready = queue.add_ready_consumer();
        let publishing = async {
            sim.sleep(Duration::from_millis(1)).await;
            publish(&queue).await
        };
        let (failed, published) = join(lease_one(&consumer), publishing).await;
        published?;
        failed?.nack()?.await?;
        assert_eq!(lease_one(&consumer).await?.attempt(), 2);
        Ok(())
    });
}

/// The rate limit keeps one of the consumers waiting whenever the other requeues.
#[test]
fn steady_requeues_do_not_switch_the_capacity_off() {
    const PUBLISH_INTERVAL: Duration = Duration::from_millis(200);
    check_many_schedules(async |sim, broker| {
        let config = short_queue(2).rate_per_sec(2.0);
        let queue = broker.queue_async("queue", config).await?;
        let consumer = queue.consumer()?;
        let keep_failing = async || {
            while let Ok(delivery) = lease_one(&consumer).await {
                sim.sleep(PUBLISH_INTERVAL).await;
                delivery.nack().unwrap();
            }
        };
        let publishing = async {
            for _ in 0..30 {
                publish(&queue).await.unwrap();
                sim.sleep(PUBLISH_INTERVAL).await;
            }
        };
        let consuming = pin!(join(keep_failing(), keep_failing()));
        select(pin!(publishing), consuming).await;
        // Two grace periods' worth of messages may be over the limit.
        let visible = queue.stats_async().await?.visible;
        assert!(visible <= 13, "the queue holds {visible} messages");
        Ok(())
    });
}
