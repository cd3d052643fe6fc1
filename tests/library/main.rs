//! The embedded library through its public API, on real brokers.
//!
//! Tests wait on conditions. Where one looks at the clock, it checks only that something did not
//! happen early, which no slow machine can break.

mod asynchronous;
mod backup;
mod blocking_publish;
mod capacity;
mod catalog_memory;
mod compaction;
mod dead_letter_exchanges;
mod dead_letters;
mod durability;
mod exchanges;
mod fencing;
mod flow_limits;
mod idle_groups;
mod leases;
mod log;
mod memory_budget;
mod messages;
mod operating;
mod ordering;
#[cfg(feature = "schemas")]
mod schemas;
mod stats;
mod streams;
mod support;
mod topics;
mod transactional_producers;
mod transactions;
mod worker;
