//! How long a nacked message waits before its next attempt.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::error::{Error, Result};
#[cfg(feature = "server")]
use crate::model::json_schema::given;
use crate::model::limits;
use crate::model::time::to_ms;

const INITIAL_MS: u64 = 1000;
const FACTOR: f64 = 2.0;
const MAX_MS: u64 = 600_000;
const JITTER: f64 = 0.2;
const MAX_STEPS: u64 = 100;

/// How long a nacked message waits. The default starts at 1 s and doubles up to 10 minutes, with a
/// jitter of 0.2.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, rename_all_fields = "camelCase", try_from = "Fields")]
#[non_exhaustive]
#[must_use]
pub enum Backoff {
    /// A wait that grows with each failure.
    #[non_exhaustive]
    Exponential {
        /// The wait after the first failure.
        initial_ms: u64,
        /// Each further failure multiplies the wait by this factor.
        factor: f64,
        /// The longest wait.
        max_ms: u64,
        /// The largest fraction by which a wait is randomly shortened or lengthened, from 0 to 1.
        jitter: f64,
    },
    /// A fixed wait for each failure, in order. The last value is used for all later failures.
    #[non_exhaustive]
    Steps {
        /// The waits.
        steps_ms: Vec<u64>,
    },
}

impl Default for Backoff {
    fn default() -> Self {
        Self::Exponential {
            initial_ms: INITIAL_MS,
            factor: FACTOR,
            max_ms: MAX_MS,
            jitter: JITTER,
        }
    }
}

impl Backoff {
    /// Retries immediately.
    pub fn none() -> Self {
        Self::steps([Duration::ZERO])
    }

    /// Doubles from `initial` up to `max`, with the default jitter.
    pub fn exponential(initial: Duration, max: Duration) -> Self {
        Self::Exponential {
            initial_ms: to_ms(initial),
            factor: FACTOR,
            max_ms: to_ms(max),
            jitter: JITTER,
        }
    }

    /// Sets the growth factor of an exponential backoff. It has no effect on a list of steps.
    pub fn factor(mut self, by: f64) -> Self {
        if let Self::Exponential { factor, .. } = &mut self {
            *factor = by;
        }
        self
    }

    /// Sets the jitter of an exponential backoff, from 0 to 1. It has no effect on a list of steps.
    pub fn jitter(mut self, share: f64) -> Self {
        if let Self::Exponential { jitter, .. } = &mut self {
            *jitter = share;
        }
        self
    }

    /// Waits for each of `steps` in order. The last step is used for all later failures.
    pub fn steps(steps: impl IntoIterator<Item = Duration>) -> Self {
        Self::Steps {
            steps_ms: steps.into_iter().map(to_ms).collect(),
        }
    }

    /// The wait after failure number `failures`, counted from 1. `random` is uniform in 0..1.
    pub(crate) fn wait_ms(&self, failures: u32, random: f64) -> u64 {
        let earlier = failures.saturating_sub(1);
        match self {
            Self::Steps { steps_ms } => steps_ms
                .get(earlier as usize)
                .or(steps_ms.last())
                .copied()
                .unwrap_or(0),
            Self::Exponential { initial_ms: 0, .. } => 0,
            Self::Exponential {
                initial_ms,
                factor,
                max_ms,
                jitter,
            } => {
                let wait = (*initial_ms as f64 * factor.powf(earlier.into())).min(*max_ms as f64);
                ((wait * (1.0 + jitter * (2.0 * random - 1.0))).round() as u64).min(*max_ms)
            }
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self {
            Self::Steps { steps_ms } => {
                limits::check_range(
                    "the length of backoff.stepsMs",
                    steps_ms.len() as u64,
                    1,
                    MAX_STEPS,
                )?;
                steps_ms
                    .iter()
                    .try_for_each(|step| limits::check_delay("a step in backoff.stepsMs", *step))
            }
            Self::Exponential { factor, .. } if !(factor.is_finite() && *factor >= 1.0) => Err(
                Error::invalid(format!("backoff.factor is {factor}; it must be at least 1")),
            ),
            Self::Exponential { jitter, .. } if !(0.0..=1.0).contains(jitter) => {
                Err(Error::invalid(format!(
                    "backoff.jitter is {jitter}; it must be from 0 to 1"
                )))
            }
            Self::Exponential {
                initial_ms, max_ms, ..
            } => {
                limits::check_delay("backoff.maxMs", *max_ms)?;
                limits::check_range("backoff.initialMs", *initial_ms, 0, *max_ms)
            }
        }
    }
}

/// Both shapes in one struct, so that a wrong field gets its own error and not "no variant
/// matched".
#[derive(Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    expecting = "a backoff such as {\"initialMs\": 1000}"
)]
#[cfg_attr(feature = "server", schemars(extend("not" = {
    "anyOf": (["initialMs", "factor", "maxMs", "jitter"].map(|other| given(&["stepsMs", other])))
})))]
struct Fields {
    /// The wait after the first failure.
    #[cfg_attr(feature = "server", schemars(range(max = limits::MAX_DELAY_MS)))]
    initial_ms: Option<u64>,
    /// Each further failure multiplies the wait by this factor.
    #[cfg_attr(feature = "server", schemars(range(min = 1), extend("default" = FACTOR)))]
    factor: Option<f64>,
    /// The longest wait.
    #[cfg_attr(feature = "server", schemars(range(max = limits::MAX_DELAY_MS)))]
    max_ms: Option<u64>,
    /// The largest fraction by which a wait is randomly shortened or lengthened.
    #[cfg_attr(feature = "server", schemars(range(min = 0, max = 1), extend("default" = JITTER)))]
    jitter: Option<f64>,
    /// The wait after each failure, in order. The last value is used for all later failures.
    #[cfg_attr(feature = "server", schemars(length(min = 1, max = MAX_STEPS)))]
    #[cfg_attr(feature = "server", schemars(inner(range(max = limits::MAX_DELAY_MS))))]
    steps_ms: Option<Vec<u64>>,
}

/// Requests and replies share one schema, so that a client can send back the backoff that it read.
#[cfg(feature = "server")]
impl schemars::JsonSchema for Backoff {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Backoff".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let description = "How long a nacked message waits before its next attempt. Give either \
            `stepsMs`, or any of the other fields for an exponential backoff. A `PATCH` merges these \
            fields into the current backoff. To change its kind with a `PATCH`, also set the fields \
            of the current kind to `null`.";
        let mut schema = <Fields as schemars::JsonSchema>::json_schema(generator);
        schema.insert("description".to_owned(), description.into());
        schema.remove("required");
        schema
    }
}

impl TryFrom<Fields> for Backoff {
    type Error = &'static str;

    fn try_from(fields: Fields) -> Result<Self, Self::Error> {
        match fields {
            Fields {
                steps_ms: Some(steps_ms),
                initial_ms: None,
                factor: None,
                max_ms: None,
                jitter: None,
            } => Ok(Self::Steps { steps_ms }),
            Fields {
                steps_ms: Some(_), ..
            } => Err(
                "a backoff has either stepsMs or the exponential fields (initialMs, factor, maxMs and jitter), not both",
            ),
            Fields {
                initial_ms,
                factor,
                max_ms,
                jitter,
                ..
            } => {
                let initial_ms = initial_ms.unwrap_or(INITIAL_MS.min(max_ms.unwrap_or(MAX_MS)));
                Ok(Self::Exponential {
                    initial_ms,
                    factor: factor.unwrap_or(FACTOR),
                    max_ms: max_ms.unwrap_or(MAX_MS.max(initial_ms)),
                    jitter: jitter.unwrap_or(JITTER),
                })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_doubles_within_its_jitter_and_never_passes_its_cap() {
        let waits = |random| {
            [1, 2, 3, 20, u32::MAX].map(|failures| Backoff::default().wait_ms(failures, random))
        };
        assert_eq!(waits(0.5), [1000, 2000, 4000, 600_000, 600_000]);
        assert_eq!(waits(0.0), [800, 1600, 3200, 480_000, 480_000]);
        assert_eq!(waits(1.0), [1200, 2400, 4800, 600_000, 600_000]);
    }

    #[test]
    fn factor_and_jitter_can_be_set() {
        let backoff = Backoff::default().factor(3.0).jitter(0.0);
        assert_eq!(
            [1, 2, 3].map(|failures| backoff.wait_ms(failures, 0.9)),
            [1000, 3000, 9000]
        );
    }

    #[test]
    fn last_step_repeats() {
        let backoff = Backoff::Steps {
            steps_ms: vec![5, 50],
        };
        assert_eq!(
            [1, 2, 3].map(|failures| backoff.wait_ms(failures, 0.9)),
            [5, 50, 50]
        );
    }
}
