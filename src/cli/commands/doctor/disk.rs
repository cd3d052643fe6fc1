//! Finds the file system of the data directory and measures its sync time. The test file has no
//! name, so it disappears however the process ends.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::cli::file_system::Medium;

const BLOCK: [u8; 4096] = [0xA5; 4096];
const SYNCS: usize = 50;
/// Limits the measurement, so a slow disk gets fewer syncs.
const TIME_LIMIT: Duration = Duration::from_secs(1);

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
        let (file_system, medium) = Medium::of(place)?;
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
