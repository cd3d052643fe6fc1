//! Checks the receipts that a transaction is to ack, so that their leases can be pinned.
//!
//! A receipt is valid until its message is leased again, even after its lease has expired. Only a
//! live lease can be pinned, so an expired one is renewed first.

use crate::model::receipt::Receipt;
use crate::model::time::Time;
use crate::partition::Stall;
use crate::partition::group::ack_state::DeliveryState;
use crate::partition::group::context::GroupContext;
use crate::partition::group::groups::Groups;
use crate::partition::group::settle::Settler;

/// The first receipt that can no longer ack its message. Stalls if a message is on offer again.
pub fn find_stale(groups: &Groups, receipts: &[Receipt]) -> Result<Option<Receipt>, Stall> {
    for receipt in receipts {
        let Some(group) = groups.peek(receipt.group) else {
            return Ok(Some(*receipt));
        };
        match group.ack_state().current(receipt.offset, receipt.token) {
            Some(delivery) if delivery.is_leased() => {}
            Some(delivery) if group.is_first_of_key(receipt.offset, *delivery) => {
                group.check_not_offered(receipt.offset)?;
            }
            _ => return Ok(Some(*receipt)),
        }
    }
    Ok(None)
}

/// Renews the leases that have expired, for no time at all: if the transaction aborts, they expire
/// again at once. No receipt may be stale.
pub fn renew_expired(context: &mut GroupContext<'_>, receipts: &[Receipt], now: Time) {
    for receipt in receipts {
        let at = context.groups.index_of(receipt.group);
        let ack_state = context.groups[at].ack_state();
        if let Some(&delivery) = ack_state.current(receipt.offset, receipt.token)
            && !delivery.is_leased()
        {
            let mut settler = Settler::new(context.reborrow(), at, now);
            let is_renewed = settler.extend(receipt.offset, &delivery, now);
            debug_assert!(is_renewed, "the receipt was checked");
        }
    }
}

/// The leases that are still pinned. A purge or a seek may have removed the others.
pub fn pinned_leases(groups: &Groups, receipts: &[Receipt]) -> Vec<(Receipt, DeliveryState)> {
    let with_lease = |receipt: &Receipt| Some((*receipt, groups.pinned(receipt)?));
    receipts.iter().filter_map(with_lease).collect()
}
