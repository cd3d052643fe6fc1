//! The tests that run the simulator on a batch of seeds.

use std::ops::Range;
use std::panic::catch_unwind;

use super::events::EventCounts;
use super::simulation;

/// The quick batch stops at the first seed from this one on by which every required event has
/// happened. No seed is pinned for a rare event, since any change to the engine reorders them.
const MIN_QUICK_SEEDS: u64 = 32;
const MAX_QUICK_SEEDS: u64 = 160;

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
fn every_guarantee_holds_through_every_fault() {
    let mut total = EventCounts::default();
    let is_quick = chosen_seeds().is_none();
    let seeds = chosen_seeds().unwrap_or(0..MAX_QUICK_SEEDS);
    let is_replay = seeds.end - seeds.start == 1;
    for seed in seeds {
        if is_quick && seed >= MIN_QUICK_SEEDS && total.missing().is_empty() {
            break;
        }
        let Ok(events) = catch_unwind(|| simulation::simulate(seed, is_replay)) else {
            panic!("seed {seed} failed; replay it with `TOLVA_SEEDS={seed} cargo test --lib sim`");
        };
        total.add(&events);
    }
    println!("{total:#?}");
    assert!(
        !is_quick || total.missing().is_empty(),
        "these never happened in the quick batch: {:?}",
        total.missing()
    );
}

#[test]
fn seed_replays_exactly() {
    assert_eq!(
        simulation::simulate(7, false),
        simulation::simulate(7, false)
    );
}
