//! One seed's run: the broker starts, serves and dies several times on one disk, and at last drains
//! in peace.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::backups::Saved;
use super::clients::{Clients, Scene};
use super::disk::{Flip, SimDisk};
use super::executor::Sim;
use super::history::History;
use super::{Tally, backups, plan};
use crate::limits::TRANSACTION_WINDOW_MS;
use crate::runtime::Host;
use crate::shard::{Budget, Shard, Shared, Tuning};
use crate::storage::Dir;
use crate::{Broker, ErrorKind, Result};

/// What a batch of seeds must meet at least once, or it proves less than it claims.
pub const EVENTS: &[&str] = &[
    "a backup during a move",
    "a backup that outlived its segments",
    "a change of cores",
    "a clean stop",
    "a clock jump",
    "a close during the start of a backup",
    "a committed transaction",
    "a death during a change of cores",
    "a death during a checkpoint",
    "a death during a move",
    "a death during a repair",
    "a death during a restore",
    "a death during recovery",
    "a delayed message that expired",
    "a delayed message that was dropped",
    "a failed sync",
    "a full disk",
    "a leap of the clock back",
    "a leap of the clock forward",
    "a power loss",
    "a publish after a restore",
    "a publish refused by a full disk",
    "a replayed dead letter",
    "a resend that was a duplicate",
    "a short read",
    "a short write",
    "a start refused for damage",
    "a start with segments",
    "a torn write",
    "a transaction with a stale receipt",
    "an abandoned backup",
    "an ack by a kept receipt",
    "an answered check-back",
];

/// Anything that takes this long, on a disk with room, has hung.
const PATIENCE: Duration = Duration::from_secs(120);

struct Simulation {
    scene: Rc<Scene>,
    sim: Sim,
    disk: SimDisk,
    memory_bytes: usize,
    /// How many shards the last broker that started had.
    shards: usize,
    flip: Option<Flip>,
}

/// A broker's shards, whether or not it has started.
struct Process {
    shared: Arc<Shared>,
    running: Rc<Cell<usize>>,
}

/// Tasks hold the simulator, and it holds them.
impl Drop for Simulation {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.sim.kill();
        }
    }
}

pub fn run(seed: u64, is_replay: bool) -> Tally {
    let sim = Sim::new(seed, is_replay);
    let plans: Rc<[_]> = plan::choose(&sim).into();
    sim.narrate(format_args!("{plans:?}"));
    let (disk, memory_bytes, shards) = (
        SimDisk::new(&sim),
        sim.pick(&[1, 2, 16]) << 20,
        sim.pick(&[1, 2, 3]),
    );
    let scene = Scene::new(&sim, &disk, plans.clone(), History::new(&sim, plans));
    if sim.one_in(6) {
        sim.jump_wall_clock();
    }
    let mut run = Simulation {
        scene,
        sim,
        disk,
        memory_bytes,
        shards,
        flip: None,
    };
    for _ in 0..run.sim.pick(&[3, 6, 9]) {
        run.live();
    }
    run.drain();
    run.scene
        .saved
        .take()
        .into_iter()
        .for_each(|saved| run.restore(saved));
    run.sim.tally()
}

impl Simulation {
    fn excuse(&self, kind: ErrorKind) {
        self.scene.excuses.borrow_mut().push(kind);
    }

    fn spawn(&self, shards: usize) -> Process {
        let ring_bytes = self.memory_bytes / 8 / shards;
        let tuning = |core| Tuning {
            core,
            spin: Duration::ZERO,
            batch_bytes: self.sim.pick(&[1, 32, 32, 256]) << 10,
            ring_bytes,
            journal_bytes: Some(self.sim.pick(&[64, 64, 256]) << 10),
        };
        let budget = Budget::new(self.memory_bytes, ring_bytes * shards, shards);
        let shared = Shared::new((0..shards).map(tuning).collect(), self.sim.clock(), budget);
        let running = Rc::new(Cell::new(shards));
        for index in 0..shards {
            let dir = Dir::new(Rc::new(self.disk.clone()));
            let (shared, running) = (shared.clone(), running.clone());
            self.sim.run_core(
                |host| Shard::run(index, host, shared, Some(dir)),
                move || running.update(|it| it - 1),
            );
        }
        self.sim
            .narrate(format_args!("a process starts with {shards} shards"));
        self.scene.excuses.take();
        if self.disk.is_memory_limited() {
            self.excuse(ErrorKind::DiskFull);
        }
        if self.flip.is_some() {
            self.excuse(ErrorKind::Damaged);
        }
        Process { shared, running }
    }

    /// `None` if the process died first.
    fn boot(&self, process: &Process) -> Option<Result<Broker>> {
        let starting = crate::broker::start(&process.shared, self.sim.rng().u64(..));
        let outcome = self
            .sim
            .finish(starting, PATIENCE, || self.disk.fuse.get() == 0);
        assert!(
            outcome.is_some() || self.disk.fuse.get() == 0,
            "the start hangs"
        );
        outcome
    }

    fn clients(&self, broker: Broker, is_draining: bool) -> Rc<Clients> {
        Rc::new(Clients {
            scene: self.scene.clone(),
            broker,
            is_draining,
        })
    }

    fn live(&mut self) {
        let sim = self.sim.clone();
        let shards = if sim.one_in(3) {
            sim.pick(&[1, 2, 3])
        } else {
            self.shards
        };
        let (process, changes) = (self.spawn(shards), self.disk.changes.get());
        self.disk.fuse.set(if sim.one_in(4) {
            sim.rng().u64(1..80)
        } else {
            u64::MAX
        });
        self.disk.good_syncs.set(if sim.one_in(8) {
            sim.rng().u64(..150)
        } else {
            u64::MAX
        });
        match self.boot(&process) {
            Some(Ok(broker)) => return self.serve(&process, broker),
            None if shards == self.shards => sim.note("a death during recovery"),
            None => sim.note("a death during a change of cores"),
            Some(Err(_)) if self.disk.has_failed_a_sync.get() => {}
            Some(Err(error))
                if error.kind() == ErrorKind::DiskFull && self.disk.is_memory_limited() =>
            {
                self.disk.make_room()
            }
            Some(Err(error)) if error.kind() == ErrorKind::Damaged => {
                self.flip
                    .take()
                    .unwrap_or_else(|| panic!("no byte was flipped: {error}"))
                    .repair();
                assert_eq!(
                    self.disk.changes.get(),
                    changes,
                    "a start that was refused changed something"
                );
                sim.note("a start refused for damage");
            }
            Some(Err(error)) => panic!("no fault explains this: {error}"),
        }
        self.die();
    }

    fn serve(&mut self, process: &Process, broker: Broker) {
        let (sim, shared) = (self.sim.clone(), &process.shared);
        if std::mem::replace(&mut self.shards, shared.shard_count()) != self.shards {
            sim.note("a change of cores");
        }
        if self.disk.has_file(".segment") {
            sim.note("a start with segments");
        }
        if self.disk.good_syncs.get() < u64::MAX / 2 {
            self.excuse(ErrorKind::Failed);
        }
        sim.spawn(Box::pin(self.clients(broker, false).start()));
        self.spawn_mischief();
        let operations = sim.pick(&[100, 600, 2500]);
        self.disk.fuse.set(sim.rng().u64(1..operations));
        sim.run_until(Duration::from_millis(1500), || {
            self.disk.fuse.get() == 0 || shared.failure().is_some()
        });

        let is_clean = shared.failure().is_none() && sim.one_in(3) && self.close_soon(process);
        if let Some(failure) = shared.failure() {
            let is_cut_short =
                self.disk.is_memory_limited() && failure.to_string().contains("no storage space");
            assert!(
                self.disk.has_failed_a_sync.get() || is_cut_short,
                "no fault explains this: {failure}"
            );
            assert!(
                sim.run_until(Duration::from_millis(20), || process.running.get() == 0),
                "a failed broker runs on"
            );
        }
        self.scene.history.borrow_mut().end_life();
        if !is_clean {
            return self.die();
        }
        sim.kill();
        sim.note("a clean stop");
        self.disk.has_failed_a_sync.set(false);
        self.flip.take().into_iter().for_each(Flip::repair);
        // After a crash, damage to the very last write cannot be told from a write that was torn.
        if sim.one_in(2) {
            self.flip = self.disk.flip_a_byte();
        } else {
            self.disk.lose_power();
        }
    }

    fn spawn_mischief(&self) {
        let (sim, disk, scene) = (self.sim.clone(), self.disk.clone(), self.scene.clone());
        self.sim.spawn(Box::pin(async move {
            loop {
                sim.pause(150_000).await;
                match sim.pick(&[0, 1, 2, 3, 4, 5, 6, 7]) {
                    0 => sim.jump_wall_clock(),
                    1 => {
                        scene.excuses.borrow_mut().push(ErrorKind::DiskFull);
                        disk.fill();
                        sim.pause(400_000).await;
                    }
                    2 | 3 => disk.make_room(),
                    _ => {}
                }
            }
        }));
    }

    /// Closes the broker at once, or a few steps into a backup.
    fn close_soon(&self, process: &Process) -> bool {
        self.scene.is_starting_backup.set(false);
        if self.sim.one_in(2) && self.disk.good_syncs.get() > u64::MAX / 2 {
            let steps_left = Cell::new(self.sim.rng().u32(..24));
            let has_begun = || {
                self.scene.is_starting_backup.get()
                    && steps_left.replace(steps_left.get().saturating_sub(1)) == 0
            };
            if self.sim.run_until(Duration::from_millis(400), has_begun) {
                self.sim.note("a close during the start of a backup");
            }
        }
        self.close(process)
    }

    /// Returns whether the broker stopped with no fault.
    fn close(&self, process: &Process) -> bool {
        self.excuse(ErrorKind::Closed);
        self.excuse(ErrorKind::Failed);
        process.shared.close();
        assert!(
            self.sim.run_until(PATIENCE, || process.running.get() == 0),
            "the close hangs"
        );
        process.shared.failure().is_none()
    }

    fn die(&mut self) {
        self.sim.kill();
        if self.disk.has_file(".checkpoint.new") {
            self.sim.note("a death during a checkpoint");
        }
        // The damage was either found or harmless. It goes now, so that it cannot meet a crash that
        // hides it.
        self.flip.take().into_iter().for_each(Flip::repair);
        let loses_power = self.sim.one_in(2);
        if loses_power {
            self.disk.lose_power();
            self.sim.note("a power loss");
        }
        if self.disk.has_failed_a_sync.take() || loses_power {
            self.scene.history.borrow_mut().lose_unsynced_writes();
        }
        if self.sim.one_in(6) {
            self.sim.jump_wall_clock();
        }
    }

    /// A backup must keep every promise that was made before it, on another disk and any number of
    /// cores.
    fn restore(
        &mut self,
        Saved {
            archive, history, ..
        }: Saved,
    ) {
        self.sim.kill();
        let repaired = backups::restore(&self.sim, &archive);
        backups::damage_and_repair(&self.sim, &repaired);
        self.disk = repaired;
        self.boot(&self.spawn(self.shards))
            .expect("no fuse is set")
            .expect("a repaired broker starts");
        self.sim.kill();

        // A second restore of the same backup must not repeat the ids of the first either.
        for _ in 0..self.sim.pick(&[1, 1, 2]) {
            (self.disk, self.shards) = (
                backups::restore(&self.sim, &archive),
                self.sim.pick(&[1, 2, 3]),
            );
            let mut history = history.clone();
            history.restore_after(self.scene.history.borrow().ids());
            self.scene = Scene::new(&self.sim, &self.disk, self.scene.plans.clone(), history);
            self.drain();
            self.sim.kill();
        }
    }

    /// With every fault gone, all that was confirmed must come out, and all disk and memory must
    /// come back.
    fn drain(&mut self) {
        self.flip.take().into_iter().for_each(Flip::repair);
        self.disk.make_room();
        self.disk.fuse.set(u64::MAX);
        self.disk.good_syncs.set(u64::MAX);
        let process = self.spawn(self.shards);
        let broker = self
            .boot(&process)
            .expect("no fuse is set")
            .expect("the broker starts");
        let drained = self.sim.finish(
            self.clients(broker, true).drain(),
            PATIENCE + Duration::from_millis(TRANSACTION_WINDOW_MS),
            || false,
        );
        drained
            .expect("the topics drain")
            .expect("no fault is left");
        assert!(
            self.sim
                .run_until(PATIENCE, || !self.disk.has_file(".segment")),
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
