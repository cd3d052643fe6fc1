//! The tests that run the simulator on a batch of seeds.

use std::io::Write;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::events::EventCounts;
use super::seeds::{seeds_from_env, shards_from_env};
use super::simulation::{Options, simulate};

/// The quick batch starts at seed 0, and goes on past the minimum only until every required event
/// has happened. No seed is pinned for a rare event, since any change to the engine moves them all.
const MIN_QUICK_SEEDS: u64 = 24;
const MAX_QUICK_SEEDS: u64 = 200;
/// A chosen batch of this many seeds must cover every required event too.
pub const LONG_BATCH_SEEDS: u64 = 1000;
/// A chosen batch goes on after a failure, until this many seeds have failed.
const MAX_FAILURES: usize = 10;

#[test]
fn every_guarantee_holds_through_every_fault() {
    let shards = shards_from_env();
    match seeds_from_env() {
        Some(seeds) => run_chosen_batch(seeds, shards),
        None => run_quick_batch(shards),
    }
}

#[test]
fn seed_replays_exactly() {
    for shards in [None, Some(16)] {
        let options = Options {
            seed: 7,
            shards,
            is_logging: false,
        };
        assert_eq!(simulate(options), simulate(options));
    }
}

fn run_quick_batch(shards: Option<usize>) {
    let mut total = EventCounts::default();
    for seed in 0..MAX_QUICK_SEEDS {
        if seed >= MIN_QUICK_SEEDS && total.missing(shards).is_empty() {
            break;
        }
        let options = Options {
            seed,
            shards,
            is_logging: false,
        };
        let outcome = catch_unwind(|| simulate(options));
        total.add(&outcome.unwrap_or_else(|_| panic!("{}", failure(seed, replay(seed, shards)))));
    }
    println!("{total}");
    total.assert_complete(shards);
}

fn run_chosen_batch(seeds: Range<u64>, shards: Option<usize>) {
    let count = seeds.end - seeds.start;
    let simulate = |seed| {
        simulate(Options {
            seed,
            shards,
            is_logging: count == 1,
        })
    };
    let total = run_seeds(seeds, simulate, |seed| replay(seed, shards));
    if count >= LONG_BATCH_SEEDS {
        total.assert_complete(shards);
    }
}

fn replay(seed: u64, shards: Option<usize>) -> String {
    let shards = shards.map(|it| format!("TOLVA_SHARDS={it} "));
    let shards = shards.unwrap_or_default();
    format!("{shards}TOLVA_SEEDS={seed} cargo test --lib sim::batch::every")
}

fn failure(seed: u64, replay: String) -> String {
    format!("seed {seed} failed; replay it with `{replay} -- --nocapture`")
}

/// `replay` gives the command that runs one seed again.
pub fn run_seeds(
    seeds: Range<u64>,
    simulate: impl Fn(u64) -> EventCounts,
    replay: impl Fn(u64) -> String,
) -> EventCounts {
    print_uncaptured(&format!("simulating seeds {seeds:?}"));
    let mut total = EventCounts::default();
    let mut failures = Vec::new();
    for seed in seeds {
        match catch_unwind(AssertUnwindSafe(|| simulate(seed))) {
            Ok(events) => total.add(&events),
            Err(_) => {
                print_uncaptured(&failure(seed, replay(seed)));
                failures.push(seed);
            }
        }
        if failures.len() == MAX_FAILURES {
            break;
        }
    }
    println!("{total}");
    assert!(failures.is_empty(), "these seeds failed: {failures:?}");
    total
}

/// Unlike `eprintln!`, this is not held back by the test harness, so it is seen even if the batch
/// is killed.
fn print_uncaptured(line: &str) {
    writeln!(std::io::stderr(), "{line}").ok();
}
