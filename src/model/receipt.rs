//! Receipts, and what a consumer can do with one.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::codec::{Codec, Reader, codec_struct};
use super::error::{Error, Result};
use super::ids::{ConnectionId, Epoch, GroupId, Offset};
use super::limits::{self, MAX_BATCH_BYTES, MAX_BATCH_MESSAGES, MAX_REASON_BYTES};
use super::time::to_ms;

/// Tells one lease of a message from every other. The epoch keeps leases that a crash forgot from
/// being reissued.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token {
    pub epoch: Epoch,
    pub serial: u32,
}

codec_struct!(Token { epoch, serial });

/// Identifies a lease, and is used to settle the message. A receipt is valid until the message is
/// leased again, even across a restart.
///
/// It displays as, and parses from, an opaque string.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Receipt {
    pub(crate) group: GroupId,
    pub(crate) partition: u32,
    pub(crate) offset: Offset,
    pub(crate) token: Token,
}

codec_struct!(Receipt {
    group,
    partition,
    offset,
    token
});

impl Receipt {
    pub(crate) fn not_issued_by(self, topic: &str) -> Error {
        Error::invalid(format!(
            "the receipt was not issued by {topic:?}; settle it where its message was leased"
        ))
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = Vec::with_capacity(32);
        self.put(&mut bytes);
        // A mistyped receipt must never pass for another message's.
        bytes.extend(crc_fast::crc32_iscsi(&bytes).to_le_bytes());
        f.write_str(&hex::encode(&bytes))
    }
}

impl FromStr for Receipt {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let bytes = hex::decode(text).ok()?;
            let (fields, checksum) = bytes.split_last_chunk()?;
            (crc_fast::crc32_iscsi(fields) == u32::from_le_bytes(*checksum))
                .then(|| Reader(fields).get().ok())?
        };
        parse().ok_or_else(|| {
            Error::invalid(format!(
                "\"{text:.80}\" is not a receipt; use a receipt exactly as the lease returned it"
            ))
        })
    }
}

impl serde::Serialize for Receipt {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// How an attempt failed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Nack {
    pub(crate) reason: Option<String>,
    pub(crate) delay_ms: Option<u64>,
    pub(crate) permanent: bool,
    /// It only ends the lease early, so later messages of its run keep theirs.
    pub(crate) is_timeout: bool,
    /// Its consumer closed cleanly, so it is a release unless that keeps happening to this message.
    pub(crate) is_clean_close: bool,
}

impl Nack {
    /// A failure that is retried after the group's backoff.
    pub fn retry() -> Self {
        Self::default()
    }

    /// A failure that a retry would not fix. The message is dead-lettered immediately.
    pub fn permanent() -> Self {
        Self {
            permanent: true,
            ..Self::default()
        }
    }

    pub(crate) fn dropped() -> Self {
        Self::retry().reason("the consumer dropped it without settling it")
    }

    /// Sets the reason for the failure. If this was the last attempt, the reason is stored with the
    /// dead letter.
    pub fn reason(mut self, reason: impl Into<String>) -> Self {
        let mut reason = reason.into();
        reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
        self.reason = Some(reason);
        self
    }

    /// Retries after this delay, instead of after the group's backoff.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay_ms = Some(to_ms(delay));
        self
    }
}

/// What a consumer says about a lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Ack,
    /// An ack that is stale once its lease has run out, though the message has not been leased
    /// again.
    AckInTime,
    Nack(Box<Nack>),
    Release,
    ReleaseAfter {
        delay_ms: u64,
    },
    /// A release of a message that reached no consumer, so its next delivery is no redelivery.
    GiveBack,
    Extend {
        lease_ms: u64,
    },
}

impl Verdict {
    #[inline]
    pub fn is_ack(&self) -> bool {
        matches!(self, Self::Ack | Self::AckInTime)
    }

    pub fn check(&self) -> Result<()> {
        match self {
            Self::Nack(nack) => limits::check_delay("delayMs", nack.delay_ms.unwrap_or(0)),
            Self::ReleaseAfter { delay_ms } => limits::check_delay("delayMs", *delay_ms),
            Self::Extend { lease_ms } => limits::check_lease(*lease_ms),
            Self::Ack | Self::AckInTime | Self::Release | Self::GiveBack => Ok(()),
        }
    }
}

/// The options for leasing a batch of messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct LeaseOptions {
    pub(crate) max_messages: usize,
    pub(crate) per_key: usize,
    pub(crate) lease_ms: Option<u64>,
    /// The leases never run out, but end when the broker stops. Their holder must be in this
    /// process.
    pub(crate) is_endless: bool,
    /// A message that comes back waits behind those that were already waiting, and does not take
    /// its old place.
    pub(crate) requeues_at_back: bool,
    /// No more is added once there is this much.
    pub(crate) enough_bytes: usize,
    /// The connection that asks, for operators to see.
    pub(crate) holder: Option<ConnectionId>,
}

impl LeaseOptions {
    /// Leases up to `max_messages` messages, at most one for each ordering key, for the group's
    /// lease time.
    pub fn new(max_messages: usize) -> Self {
        // A message may take half of a reply, so stopping at half keeps the reply within the whole.
        Self {
            max_messages,
            per_key: 1,
            lease_ms: None,
            is_endless: false,
            requeues_at_back: false,
            enough_bytes: MAX_BATCH_BYTES / 2,
            holder: None,
        }
    }

    /// Allows up to this many messages with the same ordering key, in order. If one of them fails,
    /// the later messages with that key are released without using an attempt.
    pub fn per_key(mut self, per_key: usize) -> Self {
        self.per_key = per_key;
        self
    }

    /// Leases for this long, instead of for the group's lease time.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease_ms = Some(to_ms(lease));
        self
    }

    pub(crate) fn check(&self) -> Result<()> {
        limits::check_range(
            "maxMessages",
            self.max_messages as u64,
            1,
            MAX_BATCH_MESSAGES as u64,
        )?;
        limits::check_range("perKey", self.per_key as u64, 1, MAX_BATCH_MESSAGES as u64)?;
        self.lease_ms.map_or(Ok(()), limits::check_lease)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn receipt_survives_as_text_and_no_single_typo_passes() {
        let token = Token {
            epoch: Epoch(3),
            serial: 70_000,
        };
        let receipt = Receipt {
            group: GroupId(1 << 50),
            partition: 5,
            offset: Offset(12_345),
            token,
        };
        let text = receipt.to_string();
        assert_eq!(text.parse(), Ok(receipt));
        for at in 0..text.len() {
            let typo = if &text[at..=at] == "0" { "1" } else { "0" };
            assert!(
                format!("{}{typo}{}", &text[..at], &text[at + 1..])
                    .parse::<Receipt>()
                    .is_err()
            );
            assert!(text[..at].parse::<Receipt>().is_err());
        }
    }
}
