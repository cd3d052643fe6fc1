//! Restores and repairs, each interrupted by power losses until one attempt finishes.

use std::rc::Rc;

use super::disk::SimDisk;
use super::executor::Sim;
use super::simulation::HANG_TIMEOUT;
use crate::ErrorKind;
use crate::model::time::WallTime;
use crate::storage::salvage::{Repair, Survey};
use crate::storage::{self, Dir, FileName};

#[derive(Debug, PartialEq)]
struct CheckResult {
    is_intact: bool,
    messages: u64,
}

/// Returns a new disk with `archive` restored onto it.
pub fn restore(sim: &Sim, archive: &Rc<[u8]>) -> SimDisk {
    let disk = SimDisk::new(sim);
    let archive = archive.clone();
    let work = async move |dir| storage::restore(&dir, &archive[..], drop).await;
    match retry_through_crashes(sim, &disk, "a crash during a restore", work) {
        // The attempt before had committed when it crashed.
        Err(error) if error.kind() == ErrorKind::Conflict && disk.has_file("catalog") => {}
        outcome => assert_eq!(outcome.expect("a whole backup is restored"), []),
    }
    disk
}

/// However often a repair is interrupted, it keeps as many messages as a check said it would.
pub fn damage_and_repair(sim: &Sim, disk: &SimDisk) {
    let repair = async |dir| {
        let survey = Survey::of(&dir, &mut drop).await?;
        if survey.faults.is_empty() {
            return Ok(());
        }
        let repair = Repair::prepare(survey, WallTime(1 << 50)).await?;
        repair.commit().await
    };
    // A crash may have left this behind the commit, for the first start to remove. With it, a lost
    // catalog rightly looks like a restore that did not finish.
    let remove_marker = async |dir: Dir| {
        dir.remove(FileName::RestoredCatalog).await?;
        dir.sync_names().await
    };
    retry_through_crashes(sim, disk, "a crash during a restore", remove_marker)
        .expect("the disk has no fault");
    if sim.one_in(2) {
        disk.lose_a_file();
    } else {
        disk.flip_a_bit();
    }
    let expected = CheckResult {
        is_intact: true,
        ..check(sim, disk)
    };
    retry_through_crashes(sim, disk, "a crash during a repair", repair).expect("a repair succeeds");
    assert_eq!(check(sim, disk), expected);
}

fn check(sim: &Sim, disk: &SimDisk) -> CheckResult {
    retry_through_crashes(sim, disk, "a crash during a check", async |dir| {
        let survey = Survey::of(&dir, &mut drop).await.expect("a check succeeds");
        CheckResult {
            is_intact: survey.faults.is_empty(),
            messages: survey.message_count(),
        }
    })
}

/// Repeats `work` until no power loss interrupts it. The power is lost once more after it finishes.
fn retry_through_crashes<T: 'static>(
    sim: &Sim,
    disk: &SimDisk,
    crash_event: &'static str,
    work: impl AsyncFn(Dir) -> T + Clone + 'static,
) -> T {
    loop {
        disk.crash_after((!sim.one_in(3)).then(|| sim.rng().u64(1..120)));
        let work = work.clone();
        let dir = Dir::new(Rc::new(disk.clone()));
        let attempt = async move { work(dir).await };
        let outcome = sim.block_on(attempt, HANG_TIMEOUT, || disk.is_crash_due());
        assert!(
            disk.is_crash_due() || outcome.is_some(),
            "the work hangs without {crash_event}"
        );
        disk.crash_after(None);
        sim.kill();
        disk.lose_power();
        match outcome {
            Some(outcome) => return outcome,
            None => sim.record(crash_event),
        }
    }
}
