//! What a Raft group writes to its shard's journal and checkpoints.

use std::collections::BTreeMap;

use crate::cluster::proposal::RaftGroupId;
use crate::cluster::raft::types::{Applied, Entry, Vote};
use crate::model::cluster::NodeId;
use crate::model::codec::{codec_enum, codec_struct};

/// For each of the other nodes, how many records it has said that it has synced.
pub type Seen = BTreeMap<NodeId, u64>;

/// One record of the journal.
pub struct LogRecord {
    pub group: RaftGroupId,
    /// Counts the group's records on this node, from 1 and across restarts.
    pub number: u64,
    /// The entries below this index had been applied, and so had committed.
    pub applied_until: u64,
    pub seen: Seen,
    pub change: Change,
}

pub enum Change {
    Append {
        entry: Entry,
    },
    Vote {
        vote: Vote,
    },
    /// Removes the entries from this index on.
    Truncate {
        index: u64,
    },
    /// A snapshot has been installed, and is durable.
    Install {
        applied: Applied,
    },
}

/// A group in a checkpoint.
pub struct SavedGroup {
    pub group: RaftGroupId,
    /// The number of the last record that it covers.
    pub number: u64,
    pub seen: Seen,
    pub vote: Option<Vote>,
    pub applied: Applied,
    /// Those after `applied`.
    pub entries: Vec<Entry>,
}

codec_struct!(LogRecord {
    group,
    number,
    applied_until,
    seen,
    change
});
codec_enum!(Change {
    1 => Append { entry },
    2 => Vote { vote },
    3 => Truncate { index },
    4 => Install { applied },
});
codec_struct!(SavedGroup {
    group,
    number,
    seen,
    vote,
    applied,
    entries
});
