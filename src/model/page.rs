//! Pages of messages that were looked at and not consumed.

use std::fmt;
use std::str::FromStr;

use super::error::{Error, Result};
use super::ids::Offset;
use super::stored::StoredMessage;

/// Where a page starts. The default is the beginning.
///
/// It displays as, and parses from, an opaque string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    pub(crate) partition: u32,
    pub(crate) offset: Offset,
}

/// Messages of a group, partition by partition and oldest first.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MessagePage {
    /// The messages.
    pub messages: Vec<StoredMessage>,
    /// Where the next page starts, or `None` on the last page.
    pub next: Option<Cursor>,
}

/// Messages of one partition, in order.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReadPage {
    /// The messages.
    pub messages: Vec<StoredMessage>,
    /// The offset to continue reading from.
    pub next_offset: u64,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.partition, self.offset.0)
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = |(partition, offset): (&str, &str)| {
            Some(Self {
                partition: partition.parse().ok()?,
                offset: Offset(offset.parse().ok()?).min(Offset::LIMIT),
            })
        };
        let invalid = || {
            Error::invalid(format!(
                "\"{text:.80}\" is not a cursor; use the `next` value from the previous page"
            ))
        };
        text.split_once('-').and_then(parse).ok_or_else(invalid)
    }
}
