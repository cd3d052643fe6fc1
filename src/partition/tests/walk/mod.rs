//! Random operations, each done to a partition and to the model, which must then agree.
//!
//! `TOLVA_WALKS=100000` tries more seeds, and `TOLVA_WALK=17` runs one again and prints its steps.

mod consume;
mod dice;
mod inspect;
mod operate;

use std::collections::VecDeque;

use self::dice::Dice;
use super::model::Model;
use super::rig::{GROUP, Rig};
use crate::model::ids::{GroupId, Offset};
use crate::model::receipt::Token;
use crate::partition::{Record, Room};

const SEEDS: u64 = 150;
const STEPS: usize = 300;

/// An operation's name, how often it is picked, and the operation.
type Operation = (&'static str, u32, fn(&mut Walk));

const OPERATIONS: &[Operation] = &[
    ("publish", 20, Walk::publish),
    ("sync", 4, Walk::sync),
    ("wait", 12, Walk::wait),
    ("lease", 18, Walk::lease),
    ("offer", 6, Walk::offer),
    ("claim", 6, Walk::claim),
    ("recall", 1, Walk::recall),
    ("settle", 24, Walk::settle),
    ("finish moves", 3, Walk::finish_moves),
    ("take in a move", 2, Walk::take_in_move),
    ("withdraw", 2, Walk::withdraw),
    ("drop oldest", 2, Walk::drop_oldest),
    ("purge", 1, Walk::purge),
    ("seek", 1, Walk::seek),
    ("change a group", 2, Walk::change_group),
    ("change the topic", 1, Walk::change_topic),
    ("add or remove a group", 1, Walk::add_or_remove_group),
    ("change the allowance", 2, Walk::change_allowance),
    ("checkpoint", 3, Walk::checkpoint),
    ("unload", 3, Walk::unload),
    ("restart", 2, Walk::restart),
    ("crash", 1, Walk::crash),
    ("check stats", 8, Walk::check_stats),
    ("check messages", 1, Walk::check_messages),
    ("check expiry", 1, Walk::check_expiry),
];

struct Walk {
    dice: Dice,
    rig: Rig,
    model: Model,
    /// The model as of the last sync, which is what a crash goes back to.
    synced: Model,
    /// The latest receipts, good or not.
    receipts: VecDeque<(GroupId, Offset, Token)>,
    /// Numbers new groups and moves.
    serial: u64,
}

impl Walk {
    fn new(seed: u64) -> Self {
        let mut dice = Dice::new(seed);
        let (topic, group) = (dice.topic(), dice.group());
        let mut model = Model::default();
        model.topic = topic.clone();
        model.add_group(GROUP, group.clone(), Offset::ZERO);
        let rig = Rig::new(seed, topic, group);
        Self {
            dice,
            rig,
            synced: model.clone(),
            model,
            receipts: VecDeque::new(),
            serial: GROUP.0,
        }
    }

    fn run(&mut self, is_traced: bool) {
        // Each walk leaves out some of the rarer operations, so that their absence lets other
        // states build up.
        let kept = OPERATIONS
            .iter()
            .filter(|(_, weight, _)| *weight > 6 || !self.dice.one_in(3));
        let urn: Vec<_> = kept
            .flat_map(|it| std::iter::repeat_n(it, it.1 as usize))
            .collect();
        for step in 0..STEPS {
            let (name, _, operation) = self.dice.pick(&urn);
            if is_traced {
                println!("step {step} at {:?}: {name}", self.rig.now());
            }
            operation(self);
            for record in self.follow() {
                if is_traced {
                    println!("    {record:?}");
                }
            }
            self.check_offsets();
        }
        self.check_messages();
        self.drain();
        self.check_stats();
    }

    /// Tells the model what the partition did of its own accord.
    fn follow(&mut self) -> Vec<Record> {
        self.follow_recalls();
        let records = self.rig.new_records();
        records
            .iter()
            .for_each(|record| self.model.witness(record, self.rig.now()));
        self.model.release();
        records
    }

    fn follow_recalls(&mut self) {
        for (id, group) in &mut self.model.groups {
            if !group.offers.is_empty() && !self.rig.partition.has_offers(*id) {
                group.recall();
            }
        }
    }

    fn tick(&mut self) {
        self.rig.tick();
        self.model
            .groups
            .values_mut()
            .for_each(|group| group.end_leases(self.rig.now()));
        self.model.release();
        self.follow();
    }

    /// Whether the partition may index every message. Even a narrow room has space for a few
    /// hundred.
    fn has_room(&self) -> bool {
        self.rig.turn.room == Room::Ample
            || (self.rig.turn.room == Room::Narrow && self.model.end.0 < 250)
    }

    fn any_group(&mut self) -> Option<GroupId> {
        self.dice.rng.choice(self.model.groups.keys().copied())
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

/// Names the seed of a walk that panics.
struct Blame(u64);

impl Drop for Blame {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("run this walk again with TOLVA_WALK={}", self.0);
        }
    }
}

#[test]
fn random_operations_keep_the_contract() {
    let number = |name| {
        std::env::var(name)
            .ok()
            .map(|text| text.parse::<u64>().expect("a whole number"))
    };
    let only = number("TOLVA_WALK");
    for seed in only.map_or(0..number("TOLVA_WALKS").unwrap_or(SEEDS), |seed| {
        seed..seed + 1
    }) {
        let _blame = Blame(seed);
        Walk::new(seed).run(only.is_some());
    }
}
