//! A message in a consumer's hands.

use super::confirm::Confirm;
use crate::handle_methods::delivery_methods;
use crate::model::error::Result;
use crate::model::receipt::{Receipt, Verdict};
use crate::model::stored::StoredMessage;
use crate::model::time::WallTime;
use crate::partition::{Offer, Settlement};
use crate::shard::{GroupHandle, ShardRef, SyncTiming};

/// A leased message. It dereferences to the [`StoredMessage`].
///
/// The methods that settle a delivery return immediately with a [`Confirm`], which you can wait on
/// or ignore. Dropping an unsettled delivery, for example during a panic, nacks the message.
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

    /// The number of this delivery attempt. The first attempt is 1.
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

    /// For a delivery that will not be sent to its client after all.
    #[cfg(feature = "server")]
    pub(crate) fn give_back(self) {
        // It fails only if the group or the broker has gone, and the lease with it.
        self.finish(Verdict::GiveBack).ok();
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

    /// Whether the message was already settled on delivery, as in an at-most-once group.
    pub fn is_settled(&self) -> bool {
        self.is_settled
    }

    /// Converts the delivery into its receipt without ending the lease. Use the receipt to settle
    /// the message later through a [`Consumer`](crate::Consumer).
    pub fn into_receipt(mut self) -> Receipt {
        self.is_settled = true;
        self.receipt()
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
            .settle(message.partition.index, [settlement], SyncTiming::AtOnce)
            .map(Confirm::new)
    }
}

// `ack`, `nack`, `release` and `extend`, and the nack on drop.
delivery_methods!();
