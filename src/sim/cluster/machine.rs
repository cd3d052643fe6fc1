//! One machine of the cluster. A supervisor starts its process again whenever that stops, and checks
//! that a fault explains why it did.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use event_listener::Event;
use futures_util::future::{Either, select};

use super::TIMING;
use super::network::{Net, address_of};
use crate::cluster::{self, Formats, Node, NodeConfig};
use crate::model::time::WallTime;
use crate::runtime::{Clock, Host};
use crate::sim::clock::SimClock;
use crate::sim::disk::SimDisk;
use crate::sim::executor::Sim;
use crate::sim::process::Process;
use crate::{Broker, Error, ErrorKind};

const POLL: Duration = Duration::from_millis(5);

pub struct Machine {
    sim: Sim,
    pub name: String,
    config: NodeConfig,
    /// Those of the release that it starts next.
    pub formats: Cell<Formats>,
    /// Why its node has last refused to run with those.
    pub refusal: RefCell<Option<Error>>,
    pub clock: Arc<SkewedClock>,
    disk: RefCell<SimDisk>,
    memory_bytes: usize,
    shards: Cell<usize>,
    process: RefCell<Option<Rc<Process>>>,
    running: RefCell<Option<Rc<Running>>>,
    is_on: Cell<bool>,
    switched: Event,
    /// Whether a fault has damaged its data, and whether its node has stopped for that.
    pub is_damaged: Cell<bool>,
    pub has_found_damage: Cell<bool>,
    /// Whether its disk has been full since the process started.
    pub was_full: Cell<bool>,
}

/// A node that has started.
pub struct Running {
    pub name: String,
    pub node: Arc<Node>,
    pub broker: Broker,
    process: Rc<Process>,
}

pub struct SkewedClock {
    shared: Arc<SimClock>,
    pub skew_us: AtomicI64,
}

impl Clock for SkewedClock {
    fn wall(&self) -> WallTime {
        let skew_us = self.skew_us.load(Relaxed);
        WallTime(self.shared.wall().0.saturating_add_signed(skew_us))
    }

    fn elapsed(&self) -> Duration {
        self.shared.elapsed()
    }
}

impl Running {
    pub fn is_serving(&self) -> bool {
        self.node.is_serving() && !self.broker.shared().is_stopping()
    }

    pub fn is_paused(&self) -> bool {
        self.process.is_paused()
    }
}

impl Machine {
    pub fn new(
        sim: &Sim,
        net: &Rc<Net>,
        number: usize,
        count: usize,
        memory_bytes: usize,
    ) -> Rc<Self> {
        let config = NodeConfig {
            peer: address_of(number),
            join: (0..count).map(address_of).collect(),
            timing: TIMING,
            formats: Formats::OF_THIS_RELEASE,
            key_fingerprint: 0,
            network: net.interface(number),
        };
        let clock = SkewedClock {
            shared: sim.clock().clone(),
            skew_us: 0.into(),
        };
        let machine = Rc::new(Self {
            sim: sim.clone(),
            name: address_of(number),
            formats: config.formats.into(),
            refusal: RefCell::default(),
            config,
            clock: clock.into(),
            disk: SimDisk::new(sim).into(),
            memory_bytes,
            shards: sim.pick(&[1, 1, 2, 3]).into(),
            process: RefCell::default(),
            running: RefCell::default(),
            is_on: false.into(),
            switched: Event::new(),
            is_damaged: false.into(),
            has_found_damage: false.into(),
            was_full: false.into(),
        });
        sim.spawn(Box::pin(machine.clone().supervise()));
        machine
    }

    pub fn disk(&self) -> SimDisk {
        self.disk.borrow().clone()
    }

    pub fn running(&self) -> Option<Rc<Running>> {
        self.running.borrow().clone()
    }

    pub fn spawn_process(&self) -> Rc<Process> {
        if self.sim.one_in(3) {
            self.shards.set(self.sim.pick(&[1, 1, 2, 3]));
        }
        let disk = self.disk();
        let clock = self.clock.clone();
        let shards = self.shards.get();
        let process =
            Process::spawn_with_clock(&self.sim, Some(&disk), self.memory_bytes, shards, clock);
        process.set_name(&self.name);
        process.into()
    }

    pub fn switch_on(&self) {
        self.is_on.set(true);
        self.switched.notify(usize::MAX);
    }

    /// As `kill -9` does. It stays off.
    pub fn kill(&self) {
        self.sim.log(format_args!("{} is killed", self.name));
        self.is_on.set(false);
        self.running.take();
        self.process.take().inspect(|process| process.kill());
        self.switched.notify(usize::MAX);
    }

    pub fn set_paused(&self, is_paused: bool) {
        (self.process.borrow().iter()).for_each(|process| process.set_paused(is_paused));
    }

    /// It must be off.
    pub fn replace_disk(&self, disk: SimDisk) {
        assert!(!self.is_on.get());
        self.disk.replace(disk);
        self.is_damaged.set(false);
        self.has_found_damage.set(false);
    }

    async fn supervise(self: Rc<Self>) {
        loop {
            while !self.is_on.get() {
                self.switched.listen().await;
            }
            self.was_full.set(self.disk().is_nearly_full());
            let process = self.spawn_process();
            self.process.replace(Some(process.clone()));
            let killed = async {
                while !process.is_killed() {
                    self.switched.listen().await;
                }
            };
            if let Either::Right((end, _)) = select(pin!(killed), pin!(self.run(&process))).await {
                self.process.take();
                self.check(&end).await;
            }
        }
    }

    /// Returns why the process has stopped by itself.
    async fn run(&self, process: &Rc<Process>) -> Error {
        let seed = self.sim.rng().u64(..);
        let shared = &process.shared;
        let config = NodeConfig {
            formats: self.formats.get(),
            ..self.config.clone()
        };
        let end = match cluster::start(shared, config, seed).await {
            Ok((node, broker)) => {
                self.running.replace(Some(Rc::new(Running {
                    name: self.name.clone(),
                    node,
                    broker,
                    process: process.clone(),
                })));
                shared.stopping().await;
                shared.stop_reason()
            }
            Err(error) => error,
        };
        self.running.take();
        shared.close();
        while !process.has_stopped() {
            self.sim.sleep(POLL).await;
        }
        end
    }

    async fn check(&self, end: &Error) {
        self.sim
            .log(format_args!("{} has stopped: {end}", self.name));
        let disk = self.disk();
        let is_lack_of_space =
            end.kind() == ErrorKind::DiskFull || end.to_string().contains("space");
        if disk.take_failed_sync() {
            if self.sim.one_in(2) {
                disk.lose_power();
            }
        } else if end.kind() == ErrorKind::OutcomeUnknown {
            return self.sim.record("the end of an epoch");
        } else if self.is_damaged.get() {
            self.has_found_damage.set(true);
            self.is_on.set(false);
        } else if end.kind() == ErrorKind::Unsupported && end.to_string().contains("uses format") {
            self.refusal.replace(Some(end.clone()));
            self.is_on.set(false);
        } else {
            let is_explained = self.was_full.get() && is_lack_of_space;
            assert!(
                is_explained,
                "no fault explains why {} stopped: {end}",
                self.name
            );
        }
        self.sim.sleep_up_to(200_000).await;
    }
}
