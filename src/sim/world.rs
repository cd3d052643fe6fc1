//! The state that lasts from one run of the broker to the next.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;

use super::disk::SimDisk;
use super::executor::Sim;
use super::history::{History, MessageHistory};
use super::plan::TopicPlan;
use super::scenarios::Scenario;
use super::workloads::backups::SavedBackup;
use super::workloads::consumers::SavedReceipt;
use crate::{ErrorKind, Result};

pub struct World {
    pub sim: Sim,
    pub disk: SimDisk,
    pub plans: Rc<[TopicPlan]>,
    pub history: RefCell<History>,
    /// A restored broker has none, since their state is not saved with a backup.
    pub scenarios: Vec<Rc<dyn Scenario>>,
    pub allowed_errors: AllowedErrors,
    /// Leases that were left running, to be acked later, perhaps in another run.
    pub saved_receipts: RefCell<Vec<SavedReceipt>>,
    /// A cluster cannot be backed up.
    pub has_backups: bool,
    /// The backup to restore after the last run.
    pub saved_backup: RefCell<Option<SavedBackup>>,
    /// Whether a backup has been requested and has not begun. It holds the journals for part of
    /// that time.
    pub is_starting_backup: Cell<bool>,
}

/// The errors that the faults injected in this run can explain.
#[derive(Default)]
pub struct AllowedErrors(RefCell<Vec<ErrorKind>>);

impl World {
    pub fn new(sim: &Sim, disk: &SimDisk, plans: Rc<[TopicPlan]>, history: History) -> Self {
        Self {
            sim: sim.clone(),
            disk: disk.clone(),
            plans,
            history: history.into(),
            scenarios: Vec::new(),
            allowed_errors: AllowedErrors::default(),
            saved_receipts: RefCell::default(),
            has_backups: true,
            saved_backup: RefCell::default(),
            is_starting_backup: Cell::new(false),
        }
    }

    pub fn messages(&self) -> RefMut<'_, MessageHistory> {
        RefMut::map(self.history.borrow_mut(), |history| &mut history.messages)
    }

    /// Whether a fault in this run can explain why the broker is making no progress.
    pub fn may_be_stalled(&self) -> bool {
        let allowed = &self.allowed_errors;
        allowed.contains(ErrorKind::DiskFull)
            || allowed.contains(ErrorKind::Closed)
            || self.may_have_bad_segments()
    }

    pub fn may_have_bad_segments(&self) -> bool {
        let allowed = &self.allowed_errors;
        allowed.contains(ErrorKind::Damaged) || allowed.contains(ErrorKind::Io)
    }

    /// How many runs have ended.
    pub fn run_number(&self) -> usize {
        self.messages().now().run
    }
}

impl AllowedErrors {
    pub fn add(&self, kind: ErrorKind) {
        self.0.borrow_mut().push(kind);
    }

    pub fn clear(&self) {
        self.0.take();
    }

    pub fn contains(&self, kind: ErrorKind) -> bool {
        self.0.borrow().contains(&kind)
    }

    /// Panics on an error that is not allowed. A stale receipt always is, since leases are short.
    pub fn check<T>(&self, outcome: Result<T>) -> Option<T> {
        if let Err(error) = &outcome {
            assert!(
                error.kind() == ErrorKind::Stale || self.contains(error.kind()),
                "no fault explains this: {error}"
            );
        }
        outcome.ok()
    }
}
