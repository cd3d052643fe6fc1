//! Which cores get a shard.

use crate::model::error::{Error, Result};

fn allowed_cores() -> Vec<usize> {
    let cores = core_affinity::get_core_ids().unwrap_or_default();
    cores.iter().map(|core| core.id).collect()
}

/// Every core that affinity and the cgroup's quota allow, up to `most`.
///
/// If that leaves some out, the host's name decides which, unless the caller `needs_the_first`. The
/// containers on a machine would otherwise all pin their shards to the same few cores.
pub fn default_cores(most: usize, needs_the_first: bool) -> Vec<usize> {
    let mut cores = allowed_cores();
    let count = std::thread::available_parallelism().map_or(most, |it| most.min(it.get()));
    if count < cores.len() && !needs_the_first {
        let hash = crc_fast::crc32_iscsi(rustix::system::uname().nodename().to_bytes());
        let first = hash as usize % (cores.len() / count) * count;
        cores.drain(..first);
    }
    cores.truncate(count);
    if cores.is_empty() { vec![0] } else { cores }
}

pub fn check_cores(wanted: &[usize]) -> Result<Vec<usize>> {
    let allowed = allowed_cores();
    let choices = || {
        allowed
            .iter()
            .map(usize::to_string)
            .collect::<Vec<_>>()
            .join(",")
    };
    for (at, core) in wanted.iter().enumerate() {
        if !allowed.contains(core) {
            return Err(Error::invalid(format!(
                "this process is not allowed to run on core {core}; choose from {}",
                choices()
            )));
        }
        if wanted[..at].contains(core) {
            return Err(Error::invalid(format!(
                "core {core} is listed twice; each core runs one shard"
            )));
        }
    }
    if wanted.is_empty() {
        return Err(Error::invalid(format!(
            "the list of cores is empty; choose from {}",
            choices()
        )));
    }
    Ok(wanted.to_vec())
}
