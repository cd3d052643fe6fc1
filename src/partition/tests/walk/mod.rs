//! Random operations, each done to a partition and to the model, which must then agree.
//!
//! A walk that fails is shrunk to a few steps, which are printed. `TOLVA_WALKS=100000` tries more
//! walks.

mod consume;
mod generator;
mod inspect;
mod operate;

use std::collections::VecDeque;
use std::fmt;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use self::generator::Generator;
use super::model::Model;
use super::rig::{GROUP, Rig};
use crate::model::ids::{GroupId, Offset};
use crate::model::property;
use crate::model::receipt::Token;
use crate::partition::Room;

const WALKS: u32 = 150;
const MAX_STEPS: usize = 650;
/// A walk may leave out the operations whose weight is no more than this.
const RARE_WEIGHT: u32 = 6;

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
    ("let groups sleep", 10, Walk::let_groups_sleep),
    ("finish moves", 3, Walk::finish_moves),
    ("take in a move", 2, Walk::receive_move),
    ("withdraw", 2, Walk::withdraw),
    ("drop oldest", 2, Walk::drop_oldest),
    ("purge", 1, Walk::purge),
    ("seek", 1, Walk::seek),
    ("change a group", 2, Walk::change_group),
    ("change the topic", 1, Walk::change_topic),
    ("add or remove a group", 2, Walk::add_or_remove_group),
    ("change the allowance", 2, Walk::change_budget),
    ("checkpoint", 3, Walk::checkpoint),
    ("lose the extents", 1, |walk| walk.rig.lose_extents()),
    ("unload", 3, Walk::unload),
    ("restart", 2, Walk::restart),
    ("crash", 1, Walk::crash),
    ("check stats", 8, Walk::check_stats),
    ("check messages", 1, Walk::check_messages),
    ("check expiry", 1, Walk::check_expiry),
];

#[derive(Clone)]
struct Step {
    /// An index into [`OPERATIONS`].
    operation: usize,
    /// Seeds the operation's arguments. Each step has its own, so that shrinking can remove the
    /// steps before it without changing them.
    seed: u64,
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (seed {})", OPERATIONS[self.operation].0, self.seed)
    }
}

/// Each walk leaves out some of the rare operations, so that the states which they would undo can
/// build up.
fn any_steps() -> impl Strategy<Value = Vec<Step>> {
    let weight_of = |operation: usize| OPERATIONS[operation].1;
    let weighted = (0..OPERATIONS.len()).flat_map(|it| vec![it; weight_of(it) as usize]);
    let step = (select(Vec::from_iter(weighted)), any::<u64>())
        .prop_map(|(operation, seed)| Step { operation, seed })
        .no_shrink();
    let is_kept = vec(proptest::bool::weighted(2.0 / 3.0), OPERATIONS.len());
    (is_kept, vec(step, 0..MAX_STEPS)).prop_map(move |(is_kept, mut steps)| {
        steps.retain(|step| weight_of(step.operation) > RARE_WEIGHT || is_kept[step.operation]);
        steps
    })
}

struct Walk {
    generator: Generator,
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
        let mut generator = Generator::new(seed);
        let topic = generator.topic();
        let group = generator.group();
        let mut model = Model::default();
        model.topic = topic.clone();
        model.add_group(GROUP, group.clone(), Offset::ZERO);
        let mut rig = Rig::new(seed, topic, group);
        if !generator.one_in(4) {
            rig.use_tiny_extents();
        }
        Self {
            generator,
            rig,
            synced: model.clone(),
            model,
            receipts: VecDeque::new(),
            serial: GROUP.0,
        }
    }

    fn run(&mut self, steps: &[Step]) {
        for step in steps {
            let (_, _, operation) = OPERATIONS[step.operation];
            self.generator.rng.seed(step.seed);
            operation(self);
            self.observe_records();
            self.check_offsets();
        }
        self.check_messages();
        self.drain();
        self.check_stats();
    }

    /// Updates the model with the recalls and expiries that the partition decided on.
    fn observe_records(&mut self) {
        self.observe_recalls();
        for record in self.rig.new_records() {
            self.model.observe(&record, self.rig.now());
        }
        self.model.release();
    }

    fn observe_recalls(&mut self) {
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
        self.observe_records();
    }

    /// Whether the partition may index every message. Even `Room::Narrow` allows a few hundred.
    fn has_room(&self) -> bool {
        self.rig.turn.room == Room::Ample
            || (self.rig.turn.room == Room::Narrow && self.model.end.0 < 250)
    }

    fn any_group(&mut self) -> Option<GroupId> {
        self.generator.rng.choice(self.model.groups.keys().copied())
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

#[test]
fn random_operations_keep_the_contract() {
    let walks = std::env::var("TOLVA_WALKS");
    let walks = walks.map_or(WALKS, |text| text.parse().expect("a whole number"));
    let cases = (any::<u64>().no_shrink(), any_steps());
    property::check(walks, cases, |(seed, steps)| Walk::new(seed).run(&steps));
}
