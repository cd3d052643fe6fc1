//! The README's chart: a panel of bars for each class and size, each panel to its own scale.
//!
//! It has no background, and its colours are mid tones that read on a light page and on a dark one.

use std::fmt::{self, Write};

use indicatif::HumanCount;

use crate::contender::{Broker, Class};
use crate::job::{Job, Measured};
use crate::tables::comparable;

const NAMES_WIDTH: usize = 200;
const PANEL_WIDTH: usize = 230;
const LONGEST_BAR: f64 = 140.0;
const ROW: usize = 24;
const INK: &str = "#768390";
const ACCENT: &str = "#d9651f";

pub fn draw(
    results: &[Measured],
    classes: &[Class],
    jobs: &[Job],
    caption: &str,
) -> Result<String, fmt::Error> {
    let jobs = Vec::from_iter(jobs.iter().filter(|job| job.is_charted()));
    let mut body = String::new();
    let mut y = ROW;
    writeln!(
        body,
        r#"<text y="{y}" font-size="16" font-weight="bold">Messages a second, confirmed and acked</text>"#
    )?;
    for &class in classes {
        y += ROW * 3 / 2;
        writeln!(
            body,
            r#"<text y="{y}" font-weight="bold">{}</text>"#,
            class.title()
        )?;
        let mut rows = 0;
        for (column, &&job) in jobs.iter().enumerate() {
            let comparable = comparable(results, class, job);
            let x = NAMES_WIDTH + column * PANEL_WIDTH;
            writeln!(
                body,
                r#"<text x="{x}" y="{y}" font-weight="bold">{}</text>"#,
                job.title()
            )?;
            draw_panel(&mut body, &comparable, x, y)?;
            rows = comparable.len();
        }
        y += rows * ROW;
    }
    y += ROW * 3 / 2;
    let width = NAMES_WIDTH + jobs.len().max(2) * PANEL_WIDTH;
    let height = y + ROW / 2;
    Ok(format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}">
<g font-family="sans-serif" font-size="13" fill="{INK}">
{body}<text y="{y}" font-size="12">{caption}</text>
</g>
</svg>
"#
    ))
}

fn draw_panel(svg: &mut String, comparable: &[&Measured], x: usize, top: usize) -> fmt::Result {
    let fastest = comparable
        .iter()
        .map(|row| row.report.msg_per_sec)
        .fold(1, u64::max);
    for (
        index,
        Measured {
            contender, report, ..
        },
    ) in comparable.iter().enumerate()
    {
        let y = top + (index + 1) * ROW;
        let rate = report.msg_per_sec;
        let length = (LONGEST_BAR * rate as f64 / fastest as f64).max(1.0);
        writeln!(
            svg,
            r#"<g fill="{}">"#,
            if contender.broker == Broker::Tolva {
                ACCENT
            } else {
                INK
            }
        )?;
        if x == NAMES_WIDTH {
            writeln!(svg, r#"<text y="{y}">{}</text>"#, contender.name())?;
        }
        writeln!(
            svg,
            r#"<rect x="{x}" y="{}" width="{length:.1}" height="16" rx="2"/>"#,
            y - 13
        )?;
        writeln!(
            svg,
            r#"<text x="{:.1}" y="{y}">{}</text></g>"#,
            x as f64 + length + 6.0,
            HumanCount(rate)
        )?;
    }
    Ok(())
}
