//! One seed's simulation.
//!
//! 1. The broker runs several times on one disk, under load and faults. Each run ends in a crash or
//!    a clean stop.
//! 2. A last run, with no faults, drains every topic and checks that nothing was lost.
//! 3. A backup from step 1 is restored onto a new disk, and drained in the same way.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::client::{Client, Phase};
use super::disk::{BitFlip, LostSegment, SimDisk};
use super::events::EventCounts;
use super::executor::Sim;
use super::history::History;
use super::process::Process;
use super::workloads::backups::SavedBackup;
use super::world::World;
use super::{plan, restore, scenarios, workloads};
use crate::limits::TRANSACTION_WINDOW_MS;
use crate::runtime::Host;
use crate::{Broker, ErrorKind, Result};

/// Anything that takes this long, on a disk with free space, has hung.
pub const HANG_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
pub struct Options {
    pub seed: u64,
    /// The number of shards at every start. If there is none, the seed chooses.
    pub shards: Option<usize>,
    pub is_logging: bool,
}

struct Simulation {
    options: Options,
    world: Rc<World>,
    sim: Sim,
    disk: SimDisk,
    memory_bytes: usize,
    /// How many shards the last broker that started had.
    shards: usize,
    bit_flip: Option<BitFlip>,
    lost_segment: Option<LostSegment>,
}

/// Breaks the reference cycle between the executor and its tasks.
impl Drop for Simulation {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.sim.kill();
        }
    }
}

pub fn simulate(options: Options) -> EventCounts {
    let mut simulation = Simulation::new(options);
    for _ in 0..simulation.sim.pick(&[3, 6, 9]) {
        simulation.run_with_faults();
    }
    simulation.drain();
    if let Some(backup) = simulation.world.saved_backup.take() {
        simulation.check_backup(backup);
    }
    simulation.sim.events()
}

impl Options {
    /// Many shards are chosen seldom, since each one adds to the cost of a start.
    fn choose_shards(self, sim: &Sim) -> usize {
        self.shards
            .unwrap_or_else(|| sim.pick(&[1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 5, 16]))
    }
}

impl Simulation {
    fn new(options: Options) -> Self {
        let sim = Sim::new(options.seed, options.is_logging);
        let plans: Rc<[_]> = plan::choose(&sim).into();
        sim.log(format_args!("{plans:?}"));
        let disk = SimDisk::new(&sim);
        let memory_bytes = sim.pick(&[1, 2, 16]) << 20;
        let shards = options.choose_shards(&sim);
        let world = Rc::new(World {
            scenarios: scenarios::choose(&sim),
            ..World::new(&sim, &disk, plans.clone(), History::new(&sim, plans))
        });
        if sim.one_in(6) {
            sim.clock().jump(&sim);
        }
        Self {
            options,
            world,
            sim,
            disk,
            memory_bytes,
            shards,
            bit_flip: None,
            lost_segment: None,
        }
    }

    fn allow(&self, kind: ErrorKind) {
        self.world.allowed_errors.add(kind);
    }

    fn undo_damage(&mut self) {
        if let Some(bit_flip) = self.bit_flip.take() {
            bit_flip.undo();
        }
        if let Some(segment) = self.lost_segment.take() {
            self.disk.put_back(segment);
        }
        self.disk.fail_segment_operations(0);
    }

    fn spawn_process(&self, shards: usize) -> Process {
        self.world.allowed_errors.clear();
        if self.disk.is_nearly_full() {
            self.allow(ErrorKind::DiskFull);
        }
        if self.bit_flip.is_some() || self.lost_segment.is_some() {
            self.allow(ErrorKind::Damaged);
        }
        Process::spawn(&self.sim, Some(&self.disk), self.memory_bytes, shards)
    }

    /// Returns `None` if the process is to crash before the broker has started.
    fn start_broker(&self, process: &Process) -> Option<Result<Broker>> {
        let starting = crate::broker::start(&process.shared, self.sim.rng().u64(..));
        let is_crash_due = || self.disk.is_crash_due();
        let outcome = self.sim.block_on(starting, HANG_TIMEOUT, is_crash_due);
        assert!(outcome.is_some() || is_crash_due(), "the start hangs");
        outcome
    }

    fn run_with_faults(&mut self) {
        let sim = self.sim.clone();
        let shards = if sim.one_in(3) {
            self.options.choose_shards(&sim)
        } else {
            self.shards
        };
        let process = self.spawn_process(shards);
        let changes = self.disk.changes();
        let start_operations = 20 + 20 * shards as u64;
        self.disk
            .crash_after(sim.one_in(4).then(|| sim.rng().u64(1..start_operations)));
        self.disk
            .fail_sync_after(sim.one_in(8).then(|| sim.rng().u64(..150)));
        match self.start_broker(&process) {
            Some(Ok(broker)) => return self.serve(&process, broker),
            None if shards == self.shards => sim.record("a crash during recovery"),
            None => sim.record("a crash during a change of cores"),
            Some(Err(_)) if self.disk.has_failed_a_sync() => {}
            Some(Err(error))
                if error.kind() == ErrorKind::DiskFull && self.disk.is_nearly_full() =>
            {
                self.disk.free_space()
            }
            Some(Err(error)) if error.kind() == ErrorKind::Damaged => {
                assert!(self.bit_flip.is_some(), "no bit was flipped: {error}");
                assert_eq!(
                    self.disk.changes(),
                    changes,
                    "a start that was refused changed something"
                );
                sim.record("a start refused for damage");
            }
            Some(Err(error)) => panic!("no fault explains this: {error}"),
        }
        self.crash();
    }

    fn serve(&mut self, process: &Process, broker: Broker) {
        let sim = self.sim.clone();
        let shared = &process.shared;
        if std::mem::replace(&mut self.shards, shared.shard_count()) != self.shards {
            sim.record("a change of cores");
        }
        if self.shards == 16 {
            sim.record("a run with 16 shards");
        }
        if self.disk.has_file(".segment") {
            sim.record("a start with segments");
        }
        if self.lost_segment.is_some() {
            sim.record("a start with a lost segment");
        }
        if self.disk.will_fail_a_sync() || self.disk.has_failed_a_sync() {
            self.allow(ErrorKind::Failed);
        }
        let world = self.world.clone();
        sim.spawn(Box::pin(async move {
            let client = Client::connect(world.clone(), broker, Phase::Faults).await;
            if let Some(client) = world.allowed_errors.check(client) {
                workloads::start(&client).await;
            }
        }));
        sim.spawn(Box::pin(inject_faults(self.world.clone())));
        let max_operations = sim.pick(&[100, 600, 2500]);
        self.disk
            .crash_after(Some(sim.rng().u64(1..max_operations)));
        sim.run_until(Duration::from_millis(1500), || {
            self.disk.is_crash_due() || shared.failure().is_some()
        });

        let is_clean = shared.failure().is_none() && sim.one_in(3) && self.close_soon(process);
        self.check_failure(process);
        self.world.messages().end_run();
        if !is_clean {
            return self.crash();
        }
        sim.kill();
        sim.record("a clean stop");
        self.disk.take_failed_sync();
        self.undo_damage();
        // Bits are flipped only after a clean stop. After a crash, damage to the last write looks
        // the same as a torn write.
        if sim.one_in(2) {
            self.bit_flip = self.disk.flip_a_bit();
        } else {
            self.disk.lose_power();
            self.maybe_lose_a_segment();
        }
    }

    /// It is put back when the next run has ended, and nothing may then be missing.
    fn maybe_lose_a_segment(&mut self) {
        if self.sim.one_in(4) {
            self.lost_segment = self.disk.lose_a_segment();
        }
    }

    /// A broker may fail only because of an injected fault, and must then stop at once.
    fn check_failure(&self, process: &Process) {
        let Some(failure) = process.shared.failure() else {
            return;
        };
        // The space may have been freed again since the failure.
        let was_ever_full = self.world.allowed_errors.contains(ErrorKind::DiskFull);
        let ran_out_of_space = was_ever_full && failure.to_string().contains("no storage space");
        assert!(
            self.disk.has_failed_a_sync() || ran_out_of_space,
            "no fault explains this: {failure}"
        );
        assert!(
            self.sim
                .run_until(Duration::from_millis(20), || process.has_stopped()),
            "a broker that has failed keeps running"
        );
    }

    /// Closes the broker at once, or a few polls into the start of a backup.
    fn close_soon(&self, process: &Process) -> bool {
        self.world.is_starting_backup.set(false);
        if self.sim.one_in(2) && !self.disk.will_fail_a_sync() {
            let polls_left = Cell::new(self.sim.rng().u32(..24));
            let has_begun = || {
                self.world.is_starting_backup.get()
                    && polls_left.replace(polls_left.get().saturating_sub(1)) == 0
            };
            // A run must end when its broker fails, as `write` durability is judged by that time.
            let has_failed = || process.shared.failure().is_some();
            let is_done = || has_failed() || has_begun();
            if self.sim.run_until(Duration::from_millis(400), is_done) && !has_failed() {
                self.sim.record("a close during the start of a backup");
            }
        }
        self.close(process)
    }

    /// Returns whether the broker stopped without a failure.
    fn close(&self, process: &Process) -> bool {
        self.allow(ErrorKind::Closed);
        self.allow(ErrorKind::Failed);
        process.shared.close();
        assert!(
            self.sim.run_until(HANG_TIMEOUT, || process.has_stopped()),
            "the close hangs"
        );
        process.shared.failure().is_none()
    }

    fn crash(&mut self) {
        self.sim.kill();
        if self.disk.has_file(".checkpoint.new") {
            self.sim.record("a crash during a checkpoint");
        }
        // The broker has either found the flipped bit or not needed it. After a crash it could no
        // longer be sure to find it.
        self.undo_damage();
        let loses_power = self.sim.one_in(2);
        if loses_power {
            self.disk.lose_power();
            self.sim.record("a power loss");
            self.maybe_lose_a_segment();
        }
        if self.disk.take_failed_sync() || loses_power {
            self.world.messages().lose_unsynced_writes();
        }
        if self.sim.one_in(6) {
            self.sim.clock().jump(&self.sim);
        }
    }

    /// A backup must hold all that was confirmed before it, on another disk and any number of
    /// cores.
    fn check_backup(&mut self, backup: SavedBackup) {
        self.sim.kill();
        self.disk = restore::restore(&self.sim, &backup.archive);
        restore::damage_and_repair(&self.sim, &self.disk);
        self.start_broker(&self.spawn_process(self.shards))
            .expect("no crash is scheduled")
            .expect("a repaired broker starts");
        self.sim.kill();

        // A second restore of the same backup must not repeat the ids of the first either.
        for _ in 0..self.sim.pick(&[1, 1, 2]) {
            self.disk = restore::restore(&self.sim, &backup.archive);
            self.shards = self.options.choose_shards(&self.sim);
            let mut history = backup.history.clone();
            let used_ids = self.world.messages().ids();
            history.messages.mark_restored(used_ids);
            let plans = self.world.plans.clone();
            self.world = Rc::new(World::new(&self.sim, &self.disk, plans, history));
            self.drain();
            self.sim.kill();
        }
    }

    /// With no faults left, every confirmed message must be delivered, and all disk space and
    /// memory must be freed.
    fn drain(&mut self) {
        self.undo_damage();
        self.disk.free_space();
        self.disk.crash_after(None);
        self.disk.fail_sync_after(None);
        let process = self.spawn_process(self.shards);
        let broker = self
            .start_broker(&process)
            .expect("no crash is scheduled")
            .expect("the broker starts");
        let client = Client::connect(self.world.clone(), broker, Phase::Drain);
        let draining = async move { workloads::drain(&client.await?).await };
        let timeout = HANG_TIMEOUT + Duration::from_millis(TRANSACTION_WINDOW_MS);
        self.sim
            .block_on(draining, timeout, || false)
            .expect("the topics drain")
            .expect("no fault is left");
        let has_no_segments = || !self.disk.has_file(".segment");
        assert!(
            self.sim.run_until(HANG_TIMEOUT, has_no_segments),
            "segments outlive their topics"
        );
        assert_eq!(
            process.shared.budget.used(),
            0,
            "memory outlives its topics"
        );
        assert!(self.close(&process));
    }
}

/// Sets the wall clock, fills and frees the disk, and has segments fail, at random times in a run.
async fn inject_faults(world: Rc<World>) {
    let sim = &world.sim;
    let has_bad_disk = sim.one_in(3);
    loop {
        sim.sleep_up_to(150_000).await;
        match sim.pick(&[0, 1, 2, 3, 4, 5, 6, 7]) {
            0 => sim.clock().jump(sim),
            1 => {
                world.allowed_errors.add(ErrorKind::DiskFull);
                world.disk.fill();
                sim.sleep_up_to(400_000).await;
            }
            2 | 3 => world.disk.free_space(),
            _ if has_bad_disk => {
                world.allowed_errors.add(ErrorKind::Io);
                world.disk.fail_segment_operations(sim.pick(&[0, 1, 3, 20]));
            }
            _ => {}
        }
    }
}
