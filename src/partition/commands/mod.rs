//! The methods of [`Partition`](super::Partition), by subject. Each passes a command to the
//! components that own the state.

mod compacting;
mod configuring;
mod delivering;
mod measuring;
mod memory;
mod moving;
mod publishing;
mod reading;
mod removing;
mod transacting;
