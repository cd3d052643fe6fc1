//! Random messages, settings and verdicts. Values come from short lists, so that they are often
//! equal.

use std::time::Duration;

use crate::model::config::{
    Backoff, DeadLetterTarget, DeliveryMode, GroupConfig, Order, Overflow, Retention, TopicConfig,
};
use crate::model::message::Message;
use crate::model::receipt::{Nack, Verdict};
use crate::partition::tests::model::MessageSpec;

pub struct Generator {
    pub rng: fastrand::Rng,
    /// One message in this many has a key, a tenant, a priority, a delay, a time to live, a dedupe
    /// key.
    odds: [u32; 6],
    messages: u32,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let mut generator = Self {
            rng: fastrand::Rng::with_seed(seed),
            odds: [1; 6],
            messages: 0,
        };
        generator.odds = generator
            .odds
            .map(|_| generator.pick(&[1, 2, 6, u32::MAX, u32::MAX]));
        generator
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    pub fn one_in(&mut self, chances: u32) -> bool {
        self.rng.u32(..chances) == 0
    }

    pub fn span_ms(&mut self) -> u64 {
        self.pick(&[10, 20, 50, 100, 400])
    }

    pub fn spec(&mut self) -> MessageSpec {
        let [key, tenant, priority, delay, ttl, dedupe_key] =
            self.odds.map(|odds| self.one_in(odds));
        self.messages += 1;
        MessageSpec {
            number: self.messages,
            key: key.then(|| self.rng.u8(..4)),
            tenant: tenant.then(|| self.rng.u8(..3)),
            priority: if priority { self.pick(&[0, 1, 255]) } else { 0 },
            delay_ms: if delay { self.span_ms() } else { 0 },
            ttl_ms: ttl.then(|| self.span_ms() * 2),
            dedupe_key: dedupe_key.then(|| self.rng.u8(..16)),
            ..MessageSpec::default()
        }
    }

    pub fn topic(&mut self) -> TopicConfig {
        TopicConfig {
            retention: self.pick(&[Retention::Acked, Retention::Acked, Retention::Limits]),
            max_age_ms: self.pick(&[None, None, None, Some(300), Some(1500)]),
            dedupe_window_ms: self.pick(&[0, 50, 500]),
            // The walk says how much to drop. A capacity only has the partition keep its delays in
            // order.
            overflow: self.pick(&[Overflow::Block, Overflow::DropOldest, Overflow::DropOldest]),
            max_messages: Some(u64::MAX),
            ..TopicConfig::default()
        }
    }

    pub fn group(&mut self) -> GroupConfig {
        GroupConfig {
            lease_ms: self.span_ms(),
            max_attempts: self.pick(&[None, Some(1), Some(2), Some(4)]),
            max_retry_age_ms: self.pick(&[None, None, Some(100)]),
            backoff: Backoff::Steps {
                steps_ms: vec![self.pick(&[0, 10]), self.span_ms()],
            },
            dead_letter: self.pick(&[DeadLetterTarget::Drop, "failed".into(), "failed".into()]),
            dead_letter_expired: self.rng.bool(),
            delivery: if self.one_in(10) {
                DeliveryMode::AtMostOnce
            } else {
                DeliveryMode::AtLeastOnce
            },
            order: self.pick(&[
                Order::Key,
                Order::Key,
                Order::Key,
                Order::Total,
                Order::None,
            ]),
            paused: self.one_in(12),
            ..GroupConfig::default()
        }
    }

    pub fn verdict(&mut self) -> Verdict {
        let nack = |nack| Verdict::Nack(Box::new(nack));
        match self.rng.u8(..13) {
            0..4 => Verdict::Ack,
            4 => Verdict::AckInTime,
            5..7 => nack(Nack::retry()),
            7 => nack(Nack::retry().delay(Duration::from_millis(self.span_ms()))),
            8 => nack(Nack::permanent()),
            9 => Verdict::Release,
            10 => Verdict::ReleaseAfter {
                delay_ms: self.span_ms(),
            },
            _ => Verdict::Extend {
                lease_ms: self.span_ms(),
            },
        }
    }
}

impl MessageSpec {
    pub fn body(&self) -> String {
        self.number.to_string()
    }

    pub fn to_message(self) -> Message {
        let mut message = Message::new(self.body());
        if let Some(key) = self.key {
            message = message.ordering_key([key]);
        }
        if let Some(tenant) = self.tenant {
            message = message.tenant(tenant.to_string());
        }
        if let Some(ttl_ms) = self.ttl_ms {
            message = message.ttl(Duration::from_millis(ttl_ms));
        }
        if let Some(key) = self.dedupe_key {
            message = message.dedupe_key([key]);
        }
        message
            .priority(self.priority)
            .delay(Duration::from_millis(self.delay_ms))
    }
}
