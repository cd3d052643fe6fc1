//! A producer thread.
//!
//! Pacing is open-loop: sends are due on a fixed schedule, and a late send is not skipped. They are
//! due in bursts one millisecond apart, staggered across the producers, because a sleep before
//! every message would overload a small machine.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::time::Duration;

use super::LoadState;
use super::report::Latencies;
use super::stamp::Stamp;
use super::target::{BenchTarget, Pending};
use crate::Result;

const BURST_NS: u64 = 1_000_000;
const SECOND_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub struct Produced {
    /// Over the whole run. All are confirmed.
    pub sent: u64,
    /// Sends that were due in the measured period, and confirms that arrived in it.
    pub published: u64,
    pub confirmed_in_time: u64,
    pub publish: Latencies,
    pub confirm: Latencies,
}

struct Producer<'a, T: BenchTarget> {
    run: &'a LoadState<'a>,
    id: usize,
    target: &'a T,
    /// Each unconfirmed send, with the time it began if it is measured.
    unconfirmed: VecDeque<(T::Sent, Option<u64>)>,
    produced: Produced,
}

pub fn run<T: BenchTarget>(run: &LoadState<'_>, id: usize, target: &T) -> Result<Produced> {
    let mut producer = Producer {
        run,
        id,
        target,
        unconfirmed: VecDeque::new(),
        produced: Produced::default(),
    };
    match run.load.rate {
        Some(rate) => producer.pace(rate)?,
        None => while producer.send(None)? < run.measured.end {},
    }
    while !producer.unconfirmed.is_empty() {
        producer.await_confirm(Duration::MAX)?;
    }
    Ok(producer.produced)
}

impl<T: BenchTarget> Producer<'_, T> {
    fn pace(&mut self, rate: u64) -> Result<()> {
        // By default the kernel may wake a sleeper 50 µs late, which would count against the
        // broker.
        rustix::thread::set_current_timer_slack(NonZeroU64::new(1)).ok();
        let producers = self.run.load.producers as u64;
        let period_ns = BURST_NS.max((producers * SECOND_NS).div_ceil(rate));
        for burst in 0.. {
            let due_ns = burst * period_ns + period_ns * self.id as u64 / producers;
            if due_ns >= self.run.measured.end {
                break;
            }
            while let Some(early_ns @ 1..) = due_ns.checked_sub(self.run.now_ns()) {
                if self.unconfirmed.is_empty() {
                    std::thread::sleep(Duration::from_nanos(early_ns));
                } else {
                    self.await_confirm(Duration::from_nanos(early_ns))?;
                }
            }
            let owed = u128::from((burst + 1) * period_ns) * u128::from(rate)
                / u128::from(producers * SECOND_NS);
            while u128::from(self.produced.sent) < owed {
                self.send(Some(due_ns))?;
            }
        }
        Ok(())
    }

    /// Returns the time afterwards.
    #[inline]
    fn send(&mut self, due_ns: Option<u64>) -> Result<u64> {
        while self.unconfirmed.len() >= self.run.load.window {
            self.await_confirm(Duration::MAX)?;
        }
        let sequence = self.produced.sent;
        let key = self.key();
        let sent_ns = self.run.now_ns();
        let stamp = Stamp {
            producer: self.id as u32,
            key: key.unwrap_or(0),
            sequence,
            due_ns: due_ns.unwrap_or(sent_ns),
            sent_ns,
        };
        let body = stamp.body(self.run.load.size);
        let key = key.map(u32::to_le_bytes);
        let key = key.as_ref().map(|key| &key[..]);
        let sent = match self.run.load.is_blocking {
            true => self.target.publish(body, key).map(|()| None)?,
            false => Some(self.target.send(body, key)?),
        };
        let now_ns = self.run.now_ns();
        let is_measured = self.run.measured.contains(&stamp.due_ns);
        if is_measured {
            self.produced.published += 1;
            self.produced.publish.record(now_ns - sent_ns);
        }
        self.produced.sent += 1;
        let sent_ns = is_measured.then_some(sent_ns);
        match sent {
            Some(sent) => self.unconfirmed.push_back((sent, sent_ns)),
            None => self.count_confirm(sent_ns, now_ns),
        }
        self.collect_confirms(now_ns)?;
        Ok(now_ns)
    }

    /// One of this producer's topic's keys, at random.
    #[inline]
    fn key(&self) -> Option<u32> {
        let load = self.run.load;
        let topic = self.id % load.topics;
        let choices = (load.keys?.max(load.topics) - topic).div_ceil(load.topics) as u64;
        let mixed =
            (self.produced.sent ^ (self.id as u64) << 40).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let draw = (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32;
        Some((((draw * choices) >> 32) as usize * load.topics + topic) as u32)
    }

    fn await_confirm(&mut self, timeout: Duration) -> Result<()> {
        if let Some((oldest, _)) = self.unconfirmed.front() {
            oldest.wait_for(timeout)?;
        }
        self.collect_confirms(self.run.now_ns())
    }

    #[inline]
    fn collect_confirms(&mut self, now_ns: u64) -> Result<()> {
        while let Some((oldest, sent_ns)) = self.unconfirmed.front()
            && oldest.is_ready()?
        {
            self.count_confirm(*sent_ns, now_ns);
            self.unconfirmed.pop_front();
        }
        Ok(())
    }

    #[inline]
    fn count_confirm(&mut self, sent_ns: Option<u64>, now_ns: u64) {
        sent_ns.inspect(|sent_ns| self.produced.confirm.record(now_ns - sent_ns));
        self.produced.confirmed_in_time += u64::from(self.run.measured.contains(&now_ns));
    }
}
