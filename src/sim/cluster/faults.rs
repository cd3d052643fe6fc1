//! What goes wrong in a simulated cluster.
//!
//! Faults overlap freely, with one limit that every cluster has: only one node at a time may have lost
//! its data.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;

use super::machine::Machine;
use super::network::Path;
use super::{Cluster, TIMING};
use crate::cluster::within;
use crate::runtime::Host;
use crate::sim::disk::SimDisk;
use crate::sim::executor::Sim;

const HOUR_US: i64 = 3_600_000_000;

pub struct Faults {
    cluster: Rc<Cluster>,
    sim: Sim,
    /// Whether the machines' clocks may differ.
    may_skew: bool,
    is_wiping: Cell<bool>,
}

impl Faults {
    pub fn new(cluster: &Rc<Cluster>, may_skew: bool) -> Self {
        Self {
            cluster: cluster.clone(),
            sim: cluster.sim.clone(),
            may_skew,
            is_wiping: false.into(),
        }
    }

    /// When it returns, every fault has ended.
    pub async fn run(&self) {
        for _ in 0..self.sim.pick(&[2, 3, 5]) {
            if self.sim.one_in(4) {
                self.sim.sleep_up_to(200_000).await;
            } else {
                within(
                    &self.sim,
                    20 * TIMING.election,
                    self.cluster.wait_until_formed(),
                )
                .await;
            }
            let kind = self.sim.rng().u32(..10);
            match kind {
                _ if self.cluster.machines.len() < 3 => self.overlapping().await,
                0 => self.damage().await,
                1 | 2 => self.wipe_beside_a_lagging_node().await,
                _ => self.overlapping().await,
            }
        }
        for machine in &self.cluster.machines {
            machine.clock.skew_us.store(0, Relaxed);
        }
    }

    async fn overlapping(&self) {
        let faults = (0..self.sim.pick(&[1, 2, 2, 4])).map(async |_| {
            self.sim.sleep_up_to(300_000).await;
            self.any().await;
        });
        join_all(faults).await;
    }

    /// From less than a lease to longer than any timeout.
    async fn last_a_while(&self) {
        let most_us = self
            .sim
            .pick(&[30_000, 200_000, 200_000, 600_000, 1_500_000]);
        self.sim.sleep_up_to(most_us).await;
    }

    /// The primary, half of the time.
    fn victim(&self) -> usize {
        let primary = self.primary().filter(|_| self.sim.one_in(2));
        primary.unwrap_or_else(|| self.sim.rng().usize(..self.cluster.machines.len()))
    }

    fn primary(&self) -> Option<usize> {
        let primary = self.cluster.newest_primary()?;
        (self.cluster.machines.iter()).position(|it| it.name == primary.name)
    }

    fn others(&self, one: usize) -> Vec<usize> {
        let mut others = Vec::from_iter((0..self.cluster.machines.len()).filter(|it| *it != one));
        self.sim.rng().shuffle(&mut others);
        others
    }

    async fn any(&self) {
        let victim = self.victim();
        let machine = &self.cluster.machines[victim];
        match self
            .sim
            .pick(&[0, 0, 0, 1, 2, 3, 3, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12])
        {
            0 => self.crash(machine).await,
            1 => self.crash_all().await,
            2 => self.pause(machine).await,
            3 => self.partition(victim).await,
            4 => self.disturb_network().await,
            5 | 6 => self.disturb_disk(machine).await,
            7 => self.set_clock(machine),
            8 => self.hand_over(machine).await,
            9 => self.wipe(machine).await,
            10 => self.remove(machine).await,
            11 => self.refuse_a_proposal().await,
            _ => {
                let running = machine.running();
                running.inspect(|it| it.broker.shared().end_epoch("the simulator says so"));
            }
        }
    }

    /// It waits for a few disk operations first, so that it comes in the middle of something.
    async fn crash(&self, machine: &Machine) {
        let disk = machine.disk();
        let operations = disk.operations() + self.sim.rng().u64(..40);
        let is_due = async {
            while disk.operations() < operations {
                self.sim.sleep_up_to(500).await;
            }
        };
        within(&self.sim, TIMING.election, is_due).await;
        self.kill(machine);
        self.last_a_while().await;
        machine.switch_on();
    }

    fn kill(&self, machine: &Machine) {
        if machine.running().is_some_and(|it| it.is_serving()) {
            self.sim.record("a killed primary");
        }
        machine.kill();
        if self.sim.one_in(2) {
            machine.disk().lose_power();
            self.sim.record("a power loss");
        }
    }

    async fn crash_all(&self) {
        self.sim.record("a crash of every node");
        self.cluster.machines.iter().for_each(|it| self.kill(it));
        let restart = async |machine: &Rc<Machine>| {
            self.last_a_while().await;
            machine.switch_on();
        };
        join_all(self.cluster.machines.iter().map(restart)).await;
    }

    async fn pause(&self, machine: &Machine) {
        self.sim.record("a pause");
        machine.set_paused(true);
        self.last_a_while().await;
        machine.set_paused(false);
    }

    fn cut_both_ways(&self, one: usize, others: &[usize]) {
        for &other in others {
            self.sim.log(format_args!("{one} and {other} are cut"));
            self.cluster.net.cut(Path {
                from: one,
                to: other,
            });
            self.cluster.net.cut(Path {
                from: other,
                to: one,
            });
        }
    }

    async fn partition(&self, victim: usize) {
        let net = &self.cluster.net;
        let others = self.others(victim);
        match self.sim.pick(&[0, 0, 1, 2, 3, 4]) {
            0 => {
                self.sim.record("a full partition");
                let (minority, majority) = others.split_at(others.len().saturating_sub(1) / 3);
                for one in minority.iter().chain([&victim]) {
                    self.cut_both_ways(*one, majority);
                }
            }
            1 => {
                self.sim.record("a one-way partition");
                others
                    .iter()
                    .for_each(|&to| net.cut(Path { from: victim, to }));
            }
            2 => others
                .iter()
                .for_each(|&from| net.cut(Path { from, to: victim })),
            3 => {
                self.sim.record("a bridged partition");
                self.cut_both_ways(victim, others.get(1..).unwrap_or_default());
            }
            _ => {
                self.sim.record("a flapping partition");
                for _ in 0..6 {
                    self.cut_both_ways(victim, &others);
                    self.sim.sleep_up_to(180_000).await;
                    net.heal();
                    self.sim.sleep_up_to(60_000).await;
                }
            }
        }
        self.last_a_while().await;
        self.sim.log(format_args!("the network heals"));
        net.heal();
    }

    async fn disturb_network(&self) {
        self.sim.record("delayed and repeated messages");
        let net = &self.cluster.net;
        net.max_delay_us.set(self.sim.pick(&[2000, 20_000, 80_000]));
        net.repeats_frames.set(true);
        for _ in 0..2 {
            self.last_a_while().await;
            net.reset_some();
        }
        net.max_delay_us.set(500);
        net.repeats_frames.set(false);
    }

    async fn disturb_disk(&self, machine: &Machine) {
        let disk = machine.disk();
        match self.sim.pick(&[0, 1, 2, 3]) {
            0 => {
                machine.was_full.set(true);
                disk.fill();
            }
            1 => {
                self.sim.record("a slow disk");
                disk.set_extra_latency_us(self.sim.pick(&[5000, 50_000]));
            }
            2 => {
                self.sim.record("a hung disk");
                disk.set_hung(true);
                self.sim.sleep_up_to(800_000).await;
            }
            _ => disk.fail_sync_after(Some(self.sim.pick(&[0, 3, 20]))),
        }
        self.last_a_while().await;
        disk.free_space();
        disk.set_extra_latency_us(0);
        disk.set_hung(false);
        disk.fail_sync_after(None);
    }

    fn set_clock(&self, machine: &Machine) {
        if !self.may_skew {
            return self.sim.clock().jump(&self.sim);
        }
        self.sim.record("a clock that is set on one machine");
        let hours = self.sim.pick(&[-100_000, -1, 1, 100_000]);
        machine.clock.skew_us.store(hours * HOUR_US, Relaxed);
    }

    async fn refuse_a_proposal(&self) {
        if let Some(primary) = self.cluster.newest_primary() {
            primary.node.refuses_a_proposal.store(true, Relaxed);
            self.last_a_while().await;
            if !primary.node.refuses_a_proposal.swap(false, Relaxed) {
                self.sim.record("a refused proposal");
            }
        }
    }

    async fn hand_over(&self, machine: &Machine) {
        if let Some(running) = machine.running() {
            if running.is_serving() {
                self.sim.record("a planned handover");
            }
            within(&self.sim, 10 * TIMING.election, running.node.leave()).await;
            // A node that has begun to leave must stop, even if the handover was cut short. A real
            // server waits for `leave` to return, or is killed.
            running.broker.shared().end_epoch("it is shutting down");
        }
    }

    /// Does nothing if the cluster could not replace a node now.
    async fn wipe(&self, machine: &Machine) {
        if self.cluster.machines.len() < 3 || self.is_wiping.replace(true) {
            return;
        }
        if self.cluster.is_formed().await {
            self.empty_disk_of(machine);
        }
        self.is_wiping.set(false);
    }

    /// The node is wiped when the removal has ended, or in the middle of it, and so joins again.
    async fn remove(&self, machine: &Machine) {
        if self.cluster.machines.len() < 3 || self.is_wiping.replace(true) {
            return;
        }
        if self.cluster.is_formed().await
            && let Some(primary) = self.cluster.newest_primary()
        {
            machine.is_damaged.set(true);
            let removing = crate::cluster::remove(&primary.node, &machine.name);
            if let Some(Ok(())) = within(&self.sim, 5 * TIMING.election, removing).await {
                self.sim.record("a removed node");
            }
            self.last_a_while().await;
            self.empty_disk_of(machine);
        }
        self.is_wiping.set(false);
    }

    fn empty_disk_of(&self, machine: &Machine) {
        self.sim.record("a wiped disk");
        machine.kill();
        machine.replace_disk(SimDisk::new(&self.sim));
        machine.switch_on();
    }

    /// The wiped node and those that lag are a majority, which lacks confirmed messages.
    async fn wipe_beside_a_lagging_node(&self) {
        let Some(primary) = self.primary() else {
            return;
        };
        if !self.cluster.is_formed().await {
            return;
        }
        let machines = &self.cluster.machines;
        let others = self.others(primary);
        let (lagging, current) = others.split_at(others.len() / 2);
        lagging.iter().for_each(|it| machines[*it].kill());
        self.last_a_while().await;
        let (wiped, unwiped) = current.split_first().expect("there are three");
        (unwiped.iter().chain([&primary])).for_each(|it| self.kill(&machines[*it]));
        self.empty_disk_of(&machines[*wiped]);
        lagging.iter().for_each(|it| machines[*it].switch_on());
        self.sim.sleep_up_to(1_500_000).await;
        machines.iter().for_each(|it| it.switch_on());
    }

    /// The node may or may not notice, and is then wiped. Nothing else fails meanwhile, since only
    /// another node can tell it that it has lost its last writes.
    async fn damage(&self) {
        if !self.cluster.is_formed().await {
            return;
        }
        let machine = &self.cluster.machines[self.victim()];
        let old_copy = machine.disk().copy();
        // No other node hears of a write until the next call after its sync.
        self.sim.sleep(TIMING.election).await;
        self.last_a_while().await;
        machine.kill();
        let disk = machine.disk();
        let event = match self.sim.pick(&[0, 1, 2, 3]) {
            0 => {
                disk.flip_a_bit();
                "a node stopped by a flipped bit"
            }
            1 => {
                disk.lose_a_segment();
                "a node stopped by a lost segment"
            }
            2 => {
                disk.lose_a_file();
                "a node stopped by a lost file"
            }
            _ => {
                machine.replace_disk(old_copy);
                "a node stopped by an outdated directory"
            }
        };
        self.sim
            .log(format_args!("{} may become {event}", machine.name));
        machine.is_damaged.set(true);
        machine.switch_on();
        for _ in 0..10 {
            self.sim
                .sleep(TIMING.election - Duration::from_millis(1))
                .await;
            if machine.has_found_damage.get() {
                self.sim.record(event);
                break;
            }
        }
        self.empty_disk_of(machine);
    }
}
