//! What kind of storage a data directory is on, and so whether its data will last.

use std::io;
use std::path::Path;

use crate::runtime::cgroup::read;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    Local,
    Memory,
    /// A container's own layer.
    Overlay,
    /// A volume that belongs to one container or pod.
    UnnamedVolume,
    /// Served by another machine or process.
    Remote,
}

impl Medium {
    /// Also returns the name of the file system. `path` must exist.
    pub fn of(path: &Path) -> io::Result<(String, Self)> {
        let (name, medium) = identify(rustix::fs::statfs(path)?.f_type as u32);
        let mounts = read("/proc/self/mountinfo").unwrap_or_default();
        match medium == Self::Local && is_on_unnamed_volume(&path.canonicalize()?, &mounts) {
            true => Ok((name, Self::UnnamedVolume)),
            false => Ok((name, medium)),
        }
    }

    /// When its data is lost, and what to do about that.
    pub fn risk_of_loss(self) -> Option<&'static str> {
        match self {
            Self::Local | Self::Remote => None,
            Self::Memory => Some(
                "The directory is in memory, so a reboot loses every message. Set --data-dir to a \
                 directory on a disk.",
            ),
            Self::Overlay => Some(
                "The directory is deleted when the container is removed. Mount a volume at this \
                 path.",
            ),
            Self::UnnamedVolume => Some(
                "The directory is on a temporary volume, which a new container or pod will not \
                 reuse. Mount a named or persistent volume at this path.",
            ),
        }
    }
}

/// In proc_pid_mountinfo(5), the fourth field is where a mount comes from, and the fifth is where it
/// is. Docker names a volume that was given no name by 64 hexadecimal digits.
fn is_on_unnamed_volume(path: &Path, mounts: &str) -> bool {
    let mounts = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(3);
        fields.next().zip(fields.next())
    });
    let holding = mounts.filter(|(_, place)| path.starts_with(place));
    let Some((source, _)) = holding.max_by_key(|(_, place)| place.len()) else {
        return false;
    };
    let is_random = |name: &str| name.len() == 64 && name.bytes().all(|it| it.is_ascii_hexdigit());
    let volume = source
        .strip_suffix("/_data")
        .and_then(|it| it.rsplit('/').next());
    volume.is_some_and(is_random) || source.contains("/kubernetes.io~empty-dir/")
}

/// The numbers are those of statfs(2).
fn identify(magic: u32) -> (String, Medium) {
    let (name, medium) = match magic {
        0xEF53 => ("ext4", Medium::Local),
        0x5846_5342 => ("xfs", Medium::Local),
        0x9123_683E => ("btrfs", Medium::Local),
        0xF2F5_2010 => ("f2fs", Medium::Local),
        0x2FC1_2FC1 => ("zfs", Medium::Local),
        0x0102_1994 => ("tmpfs", Medium::Memory),
        0x8584_58F6 => ("ramfs", Medium::Memory),
        0x794C_7630 => ("overlayfs", Medium::Overlay),
        0x6969 => ("nfs", Medium::Remote),
        0xFF53_4D42 | 0xFE53_4D42 => ("smb", Medium::Remote),
        0x00C3_6400 => ("ceph", Medium::Remote),
        0x0102_1997 => ("9p", Medium::Remote),
        0x6573_5546 => ("fuse", Medium::Remote),
        _ => return (format!("a file system of type {magic:#x}"), Medium::Local),
    };
    (name.to_owned(), medium)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn volumes_that_go_with_their_container_are_told_from_those_that_stay() {
        let is_unnamed = |source: &str, path: &str| {
            let mounts = format!("1 0 0:1 / / rw - overlay\n2 1 8:1 {source} /data rw - ext4\n");
            is_on_unnamed_volume(Path::new(path), &mounts)
        };
        let random = format!("/var/lib/docker/volumes/{}/_data", "0f".repeat(32));
        let empty_dir = "/var/lib/kubelet/pods/1/volumes/kubernetes.io~empty-dir/data";
        assert!(is_unnamed(&random, "/data/tolva"));
        assert!(is_unnamed(empty_dir, "/data"));
        assert!(!is_unnamed(&random, "/database"));
        assert!(!is_unnamed("/var/lib/docker/volumes/tolva/_data", "/data"));
    }
}
