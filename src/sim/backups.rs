//! Backups taken under load, and restores and repairs that lose power until one gets through.

use std::rc::Rc;
use std::time::Duration;

use super::clients::Clients;
use super::disk::SimDisk;
use super::executor::Sim;
use super::history::History;
use crate::model::time::WallTime;
use crate::runtime::Host;
use crate::storage::salvage::{Repair, Survey};
use crate::storage::{self, ArchiveReader, Dir};
use crate::{Backup, ErrorKind, Result};

const PATIENCE: Duration = Duration::from_secs(120);

/// A whole archive, and what clients had been promised when it was asked for.
pub struct Saved {
    pub archive: Rc<[u8]>,
    pub history: History,
    was_moving: bool,
}

impl Clients {
    /// Of a run's backups, the last that met a move is kept, or else the last of all.
    pub async fn back_up(&self) -> Result<()> {
        self.sim.pause(300_000).await;
        let was_moving = self.await_move().await?;
        let mut history = self.history.borrow().clone();
        self.is_starting_backup.set(true);
        let backup = self.broker.backup_async().await;
        self.is_starting_backup.set(false);
        let mut backup = backup?;
        history.end_in_backup(&self.history.borrow());
        let mut archive = Vec::new();
        while let Some(chunk) = backup.chunk_async().await? {
            archive.extend(chunk);
            self.sim.pause(20_000).await;
        }
        if was_moving {
            self.sim.note("a backup during a move");
        }
        let mut saved = self.saved.borrow_mut();
        if was_moving || saved.as_ref().is_none_or(|saved| !saved.was_moving) {
            *saved = Some(Saved {
                archive: archive.into(),
                history,
                was_moving,
            });
        }
        Ok(())
    }

    /// Looks for a while for a message that is on its way to or from a dead-letter queue.
    async fn await_move(&self) -> Result<bool> {
        let topics = self.broker.topics("topic", usize::MAX);
        for group in topics
            .iter()
            .flat_map(|topic| topic.groups())
            .cycle()
            .take(20)
        {
            if group.stats_async().await?.moving > 0 {
                return Ok(true);
            }
            self.sim.pause(2000).await;
        }
        Ok(false)
    }

    /// For a backup whose topics have all been deleted since it began. Either way, their files must
    /// then go.
    pub async fn finish_or_abandon(&self, mut backup: Backup) -> Result<()> {
        self.sim.sleep(Duration::from_secs(2)).await;
        let is_pinning = self.disk.has_file(".segment");
        if self.sim.one_in(2) {
            is_pinning.then(|| self.sim.note("an abandoned backup"));
            return Ok(());
        }
        is_pinning.then(|| self.sim.note("a backup that outlived its segments"));
        let mut archive = Vec::new();
        while let Some(chunk) = backup.chunk_async().await? {
            archive.extend(chunk);
        }
        ArchiveReader::open(&archive[..])?.verify(drop)
    }
}

/// Runs `work` until it is not cut short by a power loss. The power goes once more when it has
/// finished.
fn persist<T: 'static>(
    (sim, disk): (&Sim, &SimDisk),
    death: &'static str,
    work: impl AsyncFn(Dir) -> T + Clone + 'static,
) -> T {
    loop {
        disk.fuse.set(if sim.one_in(3) {
            u64::MAX
        } else {
            sim.rng().u64(1..120)
        });
        let (work, dir) = (work.clone(), Dir::new(Rc::new(disk.clone())));
        let outcome = sim.finish(async move { work(dir).await }, PATIENCE, || {
            disk.fuse.get() == 0
        });
        assert!(
            disk.fuse.replace(u64::MAX) == 0 || outcome.is_some(),
            "{death} is overdue"
        );
        sim.kill();
        disk.lose_power();
        match outcome {
            Some(outcome) => return outcome,
            None => sim.note(death),
        }
    }
}

/// A new disk with `archive` restored onto it.
pub fn restore(sim: &Sim, archive: &Rc<[u8]>) -> SimDisk {
    let (disk, archive) = (SimDisk::new(sim), archive.clone());
    let work = async move |dir| storage::restore(&dir, &archive[..], drop).await;
    match persist((sim, &disk), "a death during a restore", work) {
        // The one before had committed when it died.
        Err(error) if error.kind() == ErrorKind::Conflict && disk.has_file("catalog") => {}
        outcome => outcome.expect("a whole backup is restored"),
    }
    disk
}

/// However often a repair is interrupted, it keeps what a check had said that it would.
pub fn damage_and_repair(sim: &Sim, disk: &SimDisk) {
    let check = async |dir| {
        let survey = Survey::of(&dir, &mut drop)
            .await
            .expect("a check gets through");
        (survey.faults.is_empty(), survey.message_count())
    };
    let repair = async |dir| {
        let survey = Survey::of(&dir, &mut drop).await?;
        if survey.faults.is_empty() {
            Ok(())
        } else {
            Repair::prepare(survey, WallTime(1 << 50))
                .await?
                .commit()
                .await
        }
    };
    if sim.one_in(2) {
        disk.lose_a_file();
    } else {
        disk.flip_a_byte();
    }
    let (_, promised) = persist((sim, disk), "a death during a check", check);
    persist((sim, disk), "a death during a repair", repair).expect("a repair gets through");
    assert_eq!(
        persist((sim, disk), "a death during a check", check),
        (true, promised)
    );
}
