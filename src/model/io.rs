//! How the shards do their I/O.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The kernel interface that shards use for sockets and files. Both interfaces give the same
/// guarantees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum IoBackend {
    /// io_uring, which has the lower latency.
    #[default]
    Uring,
    /// epoll, with disk work on helper threads. It works where io_uring is forbidden.
    Epoll,
}

/// The back end that a broker uses, and why.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct IoChoice {
    /// The back end in use. It is `epoll` if any shard uses epoll.
    pub backend: IoBackend,
    /// Why this back end was chosen.
    pub reason: String,
}

impl fmt::Display for IoBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Uring => "uring",
            Self::Epoll => "epoll",
        })
    }
}

impl FromStr for IoBackend {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "uring" | "io_uring" => Ok(Self::Uring),
            "epoll" => Ok(Self::Epoll),
            _ => Err("write uring or epoll"),
        }
    }
}
