//! The tests that run the simulator on a batch of seeds.

use std::io::Write;
use std::ops::Range;
use std::panic::catch_unwind;

use super::events::EventCounts;
use super::seeds::{seeds_from_env, shards_from_env};
use super::simulation::{Options, simulate};

/// The quick batch starts at seed 0, and goes on past the minimum only until every required event
/// has happened. No seed is pinned for a rare event, since any change to the engine moves them all.
const MIN_QUICK_SEEDS: u64 = 24;
const MAX_QUICK_SEEDS: u64 = 200;
/// A chosen batch of this many seeds must cover every required event too.
const LONG_BATCH_SEEDS: u64 = 1000;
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
        total.add(&try_seed(options).unwrap_or_else(|failure| panic!("{failure}")));
    }
    println!("{total}");
    total.assert_complete(shards);
}

fn run_chosen_batch(seeds: Range<u64>, shards: Option<usize>) {
    print_uncaptured(&format!("simulating seeds {seeds:?}"));
    let count = seeds.end - seeds.start;
    let mut total = EventCounts::default();
    let mut failures = Vec::new();
    for seed in seeds {
        let options = Options {
            seed,
            shards,
            is_logging: count == 1,
        };
        match try_seed(options) {
            Ok(events) => total.add(&events),
            Err(failure) => {
                print_uncaptured(&failure);
                failures.push(seed);
            }
        }
        if failures.len() == MAX_FAILURES {
            break;
        }
    }
    println!("{total}");
    assert!(failures.is_empty(), "these seeds failed: {failures:?}");
    if count >= LONG_BATCH_SEEDS {
        total.assert_complete(shards);
    }
}

/// Unlike `eprintln!`, this is not held back by the test harness, so it is seen even if the batch
/// is killed.
fn print_uncaptured(line: &str) {
    writeln!(std::io::stderr(), "{line}").ok();
}

/// If the seed fails, the error says how to replay it.
fn try_seed(options: Options) -> Result<EventCounts, String> {
    catch_unwind(|| simulate(options)).map_err(|_| {
        let seed = options.seed;
        let shards = options.shards.map(|it| format!("TOLVA_SHARDS={it} "));
        format!(
            "seed {seed} failed; replay it with \
             `{}TOLVA_SEEDS={seed} cargo test --lib sim::batch::every -- --nocapture`",
            shards.unwrap_or_default()
        )
    })
}
