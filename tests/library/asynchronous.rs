//! The async forms, on an executor that the broker knows nothing of.

use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;

use tokio::time::timeout;
use tolva::{
    Broker, Confirm, Consumer, Delivery, DeliveryMode, Group, LeaseOptions, Message, Producer,
    Published, Queue, QueueConfig, Topic,
};

use crate::support::*;

const _: () = {
    const fn is_handle<T: Send + Sync + Clone>() {}
    is_handle::<(
        Broker,
        Topic,
        Queue,
        Group,
        Producer,
        Consumer,
        Confirm<Published>,
    )>();
};

/// Polls a call once, so that it is waiting. Dropping what this returns cancels it.
#[track_caller]
fn begin<F: Future>(call: F) -> Pin<Box<F>> {
    let mut call = Box::pin(call);
    assert!(
        call.as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_pending()
    );
    call
}

#[tokio::test]
async fn a_task_that_waits_for_a_message_lets_another_publish_it() {
    let queue = broker()
        .queue_async("jobs", QueueConfig::default())
        .await
        .unwrap();
    let consumer = queue.consumer().unwrap();
    let worker = tokio::spawn(async move {
        let delivery: Delivery = consumer.recv_async().await.unwrap();
        let id = delivery.id();
        delivery.ack().unwrap().await.unwrap();
        id
    });
    tokio::task::yield_now().await;
    let published = queue
        .producer()
        .publish_async(Message::new("hello"))
        .await
        .unwrap();
    assert_eq!(
        timeout(PATIENCE, worker).await.unwrap().unwrap(),
        published.id
    );
    assert_eq!(queue.stats_async().await.unwrap().acked, 1);
}

#[tokio::test]
async fn receives_cancelled_at_any_moment_lose_nothing_and_use_no_attempt() {
    let (queue, producer, consumer) = jobs(QueueConfig::default().partitions(2).lease(HOUR));
    for number in 0..300 {
        producer
            .send_async(Message::new(number.to_string()))
            .await
            .unwrap();
        let hurry = Duration::from_micros(number % 3 * 500);
        let hurried = match number % 2 {
            0 => timeout(hurry, consumer.recv_async()).await,
            _ => {
                timeout(hurry, async {
                    Ok(consumer.lease_async(LeaseOptions::new(4)).await?.remove(0))
                })
                .await
            }
        };
        let delivery = match hurried {
            Ok(delivery) => delivery.unwrap(),
            Err(_) => timeout(PATIENCE, consumer.recv_async())
                .await
                .unwrap()
                .unwrap(),
        };
        assert_eq!(
            (text(&delivery), delivery.attempt()),
            (number.to_string(), 1)
        );
        delivery.ack().unwrap().await.unwrap();
    }
    assert_eq!(queue.stats_async().await.unwrap().retries, 0);
}

#[test]
fn a_lease_cancelled_after_it_was_answered_gives_its_messages_back() {
    for mode in [DeliveryMode::AtLeastOnce, DeliveryMode::AtMostOnce] {
        let (queue, producer, consumer) = jobs(QueueConfig::default().lease(HOUR).delivery(mode));
        let lease = begin(consumer.lease_async(LeaseOptions::new(1)));
        producer.publish(Message::new("kept")).unwrap();
        eventually(|| queue.stats().unwrap().visible == 0);
        drop(lease);
        let delivery = next(&consumer);
        assert_eq!(
            (text(&delivery), delivery.attempt()),
            ("kept".to_owned(), 1)
        );
    }
}

#[test]
fn a_receive_that_is_never_polled_again_keeps_no_message_from_others() {
    let (_, producer, consumer) = jobs(QueueConfig::default());
    let _forgotten = begin(consumer.recv_async());
    producer.publish(Message::new("anyone's")).unwrap();
    assert_eq!(text(&next(&consumer)), "anyone's");
}

#[test]
fn a_send_cancelled_while_it_waits_for_room_stores_nothing() {
    let (queue, producer, consumer) = jobs(QueueConfig::default().max_messages(1));
    producer.publish(Message::new("first")).unwrap();
    drop(begin(producer.send_async(Message::new("cancelled"))));
    assert_eq!(queue.stats().unwrap().topic.blocked_producers, 0);
    assert_eq!(drain(&consumer), ["first"]);
    producer.try_publish(Message::new("second")).unwrap();
    assert_eq!(drain(&consumer), ["second"]);
}
