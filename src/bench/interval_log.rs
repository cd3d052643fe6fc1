//! A report's latencies in HdrHistogram's interval log format, which that project's tools read,
//! merge and plot.

use std::time::Duration;

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use super::report::{Report, Series};

/// By the format's custom, values are in nanoseconds and the column of maxima is in milliseconds.
const NS_PER_MS: f64 = 1e6;

/// One tagged interval for each latency, which spans the measured time.
pub fn interval_log(report: &Report) -> Vec<u8> {
    let mut log = Vec::new();
    let mut serializer = V2DeflateSerializer::new();
    let mut writer = IntervalLogWriterBuilder::new()
        .add_comment("Latencies from tolva bench, in nanoseconds")
        .with_start_time(report.measured_from)
        .with_base_time(report.measured_from)
        .with_max_value_divisor(NS_PER_MS)
        .begin_log_with(&mut log, &mut serializer)
        .expect("a vector takes any write");
    for Series {
        tag, percentiles, ..
    } in report.series()
    {
        writer
            .write_histogram(
                &percentiles.nanoseconds,
                Duration::ZERO,
                report.duration,
                Tag::new(tag),
            )
            .expect("no count is too large to encode");
    }
    log
}
