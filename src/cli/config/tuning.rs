//! Per-core settings, given as `--core 3:spin=5ms` or as `[core.3]` in the file.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

use super::settings::{Cores, Size, Span, as_typed, cause_of};
use crate::CoreTuning;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table of settings, such as [core.3] and then spin = \"5ms\""
)]
pub struct CoreSettings {
    #[serde(deserialize_with = "as_typed")]
    spin: Option<Span>,
    #[serde(deserialize_with = "as_typed")]
    batch_size: Option<Size>,
    #[serde(deserialize_with = "as_typed")]
    ring_size: Option<Size>,
    #[serde(deserialize_with = "as_typed")]
    journal_size: Option<Size>,
}

impl From<CoreSettings> for CoreTuning {
    fn from(settings: CoreSettings) -> Self {
        Self {
            spin: settings.spin.map(|span| span.0),
            batch_bytes: settings.batch_size.map(|size| size.0),
            ring_bytes: settings.ring_size.map(|size| size.0),
            journal_bytes: settings.journal_size.map(|size| size.0),
        }
    }
}

/// Settings for some of the cores.
#[derive(Clone, Debug, PartialEq)]
pub struct CoreOverride {
    pub cores: Cores,
    pub settings: CoreSettings,
}

impl FromStr for CoreOverride {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "expected CORES:SETTINGS, such as 3:spin=5ms,batch_size=8KiB; to choose \
                            which cores run shards, use --cores";
        let (cores, pairs) = text.split_once(':').ok_or(FORM)?;
        let entry = |pair: &str| {
            pair.split_once('=')
                .map(|(key, value)| (key.trim().replace('-', "_"), value.into()))
        };
        let table: toml::Table = pairs
            .split(',')
            .map(entry)
            .collect::<Option<_>>()
            .ok_or(FORM)?;
        Ok(Self {
            cores: cores.parse()?,
            settings: table.try_into().map_err(|error| cause_of(&error))?,
        })
    }
}

/// Reads the `[core.N]` tables. Where they overlap, the one for fewer cores comes later, and so
/// wins.
pub fn tables<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<CoreOverride>, D::Error> {
    struct Tables;

    impl<'de> serde::de::Visitor<'de> for Tables {
        type Value = BTreeMap<Cores, CoreSettings>;

        fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
            out.write_str("a table such as [core.3]; to choose which cores run shards, use `cores`")
        }

        fn visit_map<A: serde::de::MapAccess<'de>>(
            self,
            tables: A,
        ) -> Result<Self::Value, A::Error> {
            Deserialize::deserialize(serde::de::value::MapAccessDeserializer::new(tables))
        }
    }

    let tables = source.deserialize_map(Tables)?;
    let mut overrides = Vec::from_iter(
        tables
            .into_iter()
            .map(|(cores, settings)| CoreOverride { cores, settings }),
    );
    overrides.sort_by_key(|it| std::cmp::Reverse(it.cores.0.len()));
    Ok(overrides)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mistaken_flag_names_the_fix() {
        for (typed, fix) in [
            ("3", "to choose which cores run shards, use --cores"),
            ("3:spin", "3:spin=5ms"),
            ("all:spin=1ms", "0,1 or 4-7"),
            ("3:spn=1ms", "did you mean \"spin\"?"),
            ("3:spin=1", "needs a unit"),
        ] {
            let error = typed.parse::<CoreOverride>().unwrap_err();
            assert!(error.contains(fix), "{error}");
        }
    }
}
