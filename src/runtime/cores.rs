//! Which cores get a shard.

use crate::model::error::{Error, Result};

/// Checks the cores that were asked for. With none, it takes every core that affinity and cgroup
/// quota allow.
pub fn choose_cores(wanted: Option<&[usize]>) -> Result<Vec<usize>> {
    let mut allowed: Vec<usize> = core_affinity::get_core_ids()
        .unwrap_or_default()
        .iter()
        .map(|core| core.id)
        .collect();
    let Some(wanted) = wanted else {
        allowed.truncate(std::thread::available_parallelism().map_or(usize::MAX, usize::from));
        return if allowed.is_empty() {
            Ok(vec![0])
        } else {
            Ok(allowed)
        };
    };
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
                "this process may not run on core {core}; choose among {}",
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
            "the list of cores is empty; choose among {}",
            choices()
        )));
    }
    Ok(wanted.to_vec())
}
