//! The results as Markdown: a table for each class and job, with Tolva's ratio to the best peer in
//! it.

use indicatif::HumanCount;

use crate::contender::{Broker, Class};
use crate::job::{Job, Measured};

/// The results that are comparable: those of one class on one job.
pub fn comparable(results: &[Measured], class: Class, job: Job) -> Vec<&Measured> {
    results
        .iter()
        .filter(|it| it.contender.class == class && it.job == job)
        .collect()
}

pub fn print(results: &[Measured], classes: &[Class], jobs: &[Job]) {
    for &class in classes {
        for &job in jobs.iter().filter(|job| job.runs_in(class)) {
            println!("\n### {}: {}\n", class.title(), job.title());
            match job {
                Job::Paced { .. } => print_latencies(&comparable(results, class, job)),
                _ => print_rates(&comparable(results, class, job)),
            }
        }
    }
}

fn print_rates(comparable: &[&Measured]) {
    println!(
        "| Broker | msg/s | Broker CPU µs/msg | msg/s over the best peer's |\n|---|--:|--:|--:|"
    );
    for row in comparable {
        let name = row.contender.name();
        let rate = HumanCount(row.report.msg_per_sec);
        let cpu_us = row.cpu_us_per_message;
        let ratio = ratio(row, comparable, |it| it.report.msg_per_sec as f64, f64::max);
        println!("| {name} | {rate} | {cpu_us:.2} | {ratio} |");
    }
}

fn print_latencies(comparable: &[&Measured]) {
    println!("From publish to receive.\n");
    println!(
        "| Broker | p50 µs | p99 µs | p99.9 µs | Broker CPU µs/msg | p50 over the best peer's |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    for row in comparable {
        let name = row.contender.name();
        let us = &row.report.end_to_end_us;
        let cpu_us = row.cpu_us_per_message;
        let ratio = ratio(row, comparable, |it| it.report.end_to_end_us.p50, f64::min);
        println!(
            "| {name} | {:.0} | {:.0} | {:.0} | {cpu_us:.0} | {ratio} |",
            us.p50, us.p99, us.p999
        );
    }
}

/// Empty in a peer's row, and where no peer ran.
fn ratio(
    row: &Measured,
    comparable: &[&Measured],
    figure: fn(&Measured) -> f64,
    better: fn(f64, f64) -> f64,
) -> String {
    let best = comparable
        .iter()
        .filter(|it| it.contender.broker != Broker::Tolva)
        .map(|it| figure(it))
        .reduce(better);
    match best {
        Some(best) if row.contender.broker == Broker::Tolva => {
            format!("{:.2}x", figure(row) / best)
        }
        _ => String::new(),
    }
}
