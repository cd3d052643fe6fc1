//! What a run measured, as JSON or as a table.

use std::fmt;
use std::time::{Duration, SystemTime};

use hdrhistogram::Histogram;
use serde::Serialize;

use super::Load;
use super::audit::SeenSet;
use super::consume::Consumed;
use super::produce::Produced;

/// Nanoseconds, to within 1%.
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new_with_max(3_600_000_000_000, 2).expect("the bounds are valid"))
    }
}

impl Latencies {
    #[inline]
    pub fn record(&mut self, nanoseconds: u64) {
        self.0.saturating_record(nanoseconds);
    }
}

/// Microseconds.
#[derive(Debug, Serialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
    #[serde(skip)]
    pub(super) nanoseconds: Histogram<u64>,
}

impl Percentiles {
    fn of<'a>(threads: impl Iterator<Item = &'a Latencies>) -> Self {
        let all = threads.fold(Latencies::default().0, |all, thread| all + &thread.0);
        let at = |quantile| all.value_at_quantile(quantile) as f64 / 1000.0;
        Self {
            p50: at(0.5),
            p99: at(0.99),
            p999: at(0.999),
            max: at(1.0),
            nanoseconds: all,
        }
    }
}

/// `published`, `acked` and the latencies cover the messages that were due after the warm-up.
/// Errors are counted over the whole run.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub published: u64,
    pub acked: u64,
    pub lost: u64,
    pub duplicates: u64,
    pub out_of_order: u64,
    /// The lower of the confirm rate and the ack rate, so that building or draining a backlog does
    /// not count.
    pub msg_per_sec: u64,
    publish_us: Percentiles,
    confirm_us: Percentiles,
    receive_us: Percentiles,
    pub end_to_end_us: Percentiles,
    scheduled_us: Percentiles,
    #[serde(skip)]
    pub(super) measured_from: SystemTime,
    #[serde(skip)]
    pub(super) duration: Duration,
}

/// One of a report's latencies, with its name for programs and its name for people.
pub(super) struct Series<'a> {
    pub tag: &'static str,
    pub label: &'static str,
    pub percentiles: &'a Percentiles,
}

impl Report {
    pub(super) fn new(
        load: &Load,
        measured_from: SystemTime,
        producers: Vec<Produced>,
        consumers: Vec<Consumed>,
    ) -> Self {
        let mut seen = vec![SeenSet::default(); producers.len()];
        for consumer in &consumers {
            seen.iter_mut()
                .zip(&consumer.seen)
                .for_each(|(all, own)| all.merge(own));
        }
        let confirmed: u64 = producers.iter().map(|it| it.confirmed_in_time).sum();
        let completed = confirmed.min(consumers.iter().map(|it| it.acked_in_time).sum());
        Self {
            published: producers.iter().map(|it| it.published).sum(),
            acked: consumers.iter().map(|it| it.acked).sum(),
            lost: seen
                .iter()
                .zip(&producers)
                .map(|(seen, producer)| seen.missing(producer.sent))
                .sum(),
            duplicates: seen.iter().map(|seen| seen.duplicates).sum(),
            out_of_order: consumers.iter().map(|it| it.out_of_order).sum(),
            msg_per_sec: (completed as f64 / load.duration.as_secs_f64()).round() as u64,
            publish_us: Percentiles::of(producers.iter().map(|it| &it.publish)),
            confirm_us: Percentiles::of(producers.iter().map(|it| &it.confirm)),
            receive_us: Percentiles::of(consumers.iter().map(|it| &it.receive)),
            end_to_end_us: Percentiles::of(consumers.iter().map(|it| &it.end_to_end)),
            scheduled_us: Percentiles::of(consumers.iter().map(|it| &it.scheduled)),
            measured_from,
            duration: load.duration,
        }
    }

    /// Whether every message arrived once, and in order.
    pub fn is_faultless(&self) -> bool {
        (self.lost, self.duplicates, self.out_of_order) == (0, 0, 0)
    }

    pub(super) fn series(&self) -> [Series<'_>; 5] {
        [
            ("publish", "publish call", &self.publish_us),
            ("confirm", "publish to confirm", &self.confirm_us),
            ("receive", "receive call", &self.receive_us),
            ("endToEnd", "publish to receive", &self.end_to_end_us),
            ("scheduled", "due to receive", &self.scheduled_us),
        ]
        .map(|(tag, label, percentiles)| Series {
            tag,
            label,
            percentiles,
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = indicatif::HumanCount;
        writeln!(f, "{} msg/s", count(self.msg_per_sec))?;
        writeln!(
            f,
            "{} published, {} acked",
            count(self.published),
            count(self.acked)
        )?;
        writeln!(
            f,
            "{} lost, {} duplicates, {} out of order\n",
            count(self.lost),
            count(self.duplicates),
            count(self.out_of_order)
        )?;
        write!(
            f,
            "{:<20}{:>11}{:>11}{:>11}{:>11}",
            "µs", "p50", "p99", "p99.9", "max"
        )?;
        for Series {
            label,
            percentiles:
                Percentiles {
                    p50,
                    p99,
                    p999,
                    max,
                    ..
                },
            ..
        } in self.series()
        {
            write!(
                f,
                "\n{label:<20}{p50:>11.1}{p99:>11.1}{p999:>11.1}{max:>11.1}"
            )?;
        }
        Ok(())
    }
}
