//! Backlogs far larger than memory: filling them, starting on them, and draining them.

use std::path::Path;
use std::time::{Duration, Instant};

use tolva::{Broker, Message, Queue, QueueConfig, Result};

use crate::measure::{MIB, child_task, die, peak_mib, pipeline, run_child, scratch_dir};

pub struct Backlog {
    messages: u64,
    body_bytes: usize,
    budget_mib: u64,
    dress: fn(Message, u64) -> Message,
    is_due: bool,
}

pub const PLAIN: Backlog = Backlog {
    messages: 20_000_000,
    body_bytes: 100,
    budget_mib: 128,
    dress: |message, _| message,
    is_due: true,
};
pub const KEYED: Backlog = Backlog {
    dress: |message, number| message.ordering_key((scatter(number) % 1_000_000).to_le_bytes()),
    ..PLAIN
};
pub const LARGE: Backlog = Backlog {
    messages: 10 << 16,
    body_bytes: 16 << 10,
    ..PLAIN
};
pub const PRIORITISED: Backlog = Backlog {
    messages: 10_000_000,
    dress: |message, number| message.priority((number / 1000 % 9) as u8 + 1),
    ..PLAIN
};
pub const DELAYED: Backlog = Backlog {
    dress: |message, number| message.delay(Duration::from_secs(3600 + scatter(number) % 86_400)),
    is_due: false,
    ..PRIORITISED
};

/// They come due in a random order, while they are published and over the restarts.
pub const SCATTERED: Backlog = Backlog {
    dress: |message, number| message.delay(Duration::from_millis(1 + scatter(number) % 10_000)),
    ..PRIORITISED
};
pub const TENANTS: Backlog = Backlog {
    dress: |message, number| message.tenant(format!("tenant-{}", scatter(number) % 20)),
    ..PRIORITISED
};
pub const KEYED_DELAYED: Backlog = Backlog {
    dress: |message, number| (DELAYED.dress)(message, number).ordering_key(number.to_le_bytes()),
    ..DELAYED
};
pub const KEYED_TENANTS: Backlog = Backlog {
    dress: |message, number| (KEYED.dress)((TENANTS.dress)(message, number), number),
    ..TENANTS
};

fn scatter(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24
}

impl Backlog {
    /// At a tenth of the size and then in full, since no cost may grow with the size.
    pub fn run(&self) -> Result<()> {
        if let Some((dir, messages)) = child_task() {
            return self.fill_and_die(&dir, messages);
        }
        for messages in [self.messages / 10, self.messages] {
            println!(
                "  {messages} messages of {} bytes, on a {} MiB budget",
                self.body_bytes, self.budget_mib
            );
            let dir = scratch_dir();
            run_child(dir.path(), messages);
            drop(self.restart(dir.path(), "a crash", messages)?);
            let queue = self.restart(dir.path(), "a clean stop", messages)?;
            if self.is_due {
                self.drain(&queue, messages)?;
            } else {
                pass_the_backlog(&queue)?;
            }
        }
        Ok(())
    }

    fn open(&self, dir: &Path) -> Result<(Queue, Broker)> {
        let broker = Broker::builder()
            .data_dir(dir)
            .memory_bytes(self.budget_mib * MIB)
            .open()?;
        Ok((broker.queue("backlog", QueueConfig::default())?, broker))
    }

    fn fill_and_die(&self, dir: &Path, messages: u64) -> Result<()> {
        let (queue, broker) = self.open(dir)?;
        let body = bytes::Bytes::from(vec![b'x'; self.body_bytes]);
        // One on each shard, so that one of them is beside the backlog.
        for name in ["neighbour-0", "neighbour-1"] {
            broker.queue(name, QueueConfig::default())?;
        }
        let fifth = |at: u64| {
            let numbers = messages * at / 5..messages * (at + 1) / 5;
            let started = Instant::now();
            pipeline(
                &queue,
                numbers.map(|number| (self.dress)(Message::new(body.clone()), number)),
            )?;
            Ok(format!(
                "{:.0}",
                (messages / 5) as f64 / started.elapsed().as_secs_f64()
            ))
        };
        let rates = (0..5).map(fifth).collect::<Result<Vec<_>>>()?.join(", ");
        println!(
            "    published, msg/s in each fifth: {rates}; peak RSS {} MiB",
            peak_mib()
        );
        die()
    }

    fn restart(&self, dir: &Path, after: &str, messages: u64) -> Result<Queue> {
        let started = Instant::now();
        let (queue, broker) = self.open(dir)?;
        for name in ["neighbour-0", "neighbour-1"] {
            let neighbour = broker.open_queue(name)?;
            neighbour.producer().publish(Message::new("ping"))?;
            neighbour.consumer()?.recv()?.ack()?;
        }
        let neighbours_ms = started.elapsed().as_millis();
        let consumer = queue.consumer()?;
        let first = if self.is_due {
            Some(consumer.recv()?)
        } else {
            consumer.try_recv()?
        };
        let backlog_ms = started.elapsed().as_millis();
        assert_eq!(
            (first.is_some(), queue.stats()?.lag),
            (self.is_due, messages)
        );
        first.map(|delivery| delivery.release()).transpose()?;
        println!(
            "    after {after}: other queues serve in {neighbours_ms} ms, this one in {backlog_ms} ms; peak RSS {} MiB",
            peak_mib()
        );
        Ok(queue)
    }

    fn drain(&self, queue: &Queue, messages: u64) -> Result<()> {
        let consumer = queue.consumer()?;
        let started = Instant::now();
        (1..messages).try_for_each(|_| consumer.recv()?.ack().map(drop))?;
        consumer.recv()?.ack()?.wait()?;
        let rate = messages as f64 / started.elapsed().as_secs_f64();
        assert_eq!(queue.stats()?.lag, 0);
        println!(
            "    drained at {rate:.0} msg/s; peak RSS {} MiB",
            peak_mib()
        );
        Ok(())
    }
}

/// Times messages that are due, behind a backlog that is not.
fn pass_the_backlog(queue: &Queue) -> Result<()> {
    let consumer = queue.consumer()?;
    let time_ms = |message| {
        let started = Instant::now();
        queue.producer().publish(message)?;
        consumer.recv()?.ack()?.wait()?;
        Ok::<_, tolva::Error>(started.elapsed().as_millis())
    };
    let plain_ms = time_ms(Message::new("due"))?;
    let first_key_ms = time_ms(Message::new("due").ordering_key("first"))?;
    let second_key_ms = time_ms(Message::new("due").ordering_key("second"))?;
    println!(
        "    a due message passes in {plain_ms} ms, the first with a key in {first_key_ms} ms, and \
         the next in {second_key_ms} ms; peak RSS {} MiB",
        peak_mib()
    );
    Ok(())
}
