//! A consumer thread. It acks each message by itself, and counts it once that ack is confirmed.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::audit::SeenSet;
use super::report::Latencies;
use super::stamp::Stamp;
use super::target::{BenchTarget, Pending};
use super::{LoadState, TICK};
use crate::{Error, ErrorKind, Result};

#[derive(Default)]
pub struct Consumed {
    /// By producer, over the whole run.
    pub seen: Vec<SeenSet>,
    pub out_of_order: u64,
    /// Confirmed acks: of messages that were due in the measured period, and made in that period.
    pub acked: u64,
    pub acked_in_time: u64,
    pub receive: Latencies,
    pub end_to_end: Latencies,
    pub scheduled: Latencies,
}

pub fn run<T: BenchTarget>(run: &LoadState<'_>, id: usize, target: &T) -> Result<Consumed> {
    let mut consumed = Consumed {
        seen: vec![SeenSet::default(); run.load.producers],
        ..Consumed::default()
    };
    let mut unconfirmed: VecDeque<(T::Acked, bool, bool)> = VecDeque::new();
    let mut count = 0;
    let mut called_ns = run.now_ns();
    loop {
        let received = target.receive(TICK)?;
        let now_ns = run.now_ns();
        let is_over = received.is_none() && run.is_over.load(Relaxed);
        if let Some(received) = received {
            let stamp = Stamp::of(T::body(&received), run.load.size)
                .filter(|it| (it.producer as usize) < run.load.producers);
            let stamp = stamp.ok_or_else(|| {
                Error::new(
                    ErrorKind::Damaged,
                    "received a message whose body was never sent",
                )
            })?;
            // With no keys, order holds only as one consumer sees one producer.
            let is_late = consumed.seen[stamp.producer as usize].note(stamp.sequence);
            consumed.out_of_order += u64::from(
                run.key_order
                    .as_ref()
                    .map_or(is_late, |order| order.note(stamp)),
            );
            let is_measured = run.measured.contains(&stamp.due_ns);
            if is_measured {
                consumed.receive.record(now_ns - called_ns);
                consumed
                    .end_to_end
                    .record(now_ns.saturating_sub(stamp.sent_ns));
                consumed
                    .scheduled
                    .record(now_ns.saturating_sub(stamp.due_ns));
            }
            unconfirmed.push_back((
                T::ack(received)?,
                is_measured,
                run.measured.contains(&now_ns),
            ));
            count += 1;
            run.received[id].0.store(count, Relaxed);
        }
        while let Some((ack, is_measured, is_in_time)) = unconfirmed.front()
            && if is_over {
                ack.wait_for(Duration::MAX)?
            } else {
                ack.is_ready()?
            }
        {
            consumed.acked += u64::from(*is_measured);
            consumed.acked_in_time += u64::from(*is_in_time);
            unconfirmed.pop_front();
        }
        if is_over {
            return Ok(consumed);
        }
        called_ns = run.now_ns();
    }
}
