//! Delayed messages in a queue with an age limit and `dropOldest`.
//!
//! The queue has no consumer, and dead-letters whatever it expires or drops. So each message shows
//! when and why it left, and none may leave before it is due.

use std::collections::BTreeSet;
use std::time::Duration;

use super::reading::peek_all;
use crate::model::codec::{Codec, Reader, codec_struct};
use crate::runtime::Host;
use crate::sim::client::{Client, Phase};
use crate::{Message, Overflow, Queue, QueueConfig, Result, StoredMessage};

const QUEUE: &str = "delayed";
const DEAD_LETTERS: &str = "delayed.dlq";
const MAX_AGE: Duration = Duration::from_millis(100);
const MAX_MESSAGES: u64 = 2;
/// No simulation lasts this long, but a leap of the clock is longer.
const LONG_DELAY_MS: u64 = 300 * 86_400_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Body {
    run: u64,
    sent_at_us: u64,
    delay_ms: u64,
}

codec_struct!(Body {
    run,
    sent_at_us,
    delay_ms
});

impl Body {
    fn of(message: &StoredMessage) -> Self {
        Reader(message.body()).get().expect("the body is intact")
    }
}

#[derive(Clone, Default)]
pub struct DelayHistory {
    confirmed: BTreeSet<Body>,
    dead_lettered: BTreeSet<Body>,
}

impl DelayHistory {
    /// A backup may have the acks of dead letters that were received while it was starting.
    pub fn end_with_backup(&mut self, later: &Self) {
        self.dead_lettered.extend(&later.dead_lettered);
    }
}

pub fn start(client: &Client) {
    if client.phase() == Phase::Faults {
        client.spawn_loop(publish);
    }
    client.spawn_loop(receive_dead_letter);
}

async fn declare(client: &Client) -> Result<Queue> {
    let config = QueueConfig::default()
        .max_age(MAX_AGE)
        .max_messages(MAX_MESSAGES)
        .overflow(Overflow::DropOldest)
        .counts_leased(false)
        .dead_letter_expired(true)
        .dead_letter_dropped(true);
    client.broker.queue_async(QUEUE, config).await
}

async fn publish(client: &Client) -> Result<()> {
    let producer = declare(client).await?.producer();
    client.sim.sleep_up_to(60_000).await;
    let delay_ms = match client.sim.pick(&[0, 0, 150, 150, 400, LONG_DELAY_MS]) {
        // A broker that has only ever seen this date rightly takes two later leaps for long stops.
        LONG_DELAY_MS if client.sim.clock().is_far_behind() => 400,
        delay_ms => delay_ms,
    };
    let body = Body {
        run: client.run_number() as u64,
        sent_at_us: client.sim.now().as_micros() as u64,
        delay_ms,
    };
    let mut bytes = Vec::new();
    body.put(&mut bytes);
    let message = Message::new(bytes).delay(Duration::from_millis(body.delay_ms));
    producer.publish_async(message).await?;
    client.history.borrow_mut().delays.confirmed.insert(body);
    Ok(())
}

async fn receive_dead_letter(client: &Client) -> Result<()> {
    let Ok(dead_letters) = client.broker.open_queue(DEAD_LETTERS) else {
        client.sim.sleep(Duration::from_millis(200)).await;
        return Ok(());
    };
    let delivery = dead_letters.consumer()?.recv_async().await?;
    check_dead_letter(client, &delivery);
    delivery.ack()?.await
}

fn check_dead_letter(client: &Client, message: &StoredMessage) {
    let body = Body::of(message);
    let has_expired = message
        .dead_letter()
        .is_some_and(|letter| letter.reason == "expired");
    let due = Duration::from_micros(body.sent_at_us) + Duration::from_millis(body.delay_ms);
    let earliest_exit = if has_expired { due + MAX_AGE } else { due };
    // Across a restart, the broker has to trust a wall clock that is a few hours ahead.
    let is_same_run = body.run == client.run_number() as u64;
    let is_early = is_same_run && client.sim.now() < earliest_exit;
    assert!(
        !is_early && body.delay_ms != LONG_DELAY_MS,
        "{body:?} left its queue early"
    );
    if body.delay_ms > 0 {
        client.sim.record(if has_expired {
            "a delayed message that expired"
        } else {
            "a delayed message that was dropped"
        });
    }
    let mut history = client.history.borrow_mut();
    history.delays.dead_lettered.insert(body);
}

/// Checks that every confirmed message is still in the queue or has left it as a dead letter.
pub async fn verify(client: &Client) -> Result<()> {
    let queue = declare(client).await?;
    loop {
        client.sim.sleep(Duration::from_secs(1)).await;
        let queued = BTreeSet::from_iter(peek_all(&queue).await?.iter().map(Body::of));
        let due = queued.iter().filter(|it| it.delay_ms != LONG_DELAY_MS);
        if due.count() as u64 <= MAX_MESSAGES && queue.stats_async().await?.dead_letters == 0 {
            let history = &client.history.borrow().delays;
            let mut gone = history.confirmed.difference(&queued);
            let lost = gone.find(|body| !history.dead_lettered.contains(body));
            assert_eq!(lost, None, "a confirmed message is lost");
            return Ok(());
        }
    }
}
