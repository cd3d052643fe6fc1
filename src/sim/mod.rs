//! A deterministic simulator: the real broker on one thread, with a made-up disk, clock and
//! scheduler.
//!
//! A seed decides the topics, the load, the order in which tasks run, and every fault. The broker
//! lives and dies several times, and each thing that a client sees is checked against what clients
//! were promised before.
//!
//! `TOLVA_SEEDS=0..10000 cargo test --release --lib sim` runs a long batch, and `TOLVA_SEEDS=42`
//! replays one seed.

mod backups;
mod clients;
mod delays;
mod disk;
mod executor;
mod history;
mod lives;
mod plan;
mod transactions;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;

/// How often each fault, and each hard moment for one, came up.
type Tally = BTreeMap<&'static str, u64>;

/// The quick batch goes on past the fewest only until it has met every event, since any change
/// reshuffles the rare ones.
const FEWEST_QUICK_SEEDS: u64 = 32;
const MOST_QUICK_SEEDS: u64 = 160;

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("TOLVA_SEEDS").ok()?;
    let number = |text: &str| {
        text.parse::<u64>()
            .expect("TOLVA_SEEDS is a seed, or a range such as 0..10000")
    };
    Some(text.split_once("..").map_or_else(
        || number(&text)..number(&text) + 1,
        |(from, to)| number(from)..number(to),
    ))
}

#[test]
fn every_promise_holds_through_every_fault() {
    let mut total = Tally::new();
    let missed = |total: &Tally| {
        Vec::from_iter(
            lives::EVENTS
                .iter()
                .filter(|event| !total.contains_key(*event)),
        )
    };
    let is_quick = chosen_seeds().is_none();
    let seeds = chosen_seeds().unwrap_or(0..MOST_QUICK_SEEDS);
    for seed in seeds.clone() {
        if is_quick && seed >= FEWEST_QUICK_SEEDS && missed(&total).is_empty() {
            break;
        }
        let Ok(tally) = catch_unwind(|| lives::run(seed, seeds.end - seeds.start == 1)) else {
            panic!("seed {seed} failed; replay it with `TOLVA_SEEDS={seed} cargo test --lib sim`");
        };
        tally
            .into_iter()
            .for_each(|(event, count)| *total.entry(event).or_default() += count);
    }
    println!("{total:#?}");
    assert!(
        !is_quick || missed(&total).is_empty(),
        "the quick batch never met {:?}",
        missed(&total)
    );
}

#[test]
fn seed_replays_exactly() {
    assert_eq!(lives::run(7, false), lives::run(7, false));
}
