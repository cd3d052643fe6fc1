//! A deterministic simulator: the real broker on one thread, with a simulated disk, clock and
//! scheduler.
//!
//! A seed decides the topics, the load, the order in which tasks are polled, and every fault. The
//! broker starts and stops several times on the same disk. Each time from a start to a stop or
//! crash is a **run**. Everything that a client sees is checked against what the broker has
//! confirmed before, in that run or an earlier one.
//!
//! Start reading at [`simulation`], which goes through one seed. [`workloads`] has the clients that
//! every seed runs, and [`scenarios`] those that check one feature each. CONTRIBUTING.md says how
//! to run a long batch and how to replay a seed. `cluster` simulates several brokers that
//! replicate each other.

mod batch;
mod client;
mod clock;
#[cfg(feature = "cluster")]
mod cluster;
mod disk;
mod disk_errors;
mod events;
mod executor;
mod history;
mod plan;
mod process;
mod regressions;
mod requeues;
mod restore;
mod scenarios;
mod seeds;
mod shard_executor;
mod simulation;
mod workloads;
mod world;
