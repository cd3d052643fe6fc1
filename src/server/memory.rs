//! Charges requests and replies to the memory budget while they pass through.
//!
//! Together they count as one more topic, so they can neither take all of the budget nor be shut
//! out by a full queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;

use super::context::ShardContext;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::stored::StoredMessage;
use crate::shard::Shared;

/// A request up to this size is charged but never refused. A full batch of acks fits, and acks are
/// what frees memory.
pub const SMALL_BYTES: usize = 64 << 10;
const ROOM_PATIENCE: Duration = Duration::from_secs(2);
/// The budget wakes only topics, and large requests are too rare to teach it more.
const ROOM_RETRY: Duration = Duration::from_millis(5);
/// The share of the budget that replies may hold while their clients read them.
const REPLY_SHARE: usize = 4;

/// The account of all requests and replies.
pub struct Transfers {
    shared: Arc<Shared>,
    held: AtomicUsize,
    /// The part of that which is replies. Only they hold back a lease, so it never waits behind
    /// blocked publishes.
    unread: AtomicUsize,
}

/// One request's or reply's part of the account. Dropping it gives the memory back.
pub struct Charge {
    transfers: Arc<Transfers>,
    bytes: usize,
}

impl Transfers {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            held: AtomicUsize::new(0),
            unread: AtomicUsize::new(0),
        }
    }

    pub fn has_room_for_replies(&self) -> bool {
        self.unread.load(Relaxed) < self.shared.budget.total() / REPLY_SHARE
    }

    /// Whether a reply with `messages` may be made now. If not, let them go and [`await_readers`].
    pub fn can_reply_with<'a>(
        &self,
        messages: impl IntoIterator<Item = &'a StoredMessage>,
    ) -> bool {
        self.has_room_for_replies()
            || messages.into_iter().map(|it| it.bytes.len()).sum::<usize>() <= SMALL_BYTES
    }
}

/// Waits a moment for clients to read their replies.
pub async fn await_readers(context: &ShardContext) -> Result<()> {
    let room = async {
        while !context.transfers.has_room_for_replies() {
            context.host.sleep(ROOM_RETRY).await;
        }
    };
    context.wait(ROOM_PATIENCE, room).await.ok_or_else(|| {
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
        Self {
            transfers: context.transfers.clone(),
            bytes: 0,
        }
    }

    /// Takes `bytes` more, before they are allocated. It waits a moment for room.
    pub async fn grow(&mut self, context: &ShardContext, bytes: usize) -> Result<()> {
        let (budget, wanted) = (&self.transfers.shared.budget, self.bytes + bytes);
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
            while !budget.try_charge(
                self.transfers.held.load(Relaxed).saturating_sub(self.bytes),
                bytes,
            ) {
                context.host.sleep(ROOM_RETRY).await;
            }
        };
        let charged = context.wait(ROOM_PATIENCE, room).await;
        charged
            .ok_or_else(|| refused(ErrorKind::Full, "more than is free of", "try again shortly"))?;
        self.count(bytes);
        Ok(())
    }

    /// Takes `bytes` more if they are free now.
    pub fn try_grow(&mut self, bytes: usize) -> bool {
        let is_charged = self
            .transfers
            .shared
            .budget
            .try_charge(self.transfers.held.load(Relaxed), bytes);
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
            self.transfers.held.fetch_sub(bytes, Relaxed);
            self.transfers.shared.budget.release(bytes);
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
                self.1.transfers.unread.fetch_sub(self.0.len(), Relaxed);
            }
        }

        if bytes.len() <= SMALL_BYTES {
            return bytes.into();
        }
        let mut charged = Charged(bytes, Self::new(context));
        charged.1.force(charged.0.len());
        context.transfers.unread.fetch_add(charged.0.len(), Relaxed);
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
        self.transfers.shared.budget.charge(bytes);
        self.count(bytes);
    }

    fn count(&mut self, bytes: usize) {
        self.transfers.held.fetch_add(bytes, Relaxed);
        self.bytes += bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.release();
    }
}
