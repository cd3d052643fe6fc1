//! How a command is kept short: the budget that it runs under, and the reasons for which it stops
//! before it has finished.

use crate::model::ids::Offset;
use crate::model::time::Time;

/// The cost of looking at a message that is far from the previous one, and so not in the CPU cache.
pub(super) const JUMP_FUEL: u32 = 8;

/// Why a command could not finish. The shard removes the cause, and runs the same command again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// It needs this message, which is only on disk.
    OnDisk(Offset),
    /// It touches a message that is on offer, so offers must be recalled first.
    Offered,
    /// It used all the fuel of its turn.
    OutOfFuel,
    /// It waits for a later change to the partition, such as a new message.
    AwaitingChange,
}

/// What the memory budget lets a partition index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    /// Everything.
    Ample,
    /// Delays, priorities and tenants, but few more messages that are blocked behind their keys.
    Narrow,
    /// Only the few hundred messages of each kind that every group has a reserve for.
    None,
}

/// The time and the budget for one bounded piece of work.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    pub now: Time,
    /// How many more messages may be looked at.
    pub fuel: u32,
    pub room: Room,
    /// Whether a consumer is waiting. Only then does a search go far past blocked keys.
    pub is_awaited: bool,
    /// Set by work that stopped at a message which there was no room to index.
    pub ran_out_of_room: bool,
}

impl Turn {
    /// A turn that no consumer waits for.
    pub(super) fn background(now: Time, fuel: u32, room: Room) -> Self {
        Self {
            now,
            fuel,
            room,
            is_awaited: false,
            ran_out_of_room: false,
        }
    }

    #[inline]
    pub(super) fn spend(&mut self) -> Result<(), Stall> {
        self.fuel = self.fuel.checked_sub(1).ok_or(Stall::OutOfFuel)?;
        Ok(())
    }

    /// Any fuel at all is enough for one jump, so that every turn makes progress.
    #[inline]
    pub(super) fn spend_on_jump(&mut self) -> Result<(), Stall> {
        self.spend()?;
        self.fuel = self.fuel.saturating_sub(JUMP_FUEL - 1);
        Ok(())
    }
}
