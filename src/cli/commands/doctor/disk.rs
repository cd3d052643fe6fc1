//! Finds the file system of the data directory and measures its sync time. The test file has no
//! name, so it disappears however the process ends.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

const BLOCK: [u8; 4096] = [0xA5; 4096];
const SYNCS: usize = 50;
/// Limits the measurement, so a slow disk gets fewer syncs.
const TIME_LIMIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    Local,
    Memory,
    /// A container's own layer.
    Overlay,
    /// Served by another machine or process.
    Remote,
}

#[derive(Clone, Debug)]
pub struct Disk {
    pub file_system: String,
    pub medium: Medium,
    pub free_bytes: u64,
    pub median_sync: Duration,
    pub slowest_sync: Duration,
}

impl Disk {
    /// If the directory does not exist yet, it probes the nearest ancestor that does.
    pub fn probe(data_dir: &Path) -> io::Result<Self> {
        let data_dir = std::path::absolute(data_dir)?;
        let is_there = |path: &&Path| path.symlink_metadata().is_ok();
        let place = data_dir.ancestors().find(is_there).unwrap_or(&data_dir);
        // Drop the path from `tempfile`'s error, because that file was never created.
        let file = tempfile::tempfile_in(place).map_err(|error| io::Error::from(error.kind()))?;
        // The first sync grows the file, so it is not counted. The journal only overwrites its
        // files.
        let sync = || {
            let started = Instant::now();
            file.write_all_at(&BLOCK, 0)
                .and_then(|()| file.sync_data())
                .map(|()| started.elapsed())
        };
        sync()?;
        let started = Instant::now();
        let mut syncs = vec![sync()?];
        while syncs.len() < SYNCS && started.elapsed() < TIME_LIMIT {
            syncs.push(sync()?);
        }
        syncs.sort();
        let (file_system, medium) = identify(rustix::fs::fstatfs(&file)?.f_type as u32);
        let space = rustix::fs::fstatvfs(&file)?;
        Ok(Self {
            file_system,
            medium,
            free_bytes: space.f_bavail * space.f_frsize,
            median_sync: syncs[syncs.len() / 2],
            slowest_sync: syncs[syncs.len() - 1],
        })
    }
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
