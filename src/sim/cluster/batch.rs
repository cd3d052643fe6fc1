//! The tests that simulate a cluster on a batch of seeds. `TOLVA_NODES` sets its size.

use super::network::CAPTURE;
use super::simulation::{CAUGHT_UP_LATE, Options, simulate};
use crate::sim::batch::{LONG_BATCH_SEEDS, run_seeds};
use crate::sim::seeds::{count_from_env, seeds_from_env};

const QUICK_SEEDS: u64 = 6;

/// What a long batch on three or more nodes must cover.
const REQUIRED: &[&str] = &[
    "a bridged partition",
    "a clock that is set on one machine",
    "a crash of every node",
    "a failed sync",
    "a flapping partition",
    "a full disk",
    "a full partition",
    "a hung disk",
    "a killed primary",
    "a node stopped by a flipped bit",
    "a node stopped by a lost file",
    "a node stopped by a lost segment",
    "a node stopped by an outdated directory",
    "a one-way partition",
    "a pause",
    "a planned handover",
    "a refused message",
    "a refused proposal",
    "a removed node",
    "a resent message",
    "a slow disk",
    "a torn write",
    "a wiped disk",
    "delayed and repeated messages",
    "the end of an epoch",
    "two nodes that both serve",
];

#[test]
fn every_guarantee_holds_through_every_fault() {
    let chosen = seeds_from_env();
    let seeds = chosen.clone().unwrap_or(0..QUICK_SEEDS);
    let count = seeds.end - seeds.start;
    let nodes = count_from_env("TOLVA_NODES");
    let nodes_for = |seed: u64| match chosen {
        Some(_) => nodes.unwrap_or(3),
        None => nodes.unwrap_or([3, 3, 3, 1, 3, 5][seed as usize % 6]),
    };
    let events = run_seeds(
        seeds,
        |seed| {
            simulate(Options {
                seed,
                nodes: nodes_for(seed),
                is_logging: count == 1,
            })
        },
        |seed| {
            let nodes = nodes_for(seed);
            format!(
                "TOLVA_NODES={nodes} TOLVA_SEEDS={seed} cargo test --lib sim::cluster::batch::every"
            )
        },
    );
    if count >= LONG_BATCH_SEEDS && nodes_for(0) >= 3 {
        events.assert_has(REQUIRED);
        assert!(events.count(CAUGHT_UP_LATE) <= count / 20);
    }
}

#[test]
fn seed_replays_exactly() {
    let options = Options {
        seed: 7,
        nodes: 3,
        is_logging: false,
    };
    assert_eq!(simulate(options), simulate(options));
}

/// It keeps one small frame for each tag and each order of size. The tag follows a call's number.
#[test]
#[ignore = "it writes the seeds of the fuzz target `peer`"]
fn write_seeds() {
    CAPTURE.set(Some(Vec::new()));
    for seed in 0..4 {
        simulate(Options {
            seed,
            nodes: 3,
            is_logging: false,
        });
    }
    let mut frames = CAPTURE.take().unwrap();
    frames.retain(|frame| (2..400).contains(&frame.len()) && frame[0] < 0x80);
    frames.sort_by_key(Vec::len);
    let kind = |frame: &[u8]| format!("{}-{}", frame[1], frame.len().ilog2());
    let kinds = std::collections::BTreeMap::from_iter(frames.iter().map(|it| (kind(it), it)));
    let directory = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds/peer");
    std::fs::remove_dir_all(&directory).ok();
    std::fs::create_dir(&directory).unwrap();
    for (kind, frame) in kinds {
        std::fs::write(directory.join(kind), frame).unwrap();
    }
}
