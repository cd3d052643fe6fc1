//! Who is subscribed to a topic, and which of the subscribers may receive now.
//!
//! A subscription lives on the shard of its connection. The topic's home shard keeps the
//! [`Subscribers`] of the topic, and the two talk over channels: commands go to the home shard, and
//! each change of a subscriber's [`SubscriberStatus`] comes back. No message passes this way.
//!
//! None of it is stored, since every subscription ends when the broker stops.

mod owner;
mod set;

use std::convert::Infallible;
use std::sync::Arc;

use futures_channel::oneshot;

pub use self::owner::{Owner, Subscribed};
pub(super) use self::set::Subscribers;
use crate::model::error::Result;
use crate::model::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SubscriptionId(u64);

/// How a subscriber competes with the others for a topic's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    /// It receives only while every subscriber with a higher priority is blocked.
    pub priority: i64,
    pub sharing: Sharing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    Shared,
    /// It is refused if there is another subscriber, and others are refused while it lasts.
    Exclusive,
    /// One such subscriber receives until it is cancelled. Then the one with the highest priority
    /// takes over, and among equals the oldest.
    SingleActive,
}

/// What the home shard tells a subscriber that has [`Rules`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SubscriberStatus {
    /// Whether it may receive.
    pub is_active: bool,
    /// Whether it shares the messages with others of its priority.
    pub has_peers: bool,
    /// Whether others wait for it to be blocked, so that it must report that.
    pub outranks_others: bool,
}

/// A subscriber as it is listed.
#[derive(Clone)]
pub struct Subscriber {
    pub id: SubscriptionId,
    pub owner: Arc<Owner>,
    /// `None` for a reader of the log, which has no group.
    pub group: Option<Arc<str>>,
    /// A subscriber with none always receives, and has no effect on the others.
    pub rules: Option<Rules>,
}

/// What is sent to a topic's home shard. If the topic has been deleted, the command is dropped, and
/// its reply channel with it.
pub enum SubscriberCommand {
    /// The first thing that `statuses` gets is the subscriber's status or its refusal.
    Join {
        subscriber: Subscriber,
        statuses: Option<flume::Sender<Result<SubscriberStatus>>>,
    },
    /// Whether the subscriber is out of credit, or its client is not reading.
    SetBlocked {
        id: SubscriptionId,
        is_blocked: bool,
    },
    /// Ends the subscriber's rules. It stays listed, since it may still hold deliveries. The reply
    /// is true if it was the last and `deletes_if_last` is set: the caller must then delete the
    /// topic, which takes no subscriber meanwhile.
    Cancel {
        id: SubscriptionId,
        deletes_if_last: bool,
        reply: oneshot::Sender<bool>,
    },
    Leave(SubscriptionId),
    List(oneshot::Sender<Vec<Subscriber>>),

    /// Starts to track when the topic was last used. The sender is dropped when the topic is
    /// deleted, or when another watcher takes over.
    WatchUse(oneshot::Sender<Infallible>),
    /// Counts as a use. Replies with the number of subscribers that have rules, unless the topic is
    /// being deleted.
    NoteUse(oneshot::Sender<usize>),
    /// Replies with the earliest time at which the topic can have been unused for `idle_ms`. If the
    /// reply is `None`, that time has passed, and the caller must delete the topic.
    CheckUnused {
        idle_ms: u64,
        reply: oneshot::Sender<Option<Time>>,
    },
    /// The deletion has failed, so the topic takes subscribers again.
    CancelDeletion,
}

impl SubscriptionId {
    /// Random, so that shards need no shared counter.
    pub fn random() -> Self {
        Self(crate::model::random_u64())
    }
}
