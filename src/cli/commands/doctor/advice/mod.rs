//! Turns readings into advice. Nothing here reads from the machine.

use std::time::Duration;

use bytesize::ByteSize;
use serde::Serialize;

use super::disk::Disk;
use super::readings::Readings;
use crate::IoBackend;
use crate::broker::overhead_bytes;
use crate::cli::file_system::Medium;

const OLDEST_KERNEL: (u32, u32) = (5, 8);
/// Room for ten thousand connections, and for the segments that are being read and written.
const AMPLE_DESCRIPTORS: u64 = 16_384;
/// Each of a shard's three io_uring instances registers its 1 MiB of buffers, and some kernels
/// count the queues too.
const SHARD_MEMLOCK_BYTES: u64 = 4 << 20;
/// A spin this long keeps a core busy under even a light load.
const LONG_SPIN: Duration = Duration::from_millis(1);
const AMPLE_FREE_BYTES: u64 = 1 << 30;
const SLOW_SYNC: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&str")]
pub enum Status {
    Ok,
    /// The broker runs, but slower or less safely than it could.
    Warn,
    /// The broker cannot run.
    Fail,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warn => "warn",
            Self::Fail => "fail",
        }
    }
}

impl From<Status> for &str {
    fn from(status: Status) -> Self {
        status.name()
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub status: Status,
    pub found: String,
    pub advice: Option<String>,
}

impl Finding {
    pub fn new(check: &'static str, found: impl ToString) -> Self {
        Self {
            check,
            status: Status::Ok,
            found: found.to_string(),
            advice: None,
        }
    }

    pub fn warn(self, advice: impl Into<String>) -> Self {
        Self {
            status: Status::Warn,
            advice: Some(advice.into()),
            ..self
        }
    }

    pub fn fail(self, advice: impl Into<String>) -> Self {
        Self {
            status: Status::Fail,
            ..self.warn(advice)
        }
    }
}

pub fn evaluate(it: &Readings) -> Vec<Finding> {
    let checks = [
        kernel,
        io_uring,
        descriptors,
        memlock,
        governor,
        cpu_quota,
        memory,
        data_dir,
    ];
    let of_disk = it
        .disk
        .iter()
        .flat_map(|disk| [free_space(disk), sync_time(disk)]);
    checks
        .iter()
        .map(|check| check(it))
        .chain(of_disk)
        .collect()
}

fn kernel(it: &Readings) -> Finding {
    let finding = Finding::new("kernel", format!("Linux {}", it.kernel_release));
    let mut numbers = it
        .kernel_release
        .split(|c: char| !c.is_ascii_digit())
        .map_while(|part| part.parse().ok());
    match numbers.next().zip(numbers.next()) {
        Some(version) if version < OLDEST_KERNEL => {
            finding.warn("io_uring needs Linux 5.8 or newer.")
        }
        _ => finding,
    }
}

fn io_uring(it: &Readings) -> Finding {
    match &it.io {
        Ok(choice) if choice.backend == IoBackend::Uring => Finding::new("io_uring", "in use"),
        Ok(choice) => Finding::new(
            "io_uring",
            format!("epoll is in use, because {}", choice.reason),
        ),
        Err(cause) => {
            Finding::new("io_uring", "the I/O backend cannot start").fail(format!("Tolva {cause}."))
        }
    }
}

fn descriptors(it: &Readings) -> Finding {
    let finding = Finding::new(
        "descriptors",
        it.descriptors
            .map_or("unlimited".to_owned(), |most| most.to_string()),
    );
    match it.descriptors {
        Some(..AMPLE_DESCRIPTORS) => finding.warn(
            "Each connection needs a file descriptor. Raise the limit with `ulimit -n 65536`, \
             LimitNOFILE=65536 under systemd, or `--ulimit nofile=65536` in Docker.",
        ),
        _ => finding,
    }
}

fn memlock(it: &Readings) -> Finding {
    let Some(bytes) = it.memlock_bytes else {
        return Finding::new("memlock", "unlimited");
    };
    let finding = Finding::new("memlock", ByteSize(bytes));
    let wanted = it.shards * SHARD_MEMLOCK_BYTES;
    let fix = format!(
        "Raise the limit with `ulimit -l {}`, LimitMEMLOCK={wanted} under systemd, or `--ulimit memlock={wanted}` in \
         Docker.",
        wanted >> 10
    );
    let uses_epoll = it
        .io
        .as_ref()
        .is_ok_and(|it| it.backend == IoBackend::Epoll);
    if bytes < wanted && !it.may_lock_any_memory && !uses_epoll {
        finding.warn(format!(
            "Each shard locks up to 4 MiB of memory for io_uring. {fix}"
        ))
    } else {
        finding
    }
}

fn governor(it: &Readings) -> Finding {
    if it.governors.is_empty() {
        return Finding::new(
            "governor",
            "none: this system does not control CPU frequency",
        );
    }
    let finding = Finding::new(
        "governor",
        Vec::from_iter(it.governors.iter().map(String::as_str)).join(", "),
    );
    if it
        .governors
        .iter()
        .all(|governor| governor == "performance")
    {
        return finding;
    }
    finding.warn(
        "CPU frequency scaling increases latency. Run `cpupower frequency-set -g performance`.",
    )
}

fn cpu_quota(it: &Readings) -> Finding {
    let Some(cpus) = it.cgroup.cpus else {
        return Finding::new("cpu_quota", "none");
    };
    let finding = Finding::new("cpu_quota", format!("{cpus:.2} CPUs for {}", shards(it)));
    if cpus < it.shards as f64 {
        let fewer = if cpus >= 1.0 {
            format!(", or list no more than {} in --cores", cpus.floor())
        } else {
            String::new()
        };
        finding.warn(format!(
            "Shards stall whenever the CPU quota runs out. Raise the quota to {}{fewer}.",
            it.shards
        ))
    } else if it.longest_spin >= LONG_SPIN && cpus < it.shards as f64 + 1.0 {
        finding.warn(
            "Spinning shards use up the CPU quota and then stall. Lower --spin, or use a cpuset \
             instead of a quota.",
        )
    } else {
        finding
    }
}

fn memory(it: &Readings) -> Finding {
    let overhead = overhead_bytes(it.shards as usize);
    let peak = it.budget_bytes.saturating_add(overhead);
    let needs = format!(
        "a budget of {} on {} needs up to {}",
        ByteSize(it.budget_bytes),
        shards(it),
        ByteSize(peak)
    );
    let limits = [
        (it.cgroup.memory_bytes, "the cgroup"),
        (it.installed_bytes, "the machine"),
    ];
    let Some((limit, owner)) = limits
        .into_iter()
        .filter_map(|(bytes, owner)| Some((bytes?, owner)))
        .min()
    else {
        return Finding::new("memory", needs);
    };
    let finding = Finding::new(
        "memory",
        format!("{needs}; {owner} has {}", ByteSize(limit)),
    );
    if peak <= limit {
        return finding;
    }
    let lower = match limit.saturating_sub(overhead) >> 20 {
        0 => String::new(),
        mib => format!(", or set --memory {mib}MiB"),
    };
    finding.warn(format!(
        "The kernel may kill the broker when its memory budget fills up. Give {owner} {}{lower}.",
        ByteSize(peak)
    ))
}

fn data_dir(it: &Readings) -> Finding {
    let path = it.data_dir.display();
    let disk = match &it.disk {
        Ok(disk) => disk,
        Err(cause) => {
            return Finding::new("data_dir", format!("cannot write to {path}: {cause}"))
                .fail("Set --data-dir to a directory that this user can write to.");
        }
    };
    let finding = Finding::new("data_dir", format!("{path}, on {}", disk.file_system));
    match (disk.medium, disk.medium.risk_of_loss()) {
        (_, Some(risk)) => finding.warn(risk),
        (Medium::Remote, None) => finding.warn(
            "On a remote file system, durability and locking depend on the file server. Use a \
             local disk.",
        ),
        (_, None) => finding,
    }
}

fn free_space(disk: &Disk) -> Finding {
    let finding = Finding::new("free_space", ByteSize(disk.free_bytes));
    if disk.free_bytes >= AMPLE_FREE_BYTES {
        return finding;
    }
    finding.warn(
        "Publishes are refused while the disk is full. Free some disk space, or limit each topic \
         with maxBytes.",
    )
}

fn sync_time(disk: &Disk) -> Finding {
    let median_us = disk.median_sync.as_micros();
    let slowest_us = disk.slowest_sync.as_micros();
    let finding = Finding::new(
        "sync_time",
        format!("median {median_us} µs, maximum {slowest_us} µs"),
    );
    if disk.median_sync < SLOW_SYNC {
        return finding;
    }
    finding.warn(
        "With durability \"fsync\", each confirm waits for a disk sync. Use a faster disk, keep \
         many publishes in flight, or use \"write\" for topics that can afford to lose their last \
         100 ms of messages in a power failure.",
    )
}

fn shards(it: &Readings) -> String {
    if it.shards == 1 {
        "1 shard".to_owned()
    } else {
        format!("{} shards", it.shards)
    }
}

#[cfg(test)]
mod tests;
