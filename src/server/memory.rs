//! Charges requests and replies to the memory budget while they pass through.
//!
//! Together they count as one more topic, so they can neither take all of the budget nor be shut
//! out by a full queue.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::context::ShardContext;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::stored::StoredMessage;
use crate::shard::{CreditCounter, Shared};

/// A request up to this size is charged but never refused. A full batch of acks fits, and acks are
/// what frees memory.
pub const SMALL_BYTES: usize = 64 << 10;
const ROOM_TIMEOUT: Duration = Duration::from_secs(2);
/// The budget wakes only topics. Large requests are rare, so they poll.
const ROOM_RETRY: Duration = Duration::from_millis(5);
/// The share of the budget that replies may hold while their clients read them.
const REPLY_SHARE: usize = 4;

/// What all shards' requests and replies hold.
pub struct TransferTotals {
    held: CreditCounter,
    /// The part of that which is replies. Only they hold back a lease, so it never waits behind
    /// blocked publishes.
    unread: CreditCounter,
}

/// One shard's way to the totals and to the budget.
pub struct Transfers {
    shard: usize,
    shared: Arc<Shared>,
    totals: Arc<TransferTotals>,
}

/// One request's or reply's part of the totals. Dropping it gives the memory back, which must
/// happen on the shard that made it.
pub struct Charge {
    transfers: Arc<Transfers>,
    bytes: usize,
}

impl TransferTotals {
    pub fn new(shared: &Shared) -> Self {
        let budget_bytes = shared.budget.total();
        Self {
            held: CreditCounter::new(shared.shard_count(), budget_bytes),
            unread: CreditCounter::new(shared.shard_count(), budget_bytes / REPLY_SHARE),
        }
    }
}

impl Transfers {
    pub fn new(shard: usize, shared: &Arc<Shared>, totals: Arc<TransferTotals>) -> Arc<Self> {
        Arc::new(Self {
            shard,
            shared: shared.clone(),
            totals,
        })
    }

    pub fn empty_charge(self: &Arc<Self>) -> Charge {
        Charge {
            transfers: self.clone(),
            bytes: 0,
        }
    }

    pub fn has_room_for_replies(&self) -> bool {
        let most = self.shared.budget.total() / REPLY_SHARE;
        self.totals.unread.satisfies(|unread| unread < most)
    }

    /// Whether a reply with `messages` may be made now. If not, give them back and
    /// [`await_reply_memory`].
    pub fn can_reply_with<'a>(
        &self,
        messages: impl IntoIterator<Item = &'a StoredMessage>,
    ) -> bool {
        self.has_room_for_replies()
            || messages.into_iter().map(|it| it.bytes.len()).sum::<usize>() <= SMALL_BYTES
    }
}

/// Waits a moment for clients to read their replies.
pub async fn await_reply_memory(context: &ShardContext) -> Result<()> {
    let room = async {
        while !context.transfers.has_room_for_replies() {
            context.host.sleep(ROOM_RETRY).await;
        }
    };
    context.wait(ROOM_TIMEOUT, room).await.ok_or_else(|| {
        let total = context.transfers.shared.budget.total() >> 20;
        let cause = format!(
            "replies that have not been read yet fill their share of the {total} MiB memory budget"
        );
        Error::new(
            ErrorKind::Full,
            format!("{cause}; try again shortly, ask for fewer messages, or raise the budget"),
        )
    })
}

impl Charge {
    pub fn new(context: &ShardContext) -> Self {
        context.transfers.empty_charge()
    }

    /// Takes `bytes` more, before they are allocated. It waits a moment for room.
    pub async fn grow(&mut self, context: &ShardContext, bytes: usize) -> Result<()> {
        let budget = &context.transfers.shared.budget;
        let wanted = self.bytes + bytes;
        if wanted <= SMALL_BYTES {
            self.force(bytes);
            return Ok(());
        }
        let refused = |kind, why: &str, advice: &str| {
            let total = budget.total() >> 20;
            let cause =
                format!("the request needs {wanted} bytes, {why} the {total} MiB memory budget");
            Error::new(kind, format!("{cause}; {advice}, or raise the budget"))
        };
        if wanted > budget.largest_charge() {
            return Err(refused(
                ErrorKind::TooLarge,
                "too much for",
                "send less at once",
            ));
        }
        let room = async {
            // What it holds already does not count against it, or a large request could not finish.
            while !self.try_grow_beside(self.bytes, bytes) {
                context.host.sleep(ROOM_RETRY).await;
            }
        };
        let charged = context.wait(ROOM_TIMEOUT, room).await;
        charged.ok_or_else(|| refused(ErrorKind::Full, "more than is free of", "try again shortly"))
    }

    /// Takes `bytes` more if they are free now.
    pub fn try_grow(&mut self, bytes: usize) -> bool {
        self.try_grow_beside(0, bytes)
    }

    fn try_grow_beside(&mut self, exempt_bytes: usize, bytes: usize) -> bool {
        let transfers = &self.transfers;
        let held = || transfers.totals.held.total().saturating_sub(exempt_bytes);
        let budget = &transfers.shared.budget;
        let is_charged = budget.try_charge(transfers.shard, held, bytes);
        if is_charged {
            self.count(bytes);
        }
        is_charged
    }

    /// Makes it at least `bytes`, if that is little or is free now.
    pub fn try_cover(&mut self, bytes: usize) -> bool {
        let more = bytes.saturating_sub(self.bytes);
        if bytes <= SMALL_BYTES {
            self.force(more);
        }
        self.bytes >= bytes || self.try_grow(more)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn release(&mut self) {
        if let bytes @ 1.. = std::mem::take(&mut self.bytes) {
            let transfers = &self.transfers;
            transfers.totals.held.subtract(transfers.shard, bytes);
            transfers.shared.budget.release(transfers.shard, bytes);
        }
    }

    /// Keeps a large reply charged until it has been written, so that slow readers hold publishers
    /// back.
    pub fn reply(context: &ShardContext, bytes: Vec<u8>) -> Bytes {
        struct Charged(Vec<u8>, Charge);

        impl AsRef<[u8]> for Charged {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        impl Drop for Charged {
            fn drop(&mut self) {
                let transfers = &self.1.transfers;
                transfers
                    .totals
                    .unread
                    .subtract(transfers.shard, self.0.len());
            }
        }

        if bytes.len() <= SMALL_BYTES {
            return bytes.into();
        }
        let mut charged = Charged(bytes, Self::new(context));
        charged.1.force(charged.0.len());
        context
            .transfers
            .totals
            .unread
            .add(context.shard, charged.0.len());
        Bytes::from_owner(charged)
    }

    /// Makes it just `bytes`, which have been allocated already.
    pub fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.release();
            self.force(bytes);
        }
    }

    fn force(&mut self, bytes: usize) {
        self.transfers
            .shared
            .budget
            .charge(self.transfers.shard, bytes);
        self.count(bytes);
    }

    fn count(&mut self, bytes: usize) {
        self.transfers.totals.held.add(self.transfers.shard, bytes);
        self.bytes += bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.release();
    }
}
