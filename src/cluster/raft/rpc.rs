//! What the replicas of one group say to each other.

use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest, VoteResponse};

use super::types::{LogId, Types, Vote};
use super::{Snapshot, Stamp};
use crate::cluster::proposal::RaftGroupId;
use crate::model::codec::{Codec, Decoded, Reader, codec_enum, codec_struct};

/// Each has connections of its own, so that a heartbeat never waits behind entries, nor an entry
/// behind a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TrafficClass {
    Control,
    Entries,
    Snapshots,
}

pub struct RaftCall {
    pub group: RaftGroupId,
    pub(super) stamp: Stamp,
    pub(super) request: Request,
}

pub struct RaftAnswer {
    pub(super) stamp: Stamp,
    pub(super) reply: Reply,
}

pub enum Request {
    Append {
        rpc: AppendEntriesRequest<Types>,
    },
    Vote {
        rpc: VoteRequest<Types>,
    },
    PreVote {
        rpc: VoteRequest<Types>,
    },
    TransferLeader {
        rpc: TransferLeaderRequest<Types>,
    },
    Install {
        vote: Vote,
        snapshot: Snapshot,
    },
    /// It asks only for the answer's stamp.
    Probe,
}

pub enum Reply {
    Appended {
        last: Option<LogId>,
    },
    Conflict {
        log_id: LogId,
        hint: Option<Vec<LogId>>,
    },
    HigherVote {
        vote: Vote,
    },
    Voted {
        response: VoteResponse<Types>,
    },
    Done,
    Installed {
        vote: Vote,
    },
}

codec_struct!(RaftCall {
    group,
    stamp,
    request
});
codec_struct!(RaftAnswer { stamp, reply });
codec_enum!(Request {
    1 => Append { rpc },
    2 => Vote { rpc },
    3 => PreVote { rpc },
    4 => TransferLeader { rpc },
    5 => Install { vote, snapshot },
    6 => Probe,
});
codec_enum!(Reply {
    1 => Appended { last },
    2 => Conflict { log_id, hint },
    3 => HigherVote { vote },
    4 => Voted { response },
    5 => Done,
    6 => Installed { vote },
});
codec_struct!(AppendEntriesRequest<Types> {
    vote,
    prev_log_id,
    leader_commit,
    entries
});
codec_struct!(VoteRequest<Types> {
    vote,
    last_log_id,
    leadership_transfer_from
});
codec_struct!(VoteResponse<Types> {
    vote,
    vote_granted,
    last_log_id
});

impl Codec for TransferLeaderRequest<Types> {
    fn put(&self, out: &mut Vec<u8>) {
        self.from_leader().put(out);
        self.to_node_id().put(out);
        self.last_log_id().copied().put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        Ok(Self::new(input.get()?, input.get()?, input.get()?))
    }
}
