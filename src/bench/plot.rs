//! A report's latencies by percentile, as SVG.
//!
//! Both axes are logarithmic. Each step to the right adds a nine to the percentile, and each step
//! up multiplies the latency by ten.

use std::fmt::{self, Write};
use std::time::Duration;

use hdrhistogram::Histogram;
use indicatif::HumanCount;

use super::report::{Report, Series};

const LEFT: f64 = 70.0;
const RIGHT: f64 = 620.0;
const TOP: f64 = 50.0;
const BOTTOM: f64 = 390.0;
const POINTS_PER_NINE: u32 = 40;

/// The colour and dashes of each series. The last often lies on the one before, which shows through
/// its gaps.
const STROKES: [(&str, &str); 5] = [
    ("#56b4e9", "none"),
    ("#0072b2", "none"),
    ("#009e73", "none"),
    ("#e69f00", "none"),
    ("#222222", "3 5"),
];

/// A whole SVG document.
pub fn percentile_plot(report: &Report) -> String {
    let mut svg = String::new();
    draw(&mut svg, report).expect("a string takes any write");
    svg
}

fn draw(svg: &mut String, report: &Report) -> fmt::Result {
    let series = report.series();
    let axes = Axes::around(
        &series
            .each_ref()
            .map(|series| &series.percentiles.nanoseconds),
    );
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 430" font-family="sans-serif" font-size="13">
<rect width="800" height="430" fill="white"/>
<text x="{LEFT}" y="30" font-size="16" font-weight="bold">Latency by percentile, at {} msg/s</text>"#,
        HumanCount(report.msg_per_sec)
    )?;
    axes.draw(svg)?;
    for (
        row,
        (
            Series {
                label, percentiles, ..
            },
            (colour, dashes),
        ),
    ) in series.iter().zip(STROKES).enumerate()
    {
        let stroke = format!(
            r#"fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}""#
        );
        let x = RIGHT + 16.0;
        let y = TOP + 10.0 + 22.0 * row as f64;
        writeln!(
            svg,
            r#"<polyline points="{}" {stroke}/>"#,
            axes.curve(&percentiles.nanoseconds)
        )?;
        writeln!(
            svg,
            r#"<path d="M{x} {y}h22" {stroke}/><text x="{x}" y="{y}" dx="28" dy="4">{label}</text>"#
        )?;
    }
    writeln!(svg, "</svg>")
}

struct Axes {
    nines: u32,
    /// The powers of ten, of nanoseconds, at the bottom and the top.
    lowest: u32,
    highest: u32,
}

impl Axes {
    fn around(histograms: &[&Histogram<u64>]) -> Self {
        let power = |value: Option<u64>| value.and_then(u64::checked_ilog10).unwrap_or(0);
        Self {
            nines: power(histograms.iter().map(|it| it.len()).max()) + 1,
            lowest: power(histograms.iter().map(|it| it.min()).min()),
            highest: power(histograms.iter().map(|it| it.max()).max()) + 1,
        }
    }

    fn x(&self, nines: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * nines / f64::from(self.nines)
    }

    fn y(&self, nanoseconds: u64) -> f64 {
        let decades = (nanoseconds.max(1) as f64).log10() - f64::from(self.lowest);
        BOTTOM - (BOTTOM - TOP) * decades / f64::from(self.highest - self.lowest)
    }

    fn draw(&self, svg: &mut String) -> fmt::Result {
        for nines in 0..=self.nines {
            let x = self.x(nines.into());
            let decimals = nines.saturating_sub(2) as usize;
            let percent = 100.0 * quantile(nines.into());
            writeln!(
                svg,
                r#"<path d="M{x:.1} {TOP}V{BOTTOM}" stroke="gainsboro"/>"#
            )?;
            writeln!(
                svg,
                r#"<text x="{x:.1}" y="{BOTTOM}" dy="20" text-anchor="middle">{percent:.decimals$}%</text>"#
            )?;
        }
        for nanoseconds in (self.lowest..=self.highest).map(|power| 10_u64.pow(power)) {
            let y = self.y(nanoseconds);
            let time = Duration::from_nanos(nanoseconds);
            writeln!(
                svg,
                r#"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="gainsboro"/>"#
            )?;
            writeln!(
                svg,
                r#"<text x="{LEFT}" y="{y:.1}" dx="-8" dy="4" text-anchor="end">{time:?}</text>"#
            )?;
        }
        Ok(())
    }

    /// It ends at the maximum, since the samples say nothing of rarer events.
    fn curve(&self, histogram: &Histogram<u64>) -> String {
        let mut points = Vec::new();
        for nines in (0..=self.nines * POINTS_PER_NINE)
            .map(|step| f64::from(step) / f64::from(POINTS_PER_NINE))
        {
            points.push(format!(
                "{:.1},{:.1}",
                self.x(nines),
                self.y(histogram.value_at_quantile(quantile(nines)))
            ));
            if 10_f64.powf(nines) > histogram.len() as f64 {
                break;
            }
        }
        points.join(" ")
    }
}

fn quantile(nines: f64) -> f64 {
    1.0 - 0.1_f64.powf(nines)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn curve_rises_at_the_percentile_where_the_slow_samples_begin() {
        let mut histogram = Histogram::new(3).unwrap();
        histogram.record_n(100, 995).unwrap();
        histogram.record_n(1000, 5).unwrap();
        let axes = Axes::around(&[&histogram]);
        assert_eq!((axes.nines, axes.lowest, axes.highest), (4, 2, 4));
        let curve = axes.curve(&histogram);
        let at_p99 = format!("{:.1},390.0", axes.x(2.0));
        let at_p999 = format!("{:.1},220.0", axes.x(3.0));
        assert!(
            curve.contains(&at_p99) && curve.contains(&at_p999) && curve.ends_with(",220.0"),
            "{curve}"
        );
    }

    #[test]
    fn run_with_no_samples_has_a_point_at_the_origin() {
        let empty = Histogram::new(3).unwrap();
        assert_eq!(Axes::around(&[&empty]).curve(&empty), "70.0,390.0");
    }
}
