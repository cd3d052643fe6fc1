//! How nodes of different releases agree on one format, for their messages and their logs.
//!
//! The catalog records the format in use. A newer release keeps to it until every member has that
//! release, and the primary then raises it. So nodes can be upgraded one at a time, and can go back
//! until the last one has been.
//!
//! Invariant: the format in use never falls.

use crate::model::codec::codec_struct;
use crate::model::error::{Error, ErrorKind, Result};
use crate::storage::FORMAT_VERSION;

/// The formats that a release can use in a cluster.
#[derive(Clone, Copy, Debug)]
pub struct Formats {
    pub oldest: u32,
    pub newest: u32,
}

/// What a node says of formats when it connects. Its encoding must never change.
#[derive(Clone, Copy)]
pub struct FormatOffer {
    pub known: Formats,
    /// `None` until it has its cluster's catalog.
    pub in_use: Option<u32>,
}

codec_struct!(Formats { oldest, newest });
codec_struct!(FormatOffer { known, in_use });

impl Formats {
    pub const OF_THIS_RELEASE: Self = Self {
        oldest: FORMAT_VERSION as u32,
        newest: FORMAT_VERSION as u32,
    };

    fn has(self, format: u32) -> bool {
        (self.oldest..=self.newest).contains(&format)
    }

    /// Fails unless this node can take part in a cluster that has the format `in_use`.
    pub fn check(self, in_use: Option<u32>) -> Result<()> {
        match in_use.filter(|it| !self.has(*it)) {
            Some(format) => {
                let message = format!("the cluster {}", self.describe_mismatch(format));
                Err(Error::new(ErrorKind::Unsupported, message))
            }
            None => Ok(()),
        }
    }

    pub fn describe_mismatch(self, format: u32) -> String {
        let advice = match format > self.newest {
            true => "upgrade this node",
            false => "first upgrade every node to an intermediate release",
        };
        format!("uses format {format}, which this node's release does not support; {advice}")
    }
}

impl FormatOffer {
    /// One of the two may not have heard yet that the format has been raised.
    pub fn is_compatible_with(self, other: Self) -> bool {
        let can_follow = |one: Self, two: Self| two.in_use.is_none_or(|it| one.known.has(it));
        let have_one_in_common =
            self.known.has(other.known.oldest) || other.known.has(self.known.oldest);
        have_one_in_common && can_follow(self, other) && can_follow(other, self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offer(oldest: u32, newest: u32, in_use: Option<u32>) -> FormatOffer {
        let known = Formats { oldest, newest };
        FormatOffer { known, in_use }
    }

    #[test]
    fn two_nodes_are_compatible_if_each_knows_the_format_that_the_other_uses() {
        let cases = [
            (offer(2, 2, Some(2)), offer(2, 3, Some(2)), true),
            (offer(2, 2, Some(2)), offer(2, 3, None), true),
            (offer(2, 3, Some(3)), offer(2, 3, Some(2)), true),
            (offer(2, 3, Some(3)), offer(3, 4, None), true),
            (offer(2, 3, Some(3)), offer(2, 2, None), false),
            (offer(2, 3, Some(2)), offer(3, 4, None), false),
            (offer(2, 2, None), offer(3, 4, None), false),
        ];
        for (number, (one, other, expected)) in cases.into_iter().enumerate() {
            assert_eq!(one.is_compatible_with(other), expected, "case {number}");
            assert_eq!(other.is_compatible_with(one), expected, "case {number}");
        }
    }
}
