//! A message in a consumer's hands.

use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use super::confirm::Confirm;
use crate::model::error::Result;
use crate::model::receipt::{Nack, Receipt, Verdict};
use crate::model::stored::StoredMessage;
use crate::model::time::{WallTime, to_ms};
use crate::partition::{Offer, Settlement};
use crate::shard::{GroupHandle, ShardRef};

/// A leased message. It dereferences to the [`StoredMessage`].
///
/// Each way to settle it returns at once, with a [`Confirm`] to wait on or ignore. Dropping it
/// unsettled, as in a panic, is a nack.
pub struct Delivery {
    group: ShardRef<GroupHandle>,
    offer: Offer,
    is_settled: bool,
}

impl Delivery {
    #[inline]
    pub(in crate::broker) fn new(
        group: ShardRef<GroupHandle>,
        offer: Offer,
        is_settled: bool,
    ) -> Self {
        Self {
            group,
            offer,
            is_settled,
        }
    }

    /// The message.
    pub fn message(&self) -> &StoredMessage {
        &self.offer.message
    }

    /// Which attempt this is, counted from 1.
    pub fn attempt(&self) -> u32 {
        self.offer.attempt
    }

    pub(crate) fn is_redelivery(&self) -> bool {
        self.offer.is_redelivery
    }

    #[cfg(feature = "server")]
    pub(crate) fn first_attempt_at(&self) -> WallTime {
        self.offer.first_at
    }

    /// The receipt for this lease.
    pub fn receipt(&self) -> Receipt {
        let Offer { message, token, .. } = &self.offer;
        Receipt {
            group: self.group.id(),
            partition: message.partition.index,
            offset: message.offset,
            token: *token,
        }
    }

    /// Whether it came settled, as it does from a group that delivers at most once.
    pub fn is_settled(&self) -> bool {
        self.is_settled
    }

    /// Leaves the lease running, to be settled by receipt through a [`Consumer`](crate::Consumer).
    pub fn into_receipt(mut self) -> Receipt {
        self.is_settled = true;
        self.receipt()
    }

    /// The message is done with.
    #[inline]
    pub fn ack(self) -> Result<Confirm<()>> {
        self.finish(Verdict::Ack)
    }

    /// The attempt failed. The message is retried after the group's backoff, or dead-lettered if
    /// that was its last.
    pub fn nack(self) -> Result<Confirm<()>> {
        self.nack_with(Nack::retry())
    }

    /// A nack with a reason or a delay of its own, or a permanent one.
    pub fn nack_with(self, nack: Nack) -> Result<Confirm<()>> {
        let verdict = Verdict::Nack(Box::new(nack));
        verdict.check()?;
        self.finish(verdict)
    }

    /// Gives the message back at once, without using an attempt.
    pub fn release(self) -> Result<Confirm<()>> {
        self.finish(Verdict::Release)
    }

    /// Has the lease end `lease` from now.
    pub fn extend(&self, lease: Duration) -> Result<Confirm<()>> {
        let verdict = Verdict::Extend {
            lease_ms: to_ms(lease),
        };
        verdict.check()?;
        self.send(verdict)
    }

    #[inline]
    fn finish(mut self, verdict: Verdict) -> Result<Confirm<()>> {
        self.is_settled = true;
        self.send(verdict)
    }

    #[inline]
    fn send(&self, verdict: Verdict) -> Result<Confirm<()>> {
        let Offer { message, token, .. } = &self.offer;
        let settlement = Settlement {
            offset: message.offset,
            token: *token,
            verdict,
        };
        self.group
            .settle(message.partition.index, [settlement])
            .map(Confirm::new)
    }
}

impl Deref for Delivery {
    type Target = StoredMessage;

    fn deref(&self) -> &StoredMessage {
        self.message()
    }
}

impl Drop for Delivery {
    #[inline]
    fn drop(&mut self) {
        if !self.is_settled {
            // If the broker has stopped, the lease runs out by itself.
            self.send(Verdict::Nack(Box::new(Nack::dropped()))).ok();
        }
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("message", self.message())
            .field("attempt", &self.attempt())
            .finish()
    }
}
