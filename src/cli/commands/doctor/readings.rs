//! Reads the machine's limits and settings. The `advice` module evaluates them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;

use super::disk::Disk;
use crate::broker::Layout;
use crate::runtime::cgroup::{Cgroup, read};
use crate::runtime::spawn_executor;
use crate::{IoBackend, IoChoice};

/// A limit of `None` is unlimited.
#[derive(Clone, Debug)]
pub struct Readings {
    pub shards: u64,
    pub budget_bytes: u64,
    pub longest_spin: Duration,
    pub kernel_release: String,
    /// What an executor has started on, or why none did.
    pub io: Result<IoChoice, String>,
    pub descriptors: Option<u64>,
    pub memlock_bytes: Option<u64>,
    /// With `CAP_IPC_LOCK`, the kernel does not hold the process to `memlock_bytes`.
    pub may_lock_any_memory: bool,
    /// The CPU frequency governors of the shards' cores. A virtual machine usually has none.
    pub governors: BTreeSet<String>,
    pub cgroup: Cgroup,
    pub installed_bytes: Option<u64>,
    pub data_dir: PathBuf,
    pub disk: Result<Disk, String>,
}

impl Readings {
    pub fn take(
        Layout {
            cores,
            tunings,
            memory_bytes,
            io,
        }: Layout,
        data_dir: &Path,
    ) -> Self {
        let governor = |core| {
            read(format!(
                "/sys/devices/system/cpu/cpu{core}/cpufreq/scaling_governor"
            ))
        };
        let capabilities = rustix::thread::capabilities(None);
        Self {
            shards: cores.len() as u64,
            budget_bytes: memory_bytes,
            longest_spin: tunings
                .iter()
                .map(|tuning| tuning.spin)
                .max()
                .unwrap_or_default(),
            kernel_release: rustix::system::uname()
                .release()
                .to_string_lossy()
                .into_owned(),
            io: start_executor(cores[0], io),
            descriptors: getrlimit(Resource::Nofile).current,
            memlock_bytes: getrlimit(Resource::Memlock).current,
            may_lock_any_memory: capabilities
                .is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK)),
            governors: cores.iter().filter_map(governor).collect(),
            cgroup: Cgroup::of_this_process(),
            installed_bytes: number_in("/proc/meminfo", "MemTotal:").map(|kib| kib << 10),
            data_dir: data_dir.to_owned(),
            disk: Disk::probe(data_dir).map_err(|error| error.to_string()),
        }
    }
}

/// Starts an executor exactly as a shard does, so that it fails for the same reasons.
fn start_executor(core: usize, backend: Option<IoBackend>) -> Result<IoChoice, String> {
    let started = spawn_executor(core, backend, |_| Box::pin(async {}), |_| ());
    let (thread, choice) = started.map_err(|error| error.to_string())?;
    thread.join().ok();
    Ok(choice)
}

/// The number that follows `label` in one of the kernel's tables.
fn number_in(path: &str, label: &str) -> Option<u64> {
    read(path)?.lines().find_map(|line| {
        line.strip_prefix(label)?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    })
}
