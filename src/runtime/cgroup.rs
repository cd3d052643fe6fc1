//! The limits that control groups put on this process, under version 1 or 2.

use std::path::Path;

/// Version 1 has no word for unlimited, and gives a number near 2^63.
const UNLIMITED_BYTES: u64 = 1 << 62;

/// The tightest limits of the process's group and of those above it. `None` is unlimited.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cgroup {
    /// The CPU quota, in cores.
    pub cpus: Option<f64>,
    pub memory_bytes: Option<u64>,
}

impl Cgroup {
    pub fn of_this_process() -> Self {
        let membership = read("/proc/self/cgroup").unwrap_or_default();
        Self::read(Path::new("/sys/fs/cgroup"), &membership)
    }

    /// `membership` is the text of `/proc/self/cgroup`, and `mount` is where the hierarchies are.
    fn read(mount: &Path, membership: &str) -> Self {
        let mut groups = Vec::new();
        for (controllers, path) in membership
            .lines()
            .filter_map(|line| line.split_once(':')?.1.split_once(':'))
        {
            // A container may be told its path on the host, and yet find its own group at the top.
            let ancestors = Path::new(path.trim_start_matches('/')).ancestors();
            groups.extend(ancestors.map(|ancestor| mount.join(controllers).join(ancestor)));
        }
        Self {
            cpus: groups
                .iter()
                .filter_map(|group| cpu_quota(group))
                .reduce(f64::min),
            memory_bytes: groups.iter().filter_map(|group| memory_limit(group)).min(),
        }
    }
}

/// The machine's memory, or the cgroup's limit if that is less.
pub fn usable_memory_bytes() -> u64 {
    let info = rustix::system::sysinfo();
    let installed_bytes = info.totalram as u64 * u64::from(info.mem_unit);
    let limit = Cgroup::of_this_process().memory_bytes;
    limit.map_or(installed_bytes, |limit| limit.min(installed_bytes))
}

/// The value in a file of `/proc` or `/sys`. `None` if this kernel has no such file.
pub fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned())
}

fn cpu_quota(group: &Path) -> Option<f64> {
    let old = || {
        Some(read(group.join("cpu.cfs_quota_us"))? + " " + &read(group.join("cpu.cfs_period_us"))?)
    };
    let text = read(group.join("cpu.max")).or_else(old)?;
    let (quota_us, period_us) = text.split_once(' ')?;
    // Unlimited is `max` or -1, and neither parses.
    Some(quota_us.parse::<u64>().ok()? as f64 / period_us.parse::<f64>().ok()?)
}

fn memory_limit(group: &Path) -> Option<u64> {
    let limits =
        ["memory.max", "memory.high", "memory.limit_in_bytes"].map(|name| read(group.join(name)));
    limits
        .into_iter()
        .filter_map(|text| text?.parse().ok())
        .filter(|bytes| *bytes < UNLIMITED_BYTES)
        .min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(membership: &str, files: &[(&str, &str)]) -> (Option<f64>, Option<u64>) {
        let mount = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = mount.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{text}\n")).unwrap();
        }
        let Cgroup { cpus, memory_bytes } = Cgroup::read(mount.path(), membership);
        (cpus, memory_bytes)
    }

    #[test]
    fn tightest_of_a_group_and_its_parents_holds() {
        let files = [
            ("a/cpu.max", "150000 100000"),
            ("a/memory.max", "4096"),
            ("a/b/cpu.max", "max 100000"),
            ("a/b/memory.max", "8192"),
            ("a/other/memory.max", "1"),
        ];
        assert_eq!(limits("0::/a/b\n", &files), (Some(1.5), Some(4096)));
    }

    #[test]
    fn container_under_version_1_finds_its_group_at_the_top() {
        let membership = "4:memory:/docker/f00\n2:cpu,cpuacct:/docker/f00\n";
        let read = |quota, memory| {
            let period = "cpu,cpuacct/cpu.cfs_period_us";
            let limit = "memory/memory.limit_in_bytes";
            limits(
                membership,
                &[
                    ("cpu,cpuacct/cpu.cfs_quota_us", quota),
                    (period, "100000"),
                    (limit, memory),
                ],
            )
        };
        assert_eq!(read("50000", "4096"), (Some(0.5), Some(4096)));
        assert_eq!(read("-1", "9223372036854771712"), (None, None));
    }
}
