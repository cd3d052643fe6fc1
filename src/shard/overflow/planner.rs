//! Decides which partition of a `dropOldest` topic drops messages. It runs on the topic's home.
//!
//! A partition first drops what it holds beyond an even share, so a busy one does not empty a quiet
//! one. That spares its newest message, which by itself may be more than a share. If the topic is
//! still too full, the partition that has gone longest without a new message is next. So the
//! topic's newest message is the last to go.
//!
//! Invariant: one order is out at a time, so no excess is dropped twice.

use super::excess_over;
use crate::model::config::TopicConfig;
use crate::model::time::Time;
use crate::partition::Excess;
use crate::shard::ingress::capacity::Load;

/// What a partition reports whenever any of it changes, and after each order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct LoadReport {
    pub partition: u32,
    pub load: Load,
    pub last_arrival: Time,
    /// The reach of an order that it could not carry out in full, with nothing changed since.
    pub exhausted: Option<DropScope>,
    pub answers_order: bool,
}

/// Which of a partition's messages an order may drop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DropScope {
    AllButNewest,
    All,
}

#[derive(Clone, Copy)]
pub struct DropOrder {
    pub excess: Excess,
    /// What the partition had reported. Whatever it has lost since counts towards the excess.
    pub load: Load,
    pub reach: DropScope,
}

#[derive(Default)]
pub struct Planner {
    standings: Vec<LoadReport>,
    total: Load,
    is_order_out: bool,
}

impl Planner {
    /// Returns the next order, if one is needed, and the partition that it is for.
    pub fn receive(
        &mut self,
        standing: LoadReport,
        config: &TopicConfig,
    ) -> Option<(u32, DropOrder)> {
        self.standings
            .resize_with(config.partitions as usize, LoadReport::default);
        let old = std::mem::replace(&mut self.standings[standing.partition as usize], standing);
        self.total += standing.load;
        self.total.messages -= old.load.messages;
        self.total.bytes -= old.load.bytes;
        self.is_order_out &= !standing.answers_order;
        let excess = excess_over(config, self.total, 1);
        if self.is_order_out || excess == Excess::default() {
            return None;
        }
        let order = self
            .beyond_share(excess, config)
            .or_else(|| self.longest_quiet(excess))?;
        self.is_order_out = true;
        Some(order)
    }

    fn beyond_share(&self, excess: Excess, config: &TopicConfig) -> Option<(u32, DropOrder)> {
        let able = self.able(DropScope::AllButNewest);
        let orders = able.filter(|it| it.load.messages > 1).map(|standing| {
            let beyond = excess_over(config, standing.load, config.partitions.into());
            let excess = Excess {
                messages: excess.messages.min(beyond.messages),
                bytes: excess.bytes.min(beyond.bytes),
            };
            standing.order(excess, DropScope::AllButNewest)
        });
        orders
            .filter(|(_, order)| order.excess != Excess::default())
            .max_by_key(|(_, order)| (order.load.messages, order.load.bytes))
    }

    fn longest_quiet(&self, excess: Excess) -> Option<(u32, DropOrder)> {
        let standing = self.able(DropScope::All).min_by_key(|it| it.last_arrival)?;
        Some(standing.order(excess, DropScope::All))
    }

    fn able(&self, reach: DropScope) -> impl Iterator<Item = &LoadReport> {
        self.standings
            .iter()
            .filter(move |it| it.load.messages > 0 && it.exhausted < Some(reach))
    }
}

impl LoadReport {
    fn order(&self, excess: Excess, reach: DropScope) -> (u32, DropOrder) {
        let order = DropOrder {
            excess,
            load: self.load,
            reach,
        };
        (self.partition, order)
    }
}

impl DropOrder {
    /// The rest of the order, counted from the `load` that the partition has now. Messages that
    /// have arrived since its report would otherwise hide as many that it drops.
    pub fn starting_from(self, load: Load) -> Self {
        Self {
            excess: self.remaining(load),
            load,
            ..self
        }
    }

    /// What is left to drop for a partition that now holds `load`.
    pub fn remaining(&self, load: Load) -> Excess {
        let left =
            |excess: u64, before: u64, now: u64| excess.saturating_sub(before.saturating_sub(now));
        Excess {
            messages: left(self.excess.messages, self.load.messages, load.messages),
            bytes: left(self.excess.bytes, self.load.bytes, load.bytes),
        }
    }
}
