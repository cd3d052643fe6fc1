//! Gives freed memory back to the system.
//!
//! Each thread's malloc arena keeps what has been freed in it, so a server would stay at the sum of
//! its shards' peaks. A thread watches the memory budget, and trims the arenas when there is much to
//! gain. Trimming costs page faults later, so memory that is about to be used again is left alone.

use std::collections::VecDeque;
use std::thread;
use std::time::Duration;

use crate::Broker;

const INTERVAL: Duration = Duration::from_millis(100);
/// Memory that has been free for this many intervals is given back.
const QUIET_INTERVALS: usize = 20;
/// Less than this is not worth a trim.
const MIN_GAIN_BYTES: usize = 8 << 20;
/// An allocation of this size is mapped by itself, and goes back as soon as it is freed. The
/// journal's buffers are smaller.
const OWN_MAPPING_BYTES: libc::c_int = 2 << 20;
/// How much an arena keeps free at its end.
const KEPT_TOP_BYTES: libc::c_int = 32 << 20;

/// Starts the thread, which ends when the broker has stopped.
pub fn start_trimming(broker: &Broker) {
    fix_thresholds(KEPT_TOP_BYTES);
    // What an earlier broker of this process has left would otherwise be taken for overhead.
    trim();
    let shared = broker.shared().clone();
    let mut trimmer = Trimmer::new(shared.budget.total());
    thread::spawn(move || {
        while !shared.is_stopping()
            && let Some(resident) = resident_bytes()
        {
            if trimmer.is_due(shared.budget.used(), resident) {
                trim();
                trimmer.note_trimmed(shared.budget.used(), resident_bytes().unwrap_or(0));
            }
            thread::sleep(INTERVAL);
        }
    });
}

/// For before a broker is replaced. The threads of the next may get other arenas, and `malloc_trim`
/// does not shorten a thread's arena. Only a `free` does, so it must happen as this broker ends.
#[cfg(feature = "cluster")]
pub fn shrink_arenas_on_free() {
    fix_thresholds(0);
}

/// What the process has in memory that no file backs.
fn resident_bytes() -> Option<usize> {
    let text = std::fs::read_to_string("/proc/self/statm").ok()?;
    let mut pages = text.split(' ').skip(1).map(str::parse::<usize>);
    let resident = pages.next()?.ok()?;
    let file_backed = pages.next()?.ok()?;
    Some(resident.saturating_sub(file_backed) * rustix::param::page_size())
}

/// By default malloc raises its threshold to the largest buffer that has been freed. Buffers of 16
/// MiB would then lie in the arenas, and leave holes that small allocations pin.
#[expect(unsafe_code, reason = "no safe wrapper has mallopt")]
fn fix_thresholds(kept_top_bytes: libc::c_int) {
    // SAFETY: mallopt takes the allocator's lock, and these settings only affect later calls.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, OWN_MAPPING_BYTES);
        libc::mallopt(libc::M_TRIM_THRESHOLD, kept_top_bytes);
    }
}

#[expect(unsafe_code, reason = "no safe wrapper has malloc_trim")]
fn trim() {
    // SAFETY: It locks each arena in turn, and releases only pages that hold no allocation.
    unsafe { libc::malloc_trim(0) };
}

/// Decides when to trim.
struct Trimmer {
    budget_bytes: usize,
    /// What the budget had in use at the latest intervals.
    recent_use: VecDeque<usize>,
    /// What the process took beyond that just after the last trim, which no trim can give back.
    overhead_bytes: usize,
}

impl Trimmer {
    fn new(budget_bytes: usize) -> Self {
        Self {
            budget_bytes,
            recent_use: VecDeque::new(),
            overhead_bytes: usize::MAX,
        }
    }

    fn note_trimmed(&mut self, used_bytes: usize, resident_bytes: usize) {
        self.overhead_bytes = resident_bytes.saturating_sub(used_bytes);
    }

    fn is_due(&mut self, used_bytes: usize, resident_bytes: usize) -> bool {
        if self.recent_use.len() == QUIET_INTERVALS {
            self.recent_use.pop_front();
        }
        self.recent_use.push_back(used_bytes);
        // Near the budget it cannot wait, since another shard may be about to fill its own arena.
        let needed_bytes = if resident_bytes > self.budget_bytes / 4 * 3 {
            used_bytes + self.budget_bytes / 8
        } else {
            let peak_bytes = self.recent_use.iter().copied().fold(0, usize::max);
            peak_bytes + peak_bytes / 2
        };
        let unused_bytes = resident_bytes.saturating_sub(used_bytes);
        self.overhead_bytes = self.overhead_bytes.min(unused_bytes);
        resident_bytes > needed_bytes + self.overhead_bytes + MIN_GAIN_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// At which interval a trim is first due, if the process stays at `resident_mib`.
    fn first_trim(resident_mib: usize, used_mib: impl Fn(usize) -> usize) -> Option<usize> {
        let mut trimmer = Trimmer::new(512 * MIB);
        assert!(!trimmer.is_due(0, 10 * MIB));
        (0..100).find(|interval| trimmer.is_due(used_mib(*interval) * MIB, resident_mib * MIB))
    }

    #[test]
    fn memory_goes_back_once_it_has_stayed_free() {
        let used_mib = |interval| if interval == 0 { 90 } else { 0 };
        assert_eq!(first_trim(100, used_mib), Some(QUIET_INTERVALS));
    }

    #[test]
    fn near_the_budget_it_goes_back_at_once() {
        let used_mib = |interval| if interval == 0 { 390 } else { 0 };
        assert_eq!(first_trim(400, used_mib), Some(1));
    }

    #[test]
    fn memory_that_is_freed_and_used_again_stays() {
        assert_eq!(first_trim(100, |interval| 90 - interval % 10 * 10), None);
    }
}
