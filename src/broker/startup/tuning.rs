//! Settings that trade one kind of performance for another: what was asked for, and what each shard
//! then gets.

use std::time::Duration;

use crate::model::error::{Error, Result};
use crate::model::limits::check_range;
use crate::shard::{BATCH_BYTES, Tuning};

const DEFAULT_SPIN: Duration = Duration::from_micros(50);
const MAX_SPIN_US: u64 = 10_000;
/// The share of the memory budget that the rings take together by default, and the most that they
/// may take. As much again may be waiting for a checkpoint, and the rest must hold indexes,
/// requests and topics that live in memory.
const DEFAULT_RINGS_SHARE: u64 = 8;
const MAX_RINGS_SHARE: u64 = 4;

const LEAST_DEFAULT_MEMORY_BYTES: u64 = 512 << 20;
/// This gives each shard a ring of 8 MiB. A smaller one would call for a checkpoint every few
/// milliseconds under load.
const DEFAULT_MEMORY_BYTES_PER_SHARD: u64 = 64 << 20;

const SMALLEST_DEFAULT_MEMORY_BYTES: u64 = 8 << 20;

/// The memory that the process may use beyond its budget.
pub(crate) fn overhead_bytes(shards: usize) -> u64 {
    (64 << 20) + (16 << 20) * shards as u64
}

/// How many shards a process that may use `usable_bytes` has memory for.
pub(super) fn most_default_shards(usable_bytes: u64) -> usize {
    (usable_bytes / DEFAULT_MEMORY_BYTES_PER_SHARD).max(1) as usize
}

/// The memory budget of a broker that was given none, in a process that may use `usable_bytes`.
pub(super) fn default_memory_bytes(shards: usize, usable_bytes: u64) -> u64 {
    let wanted = DEFAULT_MEMORY_BYTES_PER_SHARD * shards as u64;
    let wanted = wanted.min(usable_bytes / 4).max(LEAST_DEFAULT_MEMORY_BYTES);
    let room = (usable_bytes / 2).min(usable_bytes.saturating_sub(overhead_bytes(shards)));
    wanted.min(room).max(SMALLEST_DEFAULT_MEMORY_BYTES)
}

/// Tuning settings for the shard on one core. Any setting that you do not set here has the
/// broker-wide value.
///
/// ```no_run
/// use std::time::Duration;
/// use tolva::{Broker, CoreTuning};
///
/// let awake = CoreTuning::default().spin(Duration::from_millis(5));
/// let broker = Broker::builder().cores([2, 3]).tune_core(3, awake).open()?;
/// # Ok::<(), tolva::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct CoreTuning {
    pub(crate) spin: Option<Duration>,
    pub(crate) batch_bytes: Option<u64>,
    pub(crate) ring_bytes: Option<u64>,
    pub(crate) journal_bytes: Option<u64>,
}

impl CoreTuning {
    /// Overrides [`BrokerBuilder::spin`](crate::BrokerBuilder::spin).
    pub fn spin(self, spin: Duration) -> Self {
        Self {
            spin: Some(spin),
            ..self
        }
    }

    /// Overrides [`BrokerBuilder::batch_bytes`](crate::BrokerBuilder::batch_bytes).
    pub fn batch_bytes(self, bytes: u64) -> Self {
        Self {
            batch_bytes: Some(bytes),
            ..self
        }
    }

    /// Overrides [`BrokerBuilder::ring_bytes`](crate::BrokerBuilder::ring_bytes).
    pub fn ring_bytes(self, bytes: u64) -> Self {
        Self {
            ring_bytes: Some(bytes),
            ..self
        }
    }

    /// Overrides [`BrokerBuilder::journal_bytes`](crate::BrokerBuilder::journal_bytes).
    pub fn journal_bytes(self, bytes: u64) -> Self {
        Self {
            journal_bytes: Some(bytes),
            ..self
        }
    }

    /// Each setting from `self` if it is there, and otherwise from `fallback`.
    pub(crate) fn or(self, fallback: Self) -> Self {
        Self {
            spin: self.spin.or(fallback.spin),
            batch_bytes: self.batch_bytes.or(fallback.batch_bytes),
            ring_bytes: self.ring_bytes.or(fallback.ring_bytes),
            journal_bytes: self.journal_bytes.or(fallback.journal_bytes),
        }
    }

    fn check(&self, whose: &str) -> Result<()> {
        let spin_us = self
            .spin
            .map(|spin| spin.as_micros().try_into().unwrap_or(u64::MAX));
        let ranges = [
            ("spin in microseconds", spin_us, 0, MAX_SPIN_US),
            ("batch size in bytes", self.batch_bytes, 1 << 10, 256 << 10),
            ("ring size in bytes", self.ring_bytes, 64 << 10, u64::MAX),
            (
                "journal length in bytes",
                self.journal_bytes,
                64 << 10,
                1 << 30,
            ),
        ];
        ranges
            .into_iter()
            .try_for_each(|(what, value, least, most)| {
                value.map_or(Ok(()), |value| {
                    check_range(&format!("{whose} {what}"), value, least, most)
                })
            })
    }
}

/// All the tuning that a builder has been given.
#[derive(Clone, Debug, Default)]
pub(in crate::broker) struct TuningOverrides {
    pub common: CoreTuning,
    /// Later ones beat earlier ones.
    pub per_core: Vec<(usize, CoreTuning)>,
}

impl TuningOverrides {
    /// The tuning of the shard on each of `cores`.
    pub fn resolve(&self, cores: &[usize], memory_bytes: u64) -> Result<Vec<Tuning>> {
        self.common.check("the")?;
        for (core, own) in &self.per_core {
            if !cores.contains(core) {
                let fix = format!(
                    "add it to the list of cores, which is {cores:?}, or remove its settings"
                );
                return Err(Error::invalid(format!(
                    "core {core} has tuning settings but runs no shard; {fix}"
                )));
            }
            own.check(&format!("core {core}'s"))?;
        }
        let even_ring_bytes = memory_bytes / DEFAULT_RINGS_SHARE / cores.len() as u64;
        let tuning_of = |core: &usize| {
            let own = self.per_core.iter().filter(|(tuned, _)| tuned == core);
            let asked = own.fold(self.common, |earlier, (_, later)| later.or(earlier));
            Tuning {
                core: *core,
                spin: asked.spin.unwrap_or(DEFAULT_SPIN),
                is_spin_adaptive: asked.spin.is_none(),
                batch_bytes: asked
                    .batch_bytes
                    .map_or(BATCH_BYTES, |bytes| bytes as usize),
                ring_bytes: asked.ring_bytes.unwrap_or(even_ring_bytes) as usize,
                journal_bytes: asked.journal_bytes,
            }
        };
        let tunings: Vec<_> = cores.iter().map(tuning_of).collect();
        let rings = tunings.iter().map(|it| it.ring_bytes as u128).sum::<u128>();
        let most = memory_bytes / MAX_RINGS_SHARE;
        if rings > most.into() {
            return Err(Error::invalid(format!(
                "the rings of all shards total {rings} bytes, but the limit is a quarter of the \
                 memory budget ({most} bytes); lower the ring size, or raise the budget"
            )));
        }
        Ok(tunings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEMORY_BYTES: u64 = 64 << 20;

    #[test]
    fn default_budget_grows_with_the_shards_as_far_as_the_machine_allows() {
        let cores = Vec::from_iter(0..64);
        let memory_bytes = default_memory_bytes(cores.len(), 256 << 30);
        assert_eq!(memory_bytes, 4 << 30);
        let tunings = TuningOverrides::default().resolve(&cores, memory_bytes);
        assert!(tunings.unwrap().iter().all(|it| it.ring_bytes == 8 << 20));

        assert_eq!(default_memory_bytes(64, 8 << 30), 2 << 30);
        assert_eq!(default_memory_bytes(8, 256 << 30), 512 << 20);
    }

    #[test]
    fn defaults_fit_a_container_on_a_machine_with_many_cores() {
        for limit_mib in [96, 128, 256, 512, 608, 1024, 4096] {
            let limit = limit_mib << 20;
            let shards = most_default_shards(limit).min(128);
            let peak = default_memory_bytes(shards, limit) + overhead_bytes(shards);
            assert!(peak <= limit, "{limit_mib} MiB");
        }
        assert_eq!(default_memory_bytes(2, 1 << 30), 512 << 20);
        assert_eq!(default_memory_bytes(2, 256 << 20), 128 << 20);
    }

    #[test]
    fn core_overrides_only_what_it_sets() {
        let blank = CoreTuning::default();
        let long = Duration::from_millis(5);
        let per_core = vec![
            (3, blank.spin(Duration::ZERO).ring_bytes(1 << 20)),
            (3, blank.spin(long)),
        ];
        let overrides = TuningOverrides {
            common: blank.batch_bytes(4096),
            per_core,
        };
        let plain = Tuning {
            is_spin_adaptive: true,
            core: 1,
            spin: DEFAULT_SPIN,
            batch_bytes: 4096,
            ring_bytes: 4 << 20,
            journal_bytes: None,
        };
        assert_eq!(
            overrides.resolve(&[3, 1], MEMORY_BYTES),
            Ok(vec![
                Tuning {
                    core: 3,
                    spin: long,
                    is_spin_adaptive: false,
                    ring_bytes: 1 << 20,
                    ..plain
                },
                plain
            ])
        );
    }

    #[test]
    fn refusals_name_the_core_and_the_fix() {
        let blank = CoreTuning::default();
        for (common, own, words) in [
            (
                blank,
                (2, blank),
                "core 2 has tuning settings but runs no shard; add it to the list of cores, which \
                 is [0, 1]",
            ),
            (
                blank,
                (1, blank.batch_bytes(1 << 20)),
                "core 1's batch size in bytes is 1048576; it must be from",
            ),
            (
                blank.spin(Duration::MAX),
                (1, blank),
                "the spin in microseconds",
            ),
            (
                blank.ring_bytes(8 << 20),
                (1, blank.ring_bytes(9 << 20)),
                "a quarter of the memory budget",
            ),
            (
                blank.ring_bytes(u64::MAX),
                (1, blank),
                "a quarter of the memory budget",
            ),
        ] {
            let error = TuningOverrides {
                common,
                per_core: vec![own],
            }
            .resolve(&[0, 1], MEMORY_BYTES)
            .unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
        }
    }
}
