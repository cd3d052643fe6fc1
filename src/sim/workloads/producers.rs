//! The producers of the planned topics.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};

use crate::runtime::Host;
use crate::sim::client::Client;
use crate::sim::history::{self, Sent, Serial};
use crate::{Confirm, Durability, ErrorKind, Message, Published, Result, Topic};

/// A confirm that waits this long while the disk is idle has missed its wake-up.
const MAX_IDLE_WAIT: Duration = Duration::from_millis(100);

pub fn start(client: &Client, topic: usize) {
    client.spawn(async move |client| {
        client.allowed_errors.check(resend(client, topic).await);
    });
    for producer in 0..client.sim.pick(&[0, 1, 1, 2]) {
        let max_pause_us = client.sim.pick(&[3000, 10_000, 100_000]);
        client.spawn_loop(async move |client| {
            let count = client.sim.pick(&[1, 1, 4, 20]);
            let serials = (0..count).map(|_| new_message(client, topic, producer));
            publish(client, &open(client, topic)?, serials).await;
            client.sim.sleep_up_to(max_pause_us).await;
            Ok(())
        });
    }
}

/// Publishes one more message, which must succeed now that the disk has space. Then resends all
/// that is still unconfirmed.
pub async fn publish_last(client: &Client, topic: usize) -> Result<()> {
    let producer = open(client, topic)?.producer();
    let serial = new_message(client, topic, 0);
    let published = loop {
        match producer.publish_async(build(client, serial)).await {
            Ok(published) => break published,
            Err(error) => assert_eq!(error.kind(), ErrorKind::DiskFull),
        }
        client.sim.sleep_up_to(200_000).await;
    };
    client.messages().confirm(serial, published);
    resend(client, topic).await
}

fn open(client: &Client, topic: usize) -> Result<Topic> {
    client.broker.open_topic(&client.plans[topic].name)
}

async fn resend(client: &Client, topic: usize) -> Result<()> {
    let unconfirmed = client.messages().to_resend(topic);
    publish(client, &open(client, topic)?, unconfirmed).await;
    Ok(())
}

/// Adds a message to the history. Each producer has keys of its own, so that a key's messages are
/// numbered in the order that they are admitted.
fn new_message(client: &Client, topic: usize, producer: u32) -> Serial {
    let sim = &client.sim;
    let plan = &client.plans[topic];
    let key = sim.one_in(2).then(|| producer * 100 + sim.rng().u32(..6));
    let is_resent = key.is_none() && plan.durability() == Durability::Fsync && sim.one_in(3);
    let delay_ms = if plan.has_options {
        sim.pick(&[0, 0, 0, 10, 300])
    } else {
        0
    };
    let max_length = sim.pick(&[50, plan.max_body_bytes]);
    let length = sim.rng().usize(..max_length);
    client.messages().send(Sent {
        topic,
        key,
        length,
        is_resent,
        delay: Duration::from_millis(delay_ms),
    })
}

fn build(client: &Client, serial: Serial) -> Message {
    let sent = client.messages().sent(serial).clone();
    let mut message = Message::new(history::body(serial, sent.length));
    if let Some(key) = sent.key {
        message = message.ordering_key(key.to_le_bytes());
    }
    if sent.is_resent {
        message = message.dedupe_key(serial.to_le_bytes());
    }
    if client.plans[sent.topic].has_options {
        message = message
            .delay(sent.delay)
            .priority(client.sim.pick(&[0, 0, 9]))
            .tenant(client.sim.pick(&["a", "b"]));
    }
    message
}

async fn publish(client: &Client, topic: &Topic, serials: impl IntoIterator<Item = Serial>) {
    let producer = topic.producer();
    let mut confirms = Vec::new();
    for serial in serials {
        confirms.push((serial, producer.send_async(build(client, serial)).await));
    }
    for (serial, confirm) in confirms {
        let outcome = await_confirm(client, serial, confirm).await;
        if matches!(&outcome, Err(error) if error.kind() == ErrorKind::DiskFull) {
            client.messages().refuse(serial);
            client.sim.record("a publish refused by a full disk");
        }
        if let Some(published) = client.allowed_errors.check(outcome) {
            client.record_if_remote(topic, published.partition, "a cross-shard publish");
            client.messages().confirm(serial, published);
        }
    }
}

async fn await_confirm(
    client: &Client,
    serial: Serial,
    confirm: Result<Confirm<Published>>,
) -> Result<Published> {
    let mut confirm = pin!(confirm?);
    loop {
        let operations = client.disk.operations();
        let timeout = client.sim.sleep(MAX_IDLE_WAIT);
        if let Either::Left((outcome, _)) = select(&mut confirm, timeout).await {
            return outcome;
        }
        // After either, a checkpoint pauses before it is tried again.
        let has_disk_failed = [ErrorKind::DiskFull, ErrorKind::Io]
            .into_iter()
            .any(|kind| client.allowed_errors.contains(kind));
        assert!(
            has_disk_failed || client.disk.operations() > operations,
            "message {serial} was left waiting"
        );
    }
}
