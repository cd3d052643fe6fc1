//! The compatibility level and the mode: of each subject, or else the global ones.

use serde::{Deserialize, Serialize};

use super::Registry;
use crate::model::schema::Compatibility;

/// In place of a subject, for the global settings.
pub const GLOBAL: &str = "";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compatibility: Option<Level>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub normalize: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Level {
    #[default]
    Backward,
    BackwardTransitive,
    Forward,
    ForwardTransitive,
    Full,
    FullTransitive,
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Mode {
    #[default]
    ReadWrite,
    ReadOnly,
    /// As the global mode, it holds for subjects that have their own too.
    #[serde(rename = "READONLY_OVERRIDE")]
    ReadOnlyOverride,
    /// A new version comes with its id, and is not compared with the others.
    Import,
}

impl Level {
    pub fn compatibility(self) -> Compatibility {
        match self {
            Self::Backward | Self::BackwardTransitive => Compatibility::Backward,
            Self::Forward | Self::ForwardTransitive => Compatibility::Forward,
            Self::Full | Self::FullTransitive => Compatibility::Full,
            Self::None => Compatibility::None,
        }
    }

    /// Whether a new version is compared with all the others, and not only the latest.
    pub fn is_transitive(self) -> bool {
        matches!(
            self,
            Self::BackwardTransitive | Self::ForwardTransitive | Self::FullTransitive
        )
    }
}

impl Registry {
    pub fn level(&self, subject: &str) -> Level {
        self.setting(subject, |it| it.compatibility)
    }

    pub fn normalizes(&self, subject: &str) -> bool {
        self.setting(subject, |it| it.normalize)
    }

    pub fn mode(&self, subject: &str) -> Mode {
        match self.own_settings(GLOBAL).mode {
            Some(Mode::ReadOnlyOverride) => Mode::ReadOnlyOverride,
            _ => self.setting(subject, |it| it.mode),
        }
    }

    fn setting<T: Default>(&self, subject: &str, pick: fn(Settings) -> Option<T>) -> T {
        let own = pick(self.own_settings(subject));
        (own.or_else(|| pick(self.own_settings(GLOBAL)))).unwrap_or_default()
    }
}
