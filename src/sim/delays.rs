//! Delayed messages in a queue with an age limit and `dropOldest`.
//!
//! The queue has no consumer, and dead-letters whatever it expires or drops. So each message shows
//! when and why it left, and none may leave before it is due.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use super::clients::Clients;
use crate::model::codec::{Codec, Reader, codec_struct};
use crate::runtime::Host;
use crate::{Cursor, Message, Overflow, Queue, QueueConfig, Result, StoredMessage};

const QUEUE: &str = "reminders";
const DEAD_LETTERS: &str = "reminders.dlq";
const MAX_AGE: Duration = Duration::from_millis(100);
const MAX_MESSAGES: u64 = 2;
/// No run lasts this long, but a leap of the clock is longer.
const LONG_DELAY_MS: u64 = 300 * 86_400_000;

/// A message's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Reminder {
    life: u64,
    sent_at_us: u64,
    delay_ms: u64,
}

codec_struct!(Reminder {
    life,
    sent_at_us,
    delay_ms
});

impl Reminder {
    fn of(message: &StoredMessage) -> Self {
        Reader(message.body()).get().expect("a body is a reminder")
    }
}

#[derive(Clone, Default)]
pub struct DelayedMessages {
    confirmed: BTreeSet<Reminder>,
    dead_lettered: BTreeSet<Reminder>,
}

impl DelayedMessages {
    /// A backup may have the acks of dead letters that were seen while it was being taken.
    pub fn allow_for(&mut self, later: &Self) {
        self.dead_lettered.extend(&later.dead_lettered);
    }
}

impl Clients {
    pub fn start_delaying(self: &Rc<Self>) {
        if !self.is_draining {
            self.keep(async |this| this.send_reminder().await);
        }
        self.keep(async |this| this.take_dead_reminder().await);
    }

    async fn reminders(&self) -> Result<Queue> {
        let mut config = QueueConfig::default()
            .max_age(MAX_AGE)
            .max_messages(MAX_MESSAGES)
            .overflow(Overflow::DropOldest);
        config.topic.counts_leased = false;
        config.group.dead_letter_expired = true;
        config.group.dead_letter_dropped = true;
        self.broker.queue_async(QUEUE, config).await
    }

    async fn send_reminder(&self) -> Result<()> {
        let producer = self.reminders().await?.producer();
        self.sim.pause(60_000).await;
        let reminder = Reminder {
            life: self.history.borrow().life() as u64,
            sent_at_us: self.sim.now().as_micros() as u64,
            delay_ms: self.sim.pick(&[0, 0, 150, 150, 400, LONG_DELAY_MS]),
        };
        let mut body = Vec::new();
        reminder.put(&mut body);
        producer
            .publish_async(Message::new(body).delay(Duration::from_millis(reminder.delay_ms)))
            .await?;
        self.history.borrow_mut().delayed.confirmed.insert(reminder);
        Ok(())
    }

    async fn take_dead_reminder(&self) -> Result<()> {
        let Ok(dead_letters) = self.broker.open_queue(DEAD_LETTERS) else {
            self.sim.sleep(Duration::from_millis(200)).await;
            return Ok(());
        };
        let delivery = dead_letters.consumer()?.recv_async().await?;
        let reminder = Reminder::of(&delivery);
        let has_expired = delivery
            .dead_letter()
            .is_some_and(|letter| letter.reason == "expired");
        let least_stay = Duration::from_millis(reminder.delay_ms)
            + if has_expired { MAX_AGE } else { Duration::ZERO };
        // Across a restart, the broker has to believe a wall clock that is a few hours ahead.
        let is_same_life = reminder.life == self.history.borrow().life() as u64;
        let is_early = is_same_life
            && self.sim.now() < Duration::from_micros(reminder.sent_at_us) + least_stay;
        assert!(
            !is_early && reminder.delay_ms != LONG_DELAY_MS,
            "{reminder:?} left its queue early"
        );
        if reminder.delay_ms > 0 {
            self.sim.note(if has_expired {
                "a delayed message that expired"
            } else {
                "a delayed message that was dropped"
            });
        }
        self.history
            .borrow_mut()
            .delayed
            .dead_lettered
            .insert(reminder);
        delivery.ack()?.await
    }

    /// Checks that every confirmed message is still in the queue or has come out of it as a dead
    /// letter.
    pub async fn audit_reminders(&self) -> Result<()> {
        let queue = self.reminders().await?;
        loop {
            self.sim.sleep(Duration::from_secs(1)).await;
            let mut waiting = BTreeSet::new();
            let mut cursor = Some(Cursor::default());
            while let Some(from) = cursor {
                let page = queue.peek_async(from, 1000).await?;
                waiting.extend(page.messages.iter().map(Reminder::of));
                cursor = page.next;
            }
            let due = waiting
                .iter()
                .filter(|reminder| reminder.delay_ms != LONG_DELAY_MS)
                .count() as u64;
            if due <= MAX_MESSAGES && queue.stats_async().await?.dead_letters == 0 {
                let DelayedMessages {
                    confirmed,
                    dead_lettered,
                } = &self.history.borrow().delayed;
                let lost = confirmed
                    .iter()
                    .find(|it| !waiting.contains(it) && !dead_lettered.contains(it));
                assert_eq!(lost, None, "a confirmed message is lost");
                return Ok(());
            }
        }
    }
}
