//! Prints the nodes' own logs while a single seed is replayed. With `TOLVA_RAFT_LOG` set, it prints
//! openraft's too.

use std::fmt::{Debug, Write};
use std::sync::Arc;

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::DefaultGuard;
use tracing::{Event, Level, Metadata, Subscriber};

use crate::runtime::Clock;
use crate::sim::clock::SimClock;
use crate::sim::executor::Sim;
use crate::sim::shard_executor::running_process;

struct Printer {
    clock: Arc<SimClock>,
    has_raft: bool,
}

pub fn start(sim: &Sim) -> DefaultGuard {
    tracing::subscriber::set_default(Printer {
        clock: sim.clock().clone(),
        has_raft: std::env::var_os("TOLVA_RAFT_LOG").is_some(),
    })
}

impl Subscriber for Printer {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let is_of_raft = self.has_raft && *metadata.level() <= Level::INFO;
        metadata.is_event() && (metadata.target().starts_with("tolva") || is_of_raft)
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => write!(line, " {value:?}").unwrap(),
            name => write!(line, " {name}={value:?}").unwrap(),
        });
        let seconds = self.clock.elapsed().as_secs_f64();
        println!("{seconds:>12.6} {}:{line}", running_process());
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
