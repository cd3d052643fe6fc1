//! Where one unsettled message stands in a group.

use serde::Serialize;

use super::ids::ConnectionId;
use super::time::WallTime;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub enum MessageState {
    /// The message is waiting to be delivered.
    Ready,
    /// A consumer has leased the message.
    Leased,
    /// The message is waiting for a delay or a backoff to end.
    Delayed,
    /// The message is waiting for an earlier message with the same ordering key.
    Blocked,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MessageStatus {
    pub state: MessageState,
    /// The attempts that it has used, the one under way included.
    pub attempts: u32,
    /// The connection that has leased it, unless that was before the broker started.
    pub holder: Option<ConnectionId>,
    /// When a delayed message comes due.
    pub due_at: Option<WallTime>,
    /// `None` also for a lease that has no deadline.
    pub lease_ends_at: Option<WallTime>,
    pub last_failure: Option<(String, WallTime)>,
}
